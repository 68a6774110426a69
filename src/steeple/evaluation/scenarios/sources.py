"""The work of `steeple evaluate`: finding the trained policies that the user has named, and scoring them in a table.

A *source* is one argument of that command: a policy file, `sb3:model.zip`, or a folder of results that `train`, `tune`
or `ablate` has written. The table has a labelled *row* for each configuration in a source, with one policy for each
training seed. Each row is scored in the experiment's own (*nominal*) conditions and in each *scenario*, a variation on
them such as sensor noise. `env_option` is the user's `--env`, an environment or experiment to score in instead.

A policy's *test* is the final evaluation that it had when it was trained. A *suite* is a file of several experiments,
which are its *tasks*.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from steeple.common.files import expand_home
from steeple.common.formatting import join_words
from steeple.config.document import flatten_keys
from steeple.config.load import load_tasks
from steeple.config.parse.source import ExperimentSource
from steeple.config.sections.settings import Settings
from steeple.errors import InputError
from steeple.evaluation.policies.env_option import EnvOption, is_experiment
from steeple.evaluation.policies.episodes import read_scoring_settings, validate_episode_options
from steeple.evaluation.policies.saved_policy import SavedPolicy, resolve_saved_policy
from steeple.evaluation.results import ScenarioTable
from steeple.evaluation.results.tuning import POINT_LABEL
from steeple.evaluation.scenarios.table import (
    BASELINE_LABEL,
    FINAL_LABEL,
    STARTING_LABEL,
    TRAINED_LABEL,
    TUNED_LABEL,
    PoliciesByLabel,
    ScenarioPlan,
    build_scenario_table,
)
from steeple.policy.file import POLICY_FILE, SB3_PREFIX, sb3_model_paths
from steeple.processes.resources import usable_cores
from steeple.store.folder import ResultsFolder
from steeple.store.reading import StoredRun, find_folders, read_run, read_runs
from steeple.store.records import RECORD_FILE
from steeple.store.resume.changes import files_changed_since
from steeple.store.run_lookup import find_run, read_published_run, read_stored_result, read_tested_runs_of_search

_POLICY_DEPTH = 3
"""How far a run's policy lies below its folder of results: `runs/ID/policy.safetensors`."""


class SourceEvaluation(NamedTuple):
    """The table of scores for some sources. It may be stored beside their results only if `is_as_tested`."""

    table: ScenarioTable
    is_as_tested: bool
    """Whether the nominal conditions and the user's code are the ones that the policies were tested with."""


def evaluate_sources(
    sources: Sequence[str],
    env_option: EnvOption | None,
    *,
    scenarios: Sequence[str],
    episodes: int | None,
    first_seed: int | None,
) -> SourceEvaluation:
    """Score the policies of all the sources in one table. If `scenarios` is empty, every scenario is run."""
    validate_episode_options(episodes, first_seed)
    if not sources:
        raise InputError(
            "There is nothing to evaluate.", kind="no_policy_named", advice="Name a policy file or a folder of results."
        )

    warnings: list[str] = []
    rows: dict[str, list[SavedPolicy]] = {}
    for source in dict.fromkeys(sources):
        for label, references in find_policies_by_label(source, warnings).items():
            if len(sources) > 1 and label != source:
                label = f"{source}: {label}"
            rows[label] = [resolve_saved_policy(reference, env_option) for reference in references]

    settings = _read_shared_settings(rows)
    first_label = next(iter(rows))
    if not (settings.scenarios or scenarios):
        warnings.append("There are no scenarios. Add `scenarios:` to an experiment file, and pass that to --env.")
    if env_option:
        warnings += _warn_of_unused_env_settings(env_option, settings, first_label)

    plan = ScenarioPlan(settings, only=scenarios, episodes=episodes, first_seed=first_seed)
    table = build_scenario_table(rows, plan, usable_cores(), raise_input_errors=True)

    has_tested_task = _has_tested_task(rows[first_label][0], settings)
    code_warnings = []
    for label, policies in rows.items():
        code_warnings += _warn_of_changed_code(label, policies[0])
    table = replace(table, warnings=[*code_warnings, *warnings, *table.warnings])
    return SourceEvaluation(table, is_as_tested=has_tested_task and not code_warnings)


def find_policies_by_label(source: str, warnings: list[str]) -> dict[str, list[str]]:
    """Return the policy files that a source stands for, grouped by the label of their row.

    A folder of results has a row for each configuration, with a policy for each seed that finished. The row of the
    policy that a search chose as its final one comes first. Seeds that did not finish are reported in `warnings`.
    """
    path = expand_home(source)
    if source.startswith(SB3_PREFIX) or not path.is_dir():
        return {source: [source]}
    folder = ResultsFolder(path)
    if (path / POLICY_FILE).exists() and not folder.is_results_folder():
        return {source: [str(path / POLICY_FILE)]}

    policies_by_label = {}
    for label, runs in _group_runs_by_label(folder).items():
        unfinished = [f"seed {run.record.seed} {run.record.public_status}" for run in runs if not run.record.test]
        if unfinished:
            warnings.append(f"{label} has no policy for {', '.join(unfinished)}, so its scores may flatter.")
        policies = [os.fspath(run.path / POLICY_FILE) for run in runs if run.record.test]
        if policies:
            policies_by_label[label] = policies
    if policies_by_label:
        return policies_by_label
    if folder.policy_file().exists():
        warnings.append(f"The search in {source} has not ended, so this is its best policy so far.")
        return {source: [str(folder.policy_file())]}

    if find_suite_tasks(source):
        raise InputError(
            f"{source} is a suite's folder, and those go one at a time.",
            kind="suite_among_sources",
            advice="Name it alone, or its tasks.",
        )
    raise InputError(
        f"{source} holds no finished policy.",
        kind="no_finished_policy",
        advice="Name a policy, or a folder of train, tune or ablate.",
    )


def env_options_by_task(env: ExperimentSource | None) -> dict[str | None, EnvOption]:
    """Read `--env`. A suite gives an option for each task's name, and anything else one option under the key None."""
    if env is None:
        return {}
    if not is_experiment(env):
        return {None: EnvOption.from_argument(env)}
    experiments = load_tasks(env, training=False)
    return {experiment.task: EnvOption.from_experiment(experiment) for experiment in experiments}


def find_task_name(source: str) -> str | None:
    """Return the suite's task, or else the environment's id, for a folder of results or a policy that lies in one."""
    path = sb3_model_paths(source)[0].absolute()
    for candidate in (path, *path.parents[:_POLICY_DEPTH]):
        folder = ResultsFolder(candidate)
        if folder.is_results_folder():
            runs = _read_runs_with_policies(folder)
            return runs[0].task if runs else None
    return None


def find_suite_tasks(source: str) -> dict[str, ResultsFolder]:
    """Return the folder of each task by the task's name if `source` is a suite's folder, and otherwise nothing."""
    path = expand_home(source)
    if not path.is_dir() or ResultsFolder(path).is_results_folder():
        return {}

    folders_by_task = {}
    for folder in find_folders(path):
        runs = _read_runs_with_policies(folder)
        if not runs:
            continue
        if runs[0].task in folders_by_task:
            raise InputError(
                f"{source} holds several experiments on one task.",
                kind="ambiguous_task",
                advice="Name the folders to evaluate, one by one.",
            )
        folders_by_task[runs[0].task] = folder
    return folders_by_task


def _read_runs_with_policies(folder: ResultsFolder) -> list[StoredRun]:
    """Return the folder's runs that keep a policy file if they finish. Those that failed are included."""
    return [*read_runs(folder, "train-*"), *read_tested_runs_of_search(folder), *read_runs(folder, "ablate-*")]


def _group_runs_by_label(folder: ResultsFolder) -> dict[str, list[StoredRun]]:
    """Group a folder's runs by configuration, with that of the final policy first."""
    result = read_stored_result(folder)
    if result.get("front"):
        return {
            POINT_LABEL.format(point["number"]): [read_run(folder.run_dir(point["run"]))] for point in result["front"]
        }

    groups: dict[str, list[StoredRun]] = {}
    for run in _read_runs_with_policies(folder):
        if run.record.purpose in ("train", "ablate"):
            label = run.label or (TRAINED_LABEL if run.is_adaptive else BASELINE_LABEL)
        elif not isinstance(run.settings["evaluate"]["objective"], str):
            raise InputError(
                f"{folder.path} has a search for a Pareto front, and no points yet.",
                kind="unconfirmed_search",
                advice="Run its command again to finish it.",
            )
        elif run.record.trial == result.get("baseline_trial", None if run.is_adaptive else 0):
            label = STARTING_LABEL if run.is_adaptive else BASELINE_LABEL
        elif run.record.trial == result.get("winner"):
            label = TUNED_LABEL
        else:
            continue  # This trial was the winner until the search's budget was raised.
        groups.setdefault(label, []).append(run)

    labels = sorted(groups, key=lambda label: groups[label][0].record.trial != result.get("policy_trial"))
    groups = {label: groups[label] for label in labels}

    # Under `agent: auto`, the search's own policy may be published although the winner has been retrained.
    published = read_published_run(folder)
    if published and published.record.purpose == "final" and not result.get("single_policy"):
        return {FINAL_LABEL: [published]} | groups
    return groups


def _read_shared_settings(rows: PoliciesByLabel) -> Settings:
    """Return the scoring settings of the first row, after checking that the other rows can share a table with it."""
    settings_by_label: Mapping[str, Settings] = {
        label: read_scoring_settings(policies[0]) for label, policies in rows.items()
    }
    first_label, shared = next(iter(settings_by_label.items()))
    for label, settings in settings_by_label.items():
        is_comparable = (
            settings.scenarios == shared.scenarios
            and settings.goal == shared.goal
            and settings.evaluate.actions == shared.evaluate.actions
        )
        if not is_comparable:
            raise InputError(
                f"{first_label} and {label} have different scenarios, objectives, requirements or kinds of actions.",
                kind="incomparable_policies",
                advice="Pass an experiment file with those to use to --env.",
            )
    return shared


def _warn_of_unused_env_settings(env_option: EnvOption, settings: Settings, label: str) -> list[str]:
    """Return a warning if `--env` sets values of the environment for which the policy keeps its own."""
    requested = flatten_keys(env_option.scored_on.model_dump(exclude_defaults=True))
    used = flatten_keys(settings.scoring_env().model_dump())
    unused = [f"env.{key}" for key, value in requested.items() if used.get(key) != value]
    if not unused:
        return []
    return [
        f"{label} keeps the {', '.join(unused)} that it was scored with, and not the file's. An argument "
        "or a time limit can be set with evaluate.env_args or evaluate.max_episode_steps, or in a scenario."
    ]


def _warn_of_changed_code(label: str, policy: SavedPolicy) -> list[str]:
    """Return a warning if a recorded policy is run with other files than it was trained and tested with."""
    if not policy.run_settings:
        return []

    parent = sb3_model_paths(policy.reference)[0].absolute().parent
    run = read_run(parent) if (parent / RECORD_FILE).exists() else find_run(parent)
    if policy.code.folder == run.folder.source_dir and run.provenance["files"]:
        return [
            f"{run.provenance['folder']} is gone, so {label} is played with the copy of its files in "
            f"{run.folder.source_dir}. For your present ones, pass the experiment file to --env."
        ]

    changed_files = files_changed_since(run, policy.code.folder)
    if not changed_files:
        return []
    return [
        f"Since {label} was trained, this has changed: {join_words(changed_files)}. These scores are of the "
        "environment as it is now, and the stored ones are of what it was."
    ]


def _has_tested_task(policy: SavedPolicy, settings: Settings) -> bool:
    """Return whether `settings` have the environment, objective and kind of actions of the policy's recorded test."""
    if not policy.run_settings:
        return False
    tested = replace(policy, env_option=None).scoring_settings({})
    return (
        tested.scoring_env() == settings.scoring_env()
        and tested.evaluate.objective == settings.evaluate.objective
        and tested.goal.sign == settings.goal.sign
        and tested.evaluate.actions == settings.evaluate.actions
    )
