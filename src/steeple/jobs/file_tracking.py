"""Reporting the user's files that the environment opens during a *job*, one worker's stretch of a training.

Results depend on those files, and the short check of the environment before training cannot meet them all. To see them,
the functions that open files are wrapped. An audit hook would see more, but it is also called for much that an
environment does at every step.
"""

import builtins
import io
import os
import sqlite3
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path, PurePath
from types import FrameType
from typing import Any

from steeple.envs.user_code.file_tracking import (
    NATIVE_DATA_SUFFIXES,
    installed_folders,
    is_library_import,
    is_user_file,
    sqlite_file_path,
)
from steeple.jobs.job import Job, JobResult, OpenedFile
from steeple.jobs.worker import run_job
from steeple.policy.file import sb3_model_paths
from steeple.processes.child_main import send_to_parent

_MAX_REPORTED_FILES = 1000
"""The most files that one worker reports, over all its jobs."""

_FileAccess = tuple[object, bool]
"""A file as it was passed to a function, or None if it is of no interest, and whether it is opened for writing."""


def run_job_tracking_files(job: Job) -> JobResult:
    """Do a job, and send the parent an `OpenedFile` the first time that the user's code reads or writes each file."""
    reporter = _install_reporter(job.code.folder)
    # Auto may imitate a reference, whose files are none of the experiment's until then. A rule's come as modules.
    for path in sb3_model_paths(job.settings["train"].get("demonstrations") or ""):
        reporter.report(str(job.code.folder / path), is_written=False)
    result = run_job(job)
    reporter.report_new_modules()
    return result


class _FileReporter:
    """Reports each of the user's files once. `code_folder` is the folder of the user's code."""

    def __init__(self, code_folder: Path) -> None:
        self._code_folder = code_folder
        self._worker_pid = os.getpid()
        self._seen_accesses: set[tuple[str, bool]] = set()
        self._seen_modules = set(sys.modules)
        self._report_count = 0

    def wrap(self, function: Callable[..., Any], describe_access: Callable[..., _FileAccess]) -> Callable[..., Any]:
        """Return a version of `function` that reports its file. `describe_access` gets the same arguments."""

        @wraps(function)
        def call_and_report(*args: Any, **keywords: Any) -> Any:
            result = function(*args, **keywords)
            file, is_written = describe_access(*args, **keywords)
            if not isinstance(file, str | PurePath) or self._report_count >= _MAX_REPORTED_FILES:
                return result

            access = (str(file), is_written)
            if access not in self._seen_accesses and _is_called_by_user(sys._getframe(1)):
                self._seen_accesses.add(access)
                self.report(str(file), is_written=is_written)
            return result

        return call_and_report

    def report_new_modules(self) -> None:
        """Report the source files of the user's modules that have been imported since the last time."""
        for name in sys.modules.keys() - self._seen_modules:
            self._seen_modules.add(name)
            # Through `__dict__`, since asking a lazy module for an attribute would load it.
            source = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if isinstance(source, str) and source.endswith(".py") and not source.startswith(installed_folders()):
                self.report(source, is_written=False)

    def report(self, name: str, *, is_written: bool) -> None:
        """Report a file, if it is one of the user's."""
        if os.getpid() != self._worker_pid:  # A process that the environment has forked must not use the worker's pipe.
            return
        with suppress(OSError, ValueError):
            path = Path(name).resolve()
            if path.is_file() and is_user_file(str(path), self._code_folder):
                self._report_count += 1
                send_to_parent(OpenedFile(path, is_written))


@cache
def _install_reporter(code_folder: Path) -> _FileReporter:
    """Wrap the functions that open files, once for the life of the worker."""
    reporter = _FileReporter(code_folder)
    builtins.open = io.open = reporter.wrap(io.open, _describe_open)
    sqlite3.connect = sqlite3.dbapi2.connect = reporter.wrap(sqlite3.connect, _describe_sqlite_connect)
    os.fspath = reporter.wrap(os.fspath, _describe_fspath)
    return reporter


def _describe_open(file: object, mode: str = "r", *_: Any, **__: Any) -> _FileAccess:
    """Return the file of a call to `open`, and whether it is opened for writing."""
    is_read = "r" in mode
    if is_read and "+" in mode:  # This mode does not show whether the file will be written.
        return None, False
    return file, not is_read


def _describe_sqlite_connect(database: Any, *_: Any, **__: Any) -> _FileAccess:
    return sqlite_file_path(os.fsdecode(database)), False


def _describe_fspath(path: object) -> _FileAccess:
    """Return a data file that is passed to `os.fspath` as a file that is read.

    Libraries call that on a path before they hand it to native code, whose own opening of the file cannot be seen.
    """
    is_data_file = isinstance(path, str | PurePath) and str(path).endswith(NATIVE_DATA_SUFFIXES)
    return (path if is_data_file else None), False


def _is_called_by_user(frame: FrameType | None) -> bool:
    """Return whether a call comes from the user's code, directly or through libraries.

    Calls through Steeple do not count, nor do those through JAX, which reads and writes its cache.
    """
    if is_library_import(frame):
        return False
    library_locations = (*installed_folders(), "<frozen", "<string>")
    while frame and frame.f_code.co_filename.startswith(library_locations):
        if frame.f_globals.get("__name__", "").startswith(("steeple.", "jax.")):
            return False
        frame = frame.f_back
    return frame is not None
