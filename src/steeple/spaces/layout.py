"""Gymnasium spaces described as plain data, which a policy file can store and read back without Gymnasium.

A `Dict` or `Tuple` space is a tree. It is described by the list of its *leaves*, which are the array-valued spaces
inside it, each with the path that leads to it.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
SimpleKind = Literal["Box", "Discrete", "MultiDiscrete", "MultiBinary"]
SpaceKind = Literal[SimpleKind, "Dict", "Tuple"]
LeafPath = tuple[str | int, ...]
"""The keys and indices that lead through `Dict` and `Tuple` spaces to a leaf. It is empty if there is no nesting."""

MAX_INPUTS = 2**24
"""The most numbers that a space may flatten to."""
MAX_WHOLE = 2**53
"""The limit up to which float64 holds every whole number exactly."""

_MAX_LISTED_BOUNDS = 8
"""The description of a larger leaf gives only its lowest and its highest bound."""


@dataclass(frozen=True)
class SpaceLeaf:
    """One array-valued space: a `Box`, `Discrete`, `MultiDiscrete` or `MultiBinary`.

    The names of the fields are keys in policy files. A `Dict` or `Tuple` of actions is a subclass, `CompositeSpace`.
    """

    kind: SpaceKind
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    """The inclusive lower bounds: one for each element, or a single one for all."""
    high: tuple[float, ...]
    """The inclusive upper bounds, in the same form."""
    path: LeafPath = ()

    @property
    def size(self) -> int:
        """The number of elements in a member of the space."""
        return math.prod(self.shape)

    @property
    def name(self) -> str:
        """The leaf's name as an input of an ONNX model or the server, such as `observation` or `observation.key.0`."""
        return ".".join(map(str, ("observation", *self.path)))

    @property
    def action_name(self) -> str:
        """The leaf's name as an output, such as `action` or `action.key.0`."""
        return ".".join(map(str, ("action", *self.path)))

    @property
    def is_categorical(self) -> bool:
        """Whether each element is a choice among categories."""
        return self.kind in ("Discrete", "MultiDiscrete")

    @property
    def flat_dim(self) -> int:
        """The length of a flattened member, with categories one-hot, as Gymnasium's `flatdim` gives it."""
        if not self.is_categorical:
            return self.size
        return self._sum_over_elements(self.high) - self._sum_over_elements(self.low) + self.size

    def bounds(self) -> tuple[Array, Array]:
        """Return the lowest and the highest value of each element, as two arrays of shape `[size]`."""
        return np.broadcast_to(self.low, self.size), np.broadcast_to(self.high, self.size)

    def category_counts(self) -> Array:
        """Return how many values each element of a categorical leaf can take, with shape `[size]`."""
        low, high = self.bounds()
        return np.asarray(high - low + 1, np.int64)

    # What follows is for an action space. It lets code treat this one as it does a `Dict` or a `Tuple` of several.

    @property
    def leaves(self) -> tuple["SpaceLeaf", ...]:
        """The array-valued spaces that an action is made of."""
        return (self,)

    @property
    def choices(self) -> "SpaceLeaf | None":
        """The part of an action that an action mask applies to, if there is any."""
        return self if self.is_categorical else None

    @property
    def continuous(self) -> "SpaceLeaf | None":
        """The part of an action that is a `Box`, if there is any."""
        return self if self.kind == "Box" else None

    @property
    def mask_size(self) -> int:
        """The number of flags in an action mask."""
        return self.choices.flat_dim if self.choices else 0

    def option_counts(self) -> Array:
        """Return how many flags of an action mask belong to each of the elements that it applies to."""
        return self.choices.category_counts() if self.choices else np.zeros(0, np.int64)

    def split(self, actions: Array) -> "dict[SpaceLeaf, Array]":
        """Return each leaf's values in one action or a batch."""
        return {self: actions}

    def nest(self, actions: Array) -> Any:
        """Return one action or a batch as the user's code takes it."""
        return actions

    def unnest(self, members: Any) -> Array:
        """Return one action or a batch from the user's code as `[rows, *shape]`. Raises `ValueError` if it is not."""
        return np.asarray(members).reshape(-1, *self.shape)

    def to_plain(self, action: Array) -> Any:
        """Return one action as JSON can hold it."""
        return np.asarray(action).tolist()

    def to_json(self) -> dict[str, Any]:
        """Return the leaf as JSON data. JSON has no infinity, so an infinite bound becomes null."""
        low = [bound if math.isfinite(bound) else None for bound in self.low]
        high = [bound if math.isfinite(bound) else None for bound in self.high]
        return vars(self) | {"low": low, "high": high}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Read what `to_json` wrote. Raises `ValueError` or `TypeError` if the data describes no valid space."""
        leaf = cls(
            kind=data["kind"],
            shape=tuple(data["shape"]),
            dtype=data["dtype"],
            low=tuple(-math.inf if bound is None else bound for bound in data["low"]),
            high=tuple(math.inf if bound is None else bound for bound in data["high"]),
            path=tuple(data["path"]),
        )
        if not (leaf._has_valid_structure() and leaf._has_valid_bounds()):
            raise ValueError(f"{data!r:.200} is no space")
        return leaf

    def __str__(self) -> str:
        location = f"{format_subscripts(self.path)}: " if self.path else ""
        shape = f" of shape {self.shape}" if self.shape else ""
        if self.size > _MAX_LISTED_BOUNDS:
            return f"{location}{self.kind}{shape} from {min(self.low):g} to {max(self.high):g}"
        return f"{location}{self.kind}{shape} from {_format_bound(self.low)} to {_format_bound(self.high)}"

    def _sum_over_elements(self, bounds: tuple[float, ...]) -> int:
        """Add up a bound over all elements, in Python's integers so that a huge space cannot overflow."""
        total = sum(map(int, bounds))
        return total * self.size if len(bounds) == 1 else total

    def _has_valid_structure(self) -> bool:
        if not (isinstance(self.dtype, str) and self.dtype.isalnum()):
            return False
        allowed_dtype_kinds = "biuf" if self.kind == "Box" else "iu"
        return (
            self.kind in get_args(SimpleKind)
            and np.dtype(self.dtype).kind in allowed_dtype_kinds
            and all(type(side) is int and side > 0 for side in self.shape)
            and all(type(key) in (str, int) for key in self.path)
        )

    def _has_valid_bounds(self) -> bool:
        if not {len(self.low), len(self.high)} <= {1, self.size}:
            return False

        dtype = np.dtype(self.dtype)
        allowed_types = (int, float) if dtype.kind == "f" else (int,)
        for bound in (*self.low, *self.high):
            if type(bound) not in allowed_types or np.array(bound, dtype).item() != bound:
                return False

        if self.kind == "MultiBinary":
            return self.low == (0,) and self.high == (1,)
        return bool(np.less_equal(self.low, self.high).all())


def format_subscripts(path: LeafPath) -> str:
    """Return a path as Python would index it, such as `['seen'][0]`."""
    return "".join(f"[{key!r}]" for key in path)


def _format_bound(bound: tuple[float, ...]) -> str:
    """Write a bound as one number if all elements share it, and otherwise as a list."""
    if len(set(bound)) == 1:
        return f"{bound[0]:g}"
    return f"[{', '.join(f'{value:g}' for value in bound)}]"
