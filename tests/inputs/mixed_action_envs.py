"""Environments whose actions are a `Dict` or a `Tuple`. Each refuses an action that is not a member of its space."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Workshop(gym.Env):
    """Pick the tool and the lamps that are shown, and turn the dial that is shown. Each pays a third, for five steps.

    One other tool is always broken, and taking it is an error. `mask` is how the environment says which.
    """

    observation_space = spaces.Dict(
        tool=spaces.Discrete(3, start=-1), lamps=spaces.MultiBinary(2), dial=spaces.Box(100, 300, (1,), np.float32)
    )
    action_space = spaces.Dict(
        dial=spaces.Box(100, 300, (1,), np.float32),
        hands=spaces.Tuple((spaces.Discrete(3, start=-1), spaces.MultiBinary(2))),
    )

    def __init__(self, mask: str = "nested"):
        self.mask = mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.draw()

    def step(self, action):
        if not self.action_space.contains(action):
            raise ValueError(f"{action} is not in the space")
        tool, lamps = action["hands"]
        if tool == self.broken:
            raise ValueError(f"tool {tool} is broken")

        closeness = 1 - abs(action["dial"][0] - self.shown["dial"][0]) / 200
        reward = (int(tool == self.shown["tool"]) + np.mean(lamps == self.shown["lamps"]) + closeness) / 3
        self.t += 1
        observation, info = self.draw()
        return observation, float(reward), self.t == 5, False, info

    def draw(self):
        tool, self.broken = self.np_random.permutation([-1, 0, 1])[:2].tolist()
        lamps = self.np_random.integers(2, size=2, dtype=np.int8)
        self.shown = {"tool": tool, "lamps": lamps, "dial": self.np_random.uniform(100, 300, 1).astype(np.float32)}
        is_whole = np.arange(-1, 2) != self.broken
        mask = {"dial": None, "hands": (is_whole, None)} if self.mask == "nested" else is_whole
        return self.shown, {"action_mask": mask}


def workshops(num_envs):
    return gym.vector.SyncVectorEnv([Workshop] * num_envs)


def workshop_rule(observation):
    return {"dial": observation["dial"], "hands": (observation["tool"], observation["lamps"])}


def cap_dose(observation, action):
    """A safety filter for `Dosing`."""
    return {**action, "dose": np.minimum(action["dose"], 40)}


def lowest_dose(observation):
    """A fallback for `Dosing`."""
    return {"valve": 1, "dose": [5.0]}
