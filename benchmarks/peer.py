"""One training with Stable-Baselines3 or SBX. Runs in the peers' own virtual environment.

Usage: peer.py LIBRARY CASE STEPS SEED EPISODES. Prints the times of its rollouts and its score as JSON.
"""

import importlib
import json
import sys
import time

import numpy as np
import torch
from cases import CASES
from sb3_adapter import BatchedVecEnv
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

MODULES = {"SB3": "stable_baselines3", "SBX": "sbx"}
SCORING_ENVS = 10


class Clock(BaseCallback):
    """Records the step and the time after each update."""

    def __init__(self):
        super().__init__()
        self.marks = []

    def _on_rollout_start(self):
        self.marks.append((self.model.num_timesteps, time.perf_counter()))

    _on_training_end = _on_rollout_start

    def _on_step(self):
        return True


def as_sb3_value(value):
    """Turn `lin_0.001` into a linear schedule, and leave any other value as it is."""
    if isinstance(value, str) and value.startswith("lin_"):
        return lambda remaining: max(remaining, 0) * float(value.removeprefix("lin_"))
    return value


def build_model(library, case, seed):
    """Return an untrained model with its environments."""
    envs = BatchedVecEnv(case, seed) if case.vector else make_vec_env(case.env, case.envs, seed=seed)
    if case.frames > 1 and not case.atari:
        envs = VecFrameStack(envs, case.frames)
    if case.normalize_rewards:
        envs = VecNormalize(envs, norm_obs=False)

    settings = {key: as_sb3_value(value) for key, value in case.agent.items()}
    if settings.get("action_noise"):
        shape = envs.action_space.shape
        settings["action_noise"] = NormalActionNoise(np.zeros(shape), np.full(shape, settings["action_noise"]))
    settings["policy_kwargs"] = {"net_arch": list(case.widths)}
    if case.pixels:
        features = {"features_dim": case.features}
        settings["policy_kwargs"] |= {"activation_fn": torch.nn.ReLU, "features_extractor_kwargs": features}

    algorithm = getattr(importlib.import_module(MODULES[library]), case.algorithm.upper())
    return algorithm("CnnPolicy" if case.pixels else "MlpPolicy", envs, seed=seed, device="cpu", **settings)


def main(library, name, steps, seed, episodes):
    torch.set_num_threads(1)
    case = CASES[name]
    model = build_model(library, case, int(seed))
    clock = Clock()
    model.learn(int(steps), callback=clock)

    score = None
    if int(episodes):
        scoring_envs = make_vec_env(case.env, SCORING_ENVS, seed=10_000 + 100 * int(seed))
        mean_return, _ = evaluate_policy(model, scoring_envs, int(episodes))
        score = float(mean_return)
    print(json.dumps({"marks": clock.marks, "score": score}))


if __name__ == "__main__":
    main(*sys.argv[1:])
