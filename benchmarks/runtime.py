"""Training with explorers: beside RLlib, pipelined against sync, and many against one.

Needs Linux, leave to make namespaces, and the atari extra. docs/performance.md has the method and the figures.
"""

import argparse
import json
import statistics
import sys
from dataclasses import replace
from pathlib import Path

from namespaces import machines, unavailable
from tables import row, spread, table
from trainers import train_peer, train_steeple


def experiment(env, agent, steps, schedule, *, envs=8, explorers=1, episodes=1, width=(64, 64), activation="tanh"):
    return {
        "seed": 0,
        "env": env,
        "agent": agent,
        "policy": {"width": width, "activation": activation},
        "train": {"steps": steps, "envs": envs},
        "evaluate": {"every": steps, "episodes": episodes},
        "runtime": {"explorers": explorers, "schedule": schedule},
    }


CARTPOLE, PONG = {"id": "CartPole-v1"}, {"id": "simulators:pong", "frame_stack": 4}
SHARED = {"gamma": 0.99, "vf_coef": 0.5, "max_grad_norm": 0.5}
PPO = SHARED | {
    "algorithm": "ppo",
    "learning_rate": 3e-4,
    "n_steps": 256,
    "batch_size": 128,
    "n_epochs": 10,
    "gae_lambda": 0.95,
    "clip_range": 0.2,
    "ent_coef": 0.0,
}
ATARI = {"learning_rate": 2.5e-4, "n_steps": 128, "batch_size": 256, "n_epochs": 4, "clip_range": 0.1, "ent_coef": 0.01}
IMPALA = SHARED | {
    "algorithm": "impala",
    "learning_rate": 1e-3,
    "learning_rate_schedule": "constant",
    "n_steps": 50,
    "ent_coef": 0.005,
}
DQN = {
    "algorithm": "dqn",
    "gamma": 0.99,
    "max_grad_norm": 10,
    "learning_rate": 1e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 256,
    "train_freq": 8,
    "gradient_steps": 16,
    "exploration_fraction": 0.2,
    "exploration_final_eps": 0.04,
}
RLLIB = {
    "ppo-cartpole": experiment(CARTPOLE, PPO, 40_960, "pipelined", episodes=20),
    "impala-cartpole": experiment(CARTPOLE, IMPALA, 200_000, "async", episodes=20),
    "dqn-cartpole": experiment(CARTPOLE, DQN, 16_000, "async", episodes=20, width=(256, 256), activation="relu"),
    "ppo-pong": experiment(PONG, PPO | ATARI, 8192, "pipelined", width=(), activation="relu"),
    "impala-pong": experiment(PONG, IMPALA | {"n_steps": 20}, 16_000, "async", width=(), activation="relu"),
}
RLLIB["ppo-pong"]["runtime"]["threads"] = 2  # RLlib's learner has both cores too.


def steady(training, settings):
    """Without the last update, beside which nothing is collected."""
    return replace(training, marks=training.marks[:-1]).steady_rate(settings["train"]["steps"] / 5)


def rllib(options):
    if not options.rllib or (reason := unavailable()):
        sys.exit(f"The comparison with RLlib {reason if options.rllib else 'needs --rllib'}.")

    def peer(settings, runners, *seconds):
        settings = json.dumps(settings | {"runtime": {"explorers": runners}})
        with machines(1) as (machine,):
            script = Path(__file__).resolve().with_name("rllib_peer.py")
            return train_peer(machine.command(Path(options.rllib).absolute(), script, settings, *seconds))

    def trial(settings, runners):
        run = peer(settings, runners, 50 if "frame_stack" in settings["env"] else 20)
        return run.steady_rate(0) if len(run.marks) > 1 else 0

    header = "Steeple", "RLlib", "× RLlib", "Its runners", "Steeple's score", "RLlib's"
    table("Steady steps a second", "Case", "Steps", *header)
    for name in options.cases:
        seeds = [RLLIB[name] | {"seed": seed} for seed in range(options.repeats)]
        # RLlib gets whichever layout suits it best, by a short trial of each.
        best, *others = options.runners
        if others:
            trials = {count: trial(seeds[0], count) for count in options.runners}
            print(f"{name}, RLlib by its number of runners: {trials}", file=sys.stderr)
            best = max(trials, key=trials.get)
        runs = list(zip(*((train_steeple(each), peer(each, best)) for each in seeds), strict=True))
        rates = [[steady(run, seeds[0]) for run in side] for side in runs]
        scores = (", ".join(f"{run.score:.0f}" for run in side) for side in runs)
        row(name, f"{seeds[0]['train']['steps']:,}", *_rates_and_ratio(*rates), str(best), *scores)


def overlap(options):
    """A first run finds the number of epochs at which an update takes as long as a rollout."""

    def settings(epochs, schedule):
        return experiment(CARTPOLE, PPO | {"n_epochs": epochs}, 204_800, schedule)

    def balance(run):
        return run.usage["runtime"]["learning_seconds"] / run.usage["runtime"]["explorer_work_seconds"]

    def at_work(run):
        """Of the two processes, on average. This does not swing with the machine's speed."""
        usage = run.usage["runtime"]
        return (usage["learning_seconds"] + usage["explorer_work_seconds"]) / usage["timed_seconds"]

    epochs = max(1, round(10 / balance(train_steeple(settings(10, "sync")))))
    both = [settings(epochs, schedule) for schedule in ("pipelined", "sync")]
    runs = list(zip(*(map(train_steeple, both) for _ in range(options.repeats)), strict=True))
    table("Steady steps a second", "Epochs", "Learning ÷ collecting", "At work", "pipelined", "sync", "× sync")
    rates = ([steady(run, both[0]) for run in side] for side in runs)
    shares = spread(list(map(balance, runs[1])), ".2f"), spread(list(map(at_work, runs[0])), ".2f")
    row(str(epochs), *shares, *_rates_and_ratio(*rates))


def scaling(options):
    env, agent = {"id": "simulators:Sleepy", "args": {"seconds": 0.005}}, PPO | {"n_steps": 32}
    both = [
        experiment(env, agent, steps, "pipelined", envs=16, explorers=explorers)
        for explorers, steps in ((16, 20_480), (1, 5120))
    ]
    table("Steady steps a second, at 5 ms a step", "16 explorers", "1 explorer", "× one")
    runs = ([steady(train_steeple(each), each) for each in both] for _ in range(options.repeats))
    row(*_rates_and_ratio(*zip(*runs, strict=True)))


def _rates_and_ratio(first, second):
    return spread(first, ",.0f"), spread(second, ",.0f"), f"{statistics.median(first) / statistics.median(second):.2f}"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rllib, overlap, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rllib", help="the Python that has benchmarks/rllib.txt installed")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--cases", nargs="+", choices=RLLIB, default=list(RLLIB), help="beside RLlib")
    parser.add_argument("--runners", nargs="+", type=int, default=[0, 1, 2], help="RLlib's layouts to try")
    parser.add_argument("--repeats", type=int, default=3, help="of each timing; beside RLlib, each has its own seed")
    options = parser.parse_args()
    for part in options.only:
        parts[part](options)
