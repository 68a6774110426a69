import json
import subprocess
import sys

import numpy as np

from helpers import ROOT


def test_the_replay_finds_the_best_of_a_table_without_noise_despite_failures_and_inactive_settings():
    unit = np.random.default_rng(0).random((24, 3))
    unit[::2, 2] = np.nan
    score = np.tile(unit[:, :1, None] * np.arange(1, 11), (1, 10, 1))
    score[unit[:, 0].argmax(), :, 8:] = np.nan
    np.savez("task.npz", unit=unit, score=score)
    command = [sys.executable, ROOT / "benchmarks/search.py", ".", "--json", "--repeats", "1"]
    regrets = json.loads(subprocess.check_output(command))
    assert (list(regrets), list(regrets["race"])) == (["race", "tpe", "random"], ["16", "32", "64"])
    assert [by_budget["64"] for by_budget in regrets.values()] == [0, 0, 0]
