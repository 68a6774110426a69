"""Judging a figure by its confidence bound, and not by its mean."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from steeple.spec.goals import Bound
from steeple.stats import exact_interval, mean_interval
from steeple.stats.strata import Floats

_FEWEST = 10
"""Episodes from which a t bound is believed."""
DISPROOF = 0.999
"""The confidence that it takes to fail a running stage, which is looked at again and again."""
FEW_TIMEOUTS = Bound("<=", 0.01)
Status = Literal["passed", "failed", "unproven", "waived", "overridden"]


@dataclass(frozen=True)
class Check:
    """The outcome of one gate, or of one condition of a stage."""

    name: str
    status: Status
    evidence: str
    value: float | None = None
    bound: float | None = None
    """The confidence bound that was judged."""
    n: int = 0

    @property
    def sentence(self) -> str:
        return f"{self.name}: {self.evidence}."

    @property
    def stops(self) -> bool:
        return self.status in ("failed", "unproven")


class Estimate(NamedTuple):
    """A mean, with a one-sided bound on each side."""

    value: float
    low: float
    high: float
    n: int

    def minus(self, other: "Estimate") -> "Estimate":
        """Of independent ones, from their own bounds (Zou and Donner, 2008), so rare events stay uncertain."""
        gap = self.value - other.value
        down = math.hypot(self.value - self.low, other.high - other.value)
        up = math.hypot(self.high - self.value, other.value - other.low)
        return Estimate(gap, gap - down, gap + up, min(self.n, other.n))

    def sides(self, bound: Bound) -> tuple[float, float]:
        """The one that has to meet `bound` to prove it, and the one that has to miss it to disprove it."""
        return (self.high, self.low) if "<" in bound.relation else (self.low, self.high)


def estimate(
    values: Sequence[float],
    confidence: float,
    *,
    signed: bool = False,
    spread: float = 0.0,
    possible: Sequence[float] = (),
) -> Estimate:
    """From one value an episode. Unless they are `signed`, as differences are, zeros and ones are taken for a rate.

    `spread` is a standard deviation that they are known to have, and `possible` are values that they are known to
    take, even if these few do not show it.
    """
    x = np.asarray(values, float)
    if signed or not ((x == 0) | (x == 1)).all():
        return _of_any_size(x, confidence, signed, spread)
    rate = exact_interval(int(x.sum()), len(x), confidence=2 * confidence - 1)
    low, high = rate.low or 0.0, rate.high or 0.0
    if min(possible, default=0) < 0:
        low = _of_any_size(x, confidence, signed, spread).low
    if max(possible, default=1) > 1:
        high = _of_any_size(x, confidence, signed, spread).high
    return Estimate(rate.value, low, high, len(x))


def _of_any_size(x: Floats, confidence: float, signed: bool, spread: float) -> Estimate:
    n, both = len(x), 2 * confidence - 1
    if n < _FEWEST:
        return Estimate(float(x.mean()), -math.inf, math.inf, n)
    plain = mean_interval(x, confidence=both)
    half = max((plain.high or 0) - plain.value, NormalDist().inv_cdf(confidence) * spread / math.sqrt(n))
    low, high = plain.value - half, plain.value + half
    for edge, way in ((float(x.min()), 1), (float(x.max()), -1)):
        # A t bound makes too little of a figure that seldom leaves its floor or its ceiling, or has not yet.
        if (away := x != edge).mean() <= 0.5 and (away.any() or not signed):
            often = exact_interval(int(away.sum()), n, confidence=both)
            usual = float(np.abs(x[away] - edge).mean()) if away.any() else max(abs(edge), 1)
            reach = [edge + way * usual * (share or 0) for share in (often.low, often.high)]
            low, high = min(low, *reach), max(high, *reach)
    return Estimate(plain.value, low, high, n)


def clean_episodes_needed(limit: float, confidence: float) -> int:
    """To show that a rate is under `limit`: 299 for 1% at 95%."""
    return math.floor(math.log(1 - confidence) / math.log1p(-limit)) + 1


def no_worse_by(margin: float) -> Bound:
    """On a gain over the champion. It is rounded as it will be shown."""
    return Bound(">=", float(f"{0 - margin:.4g}"))


def prove(name: str, values: Sequence[float], bound: Bound, confidence: float, possible: Sequence[float] = ()) -> Check:
    """It passes only if the confidence bound meets `bound`, and has failed if even the mean does not."""
    if not len(values):
        return Check(name, "unproven", f"must be {bound}, and no episode has reported it")
    found = estimate(values, confidence, possible=[*possible, bound.limit])
    return judge(name, found, bound, confidence, _advice(values, found, bound, confidence))


def judge(name: str, found: Estimate, bound: Bound, confidence: float, advice: str = "") -> Check:
    side, _ = found.sides(bound)
    status: Status = "failed" if bound.excess(found.value) else "unproven" if bound.excess(side) else "passed"
    reach = f"at {'most' if '<' in bound.relation else 'least'} {side:.4g} with {100 * confidence:.6g}% confidence"
    told = f"{found.value:.4g} in {found.n:,} episodes, " + (reach if math.isfinite(side) else "too few for a bound")
    told += f"; must be {bound}" + f". {advice}" * bool(advice and status == "unproven")
    return Check(name, status, told, found.value, side if math.isfinite(side) else None, found.n)


def disproof(name: str, found: Estimate, bound: Bound) -> Check | None:
    """A failure, if an estimate at `DISPROOF` leaves no room for `bound`."""
    if not bound.excess(side := found.sides(bound)[1]):
        return None
    reach = f"at {'least' if '<' in bound.relation else 'most'} {side:.4g} with {DISPROOF:.1%} confidence"
    told = f"{found.value:.4g} in {found.n:,} episodes, {reach}; must be {bound}"
    return Check(name, "failed", told, found.value, side, found.n)


def _advice(values: Sequence[float], found: Estimate, bound: Bound, confidence: float) -> str:
    if not set(values) <= {0, 1} or not 0 <= bound.limit <= 1:
        return "More episodes would narrow the bound"
    rate, limit = (found.value, bound.limit) if "<" in bound.relation else (1 - found.value, 1 - bound.limit)
    if not 0 < limit < 1:
        return "No number of episodes can show that. Allow some small rate"
    needed = clean_episodes_needed(limit, confidence)
    if not rate:
        return f"That takes {needed:,} clean episodes"
    both = 2 * confidence - 1
    while needed < 10**7 and (exact_interval(math.ceil(rate * needed), needed, confidence=both).high or 0) >= limit:
        needed += needed // 10 + 1
    return f"At this rate that takes about {float(f'{needed:.2g}'):,.0f} episodes" if needed < 10**7 else ""
