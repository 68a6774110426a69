import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

from steeple import InputError, load_policy
from steeple.policy.distributions import Bernoulli, Categorical, Gaussian
from steeple.policy.file import policy_bytes

from helpers import probe, quick, trained


def saved(policy):
    (path := Path("policy.safetensors")).write_bytes(policy_bytes(policy))
    return path


@pytest.fixture
def recall():
    return trained(quick(probe("Recall"), env__frame_stack=2, env__normalize=True))[0].policy


def test_a_saved_policy_acts_as_the_original_did():
    data = quick("Pendulum-v1", env__normalize=True, env__frame_stack=3, policy__width=[8, 4], train__steps=512)
    policy = trained(data)[0].policy
    observations = np.random.default_rng(0).normal(size=(50, 3))
    loaded = load_policy(saved(policy))
    np.testing.assert_array_equal(loaded.predict(observations)[0], policy.predict(observations)[0])
    np.testing.assert_array_equal(loaded.value(observations), policy.value(observations))
    action, _ = loaded.predict(observations[0])
    assert (action.shape, action.dtype) == ((1,), np.float32)


def test_the_state_carries_frames_until_an_episode_starts(recall):
    policy = load_policy(saved(recall))
    _, state = policy.predict([[1], [-1]])
    assert policy.predict([[0], [0]], state)[0].tolist() == [1, 0]
    assert policy.predict([[0], [0]], state, episode_start=[True, False])[1].tolist() == [[0, 0], [-1, 0]]


def test_bad_input_to_predict_is_named(recall):
    with pytest.raises(InputError, match="element 0 is nan"):
        recall.predict([np.nan])
    with pytest.raises(InputError, match=r"shape \(3,\), but its space declares shape \(1,\)"):
        recall.predict([1, 2, 3])
    with pytest.raises(InputError, match="state must have shape"):
        recall.predict([0], state=np.zeros((2, 2)))


def test_acting_imports_neither_jax_nor_gymnasium(recall):
    program = "import sys, steeple; steeple.load_policy(sys.argv[1]).predict([1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, saved(recall)], text=True).split()
    assert "numpy" in modules
    assert not {"jax", "gymnasium", "pydantic"} & set(modules)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade Steeple"),
        ({"frames": 3}, "not a whole Steeple policy"),
        ({"activation": "exec"}, "unknown activation"),
        ({"observation": None}, "not a whole Steeple policy"),
        (
            {"action": {"kind": "Discrete", "shape": [], "dtype": "int64", "low": [0], "high": [1e12], "path": []}},
            "larger",
        ),
    ],
)
def test_a_wrong_description_is_refused(recall, change, message):
    path = saved(recall)
    with safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["steeple"]) | change
    safetensors.numpy.save_file(safetensors.numpy.load(path.read_bytes()), path, {"steeple": json.dumps(description)})
    with pytest.raises(InputError, match=message):
        load_policy(path)


def test_other_files_are_refused(recall):
    path = saved(recall)
    for content in (b"", path.read_bytes()[:-9], b"PK\x03\x04" * 9, safetensors.numpy.save({"a": np.ones(1)})):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not a whole Steeple policy"):
            load_policy(path)
    with pytest.raises(InputError, match="no file at"):
        load_policy("absent")


@pytest.mark.parametrize("distribution", [Categorical((3,)), Categorical((2, 1)), Bernoulli(3), Gaussian(3)])
def test_samples_follow_the_stated_probabilities(distribution):
    # The mean surprise of the samples is the entropy only if sampler and density agree.
    outputs, log_std = np.tile(np.float32([1.5, -0.5, 0.3]), (40_000, 1)), np.float32([-1, 0, 0.5])
    choices = distribution.greedy(outputs + distribution.noise(np.random.default_rng(0), (len(outputs),), log_std))
    log_prob, entropy = distribution.assess(np, outputs, log_std, choices)
    assert -log_prob.mean() == pytest.approx(entropy[0], abs=0.02)
