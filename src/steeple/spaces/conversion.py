"""Converting Gymnasium's spaces to `SpaceLeaf`s and back, and refusing the spaces that Steeple cannot train on.

A *leaf* is one array-valued space, such as a `Box`. Its *path* is the keys that lead to it through `Dict` and `Tuple`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from steeple.errors import InputError
from steeple.spaces.composite import CompositeSpace
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.layout import MAX_INPUTS, MAX_WHOLE, LeafPath, SpaceKind, SpaceLeaf, format_subscripts

_SUPPORTED = "Box, Discrete, MultiDiscrete or MultiBinary"


def env_spaces_of(env: Any) -> EnvSpaces:
    """Describe the `observation_space` and `action_space` of an environment or a vector of environments."""
    leaves, _ = observation_leaves(env.observation_space)
    return EnvSpaces(leaves, action_leaf(env.action_space))


def observation_leaves(space: spaces.Space[Any]) -> tuple[tuple[SpaceLeaf, ...], list[str]]:
    """Return the leaves of an observation space that a network can read, and the names of the others, such as text."""
    leaves = []
    left_out = []
    for path, subspace in _walk(space, ()):
        leaf = _to_leaf(subspace, path)
        if leaf is None:
            left_out.append(f"observation{format_subscripts(path)} ({type(subspace).__name__})")
        elif leaf.size:
            leaves.append(leaf)

    if not leaves:
        raise InputError(
            f"The observation space {space!r} has no numbers to learn from.",
            kind="unsupported_observation_space",
            advice=f"Use gymnasium.spaces' {_SUPPORTED}, alone or inside Dict and Tuple.",
        )
    flat_dim = sum(leaf.flat_dim for leaf in leaves)
    if flat_dim > MAX_INPUTS:
        raise InputError(
            f"The observation space makes {flat_dim:,} inputs (one for each value of a Discrete), and the limit is "
            f"{MAX_INPUTS:,}.",
            kind="space_too_large",
            advice="Describe the state by its features, in a Box or a MultiDiscrete.",
        )
    return tuple(leaves), left_out


def action_leaf(space: spaces.Space[Any]) -> SpaceLeaf:
    """Describe an action space. That of a `Dict` or a `Tuple` is a `CompositeSpace`."""
    action = _describe_actions(space, ())
    _require_few_outputs(action.flat_dim)
    name, count = Counter(leaf.action_name for leaf in action.leaves).most_common(1)[0]
    if count > 1:
        cause = f"{count} parts of the action space would have the name {name}."
        raise InputError(cause, kind="unsupported_action_space", advice="Give them other keys.")
    return action


def _describe_actions(space: spaces.Space[Any], path: LeafPath) -> SpaceLeaf:
    """Describe the part of an action space that lies at `path`."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        parts = [_describe_actions(subspace, (*path, key)) for key, subspace in _children(space, "action")]
        return CompositeSpace.of("Dict" if isinstance(space, spaces.Dict) else "Tuple", parts, path)

    leaf = _to_leaf(space, path)
    if leaf is None or not leaf.size:
        place = f" at action{format_subscripts(path)}" if path else ""
        raise InputError(
            f"The action space {space!r}{place} is not supported.",
            kind="unsupported_action_space",
            advice=f"Use gymnasium.spaces' {_SUPPORTED}, alone or inside Dict and Tuple; "
            "a gymnasium.ActionWrapper under env.wrappers can translate from those.",
        )
    _require_few_outputs(leaf.flat_dim)
    is_integer = np.dtype(leaf.dtype).kind != "f"
    if is_integer and (max(leaf.low) > MAX_WHOLE or min(leaf.high) < -MAX_WHOLE):
        raise _integers_too_large(space)
    return leaf


def _require_few_outputs(count: int) -> None:
    if count > MAX_INPUTS:
        raise InputError(
            f"The action space takes {count:,} outputs (one for each value of a Discrete), and the limit is "
            f"{MAX_INPUTS:,}.",
            kind="space_too_large",
            advice="Split the choice into parts, in a MultiDiscrete, or use a Box.",
        )


def gym_action_space_of(action: SpaceLeaf) -> spaces.Space[Any]:
    """Build the Gymnasium space that `action_leaf` has described."""
    if not isinstance(action, CompositeSpace):
        return _from_leaf(action)
    if action.kind == "Tuple":
        return spaces.Tuple(map(gym_action_space_of, action.parts))
    subspaces: list[Any] = [(part.path[-1], gym_action_space_of(part)) for part in action.parts]
    return spaces.Dict(subspaces)


def gym_space_of(leaves: Mapping[LeafPath, SpaceLeaf]) -> spaces.Space[Any]:
    """Build the Gymnasium space that has those leaves at those paths."""
    if () in leaves:
        return _from_leaf(leaves[()])

    subspaces: dict[Any, spaces.Space[Any]] = {}
    for key in dict.fromkeys(path[0] for path in leaves):
        subspaces[key] = gym_space_of({path[1:]: leaf for path, leaf in leaves.items() if path[0] == key})
    if list(subspaces) == list(range(len(subspaces))):
        return spaces.Tuple(subspaces.values())
    return spaces.Dict(list(subspaces.items()))  # Gymnasium would sort the keys of a dict, but keeps a list's order.


def _from_leaf(leaf: SpaceLeaf) -> spaces.Space[Any]:
    """Build the Gymnasium space that one leaf describes."""
    dtype: Any = np.dtype(leaf.dtype)
    low, high = (np.array(bounds, dtype).reshape(leaf.shape) for bounds in leaf.bounds())
    if leaf.kind == "Box":
        return spaces.Box(low, high, dtype=dtype)
    if leaf.kind == "Discrete":
        return spaces.Discrete(leaf.flat_dim, start=int(low))
    if leaf.kind == "MultiDiscrete":
        return spaces.MultiDiscrete(leaf.category_counts().reshape(leaf.shape), dtype, start=low)
    return spaces.MultiBinary(leaf.shape[0] if len(leaf.shape) == 1 else leaf.shape)


def _walk(space: spaces.Space[Any], path: LeafPath) -> Iterator[tuple[LeafPath, spaces.Space[Any]]]:
    """Yield every space inside nested `Dict`s and `Tuple`s, with its path."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, subspace in _children(space, "observation"):
            yield from _walk(subspace, (*path, key))
    else:
        yield path, space


def _children(space: "spaces.Dict | spaces.Tuple[Any]", role: str) -> list[tuple[str | int, spaces.Space[Any]]]:
    """Return the spaces directly inside one, each with its key. `role` is `observation` or `action`."""
    if isinstance(space, spaces.Tuple):
        return list(enumerate(space.spaces))
    for key in space.spaces:
        if not isinstance(key, str | int):
            raise InputError(
                f"The {role} space has the key {key!r}.",
                kind=f"unsupported_{role}_key",
                advice="Use text or integers as keys.",
            )
    return list(space.spaces.items())


def _to_leaf(space: spaces.Space[Any], path: LeafPath) -> SpaceLeaf | None:
    """Describe an array-valued space. Returns None for any other kind, such as `Text` or `Graph`."""

    def make_leaf(kind: SpaceKind, low: Any, high: Any) -> SpaceLeaf:
        shape = tuple(map(int, space.shape or ()))
        leaf = SpaceLeaf(kind, shape, np.dtype(space.dtype).name, _compact_bounds(low), _compact_bounds(high), path)
        # A leaf with too many categories is refused by the caller, with better advice.
        if leaf.is_categorical and leaf.flat_dim <= MAX_INPUTS:
            farthest_bound = max(map(abs, leaf.low + leaf.high), default=0)
            if farthest_bound > MAX_WHOLE:
                raise _integers_too_large(space)
        return leaf

    if isinstance(space, spaces.Box):
        return make_leaf("Box", space.low, space.high)
    if isinstance(space, spaces.Discrete):
        return make_leaf("Discrete", space.start, int(space.start) + int(space.n) - 1)
    if isinstance(space, spaces.MultiDiscrete):
        high = space.start.astype(object) + space.nvec.astype(object) - 1  # Python's integers cannot overflow.
        return make_leaf("MultiDiscrete", space.start, high)
    if isinstance(space, spaces.MultiBinary):
        return make_leaf("MultiBinary", 0, 1)
    return None


def _compact_bounds(bounds: Any) -> tuple[float, ...]:
    """Return the bounds as a flat tuple, with a single entry if all are equal."""
    flat = np.ravel(bounds)
    if flat.dtype == bool:
        flat = flat.astype(np.int64)
    if (flat == flat[:1]).all():
        flat = flat[:1]
    return tuple(flat.tolist())


def _integers_too_large(space: spaces.Space[Any]) -> InputError:
    return InputError(
        f"{space!r} has whole numbers beyond the limit of ±{MAX_WHOLE:,}.",
        kind="space_integers_too_large",
        advice="Count from 0 instead.",
    )
