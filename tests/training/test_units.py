"""With `env.normalize`, the units of observations and rewards do not matter."""

import numpy as np
import pytest

from steeple.training.spreads import feature_scales, reward_spread, variances_behind

from helpers import INPUTS, quick, trained

GAUGE = f"{INPUTS / 'unit_envs.py'}:Gauge"
UNITS = [1e-12, 1e-6, 1, 1e6, 1e12]


def scale_of(values):
    """The factor for one feature that has had these values."""
    values = np.float32(values).astype(float)
    return feature_scales(values.mean(keepdims=True), values.var(keepdims=True))[0]


def test_ordinary_values_are_scaled_to_the_bit_as_in_sb3():
    mean = np.array([0, 0.5, 255, 0.3, 40])
    variance = np.array([0, 0, 0, 1e-5, 900])
    assert feature_scales(mean, variance).tolist() == (1 / np.sqrt(variance + 1e-8)).tolist()
    assert reward_spread(return_variance=4, mean_reward=1) == 2
    assert reward_spread(return_variance=0, mean_reward=0) == reward_spread(return_variance=0, mean_reward=5) == 1


@pytest.mark.parametrize("unit", UNITS)
def test_a_feature_that_moves_is_scaled_up_and_its_rounding_is_not(unit):
    assert scale_of([-unit, unit]) * unit == pytest.approx(1)
    assert scale_of([1e6 * unit, (1e6 + 2) * unit]) * unit == pytest.approx(1, rel=0.1)
    assert scale_of([0] * 9999 + [unit]) * unit == pytest.approx(100, rel=1e-3)

    constant = np.float32(3 * unit)
    last_digit = np.spacing(constant)
    assert scale_of([constant, constant + last_digit]) * last_digit < 0.01
    assert scale_of([constant, constant]) * unit >= 10, "its first move is seen"


def test_what_rounding_leaves_of_zero_is_not_scaled_up():
    assert scale_of([-2e-16, 1e-16, 0]) * 2e-16 < 1e-9
    assert reward_spread(return_variance=1e-32, mean_reward=1e-17) == 1


def test_a_stored_policy_gives_back_statistics_that_scale_as_it_did():
    mean = np.array([0, 0, 0, 0, 5, 1e-9, 1e9])
    scales = feature_scales(mean, np.array([1e-24, 1e-8 / 3, 2e-6, 1e24, 0, 0, 0])).astype(np.float32)
    np.testing.assert_allclose(feature_scales(mean, variances_behind(scales)), scales, rtol=1e-6)


def train_gauge(algorithm, **args):
    """Return the test score and the flat weights of a short training."""
    args["continuous"] = algorithm == "sac"
    steps = 3072 if algorithm == "ppo" else 1536
    run, score = trained(quick(GAUGE, algorithm, env__normalize=True, env__args=args, train__steps=steps))
    return score, run.policy.network.flatten(np, run.policy.weights)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "dqn", "sac"])
def test_tiny_and_huge_units_give_the_same_weights(algorithm):
    score, weights = train_gauge(algorithm)
    assert score > 9
    for unit in (2.0**-40, 2.0**40):
        _, other_weights = train_gauge(algorithm, unit=unit, reward_unit=unit)
        np.testing.assert_allclose(other_weights, weights, atol=1e-3)


@pytest.mark.slow
def test_rewards_far_from_zero_are_not_all_clipped_to_the_same_value():
    score, _ = train_gauge("ppo", wage=100, length=1)
    assert score == 101


@pytest.mark.slow
def test_a_huge_constant_in_the_rewards_stops_learning_unless_it_is_the_offset():
    def right_answers(offset):
        changes = {"env__args": {"wage": 1e9}, "env__normalize": True, "env__reward_offset": offset}
        _, score = trained(quick(f"{INPUTS / 'profile_envs.py'}:Plant", **changes))
        return score - 1e10

    assert right_answers(1e9) == 10
    assert right_answers(0) < 7
