"""The JSON description in a policy file, from which a `Policy` is rebuilt around the file's arrays.

A description may be damaged or edited by hand, so rebuilding checks whatever would otherwise go wrong only when the
policy acts. A failed check raises `ValueError` or `LookupError`, which the reader reports as a damaged file.

A *feature network* is the user's own class in the place of the built-in CNN. The file holds only its name, such as
`file.py:Class`, which is called its `reference` and is stored under `needs_code`.
"""

from typing import Any, get_args

import numpy as np

from steeple.errors import InputError
from steeple.policy.custom_features import CustomFeatures, FeatureNetwork
from steeple.policy.distributions import FAMILIES, default_distribution
from steeple.policy.inputs import InputLayout, Normalizer
from steeple.policy.layers import ACTIVATIONS
from steeple.policy.network import CriticKind, Network, custom_input_size
from steeple.policy.policy import Policy
from steeple.spaces.action_range import ActionRange
from steeple.spaces.actions import ActionCodec, create_action_codec
from steeple.spaces.composite import CompositeSpace
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.images import ImageReading
from steeple.spaces.layout import Array, SpaceLeaf
from steeple.spaces.observations import ObservationEncoder

PolicyDescription = dict[str, Any]

_NETWORK_FIELDS = (
    "policy_widths",
    "value_widths",
    "activation",
    "critic",
    "critics",
    "image_features",
    "differences",
    "pooling",
    "padding",
)
"""The fields of a `Network` that are stored under their own names."""
_ALLOWED_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("about", "distribution"), (dict,)),
    **dict.fromkeys(("cnn", "action_mask", "scale_actions", "pooling", "padding", "squashed"), (bool,)),
    **dict.fromkeys(("frames", "memory", "critics", "image_features", "thumbnail", "size", "latent", "hold"), (int,)),
    **dict.fromkeys(("switches", "reals"), (int,)),
    **dict.fromkeys(("differences", "value_scale", "epsilon", "std"), (int, float)),
}
"""The JSON types that each key of a description, or of its distribution, may have."""
_MAX_FLOAT32 = 1e38
_NORMALIZER_MEAN = "normalizer.mean"
_NORMALIZER_SCALE = "normalizer.scale"


def describe_architecture(policy: Policy) -> PolicyDescription:
    """Return the part of a description that gives a policy's spaces and its network."""
    network = policy.network
    description = {
        "observation": [leaf.to_json() for leaf in policy.observations.leaves],
        "action": policy.actions.leaf.to_json(),
        "scale_actions": policy.actions.scale,
        "cnn": bool(network.inputs.images),
        "action_mask": bool(network.inputs.mask_size),
        "frames": network.inputs.num_frames,
        "memory": network.inputs.memory_size,
        **{name: getattr(network, name) for name in _NETWORK_FIELDS},
        "distribution": {"family": type(network.distribution).__name__, **vars(network.distribution)},
        "needs_code": network.custom.reference if network.custom else None,
        "value_scale": policy.value_scale,
    }
    if not network.padding:  # Format 1 has no such key.
        del description["padding"]
    if policy.observations.thumbnails:
        description["thumbnail"] = policy.observations.reading.thumbnail
    if policy.actions.action_range:
        description["action_range"] = policy.actions.action_range
    return description


def stored_arrays(policy: Policy) -> dict[str, Array]:
    """Return the arrays of a policy's file: its weights, and the statistics of its normaliser."""
    arrays = dict(policy.weights)
    if policy.normalizer:
        arrays[_NORMALIZER_MEAN] = policy.normalizer.mean
        arrays[_NORMALIZER_SCALE] = policy.normalizer.scale
    return arrays


def rebuild_policy(
    description: PolicyDescription, arrays: dict[str, Array], features: type[FeatureNetwork] | None
) -> Policy:
    """Return the policy that a description and its arrays stand for. `features` is the user's class, if it has one."""
    description = {"padding": False} | description
    _check_types(description)
    _check_types(description["distribution"])
    spaces = EnvSpaces.from_json(description)
    _check_feature_network(description["needs_code"], features)

    observations = ObservationEncoder(
        spaces.observation, ImageReading(description["cnn"], description.get("thumbnail"))
    )
    inputs = InputLayout(
        vector_size=observations.size,
        images=observations.images,
        mask_size=spaces.action.mask_size if description["action_mask"] else 0,
        num_frames=description["frames"],
        memory_size=description["memory"],
    )
    network = _rebuild_network(description, inputs, features)
    _check_network(network, spaces.action, num_arrays=len(arrays))

    expected_shapes = dict(network.shapes)
    normalizer = None
    if _NORMALIZER_MEAN in arrays:
        normalizer = Normalizer(inputs, arrays[_NORMALIZER_MEAN], arrays[_NORMALIZER_SCALE])
        statistics_shape = (inputs.num_frames * inputs.vector_size,)
        expected_shapes |= {_NORMALIZER_MEAN: statistics_shape, _NORMALIZER_SCALE: statistics_shape}
    for name, shape in expected_shapes.items():
        if arrays[name].shape != shape or not np.isfinite(arrays[name]).all():
            raise ValueError(f"{name} should be finite and of shape {shape}")

    return Policy(
        observations=observations,
        actions=_rebuild_action_codec(description, spaces.action),
        network=network,
        weights={name: arrays[name] for name in network.shapes},
        normalizer=normalizer,
        value_scale=float(description["value_scale"]),
        about=description["about"],
    )


def _rebuild_action_codec(description: PolicyDescription, action: SpaceLeaf) -> ActionCodec:
    action_range: ActionRange | None = None
    if "action_range" in description:
        low, high = (tuple(end) if isinstance(end, list) else end for end in description["action_range"])
        action_range = (low, high)
    try:
        return create_action_codec(action, description["scale_actions"], action_range)
    except InputError as error:
        raise ValueError(f"its action range {error.cause.rstrip('.')}") from None


def _rebuild_network(
    description: PolicyDescription, inputs: InputLayout, features: type[FeatureNetwork] | None
) -> Network:
    distribution_fields = _lists_to_tuples(description["distribution"])
    family = FAMILIES[distribution_fields.pop("family")]
    reference = description["needs_code"]
    return Network(
        inputs,
        distribution=family(**distribution_fields),
        custom=CustomFeatures.measure(reference, features, custom_input_size(inputs)) if reference else None,
        **_lists_to_tuples({name: description[name] for name in _NETWORK_FIELDS}),
    )


def _check_feature_network(reference: str | None, features: type[FeatureNetwork] | None) -> None:
    """Require the user's class if the description names a feature network, and refuse one if it does not."""
    if reference and not features:
        raise InputError(
            f"This policy needs its feature network, {reference}.",
            kind="feature_network_missing",
            advice="Import that class and pass it as features=.",
        )
    if features and not reference:
        raise InputError(
            "This policy has no feature network of your own.",
            kind="feature_network_unexpected",
            advice="Leave features= out.",
        )


def _check_network(network: Network, action: SpaceLeaf, num_arrays: int) -> None:
    """Check a network against its action space and the file's number of arrays.

    This comes before `network.shapes` is used, which would take very long for a damaged, huge number of critics.
    """
    if network.activation not in ACTIVATIONS or network.critic not in get_args(CriticKind):
        raise ValueError(f"unknown activation {network.activation!r} or critic {network.critic!r}")
    if network.critics > num_arrays or network.distribution.size != action.size:
        raise ValueError("its networks do not fit its action space and weights")
    if action.is_categorical and getattr(network.distribution, "counts", None) != tuple(action.category_counts()):
        raise ValueError("its outputs do not fit its action space")
    if isinstance(action, CompositeSpace) and network.distribution != default_distribution(action):
        raise ValueError("its outputs do not fit the parts of its action space")


def _check_types(values: dict[str, Any]) -> None:
    """Check the types of those keys that are present, and that float32 can hold the real numbers among them."""
    for name, allowed_types in _ALLOWED_TYPES.items():
        if name not in values:
            continue
        value = values[name]
        if type(value) not in allowed_types or (float in allowed_types and not abs(value) < _MAX_FLOAT32):
            raise ValueError(f"{name} cannot be {value!r:.100}")


def _lists_to_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
