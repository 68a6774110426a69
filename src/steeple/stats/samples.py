"""Describing one sample of independent values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from steeple.errors import InputError
from steeple.stats.intervals import Interval, check_share, mean_interval

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Summary:
    mean: Interval
    sd: float | None
    """With n - 1 in the denominator. One value has none."""
    se: float | None
    median: float
    iqr: float
    lower_quantile: float
    cvar: float


def summarize(values: ArrayLike, confidence: float = 0.95, share: float = 0.1) -> Summary:
    """Centre, spread and lower tail. `share` says how much of the sample that tail is."""
    check_share("confidence", confidence)
    x, worst = as_sample(values), cvar(values, share)
    sd = float(x.std(ddof=1)) if len(x) > 1 else None
    tail, first, median, third = np.quantile(x, [share, 0.25, 0.5, 0.75]).tolist()
    se = None if sd is None else sd / len(x) ** 0.5
    return Summary(mean_interval(x.tolist(), confidence), sd, se, median, third - first, tail, worst)


def cvar(values: ArrayLike, share: float = 0.1) -> float:
    """The mean of the lowest `share` of the values. One that the boundary cuts counts in part."""
    if not 0 < share <= 1:
        raise InputError(f"share is {share}, and must be above 0 and at most 1. For the worst tenth, write 0.1.")
    ordered = np.sort(as_sample(values))
    weights = np.clip(share * len(ordered) - np.arange(len(ordered)), 0, 1)
    return float(np.average(ordered, weights=weights))


def as_sample(values: ArrayLike) -> Floats:
    x = np.asarray(values, dtype=np.float64)
    if x.ndim != 1 or not x.size:
        raise InputError(f"The values have shape {x.shape}. Give a flat list with at least one, and one for each seed.")
    if not np.isfinite(x).all():
        raise InputError(
            f"{np.sum(~np.isfinite(x))} of {len(x)} values are not finite. "
            "Give failed seeds a score, or take them out and report how many there were."
        )
    return x
