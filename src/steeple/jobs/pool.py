"""Warm workers: each keeps its imports and compiled code from one job to the next."""

import contextlib
import queue
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from steeple.envs.faults import describe_loss
from steeple.jobs.worker import Job, Outcome, perform
from steeple.processes.child import Child, Event, Lost
from steeple.processes.keeper import STARTUP_SECONDS
from steeple.store.records import Ending, Status, Usage
from steeple.training.diagnostics import LogPoint
from steeple.training.evaluation import Evaluation

News = Usage | LogPoint | Evaluation | Outcome | str
"""Text is a warning."""
_POLL_SECONDS = 0.2


@dataclass
class _Assignment:
    job: Job
    usage: Usage = field(default_factory=Usage)
    silence: float = -STARTUP_SECONDS
    """Seconds without news. A worker that is still importing gets a head start."""


class Pool:
    """Up to `size` workers. One that dies or hangs costs its job and is replaced."""

    def __init__(self, size: int, variables: dict[str, str], timeout: float) -> None:
        self.size, self._variables, self._timeout = size, variables, timeout
        self._inbox: queue.Queue[Event] = queue.Queue()
        self._idle: list[Child] = []
        self._busy: dict[Child, _Assignment] = {}

    @property
    def free(self) -> int:
        return self.size - len(self._busy)

    def submit(self, job: Job) -> None:
        child = self._idle.pop() if self._idle else Child(self._variables, self._inbox)
        self._busy[child] = _Assignment(job)
        child.submit(perform, job)

    def poll(self) -> Iterator[tuple[Job, News]]:
        """Wait briefly for news. Every job's last is an `Outcome`."""
        started, events = time.monotonic(), []
        with contextlib.suppress(queue.Empty):
            events.append(self._inbox.get(timeout=_POLL_SECONDS))
            while True:
                events.append(self._inbox.get_nowait())
        # Capped, so that time for which we ourselves were suspended is not held against the workers.
        waited = min(time.monotonic() - started, 2 * _POLL_SECONDS)
        for assignment in self._busy.values():
            assignment.silence += waited
        for event in events:
            if event.child in self._busy:
                yield self._busy[event.child].job, self._news(event)
            elif event.kind == "ended" and event.child in self._idle:
                self._idle.remove(event.child)
        for child, assignment in list(self._busy.items()):
            if assignment.silence > self._timeout:
                lost = child.abandon(f"made no progress for {self._timeout:g} s (search.timeout) and was stopped")
                yield assignment.job, self._lose(child, "timed_out", lost)

    def close(self) -> None:
        for child in (*self._idle, *self._busy):
            child.close()

    def _news(self, event: Event) -> News:
        assignment = self._busy[event.child]
        if event.kind == "message":
            assignment.silence = 0
            if isinstance(event.value, Usage):
                assignment.usage = event.value
        elif event.kind == "returned":
            del self._busy[event.child]
            self._idle.append(event.child)
        else:
            event.child.close()
            lost = event.value if event.kind == "ended" else Lost(f"failed: {event.value}")
            return self._lose(event.child, "failed", lost)
        news: News = event.value
        return news

    def _lose(self, child: Child, status: Status, lost: Lost) -> Outcome:
        assignment = self._busy.pop(child)
        job, usage = assignment.job, assignment.usage
        subject = f"The worker running {job.settings['env']['id']} with seed {job.seed}, past step {usage.steps:,},"
        return Outcome(Ending(status, describe_loss(subject, lost), usage))
