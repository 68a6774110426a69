"""What the public functions that train have in common: opening a folder of results, and writing the result to it."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import TypeVar

from steeple.common.files import StrPath, write_atomically
from steeple.config.experiment import Experiment
from steeple.evaluation.results import AblateResult, SuiteResult, TrainResult, TuneResult
from steeple.jobs.coordinator import Coordinator
from steeple.jobs.progress import ProgressListener
from steeple.report.progress_file import ProgressFile
from steeple.report.terminal.progress import ProgressDisplay
from steeple.store.folder import ResultsFolder

StoredResult = TypeVar("StoredResult", TrainResult, TuneResult, AblateResult, SuiteResult)


@contextmanager
def open_coordinator(
    experiment: Experiment, command: str, out: StrPath | None, *, show_progress: bool
) -> Iterator[Coordinator]:
    """Yield the coordinator, which schedules the trainings on worker processes and records them in the folder `out`.

    `command` is `train`, `tune`, `ablate` or `reproduce`. Progress is always written to the folder, where `steeple ui`
    reads it. With `show_progress` it also goes to standard error.
    """
    display: AbstractContextManager[ProgressListener] = nullcontext(ProgressListener())
    if show_progress:
        settings = experiment.settings
        seeks_front = command == "tune" and settings.evaluate.has_several_objectives
        display = ProgressDisplay(sign=settings.goal.sign, is_adaptive=experiment.is_adaptive, seeks_front=seeks_front)
    with display as listener:
        progress_file = ProgressFile(listener)
        with Coordinator(experiment, command, out, progress_file) as coordinator:
            try:
                progress_file.open(coordinator, command)
                if experiment.folder_note:
                    listener.on_message(experiment.folder_note)
                yield coordinator
            except BaseException as error:
                coordinator.stop()
                progress_file.close(error)
                raise
            progress_file.close(None)


def save_result(result: StoredResult, folder: ResultsFolder) -> StoredResult:
    """Write `result.json` and the HTML report to the folder, and return the result with the report's path.

    Outdated files are removed: a video of another policy and, if the result has changed, the scores under other
    conditions (scenarios) that `steeple evaluate` has stored.
    """
    from steeple.report.html.pages import write_report_page  # This imports Plotly, which can wait until now.

    if isinstance(result, TrainResult | TuneResult):
        folder.drop_outdated_videos(result.policy)

    result = replace(result, report=folder.report_file)
    text = json.dumps(result.to_dict(), indent=1)
    is_unchanged = folder.result_file.exists() and folder.result_file.read_bytes() == text.encode()
    if not is_unchanged:
        folder.scenarios_file.unlink(missing_ok=True)

    write_atomically(folder.result_file, text)
    write_report_page(folder.path)
    return result
