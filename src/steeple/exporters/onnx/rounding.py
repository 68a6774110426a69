"""Deciding whether a difference between an ONNX model's action and its policy's action is only rounding.

onnxruntime and NumPy add in different orders, so they round differently, and by far more on some observations than on
others. What rounding can do is therefore measured at each step, by disturbing the policy's weights in their last
digits and seeing how far the network's outputs move.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from steeple.exporters.onnx.runtime import SampleBatch
from steeple.policy.distributions import MASKED, Categorical, Mixed
from steeple.policy.policy import Policy
from steeple.spaces.layout import Array, SpaceLeaf

_WEIGHT_DISTURBANCE = 2e-6
"""The relative standard deviation of the noise that is added to each weight."""
_NUM_DISTURBED_POLICIES = 3
_SAFETY_FACTOR = 8
"""An output may be off by this many times the largest effect of a disturbance."""
_MIN_RELATIVE_TOLERANCE = 1e-5
_TANH_ERROR = 1e-6
"""How far a runtime's approximation of tanh may be off."""


class RoundingTolerance:
    """Says how far an exported model's actions may differ from those of one policy, by rounding alone."""

    def __init__(self, policy: Policy) -> None:
        rng = np.random.default_rng(0)
        self._policy = policy
        self._disturbed_policies = [_disturb_weights(policy, rng) for _ in range(_NUM_DISTURBED_POLICIES)]

    def allows(self, steps: Sequence[SampleBatch], actual: Array, expected: Array) -> Array:
        """Return for each action whether rounding can explain how the model's differs from the policy's.

        `actual` has the model's actions at `steps`, and `expected` the policy's. Both are `[steps * batch, elements]`.
        """
        with np.errstate(all="ignore"):
            outputs = _action_outputs(self._policy, steps)
            disturbed = np.array([_action_outputs(policy, steps) for policy in self._disturbed_policies])
            largest_effect = np.abs(disturbed - outputs).max(axis=(0, 2))[:, None]
            magnitude = np.where(outputs > MASKED, np.abs(outputs), 0)
            tolerance = _SAFETY_FACTOR * largest_effect + _MIN_RELATIVE_TOLERANCE * (1 + magnitude)
            is_close = self._is_reachable(actual, expected, outputs - tolerance, outputs + tolerance)
        return np.asarray((is_close | (actual == expected)).all(axis=1))

    def _is_reachable(self, actual: Array, expected: Array, low_outputs: Array, high_outputs: Array) -> Array:
        """Return for each element of each action whether outputs between these bounds could have led to it."""
        policy = self._policy
        space = policy.actions.leaf
        # Every step from an output to a number or a switch keeps the order, so the outputs' bounds give its range.
        lowest = _greedy_actions(policy, low_outputs, -_TANH_ERROR)
        highest = _greedy_actions(policy, high_outputs, _TANH_ERROR)
        last_digits = [_last_digit(values) for values in space.split(expected).values()]
        allowed = absolute_difference(highest, lowest) + 2 * np.concatenate(last_digits, axis=1)
        is_reachable = absolute_difference(actual, expected) <= allowed

        if space.choices:
            best_case = select_options(space, high_outputs, actual)
            is_reachable[:, : space.choices.size] = best_case >= select_options(space, low_outputs, expected)
        return np.asarray(is_reachable)


def _last_digit(values: Array) -> Array:
    """Return the gap from each of a batch's values to the next that their type holds, or 0 for whole numbers."""
    rows = values.reshape(len(values), -1)
    return np.asarray(np.spacing(np.abs(rows))) if rows.dtype.kind == "f" else np.zeros(rows.shape)


def select_options(leaf: SpaceLeaf, by_option: Array, actions: Array) -> Array:
    """Return, for each categorical element of each action, the entry of `by_option` for the option that it takes.

    `leaf` is the action space. `by_option` has a column for each option of each element, like logits or a mask.
    """
    counts = leaf.option_counts()
    categories = actions[:, : len(counts)].astype(np.int64)
    first_columns = np.cumsum(counts) - counts
    options = (categories - leaf.bounds()[0][: len(counts)].astype(np.int64)).clip(0, counts - 1)
    return np.take_along_axis(by_option, first_columns + options, axis=1)


def absolute_difference(first: Array, second: Array) -> Array:
    """Return `|first - second|` as floats, which is 0 between equal infinities."""
    with np.errstate(invalid="ignore"):
        return np.where(first == second, 0, np.abs(first.astype(float) - second.astype(float)))


def _disturb_weights(policy: Policy, rng: np.random.Generator) -> Policy:
    """Return a copy of the policy with every weight changed at random in its last digits."""
    weights = {
        name: array * (1 + _WEIGHT_DISTURBANCE * rng.standard_normal(array.shape, np.float32))
        for name, array in policy.weights.items()
    }
    return replace(policy, weights=weights)


def _action_outputs(policy: Policy, steps: Sequence[SampleBatch]) -> Array:
    """Return those of the network's outputs that decide a greedy action, as `[steps * batch, outputs]`."""
    inputs = policy.network.inputs
    rows = None
    outputs = []
    for step in steps:
        raw = policy.observations.empty_rows(len(step.raw))
        raw[:] = step.raw
        frame = policy.observations.encode(raw, step.masks)
        initial_rows = inputs.initial_rows(frame)
        if rows is None:
            rows = initial_rows
        else:
            rows = np.where(step.starts[:, None], initial_rows, inputs.push_frame(rows, frame))
        outputs.append(policy.forward(rows))

    distribution = policy.network.distribution
    num_used = distribution.outputs if isinstance(distribution, Categorical | Mixed) else distribution.size
    return np.concatenate(outputs)[:, :num_used]


def _greedy_actions(policy: Policy, outputs: Array, box_offset: float) -> Array:
    """Return the flat greedy actions for these outputs. For a Box, `box_offset` is added before they are scaled."""
    raw_action = policy.network.distribution.choose(np.nan_to_num(outputs), None)
    if policy.actions.leaf.kind == "Box":
        raw_action = raw_action + box_offset
    return policy.actions.decode(raw_action).reshape(len(outputs), -1)
