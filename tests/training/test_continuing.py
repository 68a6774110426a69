"""What the commands make of a folder with checkpoints in it."""

import json
import subprocess
from pathlib import Path

import pytest

import steeple
from steeple.training.metrics.log import LogPoint
from steeple.training.resume import advance_run

from helpers import STEEPLE, awkward, new_run, probe, quick, write

pytestmark = pytest.mark.slow


def record_of(result):
    return json.loads(result.policy.with_name("record.json").read_text())


@pytest.mark.e2e
def test_a_full_disk_stops_a_search_and_the_same_command_then_finishes_it():
    agent = {"n_steps": 32, "n_epochs": 1, "learning_rate": "tune"}
    data = quick(awkward("Match"), agent=agent, policy={"width": 512}, search={"budget": 2, "confirm_seeds": 1})
    data["train"] |= {"steps": 512, "checkpoint_seconds": 0}
    path = write("experiment.yaml", data)

    with_small_files = ["bash", "-c", 'ulimit -f 4000; exec "$@"', "-"]
    stopped = subprocess.run([*with_small_files, *STEEPLE, "tune", path, "--out=out"], capture_output=True, text=True)
    assert stopped.returncode == 1
    assert "checkpoints" in stopped.stderr
    assert "space" in stopped.stderr

    result = steeple.tune(path, out="out", progress=False)
    assert {trial.status for trial in result.trials} == {"finished", "pruned"}


def test_a_state_that_cannot_be_saved_is_refused_by_check_and_at_the_first_update():
    data = quick(probe("Unsavable"), env__max_episode_steps=9)
    with pytest.raises(steeple.InputError, match="range") as by_check:
        steeple.check(data)
    with new_run(data) as run, pytest.raises(steeple.InputError) as by_run:
        advance_run(run, 10**9, Path("checkpoints"), save_last=False)

    assert by_check.value.kind == by_run.value.kind == "unsavable_state"
    assert run.steps == 256


def test_an_extension_under_a_schedule_is_not_a_fresh_run_and_spares_the_policy_a_tiny_update():
    def train(steps):
        with new_run(quick(awkward("Match"), agent__learning_rate="lin_0.003", train__steps=steps)) as run:
            advance_run(run, steps, Path("checkpoints"), save_last=True)
        return run

    assert train(512).warnings.is_exact
    extended = train(512 + 8 + 256)

    ((warning, kind),) = extended.warnings.with_kinds()
    assert kind == "length_changed"
    assert "512 to 776" in warning
    assert not extended.warnings.is_exact
    assert [event.gradient_updates for event in extended.history if isinstance(event, LogPoint)] == [16, 32, 32, 48]


def test_an_unfinished_run_guards_its_folder_and_may_be_shortened_to_its_checkpoint():
    write("stop.py", "def stop(info):\n    assert info.step < 512")
    data = quick(awkward("Match"), train={"steps": 2**20, "checkpoint_seconds": 0, "callback": "stop.py:stop"})

    def train(overrides):
        return steeple.train(data, out="out", overrides=overrides, progress=False)

    with pytest.raises(steeple.RunFailed, match="AssertionError"):
        train({})
    with pytest.raises(steeple.InputError, match=r"agent\.gamma"):
        train({"agent.gamma": 0.9})
    with pytest.raises(steeple.InputError, match="step 256"):
        train({"train.steps": 128})

    shortened = train({"train.steps": 256})
    record = record_of(shortened)
    evaluations = [(evaluation["stream"], len(evaluation["episodes"])) for evaluation in record["evaluations"]]
    assert [job["status"] for job in record["jobs"]] == ["failed", "finished"]
    assert evaluations == [("validation", 8), ("test", 8)]
    assert not record["exact"], "the callback may depend on the length"
    assert any("train.steps" in warning for warning in shortened.warnings)
