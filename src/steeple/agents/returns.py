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
    error = reward + np.where(terminated, 0, gamma * next_value) - value
    return _carry_back(error, np.where(terminated | truncated, 0, gamma * lam))


def vtrace(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    ratio: Array,
    gamma: float,
    lam: float,
    clip_rho: float,
    clip_c: float,
) -> tuple[Array, Array]:
    """V-trace's value targets and policy-gradient advantages (Espeholt et al., arXiv:1802.01561, section 4).

    Arrays are as in `gae`. `ratio` is each action's probability now over its probability when it was taken.
    """
    rho = np.minimum(ratio, clip_rho)
    error = reward + np.where(terminated, 0, gamma * next_value) - value
    onward = np.where(terminated | truncated, 0, gamma)
    correction = _carry_back(rho * error, onward * lam * np.minimum(ratio, clip_c))
    later = np.vstack([correction[1:], np.zeros_like(correction[:1])])
    return value + correction, rho * (error + onward * later)


def _carry_back(terms: Array, decay: Array) -> Array:
    """Add to each term, in place, its decay times the sum that follows it."""
    for t in range(len(terms) - 2, -1, -1):
        terms[t] += decay[t] * terms[t + 1]
    return terms
