"""`steeple export POLICY out.onnx`, from the command to the file."""

import hashlib
import json
import os
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import steeple
from steeple import InputError
from steeple.exporters.onnx import export as onnx_export
from steeple.exporters.onnx.runtime import load_runtime
from steeple.policy.file import serialize_sb3_marker

from helpers import command_here, quick, write

pytestmark = pytest.mark.slow

CODE = """
import os
import gymnasium as gym
import numpy as np

with open(os.path.join(os.path.dirname(__file__), "importers"), "a") as file:
    print(os.getpid(), file=file)

class Doors(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if os.environ.get("DOORS_CRASH"):
            os._exit(7)
        return self.step(1)[::4]

    def step(self, action):
        seen = self.np_random.uniform(-1, 1, 3).astype(np.float32)
        return seen, float(action), False, False, {"action_mask": seen > seen.min()}

class Waves:
    def init(self, rng, inputs):
        return {"w": rng.normal(size=(inputs, 4))}

    def apply(self, xp, weights, x):
        return xp.sin(x @ weights["w"])
"""


@pytest.fixture(scope="module")
def doors(tmp_path_factory):
    """A run with masks, a memory and a feature network of its own, scored with sampled actions."""
    home = tmp_path_factory.mktemp("doors")
    write(home / "onnx_doors.py", CODE)
    data = quick("onnx_doors.py:Doors", env__folder=str(home), env__max_episode_steps=9, env__action_mask=True)
    data |= {"train": {"steps": 64, "envs": 2}, "evaluate": {"episodes": 2, "actions": "sampled"}}
    data["policy"] = {"width": 8, "memory": "gru", "features": "onnx_doors.py:Waves"}
    return steeple.train(write(home / "doors.yaml", data), out=home / "results", progress=False)


@pytest.fixture
def lone(walked):
    """A copy of a policy file, without its run's record beside it."""
    return shutil.copy(walked.policy, "lone.safetensors")


def test_a_folder_of_results_gives_its_policy(walked):
    done = command_here("export", walked.folder, "model", "--to", "onnx", "--json")
    printed = json.loads(done.stdout)
    assert (done.returncode, printed["exported"], printed["warnings"]) == (0, [walked.policy.parent.name], [])
    assert printed["check"]["observations"] == {"real": 512, "extreme": 256}
    assert printed["check"]["largest_difference"] == pytest.approx({"real": 0, "extreme": 0}, abs=1e-5)
    assert [tensor["name"] for tensor in printed["inputs"]] == [
        "observation.place",
        "observation.seen.0",
        "observation.seen.1",
    ]
    assert printed["outputs"] == [{"name": "action", "dtype": "float32", "shape": ["batch", 2]}]
    metadata = load_runtime().InferenceSession("model").get_modelmeta().custom_metadata_map
    assert metadata["policy_sha256"] == hashlib.sha256(walked.policy.read_bytes()).hexdigest()


def test_a_lone_file_runs_only_named_code_and_gives_the_same_bytes(walked, lone, monkeypatch):
    out = Path("lone.onnx").absolute()
    result = steeple.export(lone, out)
    assert result.check.observations == {"drawn": 512, "extreme": 256}
    assert re.search("on no real observations.*would run exported_walk.py:Walk.*--env", result.warnings[0])
    first = out.read_bytes()
    monkeypatch.chdir(walked.folder.parent)
    result = steeple.export(out.with_name(lone), out, env="exported_walk.py:Walk", force=True)
    assert result.check.observations["real"] == 512
    assert result.warnings == []
    assert out.read_bytes() == first


@pytest.mark.e2e
def test_a_feature_network_is_traced_in_a_child(doors):
    result = steeple.export(doors.policy, "doors.onnx")
    assert result.check.observations == {"real": 512, "extreme": 256}
    assert result.warnings == []
    assert load_runtime().InferenceSession("doors.onnx").get_modelmeta().custom_metadata_map["sampled"] == "true"
    assert str(os.getpid()) not in (doors.folder.parent / "importers").read_text().split()
    feed = {"observation": np.ones((3, 3), np.float32), "action_mask": np.eye(3, dtype=bool)}
    feed |= {"state": np.zeros((3, result.inputs[2].shape[1]), np.float32), "episode_start": np.ones(3, bool)}
    assert load_runtime().InferenceSession("doors.onnx").run(["action"], feed)[0].tolist() == [1, 2, 3]


def test_a_lone_feature_network_must_be_named(doors):
    with pytest.raises(InputError, match=r"onnx_doors\.py:Waves") as caught:
        steeple.export(shutil.copy(doors.policy, "lone.safetensors"), "doors.onnx")
    assert caught.value.kind == "untrusted_code"


def test_an_environment_that_crashes_costs_only_the_real_observations(doors, monkeypatch):
    monkeypatch.setenv("DOORS_CRASH", "1")
    result = steeple.export(doors.folder, "doors.onnx")
    assert result.check.observations == {"drawn": 512, "extreme": 256}
    assert re.search("on no real observations.*7", result.warnings[0])


def test_an_environment_that_is_asked_for_has_to_fit(lone):
    with pytest.raises(InputError, match="but CartPole-v1 has"):
        steeple.export(lone, "x.onnx", env="CartPole-v1")


def test_a_mismatch_fails_and_leaves_the_old_file(lone, monkeypatch):
    def corrupted(policy, checksum, build=onnx_export.build_onnx_model):
        weights = {**policy.weights, "policy.2.bias": policy.weights["policy.2.bias"] + np.float32(0.01)}
        return build(replace(policy, weights=weights), checksum)

    monkeypatch.setattr(onnx_export, "build_onnx_model", corrupted)
    write("old.onnx", "mine")
    done = command_here("export", lone, "old.onnx", "--force")
    assert (done.returncode, done.stdout, Path("old.onnx").read_text()) == (1, "", "mine")
    assert "Nothing was written" in done.stderr
    assert "observation.place: [" in done.stderr
    expected, actual = (json.loads(text) for text in re.findall(r"action: (.*)", done.stderr))
    assert np.subtract(actual, expected) == pytest.approx([0.01, 0.01], abs=1e-5)
    assert sorted(map(str, Path().iterdir())) == [lone, "old.onnx"]


@pytest.mark.parametrize(
    ("source", "out", "options", "pattern"),
    [
        ("lone.safetensors", "taken.onnx", {}, "--force"),
        ("lone.safetensors", "lone.safetensors", {"to": "onnx", "force": True}, "the policy itself"),
        ("lone.safetensors", "x.onnx", {"to": "csv"}, "named like onnx"),
        ("lone.safetensors", "x.onnx", {"actions": "sampled"}, "--actions has no effect"),
        ("lone.safetensors", "x.onnx", {"seed": 0, "steps": True}, "--steps has no effect.*\n--seed has no effect"),
        ("lone.safetensors", "x.onnx", {"where": "seed=0"}, "--where has no effect"),
        ("taken.onnx", "x.onnx", {}, "not a whole Steeple policy"),
        ("marker.safetensors", "x.onnx", {}, "an LSTM.*torch.onnx.export"),
        ("sb3:model.zip", "x.onnx", {}, "only Stable-Baselines3 can run.*train.init_from"),
    ],
)
def test_bad_requests_are_refused_and_write_nothing(lone, source, out, options, pattern):
    Path("taken.onnx").touch()
    Path("marker.safetensors").write_bytes(serialize_sb3_marker("sb3:RecurrentPPO", "it has an LSTM", b"x", {}))
    with pytest.raises(InputError, match=pattern):
        steeple.export(source, out, **options)
    assert sorted(map(str, Path().iterdir())) == [lone, "marker.safetensors", "taken.onnx"]


def test_all_that_is_missing_of_the_extra_is_asked_for(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setitem(sys.modules, "fastapi", None)
    with pytest.raises(InputError, match=r"serve extra.*pip install fastapi onnxruntime$"):
        steeple.export("runs", "x.onnx")
