"""Numbers, intervals and lists in a sentence."""

from collections.abc import Iterable

from steeple.stats import Interval
from steeple.tabular import shown


def number(value: float, signed: bool = False) -> str:
    return "+" * (signed and value > 0) + shown(float(value))


def bounds(interval: Interval, signed: bool = False) -> str:
    if interval.low is None or interval.high is None:
        return "one seed, so no interval"
    return f"{number(interval.low, signed)} to {number(interval.high, signed)}"


def percent(share: float) -> str:
    return f"{share * 100:.4g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Iterable[object], most: int = 5) -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    names = list(map(str, items))
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
