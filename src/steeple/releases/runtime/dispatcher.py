"""The request path of a served policy: it answers each observation with an action, and takes each piece of feedback.

Nothing here waits for a database. Whatever is to be recorded goes into an `Outbox`.

A *model* is a name under which trained policies are released, each as a *version*. The *champion* is the version that
serves, and the *candidate* is on trial to replace it, in a *rollout*. A candidate that *shadows* decides on the
champion's observations without acting. A version's *guard* is the user's safety *filter*, which may change an action or
mark it *high-risk*, and *fallback* controller. A step on which either steps in is an *intervention*.

*Feedback* is the rewards and `info` that callers report. An episode's *conditions* are the caller's notes on it, such
as the weather. A *catastrophe* is an event that at once raises an *incident*, which is a recorded alarm.
"""

import random
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from steeple.common.files import strict_json
from steeple.envs.metrics import MetricAccumulator, UnmeasurableMetric
from steeple.errors import InputError, NoAction
from steeple.policy.wrapped import WrappedPolicy, WrappedPolicyState
from steeple.releases.monitor.alarms import Alarm
from steeple.releases.registry.serving_records import OpenEpisode
from steeple.releases.runtime.inference.decision import Decision, GuardInput
from steeple.releases.runtime.inference.episode_trace import EpisodeTrace
from steeple.releases.runtime.outbox import Outbox, PendingIncident
from steeple.releases.runtime.routing import TrafficRouting
from steeple.releases.runtime.sessions import DEFAULT_EPISODE, MAX_OPEN_EPISODES, EpisodeSession, SessionTable
from steeple.releases.runtime.shadow import ShadowRunner
from steeple.spaces.layout import Array

_MAX_CONDITIONS_LENGTH = 4096
_MAX_REWARD = 1e100
_SNAPSHOT_WAIT_SECONDS = 0.1


class UnknownEpisode(InputError):
    """Feedback named an episode that is not open."""

    kind = "unknown_episode"


class PendingDecision(NamedTuple):
    """A decision between `Dispatcher.propose` and `Dispatcher.settle`, which is when a person may be asked about it."""

    session: EpisodeSession
    inputs: GuardInput
    decision: Decision
    seconds: float
    """How long it took, without any wait for a person."""


class Dispatcher:
    """Sends each observation to the version that plays its episode. Any thread may call it.

    A decision takes two calls, `propose` and `settle`, so that no lock is held while a high-risk action waits for
    approval. `announce` is called with each incident at once, in whichever thread meets it.
    """

    def __init__(self, routing: TrafficRouting, announce: Callable[[PendingIncident], None]) -> None:
        self.routing = routing
        """Which versions serve. A background thread replaces it when the database of released policies changes."""
        self.outbox = Outbox(announce)
        self.sessions = SessionTable(on_end=self._queue_ended_episode)
        self.shadow = ShadowRunner(self.outbox, on_error=self._report_fault)
        self._recent_catastrophes: deque[tuple[str, str]] = deque(maxlen=MAX_OPEN_EPISODES)
        """Pairs of an episode and a metric, so that feedback which is sent again raises no second incident."""
        self._lock = threading.RLock()

    def propose(
        self,
        observation: Any,
        masks: Any,
        episode: str | None,
        *,
        conditions: Mapping[str, Any] | None,
        is_restart: bool,
        champion_only: bool = False,
    ) -> PendingDecision:
        """Run the policy and its filter on one observation. Input that is refused leaves the episode as it was.

        An `episode` of None asks the champion for a decision outside any episode. `is_restart` begins the episode
        anew, and `champion_only` keeps a new one out of the rollout.
        """
        with self._lock:
            started = time.perf_counter()
            ongoing = self.sessions.open.get(episode)  # type: ignore[arg-type]  # None is never among the keys.
            if ongoing and (is_restart or ongoing.is_ending):
                ongoing = None
            session = ongoing if ongoing and not ongoing.loaded.is_withdrawn else None

            # All versions of a model have the same spaces, so the champion can check the input of a new episode.
            reader = session.loaded if session else self.routing.champion
            values, mask, features, _ = reader.policy.read(observation, masks)
            if len(values) != 1:
                raise InputError(
                    f"This takes one observation, not a batch of {len(values)}.",
                    kind="unexpected_batch",
                    advice="Give each its own episode.",
                )
            merged_conditions = None
            if conditions is not None:
                merged_conditions = _merge_conditions(ongoing.conditions if ongoing else {}, conditions)

            if not session:
                session = self._begin_session(episode, is_restart=is_restart, champion_only=champion_only)
            if merged_conditions:
                session.conditions = merged_conditions
            if session.loaded is not reader:
                features = None  # Another version may normalise them differently.

            inputs = GuardInput(values, mask)
            decision = session.loaded.guard.decide(inputs, session.trace.memory, features)
            return PendingDecision(session, inputs, decision, time.perf_counter() - started)

    def settle(
        self, pending: PendingDecision, *, approved_by: str | None = None, refused_by: str | None = None
    ) -> PendingDecision:
        """Finish and record a decision, and return it with the action to take.

        If a candidate and its fallback give no action, the champion takes the episode over. If the champion gives
        none, `NoAction` is raised.
        """
        session, inputs, decision, seconds = pending
        with self._lock:
            failure = None
            if decision.intervention:
                decision, failure = self._resolve_intervention(pending, approved_by, refused_by)
                pending = pending._replace(decision=decision)

            session.trace.add_step(inputs, decision, seconds)
            session.loaded.counters.count_decisions(seconds)
            if decision.intervention == "error":
                self._report_fault(session, session.trace, decision.reason)
            if failure:
                return self._hand_over_to_champion(pending, failure)

            if session.shadow_trace:
                self.shadow.add_step(session, inputs, decision.action)
            if session.name is not None and session.name in self.sessions.open:
                session.last_active = time.monotonic()
                self.sessions.open.move_to_end(session.name)
            return pending

    def check_batch(self, observations: Any, masks: Any) -> None:
        """Raise `InputError` if any observation of a batch does not fit the model."""
        self.routing.champion.policy.read(observations, masks)

    def decide_batch(self, observations: Any, masks: Any) -> Array | None:
        """Check a batch that belongs to no episode and, if possible, return the champion's actions in one pass.

        The result is None if the guard has to see each observation, and the caller must then propose them one by one.
        """
        champion = self.routing.champion
        started = time.perf_counter()
        values, legal, features, _ = champion.policy.read(observations, masks)
        if champion.guard.needs_episode or not champion.guard.is_passthrough:
            return None

        try:
            if isinstance(champion.policy, WrappedPolicy):
                actions, _ = champion.policy.predict_rows(values, legal, WrappedPolicyState(), None)
            else:
                assert features is not None
                actions = champion.policy.act(features, None)
        except Exception:  # One by one, the fallback can take over.
            return None
        champion.counters.count_decisions((time.perf_counter() - started) / len(actions), len(actions))
        return actions

    def run_shadow(self) -> None:
        """Let a shadowing candidate decide on the latest steps. Call it once the champion's action is on its way."""
        if self.shadow.backlog:
            self.shadow.catch_up()

    def add_feedback(self, episode: str, reward: float | None, info: Mapping[str, Any], *, is_done: bool) -> None:
        """Record what came of an episode's latest actions. A catastrophe is raised even if the rest is refused."""
        with self._lock:
            session = self.sessions.open.get(episode)
            try:
                self._report_catastrophes(episode, session, info)
                if not session:
                    self._accept_inherited_feedback(episode, is_done=is_done)
                    return
                if reward is not None and not abs(reward) < _MAX_REWARD:
                    raise InputError(f"The reward is {reward}, but must be a finite number.", kind="invalid_reward")
                if not session.meter:
                    session.meter = MetricAccumulator(session.loaded.version.metrics)
                session.meter.add(info)
            except UnmeasurableMetric as error:
                raise InputError(f"{error}.", kind="invalid_metric_value") from None

            if "lives" in info:
                session.trace.memory.read_info(info)
                if session.shadow_trace:
                    session.shadow_trace.memory.read_info(info)
            if reward is not None:
                session.total_reward = (session.total_reward or 0.0) + reward
            if is_done:
                self.sessions.end(session, is_complete=True)

    def snapshot_open_episodes(self) -> dict[str, OpenEpisode] | None:
        """Close the idle episodes and return the rest by name. Return None rather than wait for a slow decision."""
        if not self._lock.acquire(timeout=_SNAPSHOT_WAIT_SECONDS):
            return None
        try:
            self.sessions.end_idle()
            return {name: session.to_open_episode() for name, session in self.sessions.open.items()}
        finally:
            self._lock.release()

    def _begin_session(self, episode: str | None, *, is_restart: bool, champion_only: bool) -> EpisodeSession:
        routing = self.routing
        if episode is not None:
            return self.sessions.begin(episode, routing, is_restart=is_restart, champion_only=champion_only)
        if routing.champion.guard.needs_episode:
            raise InputError(
                "This policy or its guard remembers earlier steps, so each observation must name its episode.",
                kind="episode_required",
            )
        return EpisodeSession(None, routing.champion, random.getrandbits(62), routing, "champion")

    def _queue_ended_episode(self, session: EpisodeSession) -> None:
        self.outbox.add_session(session)
        if session.shadow_trace:
            self.shadow.add_episode_end(session)

    def _accept_inherited_feedback(self, episode: str, *, is_done: bool) -> None:
        """Drop feedback on an episode that another process had open. Refuse it for any other unknown episode."""
        if episode not in self.sessions.inherited:
            raise UnknownEpisode(f"No episode {episode!r} is open.", advice="One begins with its first observation.")
        if is_done:
            del self.sessions.inherited[episode]

    def _resolve_intervention(
        self, pending: PendingDecision, approved_by: str | None, refused_by: str | None
    ) -> tuple[Decision, NoAction | None]:
        """Give a decision its action, by the approval or from the fallback, and log it. Also return any failure."""
        session, inputs, decision, _ = pending
        loaded = session.loaded
        if loaded.is_withdrawn and loaded is not self.routing.champion and decision.intervention == "high_risk":
            approved_by = None  # The version was rolled back while its action waited.

        failure = None
        if decision.intervention == "high_risk" and approved_by:
            decision = decision._replace(action=decision.proposed, intervention="approved")
        elif decision.action is None:
            try:
                decision = loaded.guard.fall_back(decision, inputs, session.trace.memory)
            except NoAction as error:
                decision = decision._replace(intervention="error", reason=str(error))
                failure = error

        loaded.counters.interventions_by_kind[str(decision.intervention)] += 1
        person = approved_by or refused_by
        extra = {"by": person} if person else {}
        step = session.trace.length + 1
        self.outbox.add_event("intervention", loaded, decision, episode=session.name, step=step, **extra)
        return decision, failure

    def _hand_over_to_champion(self, failed: PendingDecision, failure: NoAction) -> PendingDecision:
        """Have the champion decide the step that another version failed on, and play the rest of that episode."""
        champion = self.routing.champion
        if failed.session.loaded is champion:
            raise failure
        session = self._begin_session(failed.session.name, is_restart=False, champion_only=True)
        decision = champion.guard.decide(failed.inputs, session.trace.memory)
        return self.settle(failed._replace(session=session, decision=decision))

    def _report_catastrophes(self, episode: str, session: EpisodeSession | None, info: Mapping[str, Any]) -> None:
        """Raise an incident for each catastrophic metric in `info` that has not been raised for this episode."""
        loaded, is_certain = (session.loaded, True) if session else self.sessions.guess_version(episode, self.routing)
        for metric in loaded.catastrophic_metrics:
            value = metric.read(info)
            if not value or self._was_reported(episode, session, metric.name):
                continue
            self._recent_catastrophes.append((episode, metric.name))

            place = "an episode" if episode == DEFAULT_EPISODE else f"episode {episode!r}"
            message = f"{metric.name} was {value:g} in {place}."
            if not is_certain:
                message += " Which version played it is not known here."
            alarm = Alarm("catastrophe", metric.name, message)
            if session:
                self._raise_in_session(session, session.trace, alarm)
            else:
                self._raise_incident(PendingIncident.from_alarm(loaded, alarm, is_attributable=is_certain))

    def _was_reported(self, episode: str, session: EpisodeSession | None, metric: str) -> bool:
        if session:
            return metric in session.alarm_subjects
        return (episode, metric) in self._recent_catastrophes

    def _report_fault(self, session: EpisodeSession, trace: EpisodeTrace, reason: str) -> None:
        """Raise an incident for an error of the version that `trace` follows, unless it has just had one."""
        if self.outbox.claim_fault_report(trace.loaded.number):
            self._raise_in_session(session, trace, Alarm("fault", "error", reason))

    def _raise_in_session(self, session: EpisodeSession, trace: EpisodeTrace, alarm: Alarm) -> None:
        """Raise an incident against the version that `trace` follows, with its last steps in this episode."""
        session.alarm_subjects += (alarm.subject,)
        recording = session.recording(trace) if trace.length else None
        pending = PendingIncident.from_alarm(trace.loaded, alarm, recording, is_attributable=session.is_attributable)
        self._raise_incident(pending)

    def _raise_incident(self, pending: PendingIncident) -> None:
        if pending.loaded is self.routing.candidate:
            pending.loaded.is_withdrawn = True  # It stops acting here and now, before the registry hears of it.
        self.outbox.add_incident(pending)


def _merge_conditions(known: dict[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Return an episode's conditions with new ones added, as plain JSON values of a bounded size."""
    try:
        merged: dict[str, Any] = known | strict_json({**new})
    except (TypeError, ValueError, RecursionError):
        raise InputError(
            f"conditions is {new!r:.100}, but must be a dict of plain values by name.", kind="invalid_conditions"
        ) from None
    if len(str(merged)) > _MAX_CONDITIONS_LENGTH:
        raise InputError(
            f"An episode's conditions may have up to {_MAX_CONDITIONS_LENGTH} characters in all.",
            kind="conditions_too_long",
        )
    return merged
