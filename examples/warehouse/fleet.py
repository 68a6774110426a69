"""Stands in for the real floor: runs episodes with whatever the registry says to serve, and reports each step back."""

import argparse
import logging
from collections import Counter, defaultdict

import steeple
from steeple.tasks import Warehouse

FIGURES = ("success", "collision", "flat_battery")
BETWEEN_SYNCS = 10


def shift(episodes, first_seed, **floor):
    """By version, how many episodes it finished, and how many of them ended in each way."""
    env, counts = Warehouse(**floor), defaultdict(Counter)
    with steeple.deploy("warehouse") as policy:
        for seed in range(first_seed, first_seed + episodes):
            observation, done = env.reset(seed=seed)[0], False
            while not done:
                action = policy.act(observation, episode=seed, conditions=floor)
                observation, reward, terminated, truncated, info = env.step(action)
                done, version = terminated or truncated, policy.version
                policy.feedback(reward, terminated, truncated, info, episode=seed)
            counts[version].update(episodes=1, **{name: int(info[name]) for name in FIGURES})
            if (seed + 1) % BETWEEN_SYNCS == 0:
                policy.sync()  # A simulated minute takes milliseconds. A real robot need not wait for the records.
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes", type=int)
    parser.add_argument("--seed", type=int, default=100_000, help="of the first episode")
    parser.add_argument("--traffic", type=int, default=4, help="other robots")
    parser.add_argument("--blocked", type=int, default=0, help="aisles with a pallet in them")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    logging.getLogger("steeple.service.interventions").setLevel(logging.WARNING)
    for version, own in sorted(shift(args.episodes, args.seed, traffic=args.traffic, blocked=args.blocked).items()):
        print(f"Version {version}:", ", ".join(f"{count} {name}" for name, count in own.items()))
