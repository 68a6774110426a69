"""Follows a served policy's decisions through one episode, in memory that does not grow with the episode's length.

A *version* is one released policy. An episode's *drift summary* has the means and spreads of its observations and
actions, by which a change in them is noticed. The *guard* is the safety filter and fallback around the policy, and an
*intervention* is a step on which it changed or replaced the action. *Redacted* values are those that the user has said
must never be stored.
"""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self, TypedDict

import numpy as np
import safetensors.numpy

from steeple.config.sections.release import DISAGREEMENT, ERRORS, FALLBACK, FILTERED, LATENCY, LENGTH, TIMEOUTS
from steeple.releases.monitor.episode_summary import SummarySums
from steeple.releases.runtime.inference.decision import (
    FALLBACK_INTERVENTIONS,
    Decision,
    EpisodeMemory,
    GuardInput,
    Intervention,
)
from steeple.releases.runtime.inference.loaded_version import LoadedVersion
from steeple.releases.runtime.inference.redaction import redact_conditions
from steeple.spaces.actions import ActionCodec, CompositeCodec
from steeple.spaces.layout import Array

_MAX_CHUNK_STEPS = 100
_MAX_CHUNK_BYTES = 2**18
_BYTES_PER_VALUE = 4
_AGREEMENT_TOLERANCE = 0.05
"""The share of their range by which two continuous actions may differ, and still count as the same."""
_UNBOUNDED_RANGE = 1e9
"""An action whose bounds are at least this far apart is treated as unbounded."""

_Step = tuple[GuardInput, Decision]


class RecordingMetadata(TypedDict):
    """The JSON that is stored with a recording."""

    episode: str
    seed: int
    """The seed of the episode's sampled actions."""
    first_step: int
    """How many steps of the episode came before the recorded ones."""
    interventions: list[Intervention | None]
    """One entry for each recorded step."""
    conditions: dict[str, Any]
    """The caller's notes on the episode, such as the site or the weather."""
    redacted: bool
    """Whether some values of the observations have been blanked."""


@dataclass(frozen=True)
class EpisodeRecording:
    """The last steps of an episode, with all that is needed to decide them again."""

    observations: Array
    """Flattened: `[steps, values]`."""
    masks: Array | None
    actions: Array
    """The actions that were taken, flattened. NaN marks a step that had none."""
    state: Array | None
    """The policy's state before the first of these steps. None if it has none, or if that is redacted."""
    about: RecordingMetadata

    def to_bytes(self) -> bytes:
        """Pack the recording as a safetensors file, in which the arrays are named after the fields."""
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        arrays["about"] = np.frombuffer(json.dumps(self.about).encode(), np.uint8)
        return safetensors.numpy.save(arrays)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Unpack what `to_bytes` made."""
        arrays = safetensors.numpy.load(data)
        return cls(
            observations=arrays["observations"],
            masks=arrays.get("masks"),
            actions=arrays["actions"],
            state=arrays.get("state"),
            about=json.loads(arrays["about"].tobytes()),
        )

    def guard_inputs(self) -> list[GuardInput]:
        """Return each step's observation and mask, as the guard takes them."""
        inputs = []
        for step in range(len(self.actions)):
            mask = None if self.masks is None else self.masks[step : step + 1]
            inputs.append(GuardInput(self.observations[step : step + 1], mask))
        return inputs

    def action_at(self, step: int) -> Array | None:
        """Return the flat action of a step, counted from the first recorded one, or None if it had no action."""
        action: Array = self.actions[step]
        return None if np.isnan(action).any() else action


class EpisodeTrace:
    """Accumulates what one version has decided in one episode: its metrics, its drift summary and its last steps.

    Steps are held in chunks. When a third chunk begins, the oldest is folded into running sums and dropped.
    """

    __slots__ = (
        "_chunk_size",
        "_chunk_states",
        "_counts",
        "_folded",
        "_seconds",
        "_steps",
        "length",
        "loaded",
        "memory",
    )

    def __init__(self, loaded: LoadedVersion, memory: EpisodeMemory) -> None:
        self.loaded = loaded
        self.memory = memory
        self.length = 0

        observation_bytes = _BYTES_PER_VALUE * loaded.observation_size
        self._chunk_size = max(1, min(_MAX_CHUNK_STEPS, _MAX_CHUNK_BYTES // observation_bytes))
        self._steps: list[_Step] = []
        self._chunk_states: list[Array | None] = [memory.policy_state]
        """The policy's state before each chunk that is held."""
        self._folded: SummarySums | None = None
        """The sums over the steps that have been dropped."""
        self._counts: Counter[str] = Counter()
        """The steps with each kind of intervention, and those with a disagreement."""
        self._seconds = 0.0

    def add_step(self, inputs: GuardInput, decision: Decision, seconds: float) -> None:
        """Add a decision that took `seconds`."""
        if len(self._steps) == 2 * self._chunk_size:
            self._drop_oldest_chunk()

        self._steps.append((inputs, decision))
        self.length += 1
        self._seconds += seconds
        if decision.intervention:
            self._counts[decision.intervention] += 1
        if self.length % self._chunk_size == 0:
            self._chunk_states.append(self.memory.policy_state)

    def compare_action(self, action: Any, other_action: Any) -> None:
        """Count a disagreement if this version's action differs from the one that another version took."""
        agrees = actions_agree(self.loaded.policy.actions, action, other_action)
        self._counts[DISAGREEMENT] += 0 if agrees else 1  # Adding 0 marks that the episode has this metric.

    def metrics(self) -> dict[str, float]:
        """Return the metrics that need no reward or `info`: length, latency, and how often the guard stepped in."""
        counts = self._counts
        metrics = {
            LENGTH: self.length,
            FILTERED: counts["filtered"] / self.length,
            FALLBACK: sum(counts[kind] for kind in FALLBACK_INTERVENTIONS) / self.length,
        }
        if DISAGREEMENT in counts:
            metrics[DISAGREEMENT] = counts[DISAGREEMENT] / self.length
        metrics[LATENCY] = 1000 * self._seconds / self.length
        metrics[ERRORS] = counts["error"]
        metrics[TIMEOUTS] = counts["timeout"] / self.length
        return metrics

    def summary(self) -> Array:
        """Return the means and spreads of the whole episode's observations and actions, for drift detection."""
        return self.loaded.summarizer.summarize(self._fold(self._steps))

    def recording(self, episode_name: str, conditions: dict[str, Any]) -> EpisodeRecording:
        """Return the steps that are still held, without the values that are to be redacted."""
        observations, actions = self._stack(self._steps)
        masks = [inputs.mask for inputs, _ in self._steps if inputs.mask is not None]

        redacted_columns = self.loaded.redacted_columns
        is_redacted = bool(redacted_columns.any())
        if is_redacted:
            blank = self.loaded.policy.observations.empty_rows(1)[0]
            observations[:, redacted_columns] = blank[redacted_columns]

        about = RecordingMetadata(
            episode=episode_name,
            seed=self.memory.seed,
            first_step=self.length - len(observations),
            interventions=[decision.intervention for _, decision in self._steps],
            conditions=redact_conditions(conditions, self.loaded.settings.monitor.redact),
            redacted=is_redacted,
        )
        return EpisodeRecording(
            observations=observations,
            masks=np.concatenate(masks) if masks else None,
            actions=actions,
            state=None if is_redacted else self._chunk_states[0],  # The state would give earlier observations away.
            about=about,
        )

    def _drop_oldest_chunk(self) -> None:
        self._folded = self._fold(self._steps[: self._chunk_size])
        del self._steps[: self._chunk_size]
        del self._chunk_states[0]

    def _fold(self, steps: list[_Step]) -> SummarySums:
        """Return the sums over the dropped steps together with `steps`."""
        observations, actions = self._stack(steps)
        return self.loaded.summarizer.accumulate(self._folded, observations, np.nan_to_num(actions))

    def _stack(self, steps: list[_Step]) -> tuple[Array, Array]:
        """Return the observations and the actions of `steps`, each as `[steps, values]`."""
        no_action = np.full(self.loaded.policy.actions.leaf.shape, np.nan)
        actions = np.array([no_action if decision.action is None else decision.action for _, decision in steps], float)
        observations = np.concatenate([inputs.observation for inputs, _ in steps])
        return observations, actions.reshape(len(steps), -1)


def actions_agree(codec: ActionCodec, first: Any, second: Any, tolerance: float = _AGREEMENT_TOLERANCE) -> bool:
    """Return whether two actions are the same. None stands for no action.

    Continuous actions may differ by `tolerance` times their range, or by `tolerance` itself if they are unbounded.
    That range is the policy's `action_range` if it has one, and otherwise the space's.
    """
    if first is None or second is None:
        return first is second
    if isinstance(codec, CompositeCodec):
        return all(actions_agree(part, first[span], second[span], tolerance) for part, span in codec.parts)

    distance = np.abs(np.ravel(first).astype(float) - np.ravel(second))
    if np.dtype(codec.leaf.dtype).kind != "f":
        return not distance.any()
    if codec.action_range:
        return bool((distance <= tolerance * 2 * codec.half_range).all())

    low, high = codec.leaf.bounds()
    width = np.subtract(high, low, dtype=float)
    return bool((distance <= tolerance * np.where(width < _UNBOUNDED_RANGE, width, 1)).all())
