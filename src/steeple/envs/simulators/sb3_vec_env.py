"""The adapter for a `VecEnv` of Stable-Baselines3 (SB3), which has a list with each copy's `info`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, unwrap_vec_normalize

from steeple.envs.action_masks import MASK_KEY
from steeple.envs.faults import ApiViolation, normalizing_wrapper_error
from steeple.envs.simulators.rows import select_observations
from steeple.envs.simulators.simulator import Outcome, Simulator, refuse_normalizing_copies, seed_for_whole_batch
from steeple.spaces.layout import Array

_STEP_CONTRACT = "A VecEnv's step returns four values: (observations, rewards, dones, a list with each copy's info)"


class SB3VecEnv(Simulator):
    """An SB3 `VecEnv`, with any of the wrappers that its creator has put around it."""

    autoreset = "same_step"

    def __init__(self, env: VecEnv) -> None:
        if unwrap_vec_normalize(env):
            raise normalizing_wrapper_error("VecNormalize", "observations")
        super().__init__(env, env.num_envs, env.observation_space, env.action_space)
        self._is_starting = np.ones(self.num_envs, bool)
        """Whether each copy's observation is the first of an episode."""

        self._infos_have_masks = False
        self._copies_have_masks = False
        self.seeds_each_copy = isinstance(env.unwrapped, DummyVecEnv | SubprocVecEnv)
        if self.seeds_each_copy:  # These two only gather ordinary environments.
            refuse_normalizing_copies(env.has_attr)
            self._copies_have_masks = env.has_attr("action_masks")
            if env.has_attr("_max_episode_steps"):
                self.time_limit = max(env.get_attr("_max_episode_steps"))

    def reset(self, seeds: Sequence[int] | None, options: dict[str, Any] | None = None) -> None:
        """Reset every copy. SB3 takes the seed and the options in calls of their own."""
        if seeds is not None and self.seeds_each_copy:
            self.seeds = seeds
            self.env.unwrapped._seeds = list(seeds)  # Its `seed` would fill this with consecutive numbers.
        elif seeds is not None:
            seed = seed_for_whole_batch(seeds)
            self.env.seed(seed)
            self.seeds = range(seed, seed + self.num_envs)
        if options:
            self.env.set_options(options)
        self.observation = self.env.reset()
        self.info = self.env.unwrapped.reset_infos
        self._infos_have_masks = any(info.get(MASK_KEY) is not None for info in self.info)
        self._is_starting = np.ones(self.num_envs, bool)

    def step(self, actions: Any, is_needed: Array | None = None) -> Outcome:
        """Step every copy. An ending is a termination, unless its `info` has `TimeLimit.truncated`."""
        if isinstance(actions, dict | tuple):  # A `VecEnv` takes such actions one by one.
            actions = [select_observations(self.action_space, actions, index) for index in range(self.num_envs)]
        result = self.env.step(actions)
        if not (isinstance(result, tuple | list) and len(result) == 4 and isinstance(result[3], tuple | list)):
            raise ApiViolation(f"it returned {result!r:.100}", kind="bad_step_result", advice=_STEP_CONTRACT)
        self.observation, reward, dones, self.info = result

        self._is_starting = self._one_for_each_copy(dones, "dones").astype(bool)
        truncated = np.zeros(self.num_envs, bool)
        for index in np.flatnonzero(self._is_starting).tolist():
            truncated[index] = self.info[index].get("TimeLimit.truncated", False)
        return self._record_outcome(reward, self._is_starting & ~truncated, truncated)

    def last_observations(self, indices: Array) -> Any:
        """Return these copies' `terminal_observation`."""
        given = [self.info[index].get("terminal_observation") for index in indices.tolist()]
        return self._stack_last_observations(indices, given, 'info["terminal_observation"]')

    def info_of(self, index: int, *, is_last: bool) -> Mapping[Any, Any]:
        """Return one copy's `info`. SB3 keeps that of a reset apart."""
        infos = self.env.unwrapped.reset_infos if self._is_starting[index] and not is_last else self.info
        info: Mapping[Any, Any] = infos[index]
        return info

    def action_masks(self) -> Any:
        """Return each copy's mask from its `info`, or else as SB3-Contrib would find them."""
        if self._infos_have_masks:
            return [self.info_of(index, is_last=False).get(MASK_KEY) for index in range(self.num_envs)]
        return self.env.env_method("action_masks") if self._copies_have_masks else self._masks_outside_info()

    def render(self) -> Any:
        """Return the first of the copies' pictures."""
        return self.env.get_images()[0]
