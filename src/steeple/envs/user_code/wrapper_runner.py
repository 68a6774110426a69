"""Running one of the user's wrappers without its environment, so that a policy can include the wrapper.

A wrapper calls its environment's `step` and waits for the answer, but a policy has to return the action and be called
again later. So the wrapper runs around a stub environment, which answers with the observations that are already known
and interrupts the wrapper when it asks for a further one. When that observation arrives, the same call is made again,
on a copy of the wrapper from before the call.
"""

import copy
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from steeple.envs.build import Env, apply_wrapper, wrappers_of
from steeple.envs.config import ConstructorCall
from steeple.envs.user_code.locate import Creator
from steeple.envs.user_code.variables import VariableValues
from steeple.errors import EnvFault
from steeple.spaces.conversion import gym_action_space_of, gym_space_of
from steeple.spaces.env_spaces import EnvSpaces

_STATELESS_BASES = (gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper)


@dataclass(frozen=True)
class WrapperState:
    """How far a wrapper has come in one episode. Either a call of its `reset` or `step` is pending, or has returned."""

    wrapper: Any = None
    """The wrapper object, as it was before the pending call or after the one that has returned."""
    is_reset: bool = True
    """Whether that call is `reset`, and not `step`."""
    outer_action: Any = None
    """The action that `step` was called with."""
    inner_observations: tuple[Any, ...] = ()
    """The environment's observations that have arrived since the call began."""
    observation: Any = None
    """The observation that the call has returned, or None while it is pending."""
    action: Any = None
    """The action that the pending call wants the environment to take."""


class WrapperRunner:
    """Runs one wrapper around a stub environment, for any number of episodes at once.

    The runner holds no episode's state: each method takes a `WrapperState`, and returns the next one.

    Args:
        creator: The wrapper's class, or a function that applies the wrapper.
        call: The wrapper's name and arguments, as the experiment file gives them.
        variables: The values of any `${VARIABLE}` in those arguments.
        inner_spaces: The spaces of the environment that the wrapper was trained around.
        time_limit: That environment's time limit.
        is_stateful: Whether to run the wrapper's `reset` and `step`. Otherwise only its `observation` and `action` are
            called, which is much faster but needs `is_stateless_wrapper` to hold.
    """

    def __init__(
        self,
        creator: Creator,
        call: ConstructorCall,
        variables: VariableValues,
        *,
        inner_spaces: EnvSpaces,
        time_limit: int | None,
        is_stateful: bool,
    ) -> None:
        self._reference = call.id
        self._is_stateful = is_stateful
        with self._blame_wrapper():
            stub = _StubEnv(inner_spaces, time_limit)
            self._wrapper = apply_wrapper(stub, creator, call, variables)
        self._layers = wrappers_of(self._wrapper)

        self._shared_objects: dict[int, Any] = {}
        """A memo for `deepcopy`, so that spaces and specs, which never change, are not copied at every step."""
        for layer in (*self._layers, stub):
            for value in vars(layer).values():
                if isinstance(value, gym.Space | EnvSpec):
                    self._shared_objects[id(value)] = value

    def observe(self, state: WrapperState | None, observation: Any) -> WrapperState:
        """Give the wrapper the environment's next observation. With no `state`, that is the first of an episode."""
        with self._blame_wrapper():
            if self._is_stateful:
                state = state or WrapperState(self._wrapper)
                return self._attempt_call(replace(state, inner_observations=(*state.inner_observations, observation)))

            for layer in reversed(self._layers):
                if isinstance(layer, gym.ObservationWrapper):
                    observation = layer.observation(observation)
            return WrapperState(observation=observation)

    def act(self, state: WrapperState, action: Any) -> WrapperState:
        """Give the wrapper the policy's action, once the wrapper has returned an observation."""
        with self._blame_wrapper():
            if self._is_stateful:
                state = self._attempt_call(WrapperState(state.wrapper, is_reset=False, outer_action=action))
                if state.observation is not None:
                    raise RuntimeError("its step returned without stepping the environment")
                return state

            for layer in self._layers:
                if isinstance(layer, gym.ActionWrapper):
                    action = layer.action(action)
            return WrapperState(action=action)

    def _attempt_call(self, state: WrapperState) -> WrapperState:
        """Make the pending call from its start, on copies, with the observations that have arrived so far."""
        originals = (state.wrapper, state.outer_action, state.inner_observations)
        wrapper, action, observations = copy.deepcopy(originals, dict(self._shared_objects))
        stub = wrapper.unwrapped
        stub.step_observations = deque(observations)
        try:
            if state.is_reset:
                stub.reset_observation = stub.step_observations.popleft()
                result = wrapper.reset()
            else:
                result = wrapper.step(action)
        except _ActionRequested as request:
            return replace(state, action=request.action)
        return WrapperState(wrapper, state.is_reset, observation=result[0])

    @contextmanager
    def _blame_wrapper(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = f"The wrapper {self._reference} raised {type(error).__name__}: {error}"
            raise EnvFault(cause, kind="wrapper_raised") from error


def is_stateless_wrapper(wrapper: Env) -> bool:
    """Return whether a wrapper's class says that it maps each observation, action or reward by itself.

    That is so for an `ObservationWrapper`, `ActionWrapper` or `RewardWrapper` that keeps its base's `step` and `reset`.
    """
    wrapper_class = type(wrapper)
    return any(
        issubclass(wrapper_class, base) and wrapper_class.step is base.step and wrapper_class.reset is base.reset
        for base in _STATELESS_BASES
    )


class _ActionRequested(BaseException):
    """Interrupts a wrapper that wants an action taken. No `except Exception` in the wrapper catches it."""

    def __init__(self, action: Any) -> None:
        super().__init__()
        self.action = action


class _StubEnv(gym.Env[Any, Any]):
    """Has an environment's spaces and time limit, and replays the observations that it is given.

    Its reward is NaN, so that a wrapper which uses rewards to make observations is found out.
    """

    def __init__(self, spaces: EnvSpaces, time_limit: int | None) -> None:
        self.observation_space = gym_space_of({leaf.path: leaf for leaf in spaces.observation})
        self.action_space = gym_action_space_of(spaces.action)
        self.spec = EnvSpec("Stub", max_episode_steps=time_limit)
        self.reset_observation: Any = None
        self.step_observations: deque[Any] = deque()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self.reset_observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.step_observations:
            raise _ActionRequested(action)
        return self.step_observations.popleft(), math.nan, False, False, {}
