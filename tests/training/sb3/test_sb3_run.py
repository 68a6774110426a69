"""The SB3 back end is the real library, and can be stopped and continued."""

import itertools
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import steeple
from steeple.agents.sb3.catalog import list_sb3_classes
from steeple.errors import Diverged
from steeple.training.episodes.results import Evaluation
from steeple.training.resume import advance_run
from steeple.training.seeds import EpisodeSeeds, SeedStream

from helpers import awkward, for_sb3, new_run, problems, quick, records, tiny_sb3, trained

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

HINDSIGHT = {"agent__replay_buffer_class": "HerReplayBuffer", "agent__buffer_size": 100, "env__normalize": True}
RESUMED_EXPERIMENTS = {
    "PPO": tiny_sb3("PPO", "CartPole-v1", env__normalize=True, env__frame_stack=2, agent__clip_range="lin_0.2"),
    "PPO-sde": tiny_sb3("PPO", "Pendulum-v1", agent__use_sde=True, agent__sde_sample_freq=4),
    "A2C": tiny_sb3("A2C", "LunarLander-v3"),
    "TRPO": tiny_sb3("TRPO", "CartPole-v1"),
    "RecurrentPPO": tiny_sb3("RecurrentPPO", "CartPole-v1", agent__policy_kwargs={"lstm_hidden_size": 4}),
    "MaskablePPO": tiny_sb3("MaskablePPO", for_sb3("Masked"), env__action_mask=True),
    "DQN": tiny_sb3("DQN", "CartPole-v1", agent__target_update_interval=50, agent__buffer_size=100),
    "QRDQN": tiny_sb3("QRDQN", "CartPole-v1", agent__n_steps=3, agent__policy_kwargs={"n_quantiles": 5}),
    "SAC": tiny_sb3("SAC", "Pendulum-v1", agent__use_sde=True, env__normalize=True),
    "SAC-hindsight": tiny_sb3("SAC", for_sb3("Goal"), **HINDSIGHT),
    "TD3": tiny_sb3("TD3", "Pendulum-v1", agent__action_noise=0.2, agent__action_noise_type="ornstein-uhlenbeck"),
    "DDPG": tiny_sb3("DDPG", "Pendulum-v1", agent__train_freq=[1, "episode"], train__envs=1, env__max_episode_steps=25),
    "TQC": tiny_sb3("TQC", "Pendulum-v1"),
    "CrossQ": tiny_sb3("CrossQ", "Pendulum-v1"),
    "ARS": tiny_sb3("ARS", "CartPole-v1", 600, train__envs=1),
}
"""One or more for each of SB3's classes, with the features that add to a checkpoint."""


def have_same_weights(first_model, second_model):
    first = first_model.policy.state_dict()
    second = second_model.policy.state_dict()
    return all(torch.equal(first[name], second[name]) for name in second)


def train_with_stops(experiment, stops):
    """Train to the end, but save at each of these steps and go on in a new run. Return the last run."""
    for until in (*stops, 10**9):
        with new_run(experiment) as run:
            advance_run(run, until, Path("checkpoints"), save_last=True)
    return run


@pytest.mark.parametrize(
    ("algorithm", "env_id", "arguments"),
    [
        ("PPO", "CartPole-v1", {"n_steps": 16, "batch_size": 16, "n_epochs": 2}),
        ("SAC", "Pendulum-v1", {"learning_starts": 32, "batch_size": 16, "train_freq": 8}),
    ],
)
def test_the_weights_are_those_of_a_plain_script_however_often_it_is_scored(algorithm, env_id, arguments):
    training_seeds = EpisodeSeeds(3, SeedStream.TRAINING)
    episode_numbers = itertools.count()

    class SeededAsInSteeple(gym.Wrapper):
        def reset(self, **_):
            return self.env.reset(seed=training_seeds[next(episode_numbers)])

    envs = VecNormalize(DummyVecEnv([lambda: SeededAsInSteeple(gym.make(env_id))] * 2), gamma=0.9)
    plain_model = getattr(sb3, algorithm)(
        "MlpPolicy",
        envs,
        learning_rate=lambda progress_left: 0.003 * progress_left,
        gamma=0.9,
        seed=3,
        policy_kwargs={"net_arch": [8, 8]},
        **arguments,
    ).learn(192)

    changes = {"env__normalize": True, "agent__gamma": 0.9, "evaluate__every": 32, "evaluate__actions": "sampled"}
    run, _ = trained(tiny_sb3(algorithm, env_id, agent__learning_rate="lin_0.003", **changes), seed=3)

    for actual, expected in zip(run.model.policy.parameters(), plain_model.policy.parameters(), strict=True):
        assert actual.detach().numpy() == pytest.approx(expected.detach().numpy(), abs=1e-6)
    assert [event.step for event in run.history if isinstance(event, Evaluation)] == list(range(32, 193, 32))


def test_every_class_of_sb3_is_resumed_below():
    assert list_sb3_classes().keys() == {name.partition("-")[0] for name in RESUMED_EXPERIMENTS}


@pytest.mark.parametrize("name", RESUMED_EXPERIMENTS)
def test_a_run_goes_on_from_a_checkpoint_as_if_it_had_never_stopped(name):
    experiment = RESUMED_EXPERIMENTS[name]
    resumed = train_with_stops(experiment, stops=(60, 120))
    uninterrupted, _ = trained(experiment)

    assert resumed.steps == experiment["train"]["steps"]
    assert resumed.warnings.messages == []
    assert resumed.phase_seconds["resuming"] > 0
    assert resumed.gradient_updates > 1
    can_be_exact = name != "ARS"
    assert resumed.warnings.is_exact == can_be_exact
    assert have_same_weights(resumed.model, uninterrupted.model) == can_be_exact


def test_episodes_that_cannot_be_replayed_begin_anew_and_the_run_says_so():
    run = train_with_stops(tiny_sb3("DQN", "CartPole-v1", env__reseed=False), stops=[100])

    assert not run.warnings.is_exact
    (warning,) = run.warnings.messages
    assert run.warnings.kind_of(warning) == "approximate_resume"
    assert "step 112" in warning
    last_row_before_the_stop = 112 // 2 - 1
    assert run.model.replay_buffer.dones[last_row_before_the_stop].all()


@pytest.mark.e2e
def test_a_race_between_both_engines_is_recorded_and_confirmed():
    agent = {
        "algorithm": {"choose": ["a2c", "sb3:A2C"], "default": "sb3:A2C"},
        "learning_rate": {"choose": [0.0, 0.003], "default": 0.0},
        "gamma": 0.5,
    }
    search = {"budget": 4, "confirm_seeds": 2}
    experiment = quick(awkward("Match"), agent=agent, policy={}, train__steps=2400, search=search, runtime__workers=1)
    result = steeple.tune(experiment, progress=False)

    assert result.best["agent.learning_rate"] == 0.003
    assert result.score.value > 9 > result.baseline.value
    assert (result.model is not None) == (result.best["agent.algorithm"] == "sb3:A2C")

    sb3_runs = [run for run in records(result.folder) if run["settings"]["agent"]["algorithm"] == "sb3:A2C"]
    assert {run["purpose"] for run in sb3_runs} == {"search", "confirm"}
    assert max(len(run["jobs"]) for run in sb3_runs) > 1
    assert all("value_loss" in run["log"][-1]["metrics"] for run in sb3_runs)


def test_population_based_training_changes_the_models_settings():
    experiment = tiny_sb3(
        "A2C",
        awkward("Match"),
        650,
        agent__learning_rate={"tune": [1e-4, 1e-1], "log": True},
        search={"method": "pbt", "budget": 3, "rounds": 3, "confirm_seeds": 1},
        runtime__workers=1,
    )
    result = steeple.tune(experiment, progress=False)

    forked_runs = [run for run in records(result.folder) if run["settings"]["train"]["changes"]]
    assert forked_runs
    for run in forked_runs:
        last_change = run["settings"]["train"]["changes"][-1]
        assert run["log"][-1]["metrics"]["learning_rate"] == last_change["agent"]["learning_rate"]


def test_callbacks_run_and_may_end_the_training():
    run, _ = trained(tiny_sb3("A2C", "CartPole-v1", agent__callbacks=[{"id": for_sb3("Stop"), "args": {"at": 100}}]))

    assert run.model.num_timesteps == 100
    assert run.history[0].metrics["mine"] == 7
    (warning,) = run.warnings.messages
    assert run.warnings.kind_of(warning) == "ended_by_callback"
    assert "step 100" in warning


@pytest.mark.parametrize("algorithm", ["A2C", "TD3"])
def test_divergence_is_not_blamed_on_the_environment(algorithm):
    with pytest.raises(Diverged):
        trained(tiny_sb3(algorithm, "Pendulum-v1", 2000, agent__learning_rate=1e30))


@pytest.mark.usefixtures("one_inspector")
@pytest.mark.parametrize(
    ("agent", "other_section", "key", "kind", "detail"),
    [
        ("sb3:PPPO", "", "agent.algorithm", "unknown_sb3_class", "'PPO'"),
        ("sb3:PPO, n_epoch: 3", "", "agent.n_epoch", "unknown_setting", "'n_epochs'"),
        ("sb3:A2C, batch_size: 3", "", "agent.batch_size", "unknown_setting", "A2C"),
        ("sb3:ARS, gamma: 0.9", "", "agent.gamma", "not_supported_by_sb3", "ARS"),
        ("sb3:PPO, gamma: 2", "", "agent.gamma", "out_of_range", "at most 1"),
        ("sb3:PPO, policy: MLPPolicy", "", "agent.policy", "unknown_option", "'MlpPolicy'"),
        (
            "sb3:PPO, policy_kwargs: {n_critics: 1}",
            "",
            "agent.policy_kwargs.n_critics",
            "unknown_argument",
            "net_arch",
        ),
        (
            "sb3:PPO, policy_kwargs: {net_arch: [3]}",
            "policy: {width: 4}",
            "policy.width",
            "conflicting_settings",
            "net_arch",
        ),
        ("sb3:DQN", "policy: {ortho_init: false}", "policy.ortho_init", "not_supported_by_sb3", "sb3:DQN"),
        ("sb3:DQN", "policy: {value_width: 4}", "policy.value_width", "not_supported_by_sb3", "sb3:DQN"),
        ("sb3:PPO", "policy: {memory: gru}", "policy.memory", "not_supported_by_sb3", "RecurrentPPO"),
        ("sb3:PPO", "runtime: {explorers: 1}", "runtime.explorers", "not_supported_by_sb3", "own engine"),
        ("sb3:SAC", "", "agent.algorithm", "unsupported_actions", "actions"),
        ("sb3:MaskablePPO", "", "agent.algorithm", "mask_missing", "action_masks()"),
    ],
)
def test_a_setting_that_the_class_does_not_take_is_an_error(agent, other_section, key, kind, detail):
    problem = problems(f"env: CartPole-v1\nagent: {{algorithm: {agent}}}\n{other_section}")[key]
    assert problem.kind == kind
    assert detail in problem.message


@pytest.mark.parametrize(
    ("changes", "kind", "detail"),
    [
        ({"env__args": {"does": "shifted"}}, "unsupported_actions", "from 0"),
        ({"env__args": {"sees": "tuple"}}, "sb3_cannot_read_observations", "FlattenObservation"),
        ({"agent__policy_kwargs": {"optimizer_kwargs": {"nope": 1}}}, "sb3_model_rejects_settings", "'nope'"),
        ({"agent__policy_kwargs": {"optimizer_class": "Adamm"}}, "unknown_class", "'Adam'"),
    ],
)
def test_what_only_a_model_can_refuse_is_refused_before_it_trains(changes, kind, detail):
    with new_run(tiny_sb3("PPO", for_sb3("Anything"), **changes)) as run, pytest.raises(steeple.InputError) as caught:
        run.start()
    assert caught.value.kind == kind
    assert detail in str(caught.value)


@pytest.mark.parametrize(
    ("algorithm", "sees", "policy_class", "policy_section", "net_arch"),
    [
        ("PPO", "picture", None, {}, []),
        ("PPO", "picture", None, {"layers": 2, "cnn_features": 16}, {"pi": [64, 64], "vf": [64, 64]}),
        ("SAC", "vector", for_sb3("Own"), {"width": 3, "value_width": 5}, {"pi": [3, 3], "qf": [5, 5]}),
        ("SAC", "vector", None, {"layers": 1, "value_width": 5}, {"pi": [256], "qf": [5]}),
        ("CrossQ", "vector", None, {}, {"pi": [256, 256], "qf": [1024, 1024]}),
    ],
)
def test_sb3s_own_defaults_hold_where_the_policy_section_is_silent(
    algorithm, sees, policy_class, policy_section, net_arch
):
    experiment = tiny_sb3(
        algorithm,
        for_sb3("Anything"),
        env__args={"sees": sees, "does": "box"},
        policy=policy_section,
        agent__policy=policy_class,
    )
    with new_run(experiment) as run:
        run.start()
    assert run.model.policy.net_arch == net_arch


@pytest.mark.e2e
def test_classes_can_be_given_from_python_and_a_custom_network_is_marked():
    experiment = tiny_sb3(
        "PPO",
        "CartPole-v1",
        agent__algorithm=sb3.PPO,
        agent__policy_kwargs={"features_extractor_class": for_sb3("Squares"), "activation_fn": torch.nn.GELU},
        env__frame_stack=2,
        evaluate__save_videos=True,
    )
    result = steeple.train(experiment, progress=False)
    assert result.warnings == []
    assert result.video.stat().st_size > 1000
    assert "policy.pth" in zipfile.ZipFile(result.model).namelist()

    with pytest.raises(steeple.InputError, match=f"GELU.*sb3:{result.model}"):
        steeple.load_policy(result.policy)
    with pytest.raises(steeple.InputError, match="runs its code"):
        steeple.load_policy(result.model)

    policy = steeple.load_policy(f"sb3:{result.model}")
    assert isinstance(policy.model, sb3.PPO)

    # It repeats its first test episode.
    test_episodes = np.load(result.policy.with_name("test-episodes.npz"))
    env = gym.make("CartPole-v1", max_episode_steps=20)
    observation, _ = env.reset(seed=int(test_episodes["seed_0"]))
    state = None
    assert len(test_episodes["action_0"]) > 5
    for recorded_action in test_episodes["action_0"]:
        action, state = policy.predict(observation, state)
        assert action == recorded_action
        observation, *_ = env.step(action)


def test_check_estimates_a_training_by_sb3():
    result = steeple.check(tiny_sb3("DQN", "CartPole-v1", 100_000))
    assert 5 < result.train_seconds < 5000
    assert result.memory > 10**8
