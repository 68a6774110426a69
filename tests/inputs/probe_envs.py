"""Environments with known answers. Each needs one more mechanism than those before it."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class OneCoin(gym.Env):
    """One step, which pays 1."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.sign = 0, self.np_random.choice([-1.0, 1.0])
        return self.observe(), {}

    def observe(self):
        return np.zeros(1, np.float32)

    def step(self, action):
        return self.observe(), 1.0, True, False, {}


class SignedCoin(OneCoin):
    """Pays what it shows."""

    def observe(self):
        return np.array([self.sign], np.float32)

    def step(self, action):
        return self.observe(), self.sign, True, False, {}


class LateCoin(OneCoin):
    """Shows 0 then 1, and pays on the second step, so the first is worth gamma."""

    def observe(self):
        return np.array([self.t], np.float32)

    def step(self, action):
        self.t += 1
        return self.observe(), float(self.t == 2), self.t == 2, False, {}


class Promotion(OneCoin):
    """Pays 0 in the first state and 1 for ever in the second. Meant to be cut off by a time limit."""

    def observe(self):
        return np.array([min(self.t, 1)], np.float32)

    def step(self, action):
        self.t += 1
        return self.observe(), float(self.t > 1), False, False, {}


class Switches(SignedCoin):
    """The right action depends on the sign shown, in an action space of any kind. The best score is 1."""

    def __init__(self, kind):
        self.action_space, self.answers = {
            "discrete": (spaces.Discrete(3, start=5), (5, 7)),
            "multi_discrete": (spaces.MultiDiscrete([2, 3], start=[-1, 4]), ([-1, 6], [0, 4])),
            "grid": (spaces.MultiDiscrete([[2], [2]], dtype=np.int8), ([[0], [1]], [[1], [0]])),
            "multi_binary": (spaces.MultiBinary([1, 2]), ([[0, 1]], [[1, 0]])),
            "box": (spaces.Box(-2, 2, (2, 1)), ([[-1], [1]], [[1], [0]])),
            "scalar_box": (spaces.Box(-2, 2, ()), (-1, 1)),
            "unbounded_box": (spaces.Box(-np.inf, np.inf, (1,), np.float64), ([-1], [1])),
            "integer_box": (spaces.Box(0, 4, (1,), np.int32), ([1], [3])),
        }[kind]

    def step(self, action):
        assert self.action_space.contains(np.asarray(action)), action
        return self.observe(), 1 - np.abs(action - np.array(self.answers[int(self.sign > 0)])).mean(), True, False, {}


class Signals(OneCoin):
    """The sign is shown in an observation space of any kind, and must be named. The best score is 1."""

    def __init__(self, kind):
        self.observation_space, self.shown = {
            "matrix": (spaces.Box(0, 1, (2, 2)), (np.eye(2), 1 - np.eye(2))),
            "pixels": (spaces.Box(0, 255, (2, 2, 1), np.uint8), np.uint8([0, 255]).repeat(4).reshape(2, 2, 2, 1)),
            "scalar": (spaces.Box(-1, 1, ()), (-1.0, 1.0)),
            "multi_discrete": (spaces.MultiDiscrete([2, 3], start=[7, -3]), ([7, -1], [7, -3])),
            "multi_binary": (spaces.MultiBinary([2, 1]), ([[0], [1]], [[1], [1]])),
            "tuple": (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))]), ((0, [0.5]), (1, [0.5]))),
            "far": (spaces.Box(0, 1e6, (1,)), ([500_000], [500_100])),
        }[kind]

    def observe(self):
        return self.shown[int(self.sign > 0)]

    def step(self, action):
        return self.observe(), float(action == (self.sign > 0)), True, False, {}


class Recall(OneCoin):
    """The sign is shown, hidden, and then asked for. Without memory the score is about a half."""

    def observe(self):
        return np.array([self.sign if self.t == 0 else 0], np.float32)

    def step(self, action):
        self.t += 1
        return self.observe(), float(self.t == 2 and action == (self.sign > 0)), self.t == 2, False, {}


class Counter(OneCoin):
    """Shows the step number. Odd seeds terminate after 2 steps, and even ones are truncated after 3."""

    observation_space = spaces.Box(0, 9, (1,))

    def reset(self, *, seed=None, options=None):
        self.odd = seed % 2 == 1
        return super().reset(seed=seed)

    def observe(self):
        return np.array([self.t], np.float32)

    def step(self, action):
        self.t += 1
        return self.observe(), float(self.t), self.odd and self.t == 2, self.t == 3, {}
