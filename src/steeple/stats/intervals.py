"""An estimate with its bounds, and those of a rate."""

import math
import statistics
from dataclasses import dataclass

from steeple.errors import InputError


@dataclass(frozen=True)
class Interval:
    """An estimate from `n` independent values. One value gives no bounds."""

    value: float
    low: float | None
    high: float | None
    n: int


def wilson_interval(count: float, n: int, *, confidence: float = 0.95) -> Interval:
    """The rate of `count` in `n` independent trials, with Wilson's score interval. It stays within 0 and 1."""
    _check_rate(count, n, confidence)
    z, rate = statistics.NormalDist().inv_cdf((1 + confidence) / 2), count / n
    centre = (count + z**2 / 2) / (n + z**2)
    half = z * math.sqrt(count * (1 - rate) + z**2 / 4) / (n + z**2)
    return Interval(rate, 0.0 if count == 0 else centre - half, 1.0 if count == n else centre + half, n)


def exact_interval(count: int, n: int, *, confidence: float = 0.95) -> Interval:
    """The same with Clopper and Pearson's interval, which is wider and never covers less than it says."""
    _check_rate(count, n, confidence)
    from scipy.special import betaincinv

    tail = (1 - confidence) / 2
    low = float(betaincinv(count, n - count + 1, tail)) if count > 0 else 0.0
    high = float(betaincinv(count + 1, n - count, 1 - tail)) if count < n else 1.0
    return Interval(count / n, low, high, n)


def check_share(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise InputError(f"{name} is {value}, and must lie between 0 and 1. For 95%, write 0.95.")


def _check_rate(count: float, n: int, confidence: float) -> None:
    check_share("confidence", confidence)
    if n < 1 or not 0 <= count <= n:
        raise InputError(f"{count} in {n} is not a rate. Give at least one trial, and a count from 0 to their number.")
