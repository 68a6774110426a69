"""Reading the runs in one of Steeple's own result folders, for `steeple compare`.

Only runs that are evidence count: those of `train` and `ablate`, and a search's confirmation runs. The search's own
runs chose the winner, so their scores would flatter it. The *confirmation* trains the winner and the *baseline* (the
user's own values) again on fresh seeds. A *variant* is one combination of an ablation's changes, and a *suite* is a
file of several experiments.

The result is `RunGroup`s, each of which holds runs of one *method* (an algorithm or configuration) on one *task* (an
environment). A run's *test* is the episodes that it was scored on after training.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from steeple.common.fields import Section
from steeple.common.formatting import format_duration
from steeple.comparison.options import ComparisonOptions
from steeple.comparison.run_groups import (
    ACTION_CHOICE,
    ENVIRONMENT,
    EVALUATION_EPISODES,
    EVALUATION_INTERVAL,
    SCORE_KIND,
    TEST_EPISODES,
    FailureCause,
    MethodPath,
    RunGroup,
    match_metric_name,
)
from steeple.config.document import flatten_keys
from steeple.config.sections.env import WrapperSettings
from steeple.config.sections.goals import RETURN, score_sign
from steeple.config.sections.scenarios import ScenarioSettings
from steeple.errors import InputError
from steeple.evaluation.metrics import is_rate_metric, shared_metric_names
from steeple.stats.strata import Floats
from steeple.store.folder import ResultsFolder
from steeple.store.provenance import sha256_hex
from steeple.store.reading import StoredRun, read_runs
from steeple.store.run_lookup import read_stored_result, read_tested_runs_of_search

_SIMULATOR_PACKAGES = (
    "gymnasium",
    "ale-py",
    "envpool",
    "gymnax",
    "box2d",
    "box2d-py",
    "ufal-pybox2d",
    "mujoco",
    "dm-control",
    "minigrid",
)
"""The packages that simulate environments. Another version of one may amount to another task."""
_AFFECTS_TRAINING = re.compile(
    r"(?!env\.folder|train\.(seeds|checkpoint_seconds|tensorboard|wandb))(env|agent|policy|train|scenarios)\."
)
"""Matches the dotted names of the settings that decide what a training with a given seed learns."""
_DEFAULT_NUM_EVALUATIONS = 10
"""How often a training is evaluated if `evaluate.every` is not set."""


def read_steeple_folder(
    folder: ResultsFolder, name: str | None, options: ComparisonOptions, warnings: list[str]
) -> list[RunGroup]:
    """Read one method from `train`, two from `tune`, or one for each variant of an ablation.

    `name` is what the user calls the folder, if anything.
    """
    result = read_stored_result(folder)
    groups = []
    for label, runs in _find_runs_by_label(folder, result, warnings).items():
        experiment_path = _experiment_path(folder.path.resolve(), runs[0])
        method_path = _name_method(experiment_path, label, name)

        conditions = {}
        if label == "tuned":
            conditions["the search's budget"] = {_describe_budget(result, runs[0])}
        conditions |= _collect_conditions(runs)

        design_id = None if runs[0].record.purpose == "train" else str(experiment_path)
        groups.append(
            _build_run_group(runs, options, method_path=method_path, conditions=conditions, design_id=design_id)
        )
    return groups


def _describe_budget(result: Mapping[str, Any], run: StoredRun) -> str:
    """Return what a search has spent. The trainings of `agent: auto` have no one length, so there it is the time."""
    if run.is_adaptive:
        return format_duration(result.get("search_seconds", 0))
    return f"{result.get('spent', 0):.0f} trainings"


def _name_method(experiment_path: Path, label: str, name: str | None) -> MethodPath:
    """Return a method's full name: the user's `name` or else its folder's, followed by its label if it has one."""
    if name:
        return (f"{name}/{label}" if label else name,)
    return (*experiment_path.parts, label) if label else experiment_path.parts


def _find_runs_by_label(
    folder: ResultsFolder, result: Mapping[str, Any], warnings: list[str]
) -> dict[str, list[StoredRun]]:
    """Return the runs of each method in a folder, by a label: a variant's name, `tuned`, `baseline`, or none."""
    runs_by_label: dict[str, list[StoredRun]] = {}
    for run in (*read_runs(folder, "train-*"), *read_runs(folder, "ablate-*")):
        runs_by_label.setdefault(run.label or "", []).append(run)

    if result.get("objectives"):
        raise InputError(
            f"{folder.path} has a Pareto front, whose points have no common score.",
            kind="front_not_comparable",
            advice="Train a point's best-N.yaml on several seeds, and compare that folder.",
        )

    winner = result.get("winner")
    if not runs_by_label and result.get("single_policy"):
        runs_by_label["tuned"] = read_tested_runs_of_search(folder)
        warnings.append(
            f"{folder.path} has only the best policy of its search, which was not retrained. It is no sample of what "
            "its settings give on other seeds."
        )
    elif not runs_by_label and winner is not None:
        confirmation_runs = read_tested_runs_of_search(folder)
        runs_by_label["tuned"] = [run for run in confirmation_runs if run.record.trial == winner]
        baseline = result.get("baseline_trial", 0)
        if baseline is not None:
            runs_by_label["baseline"] = [run for run in confirmation_runs if run.record.trial == baseline]
        if winner == baseline:
            warnings.append(f"No trial in {folder.path} beat the baseline, so `tuned` has the baseline's runs.")

    if not runs_by_label or not all(runs_by_label.values()):
        raise InputError(
            f"{folder.path} has no run to compare: a search counts only once its winner is confirmed.",
            kind="unconfirmed_search",
            advice="Run its command again to finish it, or leave the folder out.",
        )
    return runs_by_label


def _experiment_path(path: Path, run: StoredRun) -> Path:
    """Return the folder that a method is named after: the suite's for one of its tasks, and otherwise `path`."""
    is_in_suite = path.name == run.task or (
        path.name.endswith(f"-{run.task}") and ResultsFolder(path.parent).result_file.exists()
    )
    return path.parent if is_in_suite else path


def _build_run_group(
    runs: Sequence[StoredRun],
    options: ComparisonOptions,
    *,
    method_path: MethodPath,
    conditions: dict[str, set[str]],
    design_id: str | None,
) -> RunGroup:
    """Return the validation curves and test scores of one method's runs. A run without a test has failed.

    `design_id` is shared by the methods of one search or ablation, whose seeds can therefore be paired.
    """
    records = [run.record for run in runs]
    source = runs[0].folder.path
    tests = [record.test for record in records if record.test]

    objective = next((evaluation.objective for record in records for evaluation in record.evaluations), RETURN)
    score_metric = options.metric or objective
    if tests:
        score_metric = match_metric_name(score_metric, tests[0].metrics, source)
    sign = None
    if score_metric == objective:
        sign = score_sign(runs[0].settings["evaluate"])

    comparable_metrics = shared_metric_names(tests, [score_metric])
    tested_names = [name for test in tests for name in test.metrics if name in comparable_metrics]
    names = list(dict.fromkeys([score_metric, *tested_names]))

    curves = [
        [point for point in record.curve if math.isfinite(point.metrics.get(score_metric, math.nan))]
        for record in records
    ]
    points = [point for curve in curves for point in curve]
    return RunGroup(
        method_path=method_path,
        task=runs[0].task,
        source=str(source),
        seeds=[str(record.seed) for record in records],
        run_of_row=np.repeat(np.arange(len(curves)), [len(curve) for curve in curves]),
        steps=np.array([point.step for point in points], dtype=np.float64),
        metrics=_to_columns([point.metrics for point in points], names),
        score_metric=score_metric,
        failures={
            index: FailureCause(record.public_status, record.error or "It has no test score.")
            for index, record in enumerate(records)
            if not record.test
        },
        test_metrics=_to_columns([record.test.metrics if record.test else {} for record in records], names),
        rate_episodes={name: len(tests[0].episodes) for name in comparable_metrics if is_rate_metric(tests, name)},
        conditions=conditions | {SCORE_KIND: {TEST_EPISODES}},
        sign=sign,
        design_id=design_id,
        training_digests=[_training_digest(run) for run in runs],
    )


def _to_columns(rows: Sequence[Mapping[str, float]], names: Sequence[str]) -> dict[str, Floats]:
    """Return an array for each name, with NaN for a row that lacks it."""
    return {name: np.array([row.get(name, np.nan) for row in rows], dtype=np.float64) for name in names}


def _training_digest(run: StoredRun) -> str:
    """Return a digest that is the same for two runs that are one training, whether made twice or copied."""
    settings = {name: value for name, value in flatten_keys(run.settings).items() if _AFFECTS_TRAINING.match(name)}
    code_checksums = sorted(run.provenance["files"].values())
    return sha256_hex(json.dumps([run.record.seed, settings, code_checksums], sort_keys=True).encode())


def _collect_conditions(runs: Sequence[StoredRun]) -> dict[str, set[str]]:
    """Return the values, as text, that each of the `_scoring_conditions` has among these runs."""
    conditions: dict[str, set[str]] = {}
    for run in runs:
        for name, value in _scoring_conditions(run).items():
            text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
            conditions.setdefault(name, set()).add(text)
    return conditions


def _scoring_conditions(run: StoredRun) -> dict[str, Any]:
    """Return what a run must share with another for their scores to be comparable, under names fit for a warning."""
    env = run.settings["env"]
    evaluate = run.settings["evaluate"]
    wrappers: list[object] = [without_default_values(wrapper, WrapperSettings) for wrapper in env["wrappers"]]
    if env["atari"]:
        wrappers.append("atari")
    scenarios = {
        name: without_default_values(scenario, ScenarioSettings)
        for name, scenario in run.settings.get("scenarios", {}).items()
    }

    conditions = {
        ENVIRONMENT: env["id"],
        "the environment's arguments while scoring": env["args"] | evaluate["env_args"],
        "the environment's wrappers": wrappers,
        "the form of the environment": "batched" if env.get("vector") else "ordinary",
        "the time limit while scoring": evaluate["max_episode_steps"] or env["max_episode_steps"] or "the usual",
        EVALUATION_EPISODES: evaluate["episodes"],
        ACTION_CHOICE: evaluate["actions"],
        "the policy that is kept": f"the {evaluate['keep']}",
        "the objective": [evaluate["objective"], evaluate["objective_args"]],
        "the validation scenarios": {
            name: scenario for name, scenario in scenarios.items() if scenario.get("use") == "validation"
        },
    }
    if evaluate["keep"] == "best":  # The more evaluations there are, the better the best of them looks.
        interval = evaluate["every"] or run.settings["train"]["steps"] // _DEFAULT_NUM_EVALUATIONS
        conditions[EVALUATION_INTERVAL] = f"{interval:,}"
    for file, checksum in run.provenance["files"].items():
        conditions[f"the content of {file}"] = f"checksum {checksum[:8]}"
    for package, version in run.provenance["packages"].items():
        if re.sub(r"[_.]", "-", package.lower()) in _SIMULATOR_PACKAGES:
            conditions[f"the version of {package.lower()}"] = version
    return conditions


def without_default_values(recorded: Mapping[str, Any], section: type[Section]) -> dict[str, Any]:
    """Return a section's recorded settings without those that are at their defaults.

    A record from an older Steeple lacks the settings that came later, and should not differ from a new one for that.
    """
    defaults = {}
    for key, field in section.model_fields.items():
        default = field.get_default(call_default_factory=True)
        defaults[key] = list(default) if isinstance(default, tuple) else default  # As JSON has stored it.
    return {key: value for key, value in recorded.items() if key not in defaults or value != defaults[key]}
