"""Tries a policy before its release, with no simulator: on extreme observations, and for time and memory.

A *version* is the trained policy packaged with its *guard*: the user's safety filter, which may change an action, and
fallback controller, which acts if the policy cannot. A *decision* is one step from an observation to an action, and
*boundary* observations lie at the corners and edges of the space.

This runs in a child process of its own, so that the peak memory is the version's alone.
"""

import time
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from steeple.errors import NoAction
from steeple.policy.wrapped import WrappedPolicy
from steeple.processes.child_main import sending_heartbeats
from steeple.processes.resources import peak_memory
from steeple.releases.registry.model_version import FALLBACK_KEY, ModelVersion
from steeple.releases.runtime.inference.decision import Decision, EpisodeMemory, GuardInput
from steeple.releases.runtime.inference.episode_trace import EpisodeRecording
from steeple.releases.runtime.inference.loaded_version import LoadedVersion
from steeple.spaces.extremes import extreme_masks, extreme_rows

_TIMED_DECISIONS = 2000
_BOUNDARY_OBSERVATIONS = 400
_MAX_BOUNDARY_VALUES = 2**24
"""Large observations get fewer tries, so that all of them together have no more values than this."""
_STEPS_PER_EPISODE = 8
"""Boundary observations are given in short episodes, so that a policy's memory is tried too."""


class ProbeTask(NamedTuple):
    """A version to probe, and recorded episodes whose observations it is timed on."""

    version: ModelVersion
    recordings: list[EpisodeRecording]


class ProbeResult(NamedTuple):
    """What the probe found."""

    boundary_count: int
    """How many boundary observations were tried."""
    faults: list[str]
    """One for each of those that got no legal action, or that the fallback had to cover."""
    decision_ms: list[float]
    """The time of each timed decision."""
    peak_memory_bytes: int


def run_probe(task: ProbeTask) -> ProbeResult:
    """Time the version's decisions, read the process's peak memory, and then try the boundary observations."""
    prober = _Prober(LoadedVersion(task.version))
    real_inputs = [inputs for recording in task.recordings for inputs in recording.guard_inputs()]

    with sending_heartbeats(lambda: prober.decision_count, lambda: True), np.errstate(all="ignore"):
        decision_ms = prober.time_decisions(real_inputs)
        peak_memory_bytes = peak_memory()  # Before the boundary observations, which service does not hold.
        boundary_inputs = prober.make_boundary_inputs()
        faults = prober.find_faults(boundary_inputs)
    return ProbeResult(len(boundary_inputs), faults, decision_ms, peak_memory_bytes)


class _Prober:
    """Has one version decide on given observations, and counts its decisions to show that it is not hung."""

    def __init__(self, loaded: LoadedVersion) -> None:
        self.decision_count = 0
        self._loaded = loaded
        self._policy = loaded.policy
        self._guard = loaded.guard.clone(keeps_timeout=False)  # A time-out would put the fallback on trial instead.
        if isinstance(self._policy, WrappedPolicy):
            self._policy.double_wrap_detector.is_active = False  # Test noise must not pass for wrapping done twice.

    def time_decisions(self, real_inputs: list[GuardInput]) -> list[float]:
        """Return the milliseconds that many decisions take, from an observation as a caller has it to its action."""
        memory = EpisodeMemory(seed=0)
        milliseconds = []
        for inputs in islice(cycle(real_inputs), _TIMED_DECISIONS):
            observation = self._policy.observations.from_rows(inputs.observation[0])
            self.decision_count += 1

            started = time.perf_counter()
            values, mask, _, _ = self._policy.read(observation, inputs.mask)
            self._guard.decide_without_approval(GuardInput(values, mask), memory)
            milliseconds.append(1000 * (time.perf_counter() - started))
        return milliseconds

    def make_boundary_inputs(self) -> list[GuardInput]:
        """Return observations at the corners and edges of the space, with masks that leave few options."""
        count = min(_BOUNDARY_OBSERVATIONS, _MAX_BOUNDARY_VALUES // self._loaded.observation_size)
        count = max(count, 2 * _STEPS_PER_EPISODE)

        rng = np.random.default_rng(0)
        observations = extreme_rows(self._policy.observations, count, rng)
        masks = extreme_masks(self._policy.actions.leaf, count, rng) if self._policy.mask_size else None
        return [GuardInput(observations[i : i + 1], None if masks is None else masks[i : i + 1]) for i in range(count)]

    def find_faults(self, boundary_inputs: list[GuardInput]) -> list[str]:
        """Describe each observation on which the policy, the filter or the fallback fails."""
        faults = []
        for start in range(0, len(boundary_inputs), _STEPS_PER_EPISODE):
            memory = EpisodeMemory(seed=start)
            for inputs in boundary_inputs[start : start + _STEPS_PER_EPISODE]:
                self.decision_count += 1
                fault = self._find_fault(inputs, memory)
                if fault:
                    faults.append(f"at {_format_observation(inputs)}, {fault}")
        return faults

    def _find_fault(self, inputs: GuardInput, memory: EpisodeMemory) -> str | None:
        decision = self._guard.decide_without_approval(inputs, memory)
        if decision.intervention == "error":
            return decision.reason

        try:
            action = self._guard.action_for_user(decision.action)
            self._policy.actions.validate(action, None if inputs.mask is None else inputs.mask[0])
            # The fallback is tried on every observation, since in service it may be called on any.
            if FALLBACK_KEY in self._loaded.version.about["code"]:
                overruled = Decision(action=None, proposed=None, reason="the policy may be overruled here")
                self._guard.fall_back(overruled, inputs, memory)
        except (ValueError, NoAction) as error:
            return str(error)
        return None


def _format_observation(inputs: GuardInput) -> str:
    return np.array2string(inputs.observation[0], threshold=12, max_line_width=999, formatter={"all": "{:g}".format})
