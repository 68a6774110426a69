"""Using one of Stable-Baselines3's `VecEnvWrapper`s, such as `VecMonitor`, as a wrapper of a single environment."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from steeple.envs.faults import EnvContractError

_REPLACED_BY_SETTING = {"VecNormalize": "env.normalize", "VecFrameStack": "env.frame_stack"}


def is_vec_wrapper(creator: Callable[..., Any]) -> bool:
    """Return whether a wrapper's class is a subclass of SB3's `VecEnvWrapper`, without importing SB3."""
    return any(base.__name__ == "VecEnvWrapper" for base in getattr(creator, "__mro__", ()))


class VecWrapperAdapter(gym.Wrapper[Any, Any, Any, Any]):
    """Puts one environment in a `DummyVecEnv`, applies a `VecEnvWrapper`, and gives the result Gymnasium's API again.

    Each copy of the environment gets a wrapper of its own, so it works whichever library trains, and when scoring.
    """

    def __init__(self, env: gym.Env[Any, Any], wrapper: Callable[..., Any], args: dict[str, Any]) -> None:
        from stable_baselines3.common.vec_env import DummyVecEnv

        if wrapper.__name__ in _REPLACED_BY_SETTING:
            raise EnvContractError(
                f"{wrapper.__name__} would not be saved with the policy.",
                kind="unsupported_vec_wrapper",
                advice=f"Set {_REPLACED_BY_SETTING[wrapper.__name__]} instead.",
            )
        super().__init__(env)
        self._single_env = _IgnoreAutoReset(env)
        self._vec_env = DummyVecEnv([lambda: self._single_env])
        self._wrapped_vec_env = wrapper(self._vec_env, **args)
        self.observation_space = self._wrapped_vec_env.observation_space
        self.action_space = self._wrapped_vec_env.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset through the vector wrapper, which takes its seed and options in separate calls."""
        self._single_env.is_reset_requested = True
        if seed is not None:
            self._vec_env.seed(seed)
        self._vec_env.set_options(options)
        observations = self._wrapped_vec_env.reset()
        return _unbatch(observations), self._vec_env.reset_infos[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Step through the vector wrapper. At an episode's end, this returns the true last observation."""
        actions = [action] if isinstance(action, dict | tuple) else np.array([action])
        observations, rewards, (done,), (info,) = self._wrapped_vec_env.step(actions)
        truncated = bool(done and info["TimeLimit.truncated"])
        terminated = bool(done) and not truncated
        observation = info["terminal_observation"] if done else _unbatch(observations)
        return observation, float(rewards[0]), terminated, truncated, info

    def close(self) -> None:
        """Close the vector wrapper, and with it the environment."""
        self._wrapped_vec_env.close()


class _IgnoreAutoReset(gym.Wrapper[Any, Any, Any, Any]):
    """Passes on a reset only if `is_reset_requested` has been set, and otherwise repeats the last reset's result.

    A `VecEnv` resets by itself at an episode's end, and then so does our caller. That second reset would end an Atari
    game that still has lives.
    """

    is_reset_requested = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self.is_reset_requested:
            self._reset_result = self.env.reset(seed=seed, options=options)
            self.is_reset_requested = False
        return self._reset_result


def _unbatch(observations: Any) -> Any:
    """Return the only observation of a batch of one."""
    if isinstance(observations, dict):
        return {key: values[0] for key, values in observations.items()}
    return observations[0]
