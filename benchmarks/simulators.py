"""Environments for the runtime's benchmarks."""

import time

import gymnasium as gym


def pong():
    """84 × 84 grey frames, each after four of the game's own."""
    import ale_py

    gym.register_envs(ale_py)
    return gym.wrappers.AtariPreprocessing(gym.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0.0))


class Sleepy(gym.Wrapper):
    """CartPole as a simulator that takes `seconds` a step elsewhere."""

    def __init__(self, seconds: float):
        super().__init__(gym.make("CartPole-v1"))
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds)
        return super().step(action)
