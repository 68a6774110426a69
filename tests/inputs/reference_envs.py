"""Environments, wrappers and rules whose scores against random and constant actions are known."""

import time
from collections import deque

import everyday_problems
import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Dosing(everyday_problems.Dosing):
    """Pick the valve shown and the dose shown, five times. Observations and actions are Dicts. The best return is 5."""

    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, self.t == 5, truncated, info


class ValveOnly(gym.Wrapper):
    """Shows only the valve, and always gives a dose of 20."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Discrete(3)
        self.action_space = spaces.Discrete(3)

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        return observation["valve"] - 1, info

    def step(self, action):
        observation, *rest = self.env.step({"valve": action + 1, "dose": np.array([20], np.float32)})
        return observation["valve"] - 1, *rest


def as_shown(observation):
    return observation


class Speed(gym.Env):
    """Drive for five steps, paid by speed. A step above 0.5 is a violation, so the best lawful return is 2.5."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Box(0, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        speed = float(action[0])
        return np.array([self.t / 5], np.float32), speed, self.t == 5, False, {"violation": speed > 0.5}


def flat_out(observation):
    return np.array([3.0])  # In float64, and beyond the bound.


class Waiting(gym.Env):
    """Ends only when one action is taken twelve times running, and has no time limit. Action 5 costs least."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.latest = deque(maxlen=12)
        return 0, {}

    def step(self, action):
        self.latest.append(action)
        return 0, -1.0 - abs(action - 5), self.latest.count(action) == 12, False, {}


def name_the_cue(observation):
    return int(np.argmax(observation))


def slowly(observation):
    time.sleep(0.02)
    return name_the_cue(observation)


def tires(observation, calls=[]):  # noqa: B006
    """Works for the length of one episode of ten steps, which is all that is tried before training."""
    calls.append(1)
    if len(calls) > 10:
        raise RuntimeError("worn out")
    return name_the_cue(observation)


def first_legal(observation, action_mask):
    return int(np.flatnonzero(action_mask)[0])


def own_loop(policy, env, seeds):
    """An objective: the mean return, from a loop of its own."""
    total = 0.0
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        is_over = False
        while not is_over:
            observation, reward, is_over, _, _ = env.step(policy.predict(observation)[0])
            total += reward
    return total / len(seeds)
