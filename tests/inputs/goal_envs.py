"""Goal-conditioned environments."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class BitFlipping(gym.Env):
    """Flip one bit a step until all match the goal (Andrychowicz et al., arXiv:1707.01495). Each miss costs 1."""

    def __init__(self, bits: int = 15):
        self.bits = bits
        self.observation_space = spaces.Dict(
            {key: spaces.MultiBinary(bits) for key in ("observation", "achieved_goal", "desired_goal")}
        )
        self.action_space = spaces.Discrete(bits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.t += 1
        reward = float(self.compute_reward(self.state, self.goal, {}))
        is_success = reward == 0
        return self.observe(), reward, is_success, self.t == self.bits and not is_success, {"is_success": is_success}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(achieved_goal != desired_goal).any(axis=-1).astype(np.float32)

    def observe(self):
        return {"observation": self.state.copy(), "achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}


class Reach(gym.Env):
    """Move to a point in a plane, in raw units. Its `compute_reward` was written for one pair of goals."""

    observation_space = spaces.Dict(
        {key: spaces.Box(0, 1000, (2,), np.float32) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = spaces.Box(-100, 100, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(0, 1000, (2, 2)).astype(np.float32)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.place = (self.place + action).clip(0, 1000)
        self.t += 1
        reward = self.compute_reward(self.place, self.goal, {})
        return self.observe(), reward, False, self.t == 20, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 0.0 if not info.get("crashed") and np.linalg.norm(achieved_goal - desired_goal) < 60 else -1.0

    def observe(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}


class FixedReach(Reach):
    """The goal is always the same, and `compute_reward` takes only batches."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = np.float32([900, 900])
        return self.observe(), {}

    def step(self, action):
        self.place = (self.place + action).clip(0, 1000)
        self.t += 1
        (reward,) = self.compute_reward(self.place[None], self.goal[None], [{}])
        return self.observe(), reward, False, self.t == 20, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=1) >= 60)
