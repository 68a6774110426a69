"""Random actions, and the search for the best constant one, with a formula in place of episodes."""

import numpy as np
import pytest
from gymnasium import spaces

from steeple.evaluation.references.constant_search import SearchBudget, SearchStopped, search_best_constant
from steeple.spaces.conversion import action_leaf
from steeple.training.episodes.action_domain import ActionDomain

LARGEST = np.finfo(np.float32).max


@pytest.mark.parametrize(
    ("space", "best", "tolerance"),
    [
        (spaces.Discrete(6, start=-2), [3], 0),
        (spaces.Discrete(1000), [173], 0),
        (spaces.MultiDiscrete([4, 4, 4, 4]), [3, 0, 2, 1], 0),
        (spaces.MultiBinary(10), [1, 0, 0, 1, 1, 0, 1, 0, 0, 1], 0),
        (spaces.Box(0, 1000, (1,)), [180], 1),
        (spaces.Box(0, 1e-3, (1,)), [1.8e-4], 1e-6),
        (spaces.Box(-1e6, 1e6, (1,)), [1.4], 0.05),
        (spaces.Box(-np.inf, np.inf, (1,)), [-4200], 20),
        (spaces.Box(-1, 1, (2,)), [0.6, -0.3], 0.06),
    ],
    ids=str,
)
def test_the_best_constant_is_found_for_the_price_of_two_tests(space, best, tolerance):
    played = {}

    def rank(point, episodes):
        assert space.contains(actions.to_action(point))
        played[point.tobytes()] = max(episodes, played.get(point.tobytes(), 0))
        return 0, -np.abs(point - best).sum()

    actions = ActionDomain(action_leaf(space))
    found = search_best_constant(actions, rank, SearchBudget(episodes=60, episodes_each=30), hint=None)
    assert found == pytest.approx(best, abs=tolerance)
    assert sum(played.values()) <= 60


def test_further_episodes_overturn_a_lucky_start_and_a_stop_keeps_the_best_so_far():
    actions = ActionDomain(action_leaf(spaces.Discrete(4)))

    def rank(point, episodes):
        luck = 10 / episodes if point[0] == 2 else 0
        return 0, point[0] + luck

    assert search_best_constant(actions, rank, SearchBudget(60, 30), hint=None) == [3]

    def rank_until_stopped(point, episodes):
        if point[0] == 3:
            raise SearchStopped
        return 0, -abs(point[0] - 1)

    assert search_best_constant(actions, rank_until_stopped, SearchBudget(60, 30), hint=None) == [1]


def test_random_actions_are_uniform_legal_and_small_where_there_is_no_bound():
    rng = np.random.default_rng(0)

    def draws(space, mask=None):
        actions = ActionDomain(action_leaf(space))
        return np.array([actions.draw(rng, mask) for _ in range(900)])

    assert np.bincount(draws(spaces.Box(0, 2, (1,), np.int32)).astype(int).ravel()) == pytest.approx([300] * 3, abs=50)
    masked = draws(spaces.MultiDiscrete([3, 2], start=[5, 0]), np.array([1, 0, 1, 0, 1]))
    assert set(map(tuple, masked.tolist())) == {(5, 1), (7, 1)}

    low = np.array([-LARGEST, 5, -np.inf], np.float32)
    unbounded = draws(spaces.Box(low, np.array([LARGEST, np.inf, -5], np.float32)))
    assert unbounded.mean(axis=0) == pytest.approx([0, 6, -6], abs=0.15)
