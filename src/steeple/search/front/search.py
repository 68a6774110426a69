"""The search for a Pareto front: whole trainings, each with its own weights, until the budget or the time is spent.

Trials with different weights have no common score, so none is pruned. Each trial has one run, whose policy is saved and
tested. Only its *validation* takes part in the search. The *coordinator* has the runs trained, and records them.
"""

import math
from collections import deque

import numpy as np

from steeple.config.sections.settings import Settings
from steeple.evaluation.ending import seconds_before_report
from steeple.jobs.coordinator import Coordinator
from steeple.jobs.segment import Segment
from steeple.search.front.proposals import Outcome, propose_params
from steeple.search.loop import MAX_HOPELESS_FAILURES
from steeple.spaces.layout import Array
from steeple.store.records import RunRecord
from steeple.training.episodes.results import Evaluation
from steeple.training.seeds import trial_seed

_CONFIRMATION_SHARE = 0.35
"""The search leaves this share of a time limit for training its points again."""
ENDING_SHARE = 0.05
"""No training may run into this last share of a time limit, which is for testing and the result."""


def signed_objectives(evaluation: Evaluation, settings: Settings) -> Array:
    """Return an evaluation's mean of each objective, signed so that higher is better."""
    return np.array([sign * evaluation.metrics[name] for name, sign in settings.evaluate.objectives.items()])


def finished_search_runs(coordinator: Coordinator) -> list[RunRecord]:
    """Return the runs of the search that have a tested policy."""
    return [run for trial in coordinator.trials.values() for run in trial.runs_for("search") if run.test]


def search_front(coordinator: Coordinator) -> None:
    """Train trials until there is no budget or time for another. A later command goes on from them."""
    settings = coordinator.experiment.settings
    unfinished = deque(
        trial
        for trial in coordinator.trials.values()
        if not (trial.refusal or trial.has_failure or trial.finished_runs)
    )
    if not _has_only_a_time(coordinator) and not settings.search.budget_seconds:
        coordinator.estimate_trainings_to_come = lambda: max(0, int(settings.search.budget) - len(coordinator.trials))
    while True:
        while coordinator.has_free_worker() and _has_time(coordinator) and (unfinished or _has_budget(coordinator)):
            if unfinished:
                trial = unfinished.popleft()
            else:
                params = propose_params(coordinator.experiment, len(coordinator.trials), _outcomes(coordinator))
                trial = coordinator.add_trial(params)
            seconds = seconds_before_report(coordinator) - ENDING_SHARE * (coordinator.deadline.limit or 0)
            seed = trial_seed(settings.search_seed, trial.number, 0)
            limit = max(seconds, 0.0) if math.isfinite(seconds) else None
            coordinator.submit([Segment(trial, seed, "search", seconds=limit, tests_policy=True)])
        if not coordinator.is_busy:
            return
        coordinator.poll()


def typical_training_seconds(coordinator: Coordinator) -> float:
    """Return how long a whole training has taken, or 0 if none has finished."""
    seconds = [run.ending.usage.wall_seconds for run in finished_search_runs(coordinator)]
    return float(np.median(seconds)) if seconds else 0.0


def _outcomes(coordinator: Coordinator) -> list[Outcome]:
    """Return the finished trials that meet the requirements or, if none does, all of them."""
    settings = coordinator.experiment.settings
    runs = finished_search_runs(coordinator)
    feasible = [run for run in runs if not settings.goal.shortfall(run.curve[-1].metrics)]
    return [
        Outcome(coordinator.trials[run.trial].params, signed_objectives(run.curve[-1], settings))
        for run in feasible or runs
    ]


def _has_time(coordinator: Coordinator) -> bool:
    """Return whether a further training would end before the confirmation's share of the time begins."""
    num_objectives = len(coordinator.experiment.settings.evaluate.objectives)
    has_a_front = len(finished_search_runs(coordinator)) > num_objectives
    reserved = (_CONFIRMATION_SHARE if has_a_front else 2 * ENDING_SHARE) * (coordinator.deadline.limit or 0)
    return seconds_before_report(coordinator) - reserved > typical_training_seconds(coordinator)


def _has_budget(coordinator: Coordinator) -> bool:
    experiment = coordinator.experiment
    search = experiment.settings.search
    num_failed = sum(bool(trial.refusal or trial.has_failure) for trial in coordinator.trials.values())
    if num_failed >= MAX_HOPELESS_FAILURES * (1 + len(finished_search_runs(coordinator))):
        return False
    if search.budget_seconds:
        return coordinator.search_seconds < search.budget_seconds
    return _has_only_a_time(coordinator) or len(coordinator.trials) < int(search.budget)


def _has_only_a_time(coordinator: Coordinator) -> bool:
    has_budget = "budget" in coordinator.experiment.settings.search.model_fields_set
    return coordinator.deadline.limit is not None and not has_budget
