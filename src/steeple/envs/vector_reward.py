"""Vector rewards, as MO-Gymnasium's environments give them. Each component becomes a metric, and their sum the reward.

An environment says that its reward is a vector by having a `reward_space`. Any other's vector is a fault.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

_COMPONENT_NAME = re.compile(r"reward_(0|[1-9]\d*)")


def component_names(size: int) -> list[str]:
    """Return the names of the metrics that a vector reward's components are read as."""
    return [f"reward_{index}" for index in range(size)]


def is_component_name(name: object) -> bool:
    """Return whether a name is one of those."""
    return isinstance(name, str) and bool(_COMPONENT_NAME.fullmatch(name))


def declared_reward_size(env: gym.Env[Any, Any]) -> int:
    """Return how many numbers an environment's `reward_space` has, or 1 if it has none."""
    if not env.has_wrapper_attr("reward_space"):
        return 1
    return math.prod(getattr(env.get_wrapper_attr("reward_space"), "shape", None) or ())


def is_vector(reward: Any) -> bool:
    """Return whether a reward is an array or a list of several values."""
    if isinstance(reward, np.ndarray):
        return reward.size > 1
    return isinstance(reward, list | tuple) and len(reward) > 1


def split_vector_reward(reward: Any, info: Any) -> tuple[float, dict[str, Any]]:
    """Return the sum of a vector reward, and `info` with each component. Raises `ValueError` unless it is numbers."""
    values = np.ravel(reward)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"the reward is {reward!r:.100}, but must be numbers")
    components = values.astype(float).tolist()
    named = dict(zip(component_names(len(components)), components, strict=True))
    return sum(components), {**(info if isinstance(info, Mapping) else {}), **named}
