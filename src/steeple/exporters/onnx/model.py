"""Building a whole policy as one ONNX graph, from the parts of a raw observation to a legal action.

Each *leaf* of the observation space, such as one Box of a Dict, is an input of the model, and each leaf of the
action space an output. An observation is encoded as
a *frame*: a vector, if there is one, and any images. A policy that stacks frames or has a *memory* (recurrent state)
keeps its earlier frames and its memory in the model's `state` input and its `next_state` output. A `WrappedPolicy` also
applies the environment wrappers that it was trained within.
"""

import json
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import onnx

from steeple.errors import InputError
from steeple.exporters.onnx.actions import choose_actions
from steeple.exporters.onnx.graph import Graph
from steeple.exporters.onnx.tensor import Tensor
from steeple.exporters.onnx.tracing import trace_network
from steeple.exporters.onnx.wrappers import EpisodeState, act_through_wrappers, needs_split_state
from steeple.policy.inputs import NORMALIZED_CLIP, InputLayout, InputParts
from steeple.policy.policy import Policy
from steeple.policy.wrapped import WrappedPolicy
from steeple.policy.wrappers.step import ObservationParts
from steeple.spaces.images import FLATTENED
from steeple.spaces.layout import SpaceLeaf
from steeple.spaces.observations import ObservationEncoder
from steeple.version import __version__

MASK_INPUT = "action_mask"
STATE_INPUT = "state"
EPISODE_START_INPUT = "episode_start"
NEXT_STATE_OUTPUT = "next_state"

_MAX_WEIGHT_BYTES = 2**31 - 2**24
"""An ONNX file holds 2 GB, of which the nodes need some."""


def build_onnx_model(policy: Policy | WrappedPolicy, checksum: str, *, greedy: bool = False) -> onnx.ModelProto:
    """Return a model that samples actions if the policy does, unless `greedy`. `checksum` is the policy file's."""
    inner = policy.inner if isinstance(policy, WrappedPolicy) else policy
    _require_expressible(policy, inner)
    is_sampled = policy.sampled and not greedy

    graph = Graph()
    observation = {leaf.path: graph.input(leaf.name, leaf.shape, leaf.dtype) for leaf in policy.observations.leaves}
    mask = graph.input(MASK_INPUT, (policy.mask_size,), bool) if policy.mask_size else None
    state = None
    state_size = model_state_size(policy)
    if state_size:
        state_values = graph.input(STATE_INPUT, (state_size,), np.float32)
        state = EpisodeState(state_values, episode_start=graph.input(EPISODE_START_INPUT, (), bool))

    network_step = partial(_network_step, graph, inner, mask=mask, is_sampled=is_sampled)
    if isinstance(policy, WrappedPolicy):
        actions, next_state = act_through_wrappers(
            graph,
            policy,
            observation,
            state,
            network_step=network_step,
            network_state_size=_network_state_size(inner.network.inputs),
        )
    else:
        actions, next_state = network_step(observation, state)

    for leaf, action in actions.items():
        graph.output(leaf.action_name, action)
    if next_state is not None:
        graph.output(NEXT_STATE_OUTPUT, next_state)
    model = graph.to_model(producer_name="steeple", producer_version=__version__)
    onnx.helper.set_model_props(model, _metadata(policy, checksum, is_sampled=is_sampled))
    return model


def model_state_size(policy: Policy | WrappedPolicy) -> int:
    """Return the number of floats in one row of the model's state, or 0 if the model has no state."""
    if isinstance(policy, Policy):
        return _network_state_size(policy.network.inputs)
    if not policy.stateful:
        return 0

    # The policy's own state has the network's part in another form, so that part is counted anew.
    inputs = policy.inner.network.inputs
    wrappers_size = policy.state_size - (inputs.size if policy.inner.stateful else 0)
    num_values = wrappers_size + _network_state_size(inputs)
    floats_per_value = 2 if needs_split_state(policy) else 1
    return 1 + floats_per_value * num_values  # The first float says whether an episode is under way.


def _network_state_size(inputs: InputLayout) -> int:
    """Return the size of the state that `_NetworkState` reads, or 0 if the network remembers nothing."""
    frame_size = inputs.vector_size + sum(image.size for image in inputs.images)
    remembered = (inputs.num_frames - 1) * frame_size + inputs.memory_size
    return 1 + remembered if remembered else 0


class _NetworkState:
    """Reads the network's state from left to right, and gathers the next one in the same order.

    The state is a flag that is 1 once an episode is under way, then each part's earlier frames, not yet normalised,
    and then the memory.
    """

    def __init__(self, graph: Graph, inputs: InputLayout, state: EpisodeState) -> None:
        self._graph = graph
        self._inputs = inputs
        self._values = state.values
        self._columns_read = 0
        self._is_first_step = state.is_first_step()[:, None]
        self._next_parts = [graph.where(self._is_first_step, 1, self._read(1))]

    def stack_frames(self, newest: Tensor) -> Tensor:
        """Return all frames of one part, oldest first. An episode starts with its first frame repeated."""
        num_earlier = self._inputs.num_frames - 1
        if not num_earlier:
            return newest

        graph = self._graph
        part_size = newest.shape[1]
        repeated = graph.concatenate([newest] * num_earlier)
        earlier = graph.where(self._is_first_step, repeated, self._read(num_earlier * part_size))
        frames = graph.concatenate([earlier, newest])
        self._next_parts.append(frames[:, part_size:])
        return frames

    def read_memory(self) -> Tensor | None:
        """Return the memory, which is empty at an episode's start, or None if the network has none."""
        if not self._inputs.memory_size:
            return None
        return self._graph.where(self._is_first_step, 0, self._read(self._inputs.memory_size))

    def next_state(self, next_memory: Tensor | None) -> Tensor:
        """Return the state for the next step."""
        return self._graph.concatenate(self._next_parts if next_memory is None else [*self._next_parts, next_memory])

    def _read(self, size: int) -> Tensor:
        """Return the next `size` columns of the state."""
        start = self._columns_read
        self._columns_read += size
        return self._values[:, start : self._columns_read]


def _network_step(
    graph: Graph,
    policy: Policy,
    observation: ObservationParts,
    episode_state: EpisodeState | None,
    *,
    mask: Tensor | None,
    is_sampled: bool,
) -> tuple[dict[SpaceLeaf, Tensor], Tensor | None]:
    """Add a policy without wrappers to the graph. Returns its actions, and its next state if it has a state."""
    network = policy.network
    inputs = network.inputs
    state = None if episode_state is None else _NetworkState(graph, inputs, episode_state)
    parts = _encode_frame(graph, policy.observations, observation)
    if state:
        parts = [state.stack_frames(part) for part in parts]

    vector = parts.pop(0) if inputs.vector_size else None
    if vector is not None and policy.normalizer:
        vector = ((vector - policy.normalizer.mean) * policy.normalizer.scale).clip(-NORMALIZED_CLIP, NORMALIZED_CLIP)
    images = [inputs.to_channels_last(pixels, image) for pixels, image in zip(parts, inputs.images, strict=True)]
    memory = state.read_memory() if state else None
    outputs, next_memory = trace_network(graph, network, policy.weights, InputParts(vector, images, mask, memory))

    actions = choose_actions(policy, outputs, is_sampled=is_sampled)
    next_state = state.next_state(next_memory) if state else None
    return actions, next_state


def _encode_frame(graph: Graph, encoder: ObservationEncoder, observation: ObservationParts) -> list[Tensor]:
    """Return the vector, if there is one, and then each image. All are flat and float32."""
    num_vector_leaves = len(encoder.leaves) - len(encoder.images)  # The encoder has the images last.
    vector_parts = []
    for leaf in encoder.leaves[:num_vector_leaves]:
        values = observation[leaf.path]
        thumbnail = encoder.thumbnails.get(leaf)
        vector_parts.append(thumbnail(_flat_floats(values)) if thumbnail else _encode_leaf(leaf, values))
    images = [_flat_floats(observation[leaf.path]) for leaf in encoder.leaves[num_vector_leaves:]]
    return [graph.concatenate(vector_parts), *images] if vector_parts else images


def _encode_leaf(leaf: SpaceLeaf, values: Tensor) -> Tensor:
    """Return one part of the observation as features of the vector: one-hot if it is categorical."""
    if leaf.is_categorical:
        counts = leaf.category_counts()
        lowest_options = leaf.bounds()[0]
        options = np.concatenate([low + np.arange(count) for low, count in zip(lowest_options, counts, strict=True)])
        categories = values.astype(np.int64).reshape(len(values), -1)
        if leaf.size > 1:
            categories = categories[:, np.repeat(np.arange(leaf.size), counts)]
        is_option: Tensor = categories == options
        return is_option.astype(np.float32)

    # The encoder scales pixels that no CNN reads. Encoding a row of ones shows by how much.
    scale = ObservationEncoder((leaf,), FLATTENED).encode(np.ones((1, leaf.size), np.float32))[0, 0]
    return _flat_floats(values) if scale == 1 else _flat_floats(values) * scale


def _flat_floats(values: Tensor) -> Tensor:
    return values.astype(np.float32).reshape(len(values), -1)


def _require_expressible(policy: Policy | WrappedPolicy, inner: Policy) -> None:
    """Refuse a policy whose spaces or size ONNX cannot hold. `inner` is the policy without any wrappers."""
    leaves = policy.observations.leaves
    for name, count in Counter(leaf.name for leaf in leaves).items():
        if count > 1:
            raise InputError(
                f"{count} parts of the observation would be the input {name}.",
                kind="duplicate_onnx_input",
                advice="Give them other keys.",
            )
    for leaf in (*leaves, *policy.actions.leaf.leaves):
        if np.dtype(leaf.dtype).itemsize > 8:
            raise InputError(
                f"ONNX has no {leaf.dtype}, which one of the policy's spaces has.",
                kind="unsupported_onnx_type",
                advice="Declare it as float64.",
            )
    if 4 * inner.network.size > _MAX_WEIGHT_BYTES:
        raise InputError(
            f"This policy's {inner.network.size:,} weights exceed ONNX's 2 GB.",
            kind="too_large_for_onnx",
            advice="Train a smaller one.",
        )


def _metadata(policy: Policy | WrappedPolicy, checksum: str, *, is_sampled: bool) -> dict[str, str]:
    """Return the model's metadata, in which everything but the checksum is JSON."""
    facts: dict[str, Any] = {
        "observation_space": {leaf.name: leaf.to_json() for leaf in policy.observations.leaves},
        "action_space": policy.actions.leaf.to_json(),
        "state_size": model_state_size(policy),
        "sampled": is_sampled,
        "wrappers": policy.pipeline.names if isinstance(policy, WrappedPolicy) else [],
        "about": {key: value for key, value in policy.about.items() if key != "scored_on"},
    }
    return {"policy_sha256": checksum} | {key: json.dumps(value) for key, value in facts.items()}
