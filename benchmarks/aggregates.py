"""Aggregates and their bootstrap intervals beside rliable's: do they agree, and how long does each take?

Usage: aggregates.py --rliable PYTHON [--resamples N] [--repeats N], where PYTHON has benchmarks/rliable.txt.
       aggregates.py --million [--rows N] times `steeple compare` on large tables instead.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tables import row, spread, table

RUNS, TASKS = 10, 26
NAMES = ("Mean", "Median", "IQM", "Optimality gap")
THRESHOLDS = np.linspace(0, 3, 31)
SHARE_RESAMPLES = 2_000
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
SHAPES = {"curves": (5, 20, 10), "short curves": (4, 25, 1000), "final scores": (4, 10, None)}
"""Methods, tasks and seeds. Steps make up the rest of the rows or, with none, seeds do."""


def scores(seed):
    """Skewed, and on scales that differ by task, as normalised game scores are. Rounding makes ties."""
    scales = np.random.default_rng(0).lognormal(-0.5, 1.0, TASKS)
    return (scales * np.random.default_rng(seed).lognormal(0.05 * seed, 0.5, (RUNS, TASKS))).round(3)


def with_rliable(resamples, seed):
    from rliable import library, metrics

    x, y = scores(1), scores(2)
    functions = metrics.aggregate_mean, metrics.aggregate_median, metrics.aggregate_iqm
    functions += (metrics.aggregate_optimality_gap,)

    def triples(values, bounds):
        return np.vstack([np.ravel(values["x"]), bounds["x"]]).T.tolist()

    def aggregates(count):
        return library.get_interval_estimates({"x": x}, lambda s: np.array([f(s) for f in functions]), reps=count)

    np.random.seed(seed)  # Which is what rliable draws from.
    aggregates(100)
    began = time.perf_counter()
    found = aggregates(resamples)
    seconds, count = time.perf_counter() - began, min(resamples, SHARE_RESAMPLES)
    chance = library.get_interval_estimates({"x": (x, y)}, metrics.probability_of_improvement, reps=count)
    profile = library.create_performance_profile({"x": x}, THRESHOLDS, reps=count)
    return seconds, triples(*found) + triples(*chance) + triples(*profile)


def with_steeple(resamples, seed):
    from steeple import stats

    x, y = scores(1), scores(2)
    stats.aggregate(x, resamples=100)
    began = time.perf_counter()
    found = stats.aggregate(x, resamples=resamples, seed=seed)
    seconds, shares = time.perf_counter() - began, {"resamples": min(resamples, SHARE_RESAMPLES), "seed": seed}
    intervals = [*vars(found).values(), stats.probability_of_improvement(x, y, **shares)]
    intervals += stats.performance_profile(x, THRESHOLDS, **shares)
    return seconds, [[each.value, each.low, each.high] for each in intervals]


def measure(python, library, resamples, seed):
    command = [python, __file__, "--one", library, "--resamples", str(resamples), "--seed", str(seed)]
    return json.loads(subprocess.run(command, env=ONE_THREAD, stdout=subprocess.PIPE, check=True).stdout)


def beside_rliable(python, resamples, repeats):
    results = {"steeple": [], "rliable": []}
    for seed in range(repeats):
        for library, own in (("steeple", sys.executable), ("rliable", python)):
            results[library].append(measure(own, library, resamples, seed))
    seconds = {library: [each for each, _ in runs] for library, runs in results.items()}
    ours, theirs = (np.array([each for _, each in runs]) for runs in results.values())

    table(f"{TASKS} tasks × {RUNS} runs × {resamples:,} resamples", "Steeple, s", "rliable, s", "Ratio")
    ratio = statistics.median(seconds["rliable"]) / statistics.median(seconds["steeple"])
    row(spread(seconds["steeple"], ".3f"), spread(seconds["rliable"], ".1f"), f"{ratio:.0f}")
    header = "Statistic", "Values differ by", "Bounds differ by", "rliable's own, between seeds"
    table("The largest differences; those of bounds as a share of the widest interval", *header)
    parts = {name: slice(i, i + 1) for i, name in enumerate((*NAMES, "Probability of improvement"))}
    for name, part in (parts | {"Performance profile": slice(len(parts), None)}).items():
        a, b = ours[:, part], theirs[:, part]
        width = (b[..., 2] - b[..., 1]).max()
        between, within = np.abs(a - b)[..., 1:].max() / width, np.ptp(b[..., 1:], axis=0).max() / width
        row(name, f"{np.abs(a - b)[..., 0].max():.0e}", f"{between:.1%}", f"{within:.1%}")


def write_table(path, rows, methods, tasks, seeds):
    steps = rows // (methods * tasks * seeds) if seeds else 0
    shape = methods, tasks, seeds or rows // (methods * tasks), max(steps, 1)
    values = np.random.default_rng(0).normal(100, 20, shape) + np.arange(methods)[:, None, None, None]
    with path.open("w") as file:
        file.write(f"method,task,seed,{'step,' * bool(steps)}score\n")
        for (m, t, s, i), value in np.ndenumerate(values):
            file.write(f"method{m},Task{t}-v1,{s},{f'{1000 * (i + 1)},' * bool(steps)}{value:.3f}\n")
    return " × ".join(f"{each:,}" for each in shape)


def large_tables(rows, repeats):
    table(f"`steeple compare --json` on {rows:,} rows", "Table", "Methods × tasks × seeds × steps", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        for name, shape in SHAPES.items():
            path, seconds = Path(folder, "scores.csv"), []
            size = write_table(path, rows, *shape)
            for _ in range(repeats):
                began = time.perf_counter()
                command = [sys.executable, "-m", "steeple", "compare", path, "--json"]
                subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
                seconds.append(time.perf_counter() - began)
            row(name, size, spread(seconds, ".1f"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--rliable", metavar="PYTHON")
    what.add_argument("--million", action="store_true")
    what.add_argument("--one", choices=("steeple", "rliable"), help=argparse.SUPPRESS)
    parser.add_argument("--resamples", type=int, default=50_000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        print(json.dumps((with_steeple if args.one == "steeple" else with_rliable)(args.resamples, args.seed)))
    elif args.million:
        large_tables(args.rows, args.repeats)
    else:
        beside_rliable(args.rliable, args.resamples, args.repeats)


if __name__ == "__main__":
    main()
