"""How often `compare` is wrong, on real learning curves of one algorithm.

Usage: calibration.py FOLDER [--splits N] [--draws N]. FOLDER has a CSV of method, task, seed, step and score, with
ten seeds a task, such as the curves published with TD3. Any split of those seeds has no true difference.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from tables import row, table

import steeple
from steeple import stats

LATE = 20
"""The last evaluations of each run, which stand for the scores that other seeds would have had."""


def read_curves(folder):
    """[seeds, steps] by task."""
    points = {}
    with next(folder.glob("*.csv")).open() as file:
        for each in csv.DictReader(file):
            run = points.setdefault(each["task"], {}).setdefault(each["seed"], [])
            run.append((float(each["step"]), float(each["score"])))
    return {task: np.array([sorted(run) for run in runs.values()])[..., 1] for task, runs in points.items()}


def claims(curves, rng, splits, seeds=5, shift=0.0, step=-1, methods=2, **options):
    """Of random splits, how many give any claim and how many the right one. `shift` is in SDs between seeds."""
    claimed = right = 0
    for _ in range(splits):
        sides = [{} for _ in range(methods)]
        for task, runs in curves.items():
            scores = rng.permutation(runs[:, rng.integers(1, runs.shape[1]) if step is None else step])
            for i, side in enumerate(sides):
                side[task] = scores[i * seeds : (i + 1) * seeds] + (i == 0) * shift * scores.std(ddof=1)
        pairs = steeple.compare({f"side {i}": side for i, side in enumerate(sides)}, **options).pairs
        claimed += any(pair.significant for pair in pairs)
        right += pairs[0].better == "side 0"
    return claimed / splits, right / splits


def error_rates(curves, rng, splits):
    header = "Task", "False claims", "at any step", "with 3 a side", "among 3 methods", "Finds 2 SD"
    table(f"{splits:,} random splits a cell, five seeds a side, final scores", *header)
    cases = {task: ({task: runs}, {}) for task, runs in curves.items()}
    cases |= {"All tasks": (curves, {}), "All, `--normalize range`": (curves, {"normalize": "range"})}
    for name, (own, options) in cases.items():
        kinds = ({}, {"step": None}, {"seeds": 3}, {"seeds": 3, "methods": 3})
        false = [f"{claims(own, rng, splits, **kind, **options)[0]:.1%}" for kind in kinds]
        varies = any(np.ptp(runs[:, -1]) for runs in own.values())
        row(name, *false, f"{claims(own, rng, splits, shift=2, **options)[1]:.1%}" if varies else "its SD is 0")


def estimates(first, second, intervals):
    found = stats.aggregate(first, intervals=intervals, resamples=2_000)
    chance = stats.probability_of_improvement(first, second, intervals=intervals)
    return [*vars(found).values(), stats.welch_test(first, second).difference, chance]


def covered(population, rng, seeds, draws, intervals):
    """The share of intervals that hold the value of the population, which is [scores, tasks]."""
    truth = np.array([each.value for each in estimates(population, population, "t")])
    hits, tasks = np.zeros(len(truth)), np.arange(population.shape[1])
    for _ in range(draws):
        sides = (population[rng.integers(len(population), size=(seeds, len(tasks))), tasks] for _ in range(2))
        found = estimates(*sides, intervals)
        hits += [each.low - 1e-9 <= value <= each.high + 1e-9 for each, value in zip(found, truth, strict=True)]
    return hits / draws


def coverage(curves, rng, draws):
    late = np.array([runs[:, -LATE:].ravel() for runs in curves.values()]).T
    late = late[:, np.ptp(late, axis=0) > 0]
    late = (late - late.min(axis=0)) / np.ptp(late, axis=0)
    header = "Tasks", "Seeds", "Intervals", "Mean", "Median", "IQM", "Gap", "Difference", "P(better)"
    table(f"Coverage of 95% intervals in {draws:,} draws. One task: the mean over tasks, and the worst", *header)
    for seeds, intervals in ((3, "auto"), (5, "auto"), (10, "auto"), (3, "bootstrap"), (5, "bootstrap"), (10, "t")):
        each = np.array([covered(column[:, None], rng, seeds, draws, intervals) for column in late.T])
        row(
            "One",
            str(seeds),
            intervals,
            *(f"{a:.0%} ({b:.0%})" for a, b in zip(each.mean(0), each.min(0), strict=True)),
        )
        row("All", str(seeds), intervals, *(f"{share:.0%}" for share in covered(late, rng, seeds, draws, intervals)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=2_000)
    parser.add_argument("--draws", type=int, default=1_000)
    args = parser.parse_args()
    curves = read_curves(args.folder)
    if args.splits:
        error_rates(curves, np.random.default_rng(0), args.splits)
    if args.draws:
        coverage(curves, np.random.default_rng(1), args.draws)


if __name__ == "__main__":
    main()
