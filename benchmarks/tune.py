"""Where the workers' time goes in a whole `steeple tune` with every default, from the process's start to the report.

Nothing else should be running. docs/performance.md has the method and the results.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tables import row, table

from steeple.evaluation.references.memo import MEMO_FILE
from steeple.processes.resources import usable_cores
from steeple.store.records import StepSpan

PHASES_BY_COLUMN = {
    "Training's steps": ("exploring",),
    "Updates": ("learning",),
    "Scoring": ("evaluating", "references"),
    "Compiling": ("compiling",),
    "Building, saving, resuming": ("building", "preparing", "saving", "resuming"),
}


def time_tuning(env, agent, out, overrides):
    """Run the command with nothing compiled, and return its seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        experiment_file = Path(scratch, "experiment.yaml")
        experiment_file.write_text(f"env: {env}\nagent: {agent}")
        command = [sys.executable, "-m", "steeple", "tune", experiment_file, "--out", out]
        command += [f"--set={override}" for override in overrides]
        variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(scratch, "compiled"))}

        started = time.perf_counter()
        subprocess.run(command, env=variables, check=True, capture_output=True)
        return time.perf_counter() - started


def own_seconds_by_phase(record):
    """Return a run's time. One that went on from another's checkpoint has that one's in its record too."""
    steps = record["usage"]["steps"]
    first_step = steps if record["purpose"] == "final" else StepSpan(*record["span"]).first_step
    own_share = 1 - first_step / steps
    phases = Counter({phase: own_share * seconds for phase, seconds in record["usage"]["phase_seconds"].items()})

    lengths = [(each["step"], episode["length"]) for each in record["evaluations"] for episode in each["episodes"]]
    own_steps = sum(length for step, length in lengths if step >= first_step)
    all_steps = sum(length for _, length in lengths)
    phases["evaluating"] = record["usage"]["phase_seconds"]["evaluating"] * own_steps / all_steps
    return phases


def seconds_by_phase(out, cores):
    """Return the time of all the runs in a folder of results. The references hold every core once those have ended."""
    paths = list(out.glob("runs/*/record.json"))
    total = Counter()
    for record in (json.loads(path.read_text()) for path in paths):
        if record["evaluations"]:
            total.update(own_seconds_by_phase(record))
    total["references"] = cores * max(
        0, (out / MEMO_FILE).stat().st_mtime - max(path.stat().st_mtime for path in paths)
    )
    return total


def scoring_share(out, seconds):
    """Return the share of all cores' time that a command of so many seconds has spent on scoring."""
    phases = seconds_by_phase(out, usable_cores())
    return sum(phases[name] for name in PHASES_BY_COLUMN["Scoring"]) / (seconds * usable_cores())


def main(options):
    cores = usable_cores()
    table(
        f"Shares of {cores} cores' time",
        "Environment",
        "Agent",
        "Seconds",
        *PHASES_BY_COLUMN,
        "Imports, waiting, report",
    )
    for agent in options.agents:
        for env in options.envs:
            with tempfile.TemporaryDirectory() as scratch:
                out = (options.keep or Path(scratch)).absolute() / f"{agent}-{env}"
                seconds = time_tuning(env, agent, out, options.set)
                phases = seconds_by_phase(out, cores)
            shares = [sum(phases[name] for name in names) / (seconds * cores) for names in PHASES_BY_COLUMN.values()]
            row(env, agent, f"{seconds:.0f}", *(f"{share:.1%}" for share in (*shares, 1 - sum(shares))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=["CartPole-v1", "LunarLander-v3"])
    parser.add_argument("--agents", nargs="+", default=["auto", "ppo"])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for a shorter search")
    parser.add_argument("--keep", type=Path, help="Keep each command's folder of results in this one.")
    main(parser.parse_args())
