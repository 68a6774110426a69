"""Adding the environment wrappers that a policy includes, such as `RescaleObservation`, to its ONNX graph.

The wrappers' code is the same that runs in NumPy. Here it is given tensors of the graph, and it computes in float64.

*Bare* observations and actions are those of the environment without its wrappers. The model's state is a flag that is
1 once an episode is under way, then the wrappers' state, and then the network's.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from steeple.exporters.onnx.graph import Graph
from steeple.exporters.onnx.tensor import Tensor
from steeple.policy.wrapped import WrappedPolicy
from steeple.policy.wrappers.step import AtariInfo, ObservationParts, StepContext, flatten_rows
from steeple.spaces.composite import CompositeSpace
from steeple.spaces.layout import SpaceLeaf

_LIVES_INPUT = "lives"


class EpisodeState(NamedTuple):
    """The two inputs that tell a stateful model about each row's episode so far."""

    values: Tensor
    """`[batch, size]` of float32, whose first column is 1 once an episode is under way."""
    episode_start: Tensor

    def is_first_step(self) -> Tensor:
        """Return whether each row begins an episode: because it is flagged so, or because its state is still zeros."""
        is_unstarted: Tensor = self.values[:, 0] < 0.5
        return self.episode_start | is_unstarted


NetworkStep = Callable[[ObservationParts, EpisodeState | None], tuple[dict[SpaceLeaf, Tensor], Tensor | None]]
"""Adds the network to the graph: from wrapped observations and its state, to its actions and its next state."""


class _GraphBackend:
    """The few NumPy functions that the wrappers call (a `StepBackend`), made to add nodes to a graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def where(self, condition: Any, chosen: Any, otherwise: Any) -> Tensor:
        return self._graph.where(condition, chosen, otherwise, np.float64)

    def concatenate(self, parts: Sequence[Any], axis: int) -> Tensor:
        return self._graph.concatenate(parts, axis)

    def maximum(self, first: Any, second: Any) -> Tensor:
        return self._graph.elementwise("Max", first, second)

    def minimum(self, first: Any, second: Any) -> Tensor:
        return self._graph.elementwise("Min", first, second)

    def rint(self, values: Tensor) -> Tensor:
        return values.apply("Round")

    def take(self, table: Any, indices: Tensor, /) -> Tensor:
        inputs = [self._graph.constant(table, np.float64), indices]
        return self._graph.add_node("Gather", inputs, indices.shape, np.float64)


def needs_split_state(policy: WrappedPolicy) -> bool:
    """Return whether float32 would round an observation. The state then has a second half, for the rounding errors."""
    boxes = [leaf for leaf in policy.observations.leaves if leaf.kind == "Box"]
    return not all(np.can_cast(leaf.dtype, np.float32) for leaf in boxes)


def act_through_wrappers(
    graph: Graph,
    policy: WrappedPolicy,
    observation: ObservationParts,
    state: EpisodeState | None,
    *,
    network_step: NetworkStep,
    network_state_size: int,
) -> tuple[dict[SpaceLeaf, Tensor], Tensor | None]:
    """Return the bare actions for bare observations, and the next state if there is a state."""
    bare = {path: part.astype(np.float64) for path, part in observation.items()}
    flat_observation = graph.concatenate([flatten_rows(part) for part in bare.values()])
    lives = graph.optional_input(_LIVES_INPUT, 0, np.int64).astype(np.float64) if policy.pipeline.is_atari else 0.0
    if state is None:
        # Every step is a first one. Comparing a column with itself gives a true flag for each row of the batch.
        is_first = flat_observation[:, 0] == flat_observation[:, 0]
        state_values = None
    else:
        is_first = state.is_first_step()
        state_values = _unpack_state(state.values[:, 1:], is_split=needs_split_state(policy))
    context = StepContext(_GraphBackend(graph), is_first, state_values, AtariInfo(lives))

    wrapped = policy.pipeline.observe(context, bare)
    if network_state_size:
        network_state = context.read_state((network_state_size,))
        episode_state = EpisodeState(network_state.astype(np.float32), context.is_first)
        wrapped_actions, next_network_state = network_step(wrapped, episode_state)
        context.write_state(next_network_state, network_state)
    else:
        wrapped_actions, _ = network_step(wrapped, None)

    action = policy.pipeline.act(context, _join_action(graph, policy.inner.actions.leaf, wrapped_actions))
    actions = _split_action(policy.actions.leaf, _refuse_wrapped_observations(policy, flat_observation, action))
    if state is None:
        return actions, None

    is_under_way = graph.where(is_first[:, None], 1, state.values[:, :1])
    packed = _pack_state(graph.concatenate(context.next_state_parts), is_split=needs_split_state(policy))
    return actions, graph.concatenate([is_under_way, *packed])


def _join_action(graph: Graph, space: SpaceLeaf, parts: dict[SpaceLeaf, Tensor]) -> Tensor:
    """Return the parts of actions as the wrappers take them: in float64 and, for a Dict or a Tuple, flat."""
    if not isinstance(space, CompositeSpace):
        return parts[space].astype(np.float64)
    return graph.concatenate([flatten_rows(parts[leaf]).astype(np.float64) for leaf in space.leaves])


def _split_action(space: SpaceLeaf, action: Tensor) -> dict[SpaceLeaf, Tensor]:
    """Return each leaf's part of the wrappers' actions, in its own shape and type."""
    if not isinstance(space, CompositeSpace):
        return {space: action.astype(space.dtype)}
    return {
        leaf: action[:, span].reshape(len(action), *leaf.shape).astype(leaf.dtype) for leaf, span in space.spans.items()
    }


def _pack_state(values: Tensor, *, is_split: bool) -> list[Tensor]:
    """Return float64 values as float32, followed by their rounding errors if the state is split."""
    rounded = values.astype(np.float32)
    if not is_split:
        return [rounded]
    return [rounded, (values - rounded.astype(np.float64)).astype(np.float32)]


def _unpack_state(packed: Tensor, *, is_split: bool) -> Tensor:
    """Return a float32 state as float64 values, with their rounding errors added back if the state is split."""
    values = packed.astype(np.float64)
    if not is_split:
        return values
    half = values.shape[1] // 2
    return values[:, :half] + values[:, half:]


def _refuse_wrapped_observations(policy: WrappedPolicy, flat_observation: Tensor, action: Tensor) -> Tensor:
    """Return the action, with a check that makes the runtime fail on an observation that has been wrapped already.

    There is no check unless the bare and the wrapped space have the same shape and lie far enough apart to tell.
    """
    detector = policy.double_wrap_detector
    if not detector.has_same_shape or detector.is_ambiguous:
        return action

    is_inside = (flat_observation >= detector.wrapped_low) & (flat_observation <= detector.wrapped_high)
    is_wrapped_already = is_inside.min(axis=1) > 0.5
    zero = action.graph.require(~is_wrapped_already, policy.usage_advice)
    checked: Tensor = flatten_rows(action) + zero[:, None]  # Using the result keeps optimisers from dropping the check.
    return checked.reshape(action.shape)
