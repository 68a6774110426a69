"""Student's t intervals."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    """An estimate from `n` independent values. One value gives no bounds."""

    value: float
    low: float | None
    high: float | None
    n: int


def mean_interval(values: Sequence[float], confidence: float = 0.95) -> Interval:
    """The mean of independent values with its two-sided t interval."""
    n, mean = len(values), statistics.fmean(values)
    if n == 1:
        return Interval(mean, None, None, 1)
    from scipy.special import stdtrit  # A third of a second, which a single run need not wait for.

    half = float(stdtrit(n - 1, (1 + confidence) / 2)) * statistics.stdev(map(float, values)) / n**0.5
    return Interval(mean, mean - half, mean + half, n)


def paired_difference(first: Sequence[float], second: Sequence[float], confidence: float = 0.95) -> Interval:
    """The mean of `first[i] - second[i]` with its t interval."""
    return mean_interval([a - b for a, b in zip(first, second, strict=True)], confidence)
