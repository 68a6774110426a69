"""Running an ONNX model with onnxruntime, and the policy that it was made from, on the same batches of observations."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from steeple.errors import Diverged, SteepleError
from steeple.exporters.onnx.model import (
    EPISODE_START_INPUT,
    MASK_INPUT,
    NEXT_STATE_OUTPUT,
    STATE_INPUT,
    model_state_size,
)
from steeple.exporters.onnx.samples import ObservationSamples, SampleKind
from steeple.policy.policy import Policy
from steeple.policy.wrapped import WrappedPolicy
from steeple.spaces.layout import Array
from steeple.spaces.observations import nest_by_path

_LOG_ONLY_FATAL = 4


class ExportMismatch(SteepleError):
    """The exported model could not be shown to act as the policy does. `reason` follows the word "because"."""

    kind = "export_mismatch"

    def __init__(self, reason: str, *, kind: str | None = None, advice: str = "") -> None:
        super().__init__(f"Nothing was written, because {reason}", kind=kind, advice=advice)


class SampleBatch(NamedTuple):
    """One step of several episodes that go on side by side. Each array has a row for each."""

    raw: Array
    """The observations as flat rows, not yet encoded."""
    masks: Array | None
    starts: Array
    """Whether each row begins an episode."""


def load_runtime() -> Any:
    """Import and return onnxruntime. Unless it is told not to beforehand, it reports its use to Microsoft."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def open_session(content: bytes) -> Any:
    """Load a serialised model into an onnxruntime session that uses one thread."""
    runtime = load_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _LOG_ONLY_FATAL
    try:
        return runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no base class of their own.
        raise ExportMismatch(f"onnxruntime cannot load the model: {error}") from None


def split_into_batches(samples: ObservationSamples, batch_size: int) -> list[SampleBatch]:
    """Cut a sequence of observations into `batch_size` stretches, and return one batch for each step along them.

    If the last stretch is too short, it is filled up from the beginning of the sequence.
    """
    count = len(samples.raw)
    padded_count = count + -count % batch_size
    indices_by_step = (np.arange(padded_count) % count).reshape(batch_size, -1).T
    masks = samples.masks
    return [
        SampleBatch(samples.raw[indices], None if masks is None else masks[indices], samples.starts[indices])
        for indices in indices_by_step
    ]


def run_model(session: Any, policy: Policy | WrappedPolicy, steps: Sequence[SampleBatch]) -> Array:
    """Return the model's `[steps * batch, elements]` actions. Its state is passed on as a user would pass it."""
    leaves = policy.actions.leaf.leaves
    names = [leaf.action_name for leaf in leaves]
    batch_size = len(steps[0].raw)
    state = np.zeros((batch_size, model_state_size(policy)), np.float32)

    actions = []
    for step in steps:
        feed = {leaf.name: values for leaf, values in policy.observations.split(step.raw).items()}
        if step.masks is not None:
            feed[MASK_INPUT] = step.masks
        try:
            if state.size:
                feed |= {STATE_INPUT: state, EPISODE_START_INPUT: step.starts}
                *parts, state = session.run([*names, NEXT_STATE_OUTPUT], feed)
            else:
                parts = session.run(names, feed)
        except Exception as error:
            raise ExportMismatch(f"onnxruntime cannot run the model on a batch of {batch_size}: {error}") from None

        for leaf, part in zip(leaves, parts, strict=True):
            shape = (batch_size, *leaf.shape)
            if part.dtype != leaf.dtype or part.shape != shape:
                raise ExportMismatch(f"the model gives {part.dtype} of shape {part.shape} for {leaf.dtype} of {shape}.")
        columns = [part.reshape(batch_size, -1) for part in parts]
        actions.append(np.concatenate(columns, axis=1, dtype=policy.actions.leaf.dtype))
    return np.concatenate(actions)


def run_policy(policy: Policy | WrappedPolicy, steps: Sequence[SampleBatch], sample_kind: SampleKind) -> Array:
    """Return the policy's greedy `[steps * batch, elements]` actions."""
    state: Any = None
    actions = []
    for step in steps:
        observation = nest_by_path({leaf.path: values for leaf, values in policy.observations.split(step.raw).items()})
        try:
            with np.errstate(all="ignore"):
                action, state = policy.predict(
                    observation, state, episode_start=step.starts, deterministic=True, action_masks=step.masks
                )
        except Diverged:
            raise ExportMismatch(
                f"the policy itself has no finite action for some {sample_kind} observations.",
                kind="non_finite_actions",
                advice="Give the observation space bounds within which it has, or clip what its feature network reads.",
            ) from None
        actions.append(policy.actions.leaf.unnest(action).reshape(len(step.raw), -1))
    return np.concatenate(actions)
