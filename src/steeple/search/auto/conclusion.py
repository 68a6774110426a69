"""The work of `steeple tune` with `agent: auto`: race the recipes, test the best policies, and confirm the winner.

A *finalist* is one of the few trials that may have the best policy. Each is validated in full and tested where it was
paused, and the best by validation is the *winner*. A good policy comes first, so the winner is retrained on new seeds
only in time that the search has had no use for. The *coordinator* has the runs trained.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from steeple.common.formatting import format_duration, join_words
from steeple.config.auto.plan import RECIPE_PARAM
from steeple.errors import Interrupted
from steeple.evaluation.ending import ending_segment, no_result_error, seconds_before_report
from steeple.evaluation.results import RunResult, TrialResult, TuneResult
from steeple.jobs.coordinator import Coordinator
from steeple.search.auto.racing import AutoSearch
from steeple.search.auto.scoreboard import Scoreboard
from steeple.search.auto.slices import ENDING_SHARE, STEPS_KEY
from steeple.search.auto.summary import add_summary, judge_more_time
from steeple.search.best_so_far import BestPolicySoFar
from steeple.search.confirmation.confirm import confirm_winner, warn_of_failed_trials
from steeple.search.confirmation.one_policy import conclude_with_one_policy
from steeple.store.records import FAILED_STATUSES, RunRecord
from steeple.store.repair import find_damaged_files


def tune_automatically(coordinator: Coordinator, pinned: Mapping[str, Any]) -> TuneResult:
    """Search the recipes of the coordinator's experiment within its time, and return the result.

    `pinned` has the searched values at which every trial is scored. The result has no score if every trial failed.
    Raises `OutOfTime` if no policy could be tested in time, and `Interrupted` on Ctrl-C.
    """
    best_so_far = BestPolicySoFar(coordinator)
    search = AutoSearch(coordinator, best_so_far)
    coordinator.listener.on_message(_describe_search(coordinator))
    try:
        coordinator.store.start_search_clock()
        search.run()
        coordinator.store.stop_search_clock()
        result = _conclude(coordinator, search, _result_so_far(coordinator, pinned))
    except KeyboardInterrupt:
        coordinator.stop()
        raise Interrupted(_result_so_far(coordinator, pinned)) from None
    if result.policy:  # After failures, the best policy so far is all that the user has.
        best_so_far.settle(has_final_policy=True)
    return result


def _describe_search(coordinator: Coordinator) -> str:
    experiment = coordinator.experiment
    assert experiment.auto
    labels = [dimension.label for dimension in experiment.searched]
    marked = f", with {', '.join(labels)}" if labels else ""
    return (
        f"{' '.join(experiment.auto.situation.describe())}\nRacing recipes{marked}, {coordinator.num_workers} at a "
        f"time, for up to {format_duration(coordinator.deadline.limit or 0)} in all."
    )


def _result_so_far(coordinator: Coordinator, pinned: Mapping[str, Any]) -> TuneResult:
    """Return the result of the search alone. Its costs are counted in trainings as long as the longest."""
    searched = [trial for trial in coordinator.trials.values() if trial.refusal or trial.runs_for("search")]
    runs = [run for trial in searched for run in trial.runs_for("search")]
    longest = max((run.steps for run in runs), default=0) or 1

    trials = []
    for trial in searched:
        own_steps = sum(max(0, run.steps - run.span.first_step) for run in trial.runs_for("search"))
        summary = TrialResult.from_record(trial)
        trials.append(replace(summary, params=summary.params | {STEPS_KEY: summary.steps}, cost=own_steps / longest))
    return TuneResult(
        trials=trials,
        warnings=coordinator.warnings,
        folder=coordinator.folder.path,
        objective=coordinator.experiment.settings.goal.objective,
        spent=round(sum(trial.cost for trial in trials), 9),
        search_seconds=coordinator.search_seconds,
        pinned=dict(pinned),
    )


def _conclude(coordinator: Coordinator, search: AutoSearch, searched: TuneResult) -> TuneResult:
    """Complete the search's result with the best finalist, confirmed on new seeds if there is time."""
    scoreboard = search.scoreboard
    finalists = scoreboard.finalists()
    if not finalists and searched.trials and all(trial.status in FAILED_STATUSES for trial in searched.trials):
        return searched
    warn_of_failed_trials(coordinator, searched)

    final_runs = _test_finalists(coordinator, finalists)
    tested = [run for run in final_runs if run.test] + _earlier_tested_runs(coordinator, scoreboard, final_runs)
    if not tested:
        failed = [RunResult.from_record(run, coordinator.folder) for run in final_runs if run.failed]
        if not failed:
            search_runs = [run for trial in coordinator.trials.values() for run in trial.runs_for("search")]
            raise no_result_error(coordinator, search_runs)
        verdict = "The best policy of the search could not be tested."
        return replace(searched, single_policy=True, runs=tuple(failed), verdict=verdict)

    goal = coordinator.experiment.settings.goal
    winner = max(tested, key=lambda run: goal.rank_key(run.curve[-1].metrics))
    confirmed = confirm_winner(coordinator, search.contest(winner), searched, incumbent=winner)
    result = confirmed or conclude_with_one_policy(coordinator, winner, searched)

    params = dict(coordinator.trials[winner.trial].params)
    recipe = params.pop(RECIPE_PARAM)
    tried = dict.fromkeys(trial.params[RECIPE_PARAM] for trial in searched.trials if trial.steps)
    has_converged = winner.trial in scoreboard.converged
    assert coordinator.experiment.auto
    return add_summary(
        replace(result, best=params | {STEPS_KEY: winner.steps}),
        coordinator.experiment.auto,
        recipe=recipe,
        tried=list(tried),
        more_time="unlikely" if has_converged else judge_more_time(scoreboard.standings[winner.trial]),
    )


def _earlier_tested_runs(
    coordinator: Coordinator, scoreboard: Scoreboard, final_runs: Sequence[RunRecord]
) -> list[RunRecord]:
    """Return the runs whose policies earlier commands have tested, so that more time cannot end with a worse one."""
    runs = [run for number in scoreboard.standings for run in coordinator.trials[number].runs.values()]
    earlier = [run for run in runs if run.test and run not in final_runs]
    return [run for run in earlier if not find_damaged_files(coordinator.folder.run_dir(run.id))]


def _test_finalists(coordinator: Coordinator, finalists: Sequence[RunRecord]) -> list[RunRecord]:
    """Have each finalist's policy validated in full and tested, and return the runs that did so.

    Those are runs of their own, so that a later command can still take the search's runs further.
    """
    if not finalists:
        return []
    numbers = join_words([str(run.trial) for run in finalists])
    if len(finalists) == 1:
        coordinator.listener.on_message(f"Validating and testing the policy of trial {numbers}.")
    else:
        coordinator.listener.on_message(f"Validating and testing the policies of trials {numbers}. Validation chooses.")

    seconds = ENDING_SHARE * seconds_before_report(coordinator)
    segments = [ending_segment(coordinator, run, seconds) for run in finalists]
    # They are compared on their validations, so all play the same episodes.
    fewest = min((segment.episodes for segment in segments if segment.episodes), default=None)
    coordinator.submit(replace(segment, purpose="final", episodes=fewest) for segment in segments)
    coordinator.wait()
    return [coordinator.trials[run.trial].runs["final", run.seed] for run in finalists]
