"""Advancing a run from its latest checkpoint, and leaving checkpoints on the way."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from steeple.training import checkpoint
from steeple.training.diagnostics import LogPoint
from steeple.training.evaluation import Evaluation
from steeple.training.loop import Run

_WORK_PER_SAVE = 10
"""However large a checkpoint grows, training goes on for this many times as long as the last took to write."""


def advance(
    run: Run, until: int, folder: Path, *, keep: bool, saved: Callable[[Path], None] | None = None
) -> Iterator[LogPoint | Evaluation]:
    """Train to the first update at or past `until`, yielding the run's whole history from its first step.

    Schedules span all of `train.steps` regardless. With `keep`, there is a checkpoint of the last step too.
    `saved` is told of each.
    """
    run.start(checkpoint.load_latest(folder, run.remarks.warn), until)
    yield from list(run.history)
    interval, end = run.settings.train.checkpoint_seconds, run.until
    due = time.monotonic() + interval
    first = run.steps
    while (before := run.steps) < end:
        yield from run.iterate()
        if before == first:
            with run.timing("saving"):
                checkpoint.rehearse(run.state())
        started = time.monotonic()
        if (keep if run.steps >= end else started >= due) and run.ready_to_save():
            with run.timing("saving"):
                path = checkpoint.save(folder, run.steps, run.state())
                if saved:
                    saved(path)
            due = time.monotonic() + max(interval, _WORK_PER_SAVE * (time.monotonic() - started))
