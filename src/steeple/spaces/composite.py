"""A `Dict` or `Tuple` action space, whose members travel through Steeple as flat rows of numbers.

Only the user's own code sees nested actions. A *flat action* is a float64 vector: first the elements of the `Discrete`
and `MultiDiscrete` leaves, then those of the `MultiBinary` ones, and then those of each `Box`. Leaves of one sort keep
the order of the space.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal, Self

import numpy as np

from steeple.spaces.layout import MAX_INPUTS, Array, LeafPath, SpaceKind, SpaceLeaf, format_subscripts

_PLACE_IN_ROW = {"Discrete": 0, "MultiDiscrete": 0, "MultiBinary": 1, "Box": 2}


@dataclass(frozen=True)
class CompositeSpace(SpaceLeaf):
    """A `Dict` or `Tuple` of action spaces. Its shape, type and bounds are those of a flat action."""

    parts: tuple[SpaceLeaf, ...] = ()
    """The spaces directly inside it, each with its whole path. They may be composite too."""

    @classmethod
    def of(cls, kind: Literal["Dict", "Tuple"], parts: Sequence[SpaceLeaf], path: LeafPath = ()) -> Self:
        """Return the space that has these parts."""
        flat = _joined("Box", "float64", _in_row_order(parts))
        return cls(kind, flat.shape, flat.dtype, flat.low, flat.high, path, tuple(parts))

    @cached_property
    def leaves(self) -> tuple[SpaceLeaf, ...]:
        """The array-valued spaces inside it, in the order of a flat action."""
        return _in_row_order(self.parts)

    @cached_property
    def spans(self) -> dict[SpaceLeaf, slice]:
        """Where each leaf lies in a flat action."""
        edges = pairwise(accumulate((leaf.size for leaf in self.leaves), initial=0))
        return {leaf: slice(*span) for leaf, span in zip(self.leaves, edges, strict=True)}

    @cached_property
    def choices(self) -> SpaceLeaf | None:
        """The categorical leaves as one space. Its elements begin a flat action."""
        leaves = [leaf for leaf in self.leaves if leaf.is_categorical]
        return _joined("MultiDiscrete", "int64", leaves) if leaves else None

    @cached_property
    def continuous(self) -> SpaceLeaf | None:
        """The `Box` leaves as one space. Its elements end a flat action."""
        leaves = [leaf for leaf in self.leaves if leaf.kind == "Box"]
        return _joined("Box", "float64", leaves) if leaves else None

    @property
    def flat_dim(self) -> int:
        """The length of a flattened member, with categories one-hot."""
        return sum(leaf.flat_dim for leaf in self.leaves)

    def split(self, actions: Array) -> dict[SpaceLeaf, Array]:
        """Copy each leaf's values out of one flat action or a batch, in the leaf's own shape and type."""
        batch_shape = actions.shape[:-1]
        return {
            leaf: actions[..., span].reshape(batch_shape + leaf.shape).astype(leaf.dtype)
            for leaf, span in self.spans.items()
        }

    def nest(self, actions: Array) -> Any:
        """Return a flat action as a member of the space. A batch becomes one, with a leading axis in each leaf."""
        values = self.split(np.asarray(actions))
        return self.assemble({leaf: array[()] if leaf.is_categorical else array for leaf, array in values.items()})

    def nest_each(self, actions: Array) -> list[Any]:
        """Return a batch of flat actions as a list of members of the space."""
        values = self.split(actions)
        return [self.assemble(dict(zip(values, row, strict=True))) for row in zip(*values.values(), strict=True)]

    def to_plain(self, action: Array) -> Any:
        """Return a flat action as nested dicts, tuples, lists and numbers, which JSON can hold."""
        return self.assemble({leaf: values.tolist() for leaf, values in self.split(np.asarray(action)).items()})

    def unnest(self, members: Any) -> Array:
        """Return a member of the space, or a batch in the form that `nest` gives, as `[rows, size]` flat actions.

        Raises `ValueError` if the structure or a shape is wrong. The values are not checked.
        """
        values = self.pick_leaves(members)
        return np.concatenate([_as_rows(leaf, values[leaf]) for leaf in self.leaves], axis=1, dtype=np.float64)

    def pick_leaves(self, member: Any) -> dict[SpaceLeaf, Any]:
        """Return what a nested value has at each leaf's path. Raises `ValueError` unless it has the space's keys."""
        keys = [part.path[-1] for part in self.parts]
        if self.kind == "Dict":
            fits = isinstance(member, Mapping) and member.keys() == set(keys)
            wanted = f"a dict with the keys {keys}"
        else:
            fits = isinstance(member, tuple | list) and len(member) == len(keys)
            wanted = f"a tuple of {len(keys)} parts"
        if not fits:
            raise ValueError(f"action{format_subscripts(self.path)} must be {wanted}, not {member!r:.100}")

        values: dict[SpaceLeaf, Any] = {}
        for key, part in zip(keys, self.parts, strict=True):
            values |= part.pick_leaves(member[key]) if isinstance(part, CompositeSpace) else {part: member[key]}
        return values

    def to_json(self) -> dict[str, Any]:
        """Return the space as JSON data."""
        return {"kind": self.kind, "path": self.path, "parts": [part.to_json() for part in self.parts]}

    def __str__(self) -> str:
        return f"{self.kind} of {'; '.join(map(str, self.leaves))}"

    def assemble(self, values: Mapping[SpaceLeaf, Any]) -> Any:
        """Return the nested value that has these values at the leaves. This undoes `pick_leaves`."""
        members = [part.assemble(values) if isinstance(part, CompositeSpace) else values[part] for part in self.parts]
        if self.kind == "Tuple":
            return tuple(members)
        return {part.path[-1]: member for part, member in zip(self.parts, members, strict=True)}


def action_space_from_json(data: dict[str, Any]) -> SpaceLeaf:
    """Read what an action space's `to_json` wrote. Raises `ValueError` or `TypeError` if that is no valid space."""
    if data["kind"] not in ("Dict", "Tuple"):
        return SpaceLeaf.from_json(data)

    path = tuple(data["path"])
    parts = [action_space_from_json(part) for part in data["parts"]]
    has_own_paths = len({part.path for part in parts if part.path and part.path[:-1] == path}) == len(parts)
    if not (parts and has_own_paths and sum(part.size for part in parts) <= MAX_INPUTS):
        raise ValueError(f"{data!r:.200} is no space")
    return CompositeSpace.of(data["kind"], parts, path)


def _in_row_order(parts: Sequence[SpaceLeaf]) -> tuple[SpaceLeaf, ...]:
    leaves = [leaf for part in parts for leaf in part.leaves]
    return tuple(sorted(leaves, key=lambda leaf: _PLACE_IN_ROW[leaf.kind]))


def _joined(kind: SpaceKind, dtype: str, leaves: Sequence[SpaceLeaf]) -> SpaceLeaf:
    """Return the flat space that has all the elements of these leaves."""
    low, high = np.concatenate([np.array(leaf.bounds(), dtype) for leaf in leaves], axis=1)
    return SpaceLeaf(kind, (len(low),), dtype, tuple(low.tolist()), tuple(high.tolist()))


def _as_rows(leaf: SpaceLeaf, value: Any) -> Array:
    """Return one leaf's value, or a batch of them, as `[rows, size]`. A lone number may come bare or in an array."""
    array = np.asarray(value)
    has_right_shape = leaf.shape in (array.shape, array.shape[1:]) or (
        leaf.size == 1 and array.size in (1, *array.shape[:1])
    )
    if array.dtype.kind not in "biuf" or not has_right_shape:
        raise ValueError(
            f"action{format_subscripts(leaf.path)} must be numbers of shape {leaf.shape}, not {value!r:.100}"
        )
    return array.reshape(-1, leaf.size)
