"""Running statistics, and that an update sees the observations as the policy did when it acted."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from steeple.agents import Rollout
from steeple.config.sections.settings import Settings
from steeple.envs.config import UserCode
from steeple.training.collection.environments import build_env_batch
from steeple.training.initialization.policy import build_policy_template
from steeple.training.metrics.log import LogPoint
from steeple.training.normalization import RunningMoments, RunningNormalization

from helpers import awkward, misleading, probe, quick, trained

OVEN = misleading("Oven")
"""Its observations lie between 100 and 300, which a normaliser that knows nothing clips."""


def new_normalization(env, num_envs=1, **changes):
    """Statistics for an experiment with a discount of 0.5."""
    settings = Settings.model_validate(quick(env, env__normalize=True, train__envs=num_envs, **changes))
    code = UserCode(Path.cwd())
    with build_env_batch(settings.env_config(code), 1, 0, images=settings.policy.image_reading) as envs:
        return RunningNormalization(settings, build_policy_template(settings, code, envs))


def rollout_of(rewards, *, ended=None, observation=None, **optional_fields):
    """A rollout with these `[T, N]` rewards, and only the other fields that the statistics read."""
    reward = np.array(rewards, float)
    terminated = np.zeros(reward.shape, bool) if ended is None else np.array(ended)
    rows = np.zeros((*reward.shape, 3), np.float32) if observation is None else np.float32(observation)
    return Rollout(rows, None, None, reward, terminated, np.zeros_like(terminated), None, None, **optional_fields)


def test_running_moments_equal_those_of_all_the_rows():
    rows = np.random.default_rng(0).normal(1e4, 3, (100, 2)).astype(np.float32)
    moments = RunningMoments.empty(2)
    for part in np.split(rows, [0, 1, 40]):
        moments.add(part)
    np.testing.assert_allclose(moments.mean, rows.mean(0, float))
    np.testing.assert_allclose(moments.variance, rows.var(0, float))


def test_only_what_comes_from_a_box_is_normalised_and_outliers_are_clipped():
    normalization = new_normalization(probe("Signals"), env__args={"kind": "tuple"})
    normalization.add(rollout_of([[0], [0]], observation=[[[0, 1, 0.5]], [[1, 0, 0.5]]]))
    assert normalization.normalizer(np.float32([[0, 1, 0.5], [1, 0, 9]])).tolist() == [[0, 1, 0], [1, 0, 10]]


def test_rewards_are_scaled_by_the_spread_of_the_discounted_return():
    normalization = new_normalization(awkward("Match"))
    rollout = rollout_of([[2], [2], [1]], ended=[[False], [True], [False]])
    normalization.add(rollout)

    # The returns are 2 and 0.5 * 2 + 2, and then 1 in a new episode.
    np.testing.assert_allclose(normalization.scale_reward(rollout.reward), rollout.reward / np.std([2, 3, 1]))


def test_returns_follow_each_environment_through_parts_in_any_order_and_through_a_restart():
    normalization = new_normalization(awkward("Match"), num_envs=2)
    rollout = rollout_of(np.ones((2, 2)))
    normalization.add(replace(rollout, envs=np.array([1, 1])))
    normalization.add(replace(rollout, envs=np.array([0, 1]), anew=np.array([False, True])))
    assert normalization.reward_spread == pytest.approx(np.std([1, 1.5, 1.75, 1.875, 1, 1.5, 1, 1.5]))


def test_an_invalid_row_neither_counts_nor_discounts():
    normalization = new_normalization(awkward("Match"))
    observation = np.ones((3, 1, 3)) * [[[1]], [[9]], [[3]]]
    normalization.add(rollout_of([[2], [0], [2]], observation=observation, valid=np.array([[True], [False], [True]])))

    assert normalization.reward_spread == pytest.approx(np.std([2, 3]))
    assert normalization.normalizer.mean.tolist() == [2, 2, 2]


def without_learning(env, algorithm="ppo", **changes):
    agent = {"algorithm": algorithm, "learning_rate": 0, "n_steps": 32, "use_sde": True}
    evaluate = {"episodes": 1, "every": 1040}
    return quick(env, agent=agent, train__steps=1040, evaluate=evaluate, env__normalize=True, **changes)


def kl_divergences(data):
    """Return the `approx_kl` of each update of a run."""
    run, _ = trained(data)
    return [event.metrics["approx_kl"] for event in run.history if isinstance(event, LogPoint)]


MEMORY = {"memory": "gru", "memory_size": 8, "ortho_init": False}
STANDING_STILL = {
    "ppo": without_learning("Pendulum-v1"),
    "raw_scale": without_learning(OVEN),
    "memory": without_learning(OVEN, policy=MEMORY, agent__use_sde=False),
    "a2c": without_learning(OVEN, "a2c"),
    "impala": without_learning(OVEN, "impala"),
    "explorer": without_learning(OVEN, runtime={"explorers": 1}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", STANDING_STILL)
def test_without_learning_the_policy_has_not_moved(case):
    assert kl_divergences(STANDING_STILL[case]) == pytest.approx([0] * 5, abs=1e-6)


@pytest.mark.slow
def test_new_statistics_alone_would_have_moved_it(monkeypatch):
    def learn_under_new_statistics(normalization, rollout, policy, context):
        normalization.add(rollout)
        return rollout

    monkeypatch.setattr(RunningNormalization, "prepare_update", learn_under_new_statistics)
    assert min(kl_divergences(STANDING_STILL["ppo"])) > 1e-4


@pytest.mark.slow
def test_the_first_rollout_is_learnt_from_though_its_observations_were_clipped():
    run, _ = trained(quick(OVEN, env__normalize=True, agent__n_steps=128, agent__n_epochs=10, train__steps=1024))
    actions, _ = run.policy.predict(np.float32([[120], [280]]))
    when_cool, when_hot = actions[:, 0]
    assert when_hot - when_cool > 40
