"""Weights & Biases in its offline mode, and what a callback is told for any other tracker."""

import json
import struct
from pathlib import Path

import pytest
from wandb.proto.wandb_internal_pb2 import Record

import steeple

from helpers import problems, quick, records, steeple_command, write

pytestmark = pytest.mark.e2e

SEARCH = {
    "agent__learning_rate": {"tune": [1e-4, 1e-2], "log": True},
    "train__steps": 1024,
    "evaluate__episodes": 2,
    "search": {"budget": 2, "confirm_seeds": 2},
}
TRACKER = """
import json

def track(moment):
    with open(f"{moment.run_id}.jsonl", "a") as file:
        print(json.dumps([moment.trial, moment.seed, moment.params]), file=file)
"""


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_leveldb_log(content):
    """Yield the entries of W&B's file. It is LevelDB's log, in blocks of 32 KiB, after a header of 7 bytes."""
    position = 7
    entry = b""
    while position < len(content):
        if -position % 2**15 < 7:  # No piece begins so near the end of a block.
            position += -position % 2**15
        _checksum, length, kind = struct.unpack_from("<IHB", content, position)
        position += 7 + length
        entry += content[position - length : position]
        if kind in (1, 4):  # A whole entry, or the last piece of one.
            yield entry
            entry = b""


def read_offline_run(path):
    """Return what `wandb sync` would send: the run's description, and its rows of history."""
    entries = [Record.FromString(data) for data in read_leveldb_log(path.read_bytes())]
    description = next(entry.run for entry in entries if entry.HasField("run"))
    return description, [values_of(entry.history.item) for entry in entries if entry.HasField("history")]


def test_each_training_is_a_run_in_the_group_of_its_experiment(monkeypatch, tmp_path):
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    file = write("pole.yaml", quick("CartPole-v1", train__wandb="lab/poles", **SEARCH))
    finished = steeple_command("tune", file, "--out", "results", "--json")
    assert finished.returncode == 0, finished.stderr
    assert not any("Weights & Biases" in warning for warning in json.loads(finished.stdout)["warnings"])

    runs = [read_offline_run(path) for path in Path("results/wandb").glob("offline-run-*/*.wandb")]
    stored = {path.parent.name: json.loads(path.read_text()) for path in Path("results/runs").glob("*/record.json")}
    assert sorted(description.run_id for description, _ in runs) == sorted(stored)
    assert len({description.run_group for description, _ in runs}) == 1
    for description, history in runs:
        config = values_of(description.config.update)
        assert (description.entity, description.project) == ("lab", "poles")
        assert config["seed"] == stored[description.run_id]["seed"]
        assert config["searched"]["agent.learning_rate"] == config["agent"]["learning_rate"]
        assert {"validation/return", "train/entropy", "global_step"} <= {key for row in history for key in row}


def test_a_name_that_wandb_would_refuse_is_refused_before_training():
    assert problems("env: CartPole-v1\ntrain: {wandb: 'a/b/c'}")["train.wandb"].kind == "invalid_wandb_project"


def test_a_callback_learns_which_run_it_is_in():
    write("tracker.py", TRACKER)
    file = write("pole.yaml", quick("CartPole-v1", train__callback="tracker.py:track", **SEARCH))
    result = steeple.tune(file, progress=False)

    params = {trial.number: trial.params for trial in result.trials}
    for record in records(result.folder):
        (line,) = set(Path(f"{record['id']}.jsonl").read_text().splitlines())
        assert json.loads(line) == [record["trial"], record["seed"], params[record["trial"]]]
