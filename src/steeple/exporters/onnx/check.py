"""Checking that an ONNX model acts as the policy that it was made from. Each check raises `ExportMismatch` if not.

The network is compared closely, with greedy actions. The environment wrappers that the model includes, and its sampling
of actions, are then checked more loosely. In every check, `content` is the serialised ONNX model.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from steeple.exporters.onnx.model import MASK_INPUT
from steeple.exporters.onnx.rounding import RoundingTolerance, absolute_difference, select_options
from steeple.exporters.onnx.runtime import (
    ExportMismatch,
    SampleBatch,
    load_runtime,
    open_session,
    run_model,
    run_policy,
    split_into_batches,
)
from steeple.exporters.onnx.samples import ObservationSamples, draw_samples
from steeple.exporters.request import ModelCheck
from steeple.policy.policy import Policy
from steeple.policy.wrapped import WrappedPolicy
from steeple.spaces.layout import Array
from steeple.spaces.observations import integer_elements

_BATCH_SIZES = (1, 7)
_WRAPPED_TOLERANCE = 1e-3
"""How far a wrapped model's action may be off, as a share of the largest action."""
_MAX_WRAPPED_TIES = 0.02
"""The share of a wrapped model's actions that may be further off, because rounding broke a tie between two options."""


def check_network(content: bytes, policy: Policy, sample_sets: Sequence[ObservationSamples]) -> ModelCheck:
    """Require that every action of a greedy model is legal, and is the policy's but for rounding."""
    session = open_session(content)
    tolerance = RoundingTolerance(policy)
    is_whole = integer_elements(policy.actions.leaf.leaves)
    is_continuous = not is_whole.all()

    largest_differences: dict[str, float] = {samples.kind: 0.0 for samples in sample_sets}
    num_ties = 0
    for samples in sample_sets:
        for batch_size in _BATCH_SIZES:
            steps = split_into_batches(samples, batch_size)
            actual = run_model(session, policy, steps)
            expected = run_policy(policy, steps, samples.kind)

            is_wrong = ~_are_legal(policy, steps, actual)
            if not np.array_equal(actual, expected):
                is_wrong |= ~tolerance.allows(steps, actual, expected)
            if is_wrong.any():
                first = int(is_wrong.argmax())
                step_index, row = divmod(first, batch_size)
                raise ExportMismatch(
                    f"the model does not act as the policy does on {is_wrong.sum()} of {len(is_wrong)} {samples.kind} "
                    f"observations, in batches of {batch_size}. The first is:\n"
                    + _describe_mismatch(policy, steps[step_index], row, actual[first], expected[first])
                )

            if is_continuous:
                difference = float(absolute_difference(actual, expected)[:, ~is_whole].max())
                largest_differences[samples.kind] = max(largest_differences[samples.kind], difference)
            num_ties += int((actual != expected)[:, is_whole].any(axis=1).sum())

    return ModelCheck(
        observations={samples.kind: len(samples.raw) for samples in sample_sets},
        batch_sizes=_BATCH_SIZES,
        largest_difference=largest_differences if is_continuous else None,
        ties=num_ties,
        onnxruntime=load_runtime().__version__,
    )


def check_wrappers(content: bytes, policy: WrappedPolicy) -> None:
    """Require that a greedy model acts as the wrapped policy does, on samples of the unwrapped observation space."""
    session = open_session(content)
    quiet_policy = WrappedPolicy(policy.inner, policy.pipeline, detect_double_wrapping=False)
    samples = draw_samples(policy)
    for batch_size in _BATCH_SIZES:
        steps = split_into_batches(samples, batch_size)
        actual = run_model(session, policy, steps).astype(np.float64)
        with warnings.catch_warnings(action="ignore"):  # An Atari policy warns that the samples have no count of lives.
            expected = run_policy(quiet_policy, steps, samples.kind).astype(np.float64)

        differs = ~np.isclose(actual, expected, rtol=0, atol=_WRAPPED_TOLERANCE * np.abs(expected).max()).all(axis=1)
        if differs.mean() > _MAX_WRAPPED_TIES:
            raise ExportMismatch(
                f"with {', '.join(policy.pipeline.names)}, the model does not act as the policy does on "
                f"{differs.sum()} of {len(actual)} samples from the bare observation space."
            )


def check_sampling(content: bytes, policy: Policy | WrappedPolicy) -> None:
    """Require that every action that a model samples is legal."""
    steps = split_into_batches(draw_samples(policy), max(_BATCH_SIZES))
    is_legal = _are_legal(policy, steps, run_model(open_session(content), policy, steps))
    if not is_legal.all():
        raise ExportMismatch(f"{(~is_legal).sum()} of {len(is_legal)} actions that the model sampled are illegal.")


def _are_legal(policy: Policy | WrappedPolicy, steps: Sequence[SampleBatch], actions: Array) -> Array:
    """Return for each action whether it lies in the space and, if the policy decides at every step, in its mask."""
    leaf = policy.actions.leaf
    low, high = leaf.bounds()
    is_legal = ((actions >= low) & (actions <= high)).all(axis=1)

    holds_actions = isinstance(policy, WrappedPolicy) and policy.pipeline.holds_actions
    if policy.mask_size and not holds_actions:
        masks = np.concatenate([np.asarray(step.masks) for step in steps])
        is_legal &= select_options(leaf, masks, actions).all(axis=1)
    return np.asarray(is_legal)


def _describe_mismatch(policy: Policy, step: SampleBatch, row: int, actual: Array, expected: Array) -> str:
    """Return one indented line for each of a row's inputs, and for each of the two actions."""
    arrays = {leaf.name: values for leaf, values in policy.observations.split(step.raw[row]).items()}
    if step.masks is not None:
        arrays[MASK_INPUT] = step.masks[row]
    arrays["the policy's action"] = expected.reshape(policy.actions.leaf.shape)
    arrays["the model's action"] = actual.reshape(policy.actions.leaf.shape)

    lines = []
    for name, values in arrays.items():
        text = np.array2string(values, separator=", ", threshold=64, edgeitems=2)
        lines.append(f"  {name}: {' '.join(text.split())}")
    return "\n".join(lines)
