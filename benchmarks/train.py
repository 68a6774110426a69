"""Steeple beside Stable-Baselines3 and SBX: speed on one core, and what is learnt per step.

Needs Linux. Nothing else should be running. docs/performance.md has the method and the figures.
"""

import argparse
import os
import queue
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from trainers import train

from steeple.stats import mean_interval

WARM_UP = 16_384
STEADY = {"cartpole-defaults": 6 * WARM_UP, "cartpole-zoo": 4 * WARM_UP, "lunarlander-zoo": 6 * WARM_UP}
WHOLE = ("cartpole-defaults", 300_000)
LEARNING = {"cartpole-zoo": 100_000, "lunarlander-zoo": 1_000_000}
CORES = sorted(os.sched_getaffinity(0))


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def table(title, *header):
    print(f"\n{title}\n")
    row(*header)
    row(*["---"] * len(header))


def spread(values, form):
    return f"{statistics.median(values):{form}} ({min(values):{form}}–{max(values):{form}})"


def steady(run, repeats):
    libraries = ("Steeple", "SB3", "SBX")
    table("Steady steps a second: median (range)", "Case", *libraries, "× SB3", "× SBX")
    for name, steps in STEADY.items():
        rates = {library: [] for library in libraries}
        for seed in range(repeats):  # In turns, so that a slow spell of the machine hits all alike.
            for library in libraries:
                rates[library].append(run(library, name, steps, core=CORES[-1], seed=seed).steady_rate(WARM_UP))
        ours, *theirs = (statistics.median(rates[library]) for library in libraries)
        row(name, *(spread(values, ",.0f") for values in rates.values()), *(f"{ours / peer:.1f}" for peer in theirs))


def whole(run, repeats):
    table(f"Seconds for the whole process, {WHOLE[1]:,} steps of {WHOLE[0]}", "Library", "Seconds", "× SB3")
    times = {"SB3": [], "Steeple, first run": [], "Steeple, compiled code cached": []}
    for seed in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            for label, seconds in times.items():
                seconds.append(run(label.split(",")[0], *WHOLE, core=CORES[-1], seed=seed, cache=cache).seconds)
    for label, seconds in times.items():
        row(label, spread(seconds, ".1f"), f"{statistics.median(times['SB3']) / statistics.median(seconds):.1f}")


def learning(run, _):
    table("Return over 100 greedy episodes, seeds 0 to 4", "Case", "Steps", "Library", "Mean (95% interval)", "By seed")
    free = queue.Queue()
    for core in CORES:
        free.put(core)

    def score(library, name, seed):
        core = free.get()
        try:
            return run(library, name, LEARNING[name], core=core, seed=seed, episodes=100).score
        finally:
            free.put(core)

    with ThreadPoolExecutor(len(CORES)) as pool:
        arms = [(library, name) for name in LEARNING for library in ("SB3", "Steeple")]
        for (library, name), results in {arm: pool.map(partial(score, *arm), range(5)) for arm in arms}.items():
            mean = mean_interval(scores := list(results))
            summary = f"{mean.value:.1f} ({mean.low:.1f} to {mean.high:.1f})"
            row(name, f"{LEARNING[name]:,}", library, summary, ", ".join(f"{each:.0f}" for each in scores))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (steady, whole, learning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python that has benchmarks/peers.txt installed")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--repeats", type=int, default=3, help="of each timing")
    options = parser.parse_args()
    for part in options.only:
        parts[part](partial(train, peers=options.peers), options.repeats)
