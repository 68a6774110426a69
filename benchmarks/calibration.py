"""How often `compare` is wrong, on real learning curves of one algorithm.

Usage: calibration.py FOLDER [--splits N] [--draws N]. FOLDER has a CSV of method, task, seed, step and score, with
ten seeds a task, such as the curves published with TD3. Any split of those seeds has no true difference.
"""

import argparse
import csv
import functools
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


def claims(cases, rng, splits, seeds=5, methods=2, shift=0.0, **options):
    """The share of random splits with any claim or, after a `shift` in SDs between seeds, with the right one.

    Each split is of one of the `cases`, which hold every seed's score by task.
    """

    @functools.cache  # Ten seeds split in only 252 ways.
    def judged(case, hands):
        sides = {i: {} for i in range(methods)}
        for (task, scores), own in zip(cases[case].items(), hands, strict=True):
            for i, hand in enumerate(own):
                sides[i][task] = scores[list(hand)] + (i == 0) * shift * scores.std(ddof=1)
        pairs = steeple.compare(sides, **options).pairs
        return pairs[0].better == "0" if shift else any(pair.significant for pair in pairs)

    def deal(scores):
        hands = rng.permutation(len(scores))[: methods * seeds].reshape(methods, seeds)
        return tuple(map(tuple, np.sort(hands).tolist()))

    chosen = rng.integers(len(cases), size=splits).tolist()
    return np.mean([judged(case, tuple(map(deal, cases[case].values()))) for case in chosen])


def error_rates(curves, rng, splits):
    table(f"{splits:,} random splits a cell", "Scores", "Seeds", "False claims", "Finds 2 SD")
    final = {task: runs[:, -1] for task, runs in curves.items()}
    anywhere = [{task: scores} for task, runs in curves.items() for scores in runs.T if np.ptp(scores)]
    rows = [(f"{task}, final", [{task: scores}], {}) for task, scores in final.items()]
    rows += [("All tasks, final", [final], {}), ("The same, `--normalize range`", [final], {"normalize": "range"})]
    rows += [("Any task and step", anywhere, more) for more in ({}, {"seeds": 3}, {"seeds": 3, "methods": 3})]
    varying = [{task: scores} for task, scores in final.items() if np.ptp(scores)]
    rows += [("Any task, final, `--test t`", varying, {"test": "t"})]
    for name, cases, options in rows:
        false = claims(cases, rng, splits, **options)
        varies = any(np.ptp(scores) for scores in cases[0].values())
        found = f"{claims(cases, rng, splits, shift=2, **options):.1%}" if varies else "no SD to shift by"
        row(name, " v ".join([str(options.get("seeds", 5))] * options.get("methods", 2)), f"{false:.1%}", found)


def estimates(first, second, intervals):
    found = stats.aggregate(first, intervals=intervals, resamples=2_000)
    chance = stats.probability_of_improvement(first, second, intervals=intervals)
    permuted = first.shape[1] == 1 and 4 <= len(first) <= 8  # As `compare` chooses.
    test = stats.permutation_test if permuted else stats.welch_test
    return [*vars(found).values(), test(first, second).difference, chance]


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
    for seeds, intervals in ((3, "auto"), (5, "auto"), (10, "auto"), (3, "bootstrap"), (5, "bootstrap")):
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
    parser.add_argument("--splits", type=int, default=1_000)
    parser.add_argument("--draws", type=int, default=500)
    args = parser.parse_args()
    curves = read_curves(args.folder)
    if args.splits:
        error_rates(curves, np.random.default_rng(0), args.splits)
    if args.draws:
        coverage(curves, np.random.default_rng(1), args.draws)


if __name__ == "__main__":
    main()
