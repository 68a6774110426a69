"""`tune` and `train` with `agent: auto`, on real trainings. No test depends on how fast they go."""

import json
import shutil
import signal
import subprocess

import pytest

import steeple

from helpers import INPUTS, STEEPLE, misleading, wait_until

pytestmark = pytest.mark.e2e


def weights_of(policy_file):
    return {name: values.tolist() for name, values in steeple.load_policy(policy_file).weights.items()}


def test_tune_stops_by_itself_in_any_units_and_best_yaml_trains_the_same_policy(tmp_path):
    # A setting of PPO's leaves out the recipes that are slow to compile.
    experiment = {
        "env": misleading("HugeRewards"),
        "agent": {"algorithm": "auto", "n_epochs": 4},
        "policy": {"width": 32, "memory": "none"},
        "search": {"confirm_seeds": 3},
    }
    result = steeple.tune(experiment, out=tmp_path / "tuned", progress=False)

    assert result.policy_score.value == 1e10
    assert result.beats_references
    assert (len(result.runs), result.single_policy, result.baseline) == (3, False, None)
    assert (len(result.auto.tried), result.auto.more_time) == (3, "unlikely")
    assert result.warnings == []

    again = steeple.train(result.best_file, out=tmp_path / "again", progress=False)
    assert weights_of(again.policy) == weights_of(result.policy)


def test_a_killed_tune_leaves_a_policy_and_the_next_command_goes_on_from_its_trials(tmp_path):
    out = tmp_path / "out"
    command = [*STEEPLE, "tune", "Acrobot-v1", "--out", out, "--json"]

    def steps_by_run():
        records = [json.loads(path.read_text()) for path in out.glob("runs/search-*/record.json")]
        return {record["id"]: record["usage"]["steps"] for record in records}

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: (out / "best.yaml").exists() and len(steps_by_run()) >= 2, 120)
        process.send_signal(signal.SIGKILL)
    before = steps_by_run()
    assert steeple.load_policy(out / "policy.safetensors").about["steps"] > 0

    result = json.loads(subprocess.run([*command, "--time", "30s"], capture_output=True, check=True).stdout)
    after = steps_by_run()
    assert all(after[run_id] >= steps for run_id, steps in before.items())
    assert any(after[run_id] > steps for run_id, steps in before.items())
    assert result["references"].keys() == {"random", "constant"}


def test_train_gives_all_seeds_one_length_and_one_schedule(tmp_path):
    experiment = {"env": misleading("Match"), "train": {"seeds": 2}}
    result = steeple.train(experiment, out=tmp_path, progress=False)
    assert result.score.value == 10
    assert result.runs[0].steps == result.runs[1].steps

    first, second = (json.loads((tmp_path / "runs" / run.id / "record.json").read_text()) for run in result.runs)
    assert first["settings"] == second["settings"]
    assert first["settings"]["train"]["steps"] == result.runs[0].steps
    assert first["settings"]["train"]["changes"][-1]["agent"]["learning_rate"] <= 3e-4

    longer = steeple.train(experiment, time="20s", out=tmp_path, progress=False)
    assert longer.runs[0].steps > result.runs[0].steps


def test_the_policy_of_a_trial_survives_its_failure(tmp_path):
    shutil.copy(INPUTS / "misleading_envs.py", tmp_path)
    # Training episodes have seeds that divide by three. They fail once any trial has been paused.
    (tmp_path / "env.py").write_text(f"""
import glob
from misleading_envs import Match

class BreaksLater(Match):
    def reset(self, *, seed=None, options=None):
        if seed and seed % 300 == 0 and glob.glob({str(tmp_path / "out/lent/*")!r}):
            raise RuntimeError("The pump has failed")
        return super().reset(seed=seed)
""")
    experiment = {
        "env": {"id": "env.py:BreaksLater", "folder": str(tmp_path)},
        "agent": {"algorithm": "auto", "n_epochs": 4},
        "policy": {"width": 32, "memory": "none"},
        "runtime": {"workers": 1},
    }
    result = steeple.tune(experiment, out=tmp_path / "out", progress=False)
    assert {trial.status for trial in result.trials} == {"failed"}
    assert (result.policy_trial, result.single_policy) == (0, True)
    assert "on new seeds failed" in result.verdict
    assert steeple.load_policy(result.policy).about["steps"] > 0


def test_train_goes_on_after_a_setting_is_marked_unless_its_range_leaves_out_what_was_trained(tmp_path):
    def train(**sections):
        experiment = {"env": {"id": misleading("Match")}, "agent": "auto"} | sections
        return steeple.train(experiment, time="8s", out=tmp_path, progress=False)

    first = train()
    second = train(env={"id": misleading("Match"), "frame_stack": {"choose": [1, 2]}})
    assert second.runs[0].steps >= first.runs[0].steps
    with pytest.raises(steeple.InputError, match=r"agent\.gamma = 0\.99"):
        train(agent={"algorithm": "auto", "gamma": {"tune": [0.8, 0.9]}})
