"""A case's batched simulator as a `VecEnv` of Stable-Baselines3, at the least cost to SB3.

It checks nothing, and hands the idle step after an ending on like any other. That is fast, and is only for timing.
"""

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv


def make_simulator(case, seed):
    """Return the library's own simulator, with one thread."""
    library, _, env_id = case.env.rpartition(":")
    if library == "envpool":
        import envpool

        return envpool.make(env_id, env_type="gymnasium", num_envs=case.envs, num_threads=1, seed=seed)
    if case.atari:
        return gym.make_vec(case.env, case.envs, num_threads=1, stack_num=case.frames)
    return gym.make_vec(case.env, case.envs)


def flatten_grid(observation):
    """Return MiniGrid's observations as the same features that Steeple reads."""
    image = observation["image"]
    return np.hstack(
        [np.eye(4, dtype=np.float32)[observation["direction"]], image.reshape(len(image), -1) / np.float32(255)]
    )


class BatchedVecEnv(VecEnv):
    def __init__(self, case, seed):
        self._simulator = make_simulator(case, seed)
        self._convert = flatten_grid if case.flatten else np.asarray
        space = self._simulator.single_observation_space
        if case.flatten:
            space = gym.spaces.Box(0, 1, (4 + np.prod(space["image"].shape),))
        super().__init__(case.envs, space, self._simulator.single_action_space)

    def reset(self):
        observation, _ = self._simulator.reset()
        return self._convert(observation)

    def step_async(self, actions):
        self._actions = actions

    def step_wait(self):
        observation, reward, terminated, truncated, _ = self._simulator.step(self._actions)
        observation = self._convert(observation)
        infos = [{}] * self.num_envs
        for index in np.flatnonzero(truncated & ~terminated):
            infos[index] = {"TimeLimit.truncated": True, "terminal_observation": observation[index]}
        return observation, reward, terminated | truncated, infos

    def close(self):
        self._simulator.close()

    def get_attr(self, attr_name, indices=None):
        return [None] * self.num_envs

    def set_attr(self, attr_name, value, indices=None):
        raise NotImplementedError

    def env_method(self, method_name, *method_args, indices=None, **method_kwargs):
        raise NotImplementedError

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * self.num_envs
