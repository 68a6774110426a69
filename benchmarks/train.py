"""Steeple beside Stable-Baselines3 and SBX: speed on one core. And whether Steeple's memory stays flat.

Needs Linux. Nothing else should be running. docs/performance.md has the method and the figures.
"""

import argparse
import statistics
import tempfile
from functools import partial

from cases import CASES
from tables import row, spread, table
from trainers import CORES, train

# The steps at which timing starts and ends.
STEADY = {
    "ppo-cartpole-defaults": (16_384, 65_536),
    "ppo-cartpole-zoo": (8192, 49_152),
    "ppo-lunarlander-zoo": (16_384, 65_536),
    "ppo-pixels": (1024, 4096),
    "a2c-cartpole-zoo": (10_000, 100_000),
    "dqn-cartpole-zoo": (2048, 10_240),
    "sac-pendulum-zoo": (300, 1300),
    "td3-pendulum-zoo": (10_200, 11_200),
}
ALONE = ("ppo-lunarlander-zoo", "ppo-cartpole-defaults")
LANDER = {"fast": 10_240, "once": 4096, "agentforge": 3072}
WHOLE = ("ppo-cartpole-defaults", 300_000)
# The usual length, and what makes a replay buffer full by then: one that is filling must grow.
MEMORY = {"ppo-cartpole-zoo": (100_000, {}), "dqn-cartpole-zoo": (50_000, {"agent.buffer_size": 50_000})}


def steady(run, options):
    table("Steady steps a second: median (range)", "Case", "Steeple", "SB3", "SBX", "× SB3", "× SBX")
    for name in options.cases:
        (start, end), rates = STEADY[name], {library: [] for library in CASES[name].libraries}
        for seed in range(options.repeats):  # In turns, so that a slow spell of the machine hits all alike.
            for library, values in rates.items():
                values.append(run(library, name, end, seed=seed).steady_rate(start))
        ours, *theirs = map(statistics.median, rates.values())
        absent = [""] * (2 - len(theirs))
        cells = [spread(values, ",.0f") for values in rates.values()]
        row(name, *cells, *absent, *(f"{ours / peer:.2f}" for peer in theirs), *absent)


def alone(run, options):
    table("Steady steps a second beside the environment's own", "Case", "Environment alone", "Steeple", "Share")
    for name in ALONE:
        (start, end), bare, ours = STEADY[name], [], []
        for seed in range(options.repeats):
            bare.append(run("alone", name, end, seed=seed).steady_rate(start))
            ours.append(run("Steeple", name, end, seed=seed).steady_rate(start))
        share = statistics.median(ours) / statistics.median(bare)
        row(name, spread(bare, ",.0f"), spread(ours, ",.0f"), f"{share:.0%}")


def lander(run, options):
    table("Steady steps a second on the pixel lander: median (range)", "Library", "Drawing", "Steps", "Steeple ×")
    rates = {(library, name): [] for name in LANDER for library in CASES[f"ppo-lander-{name}"].libraries}
    for seed in range(options.repeats):
        for (library, name), values in rates.items():
            values.append(run(library, f"ppo-lander-{name}", LANDER[name], seed=seed).steady_rate(1024))
    ours = statistics.median(rates["Steeple", "fast"])
    for key, values in rates.items():
        row(*key, spread(values, ",.0f"), f"{ours / statistics.median(values):.2f}")


def whole(run, options):
    table(f"Seconds for the whole process, {WHOLE[1]:,} steps of {WHOLE[0]}", "Library", "Seconds", "× SB3")
    times = {"SB3": [], "Steeple, first run": [], "Steeple, compiled code cached": []}
    for seed in range(options.repeats):
        with tempfile.TemporaryDirectory() as cache:
            for label, seconds in times.items():
                seconds.append(run(label.split(",")[0], *WHOLE, seed=seed, cache=cache).seconds)
    for label, seconds in times.items():
        row(label, spread(seconds, ".1f"), f"{statistics.median(times['SB3']) / statistics.median(seconds):.1f}")


def memory(run, _):
    table("Peak MiB of Steeple's worker", "Case", "Usual steps", "At those", "At ten times those")
    for name, (steps, changes) in MEMORY.items():
        peaks = [run("Steeple", name, times * steps, changes=changes).usage["peak_memory"] for times in (1, 10)]
        row(name, f"{steps:,}", *(f"{peak / 2**20:.0f}" for peak in peaks))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (steady, alone, lander, whole, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python that has benchmarks/peers.txt installed")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--cases", nargs="+", choices=STEADY, default=list(STEADY), help="for the steady rates")
    parser.add_argument("--repeats", type=int, default=3, help="of each timing")
    options = parser.parse_args()
    for part in options.only:
        parts[part](partial(train, peers=options.peers, core=CORES[-1]), options)
