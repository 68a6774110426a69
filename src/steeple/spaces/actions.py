"""Converting between a network's raw actions and the members of an action space.

An action space is given as a `SpaceLeaf`: a `Box`, `Discrete`, `MultiDiscrete` or `MultiBinary`, as plain data. For a
`Dict` or a `Tuple` it is a `CompositeSpace`, whose actions stay flat here.
"""

from typing import Any

import numpy as np

from steeple.spaces.action_range import ActionRange, action_range_ends, split_action_range
from steeple.spaces.composite import CompositeSpace
from steeple.spaces.layout import MAX_WHOLE, Array, SpaceLeaf

UNBOUNDED = 1e9
"""A bound beyond this, such as the largest float32, is a way of writing "none", and no range to spread actions over."""
_SATURATION_MARGIN = 0.02
"""As a share of half an element's range, and so 1% of the whole."""


class ActionCodec:
    """Converts the raw actions that a network gives to members of one action space, and back.

    A *raw action* is a flat vector. It has an index from zero for each categorical element, 0 or 1 for each element of
    a `MultiBinary`, and any real number for each element of a `Box`. With `scale`, raw values from -1 to 1 span the
    range of each `Box` element that has both bounds. With an `action_range`, they span that instead. Either way,
    actions are clipped only to the space's own bounds.
    """

    def __init__(self, leaf: SpaceLeaf, scale: bool, action_range: ActionRange | None = None) -> None:
        self.leaf = leaf
        self.scale = scale
        self.action_range = action_range
        self._dtype = np.dtype(leaf.dtype)
        self._batch_shape = (-1, *leaf.shape)

        bounds = leaf.bounds()
        if self._dtype.kind == "f":
            self._low, self._high = map(np.array, bounds)
        else:  # Gymnasium writes "no bound" as the largest integer, which a float would overshoot.
            self._low, self._high = np.array(bounds, float).clip(-MAX_WHOLE, MAX_WHOLE).astype(np.int64)
        self._has_offset = bool(self._low.any())

        has_both_bounds = (np.abs(np.array([self._low, self._high], float)) < UNBOUNDED).all(axis=0)
        is_scaled = scale & has_both_bounds
        self.all_scaled = bool(action_range or is_scaled.all())
        """Whether raw values from -1 to 1 span the range of every element."""
        low = np.where(is_scaled, self._low, -1.0)
        high = np.where(is_scaled, self._high, 1.0)
        if action_range:
            low, high = action_range_ends(action_range, leaf)
        self.centre = (high + low) / 2
        self.half_range = (high - low) / 2
        """A `Box` action is `raw_action * half_range + centre`, clipped to the bounds."""

    @property
    def parts(self) -> list[tuple["ActionCodec", slice]]:
        """The codec of each array-valued space that an action is made of, with its columns in a raw action."""
        return [(self, slice(None))]

    def decode(self, raw_actions: Array) -> Array:
        """Return `[rows, size]` raw actions as a new `[rows, *shape]` array of members of the space."""
        actions = raw_actions
        if self.leaf.kind == "Box":
            actions = actions * self.half_range + self.centre
            if self._dtype.kind != "f":
                actions = np.rint(actions)
            actions = np.minimum(np.maximum(actions, self._low), self._high)  # Faster than `np.clip`.
        elif self._has_offset:
            actions = actions + self._low
        return actions.astype(self._dtype).reshape(self._batch_shape)

    def encode(self, actions: Array) -> tuple[Array, float]:
        """Return the raw actions behind `[rows, size]` actions, and the log-determinant of `decode`'s Jacobian.

        The second value converts a log-density of raw actions to one of actions. It is 0 for a discrete space.
        """
        if self.leaf.kind != "Box":
            if (actions != np.rint(actions).clip(self._low, self._high)).any():
                raise ValueError(f"an action lies outside its space, which is {self.leaf}")
            return actions - self._low, 0.0

        half_range = np.where(self.half_range > 0, self.half_range, 1)
        return (actions - self.centre) / half_range, float(np.log(half_range).sum())

    def validate(self, action: object, mask: Array | None) -> Any:
        """Return an action from outside, such as a safety filter's, as a member of the space.

        Raises `ValueError` if the action is not in the space, or if `mask` forbids it.
        """
        try:
            array = np.asarray(action)
        except (ValueError, TypeError):
            array = np.asarray(None)
        has_right_shape = array.shape == self.leaf.shape or array.size == self.leaf.size == 1
        if array.dtype.kind not in "biuf" or not has_right_shape:
            raise ValueError(f"{action!r:.100} is no action of {self.leaf}")

        values = array.ravel().astype(np.float64)
        if self._dtype.kind == "f":
            with np.errstate(all="ignore"):  # Round as the bounds were, so that 0.1 is within a float32 bound of 0.1.
                values = values.astype(self._dtype)
        if not self._contains(values):
            raise ValueError(f"{action!r:.100} lies outside {self.leaf}")

        if mask is not None:
            counts = self.leaf.category_counts()
            first_flags = np.cumsum(counts) - counts
            if not mask[first_flags + (values - self._low).astype(np.int64)].all():
                raise ValueError(f"{action!r:.100} is forbidden by the action mask")
        return values.astype(self._dtype).reshape(self._batch_shape)[0]

    def saturation(self, raw_actions: Array, *, is_squashed: bool) -> float:
        """Return the share of a `Box`'s elements that these raw actions put at a bound, or within 1% of one.

        `is_squashed` says that the policy's raw actions cannot leave -1 to 1. The action range is then its bound.
        """
        if is_squashed and self.action_range:
            return float((np.abs(raw_actions) >= 1 - _SATURATION_MARGIN).mean())

        actions = raw_actions * self.half_range + self.centre
        margin = _SATURATION_MARGIN * self.half_range
        return float(((actions <= self._low + margin) | (actions >= self._high - margin)).mean())

    def overshoot(self, raw_actions: Array) -> Array:
        """Return how far each raw action lies beyond the bounds, in raw units and summed over its `Box` elements."""
        distances = np.zeros(len(raw_actions))
        for codec, columns in self.parts:
            if codec.leaf.kind == "Box":
                actions = raw_actions[:, columns] * codec.half_range + codec.centre
                beyond = np.abs(actions - actions.clip(codec._low, codec._high))
                distances += (beyond / np.where(codec.half_range > 0, codec.half_range, np.inf)).sum(axis=1)
        return distances

    def _contains(self, values: Array) -> bool:
        if self._dtype.kind != "f" and not (values == np.rint(values)).all():
            return False
        return bool(np.isfinite(values).all() and ((self._low <= values) & (values <= self._high)).all())


class CompositeCodec(ActionCodec):
    """The codec of a `Dict` or `Tuple` space. Its actions are flat, and a raw action has its elements in their order.

    `centre` and `half_range` are of the continuous elements alone.
    """

    leaf: CompositeSpace

    def __init__(self, leaf: CompositeSpace, scale: bool, action_range: ActionRange | None = None) -> None:
        self.leaf = leaf
        self.scale = scale
        self.action_range = action_range
        ranges = {}
        if action_range:
            action_range_ends(action_range, leaf)  # This checks it.
            ranges = split_action_range(action_range, leaf)
        self._parts = [(ActionCodec(part, scale, ranges.get(part)), span) for part, span in leaf.spans.items()]

        self._boxes = [(codec, span) for codec, span in self._parts if codec.leaf.kind == "Box"]
        self.all_scaled = all(codec.all_scaled for codec, _ in self._boxes)
        self.centre = np.array([value for codec, _ in self._boxes for value in codec.centre])
        self.half_range = np.array([value for codec, _ in self._boxes for value in codec.half_range])

    @property
    def parts(self) -> list[tuple[ActionCodec, slice]]:
        """The codec of each leaf, with its columns."""
        return self._parts

    def decode(self, raw_actions: Array) -> Array:
        """Return `[rows, size]` raw actions as flat actions, each of whose values its leaf's type holds exactly."""
        actions = np.empty(raw_actions.shape)
        for codec, span in self._parts:
            actions[:, span] = codec.decode(raw_actions[:, span]).reshape(len(actions), codec.leaf.size)
        return actions

    def encode(self, actions: Array) -> tuple[Array, float]:
        """Return the raw actions behind flat actions, and the log-determinant of `decode`'s Jacobian."""
        raw_parts, log_determinants = zip(*(codec.encode(actions[:, span]) for codec, span in self._parts), strict=True)
        return np.concatenate(raw_parts, axis=1), sum(log_determinants)

    def validate(self, action: object, mask: Array | None) -> Any:
        """Return a nested action from outside as a flat one. Raises `ValueError` if it is not legal."""
        values = self.leaf.pick_leaves(action)
        flat = np.empty(self.leaf.size)
        first_flag = 0
        for codec, span in self._parts:
            num_flags = codec.leaf.mask_size
            own_mask = mask[first_flag : first_flag + num_flags] if mask is not None and num_flags else None
            flat[span] = np.ravel(codec.validate(values[codec.leaf], own_mask))
            first_flag += num_flags
        return flat

    def saturation(self, raw_actions: Array, *, is_squashed: bool) -> float:
        """Return the share of the continuous elements that these raw actions put at a bound, or within 1% of one."""
        shares = [codec.saturation(raw_actions[:, span], is_squashed=is_squashed) for codec, span in self._boxes]
        return float(np.average(shares, weights=[codec.leaf.size for codec, _ in self._boxes]))


def create_action_codec(space: SpaceLeaf, scale: bool, action_range: ActionRange | None = None) -> ActionCodec:
    """Return the codec for any action space."""
    if isinstance(space, CompositeSpace):
        return CompositeCodec(space, scale, action_range)
    return ActionCodec(space, scale, action_range)
