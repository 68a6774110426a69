"""The public functions. The commands are these, with their results printed."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from steeple.errors import RunFailed
from steeple.files import write
from steeple.jobs.coordinator import Coordinator
from steeple.jobs.watcher import Watcher
from steeple.report.progress import Display
from steeple.spec.load import load_experiment
from steeple.spec.source import Overrides, Source
from steeple.studies.check import check_experiment
from steeple.studies.results import CheckResult, TrainResult, TuneResult
from steeple.studies.starter import write_starter
from steeple.studies.train import train_seeds

Place = str | os.PathLike[str]


def init(env: str, *, out: Place = "experiment.yaml") -> Path:
    """Write a starter experiment file for an environment, and return its path."""
    return write_starter(env, Path(out))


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
    """
    with _working_on(experiment, "train", out, overrides, progress) as coordinator:
        return train_seeds(coordinator)


def tune(
    experiment: Source, *, out: Place | None = None, overrides: Overrides = (), progress: bool = True
) -> TuneResult:
    """Search for better values, confirm the winner on unseen seeds, and write the report.

    Arguments and errors are as in `train`. `RunFailed` means that every trial failed, or that the winner
    failed on every unseen seed.
    """
    from steeple.report.page import render_report  # With Optuna, half a second that `train` can skip.
    from steeple.search.tune import search_and_confirm

    with _working_on(experiment, "tune", out, overrides, progress) as coordinator:
        folder = coordinator.folder
        result = replace(search_and_confirm(coordinator), report=folder.report)
        write(
            folder.report,
            render_report(result, coordinator.experiment, coordinator.trials, coordinator.provenance),
        )
        write(folder.result, json.dumps(result.to_dict(), indent=1))
    if result.runs and not result.score:
        raise RunFailed(f"{result.verdict} {result.runs[0].error}", result)
    if not result.runs:
        raise RunFailed(
            f"All {len(result.trials)} trials failed, so the search stopped. {result.trials[0].error}", result
        )
    return result


@contextmanager
def _working_on(
    source: Source, command: str, out: Place | None, overrides: Overrides, progress: bool
) -> Iterator[Coordinator]:
    experiment = load_experiment(source, overrides, searching=command == "tune")
    with (
        Display() if progress else nullcontext(Watcher()) as watcher,
        Coordinator(experiment, command, out, watcher) as coordinator,
    ):
        yield coordinator
