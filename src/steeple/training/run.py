"""The base class of a *run*, one training from one seed, with its history, its scoring and its clock.

A run scores its policy on *validation* episodes as it trains, and keeps *test* episodes for the end. It *publishes* one
policy, which is saved as its result: the last, or an earlier one that validated better. Its *record* is the JSON
summary of it. A run is *exact* if repeating it would give the same weights.
"""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Self

from steeple.config.sections.settings import Settings
from steeple.envs.config import UserCode
from steeple.envs.metrics import never_seen_metrics
from steeple.policy.policy import Actor
from steeple.training.callback import NO_LABELS
from steeple.training.episodes.results import EPISODE_CAP, Evaluation, ScoringTrace
from steeple.training.episodes.scorers import Scorer, ScoringRequest, ScoringResult
from steeple.training.metrics.log import LogPoint
from steeple.training.metrics.throughput import RunTotals, compute_runtime_metrics
from steeple.training.policy_selection import PolicySelector
from steeple.training.run_warnings import RunWarnings
from steeple.training.seeds import SeedStream

TrainingEvent = LogPoint | Evaluation
"""An entry of a run's history."""

_NUM_LOG_POINTS = 100
_PHASES_WITHOUT_STEPS = ("preparing", "learning", "saving")
"""The phases in which no environment is stepped, and so none can hang."""


class TrainingRun(ABC):
    """One training of one set of settings from one seed. Use it as a context manager: `start` it, then `train` it.

    A subclass does the learning, sets `_scorer` in `start`, and calls `_record_update` after every update.
    """

    device = ""
    """The name of the device that computes the updates."""
    _scorer: Scorer

    def __init__(self, settings: Settings, code: UserCode, seed: int) -> None:
        self.settings = settings
        self.code = code
        self.seed = seed
        self.labels = NO_LABELS
        """What the user's callback is told of the run."""

        self.steps = 0
        self.gradient_updates = 0
        self.until = settings.train.total_steps
        """The run stops at the first update at or past this step."""
        self.should_pause: Callable[[], bool] = lambda: False
        """Asked after each update. Once it says so, `until` is moved to the next step at which the run can be saved."""
        self.history: list[TrainingEvent] = []
        is_async = bool(settings.runtime.explorers) and settings.runtime.schedule == "async"
        self.warnings = RunWarnings(is_exact=not is_async)

        self.phase = "preparing"
        """What the run is doing now, as `timing` has set it."""
        self.phase_seconds: dict[str, float] = defaultdict(float)
        self._start_time = time.perf_counter()
        self._warm_totals: RunTotals | None = None
        """The totals at the time when start-up and compilation were over. Speeds are measured from there."""

        self._selector = PolicySelector(settings)
        self._cleanup = ExitStack()

    @abstractmethod
    def start(self, saved: dict[str, Any] | None = None, until: int | None = None) -> None:
        """Build the environments and the first policy. Given a `saved` state, go on from there."""

    @abstractmethod
    def train(self, after_update: Callable[[list[TrainingEvent]], bool], /) -> None:
        """Train up to `until`. `after_update` gets what each update added to `history`, and says whether to go on."""

    @abstractmethod
    def actor(self) -> Actor:
        """Return the present policy."""

    @abstractmethod
    def policy_files(self, about: dict[str, Any]) -> dict[str, bytes]:
        """Return the contents of the present policy's files by name, with `about` as their metadata."""

    def evaluate(self, stream: SeedStream, num_episodes: int, traces: list[ScoringTrace] | None = None) -> Evaluation:
        """Score the present policy and wait for the result. Given `traces`, the first few episodes are added to it."""
        request = ScoringRequest(
            is_test=stream is SeedStream.TEST,
            step=self.steps,
            num_episodes=num_episodes,
            wants_traces=traces is not None,
        )
        with self.timing("evaluating"):
            self._scorer.submit(self.actor(), request)

        *earlier_results, result = self._take_scoring_results(wait=True)
        for earlier in earlier_results:
            self.history.append(self._consider(earlier.evaluation))
        if traces is not None:
            traces += result.traces
        return result.evaluation

    def select_final_policy(self) -> int:
        """Make the policy to publish the present one, and return its step. The run cannot be trained or saved after."""
        step = self._kept_step()
        if step is None:
            return self.steps
        self._load_weights(self._selector.weights_by_step[step])
        return step

    def describe_kept_policy(self) -> str:
        """Return sentences for the run's record if it publishes an earlier policy, and otherwise an empty string."""
        step = self._kept_step()
        if step is None:
            return ""
        description = f" Kept the policy of step {step:,}."
        if self._selector.last_score is not None:
            description += f" The last one scored {self._selector.last_score:.6g}."
        return description

    def ready_to_save(self) -> bool:
        """Return whether `state` can be taken now.

        It always can after the first and the last update. After a refusal, it can within a few more updates.
        """
        return True

    def state(self) -> dict[str, Any]:
        """Return all that the rest of the run depends on, for a checkpoint. It shares memory with the run."""
        return {
            "counts": (self.steps, self.gradient_updates, self.warnings.is_exact, self._elapsed_seconds()),
            "seconds": dict(self.phase_seconds),
            "warnings": self.warnings.messages,
            "warning_kinds": self.warnings.kinds,
            "history": [vars(event) if isinstance(event, LogPoint) else event.to_dict() for event in self.history],
            "total_steps": self.settings.train.total_steps,
            "schedule_steps": self.settings.train.schedule_steps,
            "best": self._selector.state(),
        }

    def runtime_metrics(self) -> dict[str, float]:
        """Return the run's speeds and waits, for `usage.runtime` in its record."""
        if not (self.gradient_updates or self._warm_totals):
            return {}
        last_point = next((event for event in reversed(self.history) if isinstance(event, LogPoint)), None)
        return compute_runtime_metrics(self._totals(), self._warm_totals, last_point)

    def progress_marker(self) -> Any:
        """Return a value that keeps changing unless the run is stuck. A heartbeat's thread may call this.

        Only environments are expected to hang, so time spent on anything else counts as progress.
        """
        return time.monotonic() if self.phase in _PHASES_WITHOUT_STEPS else self._stepping_progress()

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        """Count the block's time as `phase`. After an error the phase stays set, to say where the error happened."""
        outer_phase = self.phase
        self.phase = phase
        started = time.perf_counter()
        yield
        self.phase_seconds[phase] += time.perf_counter() - started
        self.phase = outer_phase

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.phase = "closing"
        self._cleanup.close()

    @abstractmethod
    def _stepping_progress(self) -> Any:
        """Return a value that changes whenever one of the run's environments is built, reset or stepped."""

    @abstractmethod
    def _copy_weights(self) -> Any:
        """Return all that the present policy's actions depend on, in a form that a checkpoint can hold."""

    @abstractmethod
    def _load_weights(self, weights: Any) -> None:
        """Make the policy from `_copy_weights` the present one."""

    def _totals(self) -> RunTotals:
        return RunTotals(self.steps, self.gradient_updates, dict(self.phase_seconds), traffic={})

    def _should_log(self, step_before: int, step_after: int) -> bool:
        """Return whether the update between those two steps gets a point in the log."""
        train = self.settings.train
        interval = train.schedule_steps / _NUM_LOG_POINTS
        return step_after == train.total_steps or _passes_multiple(step_before, step_after, interval)

    def _record_update(self, step_before: int, metrics: dict[str, float] | None) -> list[TrainingEvent]:
        """Log an update's metrics, if any are given, and score its policy if that is due. Returns the new history."""
        settings = self.settings
        events: list[TrainingEvent] = []
        if metrics is not None:
            events.append(LogPoint(self.steps, self.gradient_updates, self._elapsed_seconds(), metrics))

        if self.steps < self.until and self.should_pause() and self.ready_to_save():
            self.until = self.steps

        is_last = self.steps == settings.train.total_steps
        is_scheduled = is_last or _passes_multiple(step_before, self.steps, settings.evaluation_interval)
        is_stopping = self.steps >= self.until
        if is_scheduled or is_stopping:
            with self.timing("evaluating"):
                if self._selector.is_candidate(is_scheduled=is_scheduled):
                    self._selector.weights_by_step[self.steps] = self._copy_weights()
                num_episodes = settings.evaluate.episodes if is_last else settings.evaluate.curve_episodes
                request = ScoringRequest(is_test=False, step=self.steps, num_episodes=num_episodes)
                self._scorer.submit(self.actor(), request)

        for result in self._take_scoring_results(wait=is_stopping):
            # A pause's validation competes only once the run goes on. If it ends there, a full one takes its place.
            is_at_pause = is_stopping and not is_last and result.evaluation.step == self.steps
            events.append(result.evaluation if is_at_pause else self._consider(result.evaluation))
        self.history += events
        return events

    def _restore(self, saved: dict[str, Any]) -> None:
        """Take over the part of a checkpoint that this class's `state` has written."""
        self.steps, self.gradient_updates, self.warnings.is_exact, elapsed_seconds = saved["counts"]
        self._start_time -= elapsed_seconds
        for phase, seconds in saved["seconds"].items():
            self.phase_seconds[phase] += seconds
        kinds = saved.get("warning_kinds", {})  # Checkpoint format 1 has none.
        for message in saved["warnings"]:
            self.warnings.warn(message, kind=kinds.get(message))

        self.history = [
            Evaluation.from_dict(event) if "stream" in event else LogPoint(**event) for event in saved["history"]
        ]
        self._selector.restore(saved["best"])

    def _go_on_from(self, saved: dict[str, Any]) -> None:
        """Take up a restored run where it was paused, and deal with any change of `train.steps` since."""
        train = self.settings.train
        old_total_steps = saved["total_steps"]
        latest = self._latest_evaluation()
        if self.steps < train.total_steps:
            if latest and latest.step == self.steps:
                self._consider(latest)
        elif self.steps == train.total_steps != old_total_steps:
            self._validate_as_last()

        agents = [self.settings.agent, *(self.settings.at_step(change.step).agent for change in train.changes)]
        added_steps = train.total_steps - old_total_steps
        moves_rollouts = any(added_steps % (agent.rollout_length * train.envs) for agent in agents)
        is_rescheduled = saved.get("schedule_steps", old_total_steps) != train.schedule_steps
        if moves_rollouts or (is_rescheduled and (self.settings.agent.has_schedule or train.callback)):
            self.warnings.mark_inexact(
                f"train.steps went from {old_total_steps:,} to {train.total_steps:,} at step {self.steps:,}. Schedules "
                "and rollouts follow the new length from there on, so a fresh run of that length gives other weights.",
                kind="length_changed",
            )

    def _validate_as_last(self) -> None:
        """Give a run that has been shortened to its checkpoint the full validation with which every run ends."""
        if self._selector.is_candidate(is_scheduled=True):
            self._selector.weights_by_step[self.steps] = self._copy_weights()
        last = self._consider(self.evaluate(SeedStream.VALIDATION, self.settings.evaluate.episodes))
        self.history = [event for event in self.history if isinstance(event, LogPoint) or event.step < self.steps]
        self.history.append(last)

    def _consider(self, validation: Evaluation) -> Evaluation:
        """Let a validation compete for the policy to publish, and return what the history is to hold of it."""
        return self._selector.consider(validation, self._validate_in_full)

    def _validate_in_full(self, weights: Any) -> Evaluation:
        """Score an earlier policy on all validation episodes, and then go back to the present one."""
        present_weights = self._selector.weights_by_step[self.steps]
        self._load_weights(weights)
        evaluation = self.evaluate(SeedStream.VALIDATION, self.settings.evaluate.episodes)
        self._load_weights(present_weights)
        return evaluation

    def _kept_step(self) -> int | None:
        """Return the step of the earlier policy that a finished run publishes, or None if it publishes its last."""
        last = self._latest_evaluation()
        return last.kept_step if last and last.step == self.settings.train.total_steps else None

    def _latest_evaluation(self) -> Evaluation | None:
        return next((event for event in reversed(self.history) if isinstance(event, Evaluation)), None)

    def _take_scoring_results(self, *, wait: bool) -> list[ScoringResult]:
        with self.timing("evaluating") if wait else nullcontext():
            results = self._scorer.take_results(wait=wait)
        for result in results:
            self._warn_of_weak_evidence(result.evaluation)
        return results

    def _warn_of_weak_evidence(self, evaluation: Evaluation) -> None:
        """Warn of episodes that were stopped at the cap, and of metrics whose key no `info` ever had."""
        if any(episode.ending == "capped" for episode in evaluation.episodes):
            self.warnings.warn(
                f"Some evaluation episodes did not end, so they were stopped at the cap of {EPISODE_CAP:,} steps "
                "and scored up to there. Set env.max_episode_steps or evaluate.max_episode_steps."
            )

        unseen_names = [episode.unseen for episode in evaluation.episodes]
        for metric in never_seen_metrics(self.settings.info_metrics, unseen_names):
            self.warnings.warn(
                f"No step of an evaluation had info[{metric.key!r}], so the metric {metric.name} is only its "
                "default, which is no evidence. Check the spelling. If the key appears only when the event "
                f"happens, set metrics.{metric.name}.sparse: true."
            )

    def _elapsed_seconds(self) -> float:
        """Return the time since the run first began, without the time for which it was stopped."""
        return time.perf_counter() - self._start_time


def _passes_multiple(step_before: int, step_after: int, interval: float) -> bool:
    """Return whether a multiple of `interval` lies after the first step and no later than the second."""
    return step_after // interval > step_before // interval
