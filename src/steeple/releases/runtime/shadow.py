"""Has a newly released policy choose actions on the served policy's observations. Those actions are only logged.

This is the *shadow* stage, one of those by which the new policy, the *candidate*, replaces the one that serves, the
*champion*. The candidate decides in a thread of its own, so a slow candidate holds no caller up. A *session* is one
open episode, and a *trace* is what one policy has decided in it.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from steeple.releases.registry.serving_records import ServedEpisode
from steeple.releases.runtime.inference.decision import GuardInput
from steeple.releases.runtime.inference.episode_trace import EpisodeTrace
from steeple.releases.runtime.outbox import Outbox
from steeple.releases.runtime.sessions import EpisodeSession

_MAX_BACKLOG = 2000
"""How many steps the candidate may be behind before episodes are skipped."""
_CALLER_WAIT_SECONDS = 0.005
_IDLE_SECONDS = 30
"""The thread ends after this long without a step."""


class _ShadowStep(NamedTuple):
    """A step that the champion has taken. Without `inputs`, it marks the end of the episode."""

    session: EpisodeSession
    inputs: GuardInput | None = None
    champion_action: Any = None


class ShadowRunner:
    """Queues the champion's steps, and has the shadowing candidate decide on each in a background thread.

    Its decisions and finished episodes go to `outbox`, to be stored and judged. `on_error` is called with the session,
    the candidate's trace and the reason when the candidate fails on a step.
    """

    def __init__(self, outbox: Outbox, on_error: Callable[[EpisodeSession, EpisodeTrace, str], None]) -> None:
        self.backlog: deque[_ShadowStep] = deque()
        """The steps that the candidate has still to decide on."""
        self._outbox = outbox
        self._on_error = on_error
        self._condition = threading.Condition()
        self._is_busy = False
        self._has_thread = False

    def add_step(self, session: EpisodeSession, inputs: GuardInput, champion_action: Any) -> None:
        """Queue a step of the champion. Nothing is decided before `catch_up` is called."""
        self._enqueue(_ShadowStep(session, inputs, champion_action))

    def add_episode_end(self, session: EpisodeSession) -> None:
        """Queue the end of an episode, at which the candidate's metrics for it are passed on to be judged."""
        self._enqueue(_ShadowStep(session))

    def catch_up(self, timeout: float | None = None) -> None:
        """Set the thread to work on the backlog, and wait up to `timeout` seconds for it to finish.

        By default the caller waits only a moment, so that a quick candidate has the interpreter to itself and is
        timed fairly. It does not wait at all for a candidate that is still behind from the last call.
        """
        with self._condition:
            if timeout is None:
                timeout = 0 if self._is_busy else _CALLER_WAIT_SECONDS
            if self.backlog:
                self._is_busy = True
            if self._is_busy and not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._work, name="steeple-shadow", daemon=True).start()

            self._condition.notify_all()
            self._condition.wait_for(lambda: not self._is_busy, timeout)

    def _enqueue(self, step: _ShadowStep) -> None:
        if len(self.backlog) < _MAX_BACKLOG:
            self.backlog.append(step)
        else:
            step.session.shadow_trace = None  # An episode that cannot be kept up with is left out whole.

    def _work(self) -> None:
        while self._wait_for_backlog():
            self._process(self.backlog.popleft())

    def _wait_for_backlog(self) -> bool:
        """Block until there is a step to decide. Return False, for the thread to end, if none comes for a while."""
        with self._condition:
            while not self.backlog:
                self._is_busy = False
                self._condition.notify_all()
                if not self._condition.wait_for(lambda: self._is_busy, _IDLE_SECONDS):
                    self._has_thread = False
                    return False
            return True

    def _process(self, step: _ShadowStep) -> None:
        session, inputs, champion_action = step
        trace = session.shadow_trace
        if not trace or trace.loaded.is_withdrawn:
            return

        candidate = trace.loaded
        if inputs is None:
            episode = ServedEpisode(candidate.number, "shadow", session.rollout, session.stage, trace.metrics())
            self._outbox.shadow_episodes.append(episode)
            return

        started = time.perf_counter()
        decision = candidate.shadow_guard.decide_without_approval(inputs, trace.memory)
        seconds = time.perf_counter() - started

        trace.add_step(inputs, decision, seconds)
        trace.compare_action(decision.action, champion_action)
        self._outbox.add_event(
            "shadow",
            candidate,
            decision,
            episode=session.name,
            step=trace.length,
            champion=champion_action,
            ms=1000 * seconds,
        )
        if decision.intervention == "error":
            self._on_error(session, trace, decision.reason)
