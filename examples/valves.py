"""A batched simulator: any number of tanks, each with a valve that has to hold its level at a target."""

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

EPISODE_STEPS = 100


class Valves(VectorEnv):
    """Observes the level and the target. A step costs the distance between them, and an overflow ends the episode."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    single_observation_space = gym.spaces.Box(0, 1.2, (2,), np.float64)
    single_action_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, num_envs: int, leak: float = 0.08):
        self.num_envs = num_envs
        self.leak = leak

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tanks = self._new_tanks(self.num_envs)
        self.ages = np.zeros(self.num_envs, int)
        self.has_ended = np.zeros(self.num_envs, bool)
        return self.tanks, {}

    def step(self, actions):
        levels, targets = self.tanks.T
        levels += 0.1 * actions[:, 0] - self.leak * levels
        self.ages += 1
        self.tanks[self.has_ended] = self._new_tanks(self.has_ended.sum())
        self.ages[self.has_ended] = 0

        overflow = levels > 1
        truncated = self.ages >= EPISODE_STEPS
        self.has_ended = overflow | truncated
        reward = -np.abs(levels - targets) - EPISODE_STEPS * overflow
        return self.tanks, reward, overflow, truncated, {"overflow": overflow}

    def get_state(self):
        return [self.tanks, self.ages, self.has_ended]

    def set_state(self, state):
        self.tanks, self.ages, self.has_ended = (array.copy() for array in state)

    def _new_tanks(self, count):
        return self.np_random.uniform(0.1, 0.9, (count, 2))
