"""The public functions that train agents: with fixed values, in a search, or in an ablation.

An *experiment* is a YAML file or a dict that names an environment, and may name an algorithm and settings. If it has no
`agent`, *auto* chooses among its *recipes*, each a whole way to train. A search's *winner* is the configuration that it
chose, and a *variant* is one combination of an ablation's changes. A *requirement* is a limit on a metric, such as the
collision rate, that the final policy must be shown to meet. A *suite* is a file of several experiments, its *tasks*.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from steeple.api.session import open_coordinator, save_result
from steeple.common.deadline import command_deadline, current_deadline
from steeple.common.files import StrPath, write_atomically
from steeple.config.auto.plan import DEFAULT_SECONDS
from steeple.config.experiment import Experiment
from steeple.config.load import load_tasks
from steeple.config.parse.source import ExperimentSource, Overrides, SearchedSections, with_override
from steeple.errors import InputError
from steeple.evaluation.ablation.variants import train_variants
from steeple.evaluation.references.comparison import require_playable_references
from steeple.evaluation.references.verdict import FinalResult
from steeple.evaluation.results import AblateResult, SearchComparison, SuiteResult, TrainResult, TuneResult
from steeple.jobs.coordinator import Coordinator
from steeple.report.result_tables import tabulate_effects
from steeple.report.table_formats import TABLE_FORMATS, write_table
from steeple.search.auto.summary import add_first_choice
from steeple.store.folder import ResultsFolder
from steeple.store.resume.folder_lookup import (
    ExperimentLoader,
    InheritedDefaults,
    PlannedCommand,
    place_in_default_folder,
    place_in_folder,
)
from steeple.workflows.suite import choose_results_folder, run_suite
from steeple.workflows.train import train_on_seeds

TaskResult = TypeVar("TaskResult", TrainResult, TuneResult, AblateResult)


def train(
    experiment: ExperimentSource,
    *,
    time: str | None = None,
    out: StrPath | None = None,
    overrides: Overrides = (),
    progress: bool = True,
) -> TrainResult | SuiteResult:
    """Train an agent with the experiment's own values, once for each of `train.seeds`, and score it on test episodes.

    Nothing is searched: a setting that is marked for tuning keeps its default. Without an `agent`, auto chooses the
    algorithm and its settings. Unless you set `train.steps`, it then trains until it stops improving or its time is up.

    Calling this again with the same experiment continues where it stopped, and does not train a finished run again.

    Args:
        experiment: The path of an experiment file, a dict of the same form, or just an environment's id or class.
            In a dict, a class or a function may stand wherever an id does.
        time: How long the whole call may take, as in `"5m"`. It replaces `search.time`. A training that does not
            fit is ended early, and calling this again takes it further. Without it, auto takes up to ten minutes.
        out: The folder for the results. By default it is one under `runs/`.
        overrides: Settings that replace the file's, by dotted key, as in `{"agent.gamma": 0.98}` or
            `["agent.gamma=0.98"]`.
        progress: Whether to show progress and warnings on standard error. The result has the warnings either way.

    Returns:
        The verdict, the score with its interval, the best seed's policy file, its comparison with references such as
            random actions, and each run. If only some seeds failed, their runs say why. An experiment with a `tasks`
            section is a suite, and gives a `SuiteResult` with one of these for each task.

    Raises:
        InputError: The experiment cannot be run as it is. Nothing has been trained.
        RunFailed: No seed finished. The error's `result` says why for each. A suite raises this after its last task, if
            any task has failed.
        NotMet: A requirement under `require` is missed or unproven. This is a subclass of `RunFailed`, and its `result`
            has the evidence.

    Example:
        ```python
        result = steeple.train({"env": "CartPole-v1", "agent": "ppo", "train": {"steps": "50k", "seeds": 3}})
        print(result.score)
        policy = steeple.load_policy(result.policy)
        ```
    """
    load = partial(load_tasks, experiment, with_override(overrides, "search.time", time))
    with command_deadline().in_force():
        return _run_command("train", load(), load, out, partial(_train_task, show_progress=progress))


def tune(
    experiment: ExperimentSource,
    *,
    time: str | None = None,
    only: SearchedSections | None = None,
    out: StrPath | None = None,
    overrides: Overrides = (),
    progress: bool = True,
) -> TuneResult | SuiteResult:
    """Search for a good agent, test it on episodes that took no part in the search, and say how good it is.

    Without an `agent`, auto races several ways to train, and searches any marked settings together with them. With a
    named algorithm, the marked settings are searched, or the algorithm's usual ones if none is marked.

    The winner and your own values are then trained again on new seeds, and the final policy is the winner's unless your
    own values prove better. If there is no time for that, the search's best policy is tested, and `single_policy` is
    true. The policy is saved with a `best.yaml` that trains it again, and with an HTML report. Calling this again with
    the same experiment continues where it stopped.

    Args:
        experiment: The path of an experiment file, a dict of the same form, or just an environment's id or class.
        time: How long the whole call may take, as in `"5m"`. It replaces `search.time`. Calling this again gives
            the same search that much more. Without it, auto takes up to ten minutes.
        only: The sections to search, of `env`, `agent` and `policy`, as in `"agent,env"`. It replaces `search.only`.
        out: The folder for the results. By default it is one under `runs/`.
        overrides: Settings that replace the file's, by dotted key, as in `{"search.budget": 40}`.
        progress: Whether to show progress and warnings on standard error. The result has the warnings either way.

    Returns:
        The verdict, the winner's values and score, the final policy file, its comparison with references such as random
            actions, and each trial. For a suite it is a `SuiteResult`, with one of these for each task.

    Raises:
        InputError: The experiment cannot be run as it is. Nothing has been trained.
        RunFailed: Every trial failed, or the winner failed on every confirmation seed. The error's `result` says why.
        NotMet: No policy is shown to meet what `require` asks. The error's `result` has the evidence.

    Example:
        ```python
        result = steeple.tune("CartPole-v1", time="1m")
        print(result.verdict)
        policy = steeple.load_policy(result.policy)
        ```
    """
    load = partial(load_tasks, experiment, with_override(overrides, "search.time", time), searching=True, only=only)
    with command_deadline().in_force():
        return _run_command("tune", load(), load, out, partial(_tune_task, show_progress=progress))


def ablate(
    experiment: ExperimentSource, *, out: StrPath | None = None, overrides: Overrides = (), progress: bool = True
) -> AblateResult | SuiteResult:
    """Measure what each change in the experiment's `ablate` section does to the score.

    Your own values and each variant are trained on the same seeds, and compared seed by seed. The folder also gets the
    table of effects as CSV, Markdown and LaTeX.

    Args:
        experiment: The path of an experiment file that has an `ablate` section, or a dict of the same form.
        out: The folder for the results. By default it is one under `runs/`.
        overrides: Settings that replace the file's, by dotted key, as in `{"ablate.seeds": 10}`.
        progress: Whether to show progress and warnings on standard error. The result has the warnings either way.

    Returns:
        Each variant's score, each change's effect with its interval, and a verdict. For a suite it is a `SuiteResult`,
            with one of these for each task.

    Raises:
        InputError: The experiment cannot be run as it is, or has nothing to ablate.
        RunFailed: Too few runs finished for any effect to be measured. The error's `result` says why.

    Example:
        ```python
        experiment = {"env": "CartPole-v1", "agent": "ppo", "ablate": {"changes": {"agent.gamma": 0.9}}}
        result = steeple.ablate(experiment)
        print(result.verdict)
        ```
    """
    load = partial(load_tasks, experiment, overrides, ablating=True)
    tasks = load()
    if not all(task.variants for task in tasks):
        raise InputError(
            "There is nothing to ablate.",
            kind="nothing_to_ablate",
            advice="Add a section such as `ablate: {changes: {agent.gamma: 0.9}}`.",
        )
    return _run_command("ablate", tasks, load, out, partial(_ablate_task, show_progress=progress))


def tune_each(
    experiment: ExperimentSource,
    only: Sequence[SearchedSections] = (),
    *,
    methods: Sequence[str] = (),
    time: str | None = None,
    out: StrPath | None = None,
    overrides: Overrides = (),
    progress: bool = True,
) -> SearchComparison:
    """Tune one experiment several times, over different sections or with different methods, and compare the winners.

    Each search has the whole budget, and a folder of its own. Pass several values for either `only` or `methods`.

    Args:
        experiment: The path of an experiment file, or a dict of the same form.
        only: The sections that each search covers, as in `["all", "agent,env", "policy"]`.
        methods: The search algorithm of each, as in `["tpe", "race"]`.
        time: How long the whole call may take, as in `"5m"`. It replaces `search.time`. The searches share it equally.
        out: The folder that holds the searches' folders. By default it is one under `runs/`.
        overrides: Settings that replace the file's in every search, by dotted key.
        progress: Whether to show progress and warnings on standard error.

    Returns:
        The result of each search, the differences between their winners, and a verdict.

    Raises:
        InputError: The experiment cannot be run as it is, or there are not several searches to compare.
        RunFailed: No search has given a policy that meets the requirements. The error is that of the first search, and
            may be a `NotMet`.

    Example:
        ```python
        comparison = steeple.tune_each("experiment.yaml", methods=["tpe", "race"])
        print(comparison.verdict)
        ```
    """
    # These import Plotly and Optuna, which `train` does not need to wait for.
    from steeple.report.html.pages import render_search_comparison
    from steeple.search.multi_search import compare_searches, load_searches

    deadline = command_deadline()
    load = partial(load_searches, experiment, only, methods, with_override(overrides, "search.time", time), out)
    with deadline.in_force():
        searches, proposed_folder = load()
        require_playable_references(list(searches.values())[:1])

    def search_folders(parent: Path) -> list[Path]:
        return [parent / f"{parent.name}-{name}" for name in searches]

    def load_with_defaults(defaults: Sequence[InheritedDefaults]) -> list[Experiment]:
        reloaded_searches, _ = load(defaults=defaults)
        return list(reloaded_searches.values())

    plan = PlannedCommand("tune", list(searches.values()), search_folders, load_with_defaults, may_change_search=False)
    choose_folder = place_in_default_folder if out is None else place_in_folder
    with deadline.in_force():
        folder, experiments = choose_folder(plan, proposed_folder)

    results: dict[str, TuneResult] = {}
    for name, search, search_folder in zip(searches, experiments, search_folders(folder), strict=True):
        # Without its origin, the web page does not offer to resume one search, which would not resume the others.
        with deadline.share(len(searches) - len(results)).in_force():
            results[name] = _tune_task(replace(search, origin=None), search_folder, show_progress=progress)

    settings = experiments[0].settings
    comparison = compare_searches(results, settings.goal, folder)
    write_atomically(comparison.report, render_search_comparison(comparison, settings))
    write_atomically(folder / "comparison.json", json.dumps(comparison.to_dict(), indent=1))

    if not any(result.score and not result.unmet for result in results.values()):
        first_result = next(iter(results.values()))
        first_result.raise_if_failed()
    return comparison


def _run_command(
    command: str,
    tasks: list[Experiment],
    load: ExperimentLoader,
    out: StrPath | None,
    run_task: Callable[[Experiment, Path], TaskResult],
) -> TaskResult | SuiteResult:
    """Run a command on one experiment or on each task of a suite, and raise an error if its result is a failure.

    `tasks` is what `load` has returned. `load` is called again if the folder continues work that had other defaults.
    """

    def run_and_verify(task: Experiment, task_folder: Path) -> TaskResult:
        result = run_task(task, task_folder)
        result.raise_if_failed()
        return result

    if command != "ablate":
        require_playable_references(tasks)
    folder, tasks = choose_results_folder(command, tasks, load, out)
    is_suite = bool(tasks[0].task)
    if not is_suite:
        return run_and_verify(tasks[0], folder)

    suite_folder = ResultsFolder(folder)
    outcome = run_suite(tasks, command, suite_folder.path, run_and_verify)
    outcome = outcome._replace(result=save_result(outcome.result, suite_folder))
    outcome.raise_if_failed()
    return outcome.result


def _train_task(experiment: Experiment, folder: Path, *, show_progress: bool) -> TrainResult:
    """Train one experiment on each of its seeds, and save the result in `folder`."""
    return _run_task("train", train_on_seeds, experiment, folder, show_progress=show_progress)


def _tune_task(experiment: Experiment, folder: Path, *, show_progress: bool) -> TuneResult:
    """Search one experiment's settings, retrain the winner on new seeds, and save the result in `folder`."""
    from steeple.search.tuning import search_and_confirm  # Importing Optuna takes half a second, which `train` skips.

    return _run_task("tune", search_and_confirm, experiment, folder, show_progress=show_progress)


def _run_task(
    command: str,
    work: Callable[[Coordinator], FinalResult],
    experiment: Experiment,
    folder: Path,
    *,
    show_progress: bool,
) -> FinalResult:
    """Do the `work` of `train` or `tune` on one experiment, and save its result in `folder`."""
    if experiment.auto and experiment.auto.sets_own_time:
        current_deadline().apply_default(DEFAULT_SECONDS)
    with open_coordinator(experiment, command, folder, show_progress=show_progress) as coordinator:
        result = work(coordinator)
        if experiment.auto and not experiment.is_adaptive:
            result = add_first_choice(result, experiment.auto)
        return save_result(result, coordinator.folder)


def _ablate_task(experiment: Experiment, folder: Path, *, show_progress: bool) -> AblateResult:
    """Train each variant of one experiment, and save the result and the table of effects in `folder`."""
    with open_coordinator(experiment, "ablate", folder, show_progress=show_progress) as coordinator:
        if experiment.settings.search.time:
            coordinator.warn(["search.time does not limit ablate, which must train every variant for the same steps."])
        result = train_variants(coordinator)
        effects_table = tabulate_effects(result)
        for suffix in TABLE_FORMATS:
            write_table(effects_table, coordinator.folder.path / f"effects{suffix}")
        return save_result(result, coordinator.folder)
