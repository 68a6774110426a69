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
        self.all_scaled = bool(spread.all())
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

    def encode(self, actions: Array) -> tuple[Array, float]:
        """The choices behind `[rows, size]` actions, and the logarithm of how much `decode` stretches them."""
        if self.leaf.kind != "Box":
            if (actions != np.rint(actions).clip(self._low, self._high)).any():
                raise ValueError(f"an action lies outside its space, which is {self.leaf}")
            return actions - self._low, 0.0
        reach = np.where(self._reach > 0, self._reach, 1)
        return (actions - self._centre) / reach, float(np.log(reach).sum())

    def saturation(self, choice: Array) -> float:
        """The share of a Box's elements that these choices put at a bound, or within 1% of one."""
        action, margin = choice * self._reach + self._centre, 0.02 * self._reach
        return float(((action <= self._low + margin) | (action >= self._high - margin)).mean())
