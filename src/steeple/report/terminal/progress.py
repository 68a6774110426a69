"""Progress on standard error while a command runs: a live display on a terminal, and plain lines anywhere else.

A *run* is one training from one seed. Work is counted in whole *trainings*, so a run that is halfway counts as 0.5.
Under a time limit it is counted in time. An *adaptive* command is one in which `agent: auto` decides as it goes how
long each run trains.
"""

import time
from collections.abc import Iterable, Sequence
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from steeple.common.deadline import current_deadline
from steeple.common.formatting import format_duration, format_number
from steeple.envs.faults import summarize_error
from steeple.jobs.progress import ActiveRun, ProgressListener
from steeple.report.phrases import known_length, label_run
from steeple.store.records import RunRecord

_LIVE_INTERVAL_SECONDS = 0.1
_PLAIN_INTERVAL_SECONDS = 10.0
_MAX_BARS = 12
_BAR_WIDTH = 20


class ProgressDisplay(ProgressListener):
    """A listener that shows the work as it goes on. Use it in a `with` block.

    Everything is printed as `Text`, so that rich never takes a user's words for its markup. `sign` is 1 if
    higher scores are better, and -1 if lower ones are.
    """

    def __init__(
        self, console: Console | None = None, *, sign: int = 1, is_adaptive: bool = False, seeks_front: bool = False
    ) -> None:
        self._sign = sign
        self._is_adaptive = is_adaptive
        self._seeks_front = seeks_front
        self._deadline = current_deadline()
        self._best_score: float | None = None
        self._console = console or Console(stderr=True, force_jupyter=False, soft_wrap=True)
        self._live = Live(console=self._console, transient=True, auto_refresh=False, redirect_stdout=False)
        self._is_live = self._console.is_interactive and self._console.file.isatty()
        self._start_time = time.monotonic()
        self._last_shown_time = self._start_time

    def __enter__(self) -> Self:
        if self._is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def on_message(self, text: str) -> None:
        """Print a line that stays on the screen."""
        self._console.print(Text(text))

    def on_warning(self, text: str) -> None:
        """Print a warning that stays on the screen."""
        self._console.print(Text.assemble(("Warning: ", "yellow"), text))

    def on_run_end(self, run: RunRecord) -> None:
        """Print a line for a run that finished or failed, but not for one that was only stopped early."""
        self._note_scores(point.score for point in run.curve)
        label = label_run(run, is_adaptive=self._is_adaptive, seeks_front=self._seeks_front)
        if run.status == "finished" and run.purpose == "final":
            # One of these policies is about to be chosen, and their test scores must take no part in that.
            self._console.print(Text(f"{label}: validation {format_number(run.validation_score)}", "dim"))
        elif run.status == "finished":
            if run.test:
                score = f"test score {format_number(run.test.score)}"
            else:
                score = f"validation {format_number(run.validation_score)}"
            seconds = sum(run.ending.usage.phase_seconds.values())
            self._console.print(Text(f"{label}: {score} in {format_duration(seconds)}", "dim"))
        elif run.failed:
            self._console.print(Text.assemble((f"{label}: {run.status}. ", "red"), summarize_error(run.ending.reason)))

    def on_progress(self, done: float, planned: float, left: float | None, active: Sequence[ActiveRun]) -> None:
        """Show the progress if that is due. `done` and `planned` are in trainings, and `left` is in seconds."""
        self._note_scores(run.score for run in active if run.score is not None)
        now = time.monotonic()
        interval = _LIVE_INTERVAL_SECONDS if self._is_live else _PLAIN_INTERVAL_SECONDS
        if now - self._last_shown_time < interval:
            return
        self._last_shown_time = now

        limit = self._deadline.limit
        if limit is None:
            elapsed = format_duration(now - self._start_time)
            status = f"{done / (planned or 1):.0%} of {max(planned, 1):.0f} training(s), {elapsed} so far"
        else:
            status = f"{format_duration(self._deadline.elapsed())} of at most {format_duration(limit)}"
        if left is not None and not (self._is_adaptive or self._seeks_front):
            status += f", about {format_duration(left)} left"
        if (
            limit is not None and self._best_score is not None and not self._seeks_front
        ):  # Its trials have no common score.
            status += f", best validation score so far {format_number(self._best_score)}"

        if self._is_live:
            bars = _progress_bars(active, is_adaptive=self._is_adaptive, seeks_front=self._seeks_front)
            self._live.update(Group(Text(), bars, Text(status, "bold")), refresh=True)
        else:
            self.on_message(status)

    def _note_scores(self, scores: Iterable[float]) -> None:
        earlier = [] if self._best_score is None else [self._best_score]
        self._best_score = max([*earlier, *scores], key=lambda score: self._sign * score, default=None)


def _progress_bars(active: Sequence[ActiveRun], *, is_adaptive: bool, seeks_front: bool) -> Table:
    """Return a row for each of the first runs that are training: its label, a bar, its steps and its score."""
    grid = Table.grid(padding=(0, 2))
    for run in active[:_MAX_BARS]:
        length = known_length(run, is_adaptive=is_adaptive)
        bar = ProgressBar(length, run.steps, width=_BAR_WIDTH) if length else ""
        score = "" if run.score is None else f"validation {format_number(run.score)}"
        label = label_run(run, is_adaptive=is_adaptive, seeks_front=seeks_front)
        grid.add_row(Text(label), bar, f"{run.steps:,} steps", score)
    return grid
