"""`Dict` and `Tuple` actions: their flat form, their masks, and policies that take them."""

import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import norm

import steeple
from steeple.policy.file import serialize_policy
from steeple.spaces.actions import create_action_codec
from steeple.spaces.composite import action_space_from_json
from steeple.spaces.conversion import action_leaf
from steeple.spaces.masks import parse_action_masks
from steeple.spaces.observations import SpaceMismatch

from random_policies import NESTED_ACTIONS, VECTOR, random_policy

SPACE = action_leaf(NESTED_ACTIONS)
MEMBER = {
    "arm": (np.float32([[0.5, -1], [2, 0]]), 6),
    "count": np.int16(7),
    "grip": {"lamps": np.int8([1, 0, 1]), "picks": np.int64([2, 0])},
}


def test_a_flat_action_has_choices_then_switches_then_numbers():
    assert SPACE.unnest(MEMBER).tolist() == [[6, 2, 0, 1, 0, 1, 0.5, -1, 2, 0, 7]]


def test_every_member_comes_back_from_its_flat_form():
    NESTED_ACTIONS.seed(0)
    for _ in range(20):
        member = NESTED_ACTIONS.sample()
        restored = SPACE.nest(SPACE.unnest(member)[0])
        assert NESTED_ACTIONS.contains(restored)
        np.testing.assert_equal(restored, member)


def test_the_space_comes_back_from_json():
    assert action_space_from_json(SPACE.to_json()) == SPACE


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arm": (np.zeros((2, 2)), 8)}, r"8"),
        ({"arm": (np.zeros(3), 5)}, r"shape"),
        ({"arm": 5}, r"action\['arm'\] must be a tuple of 2 parts"),
        ({"leg": 1}, r"must be a dict with the keys"),
    ],
)
def test_an_action_from_outside_is_checked_in_every_part(change, message):
    codec = create_action_codec(SPACE, scale=True)
    codec.validate(MEMBER, None)
    with pytest.raises(ValueError, match=message):
        codec.validate(MEMBER | change, None)


@pytest.mark.parametrize(
    "mask",
    [
        [0, 1, 1, 1, 1, 1, 1, 1],
        {"arm": (None, [0, 1, 1])},
        {"arm": (None, np.int8([0, 1, 1])), "count": None, "grip": {"lamps": None, "picks": ([1, 1, 1], [1, 1])}},
    ],
)
def test_a_mask_may_be_flat_or_nested_and_leave_parts_out(mask):
    assert parse_action_masks(mask, SPACE, 1).tolist() == [[False] + [True] * 7]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ({"arm": ([1, 1], None)}, r"action\['arm'\]\[0\] is a Box, which cannot be masked"),
        ({"arm": (None, [1, 1])}, r"the mask of action\['arm'\]\[1\] must be 3 flags"),
        ({"arms": (None, [1, 1, 1])}, r"must have parts under"),
        ({"arm": (None, [0, 0, 0])}, r"allows no action"),
    ],
)
def test_a_wrong_mask_is_refused_with_its_place(mask, message):
    with pytest.raises(SpaceMismatch, match=message):
        parse_action_masks(mask, SPACE, 1)


def test_a_saved_policy_gives_members_and_obeys_its_mask(tmp_path):
    (tmp_path / "policy.safetensors").write_bytes(serialize_policy(random_policy(VECTOR, NESTED_ACTIONS, masked=True)))
    policy = steeple.load_policy("policy.safetensors")
    mask = {"arm": (None, [0, 0, 1])}
    for deterministic in (True, False):
        action, _ = policy.predict(np.ones(4), action_masks=mask, deterministic=deterministic)
        assert NESTED_ACTIONS.contains(action)
        assert action["arm"][1] == 7

    actions, _ = policy.predict(np.ones((5, 4)), action_masks=np.ones((5, 8)))
    assert actions["arm"][0].shape == (5, 2, 2)
    assert actions["grip"]["picks"].shape == (5, 2)


def test_the_likelihood_is_the_product_of_the_parts():
    policy = random_policy(VECTOR, spaces.Tuple((spaces.Box(0, 10, (1,)), spaces.Discrete(3))))
    observation = np.float32([0.1, 0, 0.2, 0])
    (mean, _), _ = policy.predict(observation)
    deviation = 5 * np.exp(policy.weights["log_std"][0])  # Half the range is the raw action's unit.
    expected = np.log(policy.probabilities(observation)[2]) + norm.logpdf(4, mean[0], deviation)
    assert policy.log_prob(observation, ([4.0], 2)) == pytest.approx(expected, abs=1e-4)
