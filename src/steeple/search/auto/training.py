"""The training of `steeple train` with `agent: auto`: its first recipe, until that stops improving or time is up.

All seeds take each *slice*, some seconds of training, to the same step, and share one schedule of learning rates that
follows from their mean curve. They are therefore repeats of one training. The *coordinator* has the slices trained.
"""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from steeple.common.formatting import format_setting
from steeple.config.auto.plan import RECIPE_PARAM
from steeple.errors import InputError
from steeple.evaluation.ending import ending_segment, seconds_before_report
from steeple.evaluation.results import TrainResult
from steeple.evaluation.seeds import runs_on_seeds
from steeple.jobs.coordinator import Coordinator
from steeple.jobs.segment import Segment
from steeple.search.auto.candidates import TrialFactory
from steeple.search.auto.slices import (
    ENDING_SHARE,
    LEAST_SHARE_OF_GIVEN_TIME,
    SlicePlanner,
    stretch_to_end,
)
from steeple.search.auto.summary import add_summary, judge_more_time
from steeple.store.records import RunRecord

_OVERRUN = 2.0
"""A slice is cut short once it has taken this many times as long as was expected."""


class AutoTraining:
    """Trains the first recipe of a coordinator's experiment on some seeds, as trial 0."""

    def __init__(self, coordinator: Coordinator, seeds: Sequence[int]) -> None:
        experiment = coordinator.experiment
        assert experiment.auto
        self._coordinator = coordinator
        self._plan = experiment.auto
        self._seeds = seeds
        self._planner = SlicePlanner(coordinator)
        self._num_turns = math.ceil(len(seeds) / coordinator.num_workers)
        factory = TrialFactory(experiment)
        self.trial = coordinator.trials.get(0) or coordinator.add_trial(factory.first_params())
        self._take_up_markers(factory.own_values)

    def run(self) -> None:
        """Train in slices, and then have every run validated, tested and saved where it is."""
        coordinator = self._coordinator
        recipe = self.trial.params[RECIPE_PARAM]
        coordinator.listener.on_message(f"{' '.join(self._plan.situation.describe())}\nTraining {recipe}.")

        total_seconds = self._seconds_left()
        is_time_given = coordinator.experiment.settings.search.time is not None
        least_share = LEAST_SHARE_OF_GIVEN_TIME if is_time_given else 0.0
        settles_from = time.monotonic() + least_share * total_seconds * self._num_turns
        self._catch_up()
        while self._train_slice(total_seconds, may_settle=time.monotonic() >= settles_from):
            pass

        seconds = ENDING_SHARE * seconds_before_report(coordinator) / self._num_turns
        coordinator.submit([ending_segment(coordinator, run, seconds) for run in self._idle_runs()])

    def add_summary(self, result: TrainResult) -> TrainResult:
        """Return the result of the training with what auto has chosen, and whether more time is likely to help."""
        runs = self._idle_runs()
        more_time = judge_more_time(self._planner.standing(self.trial, runs)) if runs else None
        recipe = self.trial.params[RECIPE_PARAM]
        return add_summary(result, self._plan, recipe=recipe, tried=[recipe], more_time=more_time)

    def _take_up_markers(self, own_values: Mapping[str, Any]) -> None:
        """Give the trial a value for each setting that is marked for tuning now, which it may not have been before."""
        params = {**own_values, **self.trial.params}
        for dimension in self._coordinator.experiment.space:
            value = params.get(dimension.name)
            if value != own_values.get(dimension.name) and value not in dimension.domain:
                raise InputError(
                    f"This folder was trained with {dimension.name} = {format_setting(value)}, which your file no "
                    "longer allows.",
                    kind="stored_value_out_of_range",
                    advice="Pass a new --out to train afresh.",
                )
        self.trial.params = params

    def _idle_runs(self) -> list[RunRecord]:
        """Return the runs that have a checkpoint and a validation of the step at which they stand."""
        return [run for run in runs_on_seeds(self.trial, "train", self._seeds) if run.is_at_rest]

    def _seconds_left(self) -> float:
        any_run = next(iter(self._idle_runs()), None)
        return self._planner.seconds_left(any_run, num_policies=len(self._seeds), num_turns=self._num_turns)

    def _catch_up(self) -> None:
        """Bring the seeds that are new, were interrupted or have failed to where an earlier command was taking all."""
        stored = self.trial.runs_for("train")
        if not stored:
            return
        step = max(run.span.until_step if run.status == "interrupted" else run.steps for run in stored)
        in_place = {run.seed for run in self._idle_runs() if run.steps >= step}
        total_steps = self._coordinator.experiment.trial_settings(self.trial.params).train.total_steps
        behind = [seed for seed in self._seeds if seed not in in_place]
        self._train(behind, fraction=step / total_steps, seconds=self._seconds_left())

    def _train_slice(self, total_seconds: float, *, may_settle: bool) -> bool:
        """Take every run that has not failed one slice further. Returns False if there is no call for that."""
        runs = self._idle_runs()
        is_first = not self.trial.runs
        seconds_left = self._seconds_left()
        if not is_first and not (runs and seconds_left):
            return False
        standing = self._planner.standing(self.trial, runs) if runs else None
        if standing and may_settle and self._planner.has_converged(self.trial, standing):
            return False

        age = standing.age if standing else 0.0
        seconds = self._planner.slice_seconds(runs[0] if runs else None, age, total_seconds=total_seconds)
        seconds = stretch_to_end(seconds, seconds_left)
        fraction = self._planner.revise(
            self.trial,
            standing,
            step=max((run.steps for run in runs), default=0),
            seconds=seconds,
            seconds_left=seconds_left,
            anneals_on_stall=may_settle,
        )
        # The first slice has to compile, and its speed is a guess.
        longest = total_seconds / 3 if is_first else _OVERRUN * seconds
        self._train(self._seeds if is_first else [run.seed for run in runs], fraction, min(longest, seconds_left))
        return True

    def _train(self, seeds: Sequence[int], fraction: float, seconds: float) -> None:
        """Train each seed to that fraction of `train.steps`, for at most `seconds`, and wait for all."""
        coordinator = self._coordinator
        waiting = list(seeds)
        while waiting or coordinator.is_busy:
            while waiting and coordinator.has_free_worker():
                segment = Segment(
                    self.trial, waiting.pop(0), "train", fraction=fraction, seconds=seconds, saves_policy=True
                )
                coordinator.submit([segment])
            coordinator.poll()
