"""Describing one sample of independent values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from steeple.errors import InputError
from steeple.stats.intervals import Interval
from steeple.stats.strata import Strata, as_sample


@dataclass(frozen=True)
class Summary:
    mean: Interval
    sd: float | None
    """With n - 1 in the denominator. One value has none."""
    se: float | None
    median: float
    iqr: float
    quantile: float
    """Where the worst tail begins."""
    cvar: float
    """The mean of that tail."""


def summarize(values: ArrayLike, confidence: float = 0.95, share: float = 0.1, *, upper: bool = False) -> Summary:
    """Centre, spread and worst tail: the lowest `share` of the sample or, for a cost, the `upper` one."""
    x = as_sample(values)
    worst = -cvar(-x, share) if upper else cvar(x, share)
    mean = Strata([x]).estimate()
    sd, se = (mean.se * len(x) ** 0.5, mean.se) if len(x) > 1 else (None, None)
    tail, first, median, third = np.quantile(x, [1 - share if upper else share, 0.25, 0.5, 0.75]).tolist()
    return Summary(mean.interval(confidence), sd, se, median, third - first, tail, worst)


def cvar(values: ArrayLike, share: float = 0.1) -> float:
    """The mean of the lowest `share` of the values. One that the boundary cuts counts in part."""
    if not 0 < share <= 1:
        raise InputError(f"share is {share}, and must be above 0 and at most 1. For the worst tenth, write 0.1.")
    ordered = np.sort(as_sample(values))
    weights = np.clip(share * len(ordered) - np.arange(len(ordered)), 0, 1)
    return float(ordered @ weights / weights.sum())
