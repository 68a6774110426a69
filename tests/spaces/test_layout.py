"""Which differences between two environments' spaces a policy can live with."""

import numpy as np
import pytest
from gymnasium import spaces

from steeple.spaces.conversion import action_leaf, observation_leaves
from steeple.spaces.env_spaces import EnvSpaces

TWO_ACTIONS = spaces.Discrete(2)


def spaces_of(observation_space, action_space=TWO_ACTIONS):
    leaves, _ = observation_leaves(observation_space)
    return EnvSpaces(leaves, action_leaf(action_space))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (spaces.Box(0, 1, (2,)), spaces.Box(-5, 5, (2,), np.float64)),
        (spaces.MultiDiscrete([2, 5]), spaces.MultiDiscrete([2, 5], np.int32)),
    ],
)
def test_an_observations_dtype_and_a_boxs_bounds_may_differ(first, second):
    assert spaces_of(first).is_compatible_with(spaces_of(second))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (spaces.Box(0, 1, (2,)), spaces.Box(0, 1, (3,))),
        (spaces.Dict(a=spaces.Box(0, 1)), spaces.Dict(b=spaces.Box(0, 1))),
        (spaces.Discrete(3), spaces.Discrete(3, start=1)),
        (spaces.MultiDiscrete([2, 5]), spaces.MultiDiscrete([5, 2])),
        (spaces.MultiDiscrete([2, 5]), spaces.MultiDiscrete([5, 5])),
    ],
)
def test_observations_that_are_encoded_differently_are_incompatible(first, second):
    assert not spaces_of(first).is_compatible_with(spaces_of(second))


def test_the_description_gives_each_elements_bound_if_they_differ():
    described = spaces_of(spaces.Dict(a=spaces.Box(0, 1, (2,)), b=spaces.MultiDiscrete([2, 5])))
    assert str(described) == (
        "observations ['a'] Box of shape (2,), ['b']: MultiDiscrete of shape (2,) from 0 to [1, 4] "
        "and actions Discrete from 0 to 1"
    )


def test_the_bounds_of_the_actions_must_be_the_same():
    narrow = spaces_of(spaces.Discrete(3), spaces.Box(0, 1))
    wide = spaces_of(spaces.Discrete(3), spaces.Box(0, 2))
    assert narrow.has_same_inputs_as(wide)
    assert not narrow.is_compatible_with(wide)


def test_actions_mean_the_same_in_another_dtype_but_not_with_their_bounds_swapped():
    def with_actions(high, dtype):
        return spaces_of(spaces.Discrete(3), spaces.Box(np.zeros(2, dtype), np.array(high, dtype), dtype=dtype))

    actions = with_actions([0.1, 5], np.float32)
    assert actions.has_same_meaning_as(with_actions([0.1, 5], np.float64))
    assert not actions.has_same_meaning_as(with_actions([5, 0.1], np.float32))
