"""Checking action masks, which have a flag for each option of a Discrete or MultiDiscrete space: true if legal.

The mask of a `Dict` or `Tuple` space has the flags of all such parts. It is flat, or nested as an action is.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from steeple.spaces.composite import CompositeSpace
from steeple.spaces.layout import Array, SpaceLeaf, format_subscripts
from steeple.spaces.observations import SpaceMismatch


def parse_action_masks(masks: Any, action: SpaceLeaf, rows: int, *, may_be_empty: bool | Array = False) -> Array:
    """Return masks, in any form that a user may give them, as `[rows, options]` booleans. Raises `SpaceMismatch`.

    The mask of a `MultiDiscrete` may be one flat array, or one array for each element. An element with no legal option
    is an error, unless `may_be_empty`: it is then given all its options. That suits the end of an episode, where
    nobody acts. It may be one flag for each row.
    """
    counts = action.option_counts()
    flags = flatten_action_masks(masks, action, rows)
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


def flatten_action_masks(masks: Any, action: SpaceLeaf, rows: int = 1) -> Array:
    """Return the flags of these masks in one flat array, row after row. Their values are not checked."""
    if not is_nested_mask(masks, action):
        return _flatten(masks)

    columns = []
    for leaf, mask in masks_by_leaf(masks, action).items():
        shape = (rows, leaf.mask_size)
        flags = np.ones(shape) if mask is None else _flatten(mask)
        if flags.size != rows * leaf.mask_size:
            raise SpaceMismatch(
                f"the mask of action{format_subscripts(leaf.path)} must be {leaf.mask_size} flags of true or false, "
                f"not {mask!r:.200}"
            )
        columns.append(flags.reshape(shape))
    return np.hstack(columns).ravel()


def is_nested_mask(masks: Any, action: SpaceLeaf) -> bool:
    """Return whether masks are nested as the actions of a `Dict` or `Tuple` space are, and are not flat."""
    if not isinstance(action, CompositeSpace):
        return False
    if action.kind == "Dict":
        return isinstance(masks, Mapping)
    if not (isinstance(masks, tuple | list) and len(masks) == len(action.parts)):
        return False
    return any(mask is None for mask in masks) or (isinstance(masks, tuple) and not any(map(np.isscalar, masks)))


def masks_by_leaf(masks: Any, action: SpaceLeaf) -> dict[SpaceLeaf, Any]:
    """Return each categorical leaf's part of nested masks. A part that is None or is missing allows every option."""
    place = f"action{format_subscripts(action.path)}"
    if masks is None or (isinstance(masks, np.ndarray) and all(mask is None for mask in masks.flat)):
        return {leaf: None for leaf in action.leaves if leaf.is_categorical}
    if action.is_categorical:
        return {action: masks}
    if not isinstance(action, CompositeSpace):
        raise SpaceMismatch(f"{place} is a {action.kind}, which cannot be masked. Give None for it")

    keys = [part.path[-1] for part in action.parts]
    if (
        isinstance(masks, np.ndarray) and masks.dtype == object
    ):  # A vector environment has kept each copy's tuple whole.
        masks = {key: np.fromiter((_part_of(mask, key) for mask in masks), object) for key in keys}
    given = dict(enumerate(masks)) if isinstance(masks, tuple | list) else masks
    # Gymnasium's vector environments put a flag `_key` beside each key of `info`.
    if not (isinstance(given, Mapping) and given.keys() <= {*keys, *(f"_{key}" for key in keys)}):
        raise SpaceMismatch(f"the mask of {place} must have parts under {keys}, and is {masks!r:.200}")
    by_leaf: dict[SpaceLeaf, Any] = {}
    for key, part in zip(keys, action.parts, strict=True):
        by_leaf |= masks_by_leaf(given.get(key), part)
    return by_leaf


def _part_of(mask: Any, key: Any) -> Any:
    if isinstance(mask, Mapping):
        return mask.get(key)
    return None if mask is None else mask[key]


def _flatten(masks: Any) -> Array:
    """Return all the flags in one array, which is empty if they cannot be joined."""
    try:
        if isinstance(masks, tuple | list):
            return np.concatenate([np.ravel(part) for part in masks])
        return np.ravel(masks)
    except ValueError:
        return np.empty(0)
