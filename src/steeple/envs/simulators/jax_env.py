"""The adapter for a JAX environment in gymnax's form, whose pure functions for one copy are mapped over a batch.

Such an environment has `default_params`, `reset(key, params)`, `step(key, state, action, params)`, and methods that
give its spaces. In today's gymnax, `step` returns both of Gymnasium's flags and the episode's last observation. It used
to return one flag, `done`, and many environments still have that form.
"""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from steeple.common.fast_jit import fast_jit
from steeple.common.jax_trees import from_plain_leaves, to_plain_leaves
from steeple.envs.action_masks import MASK_KEY
from steeple.envs.faults import ApiViolation, EnvContractError
from steeple.envs.simulators.packed_tree import PackedTree
from steeple.envs.simulators.rows import select_observations
from steeple.envs.simulators.simulator import Outcome, Simulator, refuse_reset_options
from steeple.spaces.layout import Array

TIME_LIMIT_PARAM = "max_steps_in_episode"
_STEPS_PAST_THE_LIMIT = 2
_MAX_SEED = 2**32
_NEXT_KEY = np.array([1, 0], np.uint32)
"""JAX's generator gives independent numbers for any two keys, so counting serves as well as splitting, and is free."""
_RESET_KEY = np.array([2**31, 0], np.uint32)
"""Leads from a step's key to that of a reset in the same step. Splitting would give one that the step may also draw."""
_QUICK_TO_COMPILE = {"xla_backend_optimization_level": 1}
"""For the reset of a whole batch, which is seldom called."""
_STEP_CONTRACT = (
    '`step` must return (observation, state, reward, terminated, truncated, info), with info["final_observation"], or '
    "else (observation, state, reward, done, info)"
)


class _Copy(NamedTuple):
    """All that there is to one copy. In a batch, every array has a leading axis."""

    key: jax.Array
    """The random key that was last used. It begins with a count of steps, and ends with the copy's seed."""
    state: PackedTree


class _Transition(NamedTuple):
    """What a step gives. If it has ended the episode, `observation` is the first of the next."""

    observation: Any
    last_observation: Any
    """What the step led to, before any reset. None if the environment does not tell."""
    reward: Any
    terminated: Any
    truncated: Any
    info: Any


class _StepOutput(NamedTuple):
    """A `_Transition` as compiled code returns it. Each array that is fetched costs as much as a cheap step."""

    observation: Any
    last_observation: Any
    outcome: jax.Array
    """The reward, and then the flags `terminated` and `truncated`."""
    info: Any


class JaxEnv(Simulator):
    """`num_envs` copies of a gymnax environment with these `params`. Each copy has a random key of its own."""

    autoreset = "same_step"

    def __init__(self, env: Any, params: Any, num_envs: int, name: str) -> None:
        # Every result is needed at once, so a dispatch thread only adds delay.
        jax.config.update("jax_cpu_enable_async_dispatch", False)  # type: ignore[no-untyped-call]
        observation_space = _to_gymnasium_space(env.observation_space(params), name)
        action_space = _to_gymnasium_space(env.action_space(params), name)
        super().__init__(env, num_envs, observation_space, action_space)
        self.seeds_each_copy = True
        self.is_trusted = True
        self._params = params
        self._reset_all = jax.jit(jax.vmap(partial(_reset, env, params)), compiler_options=_QUICK_TO_COMPILE)
        self._step_all = fast_jit(jax.vmap(partial(_step, env, params)))
        self._copies: _Copy | None = None
        if hasattr(env, "is_truncated") and TIME_LIMIT_PARAM in param_values(params):
            self.time_limit = int(param_values(params)[TIME_LIMIT_PARAM])

    def reset(self, seeds: Sequence[int] | None, options: dict[str, Any] | None = None) -> None:
        """Reset every copy."""
        refuse_reset_options(options)
        if seeds is not None:
            self.seeds = [seed % _MAX_SEED for seed in seeds]
        keys = np.array([(0, seed) for seed in self.seeds], np.uint32)
        if seeds is None and self._copies:
            keys = np.asarray(self._copies.key) + _NEXT_KEY
        self._copies, observation = self._reset_all(keys)
        self.observation = _to_numpy(observation)
        self.info = {}

    def step(self, actions: Array, is_needed: Array | None = None) -> Outcome:
        """Step every copy, in one call of compiled code."""
        self._copies, output = self._step_all(self._copies, actions)
        self.observation = _to_numpy(output.observation)
        self._last_observation = output.last_observation
        self.info = output.info
        outcome = np.asarray(output.outcome)
        return self._record_outcome(outcome[:, :-2], outcome[:, -2], outcome[:, -1])

    def last_observations(self, indices: Array) -> Any:
        """Return what these copies observed before they were reset."""
        return select_observations(self.observation_space, _to_numpy(self._last_observation), indices)

    def action_masks(self) -> Any:
        """Return the masks in the observations. A reset has no `info`, so they can be nowhere else."""
        if isinstance(self.observation, Mapping) and MASK_KEY in self.observation:
            return self.observation[MASK_KEY]
        if MASK_KEY in self.info:
            raise ApiViolation(
                "it gives action masks in `info`, which the first step of an episode lacks",
                kind="missing_action_mask",
                advice='Make the observation a dict, with an entry "action_mask". Or set env.action_mask: false',
            )
        return None

    def render(self) -> Any:
        """Return a picture of the first copy. gymnax's own environments draw with Matplotlib."""
        if not hasattr(self.env, "render"):
            raise NotImplementedError
        assert self._copies
        first_state = jax.tree.map(lambda leaf: leaf[0], self._copies.state)
        picture = self.env.render(first_state.unpack(), self._params)
        drawn = picture[0] if isinstance(picture, tuple) else picture
        if not hasattr(drawn, "figure"):
            return picture

        from matplotlib import pyplot

        figure = drawn.figure
        figure.canvas.draw()
        pixels = np.array(figure.canvas.buffer_rgba())
        pyplot.close(figure)
        return pixels

    def state(self) -> Any:
        """Return the copies' keys and states. These are unpacked, since a step may change the types of a reset."""
        return [np.asarray(leaf) for leaf in to_plain_leaves(_unpack_all(self._copies))]

    def restore(self, state: Any) -> None:
        """Go on from a `state`."""
        keys, states = from_plain_leaves(_unpack_all(self._copies), [np.array(leaf) for leaf in state])
        self._copies = _Copy(keys, _pack_all(states))

    def close(self) -> None:
        """Do nothing, since pure functions hold nothing."""


def param_values(params: Any) -> dict[str, Any]:
    """Return an environment's parameters by name. They may be an object such as a dataclass, or a dict."""
    if hasattr(params, "_asdict"):
        return dict(params._asdict())
    return dict(params if isinstance(params, Mapping) else getattr(params, "__dict__", {}))


def with_param_values(params: Any, values: Mapping[str, Any]) -> Any:
    """Return the parameters with some values changed. Raises `TypeError` for an unknown name, as a call would."""
    for name in values.keys() - param_values(params).keys():
        raise TypeError(f"the environment got an unexpected keyword argument {name!r}")
    if not values:
        return params
    if isinstance(params, Mapping):
        return {**params, **values}
    if hasattr(params, "_replace"):
        return params._replace(**values)
    changed = copy.copy(params)
    vars(changed).update(values)  # A frozen dataclass allows this too.
    return changed


_unpack_all = jax.jit(jax.vmap(lambda each: (each.key, each.state.unpack())))
_pack_all = jax.jit(jax.vmap(PackedTree.of))


def _reset(env: Any, params: Any, key: jax.Array) -> tuple[_Copy, Any]:
    """Return one copy at the start of an episode, and its observation."""
    observation, state = _start_episode(env, params, key)
    return _Copy(key, PackedTree.of(state)), observation


def _step(env: Any, params: Any, current: _Copy, action: jax.Array) -> tuple[_Copy, _StepOutput]:
    """Take one step in one copy, and reset it if that ends its episode."""
    key = current.key + _NEXT_KEY
    step_with = partial(_step_and_reset, env, key, current.state.unpack(), action)
    state, transition = step_with(params)

    # `done` covers the time limit too. An ending is the task's own only if it would also come under a later limit.
    limit = param_values(params).get(TIME_LIMIT_PARAM)
    unlimited = transition
    if limit is not None:
        _, unlimited = step_with(with_param_values(params, {TIME_LIMIT_PARAM: limit + _STEPS_PAST_THE_LIMIT}))
    terminated = jnp.logical_and(transition.terminated, unlimited.terminated)
    truncated = jnp.logical_or(transition.truncated, jnp.logical_and(transition.terminated, ~terminated))

    last_observation = unlimited.observation if transition.last_observation is None else transition.last_observation
    outcome = jnp.concatenate([jnp.ravel(part) for part in (transition.reward, terminated, truncated)])
    output = _StepOutput(transition.observation, last_observation, outcome, transition.info)
    return _Copy(key, PackedTree.of(state)), output


def _step_and_reset(env: Any, key: jax.Array, state: Any, action: jax.Array, params: Any) -> tuple[Any, _Transition]:
    """Return the next state and the transition, whichever form of `step` the environment has."""
    result: Any = env.step(key, state, action, params) if hasattr(env, "step") else ()
    if len(result) == 6 and "final_observation" in result[-1]:
        observation, state, reward, terminated, truncated, info = result
        other_info = {name: value for name, value in info.items() if name != "final_observation"}
        return state, _Transition(observation, info["final_observation"], reward, terminated, truncated, other_info)

    is_before_reset = _only_adds_a_reset_to_step_env(type(env))
    if is_before_reset:
        result = env.step_env(key, state, action, params)
    if len(result) != 5:
        raise ApiViolation(f"it returned {len(result)} values", kind="bad_step_result", advice=_STEP_CONTRACT)
    observation, state, reward, done, info = result

    last_observation = observation if is_before_reset else None
    first = _start_episode(env, params, key + _RESET_KEY)
    observation, state = jax.tree.map(partial(jnp.where, done), first, (observation, state))
    return state, _Transition(observation, last_observation, reward, done, False, info)


def _start_episode(env: Any, params: Any, key: jax.Array) -> tuple[Any, Any]:
    observation, state = env.reset(key, params) if hasattr(env, "reset") else env.reset_env(key, params)
    return observation, state


def _only_adds_a_reset_to_step_env(env_class: type) -> bool:
    """Return whether `step_env` is the whole transition, as it is unless a subclass or a wrapper has its own `step`."""
    owners_of_step = [base for base in env_class.__mro__ if "step" in vars(base)]
    return "step_env" in vars(owners_of_step[0]) if owners_of_step else hasattr(env_class, "step_env")


def _to_numpy(observation: Any) -> Any:
    return np.asarray(observation) if isinstance(observation, jax.Array) else jax.tree.map(np.asarray, observation)


def _to_gymnasium_space(space: Any, name: str) -> gym.Space[Any]:
    """Convert one of gymnax's spaces, or anything with the same attributes."""
    if isinstance(space, gym.Space):
        return space
    if hasattr(space, "n"):
        return gym.spaces.Discrete(int(space.n))
    if hasattr(space, "low"):
        dtype: Any = np.dtype(getattr(space, "dtype", np.float32))
        low, high = (np.broadcast_to(bound, space.shape).astype(dtype) for bound in (space.low, space.high))
        return gym.spaces.Box(low, high, dtype=dtype)

    parts = getattr(space, "spaces", None)
    if isinstance(parts, Mapping):
        return gym.spaces.Dict({key: _to_gymnasium_space(part, name) for key, part in parts.items()})
    if isinstance(parts, Sequence):
        return gym.spaces.Tuple([_to_gymnasium_space(part, name) for part in parts])
    raise EnvContractError(
        f"{name} has the space {space!r:.100}.",
        kind="missing_space",
        advice="Return one of gymnax's or of Gymnasium's spaces.",
    )
