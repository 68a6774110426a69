"""Which version acts in which episode, and what is noted as it does. Nothing here waits for a database."""

import hashlib
import math
import random
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from steeple.envs.metrics import Meter, Unmeasurable
from steeple.errors import InputError, NoAction
from steeple.releasing.episode import Course
from steeple.releasing.guard import Decision, Memory, Seen
from steeple.releasing.live import Live, Outbox, View
from steeple.releasing.version import Running
from steeple.spaces.layout import Array

MOST_OPEN = 4096
_IDLE_SECONDS, _LAST_WORD_SECONDS = 3600, 5
SOLE = ""
"""The episode of a caller that has one at a time."""


class UnknownEpisode(InputError):
    pass


class Turn(NamedTuple):
    """One decision that is still to be settled."""

    live: Live
    seen: Seen
    decision: Decision
    seconds: float


class Dispatcher:
    def __init__(self, view: View) -> None:
        self.view, self.outbox = view, Outbox()
        self.open: OrderedDict[str, Live] = OrderedDict()
        """By how long ago each was last heard of."""
        self._closed: OrderedDict[str, tuple[int, Running]] = OrderedDict()
        """How often each of the latest names has been used, and by which version last."""
        self._shadowing: deque[tuple[Live, Seen, Any]] = deque()
        self._lock = threading.RLock()

    def propose(
        self, observation: Any, masks: Any, key: str | None, *, start: bool = False, steady: bool = False
    ) -> Turn:
        """A `key` of None belongs to no episode. Such a decision, and a `steady` episode, are the champion's."""
        with self._lock:
            began, old = time.perf_counter(), self.open.get(key)  # type: ignore[arg-type]
            live = old if old and not (start or old.last or old.running.withdrawn) else None
            reader = live.running if live else self.view.champion
            raw, mask, frame, _ = reader.policy.read(observation, masks)
            if len(raw) != 1:
                raise InputError(f"This takes one observation, not a batch of {len(raw)}. Give each its own episode.")
            live = live or self._begin(key, old, start=start, steady=steady)
            seen, running = Seen(raw, mask), live.running
            decision = running.guard.decide(seen, live.course.memory, frame if running is reader else None)
            return Turn(live, seen, decision, time.perf_counter() - began)

    def settle(self, turn: Turn, approver: str | None = None, refuser: str | None = None) -> Turn:
        """With the action to take. If a candidate has none, the champion takes the episode over."""
        live, seen, decision, seconds = turn
        with self._lock:
            running, failure = live.running, None
            if decision.intervention:
                decision, failure = self._intervene(turn, approver, refuser)
                turn = turn._replace(decision=decision)
            live.course.add(seen, decision, seconds)
            running.tally.decided(seconds)
            if decision.intervention == "error":
                self._faulted(live, live.course, decision.reason)
            if failure and running is not (champion := self.view.champion):
                live = self._begin(live.key, self.open.get(live.key), start=False, steady=True)  # type: ignore[arg-type]
                return self.settle(Turn(live, seen, champion.guard.decide(seen, live.course.memory), seconds))
            if failure:
                raise failure
            if live.shadow:
                self._shadowing.append((live, seen, decision.action))
            if live.key is not None and live.key in self.open:
                live.heard = time.monotonic()
                self.open.move_to_end(live.key)
            return turn

    def all_at_once(self, observations: Any, masks: Any, *, decide: bool) -> Array | None:
        """Check a batch. If nothing stands between the policy and its caller, also `decide` it outside any episode."""
        running, began = self.view.champion, time.perf_counter()
        frames = running.policy.read(observations, masks)[2]
        if not decide or running.guard.stateful or not running.guard.bare:
            return None
        try:
            actions = running.policy.act(frames, None)
        except Exception:  # Row by row, the fallback can take over.
            return None
        running.tally.decided((time.perf_counter() - began) / len(actions), len(actions))
        return actions

    def catch_up(self) -> None:
        """Let a shadowing candidate decide, now that nobody waits."""
        while self._shadowing:
            with self._lock:
                live, seen, taken = self._shadowing.popleft() if self._shadowing else (None, None, None)
                if live and seen and (course := live.shadow) and not course.running.withdrawn:
                    began = time.perf_counter()
                    decision = course.running.guard.unattended(seen, course.memory)
                    course.add(seen, decision, seconds := time.perf_counter() - began)
                    course.compare(decision, taken)
                    self.outbox.note("shadow", live, course, decision, champion=taken, ms=1000 * seconds)
                    if decision.intervention == "error":
                        self._faulted(live, course, decision.reason)

    def hear(self, key: str, reward: float | None, info: Mapping[str, Any], *, ended: bool) -> Live:
        """Feedback. A catastrophe is raised even if the rest is refused."""
        self.catch_up()
        with self._lock:
            live = self.open.get(key)
            running = live.running if live else self._closed.get(key, (0, self.view.champion))[1]
            try:
                for metric in running.catastrophic:
                    if (value := metric.read(info)) and not (live and metric.name in live.alerted):
                        told = f"{metric.name} was {value:g} in {f'episode {key!r}' if key else 'an episode'}."
                        self._alarm(running, live, "catastrophe", metric.name, told)
                if not live:
                    raise UnknownEpisode(f"No episode {key!r} is open. One begins with its first observation.")
                if reward is not None and not abs(reward) < 1e100:
                    raise InputError(f"The reward is {reward}, but must be a finite number.")
                live.meter = live.meter or Meter(running.metrics)
                live.meter.add(info)
            except Unmeasurable as error:
                raise InputError(f"{error}.") from None
            if reward is not None:
                live.total = (live.total or 0.0) + reward
            if ended:
                self._end(live, whole=True)
            return live

    def sweep(self) -> None:
        """Close the episodes that have gone quiet."""
        if self._lock.acquire(blocking=False):
            try:
                now = time.monotonic()
                for live in list(self.open.values()):
                    if now - live.heard > (_LAST_WORD_SECONDS if live.last else _IDLE_SECONDS):
                        self._end(live, whole=live.last)
            finally:
                self._lock.release()

    def _begin(self, key: str | None, old: Live | None, *, start: bool, steady: bool) -> Live:
        view, taken_over = self.view, bool(old and not (start or old.last))
        if key is None:
            if view.champion.guard.stateful:
                raise InputError("This policy remembers earlier steps, so each observation must name its episode.")
            return Live(None, Course(view.champion, Memory(random.getrandbits(62))), view, "champion")
        self.catch_up()
        if old:
            self._end(old, whole=old.last, counted=not taken_over)
        if len(self.open) >= MOST_OPEN:
            self._end(next(iter(self.open.values())), whole=False)
        name = f"{view.rollout} {self._closed.get(key, (0,))[0]} {key}".encode(errors="backslashreplace")
        seed = random.getrandbits(56) if key == SOLE else int.from_bytes(hashlib.sha256(name).digest()[:7])
        candidate = (
            view.candidate if not (steady or taken_over or (view.candidate and view.candidate.withdrawn)) else None
        )
        if candidate and math.ldexp(seed, -56) < view.share:
            live = Live(key, Course(candidate, Memory(seed)), view, "candidate")
        else:
            live = Live(key, Course(view.champion, Memory(seed)), view, "pinned" if view.pinned else "champion")
            live.shadow = Course(candidate, Memory(seed)) if candidate and view.shadowing else None
        live.taken_over, live.conditions = taken_over, old.conditions if old and taken_over else {}
        self.open[key] = live
        return live

    def _end(self, live: Live, *, whole: bool, counted: bool = True) -> None:
        assert live.key is not None
        del self.open[live.key]
        self._closed[live.key] = self._closed.pop(live.key, (0,))[0] + 1, live.running
        if len(self._closed) > MOST_OPEN:
            self._closed.popitem(last=False)
        if counted and live.course.length and not live.taken_over:
            live.whole = whole
            self.outbox.add_episode(live)

    def _intervene(self, turn: Turn, approver: str | None, refuser: str | None) -> tuple[Decision, NoAction | None]:
        live, decision, failure = turn.live, turn.decision, None
        if decision.intervention == "high_risk" and approver:
            decision = decision._replace(action=decision.proposed, intervention="approved")
        elif decision.action is None:
            try:
                decision = live.running.guard.fall_back(decision, turn.seen, live.course.memory)
            except NoAction as error:
                decision, failure = decision._replace(intervention="error", reason=str(error)), error
        live.running.tally.interventions[str(decision.intervention)] += 1
        person = {"by": approver or refuser} if approver or refuser else {}
        self.outbox.note("intervention", live, live.course, decision, ahead=1, **person)
        return decision, failure

    def _faulted(self, live: Live, course: Course, reason: str) -> None:
        if self.outbox.is_news(course.running):
            self._alarm(course.running, live, "fault", "error", reason, course)

    def _alarm(
        self, running: Running, live: Live | None, kind: str, subject: str, message: str, course: Course | None = None
    ) -> None:
        """A candidate stops acting here and now. The registry hears of it a moment later."""
        if running is self.view.candidate:
            running.withdrawn = True
        if live:
            live.alerted += (subject,)
        self.outbox.add_alarm(running, live, course or (live.course if live else None), kind, subject, message)
