"""Parameter recovery: simulate participants whose parameters are known, fit each, and see whether the fit finds them.

No person's data are involved. docs/cognitive-model.md has the results.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from model import VisualSearch, behave, read_trials, summary

import steeple

FILE = Path(__file__).with_name("fit.yaml")
NAMES = ("acuity", "error_cost")
TRUTH = {
    "sim1": (1.5, 25),
    "sim2": (1.2, 18),
    "sim3": (1.25, 55),
    "sim4": (1.8, 14),
    "sim5": (1.7, 45),
    "sim6": (2.2, 22),
}
TRIALS, NEAREST, RESAMPLES = 1000, 50, 1000


def simulate(participants, out):
    """Each is an agent that has learnt the task with its own parameters, from a seed that no fit uses."""
    rows = [("participant", "source", "fixations", "correct")]
    for number, name in enumerate(participants):
        args = dict(zip(NAMES, TRUTH[name], strict=True))
        overrides = {"seed": 10**6 + number, "env.args": args, "evaluate": {"episodes": 1}}
        policy = steeple.load_policy(
            steeple.train(FILE, out=out / f"{name}-self", overrides=overrides, progress=False).policy
        )
        first = 2**31 + number * TRIALS
        trials = behave(policy, VisualSearch(**args), range(first, first + TRIALS))
        rows += [(name, "simulated", *map(int, trial)) for trial in trials]
    with (out / "simulated.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return out / "simulated.csv"


def fit(name, number, data, out, budget):
    given = {"data": str(data), "participant": name}
    overrides = {"seed": number, "evaluate.objective_args": given, "search.budget": budget}
    return steeple.tune(FILE, out=out / name, overrides=overrides, progress=False)


def place(params):
    return np.log([params[f"env.args.{name}"] for name in NAMES])


def quadratic(x):
    return np.column_stack([np.ones(len(x)), x, x * x, x.prod(axis=1)])


def refine(winner, trials, person, rng):
    """The estimate, and the two ends of its 95% interval.

    A trial's behaviour does not depend on whom it was fitted to, so all trials near the winner show how behaviour
    varies with the parameters. A quadratic through them stands in for training. The person's trials are resampled,
    and the scatter about the quadratic is added, because two agents with the same parameters do not learn alike.
    """
    x = np.array([place(trial.params) for trial in trials]) - winner
    y = np.array([[trial.figures["log_fixations"], trial.figures["log_odds_right"]] for trial in trials])
    near = np.argsort(np.hypot(*(x / x.std(axis=0)).T))[:NEAREST]
    weights = np.linalg.lstsq(quadratic(x[near]), y[near])[0]
    scatter = y[near] - quadratic(x[near]) @ weights
    axes = (np.linspace(low, high, 120) for low, high in zip(x.min(axis=0), x.max(axis=0), strict=True))
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    expected, (observed, errors) = quadratic(grid) @ weights, summary(person)

    def best(target):
        return np.exp(winner + grid[(((expected - target) / errors) ** 2).sum(axis=1).argmin()])

    again = [best(summary(rng.choice(person, len(person)))[0] + rng.choice(scatter)) for _ in range(RESAMPLES)]
    return best(observed), *np.quantile(again, [0.025, 0.975], axis=0)


def recover(out, participants, budget):
    """For each participant and parameter: the truth, the search's winner, the estimate, and its interval."""
    out = Path(out).resolve()
    data = simulate(participants, out)
    fits = {name: fit(name, number, data, out, budget) for number, name in enumerate(participants)}
    trials = [trial for each in fits.values() for trial in each.trials if trial.status == "finished"]
    found, rng = {}, np.random.default_rng(0)
    for name, each in fits.items():
        winner = place(each.best)
        columns = TRUTH[name], np.exp(winner), *refine(winner, trials, read_trials(data, name), rng)
        found |= {(name, parameter): row for parameter, row in zip(NAMES, np.transpose(columns), strict=True)}
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="runs/visual-search")
    parser.add_argument("--participants", nargs="+", choices=TRUTH, default=list(TRUTH))
    parser.add_argument("--budget", type=int, default=30, help="trainings for each")
    found = recover(**vars(parser.parse_args()))
    print(
        "| Simulated participant | Parameter | True | Winner | Estimate (95% interval) |", "| --- " * 5 + "|", sep="\n"
    )
    for (name, parameter), (true, winner, estimate, low, high) in found.items():
        print(f"| {name} | `{parameter}` | {true:.3g} | {winner:.3g} | {estimate:.3g} ({low:.3g} to {high:.3g}) |")
    held = sum(low <= true <= high for true, _, _, low, high in found.values())
    print(f"\n{held} of {len(found)} intervals hold the truth.")
