"""Preparing, training and tuning."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from steeple.files import write
from steeple.jobs.coordinator import Coordinator
from steeple.jobs.watcher import Watcher
from steeple.report.progress import Display
from steeple.spec.experiment import Experiment
from steeple.spec.load import load_experiment
from steeple.spec.source import Overrides, Sections, Source
from steeple.studies.check import check_experiment
from steeple.studies.importing import import_experiment
from steeple.studies.results import CheckResult, ImportResult, SearchComparison, TrainResult, TuneResult, WatchResult
from steeple.studies.starter import write_starter
from steeple.studies.train import train_seeds
from steeple.studies.watch import watch_policy

Place = str | os.PathLike[str]


def init(env: str, *, out: Place = "experiment.yaml") -> Path:
    """Write a starter experiment file for an environment, and return its path."""
    return write_starter(env, Path(out))


def import_file(
    file: Place, *, env: str | None = None, algorithm: str | None = None, out: Place = "experiment.yaml"
) -> ImportResult:
    """Write the experiment file for an AgentForge file, or for the entry of `env` in an RL Baselines3 Zoo file.

    A Zoo file's `algorithm` is by default its name, as in `ppo.yml`.
    """
    return import_experiment(Path(file).expanduser(), env, algorithm, Path(out))


def watch(
    policy: Place,
    *,
    env: Place | None = None,
    out: Place = "video.mp4",
    episodes: int = 3,
    seed: int | None = None,
    sampled: bool = False,
) -> WatchResult:
    """Film a policy file, or `sb3:model.zip`, as MP4 or GIF.

    Args:
        env: An environment's id, or an experiment file. By default, what the policy was scored on.
        seed: Of the first episode. By default they are the policy's first test episodes.
        sampled: Whether to sample actions as in training.
    """
    return watch_policy(os.fspath(policy), os.fspath(env) if env else None, Path(out), episodes, seed, sampled)


def check(experiment: Source, *, overrides: Overrides = ()) -> CheckResult:
    """Test an experiment and its environment, and estimate time and memory. Arguments are as in `train`."""
    return check_experiment(load_experiment(experiment, overrides))


def train(
    experiment: Source, *, out: Place | None = None, overrides: Overrides = (), progress: bool = True
) -> TrainResult:
    """Train with the experiment's own values, once for each of `train.seeds`.

    Args:
        experiment: The path of a file, a dict of the same form, or just an environment's class.
            In a dict, a class or function may stand wherever an id does.
        out: The folder for results. One that holds this experiment is continued.
        overrides: Values by dotted key, as in `{"agent.gamma": 0.98}`.
        progress: Whether to show progress and warnings on standard error.

    Raises:
        InputError: The experiment cannot be run as it is. Nothing has been trained.
        RunFailed: No seed finished. Its `result` says why for each.
        NotMet: A kind of `RunFailed`: the result misses what `require` asks.
    """
    with _working_on(load_experiment(experiment, overrides), "train", out, progress) as coordinator:
        return train_seeds(coordinator)


def tune(
    experiment: Source,
    *,
    only: Sections | None = None,
    out: Place | None = None,
    overrides: Overrides = (),
    progress: bool = True,
) -> TuneResult:
    """Search for better values, confirm the winner on unseen seeds, and write the report.

    `only` names the sections to search, as in `"agent,env"`. The rest is as in `train`. `RunFailed` means that
    every trial failed, or that the winner failed on every unseen seed.
    """
    result = _tune(load_experiment(experiment, overrides, searching=True, only=only), out, progress)
    result.raise_failure()
    return result


def tune_each(
    experiment: Source,
    searches: Sequence[Sections] = (),
    *,
    methods: Sequence[str] = (),
    out: Place | None = None,
    overrides: Overrides = (),
    progress: bool = True,
) -> SearchComparison:
    """Tune once for each `only` in `searches`, as in `["all", "agent,env", "policy"]`, and compare the winners.

    Or once for each of `methods`, as in `["tpe", "race"]`. Each has the whole budget, and a folder within `out`.
    Errors are raised only if no search has a result.
    """
    from steeple.report.page import render_comparison
    from steeple.search.sections import compare_searches, load_each

    experiments, folder = load_each(experiment, searches, methods, overrides, out)
    results = {name: _tune(each, folder / f"{folder.name}-{name}", progress) for name, each in experiments.items()}
    settings = next(iter(experiments.values())).settings
    comparison = compare_searches(results, settings.goal, folder)
    write(comparison.report, render_comparison(comparison, settings))
    write(folder / "comparison.json", json.dumps(comparison.to_dict(), indent=1))
    if not any(result.score and not result.unmet for result in results.values()):
        next(iter(results.values())).raise_failure()
    return comparison


def _tune(experiment: Experiment, out: Place | None, progress: bool) -> TuneResult:
    from steeple.report.page import render_report  # With Optuna, half a second that `train` can skip.
    from steeple.search.tune import search_and_confirm

    with _working_on(experiment, "tune", out, progress) as coordinator:
        folder = coordinator.folder
        result = replace(search_and_confirm(coordinator), report=folder.report)
        write(folder.report, render_report(result, experiment, coordinator.trials, coordinator.archive.provenance))
        write(folder.result, json.dumps(result.to_dict(), indent=1))
    return result


@contextmanager
def _working_on(experiment: Experiment, command: str, out: Place | None, progress: bool) -> Iterator[Coordinator]:
    with (
        Display() if progress else nullcontext(Watcher()) as watcher,
        Coordinator(experiment, command, out, watcher) as coordinator,
    ):
        yield coordinator
