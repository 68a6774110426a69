"""`ActionDomain`: an action space as a range of numbers for each element, to draw actions from and to search in.

A *point* is an action as a flat vector of float64. A *mask* has a flag for each option of each element of a discrete
action, which is 1 if that option is legal now.
"""

import math
from typing import Any

import numpy as np

from steeple.spaces.actions import UNBOUNDED
from steeple.spaces.layout import Array, SpaceLeaf
from steeple.spaces.observations import integer_elements


class ActionDomain:
    """The values that each element of an action can take. A bound that only stands for "none" is made infinite."""

    def __init__(self, leaf: SpaceLeaf) -> None:
        self.leaf = leaf
        self.is_integer = integer_elements(leaf.leaves)
        """Whether each element takes only whole numbers."""
        low, high = np.array(leaf.bounds(), float)
        self.low: Array = np.where(low > -UNBOUNDED, low, -np.inf)
        self.high: Array = np.where(high < UNBOUNDED, high, np.inf)
        self.is_bounded: Array = np.isfinite(self.low) & np.isfinite(self.high)
        """Whether each element has both bounds."""
        self._declared_bounds = (low, high)
        self.origin = self.nearest(np.zeros(leaf.size))
        """The point that is nearest to zero, which usually means doing nothing."""

        # Each whole number gets an equal stretch of the line, even at a bound.
        margin = 0.5 * self.is_integer
        self._all_bounded = bool(self.is_bounded.all())
        self._start = np.where(self.is_bounded, self.low - margin, 0.0)
        self._width = np.where(self.is_bounded, self.high + margin, 0.0) - self._start

    @property
    def count(self) -> float:
        """How many different actions there are, which may be infinite."""
        return math.prod((self.high - self.low + 1).tolist()) if self.is_integer.all() else math.inf

    def nearest(self, point: Array, mask: Array | None = None) -> Array:
        """Return the legal point that is nearest to `point`, element by element."""
        low, high = self._declared_bounds
        nearest: Array = np.minimum(np.maximum(np.where(self.is_integer, np.rint(point), point), low), high)
        if mask is not None:
            for element, legal in enumerate(self._legal_options(mask)):
                nearest[element] = legal[np.abs(legal - point[element]).argmin()]
        return nearest

    def draw(self, rng: np.random.Generator, mask: Array | None = None) -> Array:
        """Return a legal point at random, uniformly within the bounds.

        An element that lacks a bound is drawn as Gymnasium does it: from the standard normal distribution or, beside
        one bound, from the exponential one.
        """
        if mask is not None:
            options = np.array([legal[rng.integers(len(legal))] for legal in self._legal_options(mask)])
            return options if self.leaf.is_categorical else np.append(options, self.draw(rng)[len(options) :])

        point = self._start + self._width * rng.random(self.leaf.size)
        if not self._all_bounded:
            distance = rng.exponential(size=self.leaf.size)
            point = np.select(
                [self.is_bounded, np.isfinite(self.low), np.isfinite(self.high)],
                [point, self.low + distance, self.high - distance],
                default=rng.normal(size=self.leaf.size),
            )
        return self.nearest(point)

    def to_action(self, point: Array) -> Any:
        """Return a legal point as a member of the space."""
        return self.leaf.nest(self._to_array(point))

    def to_plain(self, point: Array) -> Any:
        """Return a legal point as JSON can hold it."""
        return self.leaf.to_plain(self._to_array(point))

    def _to_array(self, point: Array) -> Any:
        return point.astype(self.leaf.dtype).reshape(1, *self.leaf.shape)[0]

    def _legal_options(self, mask: Array) -> list[Array]:
        """Return, for each of the elements that a mask applies to, the values that it allows."""
        masks = np.split(mask, np.cumsum(self.leaf.option_counts())[:-1])
        lowest_values, _ = self._declared_bounds
        return [np.flatnonzero(flags) + lowest for flags, lowest in zip(masks, lowest_values, strict=False)]
