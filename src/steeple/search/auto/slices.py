"""Planning a trial's next *slice*, some seconds of training after which it is paused.

How long a trial will train is not known beforehand, so its learning rate cannot follow a schedule over `train.steps`.
It is *annealed* in steps instead: each slice may add an entry to the trial's `train.changes`, lower as the time runs
out or as the curve levels off. The trial's settings therefore always say exactly what was done, and train it again.

A *standing* is what a trial's curve says about it, and its *age* is the time for which it has been trained.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from steeple.agents.base_settings import OffPolicy
from steeple.config.auto.plan import AutoPlan
from steeple.config.sections.settings import Settings
from steeple.config.sections.train import round_up
from steeple.evaluation.ending import ending_reserve, pace_of, seconds_before_report
from steeple.jobs.coordinator import Coordinator
from steeple.search.auto.standing import Standing, curve_points
from steeple.store.records import RunRecord, TrialRecord
from steeple.training.pace import Pace

STEPS_KEY = "train.steps"
_RATE_KEY = "agent.learning_rate"
_BONUS_KEY = "agent.exploration_bonus"

MIN_SLICE_SECONDS = 3.0
LEAST_SHARE_OF_GIVEN_TIME = 0.5
"""The user who gives a time expects it to be used, so auto does not stop before this share of it."""
_LAST_SLICE_STRETCH = 1.4
_LEAST_FIRST_SHARE = 0.25
ENDING_SHARE = 0.6
"""The share of the time after the last slice which testing may take. The rest is for the references and the like."""
_SLICE_GROWTH = 0.5
"""A slice adds this share to a trial's age."""
_MIN_SLICES = 12
"""Annealing needs at least about this many slices, of the time or of the user's `train.steps`."""
_TRAINING_PER_PAUSING = 12
"""A slice lasts this many times as long as pausing and resuming take, if the time allows."""
_LEAST_TRAINING_PER_PAUSING = 4
_EPISODES_PER_SLICE = 3
STARTING_SECONDS = 3.0
"""About what a trial's first slice loses to starting and compiling."""

_ANNEALING_SHARE = 0.7
"""The learning rate falls in a straight line over this last share of a training."""
_LOWEST_FACTOR = 0.03
_STALL_ANNEALING_SHARE = 0.4
"""It also falls over this last share of the wait for an improvement."""
_STALLED_FACTOR = 0.1
_ANNEALED_FACTOR = 0.3
"""A trial has been annealed if its learning rate is down to this share of the first."""
_BONUS_ENDS_AT = 0.4
"""The exploration bonus is gone once the learning rate is down to this share, to leave time for the task alone."""

_PATIENCE_EPISODES = 300
_PATIENCE_ROLLOUTS = 25
_PATIENCE_EPISODES_PER_ENV = 2
_OFF_POLICY_PATIENCE_EPISODES = 30
_OFF_POLICY_PATIENCE_STEPS = 4_000


class SlicePlanner:
    """Reads the standings of an experiment's trials, and revises a trial's settings for its next slice."""

    def __init__(self, coordinator: Coordinator) -> None:
        assert coordinator.experiment.auto
        self._coordinator = coordinator
        self._plan: AutoPlan = coordinator.experiment.auto
        self._step_limit = None if self._plan.is_open(STEPS_KEY) else coordinator.experiment.settings.train.total_steps

    def standing(self, trial: TrialRecord, runs: Sequence[RunRecord]) -> Standing:
        """Return the standing of a trial's runs, taken together. Each must be paused or finished."""
        settings = self._settings(trial)
        points = curve_points([run.curve for run in runs], settings.goal) or curve_points(
            [runs[0].curve], settings.goal
        )
        return Standing(
            points=points,
            age=pace_of(self._coordinator, runs[0]).step_seconds * points[-1].step,
            patience=self._patience(settings),
            random_returns=self._plan.situation.random_returns,
            first_step=trial.fork.step if trial.fork else 0,
        )

    def has_converged(self, trial: TrialRecord, standing: Standing) -> bool:
        """Return whether a trial has stopped improving, and a lower learning rate has not changed that."""
        if standing.stall() < 1:
            return False
        settings = self._settings(trial)
        first_rate = getattr(settings.agent, "learning_rate", 0)
        present_rate = getattr(settings.at_step(standing.steps - 1).agent, "learning_rate", 0)
        return not self._plan.is_open(_RATE_KEY) or present_rate <= _ANNEALED_FACTOR * first_rate

    def seconds_left(self, best_run: RunRecord | None, *, num_policies: int = 1, num_turns: int = 1) -> float:
        """Return the time that a run has left for slices, once the scoring that must follow them is set aside.

        That is judged by `best_run`, and is 0 if it is too little for a slice. The runs train in `num_turns` turns.
        """
        coordinator = self._coordinator
        seconds = seconds_before_report(coordinator) / num_turns
        guessed_pace = Pace(episode_seconds=self._guess_episode_seconds())
        pace = pace_of(coordinator, best_run) if best_run else guessed_pace
        reserve = ending_reserve(coordinator, num_policies=num_policies, num_turns=num_turns)
        pausing_seconds = coordinator.experiment.settings.evaluate.curve_episodes * pace.episode_seconds
        seconds_left = seconds - reserve.seconds(pace) - pausing_seconds
        if not best_run:  # Episodes may well be shorter than was guessed, and without a slice there is no result.
            return max(seconds_left, _LEAST_FIRST_SHARE * seconds)
        return seconds_left if seconds_left > MIN_SLICE_SECONDS / 2 else 0.0

    def slice_seconds(self, run: RunRecord | None, age: float, *, total_seconds: float) -> float:
        """Return how long a slice should last at that age, in a training that may take `total_seconds`."""
        situation = self._plan.situation
        settings = self._coordinator.experiment.settings
        episode_seconds = self._guess_episode_seconds()
        if run and run.curve and run.steps:
            episode_seconds = pace_of(self._coordinator, run).episode_seconds

        # Resuming builds the environments, and replays each one's episode up to where it was, unless they are a batch.
        num_envs = settings.train.envs / max(1, settings.runtime.explorers)
        replayed_episodes = settings.runtime.evaluator_count * num_envs / 2
        if settings.steps_as_batch:
            replayed_episodes = 0
        pausing_seconds = (settings.evaluate.curve_episodes + replayed_episodes) * episode_seconds
        pausing_seconds += 2 * num_envs * situation.build_seconds
        wanted = max(_SLICE_GROWTH * age, _TRAINING_PER_PAUSING * pausing_seconds)
        if settings.steps_as_batch:  # It may begin its episodes anew, and must see more than their beginnings.
            round_seconds = settings.train.envs * situation.horizon / self._guess_steps_per_second(settings)
            wanted = max(wanted, _EPISODES_PER_SLICE * round_seconds)
        longest = max(total_seconds / _MIN_SLICES, _LEAST_TRAINING_PER_PAUSING * pausing_seconds)
        return max(MIN_SLICE_SECONDS, min(wanted, longest))

    def revise(
        self,
        trial: TrialRecord,
        standing: Standing | None,
        *,
        step: int,
        seconds: float,
        seconds_left: float,
        anneals_on_stall: bool = True,
        overshoot: float = 1.0,
    ) -> float:
        """Give a trial the settings for a slice from `step` on, and return the fraction of `train.steps` to reach.

        That is `overshoot` times as far as the trial is expected to get in `seconds`. It has `seconds_left` in all.
        """
        settings = self._settings(trial)
        rollout_steps = settings.agent.rollout_length * settings.train.envs
        steps_per_second = standing.steps / standing.age if standing else self._guess_steps_per_second(settings)
        slice_steps = steps_per_second * seconds
        if self._step_limit:
            slice_steps = min(slice_steps, self._step_limit / _MIN_SLICES)
        until_step = step + round_up(max(1, math.ceil(overshoot * slice_steps)), rollout_steps)

        if standing:
            factor = self._annealing_factor(standing, slice_steps, steps_per_second * seconds_left)
            if anneals_on_stall:
                factor = min(factor, _stall_factor(standing, slice_steps))
            self._change_at(trial, step, self._annealed_values(settings, standing, factor))
        # The length stays ahead of the slice, so that the run pauses and does not finish.
        total_steps = self._step_limit or 2 * until_step
        if not self._step_limit:
            trial.params = trial.params | {STEPS_KEY: total_steps}
        self._coordinator.store.update_trial(trial)
        return min(1.0, until_step / total_steps)

    def _settings(self, trial: TrialRecord) -> Settings:
        return self._coordinator.experiment.trial_settings(trial.params, trial.changes)

    def _patience(self, settings: Settings) -> int:
        """Return the steps that a trial is given to improve in, however quickly it has learnt before."""
        horizon = self._plan.situation.horizon
        in_every_env = _PATIENCE_EPISODES_PER_ENV * settings.train.envs * horizon
        if settings.agent.off_policy:
            return max(_OFF_POLICY_PATIENCE_EPISODES * horizon, _OFF_POLICY_PATIENCE_STEPS, in_every_env)
        rollout_steps = settings.agent.rollout_length * settings.train.envs
        return max(_PATIENCE_EPISODES * horizon, _PATIENCE_ROLLOUTS * rollout_steps, in_every_env)

    def _guess_episode_seconds(self) -> float:
        return self._plan.situation.episode_seconds / self._coordinator.experiment.settings.runtime.evaluator_count

    def _guess_steps_per_second(self, settings: Settings) -> float:
        agent = settings.agent
        rollout_steps = agent.rollout_length * settings.train.envs
        updates_per_step = (
            agent.num_minibatches(rollout_steps) / rollout_steps if isinstance(agent, OffPolicy) else None
        )
        return 1 / self._plan.situation.seconds_per_step(updates_per_step)

    def _annealing_factor(self, standing: Standing, slice_steps: float, steps_left: float) -> float:
        """Return the share of the first learning rate for the middle of a slice, by how much training remains."""
        last_step = min(standing.steps + steps_left, self._step_limit or math.inf)
        remaining = 1 - (standing.steps + slice_steps / 2) / last_step
        return min(1.0, max(remaining / _ANNEALING_SHARE, _LOWEST_FACTOR))

    def _annealed_values(self, settings: Settings, standing: Standing, factor: float) -> dict[str, float]:
        """Return the values of the annealed settings at that share of the first learning rate. The user's own stay."""
        factors = {_RATE_KEY: factor, _BONUS_KEY: max(0.0, (factor - _BONUS_ENDS_AT) / (1 - _BONUS_ENDS_AT))}
        values = {}
        for key, share in factors.items():
            first_value = getattr(settings.agent, key.removeprefix("agent."), 0)
            if first_value and self._plan.is_open(key):
                values[key] = float(f"{first_value * share:.2g}")
        if _BONUS_KEY in values and standing.has_learnt:  # It has done its work, and would now only distract.
            present_bonus = getattr(settings.at_step(standing.steps - 1).agent, "exploration_bonus", 0.0)
            values[_BONUS_KEY] = min(values[_BONUS_KEY], present_bonus)
        return values

    def _change_at(self, trial: TrialRecord, step: int, values: Mapping[str, Any]) -> None:
        """Make these the trial's values from `step` on, in an entry that has only those which differ from before."""
        earlier = [(at, params) for at, params in trial.changes if at < step]
        before = self._settings(trial).at_step(step - 1).agent
        wanted = dict(dict(trial.changes).get(step, {})) | dict(values)
        changed = {key: value for key, value in wanted.items() if getattr(before, key.removeprefix("agent.")) != value}
        trial.changes = [*earlier, (step, changed)] if changed else earlier


def stretch_to_end(seconds: float, seconds_left: float) -> float:
    """Return the length of a slice, which takes all the time that is left if only a scrap would remain."""
    return seconds_left if seconds_left < _LAST_SLICE_STRETCH * seconds else seconds


def _stall_factor(standing: Standing, slice_steps: float) -> float:
    """Return the share of the first learning rate for the middle of a slice, by how long there has been no gain."""
    remaining = 1 - standing.stall(slice_steps / 2)
    return min(1.0, max(remaining / _STALL_ANNEALING_SHARE, _STALLED_FACTOR))
