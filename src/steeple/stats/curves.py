"""Learning curves of unequal length and spacing, on one grid of steps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from steeple.errors import InputError
from steeple.stats.intervals import check_share
from steeple.stats.strata import Floats, t_factor


@dataclass(frozen=True)
class Band:
    """The mean curve with its t interval, at those steps of the grid that any run reaches."""

    steps: list[float]
    mean: list[float]
    low: list[float | None]
    high: list[float | None]
    n: list[int]
    """The runs behind each point."""


def step_grid(steps: Iterable[ArrayLike], points: int = 250) -> Floats:
    """Every step at which any run was scored or, if there are more than `points`, an even choice of them."""
    known = np.unique(np.concatenate([np.asarray(each, dtype=np.float64) for each in steps]))
    if len(known) <= points:
        return known
    return np.asarray(known[np.unique(np.searchsorted(known, np.linspace(known[0], known[-1], points)))])


def _on_grid(curves: Sequence[tuple[ArrayLike, ArrayLike]], grid: ArrayLike) -> Floats:
    """[runs, grid] from each run's rising steps and its scores: straight lines between them, and NaN outside."""
    at = np.asarray(grid, dtype=np.float64)
    rows = np.empty((len(curves), len(at)))
    for row, curve in zip(rows, curves, strict=True):
        steps, scores = np.asarray(curve[0], dtype=np.float64), np.asarray(curve[1], dtype=np.float64)
        if not len(steps) or steps.shape != scores.shape or (steps[1:] < steps[:-1]).any():
            raise InputError("A curve needs one score for each step, and its steps in rising order.")
        row[:] = np.interp(at, steps, scores, left=np.nan, right=np.nan)
    return rows


def curve_band(
    curves: Sequence[tuple[ArrayLike, ArrayLike]], *, grid: ArrayLike | None = None, confidence: float = 0.95
) -> Band:
    """Of one method's runs, each as its steps and scores. No run counts before its first score or after its last."""
    check_share("confidence", confidence)
    if not len(curves):
        raise InputError("There is no curve. Give the steps and the scores of each run.")
    at = step_grid(steps for steps, _ in curves) if grid is None else np.asarray(grid, dtype=np.float64)
    rows = _on_grid(curves, at)
    reached = np.isfinite(rows).any(axis=0)
    rows = rows[:, reached]
    n, mean = np.isfinite(rows).sum(axis=0), np.nanmean(rows, axis=0)
    df = np.maximum(n - 1, 1)
    half = (t_factor(df, confidence) if len(curves) > 1 else 0) * np.sqrt(
        np.nansum(np.square(rows - mean), axis=0) / df / n
    )
    low, high = (np.where(n > 1, bound, np.array(None)).tolist() for bound in (mean - half, mean + half))
    return Band(at[reached].tolist(), mean.tolist(), low, high, n.tolist())
