"""The work of `steeple tune` with several objectives: search for a Pareto front, and confirm its points.

A *point* is one policy. The search chooses the points by their validation episodes. Their figures come from test
episodes, which chose nothing, and a point that another one beats there is dropped. Each point's settings are then
trained again on new seeds, to show whether they give that trade-off again. The *coordinator* has the runs trained.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from steeple.common.files import write_atomically
from steeple.common.formatting import format_count, format_duration, join_words
from steeple.config.experiment import WEIGHTS_PARAM
from steeple.config.sections.goals import WEIGHTED_SUM
from steeple.errors import Interrupted
from steeple.evaluation.ending import no_result_error, seconds_before_report, settings_of
from steeple.evaluation.metrics import metric_intervals_over_episodes
from steeple.evaluation.references.comparison import compare_with_references
from steeple.evaluation.requirements.checks import RequirementCheck, unmet_evidence
from steeple.evaluation.requirements.sequential import verify_requirements
from steeple.evaluation.results import FrontPoint, TrialResult, TuneResult
from steeple.evaluation.results.tuning import POINT_LABEL
from steeple.evaluation.scenarios.table import evaluate_runs_in_scenarios
from steeple.evaluation.seeds import runs_on_seeds, summarize_test_metrics
from steeple.jobs.coordinator import Coordinator
from steeple.jobs.segment import Segment
from steeple.search.confirmation.best_file import render_file_of_policy
from steeple.search.confirmation.confirm import warn_of_failed_trials
from steeple.search.front.search import (
    ENDING_SHARE,
    finished_search_runs,
    search_front,
    signed_objectives,
    typical_training_seconds,
)
from steeple.spaces.layout import Array
from steeple.stats import Interval
from steeple.stats.pareto import hypervolume, pareto_front
from steeple.store.records import FAILED_STATUSES, RunRecord
from steeple.training.seeds import confirmation_seeds

_MAX_POINTS = 12
_REFERENCE_MARGIN = 0.1
_REPEAT_TOLERANCE = 0.1
"""A point is repeated if its new seeds are on average no worse by this share of the front's range, in any objective."""


def tune_for_front(coordinator: Coordinator, pinned: Mapping[str, Any]) -> TuneResult:
    """Search the coordinator's experiment for a Pareto front, and return the result with its confirmed points.

    `pinned` has the searched values at which every trial is scored. Raises `OutOfTime` if no training finished in time,
    and `Interrupted` on Ctrl-C.
    """
    coordinator.listener.on_message(_describe_search(coordinator))
    try:
        coordinator.store.start_search_clock()
        search_front(coordinator)
        coordinator.store.stop_search_clock()
        return _conclude(coordinator, _result_so_far(coordinator, pinned))
    except KeyboardInterrupt:
        coordinator.stop()
        raise Interrupted(_result_so_far(coordinator, pinned)) from None


def _describe_search(coordinator: Coordinator) -> str:
    experiment = coordinator.experiment
    settings = experiment.settings
    searched = join_words(["the weights", *(dimension.label for dimension in experiment.searched)])
    limit = coordinator.deadline.limit
    within = "" if limit is None else f", within {format_duration(limit)} in all"
    return (
        f"Searching {searched} for the best trade-offs between {join_words(list(settings.evaluate.objectives))}: "
        f"trainings of {settings.train.total_steps:,} steps, {coordinator.num_workers} at a time{within}."
    )


def _result_so_far(coordinator: Coordinator, pinned: Mapping[str, Any]) -> TuneResult:
    settings = coordinator.experiment.settings
    own_weights = {WEIGHTS_PARAM: list(settings.objective_weights)}
    trials = [TrialResult.from_record(trial) for trial in coordinator.trials.values()]
    return TuneResult(
        trials=[replace(trial, params=own_weights | trial.params) for trial in trials],
        warnings=coordinator.warnings,
        folder=coordinator.folder.path,
        objective=settings.goal.objective,
        spent=round(sum(trial.cost for trial in trials), 9),
        search_seconds=coordinator.search_seconds,
        pinned=dict(pinned),
        baseline_trial=None,
        searched=tuple(dict.fromkeys(dimension.name for dimension in coordinator.experiment.searched)),
        objectives={
            name: "maximize" if sign > 0 else "minimize" for name, sign in settings.evaluate.objectives.items()
        },
    )


def _conclude(coordinator: Coordinator, searched: TuneResult) -> TuneResult:
    """Complete the search's result with the points of its front."""
    runs = finished_search_runs(coordinator)
    if not runs and searched.trials and all(trial.status in FAILED_STATUSES for trial in searched.trials):
        return searched
    if not runs:
        raise no_result_error(
            coordinator, [run for trial in coordinator.trials.values() for run in trial.runs.values()]
        )
    warn_of_failed_trials(coordinator, searched)

    settings = coordinator.experiment.settings
    least_shortfall = min(settings.goal.shortfall(run.curve[-1].metrics) for run in runs)
    nearest = [run for run in runs if settings.goal.shortfall(run.curve[-1].metrics) == least_shortfall]
    chosen = [nearest[row] for row in _spread_front([signed_objectives(run.curve[-1], settings) for run in nearest])]

    checks = {run.id: verify_requirements(coordinator, run, [run], num_policies=len(chosen)) for run in chosen}
    proven = [run for run in chosen if not unmet_evidence(checks[run.id])]
    if not proven:
        unmet = unmet_evidence(checks[chosen[0].id])
        verdict = f"No policy is shown to meet the requirements. In trial {chosen[0].trial}, {'; '.join(unmet)}."
        return replace(searched, verdict=verdict, unmet=unmet)

    tested = np.array([signed_objectives(run.test, settings) for run in proven if run.test])
    front = [proven[row] for row in sorted(pareto_front(tested), key=lambda row: -tested[row, 0])]
    scenarios = evaluate_runs_in_scenarios(
        coordinator, {POINT_LABEL.format(n): [run] for n, run in enumerate(front, 1)}
    )
    coordinator.folder.remove_point_files()
    points = [_make_point(coordinator, n, run, checks[run.id], searched) for n, run in enumerate(front, 1)]
    if settings.evaluate.save_videos:
        coordinator.warn(["A front has no one policy to record. For a point's video, run steeple watch on its policy."])

    points = _retrain(coordinator, points)
    verdict = _describe_front(
        points, searched, num_dropped=len(proven) - len(front), num_unproven=len(chosen) - len(proven)
    )
    return replace(searched, front=tuple(points), verdict=verdict, scenarios=scenarios)


def _spread_front(points: Sequence[Array]) -> list[int]:
    """Return the rows of the Pareto front. If they are too many, those that add the least hypervolume are left out."""
    values = np.array(points)
    rows = pareto_front(values)
    spans = np.ptp(values[rows], axis=0)
    reference = values[rows].min(axis=0) - _REFERENCE_MARGIN * np.where(spans > 0, spans, 1)
    ends = {rows[index] for index in values[rows].argmax(axis=0)}
    while len(rows) > _MAX_POINTS:
        without_each = [[other for other in rows if other != row] for row in rows if row not in ends]
        rows = max(without_each, key=lambda kept: hypervolume(values[kept], reference))
    return rows


def _make_point(
    coordinator: Coordinator, number: int, run: RunRecord, checks: tuple[RequirementCheck, ...], searched: TuneResult
) -> FrontPoint:
    """Write the experiment file of a run's policy, and return the run as a point of the front."""
    assert run.test
    settings = settings_of(coordinator, run)
    step = run.curve[-1].kept_step or run.steps
    best_file = coordinator.folder.point_file(number)
    heading = f"Point {number} of the front, from trial {run.trial}."
    text = render_file_of_policy(coordinator, run, step, heading=heading, is_exact=run.ending.exact)
    write_atomically(best_file, text.replace("train best.yaml", f"train {best_file.name}", 1))

    references = {}
    if settings.evaluate.references:
        references = (
            compare_with_references(coordinator, run, checks=checks, findings=()).add_to(searched, "").references
        )
    return FrontPoint(
        number=number,
        trial=run.trial,
        run=run.id,
        params=next(trial.params for trial in searched.trials if trial.number == run.trial),
        figures=_without_weighted_sum(metric_intervals_over_episodes(run.test, settings.goal)),
        policy=coordinator.folder.policy_file(run.id),
        best_file=best_file,
        requirements=checks,
        references=references,
    )


def _retrain(coordinator: Coordinator, points: list[FrontPoint]) -> list[FrontPoint]:
    """Train every point's settings on each new seed in turn, as far as the time allows, and add the outcomes."""
    settings = coordinator.experiment.settings
    seeds = confirmation_seeds(settings.search_seed, settings.search.confirm_seeds)
    needed_seconds = typical_training_seconds(coordinator) + ENDING_SHARE * (coordinator.deadline.limit or 0)
    coordinator.listener.on_message(
        f"The front has {format_count(len(points), 'point')}. Retraining each on new seeds."
    )

    waiting = [Segment(coordinator.trials[point.trial], seed, "confirm") for seed in seeds for point in points]
    while waiting or coordinator.is_busy:
        if seconds_before_report(coordinator) < needed_seconds:
            waiting.clear()
        while waiting and coordinator.has_free_worker():
            coordinator.submit([waiting.pop(0)])
        if coordinator.is_busy:
            coordinator.poll()
        if coordinator.is_busy and not seconds_before_report(coordinator):
            coordinator.stop("out_of_time")

    runs = {point.number: runs_on_seeds(coordinator.trials[point.trial], "confirm", seeds) for point in points}
    for number, own_runs in runs.items():
        num_failed = sum(run.failed for run in own_runs)
        if num_failed:
            coordinator.warn(
                [f"Point {number} failed on {format_count(num_failed, 'new seed')}, which its mean leaves out."]
            )

    objectives = settings.evaluate.objectives
    ranges = {name: float(np.ptp([point.figures[name].value for point in points])) for name in objectives}
    retrained = []
    for point in points:
        figures = _without_weighted_sum(summarize_test_metrics(runs[point.number], settings.goal))
        is_repeated = _is_repeated(point, figures, objectives, ranges) if figures else None
        retrained.append(replace(point, retrained=figures, repeated=is_repeated))
    return retrained


def _is_repeated(
    point: FrontPoint, retrained: Mapping[str, Interval], signs: Mapping[str, int], ranges: Mapping[str, float]
) -> bool:
    """Return whether a point's new seeds are about as good as it is. `ranges` are those of the whole front."""
    for name, sign in signs.items():
        loss = sign * (point.figures[name].value - retrained[name].value)
        if loss > _REPEAT_TOLERANCE * (ranges[name] or abs(retrained[name].value)):
            return False
    return True


def _without_weighted_sum(figures: dict[str, Interval]) -> dict[str, Interval]:
    return {name: interval for name, interval in figures.items() if name != WEIGHTED_SUM}


def _describe_front(points: Sequence[FrontPoint], searched: TuneResult, *, num_dropped: int, num_unproven: int) -> str:
    """Return the verdict: what the front is, what was left out of it, and how repeatable its points are."""
    names = join_words(list(searched.objectives))
    if len(points) == 1:
        sentences = [f"One policy is the best found in {names} alike, so the search saw no trade-off."]
    else:
        sentences = [f"The search found {len(points)} trade-offs between {names}, none of which beats another in all."]
    sentences.append("The figures are from test episodes that took no part in the search.")
    if num_dropped:
        sentences.append(f"On those, {format_count(num_dropped, 'other point')} did not hold up.")
    if num_unproven:
        sentences.append(f"{format_count(num_unproven, 'point')} could not be shown to meet the requirements.")

    measured = [point for point in points if point.repeated is not None]
    if measured:
        counts = sorted({point.retrained[next(iter(searched.objectives))].n for point in measured})
        seeds = format_count(counts[-1], "new seed") if len(counts) == 1 else f"{counts[0]} to {counts[-1]} new seeds"
        num_repeated = sum(bool(point.repeated) for point in measured)
        sentences.append(f"Trained again on {seeds}, {num_repeated} of {len(measured)} came out about as good.")
    if len(measured) < len(points):
        which = format_count(len(points) - len(measured), "point") if measured else "any"
        sentences.append(f"There was no time to train {which} again, so that repeatability was not measured.")
    return " ".join(sentences)
