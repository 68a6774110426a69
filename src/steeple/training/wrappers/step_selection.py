"""Choosing what stands for one Gymnasium wrapper in a saved policy, so that it can act on the bare environment.

A *step* repeats, inside the policy, one thing that a wrapper does, such as a resize or a frame stack. The choice is the
simplest that repeats the wrapper's recorded episodes:

1. no steps, if the wrapper is *neutral*: it changes neither observations nor actions;
2. a *translation* of Gymnasium's own wrappers into steps that need only NumPy;
3. a step that runs the wrapper's own code.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np

from steeple.common.files import strict_json
from steeple.envs.build import Env, time_limit_of, wrappers_of
from steeple.envs.config import ConstructorCall, UserCode
from steeple.envs.user_code.locate import locate_wrapper
from steeple.envs.user_code.wrapper_runner import is_stateless_wrapper
from steeple.errors import EnvFault, SteepleError
from steeple.policy.wrappers.step import WrapperStep
from steeple.policy.wrappers.user_wrapper import UserWrapperRunner, UserWrapperStep
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.extremes import FAR_BOUND, extreme_rows
from steeple.spaces.layout import SpaceLeaf
from steeple.spaces.observations import ObservationEncoder
from steeple.training.wrappers.runners import make_wrapper_runner
from steeple.training.wrappers.tracing import LayerTrace
from steeple.training.wrappers.translation import is_neutral_wrapper, translate_wrapper
from steeple.training.wrappers.verification import changes_nothing, passes_through, reproduces

_NUM_EXTREME_OBSERVATIONS = 16


class WrapperNotIncludable(Exception):
    """A wrapper cannot be made a part of the policy. The message is the reason, and follows the wrapper's name."""


@dataclass(frozen=True)
class TracedWrapper:
    """One entry of `env.wrappers`, as it was built and recorded."""

    call: ConstructorCall
    inner_env: Env
    """The environment that the entry was given."""
    outer_env: Env
    """The environment that it returned."""
    inner_spaces: EnvSpaces | None
    """The inner environment's spaces, or None if they are not made of numbers."""
    outer_spaces: EnvSpaces | None
    episodes: list[tuple[LayerTrace, LayerTrace]]
    """Each recorded episode, as the inner and the outer environment saw it."""

    @property
    def added_wrappers(self) -> list[Env]:
        """The wrapper objects that the entry added, innermost first. A function may have added several."""
        return _wrappers_between(self.inner_env, self.outer_env)

    @property
    def declares_transform(self) -> bool:
        """Whether the class of an added wrapper says that it changes observations or actions."""
        return any(isinstance(added, gym.ObservationWrapper | gym.ActionWrapper) for added in self.added_wrappers)

    @property
    def seems_idle(self) -> bool:
        """Whether the entry kept the spaces and changed nothing in the recordings, and declares no change either."""
        if self.inner_spaces != self.outer_spaces or self.declares_transform:
            return False
        return all(changes_nothing(inner, outer) for inner, outer in self.episodes)


def select_steps(wrapper: TracedWrapper, code: UserCode) -> Sequence[WrapperStep]:
    """Return the simplest steps that repeat a wrapper's recordings. Raises `WrapperNotIncludable` if none do."""
    if is_neutral_by_class(wrapper.inner_env, wrapper.outer_env):
        return []

    # A wrapper that makes an episode of each life does not always reset what it wraps, which then shows no start.
    whole_episodes = [(inner, outer) for inner, outer in wrapper.episodes if inner.was_reset]
    if not whole_episodes:
        raise WrapperNotIncludable("does not call the reset of the environment that it wraps")
    wrapper = replace(wrapper, episodes=whole_episodes)

    translation = _verified_translation(wrapper)
    if translation:
        return translation
    try:
        step = _verified_user_step(wrapper, code)
    except WrapperNotIncludable:
        if wrapper.seems_idle:
            return []  # At most, it chooses where an episode begins.
        raise

    steps_env_in_reset = any(inner.num_steps_in_outer_reset for inner, _ in wrapper.episodes)
    assert step.runner
    if wrapper.seems_idle and not steps_env_in_reset and _is_idle_at_extremes(step.runner, step.inner_spaces):
        return []
    return [step]


def is_neutral_by_class(inner_env: Env, outer_env: Env) -> bool:
    """Return whether the classes of the wrappers between two environments say that a policy needs nothing of them."""
    if outer_env is inner_env:
        return True
    added_wrappers = _wrappers_between(inner_env, outer_env)
    return bool(added_wrappers) and all(map(is_neutral_wrapper, added_wrappers))


def _verified_translation(wrapper: TracedWrapper) -> list[WrapperStep] | None:
    """Return the steps of Gymnasium's own wrappers, if the entry added only those and they repeat the recordings."""
    if not (wrapper.inner_spaces and wrapper.outer_spaces):
        return None

    # These errors come from spaces that are not numbers, or from another version of Gymnasium.
    with suppress(ValueError, LookupError, AttributeError):
        steps = []
        for added in wrapper.added_wrappers:
            translation = translate_wrapper(added)
            if translation is None:
                return None
            steps += translation
        if all(
            reproduces(steps, wrapper.inner_spaces, wrapper.outer_spaces, inner.after_outer_reset(), outer)
            for inner, outer in wrapper.episodes
        ):
            return steps
    return None


def _verified_user_step(wrapper: TracedWrapper, code: UserCode) -> UserWrapperStep:
    """Return a step that runs the wrapper's own code and repeats the recordings, without state if that is enough."""
    inner_spaces = wrapper.inner_spaces
    outer_spaces = wrapper.outer_spaces
    if not (inner_spaces and outer_spaces):
        raise WrapperNotIncludable("wraps observations or actions that are not plain arrays of numbers")

    wrapper_class = locate_wrapper(wrapper.call.id, code)
    passes_actions_on = inner_spaces.action == outer_spaces.action and all(
        _passes_actions_on(inner, outer, inner_spaces.action) for inner, outer in wrapper.episodes
    )
    stateful_step = UserWrapperStep(
        reference=wrapper.call.id,
        args=strict_json(dict(wrapper.call.args)),
        inside=inner_spaces.to_json(),
        outside=outer_spaces.to_json(),
        time_limit=time_limit_of(wrapper.inner_env),
        remembers=True,
        changes_actions=not passes_actions_on,
    )
    candidates = [stateful_step]
    added_wrappers = wrapper.added_wrappers
    if added_wrappers and all(is_stateless_wrapper(added) or is_neutral_wrapper(added) for added in added_wrappers):
        candidates.insert(0, replace(stateful_step, remembers=False))

    # The episodes go backwards, so that whatever the wrapper carries from one to the next does not happen to be right.
    episodes = list(reversed(wrapper.episodes))
    reason = "depends on more than the episode's observations and actions: on chance, rewards, info or the simulator"
    for candidate in candidates:
        try:
            step = replace(candidate, runner=make_wrapper_runner(candidate, wrapper_class, code.variables))
            if all(reproduces([step], inner_spaces, outer_spaces, inner, outer) for inner, outer in episodes):
                return step
        except (EnvFault, ValueError, TypeError) as error:
            reason = f"needs more than observations and actions to run ({str(error).rstrip('.')})"
    raise WrapperNotIncludable(reason)


def _is_idle_at_extremes(runner: UserWrapperRunner, spaces: EnvSpaces) -> bool:
    """Return whether a wrapper also leaves extreme observations and actions alone, which random play may not reach."""
    encoder = ObservationEncoder(spaces.observation, exact=True)
    rows = extreme_rows(encoder, _NUM_EXTREME_OBSERVATIONS, np.random.default_rng(0))
    action_bounds = [
        np.clip(bounds, -FAR_BOUND, FAR_BOUND).astype(spaces.action.dtype).reshape(spaces.action.shape)
        for bounds in spaces.action.bounds()
    ]
    inner = LayerTrace(observations=[encoder.from_rows(row) for row in rows])
    outer = LayerTrace(actions=[spaces.action.nest(action_bounds[index % 2][()]) for index in range(len(rows))])

    state = None
    try:
        with np.errstate(all="ignore"):
            for observation, action in zip(inner.observations, outer.actions, strict=True):
                state = runner.observe(state, observation)
                outer.observations.append(state.observation)
                state = runner.act(state, action)
                inner.actions.append(state.action)
            return passes_through(inner, outer)
    except SteepleError:  # A wrapper that rejects such input has not been seen to change it.
        return True


def _passes_actions_on(inner: LayerTrace, outer: LayerTrace, space: SpaceLeaf) -> bool:
    """Return whether each action that reached the inner environment is one that the wrapper was given."""

    def distinct(actions: list[Any]) -> set[bytes]:
        return {space.unnest(action).astype(float).tobytes() for action in actions}

    return distinct(inner.after_outer_reset().actions) <= distinct(outer.actions)


def _wrappers_between(inner_env: Env, outer_env: Env) -> list[Env]:
    """Return the wrappers between two environments, innermost first, or none if one holds the other in another way."""
    wrappers = wrappers_of(outer_env)
    if not any(wrapper.env is inner_env for wrapper in wrappers):  # type: ignore[attr-defined]
        return []
    outermost_first = list(takewhile(lambda wrapper: wrapper is not inner_env, wrappers))
    return list(reversed(outermost_first))
