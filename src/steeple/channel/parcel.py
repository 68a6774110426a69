"""Named arrays and a JSON note, laid out in a buffer so that they can be read where they lie.

A parcel is the place of its table, the raw arrays, and then the table as JSON. What the buffer has no room for
is its *spill*, which counts as following it.
"""

import json
import math
import struct
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from steeple.channel.frames import Malformed
from steeple.errors import ChannelError

Arrays = Mapping[str, NDArray[Any]]
MAX_SPILL = 2**30
_ALIGNMENT = 64
_TABLE_ROOM = 4096
_PLACE = struct.Struct("<QQ")
_TYPES = {dtype.str: dtype for dtype in map(np.dtype, "?bBhHiIqQefd")}


class Parcel(NamedTuple):
    arrays: dict[str, NDArray[Any]]
    note: Any
    body: memoryview
    spill: bytes | bytearray = b""


def room_for(sizes: Iterable[int]) -> int:
    """Bytes that hold arrays of these many bytes, with a short note."""
    return _ALIGNMENT + sum(map(_aligned, sizes)) + _TABLE_ROOM


class Writer:
    """Lays one parcel out in `buffer`, whose length is a multiple of 64."""

    def __init__(self, buffer: memoryview) -> None:
        self.buffer, self._used = buffer, _ALIGNMENT
        self._spill = bytearray()
        self._table: dict[str, tuple[str, tuple[int, ...], int]] = {}

    def array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Room in the buffer itself, to be filled in place."""
        size = math.prod(shape) * (dtype := _plain(np.dtype(dtype))).itemsize
        if not self._fits(size):
            raise ChannelError(f"{name!r} takes {size:,} bytes, more than its slot has left. Raise slot_bytes.")
        start, self._used = self._used, self._used + _aligned(size)
        self._table[name] = (dtype.str, shape, start)
        return np.ndarray(shape, dtype, self.buffer, start)

    def put(self, arrays: Arrays) -> None:
        """Copy arrays in. One that does not fit travels beside the slot, which is slower."""
        for name, values in arrays.items():
            if self._fits(values.nbytes):
                self.array(name, values.shape, values.dtype)[...] = values
            else:
                self._table[name] = (_plain(values.dtype).str, values.shape, self._overflow(values.tobytes()))

    def finish(self, note: Any) -> tuple[int, bytearray]:
        """How much of the buffer is used, and the spill."""
        if not self._table and note is None:
            return 0, self._spill
        table = json.dumps([self._table, note]).encode()
        if self._fits(len(table)):
            start, self._used = self._used, self._used + len(table)
            self.buffer[start : self._used] = table
        else:
            start = self._overflow(table)
        _PLACE.pack_into(self.buffer, 0, start, len(table))
        return self._used, self._spill

    def _fits(self, size: int) -> bool:
        return not self._spill and self._used + size <= len(self.buffer)

    def _overflow(self, content: bytes) -> int:
        start = _aligned(len(self._spill))
        if start + len(content) > MAX_SPILL:
            raise ChannelError(f"A message may be at most {MAX_SPILL // 2**20:,} MiB larger than its slot.")
        self._spill += bytes(start - len(self._spill)) + content
        return self._used + start


def read_parcel(body: memoryview, spill: bytes | bytearray = b"") -> Parcel:
    """The arrays are views. Whatever the bytes say, they are plain numbers that lie within them."""
    if not body:
        return Parcel({}, None, body)

    def region(start: int, size: int) -> memoryview:
        found = body[start : start + size] if start < len(body) else memoryview(spill)[start - len(body) :][:size]
        if start < 0 or len(found) != size:
            raise ValueError("an array lies outside it")
        return found

    try:
        table, note = json.loads(str(region(*_PLACE.unpack_from(body)), "utf-8"))
        arrays: dict[str, NDArray[Any]] = {}
        for name, (code, shape, start) in table.items():
            if not all(type(side) is int and side >= 0 for side in shape):
                raise ValueError("a shape is not one")
            arrays[name] = np.ndarray(shape, _TYPES[code], region(start, math.prod(shape) * _TYPES[code].itemsize))
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, struct.error) as error:
        raise Malformed(f"its contents are damaged ({error!r:.100})") from None
    return Parcel(arrays, note, body, spill)


def _plain(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.str not in _TYPES:
        raise ChannelError(f"The channel carries arrays of numbers and flags, not of {dtype}. Put text in the note.")
    return dtype


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
