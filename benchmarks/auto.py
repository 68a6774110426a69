"""How good an agent `steeple tune ENV --time T` gives with no settings, beside the time of one training with SB3.

The whole table takes four hours. Each result is added to a file at once, and what that file has is not run again.
Nothing else should be running. docs/performance.md has the method and the results.
"""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from auto_tasks import HELD_BACK_TASKS, TASKS
from fresh_episodes import FRESH_EPISODE_SEEDS, load_from_file
from tables import row, table
from tune import scoring_share

import steeple
from steeple.processes.resources import thread_limit_variables
from steeple.stats import paired_difference

WANTED_SHARE = 0.95
ZOO_SECONDS = 20


def play(task, choose):
    """Return the returns of the fresh episodes of the bare environment. `choose` is like a policy's `predict`."""
    env = load_from_file(task.env)() if ".py:" in task.env else gym.make(task.env)
    env.action_space.seed(0)
    returns = []
    for seed in FRESH_EPISODE_SEEDS:
        observation, info = env.reset(seed=seed)
        state = None
        total = 0.0
        is_over = False
        while not is_over:
            action, state = choose(env, observation, state, info.get("action_mask"))
            observation, reward, terminated, truncated, info = env.step(action)
            total += float(reward)
            is_over = terminated or truncated
        returns.append(total / task.reward_unit)
    return returns


def tune_and_score(task, seed, keep_in):
    """Run the command with nothing compiled, and score the policy file that it leaves."""
    with tempfile.TemporaryDirectory() as scratch:
        out = keep_in or Path(scratch, "out")
        command = [sys.executable, "-m", "steeple", "tune", task.env, "--time", f"{task.minutes}m", "--json"]
        command += ["--set", f"seed={seed}", "--out", out]
        variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(scratch, "compiled"))}

        started = time.perf_counter()
        finished = subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE, cwd=scratch)
        seconds = time.perf_counter() - started

        scoring = scoring_share(out, seconds)
        result = json.loads(finished.stdout)
        policy = steeple.load_policy(result["policy"])
        returns = play(task, lambda _, observation, state, mask: policy.predict(observation, state, action_masks=mask))
    return {"seconds": seconds, "scoring": scoring, "returns": returns, "recipe": result["auto"]["recipe"]}


def score_references(task):
    """Return the returns of random actions and, if the task has one, of its rule."""
    scores = {"random": play(task, lambda env, *_: (env.action_space.sample(), None))}
    if isinstance(task.reference, str):
        rule = load_from_file(task.reference)
        scores["rule"] = play(task, lambda _, observation, *__: (rule(observation), None))
    return scores


def time_zoo_training(task):
    """Return the seconds that SB3 needs on one core for the Zoo's training, going by its rate over a part of it."""
    command = [sys.executable, Path(__file__).with_name("zoo_peer.py"), "time", *task.zoo, str(ZOO_SECONDS)]
    with tempfile.TemporaryDirectory() as scratch:
        variables = os.environ | thread_limit_variables(1)
        finished = subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE, cwd=scratch)
    return json.loads(finished.stdout.splitlines()[-1])


class Results:
    """Measurements by name, in a file with one line of JSON for each."""

    def __init__(self, path):
        self._path = path
        lines = path.read_text().splitlines() if path.exists() else []
        self._known = dict(map(json.loads, lines))

    def get(self, name, measure, *arguments):
        """Return the stored measurement, or take and store it."""
        if name not in self._known:
            self._known[name] = measure(*arguments)
            with self._path.open("a") as file:
                print(json.dumps([name, self._known[name]]), file=file)
        return self._known[name]


def default_results_file():
    """Return a file that is named after Steeple's source, so that results of other code are never mixed in."""
    checksum = hashlib.sha256()
    for path in sorted(Path(steeple.__file__).parent.rglob("*.py")):
        checksum.update(path.read_bytes())
    return Path("build", f"auto-{checksum.hexdigest()[:8]}.jsonl")


def judge(task, tunings, references):
    """Return the reference, and how the mean of the seeds stands to it."""
    mean_returns = np.mean([tuning["returns"] for tuning in tunings], axis=0)
    if "rule" in references:
        lead = paired_difference(mean_returns.tolist(), references["rule"])
        return number(
            statistics.fmean(references["rule"])
        ), f"{lead.value:+,.0f} ({lead.low:+,.0f} to {lead.high:+,.0f})"
    if task.reference is None:
        return "", ""
    random_score = statistics.fmean(references["random"])
    share = (mean_returns.mean() - random_score) / (task.reference - random_score)
    return number(task.reference), f"{share:.1%}" + ("" if share >= WANTED_SHARE else ", missed")


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def main(options):
    tasks = TASKS | HELD_BACK_TASKS
    options.results.parent.mkdir(parents=True, exist_ok=True)
    results = Results(options.results)
    header = ["Task", "Random", "Reference", "Steeple", "Seeds", "Of the way"]
    header += ["Given", "Longest", "SB3", "Scoring", "Recipes"]
    table("Mean returns on 100 fresh episodes, and times in minutes", *header)

    for name in options.tasks or (HELD_BACK_TASKS if options.held_back else TASKS):
        task = tasks[name]
        tunings = []
        for seed in options.seeds:
            keep_in = options.keep and options.keep.absolute() / f"{name}-{seed}"
            tunings.append(results.get(f"{name}, seed {seed}", tune_and_score, task, seed, keep_in))
        references = results.get(f"{name}, references", score_references, task)
        zoo = results.get(f"{name}, SB3", time_zoo_training, task) if task.zoo and options.sb3 else None

        scores = [statistics.fmean(tuning["returns"]) for tuning in tunings]
        reference, share = judge(task, tunings, references)
        row(
            name,
            number(statistics.fmean(references["random"])),
            reference,
            number(statistics.fmean(scores)),
            ", ".join(map(number, scores)),
            share,
            f"{task.minutes:g}",
            f"{max(tuning['seconds'] for tuning in tunings) / 60:.2f}",
            f"{zoo['seconds'] / 60:.1f} ({task.zoo[0].upper()})" if zoo else "",
            f"{statistics.fmean(tuning['scoring'] for tuning in tunings):.1%}",
            ", ".join(dict.fromkeys(tuning["recipe"] for tuning in tunings)),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=[*TASKS, *HELD_BACK_TASKS], metavar="TASK")
    parser.add_argument("--held-back", action="store_true", help="Run the tasks that auto was not developed on.")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=default_results_file())
    parser.add_argument("--keep", type=Path, help="Keep each command's folder of results in this one.")
    parser.add_argument("--sb3", action=argparse.BooleanOptionalAction, default=True, help="Time SB3 too.")
    main(parser.parse_args())
