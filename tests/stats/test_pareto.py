"""Pareto fronts and their hypervolume."""

import numpy as np
import pytest

from steeple.stats.pareto import hypervolume, pareto_front


def test_a_front_has_each_undominated_point_once():
    assert pareto_front([[1, 3], [2, 2], [1, 2], [2, 2], [3, 0], [0, 3]]) == [0, 1, 4]


def test_areas_worked_by_hand():
    assert hypervolume([[1, 3], [2, 2], [1, 1], [3, -1]], reference=[0, 0]) == 3 + 2
    assert hypervolume([[-1, 5]], reference=[0, 0]) == 0


def test_a_volume_is_the_share_of_space_that_the_points_dominate():
    rng = np.random.default_rng(0)
    points = rng.random((12, 3))
    is_dominated = (rng.random((100_000, 1, 3)) <= points).all(axis=2).any(axis=1)
    assert hypervolume(points, reference=[0, 0, 0]) == pytest.approx(is_dominated.mean(), abs=0.005)
