"""What `steeple.deploy` returns: a released policy that acts in this process, with its guard, rollout and monitoring.

The *registry* is the database of released policies. A *model* is a name in it, and a *version* is one numbered policy
under that name. The *guard* is the user's safety filter and fallback controller around the policy. The filter may mark
an action *high-risk*, so that it needs approval. A *rollout* here brings a new version, the *candidate*, into service
in stages: it may *shadow* (decide without acting), or play a share of the episodes as a *canary*. An *incident* is a
recorded alarm.
"""

import atexit
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

from steeple.common.files import StrPath, expand_home
from steeple.envs.vector_reward import is_vector, split_vector_reward
from steeple.errors import InputError
from steeple.policy.file import SB3_PREFIX
from steeple.policy.wrapped import WrappedPolicy, WrappersIncludedWarning
from steeple.releases.registry.database import Registry
from steeple.releases.registry.names import ModelReference
from steeple.releases.runtime.controller import RegisteredModel, RolloutController
from steeple.releases.runtime.dispatcher import PendingDecision
from steeple.releases.runtime.inference.loaded_version import LoadedVersion
from steeple.releases.runtime.inference.policy_files import read_unregistered_version
from steeple.releases.runtime.sessions import DEFAULT_EPISODE

Approver = Callable[[Any, Any, str], bool | str]
"""Gets the observation, a high-risk action and the filter's reason. It returns the approver's name, True or False."""


def open_controller(source: StrPath, registry: StrPath | None) -> RolloutController:
    """Start serving a model of the registry, such as `pole` or `pole@3`, or a policy file under the file's stem.

    The controller that is returned owns the loaded policies and the background thread that keeps the records.
    """
    text = os.fspath(source)
    if _names_a_file(text):
        controller = RolloutController(expand_home(text).stem, LoadedVersion(read_unregistered_version(text)))
    else:
        controller = _open_registered_model(ModelReference.parse(text), registry)

    # These policies cannot tell if a caller applies their wrappers a second time, so the caller is told in advance.
    policy = controller.dispatcher.routing.champion.policy
    if isinstance(policy, WrappedPolicy) and (policy.double_wrap_detector.is_ambiguous or policy.pipeline.is_atari):
        warnings.warn(f"{controller.name}: {policy.usage_advice}", WrappersIncludedWarning, stacklevel=3)
    return controller


def _names_a_file(text: str) -> bool:
    path = expand_home(text)
    return text.startswith(SB3_PREFIX) or path.is_file() or path.suffix in (".safetensors", ".zip") or "/" in text


def _open_registered_model(reference: ModelReference, place: StrPath | None) -> RolloutController:
    registry = Registry(place)
    try:
        return RolloutController(reference.name, RegisteredModel(registry, reference))
    except BaseException:
        registry.close()
        raise


class Deployment:
    """A model that acts in this process. Get one from `steeple.deploy`, and close it after use.

    Several threads may use it, each with episodes of its own.
    """

    def __init__(self, controller: RolloutController, approve: Approver | None) -> None:
        self.version: int | None = None
        """The version that took the latest action. None for a policy file."""
        self.intervention: str | None = None
        """How the guard stepped in on the latest action, if it did.

        `filtered` means that the filter changed it, and `approved` that it was high-risk and allowed. After `high_risk`
        (not allowed), `timeout` or `error`, the action is the fallback's.
        """
        self._controller = controller
        self._dispatcher = controller.dispatcher
        self._approve = approve
        self._owner_pid: int | None = os.getpid()
        """The process that has the controller's thread, or None once closed."""
        atexit.register(self.close)

    def act(
        self,
        observation: Any,
        *,
        episode: str | int | None = None,
        start: bool = False,
        action_masks: Any = None,
        conditions: Mapping[str, Any] | None = None,
    ) -> Any:
        """Return the action to take for one observation.

        Args:
            episode: The episode's name, if there are several at once. An episode begins with its first observation.
            start: Whether to begin a new episode although the last has not ended. That one counts as cut short.
            action_masks: True for each legal action, if the policy was trained with masks.
            conditions: Whatever an incident in this episode should record, such as the site or the weather.

        Raises:
            InputError: The observation does not fit the policy's space, or is not finite.
            NoAction: The policy failed, and so did the fallback or there is none.
        """
        self._prepare_call()
        name = DEFAULT_EPISODE if episode is None else str(episode)
        pending = self._dispatcher.propose(observation, action_masks, name, conditions=conditions, is_restart=start)

        approved_by = None
        if self._approve and pending.decision.intervention == "high_risk":
            approved_by = _ask_for_approval(self._approve, pending)
        session, _, decision, _ = self._dispatcher.settle(pending, approved_by=approved_by)

        self.version = session.loaded.number or None
        self.intervention = decision.intervention
        return session.loaded.guard.action_for_user(decision.action)

    def feedback(
        self,
        reward: float | None = None,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
        *,
        episode: str | int | None = None,
    ) -> None:
        """Report what came of the latest actions, as `env.step` gives it. The `metrics` are read from `info`."""
        try:
            if is_vector(reward):
                reward, info = split_vector_reward(reward, info)
            reward = None if reward is None else float(reward)
        except (TypeError, ValueError):
            raise InputError(
                f"The reward is {reward!r:.100}, but must be one number or a vector.", kind="invalid_reward"
            ) from None
        if not isinstance(info, Mapping | None):
            raise InputError(f"info is {info!r:.100}, but must be a dict.", kind="invalid_info")

        self._prepare_call()
        name = DEFAULT_EPISODE if episode is None else str(episode)
        self._dispatcher.add_feedback(name, reward, info or {}, is_done=bool(terminated or truncated))

    def sync(self) -> None:
        """Do now what otherwise happens twice a second: write the records, judge them, and follow the registry."""
        self._controller.sync(wait=True)

    def close(self) -> None:
        """Write the last records, and stop serving.

        Episodes that have not ended are left out of the monitoring. A canary's go on counting as open
        episodes of its stage, with whatever they have reported.
        """
        atexit.unregister(self.close)
        if self._owner_pid == os.getpid():
            self._owner_pid = None
            self._controller.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _prepare_call(self) -> None:
        """Check that the controller's thread runs here, and let a shadowing candidate decide on the previous step."""
        if self._owner_pid != os.getpid():  # Without that thread it would miss a rollback, and keep no records.
            raise InputError(
                "This deployment has been closed, or was opened before a fork.",
                kind="deployment_closed",
                advice="Call steeple.deploy again.",
            )
        self._dispatcher.run_shadow()


def _ask_for_approval(approve: Approver, pending: PendingDecision) -> str | None:
    """Return the name of whoever approves a high-risk action, or None if it is refused."""
    loaded = pending.session.loaded
    observation = loaded.policy.observations.from_rows(pending.inputs.observation[0])
    answer = approve(observation, loaded.guard.action_for_user(pending.decision.proposed), pending.decision.reason)
    if not answer:
        return None
    return answer if isinstance(answer, str) else "the caller"
