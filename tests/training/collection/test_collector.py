"""The rollout collector on every kind of batch, with algorithms that only count. Nothing here is trained."""

import copy
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from steeple.agents import Algorithm, Context, Rollout
from steeple.config.sections.settings import Settings
from steeple.envs.config import UserCode
from steeple.errors import EnvFault
from steeple.training.checkpoint import tree_from_bytes, tree_to_bytes
from steeple.training.collection.collector import RolloutCollector
from steeple.training.collection.environments import ExplorerShare
from steeple.training.initialization.policy import build_initial_policy

from inputs.array_batch import IDLE_VALUE
from inputs.batches import BATCHES, COUNTDOWN, UNSAVABLE

CONTEXT = Context(envs=1, total_steps=1000, step=0, rng=np.random.default_rng(0))
WITH_IDLE_STEPS = ["next_step_reset", "turns"]


class Counting(Algorithm):
    """Carries each episode's number of steps, records it in the extras, and adds `params` to it for the action."""

    algorithm: str = "counting.py:Counting"

    def initial_carry(self, policy, num_envs):
        return {"steps": np.zeros(num_envs, int)}

    def act(self, behaviour, params, carry, observation, rng):
        behaviour.sample(observation)  # This moves any memory on.
        extras = {"seen": {"steps": carry["steps"].copy()}}
        raw_action = (carry["steps"] + params["offset"])[:, None] % 3
        carry["steps"] += 1  # In place, which the collector must be able to undo.
        return raw_action, extras, carry


class Broken(Algorithm):
    algorithm: str = "broken.py:Broken"

    def act(self, behaviour, params, carry, observation, rng):
        raise ZeroDivisionError


class Harness:
    """A collector with an untrained policy that stacks two frames and has a memory."""

    def __init__(self, batch_name, algorithm, num_envs=1, **options):
        settings = Settings.model_validate(
            {"env": {"id": COUNTDOWN, "frame_stack": 2}, "policy": {"width": 4, "memory": "gru", "memory_size": 2}}
        )
        envs = BATCHES[batch_name](num_envs)
        self.policy = build_initial_policy(settings, UserCode(Path.cwd()), envs, seed=0)
        self.collector = RolloutCollector(envs, algorithm, self.policy, seed=0, **{"reseed": None} | options)

    def collect(self, length):
        return self.collector.collect(self.policy, {"offset": np.array(1)}, CONTEXT, length)


def assert_same_rollouts(first, second):
    for field in fields(Rollout):
        np.testing.assert_equal(getattr(first, field.name), getattr(second, field.name), err_msg=field.name)


def test_a_list_of_environments_and_an_array_simulator_give_the_same_rollout():
    from_list, list_returns = Harness("list", Algorithm(), num_envs=4).collect(30)
    from_arrays, array_returns = Harness("arrays", Algorithm(), num_envs=4).collect(30)

    assert_same_rollouts(from_list, from_arrays)
    assert list_returns == array_returns
    assert from_list.valid is None
    assert from_list.terminated.any()
    assert from_list.truncated.any()


def test_no_frame_crosses_an_episode_and_a_time_limit_keeps_the_last_observation():
    rollout, returns = Harness("list", Algorithm(), num_envs=4).collect(30)
    older_age = rollout.observation[..., 0]
    newer_age = rollout.observation[..., 3]
    following_age = np.vstack([newer_age[1:], rollout.next_observation[:, 3]])
    has_ended = rollout.terminated | rollout.truncated

    np.testing.assert_array_equal(older_age, np.maximum(newer_age - 1, 0))
    np.testing.assert_array_equal(following_age, np.where(has_ended, 0, newer_age + 1))
    assert rollout.final_observation[:, [0, 3]].tolist() == [[4, 5]] * rollout.truncated.sum() != []
    assert len(returns) == has_ended.sum()


def test_each_reward_lies_beside_the_observation_and_the_action_that_earned_it():
    rollout, _ = Harness("list", Algorithm(), num_envs=4).collect(30)
    cue = rollout.observation[..., 4]

    assert 0 < rollout.reward.mean() < 1
    np.testing.assert_array_equal(rollout.reward, rollout.choice[..., 0] == cue)


@pytest.mark.parametrize("batch_name", BATCHES)
def test_params_reach_the_algorithm_and_its_carry_counts_only_valid_steps_of_one_episode(batch_name):
    rollout, _ = Harness(batch_name, Counting(), num_envs=3).collect(30)
    valid = np.ones((30, 3), bool) if rollout.valid is None else rollout.valid
    age = rollout.observation[..., 3]

    np.testing.assert_array_equal(rollout.extras["seen"]["steps"][valid], age[valid])
    np.testing.assert_array_equal(rollout.choice[valid][:, 0], (age[valid] + 1) % 3)


@pytest.mark.parametrize("batch_name", WITH_IDLE_STEPS)
def test_without_its_invalid_rows_a_rollout_is_that_of_a_simulator_which_never_idles(batch_name):
    rollout, returns = Harness(batch_name, Counting()).collect(60)
    valid = rollout.valid[:, 0]
    expected, expected_returns = Harness("arrays", Counting()).collect(int(valid.sum()))

    assert not valid.all()
    for name in ("observation", "choice", "reward", "terminated", "truncated"):
        np.testing.assert_array_equal(getattr(rollout, name)[valid], getattr(expected, name), err_msg=name)
    np.testing.assert_array_equal(rollout.final_observation, expected.final_observation)
    assert returns == expected_returns


@pytest.mark.parametrize("batch_name", WITH_IDLE_STEPS)
def test_an_invalid_row_has_the_observation_of_the_next_valid_one(batch_name):
    rollout, _ = Harness(batch_name, Counting(), num_envs=3).collect(30)
    is_invalid = ~rollout.valid[:-1]

    assert is_invalid.any()
    np.testing.assert_array_equal(rollout.observation[:-1][is_invalid], rollout.observation[1:][is_invalid])
    assert IDLE_VALUE not in rollout.observation


@pytest.mark.parametrize("algorithm", [Algorithm(), Counting()], ids=["default", "with_carry"])
@pytest.mark.parametrize("batch_name", [name for name in BATCHES if name not in UNSAVABLE])
def test_a_restored_collector_goes_on_as_the_first_does(batch_name, algorithm):
    first = Harness(batch_name, algorithm, num_envs=3)
    first.collect(11)
    second = Harness(batch_name, algorithm, num_envs=3)

    assert second.collector.restore(tree_from_bytes(tree_to_bytes(first.collector.state()))) == 0
    assert_same_rollouts(second.collect(12)[0], first.collect(12)[0])


@pytest.mark.parametrize("batch_name", BATCHES)
def test_an_offset_lowers_every_terminated_episodes_rewards_by_the_same_sum_whatever_its_length(batch_name):
    def second_rollout(**options):
        first = Harness(batch_name, Counting(), num_envs=3, **options)
        first.collect(41)  # By then, an episode has lasted the longest that any can, which is 5 steps.
        second = Harness(batch_name, Counting(), num_envs=3, **options)
        second.collector.restore(tree_from_bytes(tree_to_bytes(first.collector.state())))
        return second.collect(30)

    plain, plain_returns = second_rollout()
    lowered, returns = second_rollout(reward_offset=100.0)
    is_valid = np.ones((30, 3), bool) if plain.valid is None else plain.valid
    steps_so_far = plain.observation[..., 3] + 1
    missed_steps = plain.terminated * (5 - steps_so_far)

    assert missed_steps.any()
    np.testing.assert_array_equal(plain.reward - lowered.reward, 100 * (is_valid + missed_steps))
    assert returns == plain_returns


def test_a_state_of_checkpoint_format_1_is_replayed_from_its_raw_actions():
    first = Harness("list", Algorithm(), num_envs=3)
    rollout, _ = first.collect(11)
    state = copy.deepcopy(first.collector.state())
    del state["carry"], state["is_starting"], state["envs"]["actions"], state["envs"]["returns"]
    second = Harness("list", Algorithm(), num_envs=3)

    assert second.collector.restore(state | {"choices": rollout.choice}) == 0
    assert_same_rollouts(second.collect(12)[0], first.collect(12)[0])


def test_episodes_that_cannot_be_replayed_begin_anew_with_a_fresh_carry():
    first = Harness("list", Counting(), num_envs=3, reseed=False)
    first.collect(11)
    second = Harness("list", Counting(), num_envs=3, reseed=False)

    assert second.collector.restore(first.collector.state()) == 3
    rollout, _ = second.collect(1)
    assert rollout.anew.tolist() == [True] * 3
    assert rollout.extras["seen"]["steps"].tolist() == [[0] * 3]
    assert second.collect(1)[0].anew is None


def test_explorers_and_their_successors_never_share_an_episode():
    shares = [ExplorerShare(number, 3, generation) for number in range(3) for generation in range(2)]
    episodes = {share.global_episode_number(number) for share in shares for number in range(100)}

    assert len(episodes) == 600
    assert len({share.rng_key for share in shares}) == 6
    assert [list(share.env_indices(8)) for share in shares[::2]] == [[0, 1], [2, 3, 4], [5, 6, 7]]


def test_an_error_in_a_users_way_of_acting_names_the_algorithm():
    with pytest.raises(EnvFault, match=r"(?s)broken\.py:Broken.*ZeroDivisionError"):
        Harness("list", Broken()).collect(1)
