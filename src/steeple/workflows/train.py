"""The work of `steeple train`: training one configuration on several seeds, and choosing the best seed's policy.

The *coordinator* has the runs trained on worker processes, and records them under *trial* 0, the configuration that the
user set. The best policy is then judged by the user's *requirements*, which limit the means of metrics, and is
compared with the *references*, such as random actions. All policies are scored in the *scenarios*, variations on the
conditions such as sensor noise, and the runs are searched for *findings*, which are known training problems.
"""

from collections.abc import Sequence
from dataclasses import replace

from steeple.errors import Interrupted
from steeple.evaluation.added_metrics import measure_added_metrics
from steeple.evaluation.ending import no_result_error, settings_of, short_test_warnings
from steeple.evaluation.findings.detection import detect_findings_in_folder
from steeple.evaluation.policies.video import record_final_video
from steeple.evaluation.references.comparison import compare_with_references
from steeple.evaluation.requirements.checks import describe_requirement_checks, unmet_evidence
from steeple.evaluation.requirements.sequential import verify_requirements
from steeple.evaluation.results import RunResult, TrainResult
from steeple.evaluation.scenarios.table import BASELINE_LABEL, TRAINED_LABEL, evaluate_runs_in_scenarios
from steeple.evaluation.seeds import failed_seed_warnings, runs_on_seeds, select_best_run, summarize_test_metrics
from steeple.jobs.coordinator import Coordinator
from steeple.search.auto.training import AutoTraining
from steeple.store.records import RunRecord, TrialRecord
from steeple.training.seeds import training_seeds
from steeple.workflows.timed_training import describe_early_end, train_within_limit


def train_on_seeds(coordinator: Coordinator) -> TrainResult:
    """Train the coordinator's experiment once for each of `train.seeds`, and evaluate the policies.

    Runs that the folder already holds are not trained again. Ctrl-C raises `Interrupted`, with the result so far. A
    time limit that allows not one policy to be tested raises `OutOfTime`.
    """
    experiment = coordinator.experiment
    settings = experiment.settings
    limit = coordinator.deadline.limit
    seeds = training_seeds(settings.seed, settings.train.seeds)

    auto = AutoTraining(coordinator, seeds) if experiment.is_adaptive else None
    trial = auto.trial if auto else _baseline_trial(coordinator)
    if experiment.space:
        values = ", ".join(f"{name} = {trial.params[name]}" for name in experiment.baseline_params)
        coordinator.listener.on_message(f"train does not search, so it uses {values}.")

    try:
        measure_added_metrics(coordinator)
        if auto:
            auto.run()
        elif limit is None:
            coordinator.request_runs(trial, "train", seeds)
        else:
            train_within_limit(coordinator, trial, seeds)
        coordinator.wait()
    except KeyboardInterrupt:
        coordinator.stop()
        raise Interrupted(_summarize_runs(coordinator, runs_on_seeds(trial, "train", seeds))) from None

    runs = runs_on_seeds(trial, "train", seeds)
    if not any(run.test or run.failed for run in runs):
        raise no_result_error(coordinator, runs)
    coordinator.warn(short_test_warnings(experiment, runs))
    result = replace(
        _summarize_runs(coordinator, runs),
        findings=detect_findings_in_folder(coordinator.folder, runs),
        stopped_early=describe_early_end(runs, experiment, limit),
    )
    best_run = select_best_run(runs, settings.goal)
    if best_run:
        checks = verify_requirements(coordinator, best_run, runs)
        comparison = compare_with_references(coordinator, best_run, checks=checks, findings=result.findings)
        result = replace(
            comparison.add_to(result, describe_requirement_checks(checks, "The policy")),
            requirements=checks,
            unmet=unmet_evidence(checks),
            model=coordinator.folder.sb3_model_file(best_run.id),
            video=record_final_video(coordinator, best_run, settings_of(coordinator, best_run)),
        )
    label = TRAINED_LABEL if auto else BASELINE_LABEL
    result = replace(result, scenarios=evaluate_runs_in_scenarios(coordinator, {label: runs}))
    return auto.add_summary(result) if auto else result


def _baseline_trial(coordinator: Coordinator) -> TrialRecord:
    """Return trial 0, which has the user's own values."""
    params = coordinator.experiment.baseline_params
    trial = coordinator.trials.get(0) or coordinator.add_trial(params)
    # `params` has only the settings marked for tuning, and the user may have marked others since the trial was stored.
    trial.params = params
    return trial


def _summarize_runs(coordinator: Coordinator, runs: Sequence[RunRecord]) -> TrainResult:
    """Return the part of the result that follows from the records alone, without running a policy."""
    folder = coordinator.folder
    goal = coordinator.experiment.settings.goal
    best_run = select_best_run(runs, goal)
    metrics = summarize_test_metrics(runs, goal)
    coordinator.warn(failed_seed_warnings(runs, "The"))
    return TrainResult(
        runs=[RunResult.from_record(run, folder) for run in runs],
        score=metrics.get(goal.objective),
        policy=folder.policy_file(best_run.id) if best_run else None,
        warnings=coordinator.warnings,
        folder=folder.path,
        objective=goal.objective,
        figures=metrics,
        unmet=(),
    )
