"""Doing the same to every task of a suite, each in a folder of its own."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from steeple.errors import InputError, Interrupted, NotMet, RunFailed
from steeple.spec.experiment import Experiment
from steeple.store.folder import Folder, default_folder
from steeple.store.identity import identity
from steeple.studies.evidence import SuiteResult


def suite_folder(tasks: Sequence[Experiment], command: str, out: str | os.PathLike[str] | None) -> Path:
    if out is None:
        whole = {f"task {each.task}": identity(each, command).chosen for each in tasks}
        out = default_folder(tasks[0].name, command, whole)
    folder = Folder(Path(out))
    if folder.is_ours():
        raise InputError(f"{folder.path} holds a single experiment, and this is a suite. Pass another folder to --out.")
    taken = [each.name for each in (folder.result, folder.report) if each.exists()]
    if taken and not any(Folder(each).is_ours() for each in folder.path.glob("*")):
        raise InputError(f"{folder.path} already has {taken[0]}, which would be overwritten. Pass another to --out.")
    return folder.path


def task_folder(suite: Path, task: Experiment) -> Path:
    """A database elsewhere knows an experiment by its folder's name, so that must not be the task's alone."""
    return suite / (f"{suite.name}-{task.task}" if task.storage else str(task.task))


def work_through(
    tasks: Sequence[Experiment], command: str, folder: Path, work: Callable[[Experiment, Path], Any]
) -> tuple[SuiteResult, type[RunFailed] | None]:
    """A task without a result stops no other. Also returns the kind of error to raise, once the result is written."""
    result, failures = SuiteResult(command, {}, {}, folder), set[type[RunFailed]]()
    for task in tasks:
        name = str(task.task)
        try:
            result.tasks[name] = work(task, task_folder(folder, task))
        except RunFailed as error:
            result.tasks[name], result.errors[name] = error.result, str(error)
            failures.add(type(error))
        except Interrupted as stop:
            result.tasks[name] = stop.result
            raise Interrupted(result) from None
    return result, RunFailed if RunFailed in failures else NotMet if failures else None
