"""Sequential testing of requirements: running a policy for as many test episodes as it takes to decide them.

A *requirement* is the user's limit on a metric's mean, such as a crash rate below 1%. It is met, missed or, while the
episodes are too few to tell, unproven. A policy's *test* is its final evaluation after training, on episodes that chose
nothing.

The evidence is examined at a few sample sizes, called looks. The 5% chance of a false claim is shared among the looks,
and among the policies that could become the final one (Bonferroni's correction).
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from steeple.common.formatting import join_words
from steeple.config.sections.scenarios import NOMINAL
from steeple.config.sections.settings import Settings
from steeple.envs.faults import summarize_error
from steeple.errors import OutOfTime, SteepleError
from steeple.evaluation.ending import pace_of, seconds_before_report
from steeple.evaluation.policies.episodes import EpisodeRequest, score_saved_policy
from steeple.evaluation.policies.parallel import local_worker_count, map_in_children
from steeple.evaluation.policies.saved_policy import SavedPolicy
from steeple.evaluation.requirements.checks import CONFIDENCE, RequirementCheck, check_requirements
from steeple.jobs.coordinator import Coordinator
from steeple.store.records import RunRecord
from steeple.training.episodes.results import Evaluation, mean_metrics

HOW_TO_STEER = "To learn within it, use agent: auto, or ppo with agent.constrained: true."

_MAX_LOOKS = 5
_EPISODES_PER_REQUEST = 250
"""How many episodes a child process is given at a time."""
_LARGEST_SHARE_OF_TIME = 0.7
"""Further episodes are begun only if they will leave some of a time limit for the rest of the result."""
_LEAST_SHARE_OF_TIME = 0.25
"""They may in any case take this share of all that is left, which includes what is set aside for the report."""

EpisodeRunner = Callable[[range], Sequence[Evaluation]]
"""A function that runs a policy's test episodes with the given numbers, counted from 0.

If time is short it runs only the first of them, or none. That is then the last look."""


def verify_requirements(
    coordinator: Coordinator, best_run: RunRecord, runs: Sequence[RunRecord], num_policies: int = 1
) -> tuple[RequirementCheck, ...]:
    """Judge the experiment's requirements for the policy of `best_run`, running further test episodes as needed.

    `runs` are all the seeds of the same configuration. `num_policies` is how many policies are judged in this way
    before one of them is chosen. The `coordinator` is the object that had the runs trained, and has their files.
    """
    experiment = coordinator.experiment
    if not (experiment.settings.require and best_run.test):
        return ()

    trial = coordinator.trials[best_run.trial]
    settings = experiment.trial_settings(trial.params, trial.changes)
    tests = [run.test for run in runs if run.test]
    if settings.env.uses_hooks:
        # A project for AgentForge, another tuning tool, scores policies with its own functions, which only a training
        # can call. So the seeds' tests are all the evidence that there is.
        return check_requirements(tests, settings, _corrected_confidence(num_policies))

    policy = SavedPolicy(str(coordinator.folder.policy_file(best_run.id)), experiment.code, settings.to_dict())

    played = [len(best_run.test.episodes)]
    is_out_of_time = False

    def run_more(numbers: range) -> list[Evaluation]:
        nonlocal is_out_of_time
        if is_out_of_time:
            return []
        affordable = numbers[: _count_affordable(coordinator, best_run, settings, len(numbers))]
        evaluations = []
        with suppress(OutOfTime):
            if affordable:
                coordinator.listener.on_message(
                    f"Playing test episodes {affordable.start + 1:,} to {affordable.stop:,} for `require`."
                )
                evaluations = _run_test_episodes(policy, affordable, settings)
        played.append(affordable.stop if evaluations else numbers.start)
        is_out_of_time = played[-1] < numbers.stop
        return evaluations

    try:
        checks = check_sequentially(best_run.test, run_more, settings, num_policies)
    except SteepleError as error:
        coordinator.warn(
            [f"Further test episodes failed, so the requirements are unproven. {summarize_error(str(error))}"]
        )
        checks = check_requirements([best_run.test], settings)
        return tuple(_downgrade_if_met(check, "further episodes failed") for check in checks)
    if is_out_of_time and any(check.status == "unproven" for check in checks):
        coordinator.warn([f"The time limit allowed only {played[-1]:,} test episodes for `require`."])
    coordinator.warn(_suggest_steering(checks, settings))
    return _downgrade_where_seeds_miss(checks, tests, settings)


def check_sequentially(
    first_test: Evaluation, run_more: EpisodeRunner, settings: Settings, num_policies: int = 1
) -> tuple[RequirementCheck, ...]:
    """Judge a policy on its test, and then on further episodes until all requirements are met or one is missed.

    A requirement keeps the first verdict that decides it. `evaluate.max_episodes` limits the episodes.
    """
    look_sizes = episodes_per_look(len(first_test.episodes), settings.evaluate.max_episodes)
    confidence = _corrected_confidence(len(look_sizes) * num_policies)

    evaluations = [first_test]
    episodes_run = look_sizes[0]
    checks: dict[str, RequirementCheck] = {}
    for size in look_sizes:
        if size > episodes_run:
            further = run_more(range(episodes_run, size))
            if not further:
                break
            evaluations += further
            episodes_run = size
        for check in check_requirements(evaluations, settings, confidence):
            if check.name not in checks or checks[check.name].status == "unproven":
                checks[check.name] = check
        if _is_decided(list(checks.values()), evaluations, settings, confidence):
            break
    return tuple(checks.values())


def episodes_per_look(first_size: int, max_episodes: int) -> list[int]:
    """Return the total number of episodes at each look. Each number is the same multiple of the one before."""
    sizes = np.geomspace(first_size, max(first_size, max_episodes), _MAX_LOOKS)
    return sorted({round(size) for size in sizes})


def _count_affordable(coordinator: Coordinator, run: RunRecord, settings: Settings, wanted: int) -> int:
    """Return how many of the `wanted` further episodes fit in the time, or 0 if they would add too little."""
    episode_seconds = pace_of(coordinator, run).episode_seconds * settings.runtime.evaluator_count
    seconds = max(
        _LARGEST_SHARE_OF_TIME * seconds_before_report(coordinator),
        _LEAST_SHARE_OF_TIME * coordinator.deadline.seconds_left(),
    )
    if wanted * episode_seconds <= seconds:
        return wanted
    per_child = int(seconds / episode_seconds)
    whole_requests = per_child // _EPISODES_PER_REQUEST * local_worker_count(settings)
    affordable = min(max(per_child, whole_requests * _EPISODES_PER_REQUEST), wanted)
    return affordable if affordable >= settings.evaluate.episodes else 0


def _suggest_steering(checks: Sequence[RequirementCheck], settings: Settings) -> list[str]:
    """Return advice if a requirement is not met that training could have kept, and did not try to."""
    names = [check.name for check in checks if check.status != "met" and check.name in settings.limits_on_steps]
    if settings.constraints or not names:
        return []
    return [f"Training took no notice of the limit on {join_words(names)}. {HOW_TO_STEER}"]


def _corrected_confidence(num_claims: int) -> float:
    """Return the confidence that each of several claims needs, for all of them to hold together."""
    return 1 - (1 - CONFIDENCE) / num_claims


def _is_decided(
    checks: Sequence[RequirementCheck], evaluations: Sequence[Evaluation], settings: Settings, confidence: float
) -> bool:
    """Return whether more episodes would be wasted."""
    if any(check.status == "missed" for check in checks):
        return True
    unproven = [check for check in checks if check.status == "unproven"]
    if any(check.key_seen for check in unproven):
        return False

    # What is left are metrics whose `info` key never appeared. It could be a rare event that has yet to happen, so the
    # episodes go on until the requirement would be decided if the key's absence counted as evidence, as it does for a
    # metric that is declared `sparse`.
    sparse_metrics = {name: metric.model_copy(update={"sparse": True}) for name, metric in settings.metrics.items()}
    sparse_settings = settings.model_copy(update={"metrics": sparse_metrics})
    checks_if_sparse = check_requirements(evaluations, sparse_settings, confidence)
    unproven_names = {check.name for check in unproven}
    return all(check.status != "unproven" for check in checks_if_sparse if check.name in unproven_names)


def _run_test_episodes(policy: SavedPolicy, numbers: range, settings: Settings) -> list[Evaluation]:
    """Run the policy's test episodes with these numbers, in parallel child processes."""
    # The user's own function gives one value for each request, so its requests are as long as a test.
    limits_user_metric = bool(settings.require.keys() - settings.metric_names)
    batch_size = settings.evaluate.episodes if limits_user_metric else _EPISODES_PER_REQUEST
    batches = [numbers[start : start + batch_size] for start in range(0, len(numbers), batch_size)]
    requests = [EpisodeRequest(policy, NOMINAL, len(batch), skip=batch.start) for batch in batches]

    evaluations = []
    for outcome in map_in_children(score_saved_policy, requests, local_worker_count(settings), settings.search.timeout):
        if isinstance(outcome, SteepleError):
            raise outcome
        evaluations.append(outcome.evaluation)
    return evaluations


def _downgrade_where_seeds_miss(
    checks: Sequence[RequirementCheck], tests: Sequence[Evaluation], settings: Settings
) -> tuple[RequirementCheck, ...]:
    """Mark as unproven each requirement that some seed's test misses, and that the seeds miss on average.

    One good seed does not show that the configuration meets such a requirement.
    """
    means = mean_metrics(tests)
    seed_checks = [check for test in tests for check in check_requirements([test], settings)]

    adjusted = []
    for check in checks:
        num_missing = sum(other.name == check.name and other.status == "missed" for other in seed_checks)
        if num_missing and settings.goal.bounds[check.name].excess(means[check.name]):
            reason = f"{num_missing} of {len(tests)} seeds miss it, and their mean is {means[check.name]:.4g}"
            check = _downgrade_if_met(check, reason)
        adjusted.append(check)
    return tuple(adjusted)


def _downgrade_if_met(check: RequirementCheck, reason: str) -> RequirementCheck:
    """Turn a `met` check into an `unproven` one, and add the reason to its evidence."""
    if check.status != "met":
        return check
    return replace(check, status="unproven", evidence=f"{check.evidence}, but {reason}")
