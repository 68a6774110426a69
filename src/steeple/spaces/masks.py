"""Checking action masks, which have a flag for each option of a Discrete or MultiDiscrete space: true if legal."""

from typing import Any

import numpy as np

from steeple.spaces.layout import Array, SpaceLeaf
from steeple.spaces.observations import SpaceMismatch


def parse_action_masks(masks: Any, action: SpaceLeaf, rows: int, *, may_be_empty: bool | Array = False) -> Array:
    """Return masks, in any form that a user may give them, as `[rows, options]` booleans. Raises `SpaceMismatch`.

    The mask of a `MultiDiscrete` may be one flat array, or one array for each element. An element with no legal option
    is an error, unless `may_be_empty`: it is then given all its options. That suits the end of an episode, where
    nobody acts. It may be one flag for each row.
    """
    counts = action.category_counts()
    flags = _flatten(masks)
    is_legal = flags == 1
    if flags.size != rows * counts.sum() or not (is_legal | (flags == 0)).all():
        per_row = f" for each of {rows} observations" if rows > 1 else ""
        raise SpaceMismatch(
            f"the action mask must be {counts.sum()} flags of true or false{per_row}, not {masks!r:.200}"
        )

    is_legal = is_legal.reshape(rows, -1)
    has_legal_option = np.logical_or.reduceat(is_legal, np.cumsum(counts) - counts, axis=1)
    if has_legal_option.all():
        return np.asarray(is_legal)
    is_stuck = ~(has_legal_option.all(axis=1) | may_be_empty)
    if is_stuck.any():
        cause = "the action mask allows no action. End the episode there, or allow an action that waits"
        raise SpaceMismatch(cause, row=int(is_stuck.argmax()))
    return np.asarray(is_legal | ~np.repeat(has_legal_option, counts, axis=1))


def _flatten(masks: Any) -> Array:
    """Return all the flags in one array, which is empty if they cannot be joined."""
    try:
        if isinstance(masks, tuple | list):
            return np.concatenate([np.ravel(part) for part in masks])
        return np.ravel(masks)
    except ValueError:
        return np.empty(0)
