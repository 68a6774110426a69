"""Two-sided tests of whether two methods differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from steeple.errors import InputError
from steeple.stats.intervals import Interval, paired_difference
from steeple.stats.samples import as_sample


@dataclass(frozen=True)
class Significance:
    difference: Interval
    p_value: float


def paired_test(first: ArrayLike, second: ArrayLike, confidence: float = 0.95) -> Significance:
    """Student's t test of `first[i] - second[i]`."""
    from scipy.special import stdtr

    a, b = as_sample(first), as_sample(second)
    if len(a) != len(b):
        raise InputError(f"{len(a)} values cannot be paired with {len(b)}. Use welch_test.")
    difference = paired_difference(a.tolist(), b.tolist(), confidence)
    if len(a) < 2:
        return Significance(difference, 1.0)
    se = float((a - b).std(ddof=1)) / math.sqrt(len(a))
    if se == 0:
        return Significance(difference, 2.0 ** (1 - len(a)) if difference.value else 1.0)
    return Significance(difference, float(2 * stdtr(len(a) - 1, -abs(difference.value) / se)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the same order. The chance of any false claim among them is that of one test."""
    p = np.asarray(p_values, dtype=np.float64)
    order, adjusted = np.argsort(p), np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return [min(float(each), 1.0) for each in adjusted]
