"""A Python process that calls functions for its parent, and that cannot outlive the parent.

This does not use `multiprocessing`, which would import the user's main script again in every child and so need a
`__main__` guard. Requests travel on the child's standard input, which nobody else can write to.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeVar, cast

import psutil

from steeple.common.deadline import current_deadline
from steeple.errors import InputError, SteepleError
from steeple.processes import child_main, forkserver
from steeple.processes.jax_variables import jax_variables
from steeple.processes.output import OutputForwarder

T = TypeVar("T")

PROCESS_KILLED = "process_killed"
"""The kind of error for a process that a person, a scheduler or the system may have ended with a signal."""

_SIGNALS_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
_CHILD_VARIABLE = "STEEPLE_CHILD"
_STACK_DUMP_SECONDS = 0.2


def is_child_process() -> bool:
    """Return whether this process is a `ChildProcess` of another, or a descendant of one."""
    return _CHILD_VARIABLE in os.environ


class ProcessLost(SteepleError):
    """A child process died or had to be killed.

    The message is the predicate of a sentence, such as "exited with status 1", so that the caller can name the
    process. `stack` is where the child was, outermost call first, if it could still say.
    """

    def __init__(self, cause: str, stack: Sequence[traceback.FrameSummary] = (), *, kind: str = "process_lost") -> None:
        super().__init__(cause, kind=kind)
        self.stack = stack


class ChildHandle(Protocol):
    """What a pool of workers needs of a child, whether that is on this machine or on another."""

    def submit(self, function: Callable[..., Any], *args: Any) -> None:
        """Start `function(*args)` in the child. The outcome arrives as a `ChildEvent`."""

    def abandon(self, why: str) -> ProcessLost:
        """Kill a stuck child, and return an error with `why` as its message and the child's stack."""

    def close(self) -> None:
        """Kill the child and everything that it started."""


@dataclass(frozen=True)
class ChildEvent:
    """Something that happened in a child, as it arrives in the parent's inbox.

    By `kind`, the `value` is:

    - `message`: what the running function passed to `send_to_parent`.
    - `returned`, `raised`: the function's result or exception.
    - `ended`: a `ProcessLost` that says how the process ended.

    A child on another machine has three more kinds:

    - `ready`: None. The cluster has placed the child.
    - `disconnected`: a `ProcessLost`. Its machine no longer answers.
    - `unusable`: the error that says why its machine cannot be used.
    """

    child: ChildHandle
    kind: Literal["message", "returned", "raised", "ended", "ready", "disconnected", "unusable"]
    value: Any


def take_events(inbox: "queue.Queue[ChildEvent]", timeout: float) -> list[ChildEvent]:
    """Wait up to `timeout` seconds for an event, and return all that are in the inbox by then."""
    events = []
    with contextlib.suppress(queue.Empty):
        events.append(inbox.get(timeout=timeout))
        while True:
            events.append(inbox.get_nowait())
    return events


class _Lifeline(NamedTuple):
    """A pipe that nothing is written to. Linux kills the child when the parent's end closes."""

    child_end: int
    parent_end: int


class ChildProcess:
    """A Python process, leading a process group of its own, that calls one function at a time for its parent.

    Args:
        variables: Environment variables, on top of the parent's.
        inbox: The queue for its `ChildEvent`s. Several children may share one.
        nested: Whether the parent may itself be a child. Otherwise that is refused, since it means that the user's
            code starts Steeple again when it is imported.
        imports: Modules that the child will need. On Linux they are imported once, in a forkserver, for all children
            that name them.
    """

    def __init__(
        self,
        variables: Mapping[str, str],
        inbox: "queue.Queue[ChildEvent] | None" = None,
        *,
        nested: bool = False,
        imports: Sequence[str] = (),
    ) -> None:
        if is_child_process() and not nested:
            raise InputError(
                "The environment's file starts Steeple when it is imported.",
                kind="started_on_import",
                advice='Put that call under `if __name__ == "__main__":`, '
                "or pass the class itself instead of its file.",
            )
        self.inbox: queue.Queue[ChildEvent] = queue.Queue() if inbox is None else inbox
        self._output = OutputForwarder()
        self._lifeline = _Lifeline(*os.pipe()) if sys.platform == "linux" else None
        all_variables = {**os.environ, **jax_variables(), **variables, _CHILD_VARIABLE: "1"}
        self._process = _start(all_variables, imports, self._lifeline)
        self.pid = self._process.pid
        self._monitor = threading.Thread(target=self._monitor_until_end, daemon=True)
        self._monitor.start()

    def submit(self, function: Callable[..., Any], *args: Any) -> None:
        """Start `function(*args)` in the child. The function must be importable."""
        self.submit_pickled(pickle.dumps((function, args)))

    def submit_pickled(self, request: bytes) -> None:
        """Start a call that is already pickled, as the pair `(function, args)`."""
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # A dead child is reported by its "ended" event.
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()

    def call(self, function: Callable[..., T], *args: Any, timeout: float) -> T:
        """Return or raise what `function(*args)` does in the child.

        Raises `ProcessLost` if the child dies or takes longer than `timeout` seconds, and `OutOfTime` if the command's
        time limit runs out first.
        """
        self.submit(function, *args)
        event = self.next_event(timeout, f"gave no answer in {timeout:g} s")
        if event.kind != "returned":
            raise event.value
        return cast(T, event.value)

    def next_event(self, timeout: float, timeout_reason: str) -> ChildEvent:
        """Wait for the child's next event.

        The child is killed after `timeout` seconds, with a `ProcessLost` that gives the reason, or at the cutoff of the
        command's deadline, with `OutOfTime`.
        """
        deadline = current_deadline()
        seconds_to_cutoff = deadline.seconds_to_cutoff()
        if seconds_to_cutoff:
            with contextlib.suppress(queue.Empty):
                return self.inbox.get(timeout=min(timeout, seconds_to_cutoff))
        if timeout < seconds_to_cutoff:
            raise self.abandon(timeout_reason)
        self.close()
        raise deadline.error()

    def abandon(self, why: str) -> ProcessLost:
        """Have a stuck child dump its stack, kill it, and return an error with `why` as its message."""
        if os.name == "posix":
            self._process.send_signal(signal.SIGUSR1)
            time.sleep(_STACK_DUMP_SECONDS)
        self.close()
        return ProcessLost(why, self._output.stack, kind="process_timed_out")

    def close(self) -> None:
        """Kill the child and everything that it started."""
        if self._process.returncode is None:
            _kill_descendants(self.pid)
            self._process.kill()
        self._monitor.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _monitor_until_end(self) -> None:
        """Pass on the child's replies and output while it lives. Then clean up, and report its end."""
        readers = [
            threading.Thread(target=self._read_replies, daemon=True),
            threading.Thread(target=self._read_output, daemon=True),
        ]
        for reader in readers:
            reader.start()
        exit_code = self._process.wait()

        if os.name == "posix":
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        for reader in readers:
            reader.join(timeout=1)
        for descriptor in self._lifeline or ():
            os.close(descriptor)
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

        self.inbox.put(ChildEvent(self, "ended", self._explain_exit(exit_code)))

    def _read_replies(self) -> None:
        assert self._process.stdout
        with self._process.stdout as replies, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                kind, value = pickle.load(replies)
                self.inbox.put(ChildEvent(self, kind, value))

    def _read_output(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            self._output.forward(stream)

    def _explain_exit(self, exit_code: int) -> ProcessLost:
        """Return the error for an exit code, which is negative if a signal ended the process."""
        stack = self._output.stack
        if exit_code >= 0:
            cause = f"exited with status {exit_code}"
            if self._output.last_line:
                cause += f" after printing {self._output.last_line!r}"
            return ProcessLost(cause, stack, kind="process_exited")

        signal_name = _signal_name(-exit_code)
        cause = f"was killed by {signal_name}"
        if signal_name == "SIGKILL":
            cause += " (sent by the code that it ran, by a person, or by the system when memory ran out)"
        kind = PROCESS_KILLED if signal_name in _SIGNALS_FROM_OUTSIDE else "process_crashed"
        return ProcessLost(cause, stack, kind=kind)


def _start(
    variables: Mapping[str, str], imports: Sequence[str], lifeline: _Lifeline | None
) -> "forkserver.ForkedProcess | subprocess.Popen[bytes]":
    """Start a process that runs `child_main.main`: forked if that is possible, and otherwise afresh."""
    search_path = [str(Path(entry).absolute()) for entry in sys.path]
    if imports and lifeline:
        forked = forkserver.fork_child(imports, variables, search_path, lifeline.child_end)
        if forked:
            return forked

    inherited = [lifeline.child_end] if lifeline else []
    return subprocess.Popen(
        [*child_main.python_command(search_path), *map(str, inherited)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=variables,
        pass_fds=inherited,
        start_new_session=True,  # Ctrl-C then reaches only the parent, which chooses what happens.
    )


def _kill_descendants(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                descendant.kill()


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
