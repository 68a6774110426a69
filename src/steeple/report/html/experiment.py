"""Reading a results folder for its report, from its files alone: without its database, its lock or the user's code.

`result.json` has the scores, `outline.json` has the settings and the search space, and each run has a folder with its
full record. A *suite* is one command on several tasks, each with a results folder of its own. The *baseline* has the
user's own values, the *winner* has those that a search chose, and a *variant* has some of an ablation's changes. A
*scenario* is a changed environment that a policy is also scored in.
"""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from steeple.config.search_space import Dimension
from steeple.config.sections.goals import OBJECTIVE, WEIGHTED_SUM, Bound, Goal, score_sign
from steeple.errors import InputError
from steeple.evaluation.findings.detection import Finding, detect_findings
from steeple.evaluation.results import RunResult, ScenarioTable, TrainResult, TuneResult
from steeple.evaluation.results.ablation import AblateResult
from steeple.evaluation.results.auto import AutoSummary
from steeple.report.html.plots.figures import BASELINE_COLOUR, FAILED_COLOUR, SERIES_COLOURS, TUNED_COLOUR
from steeple.report.phrases import describe_kept_policies, label_baseline
from steeple.stats import Interval
from steeple.store.folder import ResultsFolder
from steeple.store.outline import ExperimentOutline
from steeple.store.reading import StoredRun, read_run
from steeple.store.records import RECORD_FILE, RunRecord
from steeple.store.redaction import read_redacted_json
from steeple.store.revised_records import read_renumbered_runs

Parsed = TypeVar("Parsed")
ExperimentResult = TrainResult | TuneResult | AblateResult

_RESULT_CLASS_BY_KEY: dict[str, type[ExperimentResult]] = {
    "trials": TuneResult,
    "variants": AblateResult,
    "runs": TrainResult,
}
"""The first of these keys that a `result.json` has says which command wrote it."""
_COMMAND_BY_RESULT_CLASS = {TrainResult: "train", TuneResult: "tune", AblateResult: "ablate"}
_VARIANT_COLOURS = [colour for colour in SERIES_COLOURS if colour not in (BASELINE_COLOUR, FAILED_COLOUR)]
_RUN_AGAIN_ADVICE = "Run the command that made the folder again: it keeps the finished runs, and writes that file."
_EVALUATE_AGAIN_ADVICE = "Run steeple evaluate on the folder again, or remove that file."


@dataclass(frozen=True, kw_only=True)
class Arm:
    """One configuration that an experiment trained on one or more seeds: the baseline, the winner or a variant."""

    name: str
    colour: str
    results: Sequence[RunResult]
    """Each seed's entry in `result.json`."""
    runs: Sequence[StoredRun]
    """The full records of those seeds, as far as they are still in the folder."""
    score: Interval | None
    metrics: dict[str, Interval]

    @cached_property
    def findings(self) -> list[Finding]:
        """What looks wrong in these trainings, such as a plateau or a collapse."""
        return detect_findings([run for run in self.runs if run.record.status != "interrupted"])

    @property
    def finished_runs(self) -> list[StoredRun]:
        """The runs that were trained to the end."""
        return [run for run in self.runs if run.record.status == "finished"]


class ReportedExperiment:
    """The results of one `train`, `tune` or `ablate`, as a report needs them. `result_json` is its `result.json`."""

    def __init__(self, folder: ResultsFolder, result_json: dict[str, Any]) -> None:
        self.folder = folder
        self.result = _parse_result(folder.result_file, result_json)
        self.outline = _read_json_file(folder.outline_file, ExperimentOutline.from_json)
        self.command = _COMMAND_BY_RESULT_CLASS[type(self.result)]
        self.scenarios = _read_later_evaluation(folder) or self.result.scenarios
        self.arms = self._build_arms()
        """The configurations that were trained, with the baseline first. A search that nothing won has none."""

    @property
    def main_arm(self) -> Arm | None:
        """The arm that the conclusion is about: the one that gave the final policy, or an ablation's baseline."""
        if not self.arms:
            return None
        is_winner_published = isinstance(self.result, TuneResult) and not self.result.is_baseline_published
        return self.arms[-1] if is_winner_published else self.arms[0]

    @property
    def auto(self) -> AutoSummary | None:
        """What `agent: auto` has chosen, if the agent was left to it and there is a result."""
        return None if isinstance(self.result, AblateResult) else self.result.auto

    @property
    def is_adaptive(self) -> bool:
        """Whether `agent: auto` decided as it went what to train, and for how long. The outline then has neither."""
        if isinstance(self.result, TuneResult):
            return self.result.is_adaptive
        return any(run.is_adaptive for run in self.runs)

    @cached_property
    def runs(self) -> list[StoredRun]:
        """The runs of all arms, with the main arm's first. For a search that nothing won, those of its first trial."""
        arms = sorted(self.arms, key=lambda arm: arm is not self.main_arm)
        runs = [run for arm in arms for run in arm.runs]
        return runs or self.read_search_runs(min(self._search_run_folders, default=0))

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings that the main arm was trained with."""
        return self.runs[0].settings if self.runs else self.outline.settings

    @cached_property
    def goal(self) -> Goal:
        """The objective, its direction, and the limits on other metrics that the policy must meet."""
        settings = self.outline.settings
        objective = settings["evaluate"]["objective"]
        if not isinstance(objective, str):
            objective = WEIGHTED_SUM
        elif self.uses_hooks or ":" in objective:
            objective = OBJECTIVE
        bounds = {name: Bound.parse(text) for name, text in settings["require"].items()}
        return Goal(objective, score_sign(settings["evaluate"]), bounds)

    @property
    def seeks_front(self) -> bool:
        """Whether this is a search with several objectives, which has a Pareto front in the place of a winner."""
        return isinstance(self.result, TuneResult) and bool(self.result.objectives)

    @property
    def searched_dimensions(self) -> list[Dimension]:
        """The settings that the search varied, without the fixed values that merely come with one of its choices."""
        return [
            dimension
            for dimension in self.outline.space
            if not (dimension.when and dimension.domain.representative_values() == (dimension.default,))
        ]

    @property
    def metric(self) -> str:
        """The name of the metric that the arms are compared on."""
        return self.result.metric if isinstance(self.result, AblateResult) else self.goal.objective

    @property
    def has_score(self) -> bool:
        """Whether any training finished and was scored."""
        return any(arm.score for arm in self.arms) or (isinstance(self.result, TuneResult) and bool(self.result.front))

    @property
    def uses_hooks(self) -> bool:
        """Whether functions (hooks) written for AgentForge, another tuning tool, took the place of Steeple's loop."""
        return str(self.outline.settings["env"]["id"]).startswith("agentforge:")

    @property
    def steps_per_training(self) -> int:
        """The environment steps of one training, rounded up to a whole step of all environments."""
        train = self.outline.settings["train"]
        steps_per_env = math.ceil(train["steps"] / train["envs"])
        return int(steps_per_env * train["envs"])

    @property
    def trained_steps(self) -> str:
        """How far the main arm's seeds were trained, in words. A time limit may have stopped them at any step."""
        steps = []
        if self.is_adaptive:
            results = self.main_arm.results if self.main_arm else ()
            steps = sorted({run.steps for run in results if run.score is not None})
            steps = steps or [max((run.record.steps for run in self.runs), default=0)]
        elif isinstance(self.result, TrainResult) and self.result.stopped_early:
            steps = sorted({run.steps for run in self.arms[0].results if run.score is not None})
        if len(steps) > 1:
            return f"{steps[0]:,} to {steps[-1]:,}"
        return f"{steps[0] if steps else self.steps_per_training:,}"

    @cached_property
    def total_steps(self) -> int:
        """The environment steps of all trainings together, a search's included."""
        total = sum(run.steps for arm in self.arms for run in arm.results)
        if not isinstance(self.result, TuneResult):
            return total
        if self.result.single_policy:  # Its steps were taken in the search.
            total = 0

        for trial in self.result.trials:
            # Such a trial took the steps that it cost, so no record need be read.
            if trial.status in ("finished", "pruned") and not self.is_adaptive:
                total += round(trial.cost * self.steps_per_training)
            else:
                records = [run.record for run in self.read_search_runs(trial.number)]
                total += sum(max(0, record.steps - record.span.first_step) for record in records)
        return total

    @property
    def warnings(self) -> list[str]:
        """The result's own warnings, and those about what has happened to the folder since it was written."""
        warnings = list(self.result.warnings)
        if self.scenarios:
            warnings += [*self.scenarios.errors, *self.scenarios.warnings]
        if self.main_arm and self.settings["evaluate"]["keep"] == "auto":
            kept_policies = describe_kept_policies(self.main_arm.results)
            if kept_policies:
                warnings.append(kept_policies)
        warnings += self._warn_of_records()
        return list(dict.fromkeys(warnings))

    def read_search_runs(self, trial: int) -> list[StoredRun]:
        """Read the runs that a search made of one trial."""
        return [read_run(path) for path in self._search_run_folders.get(trial, ())]

    def locate_file(self, path: Path | None) -> str | None:
        """Return where one of the result's files lies within the folder, which may have moved. None if it is gone."""
        if path is None:
            return None
        original_folder = self.result.folder
        relative = path.relative_to(original_folder) if path.is_relative_to(original_folder) else Path(path.name)
        return relative.as_posix() if (self.folder.path / relative).is_file() else None

    def _warn_of_records(self) -> Iterator[str]:
        """Yield a warning for each way in which the runs' records do not match the result, or each other."""
        records = {run.record.id: run.record for run in self.runs}
        results = [result for arm in self.arms for result in arm.results]
        recorded = [result for result in results if result.id in records]

        num_lost = len(results) - len(recorded)
        if num_lost:
            yield f"The records of {num_lost} of {len(results)} runs are gone, so their curves and findings are too."
        if any(_has_gone_on(records[result.id], result) for result in recorded):
            yield (
                "Some runs have gone on since this result was written, so their curves are newer than their scores. "
                "Let the command finish, and it writes the report again."
            )
        if len({json.dumps(run.provenance["packages"]) for run in self.runs}) > 1:
            yield "The runs were not all made with the same versions of packages. Their records list each."

    @cached_property
    def _search_run_folders(self) -> dict[int, list[Path]]:
        """The folders of a search's runs, by the number of their trial. They are named as in `search-trial3-seed0`."""
        folders: dict[int, list[Path]] = {}
        renumbered = read_renumbered_runs(self.folder)
        for record in sorted(self.folder.runs_dir.glob(f"search-trial*-*/{RECORD_FILE}")):
            number = record.parent.name.split("-")[1].removeprefix("trial")
            if number.isdecimal():
                folders.setdefault(renumbered.get(record.parent.name, int(number)), []).append(record.parent)
        return folders

    def _build_arms(self) -> list[Arm]:
        """Return a training's one arm, an arm for each variant of an ablation, or a search's baseline and winner."""
        result = self.result
        if isinstance(result, TrainResult):
            return [self._read_arm("Trained", TUNED_COLOUR, result.runs, result.score, result.figures)]

        if isinstance(result, AblateResult):
            colours = itertools.chain([BASELINE_COLOUR], itertools.cycle(_VARIANT_COLOURS))
            return [
                self._read_arm(variant.name, colour, variant.runs, variant.score, variant.figures)
                for variant, colour in zip(result.variants, colours, strict=False)
            ]

        if not result.runs:  # The points of a front are scored under different weights, and so are no arms.
            return []
        if result.single_policy:
            # An arm's intervals are over seeds, and this has only one.
            metrics = {name: Interval(mean.value, None, None, 1) for name, mean in result.figures.items()}
            name = label_baseline(result) if result.winner == result.baseline_trial else "Tuned"
            return [self._read_arm(name, TUNED_COLOUR, result.runs, metrics.get(result.objective), metrics)]
        arms = []
        if result.baseline_trial is not None:
            name = label_baseline(result)
            arms = [
                self._read_arm(name, BASELINE_COLOUR, result.baseline_runs, result.baseline, result.baseline_figures)
            ]
        if result.winner != result.baseline_trial:
            arms.append(self._read_arm("Tuned", TUNED_COLOUR, result.runs, result.score, result.figures))
        return arms

    def _read_arm(
        self, name: str, colour: str, results: Sequence[RunResult], score: Interval | None, metrics: dict[str, Interval]
    ) -> Arm:
        """Return an arm, with the records of those of its runs that are still in the folder."""
        run_folders = [self.folder.run_dir(result.id) for result in results]
        runs = [read_run(path) for path in run_folders if (path / RECORD_FILE).exists()]
        return Arm(name=name, colour=colour, results=results, runs=runs, score=score, metrics=metrics)


@dataclass(frozen=True)
class ReportedSuite:
    """The results of one command on several tasks."""

    name: str
    command: str
    tasks: dict[str, ReportedExperiment | None]
    """The result of each task by its name, or None for a task that has none."""
    errors: dict[str, str]
    """Why a task has no result or misses a limit on its metrics, by the task's name."""


def read_reported_results(path: Path) -> ReportedExperiment | ReportedSuite:
    """Read a results folder, or raise an `InputError` that says which of its files is missing or damaged."""
    folder = ResultsFolder(path)
    result_json = _read_json_file(folder.result_file, dict)
    if "tasks" in result_json:
        return _read_json_file(folder.result_file, lambda suite_json: _parse_suite(folder, suite_json))
    return ReportedExperiment(folder, result_json)


def _has_gone_on(record: RunRecord, result: RunResult) -> bool:
    """Return whether a run's record has changed since its entry in `result.json` was written."""
    return record.public_status != result.status or record.steps != result.steps


def _parse_suite(folder: ResultsFolder, suite_json: dict[str, Any]) -> ReportedSuite:
    """Read each task of a suite from its own folder. A task whose folder is gone gets an error instead."""
    tasks: dict[str, ReportedExperiment | None] = dict.fromkeys([*suite_json["tasks"], *suite_json["errors"]])
    errors = dict(suite_json["errors"])
    for name, result_json in suite_json["tasks"].items():
        task_folder = ResultsFolder(folder.path / Path(result_json["folder"]).name)
        if task_folder.previous_result_file.exists() and not task_folder.result_file.exists():
            errors[name] = "Its search has been changed, and has not ended yet."
        elif task_folder.outline_file.exists():
            tasks[name] = ReportedExperiment(task_folder, result_json)
        else:
            errors[name] = f"Its folder, {task_folder.path.name}, is gone."
    return ReportedSuite(folder.name, suite_json["command"], tasks, errors)


def _parse_result(path: Path, result_json: dict[str, Any]) -> ExperimentResult:
    """Turn the content of a `result.json` into the result class of the command that wrote it."""
    for key, result_class in _RESULT_CLASS_BY_KEY.items():
        if key in result_json:
            return _validate(path, result_class, result_json, advice=_RUN_AGAIN_ADVICE)
    raise InputError(
        f"{path} is not the result of train, tune or ablate.", kind="not_a_result", advice=_RUN_AGAIN_ADVICE
    )


def _read_later_evaluation(folder: ResultsFolder) -> ScenarioTable | None:
    """Read the scenario scores that `steeple evaluate` has left in the folder, if it has."""
    path = folder.scenarios_file
    if not path.exists():
        return None
    return _validate(path, ScenarioTable, _read_json_file(path, dict), advice=_EVALUATE_AGAIN_ADVICE)


def _read_json_file(path: Path, parse: Callable[[Any], Parsed]) -> Parsed:
    """Read a JSON file and parse its content. Any failure of either becomes an `InputError` about the file."""
    try:
        return parse(read_redacted_json(path))
    except InputError:
        raise
    except OSError as error:
        cause = f"{path} cannot be read ({error.strerror})."
        raise InputError(cause, kind="unreadable_result", advice=_RUN_AGAIN_ADVICE) from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{path} is damaged ({type(error).__name__}: {error})."
        raise InputError(cause, kind="damaged_result", advice=_RUN_AGAIN_ADVICE) from None


_cached_adapter = cache(TypeAdapter)


def _validate(path: Path, result_class: type[Parsed], content: dict[str, Any], *, advice: str) -> Parsed:
    """Turn the JSON content of a file into an instance of a dataclass."""
    try:
        return cast(Parsed, _cached_adapter(cast(type, result_class)).validate_python(content))
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        cause = f"{path} is damaged ({field}: {first['msg']})."
        raise InputError(cause, kind="damaged_result", advice=advice) from None
