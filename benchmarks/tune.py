"""Where the workers' time goes in a whole `steeple tune` with every default, from the process's start to the report.

Nothing else should be running. docs/performance.md has the method and the figures.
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

from steeple.processes.resources import usable_cores

COLUMNS = {
    "Training's steps": ("exploring",),
    "Updates": ("learning",),
    "Scoring's steps": ("playing",),
    "Scoring's overhead": ("evaluating",),
    "Compiling": ("compiling",),
    "Building, saving, resuming": ("building", "preparing", "saving", "resuming"),
}


def profile(env, scratch, out, overrides):
    """Its seconds, and the workers' by phase."""
    (file := scratch / "experiment.yaml").write_text(f"env: {env}")
    command = [sys.executable, "-m", "steeple", "tune", file, "--out", out, *(f"--set={each}" for each in overrides)]
    started = time.perf_counter()
    variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(scratch / "compiled")}
    subprocess.run(command, env=variables, check=True, capture_output=True)
    seconds, phases = time.perf_counter() - started, Counter()
    for path in out.glob("runs/*/record.json"):
        record = json.loads(path.read_text())
        own = Counter(record["usage"]["phase_seconds"])
        # A scored step is worth what one of the run's training steps took. The rest of scoring is overhead.
        played = sum(episode["length"] for each in record["evaluations"] for episode in each["episodes"])
        own["playing"] = min(own["evaluating"], played * own["exploring"] / record["usage"]["steps"])
        own["evaluating"] -= own["playing"]
        phases.update(own)
    return seconds, phases


def main(options):
    header = "Environment", "Compiled code", "Seconds", *COLUMNS, "Imports, waiting, report"
    table(f"Shares of {usable_cores()} cores' time", *header)
    for env in options.envs:
        with tempfile.TemporaryDirectory() as scratch:
            for cache in ("cold", "warm"):
                seconds, phases = profile(env, Path(scratch), Path(scratch, cache), options.set)
                shares = [sum(map(phases.__getitem__, each)) / (seconds * usable_cores()) for each in COLUMNS.values()]
                row(env, cache, f"{seconds:.0f}", *(f"{s:.1%}" for s in (*shares, 1 - sum(shares))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=["CartPole-v1", "LunarLander-v3"])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for a shorter search")
    main(parser.parse_args())
