"""The *action range*: the part of a `Box` of actions that a network's outputs from -1 to 1 are spread over.

It is for a space whose own bounds are missing, or are far wider than the actions that are of any use.
"""

import numpy as np

from steeple.errors import InputError
from steeple.spaces.composite import CompositeSpace
from steeple.spaces.layout import Array, SpaceLeaf

RangeEnd = float | tuple[float, ...]
"""One number for all elements of the action, or a number for each."""
ActionRange = tuple[RangeEnd, RangeEnd]
"""The low end and the high end."""


def action_range_ends(action_range: ActionRange, leaf: SpaceLeaf) -> tuple[Array, Array]:
    """Return the low and the high end of the range for each continuous element of an action, as two arrays.

    Raises `InputError` if the range does not suit the space. Its cause has no subject, so that a setting's name can go
    in front.
    """
    if not leaf.continuous:
        raise InputError(
            f"needs continuous actions, and these are {leaf.kind}.", kind="unsupported_actions", advice="Remove it."
        )
    low, high = (_for_each_element(end, leaf.continuous) for end in action_range)
    if isinstance(leaf, CompositeSpace):
        for box, own_range in split_action_range(action_range, leaf).items():
            action_range_ends(own_range, box)
        return low, high
    lowest, highest = np.array(leaf.bounds(), float)

    is_fixed = lowest == highest  # The space leaves such an element no choice, so its range cannot have any width.
    is_empty = (low >= high) & ~is_fixed
    if is_empty.any():
        raise InputError(
            f"{_describe_element(leaf, int(is_empty.argmax()), low, high)}, but its low end must be below its "
            "high end.",
            kind="empty_action_range",
            advice="Write [low, high], or [[the lows], [the highs]] for a range for each element.",
        )

    is_outside = ~(_lies_within(low, leaf) & _lies_within(high, leaf))
    if is_outside.any():
        index = int(is_outside.argmax())
        raise InputError(
            f"{_describe_element(leaf, index, low, high)}, but the action space allows only {leaf.dtype} values "
            f"from {lowest[index]:.8g} to {highest[index]:.8g}.",
            kind="action_range_outside_bounds",
            advice="Give a range within those bounds.",
        )
    return low, high


def split_action_range(action_range: ActionRange, space: CompositeSpace) -> dict[SpaceLeaf, ActionRange]:
    """Return the range of each `Box` in a space that has some. A list covers their elements one after another."""
    assert space.continuous
    low, high = (_for_each_element(end, space.continuous).tolist() for end in action_range)
    ranges: dict[SpaceLeaf, ActionRange] = {}
    start = 0
    for box in space.leaves:
        if box.kind == "Box":
            own = slice(start, start + box.size)
            ranges[box] = (tuple(low[own]), tuple(high[own]))
            start = own.stop
    return ranges


def _for_each_element(end: RangeEnd, leaf: SpaceLeaf) -> Array:
    values = np.array(end, float)
    if values.shape not in ((), (leaf.size,)):
        raise InputError(
            f"has a list of {values.size} number(s), but an action has {leaf.size} continuous element(s).",
            kind="action_range_length",
            advice="Give each end as one number, or as a flat list with a number for each element.",
        )
    return np.broadcast_to(values, leaf.size)


def _lies_within(values: Array, leaf: SpaceLeaf) -> Array:
    """Return for each element whether its value is within the space's bounds, and finite in the space's type."""
    if np.dtype(leaf.dtype).kind == "f":
        with np.errstate(over="ignore"):  # Round as the bounds were, so that 0.7 is within a float32 bound of 0.7.
            values = values.astype(leaf.dtype)
    lowest, highest = np.array(leaf.bounds(), float)
    return np.asarray(np.isfinite(values) & (lowest <= values) & (values <= highest))


def _describe_element(leaf: SpaceLeaf, index: int, low: Array, high: Array) -> str:
    element = f" for element {index}" if len(low) > 1 else ""
    part = f" in {leaf.action_name}" if leaf.path else ""
    return f"runs from {low[index]:.8g} to {high[index]:.8g}{element}{part}"
