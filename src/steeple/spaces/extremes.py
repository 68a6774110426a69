"""Observations and action masks at the edges of a space, for testing that a trained policy still acts legally there."""

import numpy as np

from steeple.spaces.layout import Array, SpaceLeaf
from steeple.spaces.observations import ObservationEncoder, flat_bounds, integer_elements

FAR_BOUND = 1e6
"""What stands in for a bound that is missing, or that lies further out than this."""


def extreme_rows(encoder: ObservationEncoder, count: int, rng: np.random.Generator) -> Array:
    """Return `count` extreme observations of the encoder's space, each flattened to one row of numbers.

    The first three have every element at its lowest, at its highest, and in the middle. The rest alternate between a
    random corner of the space, and the middle with a single element at one of its bounds.
    """
    declared_low, declared_high = flat_bounds(encoder.leaves)
    low = np.maximum(declared_low, np.minimum(declared_high, 0) - FAR_BOUND)
    high = np.minimum(declared_high, np.maximum(declared_low, 0) + FAR_BOUND)
    middle = np.where(integer_elements(encoder.leaves), (low + high) // 2, (low + high) / 2)

    first_rows = (low, high, middle)
    rows = encoder.empty_rows(count)
    shuffled_bounds = rng.permutation(2 * len(low))
    for index, row in enumerate(rows):
        if index < len(first_rows):
            row[:] = first_rows[index]
        elif index % 2:
            row[:] = np.where(rng.random(len(low)) < 0.5, low, high)
        else:
            element, is_high = divmod(shuffled_bounds[index // 2 % len(shuffled_bounds)], 2)
            row[:] = middle
            row[element] = high[element] if is_high else low[element]
    return rows


def extreme_masks(action: SpaceLeaf, count: int, rng: np.random.Generator) -> Array:
    """Return `[count, options]` action masks that leave at least one option of each element legal.

    The masks take turns: one allows a single option of each element, the next about half, and the next all.
    """
    counts = action.option_counts()
    allowed_share = np.arange(count) % 3 / 2
    masks = rng.random((count, counts.sum())) < allowed_share[:, None]

    first_flags = np.cumsum(counts) - counts
    always_allowed = first_flags + rng.integers(counts, size=(count, len(counts)))
    masks[np.arange(count)[:, None], always_allowed] = True
    return np.asarray(masks)
