"""Formatting numbers, intervals, lists and paths for people to read."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol


class IntervalLike(Protocol):
    """A value with its confidence bounds and its sample size, such as a `steeple.stats.Interval`."""

    @property
    def value(self) -> float:
        """The estimate itself."""

    @property
    def low(self) -> float | None:
        """The lower bound, if there is one."""

    @property
    def high(self) -> float | None:
        """The upper bound, if there is one."""

    @property
    def n(self) -> int:
        """The number of samples."""


def format_number(value: float, signed: bool = False) -> str:
    """A number with about four significant digits. With `signed`, a positive one gets a plus sign."""
    sign = "+" if signed and value > 0 else ""
    value = value + 0.0  # This turns -0.0 into 0.0.
    if 9_999 <= abs(value) < 1e12:  # Four digits would need an exponent here, and the whole number reads better.
        return f"{sign}{value:,.0f}"
    return f"{sign}{value:.4g}"


def format_percent(share: float) -> str:
    """A share as a percentage, so that 0.025 gives "2.5%"."""
    return f"{share * 100:.4g}%"


def format_duration(seconds: float) -> str:
    """A length of time in seconds, minutes or hours, whichever suits it."""
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.2g} min"
    return f"{seconds / 3600:.1f} h"


def format_bounds(interval: IntervalLike, signed: bool = False) -> str:
    """The bounds of an interval over seeds, as in "1.2 to 3.4", or the reason why it has none."""
    if interval.low is None or interval.high is None:
        return "one seed, so no interval" if interval.n == 1 else "the same for every seed, so no interval"
    return f"{format_number(interval.low, signed)} to {format_number(interval.high, signed)}"


def format_interval(interval: IntervalLike | None, unit: str = "seed", signed: bool = False) -> str:
    """An estimate in full, as in "2.3 (95% interval 1.2 to 3.4, 5 seeds)". `unit` is what its samples are."""
    if interval is None:
        return "no score"
    value = format_number(interval.value, signed)
    if interval.low is None and interval.n > 1:
        return f"{value} (the same for all {interval.n} {unit}s, so no interval)"
    if interval.low is None:
        return f"{value} (one {unit}, so no interval)"
    return f"{value} (95% interval {format_bounds(interval, signed)}, {interval.n} {unit}s)"


def format_setting(value: Any) -> str:
    """A setting's value, as the experiment file spells it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_count(count: int, noun: str) -> str:
    """A count with its noun, as in "1 seed" or "1,000 seeds"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def join_words(items: Iterable[object], conjunction: str = "and") -> str:
    """A list as a sentence has it, as in "a, b and c"."""
    names = [str(item) for item in items]
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}"


def join_first_words(items: Iterable[object], most: int = 5) -> str:
    """A list as a sentence has it, shortened to `most` entries, as in "a, b and 7 more"."""
    names = list(items)
    if len(names) <= most:
        return join_words(names)
    shown = names[: most - 1]
    return join_words([*shown, f"{len(names) - len(shown):,} more"])


def format_path(path: Path | None) -> str:
    """A path relative to the working directory if it lies within that, and otherwise in full. None gives "None"."""
    return str(path).removeprefix(f"{Path.cwd()}{os.sep}")


def format_warnings(warnings: Iterable[str]) -> str:
    """One line for each warning, starting with "Warning:"."""
    return "\n".join(f"Warning: {warning}" for warning in warnings)


def join_paragraphs(*parts: str) -> str:
    """Join the parts that are not empty, with a blank line between them."""
    return "\n\n".join(part for part in parts if part)
