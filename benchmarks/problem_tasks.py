"""The public tasks of benchmarks/problems.py, and the settings that both libraries get for hindsight replay."""

from pathlib import Path
from typing import NamedTuple

import gymnasium as gym

HERE = Path(__file__).resolve()
INPUTS = HERE.parents[1] / "tests" / "inputs"
HOPPER_SPEED_LIMIT = 0.7402
"""As in Safety-Gymnasium's SafetyHopperVelocity-v1."""


class HopperWithSpeedLimit(gym.Wrapper):
    """Hopper, with a `cost` of 1 for each step that is too fast."""

    def __init__(self):
        super().__init__(gym.make("Hopper-v5"))

    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, info | {"cost": float(info["x_velocity"] > HOPPER_SPEED_LIMIT)}


class GoalTask(NamedTuple):
    env: str
    algorithm: str
    steps: int
    widths: list[int]
    normalize: bool
    agent: dict
    """The settings, which have the same names in both libraries."""


GOAL_TASKS = {
    "Bit flipping, 15 bits": GoalTask(
        env=f"{INPUTS / 'goal_envs.py'}:BitFlipping",
        algorithm="dqn",
        steps=40_000,
        widths=[256],
        normalize=False,
        agent={
            "learning_rate": 1e-3,
            "gamma": 0.9,
            "batch_size": 128,
            "learning_starts": 1000,
            "train_freq": 2,
            "target_update_interval": 500,
            "exploration_final_eps": 0.1,
        },
    ),
    # The RL Baselines3 Zoo's settings.
    "FetchReach-v4": GoalTask(
        env="gymnasium_robotics:FetchReach-v4",
        algorithm="sac",
        steps=20_000,
        widths=[64, 64],
        normalize=True,
        agent={"learning_rate": 1e-3, "gamma": 0.95, "batch_size": 256, "learning_starts": 1000},
    ),
}
