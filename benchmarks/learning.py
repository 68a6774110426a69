"""What Steeple and Stable-Baselines3 have each learnt after the same steps with the same settings.

Needs Linux. docs/performance.md has the method and the figures.
"""

import argparse
import queue
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from cases import CASES
from tables import row, table
from trainers import CORES, train

from steeple.stats import mean_interval

STEPS = {
    "ppo-cartpole-zoo": 100_000,
    "ppo-lunarlander-zoo": 1_000_000,
    "a2c-cartpole-zoo": 500_000,
    "impala-cartpole-defaults": 500_000,
    "dqn-cartpole-zoo": 50_000,
    "sac-pendulum-zoo": 20_000,
    "td3-pendulum-zoo": 20_000,
}
EPISODES = 100
LIBRARIES = ("Steeple", "SB3")


def main(options):
    title = f"Return over {EPISODES} greedy episodes, seeds 0 to {options.seeds - 1}"
    table(title, "Case", "Steps", "Library", "Mean (95% interval)", "By seed")
    free = queue.Queue()
    for core in CORES:
        free.put(core)

    def score(name, library, seed):
        core = free.get()
        try:
            done = train(library, name, STEPS[name], peers=options.peers, core=core, seed=seed, episodes=EPISODES)
            print(f"{name}, {library}, seed {seed}: {done.score:.1f} in {done.seconds:.0f} s", file=sys.stderr)
            return done.score
        finally:
            free.put(core)

    arms = [(name, each) for name in options.cases for each in options.libraries if each in CASES[name].libraries]
    with ThreadPoolExecutor(len(CORES)) as pool:
        pending = {arm: pool.map(partial(score, *arm), range(options.seeds)) for arm in arms}
        for (name, library), results in pending.items():
            mean = mean_interval(scores := list(results))
            summary = f"{mean.value:.1f} ({mean.low:.1f} to {mean.high:.1f})"
            row(name, f"{STEPS[name]:,}", library, summary, ", ".join(f"{each:.0f}" for each in scores))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python that has benchmarks/peers.txt installed")
    parser.add_argument("--cases", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--seeds", type=int, default=5, choices=range(2, 1000), metavar="N")
    main(parser.parse_args())
