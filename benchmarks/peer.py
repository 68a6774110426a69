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
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize


class Clock(BaseCallback):
    """Notes the time after each update."""

    def __init__(self):
        super().__init__()
        self.marks = []

    def _on_rollout_start(self):
        self.marks.append((self.model.num_timesteps, time.perf_counter()))

    _on_training_end = _on_rollout_start

    def _on_step(self):
        return True


def scheduled(value):
    if isinstance(value, str) and value.startswith("lin_"):
        return lambda remaining: max(remaining, 0) * float(value[4:])
    return value


def main(library, name, steps, seed, episodes):
    torch.set_num_threads(1)
    case, seed = CASES[name], int(seed)
    algorithm = getattr(
        importlib.import_module({"SB3": "stable_baselines3", "SBX": "sbx"}[library]), case.algorithm.upper()
    )
    settings = {key: scheduled(value) for key, value in case.agent.items()}
    envs = make_vec_env(case.env, case.envs, seed=seed)
    if spread := settings.get("action_noise"):
        shape = envs.action_space.shape
        settings["action_noise"] = NormalActionNoise(np.zeros(shape), np.full(shape, spread))
    envs = VecFrameStack(envs, case.frames) if case.frames > 1 else envs
    envs = VecNormalize(envs, norm_obs=False) if case.normalize_rewards else envs
    settings["policy_kwargs"] = {"net_arch": list(case.widths)}
    if case.pixels:
        features = {"features_dim": case.features}
        settings["policy_kwargs"] |= {"activation_fn": torch.nn.ReLU, "features_extractor_kwargs": features}
    model = algorithm("CnnPolicy" if case.pixels else "MlpPolicy", envs, seed=seed, device="cpu", **settings)
    model.learn(int(steps), callback=(clock := Clock()))
    score = None
    if int(episodes):
        score = float(evaluate_policy(model, make_vec_env(case.env, 10, seed=10_000 + 100 * seed), int(episodes))[0])
    print(json.dumps({"marks": clock.marks, "score": score}))


if __name__ == "__main__":
    main(*sys.argv[1:])
