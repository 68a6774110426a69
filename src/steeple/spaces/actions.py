"""From a network's choices to legal actions."""

import numpy as np

from steeple.spaces.layout import Array, Leaf

# Bounds such as the largest float32 are a way of writing "none", not a range to spread actions over.
_UNBOUNDED = 1e9


class Actions:
    """Decodes choices for one action space.

    A choice is flat: an index from zero for each category, 0 or 1 for each switch, or any real number for
    each element of a Box. With `scale`, -1 to 1 spans an element's bounds if it has both.
    """

    def __init__(self, leaf: Leaf, scale: bool) -> None:
        self.leaf, self.scale = leaf, scale
        self._dtype, self._shape = np.dtype(leaf.dtype), (-1, *leaf.shape)
        self._low, self._high = (np.array(bound) for bound in leaf.bounds())
        self._shifted = bool(self._low.any())
        spread = scale & (np.abs(np.array([self._low, self._high], float)) < _UNBOUNDED).all(axis=0)
        low, high = np.where(spread, self._low, -1.0), np.where(spread, self._high, 1.0)
        self._centre, self._reach = (high + low) / 2, (high - low) / 2

    def decode(self, choice: Array) -> Array:
        """`[rows, size]` choices as a new `[rows, *shape]` array of members of the space."""
        if self.leaf.kind == "Box":
            choice = choice * self._reach + self._centre
            if self._dtype.kind != "f":
                choice = np.rint(choice)
            choice = np.minimum(np.maximum(choice, self._low), self._high)
        elif self._shifted:
            choice = choice + self._low
        return choice.astype(self._dtype).reshape(self._shape)
