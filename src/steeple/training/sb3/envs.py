"""The `VecEnv` that SB3 trains on.

It is made of SB3's own classes, around environments that Steeple seeds, checks at every step, and can restore from a
checkpoint.
"""

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, VecNormalize

from steeple.config.checks.sb3_compatibility import find_mask_mismatch
from steeple.config.sections.settings import Settings
from steeple.envs.config import UserCode
from steeple.envs.env_list import EnvList
from steeple.envs.seeding import seed_global_generators
from steeple.envs.snapshot import MAX_REPLAYED_STEPS, restore_envs, snapshot_envs
from steeple.errors import Diverged, InputError
from steeple.spaces.layout import Array
from steeple.training.sb3.frames import FrameStacker, PartKey, SB3Observation, map_parts, space_parts
from steeple.training.seeds import EpisodeSeeds, SeedStream


class CheckedEnv(gym.Wrapper[Any, Any, Any, Any]):
    """One environment for SB3, with its frames stacked and each step checked for faults such as NaN.

    `env_list` holds just this environment. `next_seed` gives the seed of each episode, in the place of SB3's.
    """

    def __init__(self, env_list: EnvList, frames: FrameStacker, next_seed: Callable[[], int | None]) -> None:
        super().__init__(env_list.envs[0])
        self.env_list = env_list
        self.observation_space = frames.stacked_space
        self._frames = frames
        self._frame_parts = space_parts(frames.frame_space)
        self._next_seed = next_seed
        self._stack: SB3Observation = None
        self._episode_return = 0.0
        self._episode_actions: deque[Array] = deque(maxlen=MAX_REPLAYED_STEPS)
        """Repeating these from the episode's seed brings the environment back after a restart."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Begin the next episode. The arguments are ignored."""
        self.env_list.reset_env(0, self._next_seed())
        self._episode_actions.clear()
        self._episode_return = 0.0
        self._stack = self._frames.initial_stack(self._latest_frame())
        _, info = self.env_list.last_result
        return self._stacked_observation(), dict(info or {})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take one step. Raises `Diverged` for an action that is not finite, so that the environment is not blamed."""
        if not np.isfinite(action).all():
            raise Diverged("the policy's actions are no longer finite")
        action_space = self.env_list.action_leaf
        actions = np.array(action, action_space.dtype).reshape(1, *action_space.shape)
        self._episode_actions.append(actions)

        (reward,), endings = self.env_list.step_envs(actions.copy(), [0])
        self._episode_return += reward
        self._stack = self._frames.push(self._stack, self._latest_frame())

        terminated = False
        truncated = False
        if endings:
            _, terminated = endings[0]
            truncated = not terminated
        info = self.env_list.last_result[-1]
        return self._stacked_observation(), reward, terminated, truncated, dict(info or {})

    def action_masks(self) -> Array:
        """Return which actions are legal now. MaskablePPO calls this."""
        assert self.env_list.masks is not None
        return np.asarray(self.env_list.masks[0] > 0)

    def state(self) -> list[Any]:
        """Return the episode in progress. Checkpoints store this list, so its order must not change."""
        return [snapshot_envs(self.env_list), np.array(self._episode_actions), self._episode_return, self._stack]

    def restore(self, saved: list[Any], *, is_seeded: bool) -> bool:
        """Bring back the episode in a checkpoint, and return whether that worked.

        Only an episode that `is_seeded` can be brought back by repeating its actions.
        """
        env_snapshot, actions, self._episode_return, self._stack = saved
        self._episode_actions = deque(actions, MAX_REPLAYED_STEPS)
        lost = restore_envs(
            self.env_list, env_snapshot, actions if is_seeded else None, np.array([self._episode_return])
        )
        return not lost

    def _latest_frame(self) -> SB3Observation:
        """Return the newest observation as a batch of one, in the types and shapes that its space declares."""
        self.env_list.encode_observations()  # This raises an error if the observation does not fit its space.
        observation = self.env_list.last_result[0]
        if None not in self._frame_parts:
            observation = {key: observation[key] for key in self._frame_parts}
        return map_parts(self._cast_part, observation)

    def _cast_part(self, key: PartKey, value: Any) -> Array:
        space = self._frame_parts[key]
        return np.array(value, space.dtype).reshape(1, *space.shape)

    def _stacked_observation(self) -> SB3Observation:
        return map_parts(lambda _, part: part[0], self._stack)


class SB3TrainingEnvs:
    """The training environments of one SB3 run. They are closed when `cleanup` is."""

    def __init__(self, settings: Settings, code: UserCode, seed: int, cleanup: ExitStack) -> None:
        self._episode_seeds = EpisodeSeeds(seed, SeedStream.TRAINING)
        self._num_episodes = 0
        first_seed = self._episode_seeds[0]
        seed_global_generators(first_seed)

        env_lists = []
        for index in range(settings.train.envs):
            # Each environment takes two seeds, as it does in a list of several.
            env_list = EnvList(settings.env_config(code), 1, first_seed + 2 * index, settings.policy.image_reading)
            env_lists.append(cleanup.enter_context(env_list))
        _require_usable_by_sb3(env_lists[0], settings)

        first_env = env_lists[0].envs[0]
        reseed = settings.env.reseed
        self._seeds_every_episode = env_lists[0].reseeds_by_default if reseed is None else reseed
        self.frames = FrameStacker(first_env.observation_space, settings.env.frame_stack)
        self.envs = [CheckedEnv(env_list, self.frames, self._next_seed) for env_list in env_lists]
        self._monitor = VecMonitor(DummyVecEnv([partial(_identity, env) for env in self.envs]))
        self.vec_env = _with_normalization(self._monitor, settings)
        """What the model trains on."""

    def progress_marker(self) -> list[tuple[int, int]]:
        """Return a value that changes with every step and reset, so that a hang can be noticed."""
        return [env.env_list.progress_marker() for env in self.envs]

    def state(self) -> list[Any]:
        """Return the episodes in progress, and how many have begun. Checkpoints store this list in this order."""
        env_states = [env.state() for env in self.envs]
        return [self._num_episodes, self._monitor.episode_returns, self._monitor.episode_lengths, env_states]

    def restore(self, saved: list[Any]) -> int:
        """Bring back the episodes in a checkpoint, and return how many of them are lost."""
        self._num_episodes, self._monitor.episode_returns, self._monitor.episode_lengths, env_states = saved
        num_lost = 0
        for env, env_state in zip(self.envs, env_states, strict=True):
            if not env.restore(env_state, is_seeded=self._seeds_every_episode):
                num_lost += 1
        return num_lost

    def _next_seed(self) -> int | None:
        """Return the seed of the next episode. Each environment's first episode is always seeded."""
        episode_number = self._num_episodes
        self._num_episodes += 1
        if self._seeds_every_episode or episode_number < len(self.envs):
            return self._episode_seeds[episode_number]
        return None


def _identity(env: CheckedEnv) -> CheckedEnv:
    """Return `env`. `DummyVecEnv` takes functions that make environments, and these are already made."""
    return env


def _require_usable_by_sb3(env_list: EnvList, settings: Settings) -> None:
    """Raise an `InputError` if SB3 cannot read the observations, or if action masks and algorithm do not match."""
    space = env_list.envs[0].observation_space
    if env_list.unreadable_parts or not all(map(_can_sb3_read, space_parts(space).values())):
        raise InputError(
            f"SB3 cannot read observations of {space}.",
            kind="sb3_cannot_read_observations",
            advice="Take one of Steeple's own algorithms, or add the wrapper FlattenObservation.",
        )
    problem = find_mask_mismatch(settings, bool(env_list.mask_size))
    if problem:
        raise InputError(f"agent.algorithm {problem.cause}", kind=problem.kind, advice=problem.advice)


def _can_sb3_read(space: gym.Space[Any]) -> bool:
    """Return whether a space is a simple one, with any categories numbered from 0."""
    simple_spaces = (gym.spaces.Box, gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary)
    return isinstance(space, simple_spaces) and not np.any(getattr(space, "start", 0))


def _with_normalization(envs: VecEnv, settings: Settings) -> VecEnv:
    """Add `VecNormalize` if `env.normalize` asks for it. Images and categories are never normalised."""
    if not settings.env.normalize:
        return envs

    assert settings.sb3
    parts = space_parts(envs.observation_space)
    keys = [key for key, part in parts.items() if isinstance(part, gym.spaces.Box) and not is_image_space(part)]
    arguments: dict[str, Any] = {
        "norm_obs": settings.env.normalizes("observations") and bool(keys),
        "norm_reward": settings.env.normalizes("rewards"),
        "norm_obs_keys": None if None in keys else keys,
        "gamma": settings.agent.gamma,
    }
    return VecNormalize(envs, **(arguments | settings.sb3.normalize_args))
