"""A case's environment by itself: one copy, as `gym.make` gives it, with random actions that are drawn beforehand.

Usage: alone.py CASE STEPS SEED. Prints what peer.py does.
"""

import json
import sys
import time

import gymnasium as gym
from cases import CASES


def main(name, steps, seed):
    env, marks = gym.make(CASES[name].env), []
    env.reset(seed=int(seed))
    env.action_space.seed(int(seed))
    for step, action in enumerate([env.action_space.sample() for _ in range(int(steps))], 1):
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
        if not step % 1024:
            marks.append((step, time.perf_counter()))
    print(json.dumps({"marks": marks, "score": None}))


if __name__ == "__main__":
    main(*sys.argv[1:])
