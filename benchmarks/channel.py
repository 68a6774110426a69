"""Moving arrays through Steeple's channel and through Ray's object store, within a machine and between two.

Needs Linux, leave to make namespaces, and the atari extra. docs/performance.md has the method and the figures.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from namespaces import machines, start_head, unavailable

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="of each timing")
    options = parser.parse_args()
    if reason := unavailable():
        sys.exit(f"This benchmark {reason}.")
    with machines(2) as (first, second):
        store = "--object-store-memory=1000000000"
        address = start_head(first, 2, store, '--resources={"first": 1}')
        second.start_ray(f"--address={address}", "--num-cpus=2", store, '--resources={"second": 1}')
        measure = Path(__file__).resolve().with_name("transfer.py")
        sys.exit(subprocess.run(first.command(sys.executable, measure, address, options.repeats)).returncode)
