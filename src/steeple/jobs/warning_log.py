"""Collecting a command's warnings, so that the user sees each once and is not flooded by those of many runs.

A *command* is one call of `steeple train`, `tune` or the like, and a *run* is one of its trainings. The `listener` is
whatever shows the warnings, such as the terminal's display.
"""

from steeple.jobs.job import JobWarning
from steeple.jobs.progress import ProgressListener
from steeple.store.records import RunPurpose
from steeple.training.run_warnings import APPROXIMATE_RESUME

MAX_RUN_WARNINGS = 10
"""How many of the runs' own warnings one command shows. The runs' records have them all."""


class WarningLog:
    """The warnings of one command, in the order in which they were passed to the `listener`."""

    def __init__(self, listener: ProgressListener) -> None:
        self.messages: list[str] = []
        self._listener = listener
        self._run_warning_keys: set[str] = set()

    def add(self, text: str) -> None:
        """Add a warning and show it, unless it is there already."""
        if text not in self.messages:
            self.messages.append(text)
            self._listener.on_warning(text)

    def add_from_run(self, warning: JobWarning, purpose: RunPurpose) -> None:
        """Add a run's warning if it is among the first few.

        Only one of each kind is added from a search's runs, and from a run that warns anew each time it resumes.
        """
        is_repetitive = purpose == "search" or warning.kind == APPROXIMATE_RESUME
        key = warning.kind if is_repetitive else warning.text
        if key not in self._run_warning_keys and len(self._run_warning_keys) < MAX_RUN_WARNINGS:
            self._run_warning_keys.add(key)
            self.add(warning.text)
