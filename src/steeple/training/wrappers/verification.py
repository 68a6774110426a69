"""Checking a wrapper's recorded episode: did the wrapper change anything, and do some wrapper steps repeat it?

An episode is recorded twice: `inner` as the environment inside the wrapper saw it, and `outer` as the wrapper's caller
did. A *wrapper step* is what a policy runs in the place of a wrapper, such as a resize or a frame stack.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from steeple.policy.wrappers.pipeline import WrapperPipeline
from steeple.policy.wrappers.step import ObservationParts, StepContext, WrapperStep
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.layout import Array
from steeple.spaces.observations import leaf_values
from steeple.training.wrappers.tracing import LayerTrace

_USER_CODE_TOLERANCE = 1e-4
"""The absolute error that is allowed to a step that runs the wrapper's own code."""
_USER_CODE_SHARE = 1e-2
"""The most that this error may be, as a share of the largest value. That matters for values in small units."""
_IMITATION_TOLERANCE = 1e-2
"""The absolute error that is allowed to steps that imitate a wrapper.

An environment may give in float64 what its space declares as float32, and rescaling magnifies the difference."""


def passes_through(inner: LayerTrace, outer: LayerTrace) -> bool:
    """Return whether the wrapper has left every observation and every action as it was."""
    return _are_equal(inner.observations, outer.observations) and _are_equal(inner.actions, outer.actions)


def changes_nothing(inner: LayerTrace, outer: LayerTrace) -> bool:
    """Return whether an episode shows no change by the wrapper, apart from any steps that it took within its reset."""
    return not inner.was_reset or passes_through(inner.after_outer_reset(), outer)


def reproduces(
    steps: Sequence[WrapperStep], inner_spaces: EnvSpaces, outer_spaces: EnvSpaces, inner: LayerTrace, outer: LayerTrace
) -> bool:
    """Return whether the steps turn the inner observations into the outer ones, and the outer actions into the inner.

    The last observation is left out, since nobody acts on it.
    """
    pipeline = WrapperPipeline(steps=tuple(steps))
    observation_tolerance = _IMITATION_TOLERANCE
    action_tolerance = _IMITATION_TOLERANCE
    if pipeline.user_wrapper_references:
        observed = (leaf_values(seen, leaf) for seen in outer.observations for leaf in outer_spaces.observation)
        observation_tolerance = _user_code_tolerance(observed)
        action_tolerance = _user_code_tolerance(map(inner_spaces.action.unnest, inner.actions))

    state = None
    object_state: dict[Any, Any] = {}
    outer_step = 0  # It falls behind the inner step where the wrapper skips frames.

    for inner_step, inner_action in enumerate(inner.actions):
        context = StepContext(np, np.array([inner_step == 0]), state)
        context.object_state.update(object_state)
        parts = pipeline.observe(context, _as_parts(inner.observations[inner_step], inner_spaces))

        outer_action = np.zeros((1, *outer_spaces.action.shape))
        if context.is_due[0]:
            if outer_step == len(outer.actions):
                return False
            expected_parts = _as_parts(outer.observations[outer_step], outer_spaces)
            if not all(_are_close(parts[path], part, observation_tolerance) for path, part in expected_parts.items()):
                return False
            outer_action = outer_spaces.action.unnest(outer.actions[outer_step]).astype(np.float64)
            outer_step += 1

        action = pipeline.act(context, outer_action)
        if not _are_close(action, inner_spaces.action.unnest(inner_action).astype(np.float64), action_tolerance):
            return False
        state = context.next_state()
        object_state = context.object_state
    return outer_step == len(outer.actions)


def _user_code_tolerance(values: Iterable[Any]) -> float:
    """Return the absolute error that a wrapper's own code is allowed in an episode's observations, or its actions."""
    largest = max((float(np.abs(np.asarray(value, float)).max()) for value in values), default=0.0)
    return min(_USER_CODE_TOLERANCE, _USER_CODE_SHARE * largest)


def _as_parts(observation: Any, spaces: EnvSpaces) -> ObservationParts:
    """Return one observation as steps take it: a batch of one row for each path into the space."""
    return {leaf.path: _as_batch(leaf_values(observation, leaf), leaf.shape) for leaf in spaces.observation}


def _as_batch(value: Any, shape: tuple[int, ...]) -> Array:
    return np.asarray(value, np.float64).reshape(1, *shape)


def _are_close(actual: Array, expected: Array, tolerance: float) -> bool:
    return actual.shape == expected.shape and np.allclose(actual, expected, rtol=1e-5, atol=tolerance)


def _are_equal(first: Any, second: Any) -> bool:
    """Compare nested values within rounding, whether a number is bare or in an array."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray) and np.array_equal(first, second):
        return True  # This is the usual case, and many times faster than a comparison within rounding.
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_are_equal(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second))

    try:
        are_close = np.allclose(np.ravel(first), np.ravel(second), rtol=1e-6, atol=0, equal_nan=True)
        return are_close and np.size(first) == np.size(second)
    except (TypeError, ValueError):  # They are not numbers.
        return data_equivalence(first, second)
