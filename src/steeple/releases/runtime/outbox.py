"""The queues that carry a served policy's records from the threads that answer requests to the one that stores them.

A *version* is one released policy, and the *registry* is the database of those and their records. The *champion* is the
version that serves. A new version on trial may play a share of the episodes, as a *canary*, or *shadow* them, with its
actions only logged. An *incident* is an alarm that is to be recorded. A *fault* is an error of the policy or its safety
filter.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from steeple.common.timestamps import utc_timestamp
from steeple.releases.monitor.alarms import Alarm
from steeple.releases.registry.serving_log import MAX_STORED_EVENTS
from steeple.releases.registry.serving_records import DecisionEvent, DecisionKind, Incident, ServedEpisode
from steeple.releases.runtime.inference.decision import Decision
from steeple.releases.runtime.inference.episode_trace import EpisodeRecording
from steeple.releases.runtime.inference.loaded_version import LoadedVersion
from steeple.releases.runtime.sessions import EpisodeSession

MAX_QUEUED_EPISODES = 20_000
MAX_QUEUED_INCIDENTS = 1000

_EARLY_WRITE_EPISODES = 200
"""Once this many ended episodes are queued, the writer is woken ahead of its time."""
_SECONDS_BETWEEN_FAULTS = 60

T = TypeVar("T")


class PendingIncident(NamedTuple):
    """An incident on its way to the registry and to the webhook."""

    loaded: LoadedVersion
    """The version whose settings say where to alert, and whether to roll back."""
    incident: Incident
    recording: EpisodeRecording | None = None
    """The last steps of the episode at fault."""
    is_attributable: bool = True
    """Whether the version is known to have caused it. Otherwise it rolls no champion back."""
    is_announced: bool = False
    """Whether its alert has already been sent."""

    @classmethod
    def from_alarm(
        cls,
        loaded: LoadedVersion,
        alarm: Alarm,
        recording: EpisodeRecording | None = None,
        *,
        is_attributable: bool = True,
    ) -> Self:
        """Tie an alarm to a version, and to the caller's notes on the recorded episode, its `conditions`."""
        conditions = recording.about["conditions"] if recording else {}
        incident = Incident(loaded.number, alarm.kind, alarm.subject, alarm.message, conditions)
        return cls(loaded, incident, recording, is_attributable)


class Outbox:
    """Bounded queues that any thread may add to. If nobody empties them, the oldest entries are lost.

    `announce` is called with each incident at once, in whichever thread meets it.
    """

    def __init__(self, announce: Callable[[PendingIncident], None]) -> None:
        self._announce = announce
        self.sessions: deque[EpisodeSession] = deque(maxlen=MAX_QUEUED_EPISODES)
        """The episodes that have ended."""
        self.shadow_episodes: deque[ServedEpisode] = deque(maxlen=MAX_QUEUED_EPISODES)
        self.events: deque[DecisionEvent] = deque(maxlen=MAX_STORED_EVENTS)
        """Single steps: those on which the safety filter or the fallback intervened, and those that were shadowed."""
        self.incidents: deque[PendingIncident] = deque(maxlen=MAX_QUEUED_INCIDENTS)

        self.write_soon = threading.Event()
        """Set when the writer should take no more than its shortest pause."""
        self.write_now = threading.Event()
        """Set when the writer should skip even that."""
        self._last_fault_times: dict[int, float] = {}

    def add_session(self, session: EpisodeSession) -> None:
        """Queue an episode that has ended. A canary's is judged soon, so that a bad one plays few more."""
        self.sessions.append(session)
        if session.role == "candidate" or len(self.sessions) == _EARLY_WRITE_EPISODES:
            self.write_soon.set()

    def add_event(
        self,
        kind: DecisionKind,
        loaded: LoadedVersion,
        decision: Decision,
        *,
        episode: str | None,
        step: int,
        **extra: Any,
    ) -> None:
        """Queue a decision for the log. `step` counts from 1. `extra` has further keys, whose arrays are actions."""
        detail = {"episode": episode, "step": step, **decision._asdict(), **extra}
        for key, value in detail.items():
            if isinstance(value, np.ndarray | np.generic):
                detail[key] = loaded.policy.actions.leaf.to_plain(np.asarray(value))
        self.events.append(DecisionEvent(kind, loaded.number, utc_timestamp(), detail))

    def add_incident(self, pending: PendingIncident) -> None:
        """Send an incident's alert, and queue it to be written at once."""
        self._announce(pending)
        self.incidents.append(pending._replace(is_announced=True))
        self.wake_writer()

    def wake_writer(self) -> None:
        """End any pause of the thread that writes the records."""
        self.write_now.set()
        self.write_soon.set()

    def claim_fault_report(self, version: int) -> bool:
        """Return whether a fault of this version may become an incident. At most one does each minute.

        Every fault is logged among the interventions in any case.
        """
        if time.monotonic() - self._last_fault_times.get(version, -math.inf) < _SECONDS_BETWEEN_FAULTS:
            return False
        self._last_fault_times[version] = time.monotonic()
        return True


def drain_queue(queue: deque[T]) -> list[T]:
    """Remove and return what is in a queue now. Other threads may go on adding to it meanwhile."""
    return [queue.popleft() for _ in range(len(queue))]
