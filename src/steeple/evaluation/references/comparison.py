"""Comparing a command's final policy with its references, and trying the user's references before any training.

A *reference* is another way to act: `random` actions, the best `constant` action, or a rule or an older policy that the
user has named under `evaluate.references`. The *coordinator* has had the runs trained, and has their experiment and
files. A run's *test* is the final evaluation of its policy. A *requirement* is the user's limit on a metric's mean.
"""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from steeple.common.deadline import current_deadline
from steeple.config.experiment import Experiment
from steeple.config.sections.evaluate import BUILT_IN_REFERENCES, names_a_rule
from steeple.config.sections.goals import RETURN
from steeple.config.sections.scenarios import NOMINAL
from steeple.config.sections.settings import Settings
from steeple.errors import InputError, Problem
from steeple.evaluation.findings.detection import Finding
from steeple.evaluation.findings.history import RunHistory, build_run_histories
from steeple.evaluation.policies.env_option import EnvOption, extract_scoring_settings
from steeple.evaluation.references.causes import explain_shortfall
from steeple.evaluation.references.dispatch import ReferencePlay, play_in_children
from steeple.evaluation.references.memo import MEMO_FILE, read_memo, write_memo
from steeple.evaluation.references.pairing import pair_with_test
from steeple.evaluation.references.playing import ReferenceTask, play_reference, try_reference
from steeple.evaluation.references.verdict import ReferenceComparison
from steeple.evaluation.requirements.checks import RequirementCheck, worst_requirement_status
from steeple.evaluation.results.references import ReferenceResult, describe_reference
from steeple.jobs.coordinator import Coordinator
from steeple.spaces.layout import Array
from steeple.store.provenance import sha256_hex
from steeple.store.reading import read_run
from steeple.store.records import RunRecord
from steeple.training.episodes.results import EPISODE_CAP
from steeple.training.seeds import EpisodeSeeds, SeedStream

# Random or constant actions may play far longer than the policy, or for ever. These limits are counted in steps and not
# in seconds, so that a result does not depend on the machine.
_MAX_TESTS_OF_STEPS = 10
_MAX_SHARE_OF_TRAINING = 0.5
"""Each may take as many steps as ten of the policy's tests, or half of its training, whichever is more."""
_MAX_LENGTH_FACTOR = 10
_MIN_MAX_LENGTH = 1_000
"""Without a time limit, an episode may last ten times as long as the policy's longest, and at least this long."""

_SEARCH_TESTS = 2
"""The search for a constant plays as many episodes as this many tests, or more if episodes are very short."""
_MAX_CHEAP_STEPS = 2_000
_CHEAP_SHARE_OF_TRAINING = 0.25
"""It may then take up to this many steps, and up to this share of the steps of the training."""
_SEARCH_EPISODE_LIMITS = (12, 240)


def compare_with_references(
    coordinator: Coordinator,
    run: RunRecord,
    *,
    seconds: float | None = None,
    checks: Sequence[RequirementCheck] = (),
    findings: Sequence[Finding] = (),
) -> ReferenceComparison:
    """Play every reference on the test episodes of a finished run, and compare the run's policy with each.

    A reference that fails is left without a score, and the user is warned.

    Args:
        seconds: How long this may take. By default it is its share of what is left of the command's time limit. If
            that is too short, the references play fewer episodes, or none.
        checks: The requirements, as they have been judged for this policy.
        findings: The training problems that the run's configuration shows.
    """
    deadline = time.monotonic() + (_seconds_for_references(coordinator) if seconds is None else seconds)
    trial = coordinator.trials[run.trial]
    settings = coordinator.experiment.trial_settings(trial.params, trial.changes)
    meets_requirements = worst_requirement_status(checks) == "met"
    assert run.test
    if settings.env.uses_hooks:
        unscored = ReferenceResult(None, None, "unscored", note="AgentForge's hook scores only trained models.")
        return ReferenceComparison(dict.fromkeys(BUILT_IN_REFERENCES, unscored), settings.goal.sign)

    (history,) = build_run_histories([read_run(coordinator.folder.run_dir(run.id))])
    references = {}
    for name, play in _play_all(coordinator, history, _settings_for_playing(settings), deadline).items():
        references[name] = pair_with_test(play, run.test, settings, meets_requirements=meets_requirements)
        coordinator.warn(play.warnings)
        if play.error:
            coordinator.warn([f"There is no score for {describe_reference(name, references[name])}. {play.error}"])

    explanation = explain_shortfall(references, history, findings)
    return ReferenceComparison(references, settings.goal.sign, meets_requirements, explanation)


def estimate_reference_episodes(settings: Settings) -> int:
    """Return about how many episodes `compare_with_references` plays, for a caller that sets time aside for them."""
    if settings.env.uses_hooks:
        return 0
    num_references = len(BUILT_IN_REFERENCES) + len(settings.evaluate.references)
    return (num_references + _SEARCH_TESTS) * settings.evaluate.episodes


def require_playable_references(experiments: Sequence[Experiment]) -> None:
    """Play the start of an episode with each of the user's references, and raise `InputError` for those that fail."""
    problems = [problem for experiment in experiments for problem in _try_references(experiment)]
    if problems:
        raise InputError(*problems)


def _seconds_for_references(coordinator: Coordinator) -> float:
    """Return the time that is left, or half of it if the user's scenarios or video are still to come."""
    settings = coordinator.experiment.settings
    has_more_to_come = bool(settings.scenarios) or settings.evaluate.save_videos
    return coordinator.deadline.seconds_left() / (2 if has_more_to_come else 1)


def _try_references(experiment: Experiment) -> Iterator[Problem]:
    if not experiment.settings.evaluate.references:
        return
    # A metric may be known only at an episode's end, which this does not reach.
    settings = _settings_for_playing(experiment.settings)
    evaluate = settings.evaluate
    if evaluate.has_several_objectives:
        evaluate = evaluate.model_copy(update={"objective": RETURN, "direction": "maximize"})
    settings = settings.model_copy(update={"metrics": {}, "evaluate": evaluate})
    first_seed = EpisodeSeeds(settings.validation_seed, SeedStream.VALIDATION)[0]
    tasks = _tasks_of_user(experiment, settings, [first_seed])
    deadline = time.monotonic() + current_deadline().seconds_left()

    where = f" in the task {experiment.task}" if experiment.task else ""
    for name, play in play_in_children(try_reference, tasks, experiment.settings, deadline).items():
        if play.error:
            cause = f"cannot be played{where}. {play.error.cause}"
            yield Problem(cause, f"evaluate.references.{name}", kind=play.error.kind, advice=play.error.advice)


def _play_all(
    coordinator: Coordinator, history: RunHistory, settings: Settings, deadline: float
) -> dict[str, ReferencePlay]:
    """Return each reference's play, in the order of their priority: the user's own, `random`, and `constant`."""
    experiment = coordinator.experiment
    test = history.record.test
    assert test
    seeds = [episode.seed for episode in test.episodes]
    memo_file = coordinator.folder.path / MEMO_FILE
    key = _memo_key(history, settings)
    remembered = read_memo(memo_file, key)

    own_tasks = _tasks_of_user(experiment, settings, seeds)
    built_in_tasks = _built_in_tasks(experiment, history, settings, seeds)
    tasks = [*own_tasks, *(task for task in built_in_tasks if task.name not in remembered)]
    if tasks:
        coordinator.listener.on_message(f"Comparing the policy with {', '.join(task.name for task in tasks)}.")
    plays = remembered | play_in_children(play_reference, tasks, experiment.settings, deadline)

    if len(remembered) < len(built_in_tasks):
        write_memo(memo_file, key, {name: plays[name] for name in BUILT_IN_REFERENCES})
    return {task.name: plays[task.name] for task in (*own_tasks, *built_in_tasks)}


def _settings_for_playing(settings: Settings) -> Settings:
    """Return what scoring depends on, for one environment. A metric that no comparison needs cannot then fail."""
    data = settings.to_dict()
    data["train"]["envs"] = 1
    data["evaluate"] |= {"seed": settings.validation_seed, "references": {}}
    needed = {*settings.evaluate.objectives, *settings.require}
    data["metrics"] = {name: metric for name, metric in data["metrics"].items() if name in needed}
    data["scenarios"] = {name: each for name, each in data["scenarios"].items() if each["use"] == "validation"}
    return extract_scoring_settings(data)


def _tasks_of_user(experiment: Experiment, settings: Settings, seeds: Sequence[int]) -> list[ReferenceTask]:
    return [
        ReferenceTask(
            name=name,
            source=reference,
            env_option=None if names_a_rule(reference) else EnvOption.from_experiment(experiment),
            settings=settings.in_scenario(NOMINAL),
            code=experiment.code,
            seeds=seeds,
        )
        for name, reference in experiment.settings.evaluate.references.items()
    ]


def _built_in_tasks(
    experiment: Experiment, history: RunHistory, settings: Settings, seeds: Sequence[int]
) -> list[ReferenceTask]:
    """Return the tasks of `random` and `constant`, with limits that follow from what the policy has taken."""
    run = history.record
    assert run.test
    lengths = [episode.length for episode in run.test.episodes]
    max_steps = max(_MAX_TESTS_OF_STEPS * sum(lengths), _MAX_SHARE_OF_TRAINING * run.steps)
    cheap_steps = min(_MAX_CHEAP_STEPS, _CHEAP_SHARE_OF_TRAINING * run.steps)
    cheap_episodes = int(np.clip(cheap_steps // max(lengths), *_SEARCH_EPISODE_LIMITS))
    task = ReferenceTask(
        name="",
        source=None,
        settings=settings,
        code=experiment.code,
        seeds=seeds,
        max_steps=max_steps,
        max_length=min(EPISODE_CAP, max(_MIN_MAX_LENGTH, _MAX_LENGTH_FACTOR * max(lengths))),
        search_episodes=max(_SEARCH_TESTS * len(seeds), cheap_episodes),
        hint=_typical_action(history),
    )
    return [replace(task, name=name) for name in BUILT_IN_REFERENCES]


def _typical_action(history: RunHistory) -> Array | None:
    """Return the median of the policy's recorded actions. A policy that is itself constant thus meets its equal."""
    traces = [trace.reshape(len(trace), -1) for trace in history.test_traces("action") if len(trace)]
    if not traces:
        return None
    return np.asarray(np.quantile(np.concatenate(traces).astype(float), 0.5, axis=0, method="lower"))


def _memo_key(history: RunHistory, settings: Settings) -> str:
    """Return a checksum of what `random` and `constant` depend on. A folder has one version of the user's code."""
    data = settings.to_dict()
    scoring = {section: data[section] for section in ("env", "evaluate", "metrics", "require", "scenarios")}
    facts = [history.record.id, history.record.steps, history.run.policy_sha256, scoring]
    return sha256_hex(json.dumps(facts).encode())
