"""Real workers that grow, are slow to start, warn, or are killed. None of that costs a result."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import steeple
from steeple.config.checks.inspector import CodeInspector
from steeple.config.load import load_experiment
from steeple.jobs.local_backend import start_local_worker

from helpers import INPUTS, faulty, quick, records, searchable, write
from untrained import unchecked_experiment

pytestmark = pytest.mark.slow


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has forkservers")
def test_a_worker_is_forked_with_jax_already_imported():
    """If that ever fails, workers still start, but afresh and several times more slowly."""
    with start_local_worker(unchecked_experiment().settings) as worker:
        assert worker.call(os.getppid, timeout=60) != os.getpid()
        assert worker.call(eval, "'jax' in __import__('sys').modules", timeout=60)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has forkservers")
def test_gymnax_is_checked_and_trained_in_forks_of_one_server():
    """Its slow imports are then paid once."""
    env_id = "gymnax:CartPole-v1"
    settings = load_experiment(quick(env_id)).settings
    with CodeInspector(Path.cwd(), {}, env_id=env_id) as inspector, start_local_worker(settings) as worker:
        inspectors_parent = inspector.call_on_env(eval, "__import__('os').getppid()")
        assert worker.call(os.getppid, timeout=60) == inspectors_parent != os.getpid()


def test_a_worker_that_has_grown_is_replaced():
    notes = Path("notes").absolute()
    notes.mkdir()
    train = {"steps": 32, "envs": 1, "seeds": 4}
    data = quick(searchable("Leaky"), env__args={"notes": str(notes)}, train=train, runtime__workers=1)
    result = steeple.train(data, progress=False)
    assert [run.status for run in result.runs] == ["finished"] * 4
    assert len(list(notes.iterdir())) == 2, "each worker leaves one note"


@pytest.mark.e2e
def test_slow_constructors_are_not_taken_for_a_hang():
    data = quick(faulty("SlowToBuild"), train={"steps": 48, "envs": 6}, search={"timeout": 3}, evaluate__episodes=1)
    assert steeple.train(data, progress=False).runs[0].status == "finished"


def test_the_environments_warnings_are_in_every_record_and_are_shown_once():
    data = quick(faulty("Chatty"), train__seeds=2, train__steps=256, runtime__workers=1)
    result = steeple.train(data, progress=False)
    assert sum("mind the gap" in warning for warning in result.warnings) == 1
    assert ["mind the gap" in " ".join(record["warnings"]) for record in records(result.folder)] == [True, True]


@pytest.mark.parametrize("isolate", [False, True], ids=["worker", "simulator in a process of its own"])
@pytest.mark.e2e
def test_a_run_that_is_killed_is_tried_again_and_gives_the_same_policy(isolate):
    write("project/stale_envs.py", (INPUTS / "stale_envs.py").read_text())
    data = quick("stale_envs.py:Mortal", env__isolate=isolate, train={"steps": 320, "envs": 1}, evaluate__episodes=1)
    experiment = write("project/e.yaml", data)
    undisturbed = steeple.train(experiment, out="undisturbed", progress=False)

    write("data/kills/once", "")
    result = steeple.train(experiment, out="out", progress=False)
    (record,) = records("out")
    assert [job["status"] for job in record["jobs"]] == ["interrupted", "finished"]
    assert result.policy.read_bytes() == undisturbed.policy.read_bytes()


@pytest.mark.parametrize("explorers", [0, 1])
def test_train_changes_hold_from_their_step_on(explorers):
    changes = [
        {"step": 500, "agent": {"learning_rate": 0, "n_steps": 8}},
        {"step": 768, "agent": {"learning_rate": 0.01}},
    ]
    data = quick("CartPole-v1", train={"steps": 1024, "envs": 8, "changes": changes}, runtime__explorers=explorers)
    (record,) = records(steeple.train(data, progress=False).folder)
    assert [point["step"] for point in record["log"]] == [256, *range(512, 1025, 64)]
    has_moved = np.diff([point["metrics"]["parameter_norm"] for point in record["log"]]) != 0
    assert has_moved.tolist() == [True] + [False] * 4 + [True] * 4
