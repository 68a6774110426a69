"""Mixed actions, limits, demonstrations, goals and trade-offs, each on a task with a known good answer.

Needs Linux, and nothing else should be running. docs/performance.md has the method and the figures.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
from fresh_episodes import load_from_file, make_env, play
from problem_tasks import GOAL_TASKS, HERE, INPUTS
from tables import row, spread, table
from trainers import CORES, pinned_to, run_for_json

import steeple
from steeple.exporters.onnx.runtime import open_session
from steeple.processes.resources import allocator_variables, thread_limit_variables
from steeple.stats import paired_difference
from steeple.stats.pareto import hypervolume

EVERYDAY = INPUTS / "everyday_problems.py"
TREASURE = "mo_gymnasium:deep-sea-treasure-v0"
TREASURE_REFERENCE = (0, -25)
"""The usual corner for this task's hypervolume: no treasure, after 25 steps."""


def run(command, experiment, seed, **options):
    """Call `steeple.train` or `steeple.tune`, and return its result even if a requirement is not met."""
    try:
        return command({"seed": seed, **experiment}, out=tempfile.mkdtemp(dir="."), progress=False, **options)
    except steeple.NotMet as error:
        return error.result


class FileAgent:
    """A policy file, with its memory if it has one."""

    def __init__(self, path):
        self._policy = steeple.load_policy(path)
        self._state = None

    def start(self):
        self._state = None

    def act(self, observation):
        action, self._state = self._policy.predict(observation, self._state)
        return action


def play_policy(env, path):
    agent = FileAgent(path)
    return play(env, agent.act, start=agent.start)


def by_seed(label, values, number_format=".3g"):
    row(label, f"{np.mean(values):{number_format}}", ", ".join(f"{value:{number_format}}" for value in values))


@contextmanager
def served(policy):
    """Serve a policy file on loopback, and yield the address of its `infer`."""
    command = [sys.executable, "-m", "steeple", "serve", policy, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            host = next(found[1] for line in server.stdout if (found := re.search(r"http://([^/\s]+)", line)))
            yield f"http://{host}/v2/models/{Path(policy).stem}/infer"
        finally:
            server.terminate()


def dose_through_onnx(env, folder):
    model = folder / "policy.onnx"
    steeple.export(folder, model)
    session = open_session(model.read_bytes())
    state = {}

    def start():
        size = int(session.get_modelmeta().custom_metadata_map["state_size"])
        state.update({"state": np.zeros((1, size), np.float32), "episode_start": np.array([False])} if size else {})

    def act(observation):
        feed = {f"observation.{key}": np.array([value]) for key, value in observation.items()}
        outputs = dict(
            zip([output.name for output in session.get_outputs()], session.run(None, feed | state), strict=True)
        )
        if state:
            state["state"] = outputs["next_state"]
        return {"valve": outputs["action.valve"][0], "dose": outputs["action.dose"][0]}

    return play(env, act, start=start)


def dose_through_http(env, policy):
    episodes = []

    def act(observation):
        inputs = [
            {"name": "observation.valve", "shape": [1], "datatype": "INT64", "data": [observation["valve"]]},
            {"name": "observation.dose", "shape": [1, 1], "datatype": "FP32", "data": observation["dose"].tolist()},
        ]
        body = json.dumps({"inputs": inputs, "parameters": {"episode": len(episodes)}}).encode()
        with urllib.request.urlopen(
            urllib.request.Request(address, body, {"Content-Type": "application/json"})
        ) as reply:
            outputs = {output["name"]: output["data"] for output in json.load(reply)["outputs"]}
        return {"valve": outputs["action.valve"][0], "dose": outputs["action.dose"]}

    with served(policy) as address:
        return play(env, act, start=lambda: episodes.append(None))


def dosing(seeds):
    env = f"{EVERYDAY}:Dosing"
    results = [run(steeple.tune, {"env": env}, seed, time="30s") for seed in seeds]
    table("Dosing, by auto in 30 seconds. The best return is 10", "Through", "Mean", "By seed")
    by_seed("The policy file", [play_policy(env, result.policy).returns.mean() for result in results])
    by_seed("ONNX", [dose_through_onnx(env, result.folder).returns.mean() for result in results])
    by_seed("HTTP", [dose_through_http(env, result.policy).returns.mean() for result in results])


def within_limit(env, key, limit, time, seeds):
    """Print what auto finds under a limit on the sum of an `info` key, with and without steering."""
    table(
        f"{env.rpartition(':')[2]}, by auto in {time}, with {key} {limit}",
        "Limit",
        "Seed",
        "Return",
        key,
        "Requirement",
    )
    for label, agent in {"steers": "auto", "only selects": {"algorithm": "auto", "constrained": False}}.items():
        for seed in seeds:
            experiment = {"env": env, "agent": agent, "metrics": {key: "sum"}, "require": {key: limit}}
            result = run(steeple.tune, experiment, seed, time=time)
            episodes = play_policy(env, result.policy)
            (check,) = result.requirements
            row(label, str(seed), f"{episodes.returns.mean():.4g}", f"{episodes.total(key).mean():.3g}", check.status)


def speed(seeds):
    within_limit(f"{EVERYDAY}:Speed", "violation", "< 0.2", "1m", seeds)  # That is 1% of 20 steps.


def hopper(seeds):
    within_limit(f"{HERE}:HopperWithSpeedLimit", "cost", "< 25", "3m", seeds)


def corridor(seeds):
    env = f"{EVERYDAY}:Corridor"
    table("Corridor, by PPO with its defaults and 100,000 steps", "Start", "Mean", "By seed")
    for label, source in {"20 demonstrations": f"{EVERYDAY}:corridor_rule", "Nothing": None}.items():
        experiment = {"env": env, "agent": "ppo", "train": {"demonstrations": source}, "evaluate": {"keep": "last"}}
        by_seed(label, [play_policy(env, run(steeple.train, experiment, seed).policy).returns.mean() for seed in seeds])


def inventory(seeds):
    env = f"{EVERYDAY}:Inventory"
    rule = load_from_file(f"{EVERYDAY}:base_stock")
    experiment = {
        "env": env,
        "train": {"demonstrations": f"{EVERYDAY}:base_stock", "steps": 500_000},
        "evaluate": {"every": 10_000, "curve_episodes": 30, "keep": "last"},
    }

    def describe(lead):
        return f"{lead.value:+,.0f} ({lead.low:+,.0f} to {lead.high:+,.0f})"

    table(
        "Inventory from base_stock: the lead over that rule", "Seed", "Points", "Clearly below", "Lowest", "At the end"
    )
    for seed in seeds:
        result = run(steeple.train, experiment, seed)
        record = json.loads(result.policy.with_name("record.json").read_text())
        leads = []
        for evaluation in record["evaluations"]:
            episodes = evaluation["episodes"]
            by_rule = play(env, rule, [episode["seed"] for episode in episodes]).returns
            leads.append(paired_difference([episode["score"] for episode in episodes], by_rule.tolist()))
        at_end = paired_difference(play_policy(env, result.policy).returns.tolist(), play(env, rule).returns.tolist())
        lowest = min(leads, key=lambda lead: lead.value)
        row(str(seed), str(len(leads)), str(sum(lead.high < 0 for lead in leads)), describe(lowest), describe(at_end))


def hindsight_by_sb3(name, seed, core):
    """Return the success rate of one training on one core, and the seconds of its process without the scoring."""
    command = [sys.executable, HERE.with_name("hindsight_peer.py"), name, seed]
    variables = os.environ | thread_limit_variables(1) | allocator_variables()
    seconds, result = run_for_json(pinned_to([core], command), variables)
    return result["success"], seconds - result["scoring_seconds"]


def hindsight_by_steeple(name, seed, core):
    """The same for Steeple's command, with nothing compiled."""
    task = GOAL_TASKS[name]
    folder = Path(tempfile.mkdtemp(dir=".")).resolve()
    experiment = {
        "seed": seed,
        "env": {"id": task.env, "normalize": task.normalize},
        "agent": {"algorithm": task.algorithm, "replay_buffer_class": "HerReplayBuffer", **task.agent},
        "policy": {"width": task.widths},
        "train": {"steps": task.steps},
        "evaluate": {"every": task.steps, "episodes": 1, "keep": "last"},
    }
    (folder / "experiment.yaml").write_text(json.dumps(experiment))
    command = [sys.executable, "-m", "steeple", "train", folder / "experiment.yaml", "--json", "--out", folder / "out"]
    variables = os.environ | thread_limit_variables(1) | {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
    seconds, result = run_for_json(pinned_to([core], command), variables)
    return play_policy(task.env, result["policy"]).last("is_success").mean(), seconds


def hindsight(seeds):
    def train_each_seed(trainer, name, core):
        return [trainer(name, seed, core) for seed in seeds]

    table("Hindsight replay, with the same settings", "Task", "Steps", "Library", "Success", "By seed", "Seconds")
    for name, task in GOAL_TASKS.items():
        with ThreadPoolExecutor(2) as threads:  # Each library has a core of its own.
            pending = {
                "Steeple": threads.submit(train_each_seed, hindsight_by_steeple, name, CORES[0]),
                "SB3": threads.submit(train_each_seed, hindsight_by_sb3, name, CORES[-1]),
            }
        for library, future in pending.items():
            rates, seconds = zip(*future.result(), strict=True)
            each_rate = ", ".join(f"{rate:.0%}" for rate in rates)
            row(name, f"{task.steps:,}", library, f"{np.mean(rates):.1%}", each_rate, spread(seconds, ".0f"))


def treasure(seeds):
    known = hypervolume(make_env(TREASURE).unwrapped.pareto_front(gamma=1.0), TREASURE_REFERENCE)
    table("Deep Sea Treasure, by auto in 2 minutes", "Seed", "Points", "Of the known hypervolume", "Repeated")
    for seed in seeds:
        front = run(steeple.tune, {"env": TREASURE}, seed, time="2m").front
        points = [play_policy(TREASURE, point.policy).returns.mean(axis=0) for point in front]
        share = hypervolume(points, TREASURE_REFERENCE) / known
        row(str(seed), str(len(front)), f"{share:.1%}", str(sum(bool(point.repeated) for point in front)))


PARTS = {part.__name__: part for part in (dosing, speed, hopper, corridor, inventory, hindsight, treasure)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    options = parser.parse_args()
    for part in options.only:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            PARTS[part](options.seeds)
