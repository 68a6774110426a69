"""Estimators of returns and advantages."""

import numpy as np

from steeple.spaces.layout import Array


def gae(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    gamma: float,
    lam: float,
) -> Array:
    """Generalised advantage estimates (Schulman et al., arXiv:1506.02438).

    All arrays are `[T, N]`. `next_value[t]` is the value of what step `t` led to, before any reset.
    """
    # Only termination removes the future. A time limit merely stops us from seeing it.
    advantage = reward + np.where(terminated, 0, gamma * next_value) - value
    decay = np.where(terminated | truncated, 0, gamma * lam)
    for t in range(len(advantage) - 2, -1, -1):
        advantage[t] += decay[t] * advantage[t + 1]
    return np.asarray(advantage)
