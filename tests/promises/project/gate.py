"""The environment of the stored samples. Their checksums cover this file."""

import gymnasium as gym
import numpy as np


class Gate(gym.Env):
    """Four times, name the sign of a number."""

    def __init__(self, rich=False, smooth=False, gain=1.0):
        self.rich, self.smooth, self.gain = rich, smooth, gain
        number, picture = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Box(0, 255, (7, 7), np.uint8)
        parts = {"number": number, "picture": picture, "turn": gym.spaces.Discrete(5, start=1)}
        self.observation_space = gym.spaces.Dict(parts) if rich else number
        self.action_space = gym.spaces.Box(-1, 3, (1,)) if smooth else gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn = 1
        return self._look()

    def step(self, action):
        miss, self.turn = abs(float(np.ravel(action)[0]) - np.sign(self.number)), self.turn + 1
        observation, info = self._look()
        return observation, -float(miss), self.turn == 5, False, info | {"crash": miss > 9}

    def _look(self):
        self.number = self.np_random.uniform(-1, 1)
        number = np.float32([self.number * self.gain])
        if not self.rich:
            return number, {}
        picture = self.np_random.integers(256, size=(7, 7), dtype=np.uint8)
        return {"number": number, "picture": picture, "turn": self.turn}, {"action_mask": np.arange(3) != self.turn % 3}


def never_idle(observation, action):
    return action or 1
