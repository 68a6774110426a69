"""Environments with more than one thing to want."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MENU = ((0.0, 0.0), (6.0, 1.0), (9.0, 3.0), (10.0, 6.0), (5.0, 4.0))
"""The taste and the price of each dish. The last is worse than the second in both."""


class Menu(gym.Env):
    """Choose one dish. It pays its taste, and has its price in `info`."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(len(MENU))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        taste, price = MENU[action]
        return 0, taste, True, False, {"price": price}


class VectorMenu(Menu):
    """The same as MO-Gymnasium would give it."""

    reward_space = spaces.Box(-10, 10, (2,), np.float32)

    def step(self, action):
        taste, price = MENU[action]
        return 0, np.array([taste, -price], np.float32), True, False, {}
