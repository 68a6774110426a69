"""Having references played in child processes, which the user's code may crash or hang, within a time limit.

A child is forked from the same server as the workers that train, so it has nothing slow to import. One child plays the
references in turn. Further ones join it only if that takes long.
"""

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from steeple.config.sections.settings import Settings
from steeple.envs.faults import describe_lost_process
from steeple.errors import EnvFault, SteepleError
from steeple.evaluation.policies.parallel import local_worker_count
from steeple.evaluation.references.playing import ChosenConstant, ObjectiveValues, PlayEnding, ReferenceTask
from steeple.jobs.local_backend import start_local_worker
from steeple.processes.child import ChildProcess, ProcessLost
from steeple.training.episodes.results import Episode

_POLL_SECONDS = 0.05
_SECONDS_BEFORE_ANOTHER_CHILD = 1.0
_MAX_DELAY_SHARE = 0.05
"""Where time is short, another child joins after this share of it."""
_CLOSING_SECONDS = 0.2
"""How long before the deadline the children are stopped, so that they are gone by then."""
_STARTUP_SECONDS = 120.0
"""The extra time that a child has before its first message."""


@dataclass
class ReferencePlay:
    """All that has been heard of one reference."""

    episodes: list[Episode] = field(default_factory=list)
    objective_metrics: dict[str, float] = field(default_factory=dict)
    """What the user's objective function has returned, if there is one."""
    constant: ChosenConstant | None = None
    limit_reached: Literal["time", "steps"] | None = "time"
    """What kept it from playing all the episodes. It is time until the child says otherwise."""
    warnings: list[str] = field(default_factory=list)
    error: SteepleError | None = None

    @property
    def is_hurried(self) -> bool:
        """Whether more time would have given another result."""
        return self.limit_reached == "time" or bool(self.constant and self.constant.was_hurried)


def play_in_children(
    function: Callable[[ReferenceTask], PlayEnding],
    tasks: Sequence[ReferenceTask],
    settings: Settings,
    deadline: float = math.inf,
) -> dict[str, ReferencePlay]:
    """Call `function` on each task in a child, and return what came of each by its name.

    This returns by `deadline`, a reading of `time.monotonic`. Each task gets an equal share of the time that is left
    when it begins. `settings` are the experiment's own.
    """
    dispatcher = _Dispatcher(function, tasks, settings, deadline - _CLOSING_SECONDS)
    delay = min(_SECONDS_BEFORE_ANOTHER_CHILD, _MAX_DELAY_SHARE * (deadline - time.monotonic()))
    threads = [
        threading.Thread(target=dispatcher.work, args=(number * delay,), daemon=True)
        for number in range(dispatcher.num_children)
    ]
    try:
        for thread in threads:
            thread.start()
        dispatcher.wait()
    finally:
        dispatcher.cancel()
        # A thread that is still waiting for its child to start ends that child by itself.
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(min(max(0, deadline - time.monotonic()), _STARTUP_SECONDS))
    return dispatcher.plays()


class _Dispatcher:
    """The tasks and what has come of them, shared by threads that each drive a child."""

    def __init__(
        self,
        function: Callable[[ReferenceTask], PlayEnding],
        tasks: Sequence[ReferenceTask],
        settings: Settings,
        deadline: float,
    ) -> None:
        most_children = max(local_worker_count(settings), settings.runtime.evaluator_count)
        self.num_children = min(most_children, len(tasks)) if time.monotonic() < deadline else 0
        self._function = function
        self._settings = settings
        self._deadline = deadline
        self._pending = deque(tasks)
        self._plays = {task.name: ReferencePlay() for task in tasks}
        self._ended: list[str] = []
        self._bug: BaseException | None = None
        self._is_over = threading.Event()

    def wait(self) -> None:
        """Wait until all tasks have ended or the time is up. Raises any error that is no fault of the user's code."""
        while self.num_children and time.monotonic() < self._deadline and not self._is_over.wait(_POLL_SECONDS):
            pass
        if self._bug:
            raise self._bug

    def cancel(self) -> None:
        """Make every thread stop, and end its child."""
        self._is_over.set()

    def plays(self) -> dict[str, ReferencePlay]:
        """Return what has been heard of each reference, in copies that no thread changes any more."""
        return {name: replace(play, episodes=list(play.episodes)) for name, play in self._plays.items()}

    def work(self, delay: float) -> None:
        """After `delay` seconds, work through the tasks, and start a new child whenever one is lost."""
        self._is_over.wait(delay)
        try:
            while self._pending and not self._is_over.is_set():
                with start_local_worker(self._settings) as child:
                    self._work_until_lost(child)
        except BaseException as error:
            self._bug = error
            self.cancel()

    def _work_until_lost(self, child: ChildProcess) -> None:
        while not self._is_over.is_set():
            try:
                task = self._pending.popleft()
            except IndexError:
                return

            play = self._plays[task.name]
            child.submit(self._function, self._with_deadlines(task))
            is_alive = self._follow(child, play)
            self._ended.append(task.name)
            if len(self._ended) == len(self._plays):
                self._is_over.set()
            if not is_alive:
                return

    def _with_deadlines(self, task: ReferenceTask) -> ReferenceTask:
        """Give a task its share of the time. The search for a constant gets half, unless another task fell short."""
        now = time.monotonic()
        turns_left = math.ceil((len(self._pending) + 1) / self.num_children)
        share = (self._deadline - now) / turns_left
        is_time_short = any(self._plays[name].is_hurried for name in self._ended)
        return replace(task, deadline=now + share, search_deadline=now if is_time_short else now + share / 2)

    def _follow(self, child: ChildProcess, play: ReferencePlay) -> bool:
        """Record what a child sends until its task ends or the work is cancelled. Returns whether it can go on."""
        timeout = self._settings.search.timeout
        silent_seconds = -_STARTUP_SECONDS
        while not self._is_over.is_set():
            try:
                event = child.inbox.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                silent_seconds += _POLL_SECONDS
                if silent_seconds > timeout:
                    reason = f"made no progress for {timeout:g} s (search.timeout) and was stopped"
                    _record_error(play, child.abandon(reason))
                    return False
                continue

            silent_seconds = 0
            if event.kind == "message":
                _record_message(play, event.value)
            elif event.kind == "returned":
                play.limit_reached = event.value.limit_reached
                play.warnings = event.value.warnings
                return True
            else:
                _record_error(play, event.value)
                return False  # The user's code may have left the process in any state.
        return False


def _record_message(play: ReferencePlay, message: Any) -> None:
    if isinstance(message, Episode):
        play.episodes.append(message)
    elif isinstance(message, ChosenConstant):
        play.constant = message
    elif isinstance(message, ObjectiveValues):
        play.objective_metrics = message.metrics


def _record_error(play: ReferencePlay, error: Exception) -> None:
    """Record why a reference has failed. Even a bug of Steeple's does not cost the user the result of a training."""
    play.limit_reached = None
    if isinstance(error, ProcessLost):
        play.error = EnvFault(describe_lost_process("The process that was playing it", error), kind=error.kind)
    else:
        play.error = error if isinstance(error, SteepleError) else EnvFault(str(error), kind="reference_failed")
