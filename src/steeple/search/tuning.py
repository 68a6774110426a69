"""The work of `steeple tune`: a hyperparameter search, and then the confirmation of its winner.

The *winner* is the configuration that the search chose. The *confirmation* trains it and the *baseline*, the values
that the user set, again on seeds that the search never used. The *coordinator* has all those runs trained, and records
them. A *requirement* is the user's limit on a metric's mean, such as a crash rate below 1%.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from threadpoolctl import threadpool_limits

from steeple.common.formatting import format_duration
from steeple.config.checks.advisories import search_warnings
from steeple.config.sections.search import PAUSING_METHODS
from steeple.config.sections.settings import Settings
from steeple.errors import Interrupted
from steeple.evaluation.added_metrics import measure_added_metrics
from steeple.evaluation.ending import no_result_error
from steeple.evaluation.requirements.checks import check_requirements
from steeple.evaluation.requirements.sequential import HOW_TO_STEER
from steeple.evaluation.results import RunResult, TrialResult, TuneResult
from steeple.jobs.coordinator import Coordinator
from steeple.search.auto.conclusion import tune_automatically
from steeple.search.best_so_far import BestPolicySoFar
from steeple.search.confirmation.confirm import confirm_winner, warn_of_failed_trials
from steeple.search.confirmation.one_policy import conclude_with_one_policy, finish_search_run
from steeple.search.confirmation.pinning import describe_pinned_values, pin_task_params, pinned_baseline_values
from steeple.search.confirmation.retraining import Contest
from steeple.search.front.conclusion import tune_for_front
from steeple.search.loop import SearchLoop
from steeple.search.methods.base import SearchMethod, configuration_key
from steeple.search.methods.factory import create_search_method
from steeple.search.reuse.carry_over import carry_over_trials
from steeple.search.reuse.kept_trials import KeptTrials
from steeple.search.runner import SearchRunner, TimedSearchRunner
from steeple.search.unit_cube import UnitCube
from steeple.store.optuna_mirror import OptunaMirror
from steeple.store.records import FAILED_STATUSES, RunRecord, TrialRecord
from steeple.training.episodes.results import Evaluation, mean_metrics


def search_and_confirm(coordinator: Coordinator) -> TuneResult:
    """Search the coordinator's experiment, confirm the winner on unseen seeds, and return the result.

    The result has no score if every trial failed or missed a requirement, or if the winner failed on every seed.
    If a time limit allows no confirmation, the result is that of one policy, and if it allows none, `OutOfTime` is
    raised. Ctrl-C raises `Interrupted`, with the trials so far.
    """
    # Searched settings that change the task itself keep the baseline's values for scoring, so that scores compare.
    experiment = pin_task_params(coordinator.experiment)
    coordinator.replace_experiment(experiment)
    pinned = pinned_baseline_values(experiment)
    if pinned:
        coordinator.listener.on_message(describe_pinned_values(pinned))

    settings = experiment.settings
    if settings.evaluate.has_several_objectives:
        return tune_for_front(coordinator, pinned)
    search_settings = carry_over_trials(coordinator)
    measure_added_metrics(coordinator)
    if experiment.is_adaptive:
        return tune_automatically(coordinator, pinned)

    method = create_search_method(search_settings, UnitCube(experiment.space), experiment.code)
    coordinator.warn(search_warnings(settings, experiment.space))
    coordinator.listener.on_message(_describe_search(coordinator))
    mirror = OptunaMirror(coordinator.store.url, coordinator.store.study_name, experiment)

    def find_winner() -> TrialRecord | None:
        winner = method.winner()
        return kept.stored_trial(winner) if winner else None

    best_so_far = BestPolicySoFar(coordinator)
    timed = None if coordinator.deadline.limit is None else TimedSearchRunner(coordinator, best_so_far, find_winner)
    kept = KeptTrials(timed or SearchRunner(coordinator, best_so_far))
    search = SearchLoop(method, kept, on_trial_done=lambda trial: mirror.add(kept.stored_trial(trial)), clock=timed)

    def result_so_far() -> TuneResult:
        return TuneResult(
            trials=[TrialResult.from_record(trial) for trial in coordinator.trials.values()],
            warnings=coordinator.warnings,
            folder=coordinator.folder.path,
            objective=settings.goal.objective,
            spent=round(search.spent + kept.set_aside_cost, 9),
            search_seconds=coordinator.search_seconds,
            pinned=pinned,
        )

    with ExitStack() as cleanup:
        cleanup.callback(mirror.close, wait=False)  # After an error, the copy for Optuna is not worth waiting for.
        try:
            _start_moved_baseline(method, kept)
            _run_search(coordinator, search)
            result = _conclude(coordinator, find_winner(), result_so_far(), timed)
            best_so_far.settle(has_final_policy=result.policy is not None)
            mirror_error = mirror.close(wait=True)
        except KeyboardInterrupt:
            coordinator.stop()
            raise Interrupted(result_so_far()) from None
    if mirror_error:
        coordinator.warn([f"The study for optuna-dashboard is not whole ({mirror_error}). Run the command again."])
    return result


def _describe_search(coordinator: Coordinator) -> str:
    settings = coordinator.experiment.settings
    names = ", ".join(dimension.label for dimension in coordinator.experiment.searched)
    budget = settings.search.budget
    amount = f"{budget} of " if isinstance(budget, str) else f"{budget} "  # Text is a time, such as `5m`.
    if settings.search.is_time_the_budget:
        amount = ""
    limit = coordinator.deadline.limit
    within = "" if limit is None else f", within {format_duration(limit)} in all"
    return (
        f"Searching {names} with {settings.search.method}: {amount}trainings of {settings.train.total_steps:,} steps, "
        f"{coordinator.num_workers} at a time{within}."
    )


def _start_moved_baseline(method: SearchMethod, kept: KeptTrials) -> None:
    """Train the user's own values if the search has earlier trials but none of those, since no method asks for that."""
    baseline = kept.trials.get(0)
    if baseline and not (baseline.runs or baseline.refusal):
        settings = method.settings
        num_seeds = 1 if settings.search.method in PAUSING_METHODS else settings.train.seeds
        kept.submit([method.segment_of_run(baseline, run_index) for run_index in range(num_seeds)])


def _run_search(coordinator: Coordinator, search: SearchLoop) -> None:
    """Run the search, and count its time. The progress that the user sees includes the confirmation to come."""
    # The winner and the baseline are each trained again on that many seeds.
    confirmation_runs = 2 * coordinator.experiment.settings.search.confirm_seeds
    coordinator.estimate_trainings_to_come = lambda: search.estimate_trainings_to_come() + confirmation_runs
    coordinator.store.start_search_clock()
    with threadpool_limits(1):  # Idle BLAS threads spin, on cores that the workers need.
        search.run()
    coordinator.store.stop_search_clock()
    coordinator.estimate_trainings_to_come = lambda: 0.0


def _conclude(
    coordinator: Coordinator, winner: TrialRecord | None, result: TuneResult, timed: TimedSearchRunner | None
) -> TuneResult:
    """Complete the search's result: confirm the winner, unless there is none or it surely misses a requirement.

    A search that is `timed` falls back on its best policy, if it has no winner or no time for the confirmation.
    """
    has_only_failures = bool(result.trials) and all(trial.status in FAILED_STATUSES for trial in result.trials)
    if not winner and (has_only_failures or not timed):
        return result

    warn_of_failed_trials(coordinator, result)
    if winner:
        contest = Contest.against_trial_0(coordinator, winner)
        concluded = _refuse_sure_misses(coordinator, winner, result) or confirm_winner(coordinator, contest, result)
        if concluded:
            return concluded
    assert timed
    return _conclude_without_retraining(coordinator, timed.best_run(), result)


def _conclude_without_retraining(
    coordinator: Coordinator, best_run: RunRecord | None, result: TuneResult
) -> TuneResult:
    """Test the policy of the search's best run, and make it the final one. Raises `OutOfTime` if that cannot be."""
    if not best_run:
        runs = [run for trial in coordinator.trials.values() for run in trial.runs_for("search") if not run.failed]
        raise no_result_error(coordinator, runs)

    run = finish_search_run(coordinator, best_run)
    if run.failed:
        failed_run = RunResult.from_record(run, coordinator.folder)
        verdict = "The best policy of the search could not be tested."
        return replace(result, single_policy=True, winner=run.trial, runs=(failed_run,), verdict=verdict)
    if not run.test:
        raise no_result_error(coordinator, [best_run])
    return conclude_with_one_policy(coordinator, run, result)


def _refuse_sure_misses(coordinator: Coordinator, winner: TrialRecord, result: TuneResult) -> TuneResult | None:
    """Return the result of a search whose winner surely misses a requirement, or None if it may meet them all."""
    winner_key = configuration_key(winner)
    kept_trials = [trial for trial in coordinator.trials.values() if not trial.set_aside]
    repeats = [trial for trial in kept_trials if configuration_key(trial) == winner_key]
    final_validations = [run.curve[-1] for trial in repeats for run in trial.finished_runs]
    misses = _describe_sure_misses(final_validations, coordinator.experiment.settings)
    if misses:
        verdict = (
            f"No trial meets the requirements. In the closest, trial {winner.number}, {'; '.join(misses)}. "
            "Loosen them, widen the search, train longer, or make the reward pay for meeting them."
        )
        settings = coordinator.experiment.settings
        if settings.limits_on_steps and not settings.constraints:
            verdict += f" Training took no notice of a limit. {HOW_TO_STEER}"
        return replace(result, verdict=verdict, unmet=tuple(misses))
    return None


def _describe_sure_misses(validations: Sequence[Evaluation], settings: Settings) -> list[str]:
    """Return a phrase for each requirement that the runs miss on average, and that some run misses beyond chance.

    All runs are validated on the same episodes, so one rare event among those is no reason to give up. A metric that
    the user's own objective function returns has no episodes to judge chance by, so its average alone decides.
    """
    sure_names = set(validations[0].extra)
    for validation in validations:
        checks = check_requirements([validation], settings)
        sure_names.update(check.name for check in checks if check.status == "missed")

    sure_bounds = {name: bound for name, bound in settings.goal.bounds.items() if name in sure_names}
    return replace(settings.goal, bounds=sure_bounds).describe_misses(mean_metrics(validations))
