"""A policy behind the user's safety filter, with a fallback controller for when the policy may not or cannot act.

The filter and the fallback together are the policy's *guard*. The filter gets the observation and the policy's action,
and returns the action to take, or `HighRisk` if a person has to approve it. The fallback gets the observation and
returns an action. A *watchdog* makes a call with a time limit.
"""

import copy
import inspect
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from steeple.credentials.redaction import redact
from steeple.errors import HighRisk, InputError, NoAction
from steeple.policy.policy import Policy
from steeple.policy.wrapped import WrappedPolicy, WrappedPolicyState
from steeple.releases.runtime.inference.decision import Decision, EpisodeMemory, GuardInput
from steeple.releases.runtime.inference.watchdog import CallTimedOut, Watchdog
from steeple.spaces.layout import Array

_MAX_ERROR_LENGTH = 500

_PolicyOutput = list[tuple[Any, Any]]
"""Empty until the policy has acted, and then one pair of its action and its next state.

It is filled in rather than returned, so that both are still known if the filter then fails or times out.
"""


class GuardFunction:
    """The user's safety filter or fallback: a function, or a class of which each episode gets an instance to call.

    `reference` names it, as in `safety.py:keep_clear`, and `parameters` are the arguments that it has to accept.
    """

    def __init__(self, reference: str, target: Callable[..., Any], parameters: tuple[str, ...]) -> None:
        self.reference = reference
        self.is_class = isinstance(target, type)
        self._target = target
        try:
            function = target() if self.is_class else target
            self._takes_masks = _check_signature(function, parameters)
        except Exception as error:
            raise InputError(
                f"{reference} must be a function of ({', '.join(parameters)}), or a class without arguments whose "
                f"instances are called so: {error}.",
                kind="invalid_guard_signature",
            ) from None

    def __call__(self, memory: EpisodeMemory, mask: Array | None, *arguments: Any) -> Any:
        """Call the user's code with `arguments`, and with the action mask if it asks for that."""
        function = self._target
        if self.is_class:
            if self not in memory.instances:
                memory.instances[self] = self._target()
            function = memory.instances[self]

        if self._takes_masks:
            return function(*arguments, action_masks=None if mask is None else mask[0].copy())
        return function(*arguments)


class Guard:
    """Decides on actions with a policy, a safety filter and a fallback. One thread may use it at a time.

    Args:
        is_sampled: Whether to sample the policy's actions rather than take its best.
        timeout_ms: How long the policy and the filter may take together.
        hides_error_text: Whether to describe errors by type and line alone, since their words may quote values that
            are to be redacted.
    """

    def __init__(
        self,
        policy: Policy | WrappedPolicy,
        *,
        is_sampled: bool = False,
        safety_filter: GuardFunction | None = None,
        fallback: GuardFunction | None = None,
        timeout_ms: float | None = None,
        hides_error_text: bool = False,
    ) -> None:
        self._policy = policy
        self._observations = policy.observations
        self._is_stateful = policy.stateful
        self._is_sampled = is_sampled
        self._filter = safety_filter
        self._fallback = fallback
        self._hides_error_text = hides_error_text

        self._configured_watchdog = Watchdog(timeout_ms / 1000) if timeout_ms else None
        self._policy_watchdog = self._configured_watchdog
        self._fallback_watchdog: Watchdog | None = None

        has_instances = any(function.is_class for function in (safety_filter, fallback) if function)
        self.needs_episode = self._is_stateful or has_instances
        """Whether anything remembers earlier steps, so that each observation has to name its episode."""

    @property
    def is_passthrough(self) -> bool:
        """Whether it takes the policy's greedy actions as they are, with no filter and no time limit."""
        return not (self._filter or self._policy_watchdog or self._is_sampled)

    def set_hang_limit(self, seconds: float | None) -> None:
        """Limit how long the fallback may take, and the policy too if it has no `timeout_ms`. None lifts the limit.

        A new policy on trial gets such a limit, so that code which hangs cannot stop the service.
        """
        self._fallback_watchdog = Watchdog(seconds) if seconds else None
        self._policy_watchdog = self._configured_watchdog or self._fallback_watchdog

    def clone(self, *, keeps_timeout: bool = True) -> "Guard":
        """Return a guard with the same policy and code, for another thread to use."""
        clone = copy.copy(self)
        clone._configured_watchdog = None
        if self._configured_watchdog and keeps_timeout:
            clone._configured_watchdog = Watchdog(self._configured_watchdog.seconds)
        clone.set_hang_limit(None)
        return clone

    def decide(self, inputs: GuardInput, memory: EpisodeMemory, features: Array | None = None) -> Decision:
        """Run the policy and the filter for one step, and advance `memory`.

        This never raises. If the decision has no action, `fall_back` gives it one. `features` is the network's
        encoding of the observation, if the caller already has that from checking it.
        """
        output: _PolicyOutput = []
        watchdog = self._policy_watchdog
        try:
            if watchdog:
                decision: Decision = watchdog.call(self._act_and_filter, inputs, features, memory, output)
            else:
                decision = self._act_and_filter(inputs, features, memory, output)
        except (Exception, SystemExit) as error:
            decision = self._failed_decision(error, output)

        memory.step += 1
        if output:
            _, state = output[0]
            if isinstance(state, WrappedPolicyState):
                memory.wrapped_state = state
                memory.policy_state = state.numbers
            elif self._is_stateful:
                memory.policy_state = state
        return decision

    def fall_back(self, decision: Decision, inputs: GuardInput, memory: EpisodeMemory) -> Decision:
        """Return `decision` with the fallback's action. Raise `NoAction` if there is no fallback, or it fails too."""
        if not self._fallback:
            raise NoAction(
                f"There is no action: {decision.reason}.",
                kind="no_fallback",
                advice="Set release.fallback to have one take over.",
            )

        watchdog = self._fallback_watchdog
        try:
            observation = self._observations.from_rows(inputs.observation[0])
            if watchdog:
                action = watchdog.call(self._fallback, memory, inputs.mask, observation)
            else:
                action = self._fallback(memory, inputs.mask, observation)
            return decision._replace(action=self._validate_action(action, inputs.mask))
        except (Exception, SystemExit) as error:
            raise NoAction(
                f"There is no action: {decision.reason}, and {self._fallback.reference} failed too: "
                f"{self._describe_error(error)}",
                kind="fallback_failed",
            ) from None

    def decide_without_approval(self, inputs: GuardInput, memory: EpisodeMemory) -> Decision:
        """Make a whole decision where nobody can approve a high-risk action, so that the fallback acts instead.

        If even the fallback fails, the result is an `error` without an action.
        """
        decision = self.decide(inputs, memory)
        if decision.action is not None:
            return decision
        try:
            return self.fall_back(decision, inputs, memory)
        except NoAction as error:
            return decision._replace(intervention="error", reason=str(error))

    def action_for_user(self, action: Any) -> Any:
        """Return a decision's action as a member of the space, in arrays of its own that the user's code may change."""
        return self._policy.actions.leaf.nest(action.copy()) if action.ndim else action

    def _act_and_filter(
        self, inputs: GuardInput, features: Array | None, memory: EpisodeMemory, output: _PolicyOutput
    ) -> Decision:
        """Run the policy and then the filter. A time-out leaves this running, so it changes nothing but `output`."""
        policy = self._policy
        noise = None
        if self._is_sampled:
            noise = policy.noise(np.random.default_rng([memory.seed, memory.step]), 1)

        state: WrappedPolicyState | Array
        if isinstance(policy, WrappedPolicy):
            previous_state = memory.wrapped_state or WrappedPolicyState(memory.policy_state)
            actions, state = policy.predict_rows(inputs.observation, inputs.mask, previous_state, noise, memory.lives)
        else:
            if features is None:
                features = self._observations.encode(self._observations.cast_rows(inputs.observation), inputs.mask)
            # The state of a policy without wrappers is its network's input, which holds past frames and the memory.
            if not self._is_stateful:
                state = features
            elif memory.policy_state is None:
                state = policy.network.inputs.initial_rows(features)
            else:
                state = policy.network.inputs.push_frame(memory.policy_state, features)
            actions = policy.act(state, noise)

        action = actions[0]
        output.append((action, state))
        if self._filter:
            return self._apply_filter(self._filter, action, inputs, memory)
        return Decision(action, action)

    def _apply_filter(
        self, safety_filter: GuardFunction, proposed: Any, inputs: GuardInput, memory: EpisodeMemory
    ) -> Decision:
        observation = self._observations.from_rows(inputs.observation[0])
        answer = safety_filter(memory, inputs.mask, observation, self.action_for_user(proposed))
        if answer is proposed:
            return Decision(proposed, proposed)
        if isinstance(answer, HighRisk):
            return Decision(None, proposed, "high_risk", redact(str(answer.reason)))

        action = self._validate_action(answer, inputs.mask)
        if (action == proposed).all():
            return Decision(proposed, proposed)
        return Decision(action, proposed, "filtered")

    def _failed_decision(self, error: BaseException, output: _PolicyOutput) -> Decision:
        """Return the decision, still without an action, for a policy or filter that timed out or raised."""
        proposed = output[0][0] if output else None
        if isinstance(error, CallTimedOut):
            return Decision(None, proposed, "timeout", str(error))
        culprit = self._filter.reference if output and self._filter else "the policy"
        return Decision(None, proposed, "error", f"{culprit} failed: {self._describe_error(error)}")

    def _validate_action(self, action: Any, mask: Array | None) -> Any:
        """Return the user's action in the action space's own type, or raise `ValueError` if it is not legal."""
        if action is None:
            raise ValueError("it returned None. It must return the action to take")
        return self._policy.actions.validate(action, None if mask is None else mask[0])

    def _describe_error(self, error: BaseException) -> str:
        if self._hides_error_text and error.__traceback__:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return f"{type(error).__name__} in {frame.name}, line {frame.lineno}"
        return redact(f"{type(error).__name__}: {error}")[:_MAX_ERROR_LENGTH]


def _check_signature(function: Callable[..., Any], parameters: tuple[str, ...]) -> bool:
    """Raise `TypeError` unless the function accepts these parameters. Return whether it also takes `action_masks`."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # A compiled function may have no signature.
        return False
    takes_masks = "action_masks" in signature.parameters
    keywords = {"action_masks": None} if takes_masks else {}
    signature.bind(*parameters, **keywords)
    return takes_masks
