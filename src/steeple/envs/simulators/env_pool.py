"""The adapter for an EnvPool, which is a Gymnasium vector environment with two habits of its own.

It takes its seeds only when it is built, and it can step just some of its copies.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from steeple.envs.faults import EnvContractError
from steeple.envs.simulators.simulator import Outcome, Simulator, layers_of_simulator, refuse_reset_options
from steeple.spaces.layout import Array

_MAX_C_INT = 2**31
_NO_TIME_LIMIT = _MAX_C_INT - 1


class EnvPool(Simulator):
    """An EnvPool with Gymnasium's interface, and with any of Gymnasium's vector wrappers around it."""

    autoreset = "next_step"

    def __init__(self, env: Any, name: str) -> None:
        *self._wrappers, pool = layers_of_simulator(env)
        if pool.config["max_num_players"] > 1:
            raise EnvContractError(f"{name} has several players, and Steeple trains one.", kind="multi_agent_env")
        if pool.is_async:
            raise EnvContractError(
                f"{name} steps only some of its copies at a time.", kind="async_env_pool", advice="Remove batch_size."
            )
        _build_spaces_quietly(pool)
        observation_space = _with_mission_as_text(env.single_observation_space)
        super().__init__(env, pool.num_envs, observation_space, env.single_action_space)
        self.seeds_each_copy = True
        self.is_trusted = not self._wrappers
        max_steps = pool.config["max_episode_steps"]
        self.time_limit = None if max_steps == _NO_TIME_LIMIT else max_steps

    def reset(self, seeds: Sequence[int] | None, options: dict[str, Any] | None = None) -> None:
        """Reset every copy. For new seeds, the pool is built again."""
        refuse_reset_options(options)
        if seeds is not None:
            self.seeds = [seed % _MAX_C_INT for seed in seeds]
            self._rebuild()
        self.observation, self.info = self.env.reset()

    def step(self, actions: Array, is_needed: Array | None = None) -> Outcome:
        """Step the copies that are needed."""
        if is_needed is None or self._wrappers:
            self.observation, reward, terminated, truncated, self.info = self.env.step(actions)
            return self._record_outcome(reward, terminated, truncated)

        rows = np.flatnonzero(is_needed)
        observation, *outcome, info = self.env.step(actions[rows], rows)
        self.observation = _with_rows(self.observation, rows, observation)
        self.info = _with_rows(self.info, rows, info)
        return self._record_outcome(*(_with_rows(np.zeros(self.num_envs), rows, values) for values in outcome))

    def render(self) -> Any:
        """Return a picture of the first copy."""
        return self.env.render()[0]

    def _rebuild(self) -> None:
        """Replace the pool with one that differs only in its seeds. EnvPool keeps its settings for drawing apart."""
        old_pool = self.env.unwrapped
        spec = type(old_pool.spec)(old_pool.spec.config._replace(env_seed=list(self.seeds)))
        pool = type(old_pool)(spec)
        _build_spaces_quietly(pool)
        vars(pool).update({name: value for name, value in vars(old_pool).items() if name.startswith("_render")})
        holder = self._wrappers[-1] if self._wrappers else self
        holder.env = pool
        old_pool.close()


def _build_spaces_quietly(pool: Any) -> None:
    """Have a pool build its spaces, which it keeps. Gymnasium would warn of their bounds, which no user can change."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*precision lowered by casting")
        _ = pool.observation_space, pool.action_space


def _with_mission_as_text(space: gym.Space[Any]) -> gym.Space[Any]:
    """Declare MiniGrid's `mission` as the text that it is. EnvPool gives its bytes, which would pass for features."""
    if not (isinstance(space, gym.spaces.Dict) and "mission" in space.spaces):
        return space
    (max_length,) = space["mission"].shape or (1,)
    return gym.spaces.Dict({**space.spaces, "mission": gym.spaces.Text(max_length)})


def _with_rows(batch: Any, rows: Array, new_rows: Any) -> Any:
    """Return a copy of an array, or of nested dicts of arrays, with some rows replaced."""
    if isinstance(batch, Mapping):
        return {key: _with_rows(values, rows, new_rows[key]) for key, values in batch.items()}
    updated = np.array(batch)
    updated[rows] = new_rows
    return updated
