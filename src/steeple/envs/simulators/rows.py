"""Taking some copies' rows out of what a batched simulator returns, and joining the copies' values into a batch.

In a *batch* of observations, every array has a leading axis with a row for each copy of the environment.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from steeple.spaces.layout import Array, SpaceLeaf
from steeple.spaces.masks import flatten_action_masks, is_nested_mask, masks_by_leaf
from steeple.spaces.observations import SpaceMismatch


@dataclass(frozen=True, repr=False)
class SharedNumber:
    """Stands for a number in `info` that belongs to no one copy, so that it cannot be taken for an episode's metric."""

    value: float

    def __repr__(self) -> str:
        return f"{self.value} for the whole batch (and not an array with an entry for each copy)"


def select_observations(space: gym.Space[Any], batch: Any, rows: int | Array) -> Any:
    """Return a copy of one row of a batch of observations, or a smaller batch of several. `space` is one copy's.

    A part that is missing is left for the checks of the observation to report.
    """
    if isinstance(space, gym.spaces.Dict) and isinstance(batch, Mapping):
        return {key: select_observations(part, batch[key], rows) for key, part in space.items() if key in batch}
    if isinstance(space, gym.spaces.Tuple) and isinstance(batch, tuple | list):
        return tuple(select_observations(part, values, rows) for part, values in zip(space, batch, strict=False))
    if space.shape is None:  # Such as text.
        return np.fromiter(batch, object)[rows]

    values = np.asarray(batch)
    row_shape = values.shape[1:]
    is_lone_number = np.prod(row_shape) == np.prod(space.shape) == 1
    if not values.ndim or not (row_shape == space.shape or is_lone_number):
        raise SpaceMismatch(
            f"the observations have shape {values.shape}, but must have a row of shape {space.shape} for each copy"
        )
    return values[rows].copy()


def stack_observations(space: gym.Space[Any], observations: Sequence[Any]) -> Any:
    """Return single observations as a batch. Their types are kept, and are checked later with those of all others."""
    if isinstance(space, gym.spaces.Dict):
        return {key: stack_observations(part, [each[key] for each in observations]) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(map(stack_observations, space, zip(*observations, strict=True)))
    if space.shape is None:
        return np.fromiter(observations, object)
    if np.prod(space.shape) == 1:  # A lone number may come bare or in an array.
        return np.stack([np.reshape(each, space.shape) for each in observations])
    return np.stack(observations)


def select_info(info: Mapping[Any, Any], index: int, num_envs: int) -> dict[Any, Any]:
    """Return one copy's entries of an `info` in Gymnasium's batched form.

    That has an array under each key. If only some copies have a key, another such as `_key` flags those that do.
    """
    selected: dict[Any, Any] = {}
    for key, values in info.items():
        is_flag = isinstance(key, str) and key.startswith("_") and key[1:] in info
        has_key = info.get(f"_{key}")
        if is_flag or (has_key is not None and not has_key[index]):
            continue
        if isinstance(values, Mapping):
            selected[key] = select_info(values, index, num_envs)
        else:
            selected[key] = _select_value(values, index, num_envs)
    return selected


def whole_batch_numbers(info: Any, key: str, num_envs: int) -> Array | None:
    """Return the array under a key of a batched `info`, if that has a finite number for every copy."""
    if not (isinstance(info, Mapping) and key in info and np.all(info.get(f"_{key}", True))):
        return None
    values = np.asarray(info[key])
    is_plain = values.shape == (num_envs,) and values.dtype.kind in "biuf" and np.isfinite(values).all()
    return values if is_plain else None


def stack_masks(masks: Any, num_envs: int, action: SpaceLeaf) -> Array:
    """Return a batch's action masks as `[num_envs, flags]`. A copy that has given none gets zeros.

    They may be one array, a tuple of arrays for the elements of a `MultiDiscrete`, or a list with each copy's mask.
    For a `Dict` or a `Tuple` of actions, they may also be nested as those are.
    """
    if not isinstance(masks, list) and is_nested_mask(masks, action):
        by_leaf = masks_by_leaf(masks, action).items()
        return np.hstack(
            [
                np.ones((num_envs, leaf.mask_size)) if own is None else stack_masks(own, num_envs, leaf)
                for leaf, own in by_leaf
            ]
        )
    if isinstance(masks, tuple):
        return np.hstack([stack_masks(part, num_envs, action) for part in masks])
    if not isinstance(masks, list) and np.asarray(masks).dtype != object:
        flags = np.asarray(masks)
        if flags.shape[:1] != (num_envs,):
            raise SpaceMismatch(f"the action masks have shape {flags.shape}, but must have a row for each copy")
        return flags.reshape(num_envs, -1)

    given = {index: _flatten_mask(mask, action) for index, mask in enumerate(masks) if mask is not None}
    stacked = np.zeros((num_envs, max(map(len, given.values()), default=0)))
    for index, mask in given.items():
        stacked[index] = mask
    return stacked


def _flatten_mask(mask: Any, action: SpaceLeaf) -> Array:
    if is_nested_mask(mask, action):
        return flatten_action_masks(mask, action)
    return mask.ravel() if isinstance(mask, np.ndarray) and mask.dtype != object else np.hstack(mask)


def _select_value(values: Any, index: int, num_envs: int) -> Any:
    """Return a copy's entry if there is one for each, and otherwise what they all share."""
    if isinstance(values, list | tuple):
        return values[index] if len(values) == num_envs else values
    array = np.asarray(values)
    if array.shape[:1] == (num_envs,):
        return array[index]
    return SharedNumber(array.item()) if array.size == 1 and array.dtype.kind in "biuf" else values
