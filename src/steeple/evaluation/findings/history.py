"""A recorded run as the detectors of training problems see it: its curves, their noise, and what it could have reached.

A *merit* is a score with the sign that makes higher better, so that the rules need not know whether the objective is
maximised or minimised. A run's `curve` is its evaluations on validation episodes during training. Its *test* is the
final evaluation, on other episodes.
"""

import zipfile
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np

from steeple.config.sections.goals import RETURN, Bound, score_sign
from steeple.errors import InputError
from steeple.evaluation.findings.series import MetricSeries, logged_series
from steeple.policy.file import POLICY_FILE, read_description
from steeple.spaces.composite import action_space_from_json
from steeple.spaces.layout import Array, SpaceLeaf
from steeple.store.reading import StoredRun
from steeple.store.records import TEST_EPISODES_FILE
from steeple.training.episodes.results import Evaluation

SIGNIFICANT_ERRORS = 3.0
"""The number of standard errors beyond which a difference is not put down to chance."""

_FINAL_POINTS = 3
"""How many of the last points of a long curve make its final merit."""
_LONG_CURVE = 6
"""The fewest points of a curve that counts as long."""
_MIN_TRAINING_POINTS = 4
"""With fewer logged training returns than this, nothing is concluded from them."""

# A difference counts only if it is beyond the noise, and is at least this share of the value it is measured from.
_MIN_SCORE_GAIN = 0.1
_MIN_RETURN_GAIN = 0.02
_MIN_GAP_TO_TARGET = 0.05
_MIN_WAY_LEFT = 0.2
"""The share of the way from its start to a target that a run must still have to go, to fall short of that target."""
_FULL_REWARD = 0.9
"""The share of the final score that the last training episodes must earn, for a level curve to count as solved."""


class Target(NamedTuple):
    """A merit that is known to be possible."""

    merit: float
    description: str
    """A clause that says why, such as "the task counts as solved at 475"."""


class RunHistory:
    """The curves of one recorded run, and what can be inferred from them."""

    def __init__(self, run: StoredRun, all_seeds: Sequence["RunHistory"]) -> None:
        self.run = run
        self.record = run.record
        self.seed = run.record.seed
        self.settings: dict[str, Any] = run.settings
        self.all_seeds = all_seeds
        """The histories of all the seeds of this configuration, including this one."""
        self.sign = score_sign(run.settings["evaluate"])
        """Turns a score into a merit, and a merit back into a score."""
        self.curve = actual_validation_curve(run)
        self.merits = self.validation_series(lambda point: self.sign * point.score)
        self.training_returns = self.logged("episode_return")

    def logged(self, name: str) -> MetricSeries:
        """Return one metric of the training log. The series is empty if the run has not logged that metric."""
        return logged_series(self.run, name)

    def validation_series(self, read_value: Callable[[Evaluation], float]) -> MetricSeries:
        """Return the value that `read_value` takes from each point of the validation curve."""
        steps = np.array([point.step for point in self.curve], float)
        return MetricSeries(steps, np.array([read_value(point) for point in self.curve]))

    def format_score(self, merit: float) -> str:
        """Return the score that a merit stands for, as text."""
        return format_evidence_number(self.sign * merit)

    def standard_error(self, point: Evaluation) -> float:
        """Return the standard error of an evaluation's score or, with under two episodes, the noise of the curve."""
        merits = self._episode_merits(point)
        if len(merits) < 2:
            return self.merits.jitter
        return float(merits.std(ddof=1) / len(merits) ** 0.5)

    def test_traces(self, part: Literal["observation", "action", "reward"]) -> list[Array]:
        """Return a `[steps, ...]` array for each of the first test episodes. There are none if the file is damaged."""
        try:
            with np.load(self.run.path / TEST_EPISODES_FILE) as file:
                return [file[name] for name in file.files if name.startswith(f"{part}_")]
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return []

    @cached_property
    def typical_error(self) -> float:
        """The median standard error of the points of the validation curve."""
        return float(np.median([self.standard_error(point) for point in self.curve]))

    @cached_property
    def final_noise(self) -> float:
        """How far chance moves the last validation score."""
        return max(self.standard_error(self.curve[-1]), self.merits.jitter)

    @property
    def is_scored_as_trained(self) -> bool:
        """Whether training and scoring use the same conditions, so that their returns can be compared."""
        env = self.settings["env"]
        evaluate = self.settings["evaluate"]
        has_same_args = all(
            name in env["args"] and env["args"][name] == value for name, value in evaluate["env_args"].items()
        )
        has_same_limit = evaluate["max_episode_steps"] in (None, env["max_episode_steps"])
        # A scenario is a variation on the conditions. Unless its use is `test`, it is mixed into the run's episodes.
        mixes_scenarios = any(scenario["use"] != "test" for scenario in self.settings.get("scenarios", {}).values())
        # On Atari, training clips rewards and ends an episode with each life.
        return has_same_args and has_same_limit and not mixes_scenarios and not env["atari"]

    @cached_property
    def initial_merit(self) -> float:
        """The merit before learning. Nothing is scored at step 0, so the first training episodes may stand for it."""
        first_merit = float(self.merits.values[0])
        if self.curve[0].objective == RETURN and self.is_scored_as_trained and self.training_returns.num_points:
            return min(first_merit, self.sign * float(self.training_returns.values[0]))
        return first_merit

    @cached_property
    def final_merit(self) -> float:
        """The merit at the end of training: that of the last point, or the median of a long curve's last few."""
        count = _FINAL_POINTS if len(self.curve) >= _LONG_CURVE else 1
        return float(np.median(self.merits.values[-count:]))

    @cached_property
    def has_improved(self) -> bool:
        """Whether the score ended clearly better than it began, or the training return was ever clearly better."""
        first_merit = float(self.merits.values[0])
        least_gain = max(SIGNIFICANT_ERRORS * self.final_noise, _MIN_SCORE_GAIN * abs(first_merit))
        if self.final_merit - first_merit > least_gain:
            return True

        returns = self.training_returns.values
        if len(returns) < _MIN_TRAINING_POINTS:
            return False
        best_quarter = max(float(np.median(quarter)) for quarter in np.array_split(returns, 4))
        least_gain = max(SIGNIFICANT_ERRORS * self.training_returns.jitter, _MIN_RETURN_GAIN * abs(returns[0]))
        return bool(best_quarter - returns[0] > least_gain)

    @cached_property
    def is_solved(self) -> bool:
        """Whether the final score meets the limit that the user requires or, without one, reaches the `target`."""
        if self._required_score:
            return not self._required_score.excess(self.sign * self.final_merit)
        return self.target is not None and self.final_merit >= self.target.merit

    @cached_property
    def room_to_improve(self) -> str | None:
        """A clause that says why a better score should be possible, or None if nothing suggests that.

        Without such a reason, a level curve may simply be at the best score that the task allows.
        """
        if not self.curve or self.is_solved:
            return None
        if self._required_score:
            return f"it must be {self._required_score}"
        for target in (self.target, self._best_other_seed()):
            if target and self._falls_short_of(target.merit):
                return target.description
        return "training has brought no gain" if self._has_learnt_nothing() else None

    @cached_property
    def action_space(self) -> SpaceLeaf | None:
        """The action space, if the run has left a policy file that describes it."""
        try:
            return action_space_from_json(read_description(self.run.path / POLICY_FILE)["action"])
        except (InputError, KeyError):
            return None

    @cached_property
    def target(self) -> Target | None:
        """The merit at which the task counts as solved, if that is known."""
        objective = self.curve[-1].objective
        return self._registered_target() if objective == RETURN else self._rate_target(objective)

    @cached_property
    def _required_score(self) -> Bound | None:
        """The limit that the user requires of the objective, such as `>= 400`, if there is one."""
        text = self.settings["require"].get(self.curve[-1].objective)
        return Bound.parse(text) if text else None

    def _episode_merits(self, point: Evaluation) -> Array:
        """Return the merit of each episode. There are none if the user's own function gave the score."""
        if point.objective in point.extra:
            return np.zeros(0)
        return np.array([self.sign * episode.metric(point.objective) for episode in point.episodes])

    def _registered_target(self) -> Target | None:
        """Return the `reward_threshold` of a registered Gymnasium environment that the settings leave as it is."""
        env = self.settings["env"]
        is_modified = env["args"] or env["wrappers"] or env["max_episode_steps"] or not self.is_scored_as_trained
        if is_modified or self.sign < 0 or ":" in env["id"]:
            return None
        threshold = getattr(gymnasium.registry.get(env["id"]), "reward_threshold", None)
        if threshold is None:
            return None
        return Target(threshold, f"the task counts as solved at {format_evidence_number(threshold)}")

    def _rate_target(self, objective: str) -> Target | None:
        """Return the best value of an objective that is 0 or 1 in each episode: 1 if maximised, and 0 if minimised."""
        best = 1 if self.sign > 0 else 0
        if self.settings["metrics"].get(objective, {}).get("per_episode") == "any":
            return Target(best, f"the best rate is {best}")

        # Any other metric may be a count, so only the values that have been seen are known to be possible.
        scores = {self.sign * merit for point in self.curve for merit in self._episode_merits(point).tolist()}
        return Target(best, f"some episodes score {best}") if scores == {0, 1} else None

    def _best_other_seed(self) -> Target | None:
        """Return the best final merit among the other seeds, which shows that this much is possible."""
        others = [history for history in self.all_seeds if history is not self and history.curve]
        if not others:
            return None
        best = max(others, key=lambda history: history.final_merit)
        return Target(best.final_merit, f"seed {best.seed} reaches {self.format_score(best.final_merit)}")

    def _falls_short_of(self, merit: float) -> bool:
        """Return whether the run ends below `merit` by more than its noise, and by enough to matter."""
        least_gap = max(
            SIGNIFICANT_ERRORS * self.final_noise,
            _MIN_WAY_LEFT * (merit - self.initial_merit),
            _MIN_GAP_TO_TARGET * abs(merit),
        )
        return merit - self.final_merit > least_gap

    def _has_learnt_nothing(self) -> bool:
        """Return whether the run began untrained, was logged for long enough, and never got better."""
        if self.has_improved or self.settings["train"]["init_from"] or self.settings["train"].get("demonstrations"):
            return False
        if self.training_returns.num_points < _MIN_TRAINING_POINTS:
            return False

        # An easy task can be solved before the log's first point. Every episode then earns the same full reward.
        last_return = self.training_returns.values[-1]
        is_steady = self.final_merit > 0 and not self.final_noise
        return not (is_steady and last_return >= _FULL_REWARD * self.final_merit)


def build_run_histories(runs: Sequence[StoredRun]) -> list[RunHistory]:
    """Return a history for each run of one configuration. Each of them can see the others."""
    histories: list[RunHistory] = []
    for run in runs:
        histories.append(RunHistory(run, all_seeds=histories))
    return histories


def actual_validation_curve(run: StoredRun) -> list[Evaluation]:
    """Return the validations that scored the policy as it was at their step.

    If a run keeps an earlier policy than its last, its last recorded validation only repeats that earlier one, and is
    left out.
    """
    return [point for point in run.record.curve if point.kept_step in (None, point.step)]


def format_evidence_number(value: float) -> str:
    """Format a number for a finding: to three digits, or as a whole number if it is in the thousands or millions."""
    if 1e3 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value + 0.0:.3g}"  # Adding 0.0 turns -0.0 into 0.0.
