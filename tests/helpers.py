"""What many test files share: small experiments, trainings in this process, commands and child processes."""

import copy
import json
import re
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
from typer.testing import CliRunner

from steeple import InputError
from steeple.cli.main import app
from steeple.config.document import set_at
from steeple.config.load import load_experiment
from steeple.config.parse.algorithms import register_sb3_algorithm
from steeple.config.sections.settings import Settings, algorithm_name
from steeple.envs.config import UserCode
from steeple.training.engines import load_run_class
from steeple.training.seeds import SeedStream

ROOT = Path(__file__).parents[1]
INPUTS = Path(__file__).parent / "inputs"
STEEPLE = [sys.executable, "-m", "steeple"]


def awkward(name):
    """The `env.id` of a test environment that is legal but unusual."""
    return f"{INPUTS / 'awkward_envs.py'}:{name}"


def misleading(name):
    """The `env.id` of a test environment that invites a wrong result."""
    return f"{INPUTS / 'misleading_envs.py'}:{name}"


def probe(name):
    """The `env.id` of a test environment that has a known answer."""
    return f"{INPUTS / 'probe_envs.py'}:{name}"


def everyday(name):
    """The reference to a problem in the form that people bring it, or to its rule."""
    return f"{INPUTS / 'everyday_problems.py'}:{name}"


def mixed(name):
    """The `env.id` of a test environment with `Dict` or `Tuple` actions."""
    return f"{INPUTS / 'mixed_action_envs.py'}:{name}"


def with_goals(name):
    """The `env.id` of a goal-conditioned test environment."""
    return f"{INPUTS / 'goal_envs.py'}:{name}"


def trade_off(name):
    """The `env.id` of a test environment with several objectives."""
    return f"{INPUTS / 'trade_off_envs.py'}:{name}"


def faulty(name):
    """The `env.id` of a test environment that breaks its contract."""
    return f"{INPUTS / 'faulty_envs.py'}:{name}"


def simulator(name):
    """The `env.id` of a test environment that behaves like an external simulator."""
    return f"{INPUTS / 'simulator_envs.py'}:{name}"


def searchable(name):
    """The `env.id` of a test environment that has arguments to search."""
    return f"{INPUTS / 'search_envs.py'}:{name}"


def batched(name):
    """The `env.id` of a test simulator that steps many copies at once."""
    return f"{INPUTS / ('jax_envs.py' if name.startswith('Jax') else 'batched_envs.py')}:{name}"


def for_sb3(name):
    """The `env.id` of a test environment that is meant for the SB3 back end."""
    return f"{INPUTS / 'sb3_envs.py'}:{name}"


def with_changes(data, changes):
    """Set values in an experiment, where the key `agent__gamma` stands for `agent.gamma`."""
    for key, value in changes.items():
        set_at(data, tuple(key.split("__")), value)
    return data


def _tiny_sb3_settings(name):
    if name in ("DQN", "QRDQN", "SAC", "TD3", "DDPG", "TQC", "CrossQ"):
        return {"learning_starts": 32, "batch_size": 16, "train_freq": 8}
    if "PPO" in name:
        return {"n_steps": 16, "batch_size": 16, "n_epochs": 2}
    if name == "TRPO":
        return {"n_steps": 16, "batch_size": 16}
    if name == "ARS":
        return {"n_delta": 2}
    return {"n_steps": 16}


def tiny_sb3(name, env, steps=192, **changes):
    """An experiment for one of SB3's classes that trains in a moment."""
    data = {
        "env": {"id": env},
        "agent": {"algorithm": f"sb3:{name}", **_tiny_sb3_settings(name)},
        "policy": {"width": 8},
        "train": {"steps": steps, "envs": 2},
        "evaluate": {"episodes": 2, "every": steps, "max_episode_steps": 20},
    }
    return with_changes(data, changes)


_ACTOR_CRITIC = {"n_steps": 4, "learning_rate": 3e-3, "learning_rate_schedule": "linear"}
_REPLAYING = {"learning_rate": 3e-3, "batch_size": 64, "train_freq": 4, "gradient_steps": 8}
QUICK = {
    "ppo": {"n_steps": 32, "learning_rate": 3e-3, "n_epochs": 4},
    "a2c": _ACTOR_CRITIC,
    "impala": _ACTOR_CRITIC,
    "dqn": _REPLAYING | {"target_update_interval": 64},
    "sac": _REPLAYING | {"tau": 0.1, "ent_coef": 0.001},
    "crossq": _REPLAYING
    | {"ent_coef": 0.001, "learning_rate_schedule": "linear", "policy_delay": 1, "renorm_warmup_steps": 100},
    "td3": _REPLAYING | {"tau": 0.2, "action_noise": 0.3},
}
"""Settings with which each algorithm learns the small test environments in about a second."""
ON_POLICY = ("ppo", "a2c", "impala")
CONTINUOUS = ("sac", "crossq", "td3")


def quick(env, algorithm="ppo", **changes):
    """An experiment that learns the small environments in a second. `agent__gamma` sets `agent.gamma`."""
    data = {
        "env": {"id": env},
        "agent": {"algorithm": algorithm, "gamma": 0.5, **QUICK.get(algorithm, {})},
        "policy": {"width": 64, "value_width": 64} if algorithm == "crossq" else {"width": 64},
        "train": {"steps": 6144, "envs": 8},
        "evaluate": {"episodes": 8},
    }
    return with_changes(data, changes)


def new_run(data, seed=0):
    """A run of this experiment in this process, not yet started."""
    algorithm = algorithm_name(data.get("agent"))
    if algorithm.startswith("sb3:"):
        register_sb3_algorithm(algorithm)
    settings = Settings.model_validate(copy.deepcopy(data))
    return load_run_class(settings)(settings, UserCode(Path.cwd()), seed)


def advance_to(run, step):
    while run.steps < min(step, run.settings.train.total_steps):
        run.iterate()


def trained(data, seed=0):
    """A whole training in this process: the run, and its test score."""
    with new_run(data, seed) as run:
        run.start()
        run.train(lambda _: True)
        return run, run.evaluate(SeedStream.TEST, run.settings.evaluate.episodes).score


def same_weights(first, second):
    return all(np.array_equal(first.weights[name], second.weights[name]) for name in first.weights)


def write(name, text):
    """Write a file and return its path. Text is dedented, and anything else is written as JSON."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n") if isinstance(text, str) else json.dumps(text), "utf-8")
    return path


def with_named_agent(experiment):
    """An experiment's text or data with `agent: ppo` at its end, unless it has an agent. Without one it means auto."""
    if not isinstance(experiment, str):
        return experiment if "agent" in experiment else experiment | {"agent": "ppo"}
    text = textwrap.dedent(experiment)
    top_keys = set(re.findall(r"(?m)^(\w+):", text))
    lacks_agent = "env" in top_keys and "agent" not in top_keys  # An AgentForge file has neither.
    return f"{text.rstrip()}\nagent: ppo\n" if lacks_agent else text


def load(text, *overrides, **options):
    """Write experiment.yaml, and load it. Its agent is PPO, unless it names another."""
    return load_experiment(write("experiment.yaml", with_named_agent(text)), overrides, **options)


def problems(text, *overrides, **options):
    """Load an experiment file that must be refused, and return its problems by key."""
    with pytest.raises(InputError) as caught:
        load(text, *overrides, **options)
    found = {problem.key: problem for problem in caught.value.problems}
    assert len(found) == len(caught.value.problems), "one mistake was reported twice"
    return found


def records(folder):
    """The records of all runs in a folder of results."""
    return [json.loads(path.read_text()) for path in Path(folder).glob("runs/*/record.json")]


def steeple_command(*args):
    """Run a command in a process of its own."""
    return subprocess.run([*STEEPLE, *map(str, args)], capture_output=True, text=True, check=False)


def command_here(*args):
    """Run a command in this process, which saves starting one. What its children print is not caught."""
    with mock.patch("signal.signal"):
        done = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    return subprocess.CompletedProcess(args, done.exit_code, done.stdout, done.stderr)


def wait_until(condition, seconds=60):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def family_of(pid):
    """A process's living descendants, oldest first, without the forkservers."""
    descendants = psutil.Process(pid).children(recursive=True)
    living = [process for process in descendants if process.status() != psutil.STATUS_ZOMBIE]
    workers = [process for process in living if not _is_forkserver(process)]
    return sorted(workers, key=lambda process: (process.create_time(), process.pid))


def _is_forkserver(process):
    """Its forks have the same command line, so the forkserver is the one whose parent has another."""
    command = process.cmdline()
    return "steeple.processes.forkserver" in " ".join(command) and command != process.parent().cmdline()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
