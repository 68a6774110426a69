"""Strategies for property tests: any plain data, any space, and any damage."""

import copy
import math

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

EDGES = [0, 1, -1, 2, 0.5, 1e-320, 1e39, 1e308, 2**31, 2**63, 10**30, 10**400, math.inf, -math.inf, math.nan]
SCALARS = st.none() | st.booleans() | st.sampled_from(EDGES) | st.integers() | st.floats() | st.text(max_size=8)
_NUMBERS = "?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"


def plain(scalars=SCALARS, keys=None):
    keys = st.text(max_size=4) if keys is None else keys
    return st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3), max_leaves=6
    )


@st.composite
def boxes(draw):
    dtype, shape = np.dtype(draw(st.sampled_from(_NUMBERS))), draw(arrays.array_shapes(min_dims=0, max_side=3))
    ends = np.sort(draw(arrays.arrays(dtype, (2, *shape), elements=arrays.from_dtype(dtype, allow_nan=False))), axis=0)
    low, high = np.asarray(ends[0]), np.asarray(ends[1])
    if dtype.kind == "f":
        low, high = np.where(low == np.inf, 0, low), np.where(high == -np.inf, 0, high)
    return spaces.Box(low, high, shape, dtype)


def leaves(sizes=None, starts=None):
    sizes, starts = st.integers(1, 5) if sizes is None else sizes, st.integers(-9, 9) if starts is None else starts
    pairs = st.lists(st.tuples(sizes, starts), min_size=1, max_size=3)
    return (
        boxes()
        | st.builds(lambda n, start: spaces.Discrete(n, start=start), sizes, starts)
        | pairs.map(lambda found: spaces.MultiDiscrete([n for n, _ in found], start=[start for _, start in found]))
        | st.builds(spaces.MultiBinary, arrays.array_shapes(max_side=3))
    )


def nested(parts):
    def around(inner):
        named = st.dictionaries(st.text(max_size=3), inner, min_size=1, max_size=3)
        return named.map(spaces.Dict) | st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)

    return st.recursive(parts, around, max_leaves=4)


@st.composite
def members(draw, space):
    if isinstance(space, spaces.Dict):
        return {key: draw(members(part)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(draw(members(part)) for part in space)
    if isinstance(space, spaces.Box):
        finite = {"allow_nan": False, "allow_infinity": False}
        return np.asarray(draw(arrays.arrays(space.dtype, space.shape, elements=finite)).clip(space.low, space.high))
    space.seed(draw(st.integers(0, 99)))
    return space.sample()


def places(data, path=()):
    """The path of every part but the whole."""
    inner = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    return [found for key, value in inner for found in ((*path, key), *places(value, (*path, key)))]


@st.composite
def altered(draw, data, values):
    """With one or two of its parts replaced or taken out."""
    data = copy.deepcopy(data)
    for _ in range(draw(st.integers(1, 2))):
        *way, last = draw(st.sampled_from(places(data)))
        holder = data
        for key in way:
            holder = holder[key]
        if draw(st.integers(0, 7)) < 7 or holder is data:
            holder[last] = copy.deepcopy(draw(values))
        else:
            del holder[last]
    return data


@st.composite
def damaged(draw, content):
    """With a few bytes changed, put in or taken out, or cut short."""
    start, new = draw(st.sampled_from(range(len(content)))), draw(st.binary(max_size=4))
    return content[:start] + new + content[start + draw(st.sampled_from([len(new), 0, 1, len(content)])) :]
