"""Goal-conditioned environments, and noise that drifts."""

from types import SimpleNamespace

import numpy as np
import pytest
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise

import steeple
from steeple import InputError
from steeple.agents import Rollout
from steeple.agents.algorithm import HindsightSettings
from steeple.agents.buffers.hindsight import HindsightBuffer
from steeple.agents.buffers.replay import ReplayShape
from steeple.agents.protocol import ACHIEVED_GOAL
from steeple.agents.td3.settings import ornstein_uhlenbeck_step
from steeple.policy.inputs import InputLayout
from steeple.training.seeds import SeedStream

from helpers import load, new_run, problems, quick, trained, with_goals

REAL_GOAL = -1
EPISODE_LENGTH = 5


def counting_rollout(start, length=4):
    """Step n is at n, achieves n + 1, and is asked for `REAL_GOAL`. Every fifth ends an episode."""
    steps = np.arange(start, start + length + 1, dtype=np.float32)
    observations = np.column_stack([steps, np.full_like(steps, REAL_GOAL)])[:, None]
    column = steps[:-1, None]
    return Rollout(
        observation=observations[:-1],
        choice=column[..., None],
        log_prob=column,
        reward=np.full_like(column, -1),
        terminated=(column + 1) % EPISODE_LENGTH == 0,
        truncated=np.zeros_like(column, bool),
        final_observation=observations[:0, 0],
        next_observation=observations[-1],
        extras={ACHIEVED_GOAL: column[..., None] + 1},
    )


def replayed(strategy, num_steps=12, size=100):
    """Return the place, the goal and the reward of many replayed steps."""
    shape = ReplayShape(InputLayout(2), action_size=1, num_envs=1, size=size, rollout_length=4, goal_size=1)
    buffer = HindsightBuffer(shape)
    for start in range(0, num_steps, 4):
        buffer.add(counting_rollout(start))

    goals = SimpleNamespace(desired=slice(1, 2), rewards=lambda achieved, desired: -1.0 * (achieved != desired)[:, 0])
    context = SimpleNamespace(goals=goals, rng=np.random.default_rng(0), scale_reward=lambda reward: reward)
    slots = buffer.sample_slots(context.rng, 5000)
    settings = HindsightSettings(goal_selection_strategy=strategy)
    steps = buffer.relabel(slots, buffer.transitions(slots, 1, 0.9, context.scale_reward), settings, context)
    goes_on = steps.discount > 0
    assert (steps.observation[goes_on, 1] == steps.next_observation[goes_on, 1]).all()
    return *steps.observation.T, steps.reward


@pytest.mark.parametrize(
    ("strategy", "expected"), [("future", {8, 9, 10}), ("final", {10}), ("episode", {6, 7, 8, 9, 10})]
)
def test_a_new_goal_is_one_that_the_same_episode_achieved(strategy, expected):
    places, goals, rewards = replayed(strategy)
    assert set(goals[places == 7]) == {REAL_GOAL, *expected}
    assert ((rewards == 0) == (goals == places + 1)).all()


def test_one_step_in_five_keeps_its_goal_and_so_does_a_running_episode():
    places, goals, _ = replayed("future")
    assert (goals[places < 10] == REAL_GOAL).mean() == pytest.approx(0.2, abs=0.02)
    assert set(goals[places == 10]) == {REAL_GOAL}


def test_goals_stay_with_their_episodes_when_the_buffer_wraps():
    places, goals, _ = replayed("episode", num_steps=400, size=23)
    is_new = goals != REAL_GOAL
    assert is_new.mean() > 0.6
    assert ((goals[is_new] - 1) // EPISODE_LENGTH == places[is_new] // EPISODE_LENGTH).all()


def test_drifting_noise_is_that_of_sb3():
    np.random.seed(0)
    theirs = OrnsteinUhlenbeckActionNoise(np.zeros(3), np.full(3, 0.5))
    same_draws = np.random.RandomState(0)
    rng = SimpleNamespace(standard_normal=lambda shape, dtype: same_draws.normal(size=shape))
    ours = np.zeros(3)
    for _ in range(50):
        ours = ornstein_uhlenbeck_step(ours, 0.5, rng)
        np.testing.assert_allclose(ours, theirs(), atol=1e-6)


def success_rate(data):
    data |= {"metrics": {"is_success": "last"}}
    with new_run(data) as run:
        run.start()
        run.train(lambda _: True)
        return run.evaluate(SeedStream.TEST, 50).metrics["is_success"]


@pytest.mark.slow
def test_bits_are_flipped_only_with_hindsight():
    changes = {"env__args": {"bits": 10}, "agent__gamma": 0.9, "agent__learning_rate": 1e-3, "train__steps": 16_000}
    plain = quick(with_goals("BitFlipping"), "dqn", policy__width=128, **changes)
    assert success_rate(plain) < 0.3
    plain["agent"]["replay_buffer_class"] = "HerReplayBuffer"
    assert success_rate(plain) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_a_reward_for_one_pair_of_goals_in_raw_units_is_learnt_from(algorithm):
    changes = {"env__normalize": True, "agent__gamma": 0.9, "train__steps": 10_000}
    data = quick(with_goals("Reach"), algorithm, agent__replay_buffer_class="HerReplayBuffer", **changes)
    assert success_rate(data) > 0.8


@pytest.mark.slow
def test_a_goal_that_never_varies_is_normalised_as_the_achieved_ones_are():
    changes = {"env__normalize": True, "env__frame_stack": 2, "train__steps": 1000, "agent__batch_size": 2}
    run, _ = trained(quick(with_goals("FixedReach"), "sac", agent__replay_buffer_class="HerReplayBuffer", **changes))
    for achieved, desired, _ in run.policy.normalizer.scale.reshape(2, 3, 2):
        assert desired.tolist() == achieved.tolist()
        assert (1 / desired > 100).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "lines",
    [
        "agent: {algorithm: auto, learning_rate: 0.001}",
        "agent: auto\nsearch: {budget: 8}",
        "agent: {algorithm: dqn, replay_buffer_class: HerReplayBuffer}",
    ],
)
def test_a_search_keeps_hindsight_and_tries_nothing_that_cannot_go_with_it(lines):
    experiment = load(f"env: {with_goals('BitFlipping')}\n{lines}", searching=True)
    assert experiment.settings.agent.hindsight
    assert "agent.n_steps" not in [dimension.name for dimension in experiment.space]


@pytest.mark.slow
def test_auto_does_without_hindsight_beside_a_reward_offset():
    assert not load(f"env: {{id: '{with_goals('Reach')}', reward_offset: -1}}\nagent: auto").settings.agent.hindsight


@pytest.mark.slow
def test_auto_begins_with_hindsight():
    for name, algorithm in [("BitFlipping", "dqn"), ("Reach", "sac")]:
        agent = load(f"env: {with_goals(name)}\nagent: auto").settings.agent
        assert (agent.algorithm, agent.replay_buffer_class) == (algorithm, "HerReplayBuffer")


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [
        "replay_buffer_class: HerReplayBuffer, n_steps: 3",
        "replay_buffer_kwargs: {n_sampled_goal: 2}",
        "replay_buffer_class: HerReplayBuffer, replay_buffer_kwargs: {goal_selection_strategy: next}",
    ],
)
def test_settings_that_cannot_be_followed_are_refused(agent):
    (key,) = problems(f"env: {with_goals('BitFlipping')}\nagent: {{algorithm: dqn, {agent}}}")
    assert key.startswith("agent")


@pytest.mark.e2e
def test_an_environment_without_goals_is_refused():
    with pytest.raises(InputError) as caught:
        steeple.check(quick("CartPole-v1", "dqn", agent__replay_buffer_class="HerReplayBuffer"))
    assert caught.value.kind == "not_goal_conditioned"


@pytest.mark.e2e
@pytest.mark.parametrize("changes", [{"runtime__explorers": 2}, {"env__isolate": True}])
def test_hindsight_works_with_environments_in_other_processes(changes):
    usual = {"env__args": {"bits": 8}, "agent__gamma": 0.9, "agent__learning_rate": 1e-3, "train__steps": 10_000}
    data = quick(with_goals("BitFlipping"), "dqn", agent__replay_buffer_class="HerReplayBuffer", **usual, **changes)
    assert steeple.train(data, progress=False).score.value > -4.5  # The best is -3, and random actions get -7.8.
