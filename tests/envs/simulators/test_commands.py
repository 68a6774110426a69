"""Batched simulators in experiment files, and through whole commands."""

import json
from pathlib import Path

import pytest

import steeple

from helpers import batched, load, problems, quick, steeple_command, write

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("env", "is_batched"),
    [
        ({"id": batched("ArrayVector")}, True),
        ({"id": batched("gathered")}, True),
        ({"id": batched("JaxGame"), "args": {"wage": 2}}, True),
        ({"id": "envpool:CartPole-v1"}, True),
        ({"id": "CartPole-v1", "vector": True}, True),
        ({"id": "CartPole-v1"}, False),
        ({"id": batched("single_in_spite_of_its_argument")}, False),
        ({"id": batched("single_in_spite_of_its_argument"), "args": {"num_envs": 3}}, False),
        ({"id": batched("ArrayVector"), "vector": False}, False),
    ],
)
def test_a_batched_simulator_is_recognised(env, is_batched):
    experiment = load({"env": env})
    assert experiment.settings.steps_as_batch == is_batched
    assert not experiment.warnings


def test_envpool_causes_no_warning_of_its_own(capfd):
    result = steeple.train(quick("envpool:Acrobot-v1"), progress=False)
    assert "precision" not in " ".join([*result.warnings, capfd.readouterr().err])


@pytest.mark.parametrize(
    ("env", "key", "words"),
    [
        ({"id": "Acrobot-v1", "vector": True}, "env.id", "without a vector entry point"),
        ({"id": "envpool:LunarLandr-v3"}, "env.id", "Did you mean 'LunarLander-v3'"),
        ({"id": "gymnax:Cartpole"}, "env.id", "Did you mean 'CartPole-v1'"),
        ({"id": "gymnax:CartPole-v1", "args": {"gravty": 5}}, "env.args.gravty", "Did you mean 'gravity'"),
        ({"id": batched("ArrayVector"), "args": {"num_envs": 5}}, "env.id", "train.envs"),
        ({"id": batched("ArrayVector"), "reseed": True}, "env.reseed", "all its copies together"),
        ({"id": batched("FaultyVector"), "args": {"fault": "undeclared"}}, "env.id", "autoreset_mode"),
    ],
)
def test_a_mistake_is_refused_with_a_way_out(env, key, words):
    assert words in str(problems({"env": env})[key])


def test_a_wrapper_gets_single_copies_and_the_user_is_told():
    env = {"id": batched("ArrayVector"), "wrappers": [{"id": "ClipReward", "args": {"max_reward": 0}}]}
    result = steeple.train({"env": env, "agent": "ppo", "train": {"steps": 512}}, progress=False)

    assert result.score.value == 0
    assert any("With env.wrappers, each of the train.envs copies" in warning for warning in result.warnings)


def test_a_wrapper_can_give_a_simulator_its_dict_of_actions():
    experiment = quick(batched("with_dict_actions"), env__wrappers=[batched("CueOnly")], evaluate__episodes=40)
    assert steeple.train(experiment, progress=False).score.value == pytest.approx(3.8, abs=0.6)


@pytest.mark.parametrize("env_id", ["envpool:Pong-v5", "envpool:CartPole-v1", "gymnax:Pendulum-v1"])
def test_the_file_that_init_writes_for_a_librarys_id_loads(env_id):
    assert steeple_command("init", env_id).returncode == 0
    experiment = load(Path("experiment.yaml").read_text(), "agent=ppo")

    assert experiment.settings.steps_as_batch
    assert "max_episode_steps" not in experiment.settings.env.args


def command(*args):
    done = steeple_command(*args, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.e2e
def test_one_simulator_goes_through_every_command():
    experiment = {
        "env": batched("MaskedVector"),
        "agent": {"algorithm": "ppo", "n_steps": 16, "batch_size": 256, "learning_rate": 0.01, "gamma": 0.5},
        "train": {"steps": 20_480, "envs": 64},
        "runtime": {"explorers": 2},
        "metrics": {"age": {"info": "copy.age", "per_episode": "last"}},
        "evaluate": {"episodes": 20, "references": {"cue": batched("name_the_cue")}},
        "scenarios": {"noisy": {"action_noise": 0.5}},
        "release": {"name": "cue", "gates": {"return": "> 2"}},
    }
    file = write("experiment.yaml", experiment)
    assert "time_limit" in command("check", file)
    trained = command("train", file, "--out", "out")
    policy = trained["policy"]

    # The rule is perfect, as the policy is. So they differ in no episode only if they have played the same ones.
    assert trained["references"]["cue"]["score"]["value"] == trained["score"]["value"]
    assert trained["references"]["cue"]["difference"]["high"] == 0
    assert trained["references"]["random"]["difference"]["low"] > 0

    # Only the scenario's episodes, which are played by single copies, have seeds of their own.
    worst_seeds = {entry["scenario"]: entry["worst"]["seed"] for entry in trained["scenarios"]["scores"]}
    report = Path("out/report.html").read_text()
    assert worst_seeds["nominal"] is None
    assert f"--scenario noisy --seed {worst_seeds['noisy']}" in report
    assert "--scenario nominal" not in report

    assert str(trained["score"]["value"]) in json.dumps(command("evaluate", policy))
    command("watch", policy, "--out", "play.gif")
    assert Path("play.gif").stat().st_size
    command("release", file, policy, "--registry", "registry")


@pytest.mark.e2e
@pytest.mark.parametrize("env_id", ["gymnax:CartPole-v1", "envpool:CartPole-v1"])
def test_auto_solves_a_librarys_task_in_a_batch_of_its_own_size(env_id):
    result = command("train", env_id, "--set", "train.steps=200000", "--out", "out")
    record = json.loads(Path(result["policy"]).with_name("record.json").read_text())

    assert result["score"]["value"] > 400
    assert record["settings"]["train"]["envs"] >= 16
