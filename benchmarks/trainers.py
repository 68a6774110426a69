"""One training by any of the libraries, in a process of its own that is held to one core."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from cases import CASES

from steeple.processes.resources import thread_limits

CORES = sorted(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Training:
    seconds: float
    """From the start of the process to its end."""
    marks: list
    """`(step, time)` after updates."""
    score: float | None
    peak_memory: int | None = None

    def steady_rate(self, after):
        """Steps a second from the first mark at or past step `after`, so without start-up and compilation."""
        (first_step, first_time), *_, (last_step, last_time) = (mark for mark in self.marks if mark[0] >= after)
        return (last_step - first_step) / (last_time - first_time)


def train(library, name, steps, *, peers, core, seed=0, episodes=0, cache=None, changes=None):
    """Steeple runs as its real command, with coordinator, guards, records and a first compilation.

    Given `cache`, a folder, it keeps compiled code there from one call to the next. `changes` overrides its settings.
    """
    case = CASES[name]
    with tempfile.TemporaryDirectory() as scratch:
        variables = os.environ | thread_limits(1)
        if library == "Steeple":
            # Without `episodes`, scoring is kept to the least that the command allows, as the peers do none.
            experiment = {
                "seed": seed,
                "env": {"id": case.env, "folder": str(Path(__file__).resolve().parent)},
                "policy": {"width": case.widths} | ({"activation": "relu"} if case.pixels else {}),
                "agent": {"algorithm": case.algorithm, **case.agent},
                "train": {"steps": steps, "envs": case.envs},
                "evaluate": {"every": steps, "episodes": episodes or 1},
            }
            (file := Path(scratch, "experiment.yaml")).write_text(json.dumps(experiment))
            command = [sys.executable, "-m", "steeple", "train", file, "--json", "--out", Path(scratch, "out")]
            command += [f"--set={key}={value}" for key, value in (changes or {}).items()]
            variables["JAX_COMPILATION_CACHE_DIR"] = cache or str(Path(scratch, "compiled"))
        else:
            command = [peers, Path(__file__).with_name("peer.py"), library, name, steps, seed, episodes]
        started = time.perf_counter()
        done = subprocess.run(
            ["taskset", "--cpu-list", str(core), *map(str, command)], env=variables, capture_output=True, text=True
        )
        seconds = time.perf_counter() - started
        if done.returncode:
            sys.exit(f"{library} failed on {name}:\n{done.stderr}")
        result = json.loads(done.stdout.splitlines()[-1])
        if library != "Steeple":
            return Training(seconds, result["marks"], result["score"])
        record = json.loads(Path(result["policy"]).with_name("record.json").read_text())
        marks = [(point["step"], point["seconds"]) for point in record["log"]]
        return Training(seconds, marks, result["score"]["value"], record["usage"]["peak_memory"])
