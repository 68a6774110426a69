"""Pareto fronts. Points are rows with one value for each objective, and higher is better in every column."""

import numpy as np
from numpy.typing import ArrayLike


def pareto_front(points: ArrayLike) -> list[int]:
    """Return the rows that no other is at least as good as in every objective. Of equal rows, the first counts."""
    values = np.asarray(points, float)
    is_no_worse = (values[:, None] >= values[None]).all(axis=2)  # [i, j]: row i is at least as good as row j.
    is_equal = is_no_worse & is_no_worse.T
    is_beaten = (is_no_worse & ~is_equal) | np.triu(is_equal, k=1)
    return [int(row) for row in np.flatnonzero(~is_beaten.any(axis=0))]


def hypervolume(points: ArrayLike, reference: ArrayLike) -> float:
    """Return the volume between a poor `reference` point and the points (Zitzler and Thiele, 1999)."""
    corner = np.asarray(reference, float)
    extents = np.asarray(points, float).reshape(-1, len(corner)) - corner
    extents = extents[(extents > 0).all(axis=1)]
    if not len(extents):
        return 0.0
    if len(corner) == 1:
        return float(extents.max())

    # Cut across the last objective: each slab has the area of the points that reach through it.
    extents = extents[np.argsort(-extents[:, -1])]
    thicknesses = extents[:, -1] - np.append(extents[1:, -1], 0)
    origin = np.zeros(len(corner) - 1)
    return float(sum(size * hypervolume(extents[: row + 1, :-1], origin) for row, size in enumerate(thicknesses)))
