"""One training with Stable-Baselines3's hindsight replay.

Usage: hindsight_peer.py TASK SEED. Prints its success rate, and the seconds that scoring took, as JSON.
"""

import json
import sys
import time

import stable_baselines3 as sb3
import torch
from fresh_episodes import make_env, play
from problem_tasks import GOAL_TASKS
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize


def main(name, seed):
    torch.set_num_threads(1)
    task = GOAL_TASKS[name]
    envs = DummyVecEnv([lambda: make_env(task.env)])
    if task.normalize:
        envs = VecNormalize(envs, gamma=task.agent["gamma"])
    model = getattr(sb3, task.algorithm.upper())(
        "MultiInputPolicy",
        envs,
        replay_buffer_class=sb3.HerReplayBuffer,
        policy_kwargs={"net_arch": task.widths},
        seed=int(seed),
        device="cpu",
        **task.agent,
    )
    model.learn(task.steps)

    def act(observation):
        return model.predict(envs.normalize_obs(observation) if task.normalize else observation, deterministic=True)[0]

    started = time.perf_counter()
    success = play(task.env, act).last("is_success").mean()
    print(json.dumps({"success": float(success), "scoring_seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(*sys.argv[1:])
