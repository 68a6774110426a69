"""Converting an SB3 model with a standard network into a Steeple policy, which needs only NumPy.

The two libraries lay out the input of the first dense layer differently. SB3 concatenates the parts of the observation
in their order, each with its frames stacked. Steeple puts all the vector parts first, frame after frame, and then the
features of each image. So the rows of that layer, and the normaliser's statistics, are reordered.

A part is one entry of a `Dict` observation, or the whole of any other. A leaf is Steeple's description of its space.
"""

import copy
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from steeple.policy.inputs import NORMALIZED_CLIP, InputLayout, Normalizer
from steeple.policy.network import Network
from steeple.policy.policy import Policy
from steeple.spaces.actions import ActionCodec
from steeple.spaces.conversion import action_leaf, observation_leaves
from steeple.spaces.images import BY_CNN, FLATTENED
from steeple.spaces.layout import Array, SpaceLeaf
from steeple.spaces.observations import ObservationEncoder
from steeple.training.sb3.build import TORCH_ACTIVATIONS
from steeple.training.sb3.frames import FrameStacker, PartKey, map_parts
from steeple.training.sb3.model import SB3Model, SB3Policy, observation_statistics
from steeple.training.sb3.networks import (
    DenseLayer,
    NotConvertible,
    SB3Networks,
    find_cnn_of_each_part,
    read_cnn_weights,
    read_sb3_networks,
)
from steeple.training.sb3.padding import PaddedCNN

_DEFAULT_CNN_FEATURES = 512

# How the converted policy is compared with the model.
_NUM_SAMPLES = 32
_NUM_STEPS = 2
"""The second step has different frames in its stack."""
_SAMPLE_CLIP = 5
"""Random observations are clipped to this, since a space may have huge bounds."""
_MIN_AGREEMENT = 0.95
"""The share of the actions that must agree. It is below 1 because rounding may tip a close choice."""

FeatureIndices = Mapping[PartKey, Array]
"""For each part of the observation, the index in Steeple's layout of each of its features in SB3's order."""


def convert_sb3_policy(sb3_policy: SB3Policy, *, verify: bool = True) -> Policy:
    """Return a NumPy policy that acts as the SB3 model does, or raise `NotConvertible`.

    With `verify`, both are also made to act on the same random observations, and must agree.
    """
    model = sb3_policy.model
    leaves, _ = observation_leaves(sb3_policy.frames.frame_space)
    action_space = action_leaf(model.action_space)
    networks = read_sb3_networks(model, action_space)
    activation = _activation_name(model)

    cnn_of_part = find_cnn_of_each_part(networks.extractor)
    cnns = {key: cnn for key, cnn in cnn_of_part.items() if cnn}
    encoder = ObservationEncoder(leaves, BY_CNN if cnns else FLATTENED)
    leaves_by_key = {_part_key(leaf): leaf for leaf in encoder.leaves}
    image_keys = list(leaves_by_key)[len(leaves_by_key) - len(encoder.images) :]  # The encoder puts images last.
    if set(image_keys) != cnns.keys():
        raise NotConvertible("it takes other parts of the observation for images than Steeple would")

    mask_size = action_space.flat_dim if type(model).__name__ == "MaskablePPO" else 0
    layout = InputLayout(encoder.size, encoder.images, mask_size, sb3_policy.frames.num_frames)
    cnn_features = next((cnn.features_dim for cnn in cnns.values()), _DEFAULT_CNN_FEATURES)
    indices = _map_feature_indices(leaves_by_key, image_keys, sb3_policy.frames, layout, cnn_features)

    arrays = {"log_std": networks.log_std}
    for number, key in enumerate(image_keys):
        arrays |= read_cnn_weights(cnns[key], f"cnn{number}")
    arrays |= _name_dense_weights(networks, np.concatenate([indices[key] for key in cnn_of_part]))
    weights = {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}

    network = Network(
        inputs=layout,
        policy_widths=_hidden_widths(networks.actor),
        value_widths=_hidden_widths(networks.critics[0]) if networks.critics else (),
        activation=activation,
        distribution=networks.distribution,
        critic=networks.critic_kind,
        critics=len(networks.critics) or 1,
        image_features=cnn_features,
        padding=any(isinstance(cnn, PaddedCNN) for cnn in cnns.values()),
    )
    if {name: array.shape for name, array in weights.items()} != network.shapes:
        raise NotConvertible("its layers have other shapes than Steeple's")

    actions = ActionCodec(action_space, bool(model.policy.squash_output))
    normalizer = _convert_normalizer(sb3_policy, layout, indices)
    value_scale = _value_scale(sb3_policy)
    policy = Policy(encoder, actions, network, weights, normalizer, value_scale=value_scale, about=sb3_policy.about)
    if verify and not _act_alike(sb3_policy, policy):
        raise NotConvertible("it prepares its observations in another way than Steeple would")
    return policy


def _part_key(leaf: SpaceLeaf) -> Any:
    """Return a leaf's key in a `Dict` observation, or None if the leaf is the whole observation."""
    return leaf.path[0] if leaf.path else None


def _activation_name(model: SB3Model) -> str:
    """Return the value of `policy.activation` that matches the model's activation class."""
    for name, activation_class in TORCH_ACTIVATIONS.items():
        if activation_class is model.policy.activation_fn:
            return name
    raise NotConvertible(f"its activation is {model.policy.activation_fn.__name__}")


def _hidden_widths(layers: list[DenseLayer]) -> tuple[int, ...]:
    return tuple(len(layer.bias) for layer in layers[:-1])


def _map_feature_indices(
    leaves: Mapping[PartKey, SpaceLeaf],
    image_keys: Collection[PartKey],
    frames: FrameStacker,
    layout: InputLayout,
    cnn_features: int,
) -> FeatureIndices:
    """Work out where each of SB3's features stands in Steeple's layout. `leaves` are in Steeple's order."""
    indices = {}
    vector_start = 0
    image_start = layout.num_frames * layout.vector_size
    for key, leaf in leaves.items():
        if key in image_keys:
            indices[key] = image_start + np.arange(cnn_features)
            image_start += cnn_features
            continue

        # Stack the indices of the frames just as SB3 would stack their values, and flatten them just as it would.
        shape = leaf.shape if leaf.kind == "Box" else (-1,)
        first_frame = vector_start + np.arange(leaf.flat_dim).reshape(1, *shape)
        all_frames = [first_frame + frame * layout.vector_size for frame in range(layout.num_frames)]
        indices[key] = frames.join(key, all_frames).ravel()
        vector_start += leaf.flat_dim
    return indices


def _name_dense_weights(networks: SB3Networks, feature_indices: Array) -> dict[str, Array]:
    """Return the actor's and the critics' layers under Steeple's names, with the inputs in Steeple's order."""
    layers_by_network = {"policy": networks.actor}
    for number, critic in enumerate(networks.critics, start=1):
        layers_by_network["value" if number == 1 else f"value{number}"] = critic

    arrays = {}
    for name, layers in layers_by_network.items():
        for depth, (weight, bias) in enumerate(layers):
            if depth == 0:
                # A Q-network's last inputs are the action, which keep their place.
                action_rows = np.arange(len(feature_indices), len(weight))
                weight = weight[np.concatenate([feature_indices.argsort(), action_rows])]
            arrays[f"{name}.{depth}.weight"] = weight
            arrays[f"{name}.{depth}.bias"] = bias
    return arrays


def _value_scale(sb3_policy: SB3Policy) -> float:
    """Return the factor that brings the critic's values from normalised rewards back to the environment's units."""
    normalizer = sb3_policy.normalizer or sb3_policy.model.get_vec_normalize_env()
    if not normalizer or not normalizer.norm_reward:
        return 1.0
    return float(np.sqrt(normalizer.ret_rms.var + normalizer.epsilon))


def _convert_normalizer(sb3_policy: SB3Policy, layout: InputLayout, indices: FeatureIndices) -> Normalizer | None:
    """Return the statistics of `VecNormalize` in Steeple's layout, or None if it does not normalise observations."""
    vec_normalize = sb3_policy.normalizer
    if not vec_normalize or not vec_normalize.norm_obs:
        return None

    num_vector_inputs = layout.num_frames * layout.vector_size
    mean = np.zeros(num_vector_inputs, np.float32)
    scale = np.ones(num_vector_inputs, np.float32)
    for key, statistics in observation_statistics(vec_normalize).items():
        is_image = indices[key].max() >= num_vector_inputs
        if is_image or vec_normalize.clip_obs != NORMALIZED_CLIP:
            raise NotConvertible("it normalises its observations in another way than Steeple would")
        mean[indices[key]] = statistics.mean.ravel()
        scale[indices[key]] = (statistics.var.ravel() + vec_normalize.epsilon) ** -0.5
    return Normalizer(layout, mean, scale)


def _act_alike(sb3_policy: SB3Policy, policy: Policy) -> bool:
    """Return whether the two policies choose the same actions for a batch of random observations."""
    space = copy.deepcopy(sb3_policy.frames.frame_space)
    space.seed(0)
    mask_size = policy.network.inputs.mask_size
    masks = np.ones((_NUM_SAMPLES, mask_size), bool) if mask_size else None

    sb3_state = None
    state = None
    for _ in range(_NUM_STEPS):
        batch = map_parts(_batch_samples, *(space.sample() for _ in range(_NUM_SAMPLES)))
        sb3_actions, sb3_state = sb3_policy.predict(batch, sb3_state, action_masks=masks)
        actions, state = policy.predict(batch, state, action_masks=masks)

    agrees = np.isclose(actions, sb3_actions.reshape(actions.shape), rtol=1e-3, atol=1e-4)
    return bool(agrees.mean() > _MIN_AGREEMENT)


def _batch_samples(_: PartKey, *samples: Array) -> Array:
    """Stack one part of several random observations, with any floats kept to a moderate size."""
    batch = np.array(samples)
    return batch.clip(-_SAMPLE_CLIP, _SAMPLE_CLIP) if batch.dtype.kind == "f" else batch
