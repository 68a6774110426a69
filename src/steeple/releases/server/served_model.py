"""One served policy behind the HTTP server: it answers requests for actions, and holds actions that await approval.

The requests are those of the Open Inference Protocol, plus *feedback*, by which callers report rewards and `info`. A
*model* is a name under which trained policies are released, each as a numbered *version*, and its *champion* is the
version that serves. An *intervention* is a step on which the policy's action was changed or replaced, as by the user's
safety filter. That filter may also mark an action *high-risk*, so that it needs a person's approval.
"""

import asyncio
import secrets
import time
from typing import Any, NamedTuple

import numpy as np

from steeple.common.suggestions import suggest_name
from steeple.common.timestamps import utc_timestamp
from steeple.config.sections.release import VIOLATIONS
from steeple.releases.runtime.controller import RolloutController
from steeple.releases.runtime.dispatcher import PendingDecision
from steeple.releases.server.errors import HttpError
from steeple.releases.server.request_bodies import InferenceRequest, parse_feedback_request, parse_inference_request
from steeple.releases.server.tensors import TensorCodec
from steeple.spaces.layout import Array


def version_label(number: int) -> str:
    """Return a version's number as the protocol and the metrics show it. A policy file has none, and counts as 1."""
    return str(number or 1)


class _Answer(NamedTuple):
    """A person's answer about a high-risk action. Both fields are None if nobody answered in time."""

    approved_by: str | None = None
    refused_by: str | None = None


class _WaitingAction(NamedTuple):
    """A high-risk action whose request is waiting for a person."""

    description: dict[str, Any]
    """What the person is shown of it."""
    answer: asyncio.Future[_Answer]


class ServedModel:
    """Answers the protocol's requests for the model that `controller` runs. Only the event loop's thread uses it."""

    def __init__(self, controller: RolloutController) -> None:
        self.name = controller.name
        self.controller = controller
        self.dispatcher = controller.dispatcher
        self.codec = TensorCodec(self.dispatcher.routing.champion.policy)
        self._waiting_actions: dict[str, _WaitingAction] = {}

    @property
    def champion_version(self) -> str:
        """The only version that a new episode can ask for by number."""
        return version_label(self.dispatcher.routing.champion.number)

    def require_version(self, version: str | None) -> None:
        """Refuse a URL that names another version than the champion."""
        if version not in (None, self.champion_version):
            raise HttpError(
                404,
                f"{self.name} is serving version {self.champion_version}, not {version}.",
                kind="version_not_served",
                advice="Leave the version out.",
            )

    async def infer(self, body: bytes, json_length: int | None, version: str | None) -> tuple[bytes, int | None]:
        """Answer an inference request. `version` is the one in its URL, if any.

        `json_length` is the length of the body's JSON if binary tensors follow it, and otherwise None. The result is
        the reply's body and its own such length.
        """
        request = parse_inference_request(body, json_length, self.name, self.codec)
        # An episode keeps its version when another becomes champion, and so may go on asking for it.
        if version and not self._are_all_played_by(version, request.episodes):
            self.require_version(version)

        if request.inputs.rows > 1:  # All rows are checked before any is acted on.
            observations, masks = self.codec.select_rows(request.inputs.tensors, slice(None))
            if request.episodes[0] is None:
                batch_version = self.champion_version
                actions = self.dispatcher.decide_batch(observations, masks)
                if actions is not None:
                    return self._encode_reply(request, actions, batch_version, {})
            else:
                self.dispatcher.check_batch(observations, masks)

        decisions = []
        for row, episode in enumerate(request.episodes):
            observation, mask = self.codec.select_rows(request.inputs.tensors, slice(row, row + 1))
            pending = self.dispatcher.propose(
                observation,
                mask,
                episode,
                conditions=request.conditions,
                is_restart=request.is_restart,
                champion_only=bool(version),
            )
            if pending.decision.intervention == "high_risk" and pending.session.loaded.settings.approval_seconds:
                answer = await self._wait_for_approval(pending, request.deadline)
                settled = self.dispatcher.settle(pending, approved_by=answer.approved_by, refused_by=answer.refused_by)
            else:
                settled = self.dispatcher.settle(pending)
            settled.session.is_ending = request.is_ending
            decisions.append(settled)
        return self._encode_decisions(request, decisions)

    def feedback(self, body: bytes) -> bytes:
        """Record a request to the feedback route, and return the reply's body."""
        episode, reward, info, violations, is_done = parse_feedback_request(body)
        if violations is not None:
            info[self._violations_key()] = violations
        self.dispatcher.add_feedback(episode, reward, info, is_done=is_done)
        return b"{}"

    def list_waiting_actions(self) -> list[dict[str, Any]]:
        """Return the high-risk actions that wait for a person, each with its id, observation and reason."""
        return [action.description for action in self._waiting_actions.values()]

    def answer_action(self, action_id: str, by: str, *, is_approved: bool) -> None:
        """Pass a person's answer to the request that is waiting for it."""
        action = self._waiting_actions.get(action_id)
        if not action or action.answer.done():
            raise HttpError(
                404,
                f"No action waits under {action_id!r:.50}. It has been answered, or its time ran out.",
                kind="unknown_action",
            )
        action.answer.set_result(_Answer(approved_by=by) if is_approved else _Answer(refused_by=by))

    def _are_all_played_by(self, version: str, episodes: list[str | None]) -> bool:
        """Return whether every one of `episodes` is open, and is played by `version`."""
        open_sessions = self.dispatcher.sessions.open
        sessions = [open_sessions.get(episode) if episode else None for episode in episodes]
        return all(session and str(session.loaded.number) == version for session in sessions)

    async def _wait_for_approval(self, pending: PendingDecision, deadline: float) -> _Answer:
        """Announce a high-risk action, and wait until someone answers or time runs out. Other requests go on."""
        loaded = pending.session.loaded
        action_id = secrets.token_hex(8)
        answer: asyncio.Future[_Answer] = asyncio.get_running_loop().create_future()
        self._waiting_actions[action_id] = _WaitingAction(_describe_action(action_id, pending), answer)

        text = f"Action {action_id} waits for approval: {pending.decision.reason}"
        self.controller.send_alert(text, about=loaded, kind="approval", id=action_id)
        try:
            return await asyncio.wait_for(answer, min(loaded.settings.approval_seconds, deadline - time.monotonic()))
        except TimeoutError:
            return _Answer()
        finally:
            del self._waiting_actions[action_id]

    def _encode_decisions(
        self, request: InferenceRequest, decisions: list[PendingDecision]
    ) -> tuple[bytes, int | None]:
        """Encode the reply for rows that were decided one by one, with who acted and any interventions."""
        actions = []
        versions = []
        has_intervention = False
        for session, _, decision, _ in decisions:
            actions.append(decision.action)
            versions.append(session.loaded.number)
            if decision.intervention:
                has_intervention = True

        parameters = {}
        common_version = None
        if len(set(versions)) == 1:
            common_version = version_label(versions[0])
        else:
            parameters["versions"] = ",".join(map(str, versions))
        if has_intervention:
            parameters["intervention"] = ",".join(settled.decision.intervention or "none" for settled in decisions)
        return self._encode_reply(request, np.array(actions), common_version, parameters)

    def _encode_reply(
        self, request: InferenceRequest, actions: Array, version: str | None, parameters: dict[str, str]
    ) -> tuple[bytes, int | None]:
        reply: dict[str, Any] = {"model_name": self.name}
        if version:
            reply["model_version"] = version
        if request.request_id is not None:
            reply["id"] = request.request_id
        if parameters:
            reply["parameters"] = parameters

        return self.codec.encode(reply, actions, request.outputs, is_batched=request.inputs.is_batched)

    def _violations_key(self) -> str:
        """Return the key of `info` that the metric `violations` reads, which the experiment may have changed."""
        metrics = self.dispatcher.routing.champion.version.metrics
        return next(metric.key for metric in metrics if metric.name == VIOLATIONS)


class ServedModels(dict[str, ServedModel]):
    """All models of one server, by their names in lower case."""

    def find(self, name: str) -> ServedModel:
        """Return the model that a URL names, in any case, or raise a 404."""
        model = self.get(name) or self.get(name.lower())
        if not model:
            advice = suggest_name(name[:100], [served.name for served in self.values()])
            raise HttpError(404, f"There is no model {name!r:.100}.", kind="unknown_model", advice=advice)
        return model


def _describe_action(action_id: str, pending: PendingDecision) -> dict[str, Any]:
    """Return what a person is shown of a high-risk action. Redacted values of its observation are null."""
    loaded = pending.session.loaded
    values = pending.inputs.observation[0].tolist()
    observation = [
        None if is_redacted else value for value, is_redacted in zip(values, loaded.redacted_columns, strict=True)
    ]
    return {
        "id": action_id,
        "time": utc_timestamp(),
        "version": loaded.number,
        "episode": pending.session.name,
        "observation": observation,
        "action": loaded.policy.actions.leaf.to_plain(pending.decision.proposed),
        "reason": pending.decision.reason,
    }
