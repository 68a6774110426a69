"""Running and timing one training by any of the libraries, in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from cases import CASES

from steeple.processes.resources import allocator_variables, thread_limit_variables

CORES = sorted(os.sched_getaffinity(0))
SOURCE = str(Path(__file__).resolve().parents[1] / "src")
"""The peers import the bundled tasks from here."""


@dataclass(frozen=True)
class Training:
    """What was measured of one training."""

    seconds: float
    """From the start of the process to its end."""
    marks: list
    """The step and the time after each of some updates."""
    score: float | None
    usage: dict | None = None
    """The memory and the CPU time in Steeple's run record."""
    curve: list | None = None
    """The validation scores in that record."""

    def steady_rate(self, after):
        """Return the steps a second from the first mark at or past step `after`, which leaves out compilation."""
        marks = [(step, seconds) for step, seconds in self.marks if step >= after]
        (first_step, first_time), *_, (last_step, last_time) = marks
        return (last_step - first_step) / (last_time - first_time)


def train(library, name, steps, *, peers, core, seed=0, episodes=0, cache=None, changes=None):
    """Train one of `CASES` on one core, and score it in so many `episodes`.

    The library `alone` only steps the environment. `peers` is the Python that has the other libraries, and `cache` and
    `changes` are for `train_steeple`.
    """
    case = CASES[name]
    if library == "alone":
        command = [sys.executable, Path(__file__).with_name("alone.py"), name, steps, seed]
        return train_peer(pinned_to([core], command), os.environ | thread_limit_variables(1))
    if library != "Steeple":
        script = "rejax_peer.py" if library == "Rejax" else "peer.py"
        command = [peers, Path(__file__).with_name(script), library, name, steps, seed, episodes]
        variables = thread_limit_variables(1) | allocator_variables() | {"PYTHONPATH": SOURCE}
        return train_peer(pinned_to([core], command), os.environ | variables)

    return train_steeple(experiment_of(case, steps, seed, episodes), [core], cache, changes)


def experiment_of(case, steps, seed=0, episodes=0):
    """Return a case as one of Steeple's experiments."""
    policy = {"width": case.widths}
    if case.pixels:
        # SB3 does not pad images, and padding would make the network larger than its.
        policy |= {"activation": "relu", "cnn_features": case.features, "cnn_padding": False}
    if case.flatten:
        policy["cnn"] = False
    env = {"id": case.env, "frame_stack": case.frames, "normalize": "rewards" if case.normalize_rewards else False}
    if case.vector:
        env |= {"vector": True, "atari": case.atari}
    # Without `episodes`, scoring is kept to the least that the command allows, as the peers do none.
    return {
        "seed": seed,
        "env": env,
        "policy": policy,
        "agent": {"algorithm": case.algorithm, **case.agent},
        "train": {"steps": steps, "envs": case.envs},
        "evaluate": {"every": steps, "episodes": episodes or 1},
    }


def train_steeple(experiment, cores=CORES, cache=None, changes=None):
    """Train with the real command, with coordinator, guards, records and a first compilation.

    Given `cache`, a folder, it keeps compiled code there from one call to the next. `changes` overrides its settings.
    """
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "experiment.yaml")
        file.write_text(json.dumps(experiment))
        command = [sys.executable, "-m", "steeple", "train", file, "--json", "--out", Path(scratch, "out")]
        changes = {"env.folder": Path(__file__).resolve().parent, **(changes or {})}
        command += [f"--set={key}={value}" for key, value in changes.items()]
        compiled = {"JAX_COMPILATION_CACHE_DIR": cache or str(Path(scratch, "compiled"))}
        seconds, result = run_for_json(pinned_to(cores, command), os.environ | thread_limit_variables(1) | compiled)
        record = json.loads(Path(result["policy"]).with_name("record.json").read_text())
    marks = [(point["step"], point["seconds"]) for point in record["log"]]
    curve = [evaluation["score"] for evaluation in record["evaluations"] if evaluation["stream"] == "validation"]
    return Training(seconds, marks, result["score"]["value"], record["usage"], curve)


def train_peer(command, variables=None):
    """Run a script that prints its marks and its score as JSON, as peer.py does."""
    seconds, result = run_for_json(command, variables)
    return Training(seconds, result["marks"], result["score"])


def pinned_to(cores, command):
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]


def run_for_json(command, variables):
    """Run a command, and return its seconds and the JSON object that it prints last."""
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), env=variables, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(f"{' '.join(done.args)} failed:\n{done.stderr}")
    return seconds, json.loads(next(line for line in reversed(done.stdout.splitlines()) if line.startswith("{")))
