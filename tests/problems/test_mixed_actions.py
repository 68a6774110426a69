"""`Dict` and `Tuple` actions, from `check` to the server."""

import numpy as np
import pandas as pd
import pytest

import steeple
from steeple.exporters.onnx.runtime import open_session

from crossing import serving
from helpers import ON_POLICY, everyday, mixed, problems, quick, trained
from inputs.everyday_problems import Dosing
from inputs.mixed_action_envs import Workshop

pytestmark = pytest.mark.slow


def mean_return(act, episodes=10):
    env = Dosing()
    total = 0.0
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        for _ in range(10):
            action = act(observation)
            assert env.action_space.contains(action)
            observation, reward, *_ = env.step(action)
            total += reward
    return total / episodes


@pytest.fixture(scope="module")
def dosing(tmp_path_factory):
    data = quick(everyday("Dosing"), env__normalize=True, agent__gamma=0.1, train__steps=20_000)
    return steeple.train(data, out=tmp_path_factory.mktemp("dosing") / "results", progress=False)


def release_settings(**section):
    return {"env": everyday("Dosing"), "release": {"name": "dosing", "gates": {"return": "> 8"}, **section}}


@pytest.mark.parametrize("algorithm", ON_POLICY)
def test_every_part_of_a_nested_action_is_learnt_within_its_mask(algorithm):
    changes = {"env__action_mask": True, "env__normalize": True, "agent__gamma": 0.1, "train__steps": 12_000}
    _, score = trained(quick(mixed("Workshop"), algorithm, **changes))
    assert score > 4.75  # With the dial at its middle it is 4.58, and with any other part at random at most 4.17.


@pytest.mark.parametrize("algorithm", ["dqn", "sac", "sb3:PPO"])
def test_other_algorithms_are_refused_with_those_that_can(algorithm):
    (problem,) = problems(f"env: {everyday('Dosing')}\nagent: {algorithm}").values()
    assert "Dict" in problem.cause
    assert "ppo" in problem.advice


@pytest.mark.parametrize("form", ["nested", "flat"])
def test_check_finds_the_mask_in_either_form(form):
    checked = steeple.check({"env": {"id": mixed("Workshop"), "args": {"mask": form}}})
    assert checked.auto


@pytest.mark.e2e
@pytest.mark.parametrize(
    "env",
    [
        {"id": mixed("workshops")},
        {"id": mixed("Workshop"), "wrappers": [{"id": "stable_baselines3.common.vec_env:VecMonitor"}]},
    ],
)
def test_nested_actions_and_masks_go_through_vector_environments(env):
    data = quick("", train__steps=512) | {"env": env}
    assert steeple.train(data, progress=False).is_complete  # It raises at an illegal action.


@pytest.mark.e2e
def test_the_policy_file_doses_rightly_and_beats_the_best_constant(dosing):
    policy = steeple.load_policy(dosing.policy)
    assert mean_return(lambda observation: policy.predict(observation)[0]) > 9
    assert dosing.beats_references
    assert dosing.references["constant"].action.keys() == {"dose", "valve"}
    assert "valve" in dosing.report.read_text()


@pytest.mark.e2e
def test_the_onnx_model_doses_rightly(dosing, tmp_path):
    steeple.export(dosing.folder, "dosing.onnx")
    session = open_session((tmp_path / "dosing.onnx").read_bytes())

    def act(observation):
        feed = {f"observation.{key}": np.array([value]) for key, value in observation.items()}
        valve, dose = session.run(["action.valve", "action.dose"], feed)
        return {"valve": valve[0], "dose": dose[0]}

    assert mean_return(act) > 9


@pytest.mark.e2e
def test_the_server_doses_rightly(dosing):
    steeple.release(release_settings(), dosing.folder, progress=False)

    def act(observation):
        inputs = [
            {"name": "observation.valve", "shape": [1], "datatype": "INT64", "data": [observation["valve"]]},
            {"name": "observation.dose", "shape": [1, 1], "datatype": "FP32", "data": observation["dose"].tolist()},
        ]
        status, reply = server.ask("/v2/models/dosing/infer", {"inputs": inputs})
        assert status == 200, reply
        outputs = {output["name"]: output["data"] for output in reply["outputs"]}
        return {"valve": outputs["action.valve"][0], "dose": np.float32(outputs["action.dose"])}

    with serving("dosing") as server:
        assert mean_return(act) > 9


@pytest.mark.e2e
def test_the_guard_sees_and_gives_nested_actions(dosing):
    guard = {"filter": mixed("cap_dose"), "fallback": mixed("lowest_dose")}
    steeple.release(release_settings(**guard), dosing.folder, progress=False)
    with steeple.deploy("dosing") as policy:
        action = policy.act({"valve": 2, "dose": np.float32([50])})
        assert (action["valve"], action["dose"].tolist(), policy.intervention) == (2, [40], "filtered")


@pytest.mark.e2e
def test_exported_steps_have_a_column_for_each_part_and_can_be_imitated(dosing):
    steeple.export(dosing.folder, "steps.csv", steps=True)
    assert {"action.valve", "action.dose_0"} <= set(pd.read_csv("steps.csv").columns)

    changes = {"env__normalize": True, "train__demonstrations": "steps.csv", "train__steps": 256}
    _, score = trained(quick(everyday("Dosing"), **changes))
    assert score > 9


@pytest.mark.e2e
def test_auto_tunes_masked_nested_actions():
    result = steeple.tune(mixed("Workshop"), time="25s", progress=False)
    observation, info = Workshop().reset(seed=0)
    action, _ = steeple.load_policy(result.policy).predict(observation, action_masks=info["action_mask"])
    assert Workshop.action_space.contains(action)
    assert result.beats_references
