"""Steeple on batched simulators, on one core: beside their limit, SB3 and Rejax, with its learning and its memory.

Needs Linux. Nothing else should be running. docs/performance.md has the method and the figures.
"""

import argparse
import os
import statistics
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from cases import CASES
from tables import row, spread, table
from trainers import CORES, experiment_of, pinned_to, run_for_json, train, train_steeple

from steeple.processes.jax_variables import learner_env_vars
from steeple.stats import mean_interval

CORE = CORES[-1]
# The steps at which timing starts and ends.
STEADY = {
    "ppo-vector-cartpole": (65_536, 1_310_720),
    "ppo-envpool-lunarlander": (16_384, 262_144),
    "ppo-envpool-doorkey": (16_384, 327_680),
}
STEADY |= {f"{name}-4-epochs": steps for name, steps in STEADY.items()}
PONG = ("ppo-pong-zoo", 1024, 6144)
GYMNAX = ("ppo-gymnax-cartpole", 131_072, 1_048_576)
# The same task as an ordinary environment, and the steps of a training.
UNBATCHED = {
    "ppo-vector-cartpole": ("CartPole-v1", 245_760),
    "ppo-envpool-lunarlander": ("LunarLander-v3", 819_200),
    "ppo-envpool-doorkey": ("minigrid:MiniGrid-DoorKey-5x5-v0", 245_760),
}
CURVE_POINTS = 5
MEMORY_ROLLOUTS = 20


def limit_rates(name, seed):
    """Return the steps a second of the simulator alone, of the update alone, and of the two together."""
    command = [sys.executable, Path(__file__).with_name("batched_limit.py"), name, *STEADY[name], seed]
    _, rates = run_for_json(pinned_to([CORE], command), os.environ | learner_env_vars(1))
    return rates | {"limit": 1 / (1 / rates["simulator"] + 1 / rates["update"])}


def steady(options):
    """Compare Steeple's rate with the limit and with SB3's. They take turns, so a slow spell hits all alike."""
    columns = ("simulator", "update", "limit", "Steeple", "SB3")
    table("Steady steps a second: median (range)", "Case", *map(str.capitalize, columns[:4]), "SB3", "Share", "× SB3")
    for name in options.cases:
        start, end = STEADY[name]
        turns = []
        for seed in range(options.repeats):
            run = partial(train, name=name, steps=end, peers=options.peers, core=CORE, seed=seed)
            turns.append(limit_rates(name, seed) | {each: run(each).steady_rate(start) for each in ("Steeple", "SB3")})
        rates = {column: [turn[column] for turn in turns] for column in columns}
        own, limit, sb3 = (statistics.median(rates[column]) for column in ("Steeple", "limit", "SB3"))
        row(name, *(spread(values, ",.0f") for values in rates.values()), f"{own / limit:.0%}", f"{own / sb3:.2f}")


def beside(peer, python, case, repeats):
    """Print the steady rates, and the seconds of the whole process with nothing compiled, of Steeple and a peer."""
    name, start, end = case
    table(f"{name}, {end:,} steps", "Library", "Steady steps a second", "Seconds in all", f"× {peer}")
    trainings = {"Steeple": [], peer: []}
    for seed in range(repeats):
        for library, results in trainings.items():
            results.append(train(library, name, end, peers=python, core=CORE, seed=seed))

    rates = {library: [each.steady_rate(start) for each in results] for library, results in trainings.items()}
    for library, results in trainings.items():
        ratio = statistics.median(rates[library]) / statistics.median(rates[peer])
        row(library, spread(rates[library], ",.0f"), spread([each.seconds for each in results], ".1f"), f"{ratio:.2f}")


def pong(options):
    beside("SB3", options.peers, PONG, options.repeats)


def gymnax(options):
    beside("Rejax", options.rejax, GYMNAX, options.repeats)


def learning(options):
    """Compare the learning curves on the batched simulator with those on the ordinary environment."""
    shares = [f"At {point / CURVE_POINTS:.0%}" for point in range(1, CURVE_POINTS + 1)]
    table(f"Mean return over {options.seeds} seeds (95% interval)", "Case", "Form", *shares)
    for name in filter(UNBATCHED.__contains__, options.cases):
        plain_id, steps = UNBATCHED[name]
        for form, case in {"batched": CASES[name], "plain": replace(CASES[name], env=plain_id, vector=False)}.items():
            changes = {"evaluate.every": steps // CURVE_POINTS, "evaluate.curve_episodes": 20}
            with tempfile.TemporaryDirectory() as cache:
                curves = [
                    train_steeple(experiment_of(case, steps, seed, episodes=20), CORES, cache, changes).curve
                    for seed in range(options.seeds)
                ]
            means = [mean_interval(scores) for scores in zip(*curves, strict=True)]
            row(name, form, *(f"{mean.value:.3g} ({mean.low:.3g} to {mean.high:.3g})" for mean in means))


def memory(_):
    """Show how the worker's peak memory depends on the length of training, and on the number of copies."""
    table("Peak MiB of Steeple's worker", "Copies", "Steps in a rollout", "Rollouts", "MiB")
    for copies, rollouts in ((256, MEMORY_ROLLOUTS), (256, 10 * MEMORY_ROLLOUTS), (4096, MEMORY_ROLLOUTS)):
        case = replace(CASES["ppo-vector-cartpole"], envs=copies)
        rollout_steps = copies * case.agent["n_steps"]
        peak = train_steeple(experiment_of(case, rollouts * rollout_steps), [CORE]).usage["peak_memory"]
        row(f"{copies:,}", f"{rollout_steps:,}", f"{rollouts:,}", f"{peak / 2**20:.0f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (steady, gymnax, pong, memory, learning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python that has benchmarks/peers.txt installed")
    parser.add_argument("--rejax", required=True, help="the Python that has benchmarks/rejax.txt installed")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--cases", nargs="+", choices=STEADY, default=list(STEADY))
    parser.add_argument("--repeats", type=int, default=3, help="of each timing")
    parser.add_argument("--seeds", type=int, default=10, help="of each learning curve")
    options = parser.parse_args()
    for part in options.only:
        parts[part](options)
