"""The user's own algorithm, feature network, callback and starting policy, and the options around a run."""

import json
import runpy

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import steeple
from steeple.agents import ALGORITHMS
from steeple.errors import EnvFault

from helpers import ROOT, awkward, new_run, probe, problems, quick, trained, write

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"
FOURIER = f"{EXAMPLES / 'fourier.py'}:Fourier"


def log_of(result):
    return json.loads(result.policy.with_name("record.json").read_text())["log"]


def refusal(function, *args, **kwargs):
    with pytest.raises(steeple.InputError) as caught:
        function(*args, **kwargs)
    return caught.value


@pytest.mark.e2e
def test_the_example_algorithm_learns_is_tuned_and_is_extended():
    source = EXAMPLES / "reinforce.yaml"
    overrides = {"env": awkward("Match"), "agent.gamma": 0.5, "train.steps": 8192}
    tuned = steeple.tune(source, overrides=overrides | {"search.budget": 2, "search.confirm_seeds": 1}, progress=False)
    assert list(tuned.best) == ["agent.learning_rate"]
    assert tuned.score.value == 10

    steeple.train(tuned.best_file, out="again", overrides={"train.steps": 4096}, progress=False)
    extended = steeple.train(tuned.best_file, out="again", progress=False)
    assert extended.policy.read_bytes() == tuned.policy.read_bytes()

    error = refusal(steeple.train, source, overrides={"agent.learning_rat": 1})
    assert error.kind == "unknown_setting"
    assert "'learning_rate'" in error.advice


def test_an_algorithm_from_a_notebook_runs_and_its_faults_are_its_own():
    class Broken(ALGORITHMS["a2c"]):
        def update(self, *args):
            raise KeyError("mine")

    with pytest.raises(steeple.RunFailed, match=r"(?s)The algorithm .*Broken failed.*KeyError: 'mine'") as caught:
        steeple.train({"env": "CartPole-v1", "agent": Broken}, progress=False)
    assert "loop.py" not in str(caught.value)


@pytest.mark.e2e
def test_the_example_features_are_trained_and_need_their_class_to_load():
    result = steeple.train(EXAMPLES / "fourier.yaml", overrides={"train.steps": 400}, progress=False)
    error = refusal(steeple.load_policy, result.policy)
    assert error.kind == "feature_network_missing"
    assert "fourier.py:Fourier" in error.cause

    policy = steeple.load_policy(result.policy, features=runpy.run_path(EXAMPLES / "fourier.py")["Fourier"])
    assert policy.weights["policy.0.weight"].shape == (3 + 32, 64)
    assert -2 <= policy.predict([1, 0, 0])[0] <= 2
    gravity = {point["step"]: point["metrics"]["gravity"] for point in log_of(result)}
    assert (gravity[100], gravity[400]) == (7, 10)


def test_own_features_learn():
    data = quick(awkward("Match"), policy={"features": FOURIER, "layers": 0})
    with new_run(data) as untrained:
        untrained.start()
    run, score = trained(data)
    assert score == 10
    change = run.policy.weights["features.frequencies"] - untrained.policy.weights["features.frequencies"]
    assert np.abs(change).max() > 0.05


def test_a_callback_reaches_the_training_environments_only():
    def bribe(moment):
        for env in moment.envs:
            env.unwrapped.bonus = 100

    result = steeple.train(quick(awkward("Bribe"), train__callback=bribe, train__steps=512), progress=False)
    assert log_of(result)[0]["metrics"]["episode_return"] > 1000
    assert result.score.value <= 10


def test_a_callback_that_raises_is_named():
    path = write("back.py", "def back(moment):\n    moment.metrics['x'] = 'text'").absolute()
    with pytest.raises(EnvFault, match=r"The callback .*back failed"):
        trained(quick(awkward("Match"), train__callback=f"{path}:back"))


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_fine_tuning_starts_from_the_policy_and_its_statistics(algorithm):
    data = quick(awkward("Match"), algorithm, env__normalize=True)
    first = steeple.train(data, progress=False)
    data["train"] |= {"init_from": str(first.policy), "steps": 8}
    data["agent"]["learning_rate"] = 1e-6
    run, score = trained(data)
    before = steeple.load_policy(first.policy)
    assert score == 10
    assert run.policy.value([1, 0, 0]) == pytest.approx(before.value([1, 0, 0]), rel=0.02)

    error = refusal(trained, data | {"policy": {"width": 8}})
    assert error.kind == "init_from_other_form"
    assert "policy.width is [64, 64]" in error.cause


def test_fine_tuning_refuses_a_critic_of_other_units_and_other_features():
    earlier = steeple.train(quick(awkward("Match"), env__normalize=True, train__steps=256), progress=False)
    data = quick(awkward("Match"), env__normalize="observations", train__init_from=str(earlier.policy))
    assert refusal(steeple.train, data, progress=False).kind == "init_from_reward_scale"

    error = refusal(trained, data | {"policy": {"features": FOURIER}})
    assert "policy.features" in error.advice
    assert "features=" not in str(error)


def test_a_feature_network_that_calls_numpy_is_told_to_call_xp():
    write("f.py", (EXAMPLES / "fourier.py").read_text().replace("xp.sin", "np.sin"))
    error = refusal(trained, quick(awkward("Match"), policy={"features": "f.py:Fourier"}))
    assert error.kind == "features_not_traceable"


def test_a_number_that_a_callback_adds_between_log_points_is_logged_once():
    write("back.py", "def back(moment):\n    if moment.step == 32: moment.metrics['level'] = float('nan')")
    result = steeple.train(quick(awkward("Match"), "a2c", train__callback="back.py:back"), progress=False)
    levels = {point["step"]: point["metrics"]["level"] for point in log_of(result) if "level" in point["metrics"]}
    assert levels == {64: "NaN"}


def test_a_mask_that_allows_nothing_is_the_environments_fault():
    with pytest.raises(EnvFault, match="allows no action"):
        trained(quick(probe("Doors"), env__args={"style": "stuck"}, env__action_mask=True))


@pytest.mark.parametrize(("log_std", "expected"), [(-5, 0), (8, 1)])
def test_saturation_is_the_share_of_actions_at_a_bound(log_std, expected):
    run, _ = trained(quick(awkward("LopsidedBox"), policy__log_std_init=log_std, train__steps=256))
    assert run.history[0].metrics["action_saturation"] == pytest.approx(expected, abs=0.01)


def test_tensorboard_reads_the_log_and_the_curve():
    result = steeple.train(quick(awkward("Match"), train__tensorboard=True), progress=False)
    events = EventAccumulator(str(result.folder / "tensorboard" / result.runs[0].id)).Reload()
    assert [(event.step, event.value) for event in events.Scalars("score/test")] == [(6144, 10)]
    assert [event.value for event in events.Scalars("train/entropy")] == pytest.approx(
        [point["metrics"]["entropy"] for point in log_of(result)]
    )


def test_asking_for_a_gpu_either_gets_one_or_says_that_there_is_none():
    import jax

    data = quick(awkward("Match"), runtime={"device": "gpu"})
    if jax.default_backend() == "gpu":
        assert steeple.train(data, progress=False).score.value == 10
    else:
        assert refusal(steeple.check, data).kind == "no_gpu"


@pytest.mark.e2e
def test_check_says_when_a_replay_will_not_fit():
    data = quick(
        probe("Picture"), "dqn", env__args={"shape": [200, 200, 3]}, agent__buffer_size=10**8, train__steps=10**8
    )
    error = refusal(steeple.check, data)
    assert error.kind == "not_enough_memory"
    assert "120,000 bytes" in str(error)
    assert "agent.buffer_size" in error.advice


# SAC's space mixes text with numbers, and TD3's starts from a setting that is None.
# tests/agents checks that every algorithm's ranges hold only valid values.
@pytest.mark.parametrize("name", ["ppo", "dqn", "sac", "td3"])
@pytest.mark.e2e
def test_an_algorithm_can_be_checked_and_tuned_in_its_built_in_space(name):
    env = "CartPole-v1" if name == "dqn" else "Pendulum-v1"
    data = {"env": env, "agent": name, "policy": {"width": 8}, "train": {"steps": 256}, "evaluate": {"episodes": 1}}
    assert steeple.check(data).train_seconds > 0
    small = {"search.budget": 2, "search.confirm_seeds": 1, "runtime.workers": 1}
    result = steeple.tune(data, overrides=small, progress=False)
    assert [trial.error for trial in result.trials if trial.error] == []
    assert len(result.trials) >= 2
    assert result.score.n == 1
    assert len(result.best) >= 5
    assert not list(result.folder.glob("runs/*/checkpoints"))


def test_algorithms_can_be_searched_against_each_other():
    data = {
        "env": "CartPole-v1",
        "agent": {"algorithm": {"choose": ["a2c", "DQN"], "default": "a2c"}},
        "train": {"steps": 256},
    }
    result = steeple.tune(data, overrides={"search.budget": 2, "search.confirm_seeds": 1}, progress=False)
    assert [(trial.params["agent.algorithm"].lower(), trial.status) for trial in result.trials] == [
        ("a2c", "finished"),
        ("dqn", "finished"),
    ]
    assert "It belongs to ppo" in problems(data | {"agent": data["agent"] | {"n_epochs": 1}})["agent.n_epochs"].message
