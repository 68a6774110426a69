"""`profile_env` on small environments whose answers are known, most with a twin that gives the opposite one."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from steeple.envs.profile.probe import profile_env

from env_configs import config_of
from helpers import INPUTS, misleading

AMPLE_SECONDS = 200


def own(name):
    return f"{INPUTS / 'profile_envs.py'}:{name}"


def profile(reference, seconds=AMPLE_SECONDS, **args):
    return profile_env(config_of(reference, args), seconds)


def without_timings(found):
    return replace(found, step_seconds=0, waiting_share=0, build_seconds=0)


def test_a_profile_describes_the_episodes_and_repeats_exactly():
    found = profile(own("Cart"))
    assert (found.num_features, found.image_shapes, found.has_masks) == (2, (), False)
    assert (found.time_limit, found.episode_length, found.episodes_end) == (30, 30, True)  # Seen, and not declared.
    assert len(found.random_returns) == found.num_steps / 30
    assert found.action_range is None
    assert without_timings(profile(own("Cart"))) == without_timings(found)


def test_an_episode_of_thousands_of_steps_is_seen_to_end():
    found = profile(own("Plant"), length=8760)
    assert (found.episodes_end, found.episode_length) == (True, 8760)


@pytest.mark.parametrize(
    ("args", "offset"), [({"wage": -1e6}, -1e6 + 0.5), ({"wage": 1.0}, 0), ({"wage": 1e6, "quits": True}, 0)]
)
def test_a_constant_is_an_offset_if_it_dwarfs_the_rest_and_does_not_pay_for_lasting(args, offset):
    assert profile(own("Plant"), **args).reward_offset == pytest.approx(offset, abs=0.05)


def test_random_play_respects_masks():
    found = profile_env(config_of(misleading("OffersMask"), action_mask=True), AMPLE_SECONDS)
    assert found.has_masks
    assert found.time_limit is None
    assert max(found.random_returns) <= 10  # An illegal action pays 5.


def test_images_are_described_and_not_searched_for_hidden_state():
    found = profile(misleading("LastRow"))
    assert (found.num_features, found.image_shapes, found.needs_memory) == (0, ((17, 17, 1),), False)


@pytest.mark.parametrize(
    ("reference", "is_sparse", "has_varied"),
    [
        ("MountainCar-v0", True, False),
        ("MountainCarContinuous-v0", True, True),  # Only the size of the action counts.
        ("FrozenLake-v1", True, True),
        ("CartPole-v1", False, True),  # The reward is constant, but the lengths vary.
        ("Pendulum-v1", False, True),
    ],
)
def test_classic_tasks_are_sparse_or_dense_with_nothing_hidden_and_bounds_that_are_meant(
    reference, is_sparse, has_varied
):
    found = profile(reference)
    assert (found.is_reward_sparse, found.reward_ever_varied) == (is_sparse, has_varied)
    assert not found.needs_memory
    assert found.action_range is None


@pytest.mark.parametrize(
    ("name", "args", "needs_memory"),
    [
        ("Cart", {"shows_speed": False}, True),
        ("Cart", {"shows_speed": False, "unit": 1e9}, True),
        ("Cart", {"sensor_noise": 0.3}, False),
        ("Cue", {"asks_for": 5}, True),
        ("Cue", {"length": 250}, True),  # It takes more than the usual steps to see enough episodes.
        ("Cue", {"asks_for": 9}, False),
        ("Cue", {"pays_for_the_sign": True}, False),  # The past explains the reward, but no choice depends on it.
    ],
)
def test_hidden_state_is_told_from_noise_and_from_late_pay(name, args, needs_memory):
    found = profile(own(name), **args)
    assert found.needs_memory == needs_memory
    assert not found.is_reward_sparse


@pytest.mark.parametrize(
    ("reference", "args", "useful"),
    [
        (misleading("WideBounds"), {}, 2),
        (own("Cart"), {"bound": 1e6}, 4),
        (own("Cart"), {"bound": np.inf, "unit": 1e-6}, 4e-6),
        (own("Cart"), {"bound": np.inf, "unit": 1e9}, 4e9),
        (own("Cart"), {"bound": 1e6, "clip": 0.5}, 0.5),
        (own("Cart"), {"bound": 1e6, "breaks_at": 100}, 4),
        (own("UnpaidCart"), {"bound": 1e6}, 2),
        (own("UnseededCart"), {"bound": 1e6}, 4),
    ],
)
def test_bounds_that_only_mean_no_limit_are_narrowed(reference, args, useful):
    found = profile(reference, **args)
    (low,), (high,) = found.action_range
    assert low == -high
    assert useful / 2 <= high <= 3 * useful
    assert found.random_returns


def test_each_element_gets_a_range_of_its_own():
    low, (most_items, highest_price) = profile(own("Orders")).action_range
    assert low == (0, 0)
    assert 500 < most_items < 1800
    assert highest_price == 1


@pytest.mark.parametrize(("name", "args"), [("Cart", {"unit": 1e6}), ("Cart", {"unit": 1e-6}), ("SlowValve", {})])
def test_bounds_that_are_meant_are_kept_whatever_their_size(name, args):
    assert profile(own(name), **args).action_range is None


def test_an_unbounded_action_has_a_range_even_with_no_time_to_find_one():
    assert profile(own("Cart"), seconds=0, bound=np.inf).action_range == ((-1,), (1,))


def test_a_slow_simulator_is_cut_short_and_no_claims_are_made():
    found = profile(own("Costly"), seconds=0.4, seconds_a_step=0.02, first_step_seconds=1)
    assert 1 <= found.num_steps <= 21
    assert found.episode_length == found.num_steps
    assert (found.episodes_end, found.is_reward_sparse, found.needs_memory) == (False, False, False)
    assert 0.02 <= found.step_seconds < 1 / found.num_steps  # The first step would add that much.
    assert found.waiting_share > 0.5


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells a busy machine from waiting.")
@pytest.mark.parametrize("how", ["compute", "compute_in_a_thread", "compute_in_a_child"])
def test_computing_is_not_waiting_wherever_it_is_done(how):
    assert profile(own("Costly"), seconds=0.4, how=how).waiting_share < 0.5


@pytest.mark.parametrize(("fails_at", "num_steps"), [(2, 0), (12, 10)])
def test_a_fault_ends_the_play_and_is_not_raised(fails_at, num_steps):
    found = profile(own("Costly"), seconds_a_step=0, fails_at=fails_at)
    assert found.num_steps == num_steps  # The first step only warms up.
    assert found.num_features == 2
