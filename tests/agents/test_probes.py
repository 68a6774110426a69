"""Learning, proved on probe environments whose answers are known. A failure names the broken mechanism."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from steeple.agents import Algorithm
from steeple.policy.file import serialize_policy
from steeple.training.metrics.log import LogPoint

from helpers import CONTINUOUS, ON_POLICY, QUICK, probe, quick, trained
from inputs.probe_envs import Doors

pytestmark = pytest.mark.slow
every_algorithm = pytest.mark.parametrize("algorithm", QUICK)

SHORT = 3072
"""Enough steps for a probe whose episodes last one step."""


def probe_experiment(name, algorithm, args=None, **changes):
    """An experiment on a probe, with the kind of actions that the algorithm takes."""
    return quick(probe(name), algorithm, env__args={"continuous": algorithm in CONTINUOUS, **(args or {})}, **changes)


def score_of(experiment):
    _, score = trained(experiment)
    return score


def values_of(run, *observations):
    return [run.policy.value([observation]) for observation in observations]


@every_algorithm
def test_a_constant_reward_is_learnt(algorithm):
    run, _ = trained(probe_experiment("OneCoin", algorithm, train__steps=SHORT))
    tolerance = 0.15 if algorithm == "crossq" else 0.05  # Its estimate has an SD of 0.04 over seeds.
    assert values_of(run, 0) == pytest.approx([1], abs=tolerance)


@every_algorithm
def test_the_value_follows_the_observation(algorithm):
    run, _ = trained(probe_experiment("SignedCoin", algorithm, train__steps=SHORT))
    assert values_of(run, -1, 1) == pytest.approx([-1, 1], abs=0.05)


@cache
def late_coin_run(algorithm):
    run, _ = trained(probe_experiment("LateCoin", algorithm, agent__gamma=0.3))
    return run


@every_algorithm
def test_later_rewards_are_discounted(algorithm):
    assert values_of(late_coin_run(algorithm), 0, 1) == pytest.approx([0.3, 1], abs=0.05)


@pytest.mark.e2e
def test_fine_tuning_crossq_does_not_normalise_folded_weights_a_second_time():
    Path("earlier.safetensors").write_bytes(serialize_policy(late_coin_run("crossq").policy))
    changes = {"train__init_from": "earlier.safetensors", "train__steps": 512, "agent__learning_rate": 1e-6}
    run, _ = trained(probe_experiment("LateCoin", "crossq", agent__gamma=0.3, **changes))
    assert run.gradient_updates > 100
    # The values drift a little with the running statistics. Normalised twice, they would be off by about 1.
    assert values_of(run, 0, 1) == pytest.approx([0.3, 1], abs=0.3)


SHARED_METRICS = {"value_loss", "value_size", "td_error", "gradient_norm", "parameter_norm", "episode_return"}
SHARED_METRICS |= {
    "terminated_fraction",
    "truncated_fraction",
    "observation_mean",
    "observation_std",
    "observation_max",
}
ACTOR_CRITIC_METRICS = {"policy_loss", "entropy", "approx_kl", "explained_variance"}
TWIN_CRITIC_METRICS = {"critic_disagreement", "replay_age", "action_saturation"}
METRICS_BY_ALGORITHM = {
    "ppo": ACTOR_CRITIC_METRICS | {"clip_fraction"},
    "a2c": ACTOR_CRITIC_METRICS,
    "impala": ACTOR_CRITIC_METRICS,
    "dqn": {"replay_age", "epsilon"},
    "sac": TWIN_CRITIC_METRICS | {"policy_loss", "entropy", "ent_coef"},
    "crossq": TWIN_CRITIC_METRICS | {"policy_loss", "entropy", "ent_coef"},
    "td3": TWIN_CRITIC_METRICS,
}
KNOWN_METRICS = {
    "terminated_fraction": 0.5,
    "truncated_fraction": 0,
    "episode_return": 1,
    "observation_mean": 0.5,
    "observation_std": 0.5,
    "observation_max": 1,
    "value_size": (0.3 + 1) / 2,
    "td_error": 0,
    "explained_variance": 1,
    "critic_disagreement": 0,
    "epsilon": 0.05,
}


def logged_metrics(run):
    return [point.metrics for point in run.history if isinstance(point, LogPoint)]


@every_algorithm
def test_the_logged_metrics_have_their_known_values(algorithm):
    metrics = logged_metrics(late_coin_run(algorithm))[-1]
    assert set(metrics) == SHARED_METRICS | METRICS_BY_ALGORITHM[algorithm]
    for name in KNOWN_METRICS.keys() & metrics.keys():
        assert metrics[name] == pytest.approx(KNOWN_METRICS[name], abs=0.06), name
    if algorithm not in ON_POLICY:
        assert metrics["replay_age"] == pytest.approx(6144 / 2, rel=0.1)


@pytest.mark.parametrize("algorithm", ["a2c", "impala"])
def test_the_kl_of_a_single_step_is_measured_after_it(algorithm):
    def first_kl(learning_rate):
        run, _ = trained(probe_experiment("SignedCoin", algorithm, agent__learning_rate=learning_rate, train__steps=64))
        return logged_metrics(run)[0]["approx_kl"]

    assert first_kl(0) < 1e-9
    assert first_kl(0.01) > 1e-4


@every_algorithm
def test_the_action_follows_the_observation(algorithm):
    changes = {"train__steps": SHORT, "evaluate__episodes": 20}
    assert score_of(probe_experiment("Signals", algorithm, {"kind": "scalar"}, **changes)) == 1


def time_limit_experiment(algorithm, **changes):
    """The second state pays 1 for ever, so it is worth 1 / (1 - 0.8) = 5, and the first is worth 4."""
    steps = 12288 if algorithm in ON_POLICY else 6144
    changes |= {"env__max_episode_steps": 2, "agent__gamma": 0.8, "train__steps": steps}
    return probe_experiment("Promotion", algorithm, **changes)


@cache
def time_limit_run(algorithm, normalize):
    run, _ = trained(time_limit_experiment(algorithm, env__normalize=normalize))
    return run


@every_algorithm
@pytest.mark.parametrize("normalize", [False, True])
def test_a_time_limit_bootstraps_from_the_true_last_observation(algorithm, normalize):
    # Bootstrapping from the observation after the reset would give 2.8 instead of 5.
    assert values_of(time_limit_run(algorithm, normalize), 0, 1) == pytest.approx([4, 5], abs=0.2)


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_the_time_limit_probe_fails_if_the_limit_is_taken_as_terminal(algorithm, monkeypatch):
    update = Algorithm.update

    def mistaken_update(self, network, state, rollout, context):
        no_rows = rollout.final_observation[:0]
        rollout = replace(
            rollout, terminated=rollout.truncated, truncated=rollout.terminated, final_observation=no_rows
        )
        return update(self, network, state, rollout, context)

    monkeypatch.setattr(Algorithm, "update", mistaken_update)
    run, _ = trained(time_limit_experiment(algorithm))
    assert values_of(run, 1) == pytest.approx([1], abs=0.2)


@pytest.mark.parametrize(
    ("name", "value"), [("double", True), ("dueling", True), ("n_steps", 3), ("prioritized_replay", True)]
)
def test_each_option_of_dqn_changes_the_weights_but_not_the_answer(name, value):
    run, _ = trained(time_limit_experiment("dqn", **{f"agent__{name}": value}))
    assert values_of(run, 0, 1) == pytest.approx([4, 5], abs=0.2)
    plain_weights = time_limit_run("dqn", False).policy.weights
    assert (run.policy.weights["policy.0.weight"] != plain_weights["policy.0.weight"]).any()


@pytest.mark.parametrize("algorithm", CONTINUOUS)
def test_a_continuous_action_is_placed_precisely(algorithm):
    assert score_of(quick(probe("Switches"), algorithm, env__args={"kind": "box"}, train__steps=SHORT)) > 0.85


@pytest.mark.parametrize(
    ("algorithm", "initial_log_std"),
    [("ppo", 0), ("impala", 0), ("sac", -3), pytest.param("crossq", -3, marks=pytest.mark.e2e)],
)
def test_gsde_learns_the_action_and_its_own_spread(algorithm, initial_log_std):
    args = {"kind": "matrix", "continuous": True}
    run, score = trained(quick(probe("Signals"), algorithm, env__args=args, agent__use_sde=True, train__steps=SHORT))
    assert score == 1
    assert run.settings.policy.log_std_init == initial_log_std
    assert run.policy.weights["log_std"].shape == (64, 1)
    assert np.abs(run.policy.weights["log_std"] - initial_log_std).max() > 0.01


def long_recall_score(algorithm, memory):
    agent = {"algorithm": algorithm, "n_steps": 16, "learning_rate": 1e-3 if algorithm == "ppo" else 2e-3}
    changes = {"train__steps": 12_288 if algorithm == "ppo" else 40_960, "evaluate__episodes": 60}
    return score_of(probe_experiment("LongRecall", algorithm, policy__memory=memory, agent=agent, **changes))


# IMPALA stands for A2C too, whose gradient step it takes.
@pytest.mark.parametrize("algorithm", ["ppo", "impala"])
def test_a_memory_recalls_a_cue_from_eight_steps_before(algorithm):
    assert long_recall_score(algorithm, memory="gru") == 1


def test_without_a_memory_that_cue_is_lost():
    assert long_recall_score("ppo", memory="none") < 0.7


# A2C is left out, because on images IMPALA runs all of its code but the advantages, which are PPO's.
@pytest.mark.parametrize(
    "algorithm", ["ppo", "impala", "dqn", "sac", "td3", pytest.param("crossq", marks=pytest.mark.e2e)]
)
def test_an_image_and_a_vector_are_read_together(algorithm):
    changes = {"policy__cnn_features": 32, "evaluate__episodes": 20, "env__normalize": "observations"}
    changes |= {"agent__learning_rate": 1e-3 if algorithm == "impala" else 3e-4, "train__steps": 4096}
    if algorithm in ON_POLICY:
        changes |= {"agent__ent_coef": 0.1, "train__steps": 8192}
    run, score = trained(probe_experiment("Picture", algorithm, {"shape": [7, 7, 3], "mixed": True}, **changes))
    assert score == 1
    assert run.policy.weights["cnn0.0.weight"].shape == (3, 3, 3, 16)


def test_stacked_images_are_learnt_from_with_the_nature_cnn():
    changes = {"policy__cnn_features": 16, "env__frame_stack": 2, "train__steps": 512, "agent__learning_rate": 1e-3}
    run, score = trained(probe_experiment("Picture", "ppo", {"shape": [36, 41]}, **changes))
    assert score == 1
    assert run.policy.weights["cnn0.0.weight"].shape == (8, 8, 2, 32)


@pytest.mark.parametrize(
    ("algorithm", "args"),
    [("ppo", {"several": True}), ("ppo", {"style": "method"}), ("a2c", {}), ("impala", {}), ("dqn", {})],
    ids=str,
)
def test_masked_actions_are_never_taken_and_the_best_legal_one_is_learnt(algorithm, args):
    run, greedy_score = trained(quick(probe("Doors"), algorithm, env__args=args, env__action_mask=True))
    assert greedy_score == 5

    # The environment raises if a shut door is tried.
    env = Doors(**args)
    run.policy.seed(0)
    sampled_rewards = []
    for seed in range(40):
        observation, _ = env.reset(seed=seed)
        action, _ = run.policy.predict(observation, deterministic=False, action_masks=env.open.ravel())
        sampled_rewards.append(env.step(action)[1])
    assert np.mean(sampled_rewards) >= 0.8


@pytest.mark.parametrize(
    "kind", ["discrete", "multi_discrete", "grid", "multi_binary", "box", "scalar_box", "unbounded_box", "integer_box"]
)
def test_the_right_action_is_learnt_in_every_action_space(kind):
    steps = 2 * SHORT if kind.endswith("box") else SHORT
    assert score_of(quick(probe("Switches"), env__args={"kind": kind}, train__steps=steps)) > 0.85


@pytest.mark.parametrize("kind", ["matrix", "pixels", "scalar", "multi_discrete", "multi_binary", "tuple"])
def test_every_observation_space_can_be_read(kind):
    assert score_of(quick(probe("Signals"), env__args={"kind": kind}, train__steps=SHORT)) == 1


@pytest.mark.parametrize(("normalize", "is_solved"), [("observations", True), (False, False)])
def test_normalising_reveals_a_small_signal_on_a_large_offset(normalize, is_solved):
    changes = {"env__normalize": normalize, "train__steps": SHORT, "evaluate__episodes": 40}
    assert (score_of(quick(probe("Signals"), env__args={"kind": "far"}, **changes)) == 1) == is_solved


@pytest.mark.parametrize(("frames", "is_solved"), [(2, True), (1, False)])
def test_stacked_frames_remember_the_cue(frames, is_solved):
    changes = {"env__frame_stack": frames, "train__steps": SHORT, "evaluate__episodes": 40}
    assert (score_of(quick(probe("Recall"), **changes)) == 1) == is_solved


def test_a_batch_size_beyond_the_rollout_learns():
    changes = {"agent__batch_size": 10_000, "train__steps": SHORT}
    assert score_of(quick(probe("Signals"), env__args={"kind": "scalar"}, **changes)) == 1
