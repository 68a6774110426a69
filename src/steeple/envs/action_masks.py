"""Reading an environment's action mask, which says which actions are legal, from wherever the environment puts it."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from steeple.spaces.layout import Array, SpaceLeaf

MASK_KEY = "action_mask"


def read_action_mask(env: gym.Env[Any, Any], observation: Any, info: Any) -> Any:
    """Return the mask that goes with the latest observation and info, unchecked, or None if there is none.

    Three conventions are tried in turn: `info["action_mask"]` as in Gymnasium, `action_masks()` as in SB3-Contrib, and
    `observation["action_mask"]` as in PettingZoo and RLlib.
    """
    if isinstance(info, Mapping) and MASK_KEY in info:
        return info[MASK_KEY]
    if env.has_wrapper_attr("action_masks"):
        masks = env.get_wrapper_attr("action_masks")
        return masks() if callable(masks) else masks
    if isinstance(observation, Mapping):
        return observation.get(MASK_KEY)
    return None


def draw_legal_action(space: gym.Space[Any], leaf: SpaceLeaf, mask: Array) -> Array:
    """Draw an action that a flat mask allows, with the space's own generator. That of a Dict or a Tuple is flat."""
    element_masks = np.split(mask, np.cumsum(leaf.option_counts())[:-1])
    categories = np.array([space.np_random.choice(np.flatnonzero(flags)) for flags in element_masks])
    lowest, _ = leaf.bounds()
    action = np.empty(leaf.size, leaf.dtype) if leaf.is_categorical else leaf.unnest(space.sample())[0]
    action[: len(categories)] = categories + lowest[: len(categories)]
    return action.reshape(leaf.shape)
