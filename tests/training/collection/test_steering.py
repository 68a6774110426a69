"""Dividing an episode's metric among its steps."""

import numpy as np
import pytest

from steeple.envs.metrics import InfoMetric
from steeple.training.collection.steering import ShareMeter

VALUES = np.array([1.0, np.nan, 4, 2, 0, 0, 3])[:, None]
HAS_ENDED = np.array([False, False, False, True, False, False, True])[:, None]


def measure(per_episode, *parts):
    meter = ShareMeter(InfoMetric("cost", "cost", per_episode), num_envs=1)
    measured = [meter.measure(VALUES[part], HAS_ENDED[part]) for part in parts or [slice(None)]]
    shares, totals = (np.concatenate(arrays)[:, 0] for arrays in zip(*measured, strict=True))
    return shares, totals[HAS_ENDED[:, 0]]


@pytest.mark.parametrize(
    ("per_episode", "expected"),
    [("sum", [7, 3]), ("mean", [7 / 3, 1]), ("max", [4, 3]), ("last", [2, 3]), ("any", [1, 1])],
)
def test_an_episode_has_the_value_that_scoring_gives_it_wherever_rollouts_end(per_episode, expected):
    assert measure(per_episode)[1] == pytest.approx(expected)
    assert measure(per_episode, slice(2), slice(2, 5), slice(5, None))[1] == pytest.approx(expected)


def test_the_blame_goes_to_the_step_that_made_the_metric_worse():
    assert measure("sum")[0].tolist() == [1, 0, 4, 2, 0, 0, 3]
    assert measure("any")[0].tolist() == [1, 0, 0, 0, 0, 0, 1]
    assert measure("max")[0][1:4].tolist() == [0, 3, 0]
    assert measure("last")[0][1:4].tolist() == [0, 3, -2]


def test_a_step_below_the_usual_value_lowers_a_mean():
    shares, _ = measure("mean")
    assert np.sign(shares).tolist() == [-1, 0, 1, 1, -1, -1, 1]  # The values average 5 / 3.
