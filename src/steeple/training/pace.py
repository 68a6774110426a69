"""How fast a run has been going, and pausing it in time for what must follow.

A *run* is one training from one seed. Its time is counted by *phase*, such as exploring, learning or evaluating.
*Explorers* are processes that step its environments. All costs here are measured, and none is assumed.
"""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from steeple.config.sections.settings import Settings
from steeple.training.episodes.results import Evaluation
from steeple.training.metrics.log import LogPoint

_STEP_PHASES = ("exploring", "waiting", "learning", "calling back")
_START_PHASES = ("building", "starting")
_EPISODE_MARGIN = 1.25
"""Episodes often grow longer as a policy learns, so this many times their measured cost is set aside."""
_CHECK_SECONDS = 0.1
"""An update may take under a millisecond, so the pace is worked out only this often."""


class Pace(NamedTuple):
    """The seconds that the parts of a run take."""

    step_seconds: float = 0.0
    """For collecting one environment step, and learning from it."""
    episode_seconds: float = 0.0
    """For each episode that the present policy is scored on. Several evaluators divide that between them."""
    start_seconds: float = 0.0
    """For building the environments and starting any explorers."""
    curve_share: float = 1.0
    """What an episode of the learning curve costs on average, as a share of the last one's, once that is known."""

    def update_seconds(self, settings: Settings) -> float:
        """Return how long one rollout and its update take."""
        return self.step_seconds * settings.agent.rollout_length * settings.train.envs

    def training_seconds(self, settings: Settings) -> float:
        """Return how long a whole training takes, with its learning curve, its last validation and its test."""
        evaluate = settings.evaluate
        total_steps = settings.train.total_steps
        rollout_steps = settings.agent.rollout_length * settings.train.envs
        curve_points = total_steps / max(settings.evaluation_interval, rollout_steps)
        episodes = curve_points * evaluate.curve_episodes * self.curve_share + 2 * evaluate.episodes
        return self.start_seconds + total_steps * self.step_seconds + episodes * self.episode_seconds


@dataclass(frozen=True)
class TimeReserve:
    """The time that is set aside for scoring after a training, in episodes, since their cost is not known at first."""

    episodes: float
    """How many episodes everything would take."""
    least_episodes: float
    """How many episodes are needed for there to be any result."""
    most_seconds: float
    """The most that is set aside, unless even `least_episodes` take longer."""
    fixed_seconds: float = 0.0
    """What everything would take beside its episodes."""

    def seconds(self, pace: Pace) -> float:
        """Return the time to set aside at that pace."""
        episode_seconds = _EPISODE_MARGIN * pace.episode_seconds
        wanted = min(self.fixed_seconds + self.episodes * episode_seconds, self.most_seconds)
        return pace.start_seconds + max(wanted, self.least_episodes * episode_seconds)


def measure_pace(
    settings: Settings, steps: int, phase_seconds: Mapping[str, float], history: Sequence[Evaluation | LogPoint]
) -> Pace:
    """Return the pace of a run that has taken that many steps, and has those evaluations and log points."""

    def seconds_in(*phases: str) -> float:
        return sum(phase_seconds.get(phase, 0.0) for phase in phases)

    if not steps:
        return Pace()
    # Explorers work side by side, and unless they take turns with the learner, also while it learns.
    explorer_phases = ("waiting",) if settings.runtime.schedule == "sync" else ("waiting", "learning")
    acting_seconds = seconds_in("exploring") + settings.runtime.explorers * seconds_in(*explorer_phases)
    length = _episode_length(history, default=steps / settings.train.envs)
    episode_seconds = acting_seconds / steps * length / settings.runtime.evaluator_count
    if settings.steps_as_batch:  # A step of the few copies that are scored may cost as much as one of all the others.
        copies = settings.train.envs / max(1, settings.runtime.explorers)
        episode_seconds *= max(1.0, copies / settings.evaluate.curve_episodes)
    curve_share = 1.0

    evaluations = [event for event in history if isinstance(event, Evaluation)]
    lengths = [episode.length for evaluation in evaluations for episode in evaluation.episodes]
    if sum(lengths):
        as_scored = seconds_in("evaluating") / sum(lengths) * length
        # With explorers, another process scores, and the run counts only the time for which it has waited for that.
        episode_seconds = max(episode_seconds, as_scored) if settings.runtime.explorers else as_scored
        if steps == settings.train.total_steps:
            curve_share = statistics.fmean(lengths) / length
    elif evaluations:  # The user's own hook has scored them, and its episodes are not seen.
        episode_seconds = seconds_in("evaluating") / len(evaluations) / settings.evaluate.curve_episodes
    return Pace(seconds_in(*_STEP_PHASES) / steps, episode_seconds, seconds_in(*_START_PHASES), curve_share)


def _episode_length(history: Sequence[Evaluation | LogPoint], default: float) -> float:
    """Return the mean length of the episodes in the latest evaluation or, until there is one, in training."""
    evaluations = [event for event in history if isinstance(event, Evaluation) and event.episodes]
    if evaluations:
        return statistics.fmean(episode.length for episode in evaluations[-1].episodes)

    endings_per_step = [
        event.metrics.get("terminated_fraction", 0) + event.metrics.get("truncated_fraction", 0)
        for event in history
        if isinstance(event, LogPoint)
    ]
    return 1 / statistics.fmean(endings_per_step) if any(endings_per_step) else default


class PauseTimer:
    """Says after each update whether a run is to pause. Once it has said so, it always does.

    Without a `reserve`, that is as soon as the monotonic clock has passed `pause_at`. With one, it is as soon as one
    more update, the validation at the pause and the reserve would not all be over by then.
    """

    def __init__(self, pause_at: float | None, reserve: TimeReserve | None = None) -> None:
        self._pause_at = pause_at
        self._reserve = reserve
        self._next_check = 0.0
        self._is_due = False

    def is_due(
        self,
        settings: Settings,
        steps: int,
        phase_seconds: Mapping[str, float],
        history: Sequence[Evaluation | LogPoint],
    ) -> bool:
        """Return whether the run that has got this far is to pause."""
        if self._pause_at is None or self._is_due:
            return self._is_due
        now = time.monotonic()
        is_last_update_next = steps + settings.agent.rollout_length * settings.train.envs >= settings.train.total_steps

        seconds_needed = 0.0
        if self._reserve and (is_last_update_next or now >= self._next_check):
            self._next_check = now + _CHECK_SECONDS
            pace = measure_pace(settings, steps, phase_seconds, history)
            scoring_seconds = settings.evaluate.curve_episodes * pace.episode_seconds + self._reserve.seconds(pace)
            if is_last_update_next:  # A run that finishes is validated and tested in full, whatever the reserve.
                scoring_seconds = max(scoring_seconds, 2 * settings.evaluate.episodes * pace.episode_seconds)
            seconds_needed = pace.update_seconds(settings) + scoring_seconds
        self._is_due = now + seconds_needed >= self._pause_at
        return self._is_due
