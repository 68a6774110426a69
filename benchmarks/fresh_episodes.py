"""Scoring any way to act on a bare environment, with none of Steeple's code."""

import runpy
from typing import NamedTuple

import gymnasium as gym
import numpy as np

FRESH_EPISODE_SEEDS = range(2**31, 2**31 + 100)
"""Steeple's own episodes have smaller seeds than these."""


class Episodes(NamedTuple):
    returns: np.ndarray
    infos: list[list[dict]]

    def last(self, key):
        return np.array([infos[-1][key] for infos in self.infos], float)

    def total(self, key):
        return np.array([sum(info[key] for info in infos) for infos in self.infos], float)


def load_from_file(reference):
    path, _, name = reference.rpartition(":")
    return runpy.run_path(path)[name]


def make_env(name):
    return load_from_file(name)() if ".py:" in name else gym.make(name, disable_env_checker=True)


def play(name, act, seeds=FRESH_EPISODE_SEEDS, start=lambda: None):
    """Play an episode for each seed. `start` is called before each."""
    env = make_env(name)
    returns = []
    infos = []
    for seed in seeds:
        start()
        observation, _ = env.reset(seed=seed)
        returns.append(0.0)
        infos.append([])
        is_over = False
        while not is_over:
            observation, reward, terminated, truncated, info = env.step(act(observation))
            returns[-1] += reward
            infos[-1].append(info)
            is_over = terminated or truncated
    return Episodes(np.array(returns), infos)
