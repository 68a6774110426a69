"""The user's own algorithm, feature network, callback and starting policy; and what a run logs."""

import json
import runpy

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import steeple
from steeple.agents import ALGORITHMS
from steeple.errors import EnvFault

from helpers import QUICK, ROOT, awkward, probe, problems, quick, trained, write

EXAMPLES = ROOT / "examples"


def log_of(result):
    return json.loads(result.policy.with_name("record.json").read_text())["log"]


def test_the_example_algorithm_learns_is_tuned_and_is_extended():
    source, small = EXAMPLES / "reinforce.yaml", {"env": awkward("Match"), "agent.gamma": 0.5, "train.steps": 8192}
    tuned = steeple.tune(source, overrides=small | {"search.budget": 2, "search.confirm_seeds": 2}, progress=False)
    assert (list(tuned.best), tuned.score.value) == (["agent.learning_rate"], 10)
    steeple.train(tuned.best_file, out="again", overrides={"train.steps": 4096}, progress=False)
    assert steeple.train(tuned.best_file, out="again", progress=False).policy.read_bytes() == tuned.policy.read_bytes()
    with pytest.raises(steeple.InputError, match="Did you mean 'learning_rate'"):
        steeple.train(source, overrides={"agent.learning_rat": 1})


def test_an_algorithm_from_a_notebook_runs_and_its_faults_are_its_own():
    class Broken(ALGORITHMS["a2c"]):
        def update(self, *args):
            raise KeyError("mine")

    with pytest.raises(steeple.RunFailed, match=r"(?s)The algorithm .*Broken failed.*KeyError: 'mine'") as caught:
        steeple.train({"env": "CartPole-v1", "agent": Broken}, progress=False)
    assert "loop.py" not in str(caught.value)


def test_the_example_features_are_trained_and_need_their_class_to_load():
    result = steeple.train(EXAMPLES / "fourier.yaml", overrides={"train.steps": 400}, progress=False)
    with pytest.raises(steeple.InputError, match=r"needs its feature network, fourier\.py:Fourier"):
        steeple.load_policy(result.policy)
    policy = steeple.load_policy(result.policy, features=runpy.run_path(EXAMPLES / "fourier.py")["Fourier"])
    assert policy.weights["policy.0.weight"].shape == (3 + 32, 64)
    assert -2 <= policy.predict([1, 0, 0])[0] <= 2
    gravity = {point["step"]: point["metrics"]["gravity"] for point in log_of(result)}
    assert (gravity[100], gravity[400]) == (7, 10)


def test_own_features_learn():
    data = quick(awkward("Match"), policy={"features": f"{EXAMPLES / 'fourier.py'}:Fourier", "layers": 0})
    (run, score), (untrained, _) = trained(data), trained(data | {"agent": {"learning_rate": 0}})
    assert score == 10
    assert (
        np.abs(run.policy.weights["features.frequencies"] - untrained.policy.weights["features.frequencies"]).max()
        > 0.05
    )


def test_a_callback_reaches_the_training_environments_only():
    def bribe(moment):
        for env in moment.envs:
            env.unwrapped.bonus = 100

    result = steeple.train(quick(awkward("Bribe"), train__callback=bribe), progress=False)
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
    with pytest.raises(steeple.InputError, match=r"policy\.width is \[64, 64\] there and \[8, 8\] here"):
        trained(data | {"policy": {"width": 8}})


def test_fine_tuning_refuses_a_critic_of_other_units_and_other_features_as_bad_input():
    earlier = str(steeple.train(quick(awkward("Match"), env__normalize=True, train__steps=256), progress=False).policy)
    data = quick(awkward("Match"), env__normalize="observations", train__init_from=earlier)
    with pytest.raises(steeple.InputError, match="learnt from normalised rewards"):
        steeple.train(data, progress=False)
    with pytest.raises(steeple.InputError, match=r"of your own\. policy\.features must be the same as it was there\.$"):
        trained(data | {"policy": {"features": f"{EXAMPLES / 'fourier.py'}:Fourier"}})


def test_a_feature_network_that_calls_numpy_is_told_to_call_xp():
    write("f.py", (EXAMPLES / "fourier.py").read_text().replace("xp.sin", "np.sin"))
    with pytest.raises(steeple.InputError, match="Call xp wherever NumPy would stand"):
        trained(quick(awkward("Match"), policy={"features": "f.py:Fourier"}))


def test_a_number_that_a_callback_adds_between_log_points_is_logged_once():
    write("back.py", "def back(moment):\n    if moment.step == 32: moment.metrics['level'] = float('nan')")
    result = steeple.train(quick(awkward("Match"), "a2c", train__callback="back.py:back"), progress=False)
    assert [(p["step"], p["metrics"]["level"]) for p in log_of(result) if "level" in p["metrics"]] == [(64, "NaN")]


@pytest.mark.parametrize("algorithm", ["a2c", "impala"])
def test_the_kl_of_a_single_step_is_measured_after_it(algorithm):
    runs = (trained(quick(awkward("Match"), algorithm, agent__learning_rate=r, train__steps=64))[0] for r in (0, 0.01))
    still, moved = (run.history[0].metrics["approx_kl"] for run in runs)
    assert still < 1e-9 < 1e-4 < moved


def test_a_mask_that_allows_nothing_is_the_environments_fault():
    with pytest.raises(EnvFault, match="allows no action"):
        trained(quick(probe("Doors"), env__args={"style": "stuck"}, env__action_mask=True))


SHARED = {"value_loss", "value_size", "td_error", "gradient_norm", "parameter_norm", "episode_return"}
SHARED |= {"terminated_fraction", "truncated_fraction", "observation_mean", "observation_std", "observation_max"}
ACTOR_CRITIC = {"policy_loss", "entropy", "approx_kl", "explained_variance", "action_saturation"}
TWIN = {"critic_disagreement", "replay_age", "action_saturation"}
OWN = {
    "ppo": ACTOR_CRITIC | {"clip_fraction"},
    "a2c": ACTOR_CRITIC,
    "impala": ACTOR_CRITIC,
    "dqn": {"replay_age", "epsilon"},
    "sac": TWIN | {"policy_loss", "entropy", "ent_coef"},
    "td3": TWIN,
}


@pytest.mark.parametrize("algorithm", QUICK)
def test_diagnostics_have_their_known_values(algorithm):
    run, _ = trained(quick(probe("LateCoin"), algorithm, env__args={"continuous": algorithm != "dqn"}))
    metrics = run.history[-2].metrics
    assert set(metrics) == SHARED | OWN[algorithm]
    known = {"terminated_fraction": 0.5, "truncated_fraction": 0, "episode_return": 1, "observation_mean": 0.5}
    known |= {"observation_std": 0.5, "observation_max": 1, "value_size": 0.75, "td_error": 0, "explained_variance": 1}
    known |= {"critic_disagreement": 0, "epsilon": 0.05}
    assert {k: metrics[k] for k in known if k in metrics} == pytest.approx(
        {k: known[k] for k in known if k in metrics}, abs=0.06
    )
    assert metrics.get("replay_age", 3072) == pytest.approx(3072, rel=0.1)


@pytest.mark.parametrize(("log_std", "expected"), [(-5, 0), (8, 1)])
def test_saturation_is_the_share_of_actions_at_a_bound(log_std, expected):
    run, _ = trained(quick(awkward("LopsidedBox"), policy__log_std_init=log_std, train__steps=256))
    assert run.history[0].metrics["action_saturation"] == pytest.approx(expected, abs=0.01)


def test_tensorboard_reads_the_log_and_the_curve():
    result = steeple.train(quick(awkward("Match"), train__tensorboard=True), progress=False)
    events = EventAccumulator(str(result.folder / "tensorboard" / result.runs[0].id)).Reload()
    assert [(event.step, event.value) for event in events.Scalars("score/test")] == [(6144, 10)]
    assert [event.value for event in events.Scalars("train/entropy")] == pytest.approx(
        [p["metrics"]["entropy"] for p in log_of(result)]
    )


def test_asking_for_a_gpu_either_gets_one_or_says_that_there_is_none():
    import jax

    data = quick(awkward("Match"), runtime={"device": "gpu"})
    if jax.default_backend() == "gpu":
        assert steeple.train(data, progress=False).score.value == 10
    else:
        with pytest.raises(steeple.InputError, match="JAX finds none"):
            steeple.check(data)


def test_check_says_when_a_replay_will_not_fit():
    data = quick(
        probe("Picture"), "dqn", env__args={"shape": [200, 200, 3]}, agent__buffer_size=10**8, train__steps=10**8
    )
    with pytest.raises(steeple.InputError, match=r"Each stored step takes 120,000 bytes\. Lower agent\.buffer_size"):
        steeple.check(data)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_can_be_checked_and_tuned_in_its_built_in_space(name):
    env = "CartPole-v1" if name == "dqn" else "Pendulum-v1"
    data = {"env": env, "agent": name, "policy": {"width": 8}, "train": {"steps": 256}, "evaluate": {"episodes": 1}}
    assert steeple.check(data).train_seconds > 0
    small = {"search.budget": 2, "search.confirm_seeds": 1, "runtime.workers": 1}
    result = steeple.tune(data, overrides=small, progress=False)
    assert [trial.error for trial in result.trials if trial.error] == []
    assert (len(result.trials) >= 2, result.score.n) == (True, 1)
    assert len(result.best) >= 5
    assert not list(result.folder.glob("runs/*/checkpoints"))


def test_algorithms_can_be_searched_against_each_other():
    data = {
        "env": "CartPole-v1",
        "agent": {"algorithm": {"choose": ["a2c", "DQN"], "default": "a2c"}},
        "train": {"steps": 256},
    }
    result = steeple.tune(data, overrides={"search.budget": 2, "search.confirm_seeds": 1}, progress=False)
    assert [(t.params["agent.algorithm"].lower(), t.status) for t in result.trials] == [
        ("a2c", "finished"),
        ("dqn", "finished"),
    ]
    assert "It belongs to ppo" in problems(data | {"agent": data["agent"] | {"n_epochs": 1}})["agent.n_epochs"].message
