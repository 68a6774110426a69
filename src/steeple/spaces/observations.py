"""Checking observations, and encoding them as the rows of numbers that a network reads.

Encoding has two steps, so that the costly one runs once for a whole batch of environments:

1. `write_row` checks the structure of one observation and copies its numbers into a flat *raw row*.
2. `encode` checks the values of many raw rows, makes categories one-hot and scales pixels. Each result is a *frame*.

The space is given as its *leaves*: the array-valued spaces inside it, each with its path through `Dict` and `Tuple`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from steeple.spaces.images import BY_CNN, ImageReading, image_layout_of
from steeple.spaces.layout import Array, LeafPath, SpaceLeaf, format_subscripts
from steeple.spaces.thumbnails import thumbnail_of

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32_BYTES = 4
_FLOAT32_ROUNDING = 1e-5


class SpaceMismatch(ValueError):
    """An observation, a reward or an action mask does not fit its space. In a batch, `row` says which one."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


class ObservationEncoder:
    """Checks and encodes the observations of one space.

    A frame has the feature vector, then the float images, then any action mask, all as float32. If the space has uint8
    images, a frame is an array of bytes instead: those of the floats, followed by the pixels.

    Args:
        leaves: The observation space.
        images: How images are read. Any that are shrunk to *thumbnails* make up the end of the feature vector.
        exact: Whether raw rows are float64 if float32 would round the space's values. `encode` is then of use only as
            a check.
    """

    def __init__(self, leaves: tuple[SpaceLeaf, ...], images: ImageReading = BY_CNN, *, exact: bool = False) -> None:
        thumbnails = {leaf: None if images.cnn else thumbnail_of(leaf, images.thumbnail) for leaf in leaves}
        self.thumbnails = {leaf: thumbnail for leaf, thumbnail in thumbnails.items() if thumbnail}
        """For each image that is shrunk, what does so."""
        self.reading = images
        layouts = {leaf: image_layout_of(leaf) if images.cnn else None for leaf in leaves}
        image_layouts = {leaf: layout for leaf, layout in layouts.items() if layout}
        vector_leaves = [leaf for leaf in leaves if leaf not in image_layouts and leaf not in self.thumbnails]
        float_image_leaves = [leaf for leaf, layout in image_layouts.items() if not layout.packed]
        byte_image_leaves = [leaf for leaf, layout in image_layouts.items() if layout.packed]

        self.leaves = (*vector_leaves, *self.thumbnails, *float_image_leaves, *byte_image_leaves)
        """The leaves, in the order that they have in a raw row."""
        self.images = tuple(image_layouts[leaf] for leaf in (*float_image_leaves, *byte_image_leaves))
        """The layout of each image, in the order that they have in a frame."""
        widths = {leaf: leaf.flat_dim for leaf in vector_leaves}
        widths |= {leaf: thumbnail.size for leaf, thumbnail in self.thumbnails.items()}
        self.size = sum(widths.values())
        """The length of the feature vector."""
        self.continuous = np.repeat(np.array([leaf.kind == "Box" for leaf in widths], bool), list(widths.values()))
        """For each feature, whether it comes from a `Box`, and so may be normalised."""
        first_leaf = self.leaves[0]
        self.vector_shape = first_leaf.shape if not first_leaf.path and len(first_leaf.shape) == 1 else None
        """The shape of an observation if it is a plain vector. Such an array is a raw row as it is."""

        edges = accumulate((leaf.size for leaf in self.leaves), initial=0)
        self._spans = [(leaf, slice(*span)) for leaf, span in zip(self.leaves, pairwise(edges), strict=True)]
        self._thumbnail_spans = [(self.thumbnails[leaf], span) for leaf, span in self._spans if leaf in self.thumbnails]
        self._low, self._high = flat_bounds(self.leaves)
        self._num_pixel_bytes = sum(leaf.size for leaf in byte_image_leaves)
        self._index_float_elements([*vector_leaves, *float_image_leaves])

        # float64 holds every category exactly.
        loses_precision = not all(np.can_cast(leaf.dtype, np.float32) for leaf in leaves)
        needs_float64 = len(self._categorical_elements) > 0 or (exact and loses_precision)
        self._raw_dtype = np.dtype(np.float64 if needs_float64 else np.float32)

    def _index_float_elements(self, leaves: list[SpaceLeaf]) -> None:
        """Work out in which column of a frame each element of these leaves goes, so that `encode` has no loop."""

        def elements_where(test: Callable[[SpaceLeaf], bool]) -> Array:
            return np.repeat(np.array([test(leaf) for leaf in leaves], bool), [leaf.size for leaf in leaves])

        self._num_float_elements = sum(leaf.size for leaf in leaves)
        low = self._low[: self._num_float_elements]
        high = self._high[: self._num_float_elements]
        is_categorical = elements_where(lambda leaf: leaf.is_categorical)
        widths = np.where(is_categorical, high - low + 1, 1).astype(np.int64)
        first_columns = np.cumsum(widths) - widths
        self._num_float_columns = int(widths.sum())

        self._discrete_elements = np.flatnonzero(elements_where(lambda leaf: leaf.kind != "Box"))
        self._categorical_elements = np.flatnonzero(is_categorical)
        self._one_hot_offsets = first_columns[is_categorical] - low[is_categorical].astype(np.int64)
        self._copied_elements = _as_slice_if_possible(np.flatnonzero(~is_categorical))
        self._copied_columns = _as_slice_if_possible(first_columns[~is_categorical])

        is_pixel = elements_where(_holds_pixels)
        self._column_scales: Array | None = None
        if is_pixel.any():
            self._column_scales = np.repeat(np.where(is_pixel, 1 / 255, 1), widths).astype(np.float32)

    def feature_columns(self) -> dict[SpaceLeaf, slice]:
        """Return where in the feature vector each leaf lies that is not a picture."""
        in_vector = self.leaves[: len(self.leaves) - len(self.thumbnails) - len(self.images)]
        edges = pairwise(accumulate((leaf.flat_dim for leaf in in_vector), initial=0))
        return {leaf: slice(*span) for leaf, span in zip(in_vector, edges, strict=True) if not _holds_pixels(leaf)}

    def empty_rows(self, count: int) -> Array:
        """Return `count` raw rows to write into. They pass `encode` even if some are never written."""
        raw = np.zeros((count, len(self._low)), self._raw_dtype)
        if len(self._categorical_elements):
            raw[:, self._categorical_elements] = self._low[self._categorical_elements]
        return raw

    def cast_rows(self, raw: Array) -> Array:
        """Return raw rows that another encoder of the same space has made, in this encoder's precision."""
        return raw.astype(self._raw_dtype, copy=False)

    def write_row(self, observation: Any, row: Array) -> None:
        """Copy one observation into a raw row. Raises `SpaceMismatch` if its structure or a shape is wrong."""
        for leaf, span in self._spans:
            values = leaf_values(observation, leaf)
            # A lone number may come bare or in an array. Nothing else is ever broadcast.
            if values.shape != leaf.shape and not values.size == leaf.size == 1:
                raise _wrong_shape(leaf, values)
            row[span] = values.ravel()

    def write_rows(self, batch: Any, raw: Array) -> None:
        """Copy a batch, in which every leaf has a leading axis, into raw rows. Raises `SpaceMismatch` as above."""
        for leaf, span in self._spans:
            values = leaf_values(batch, leaf)
            has_lone_numbers = leaf.size == 1 and values.size == len(raw)
            if values.shape != (len(raw), *leaf.shape) and not has_lone_numbers:
                raise _wrong_shape(leaf, values, f" for each of the {len(raw)} in this batch")
            raw[:, span] = values.reshape(len(raw), leaf.size)

    def to_rows(self, observation: Any) -> tuple[Array, bool]:
        """Return the raw rows of one observation or of a batch, and whether it was a batch.

        In a batch, every leaf has a leading axis.
        """
        if type(observation) is np.ndarray and observation.dtype.kind == "f":  # A fast path for plain vectors.
            if observation.shape == self.vector_shape:
                return observation[None].astype(self._raw_dtype), False
            if observation.shape[1:] == self.vector_shape:
                return observation.astype(self._raw_dtype, "C"), True

        first_values = leaf_values(observation, self.leaves[0])
        is_batch = first_values.ndim > 0 and first_values.shape[1:] == self.leaves[0].shape
        if not is_batch:
            raw = self.empty_rows(1)
            self.write_row(observation, raw[0])
            return raw, False

        raw = self.empty_rows(len(first_values))
        self.write_rows(observation, raw)
        return raw, True

    def from_rows(self, raw: Array) -> Any:
        """Rebuild the observation in one raw row, or the batch of observations in several."""
        return nest_by_path({leaf.path: values for leaf, values in self.split(raw).items()})

    def split(self, raw: Array, dtype: DTypeLike | None = None) -> dict[SpaceLeaf, Array]:
        """Copy each leaf's values out of one raw row or several, in the leaf's shape and, by default, its dtype."""
        batch_shape = raw.shape[:-1]
        return {
            leaf: raw[..., span].reshape(batch_shape + leaf.shape).astype(dtype or leaf.dtype)
            for leaf, span in self._spans
        }

    def encode(self, raw: Array, masks: Array | None = None) -> Array:
        """Return the frames of raw rows, possibly in the same memory. Raises `SpaceMismatch` for an illegal value."""
        # One dot product finds NaN and infinity. Huge finite values trip it too, so only then is each value looked at.
        flat = raw.ravel()
        if not float(flat.dot(flat)) < _FLOAT32_MAX:
            self._raise_if_any(raw, ~(np.abs(raw) <= _FLOAT32_MAX))
        if len(self._discrete_elements):
            self._check_discrete_elements(raw)

        frames = raw[:, : self._num_float_elements] if self._num_pixel_bytes or self.thumbnails else raw
        if len(self._categorical_elements):
            frames = self._one_hot(raw)
        if self._column_scales is not None:
            frames = frames * self._column_scales
        if self.thumbnails:
            shrunk = [thumbnail(raw[:, span]) for thumbnail, span in self._thumbnail_spans]
            frames = np.concatenate([frames, *shrunk], axis=1, dtype=np.float32)
        if masks is not None:
            frames = np.concatenate([frames, masks], axis=1, dtype=np.float32)
        return self._append_pixels(frames, raw) if self._num_pixel_bytes else frames

    def describe_out_of_bounds(self, raw: Array) -> str | None:
        """Describe the first value that lies outside its `Box`, if any does. Such values are usable, but suspect."""
        slack = _FLOAT32_ROUNDING * np.abs(raw)
        positions = np.argwhere((raw + slack < self._low) | (raw - slack > self._high))
        if not len(positions):
            return None
        row, element = positions[0]
        bounds = f"{self._low[element]:g} to {self._high[element]:g}"
        return f"{self._element_name(element)} was {raw[row, element]:g}, outside its declared range of {bounds}"

    def _check_discrete_elements(self, raw: Array) -> None:
        elements = self._discrete_elements
        values = raw[:, elements]
        is_illegal = values != np.rint(values).clip(self._low[elements], self._high[elements])
        if is_illegal.any():
            is_illegal_in_row = np.zeros(raw.shape, bool)
            is_illegal_in_row[:, elements] = is_illegal
            self._raise_if_any(raw, is_illegal_in_row)

    def _one_hot(self, raw: Array) -> Array:
        """Return the float part of the frames, with each categorical element spread over one column a category."""
        frames = np.zeros((len(raw), self._num_float_columns), np.float32)
        frames[:, self._copied_columns] = raw[:, self._copied_elements]
        hot_columns = raw[:, self._categorical_elements].astype(np.int64) + self._one_hot_offsets
        frames[np.arange(len(raw))[:, None], hot_columns] = 1
        return frames

    def _append_pixels(self, floats: Array, raw: Array) -> Array:
        """Return frames of bytes: the floats, the pixels, and padding that lets a frame be viewed as float32."""
        start = _FLOAT32_BYTES * floats.shape[1]
        stop = start + self._num_pixel_bytes
        padding = -self._num_pixel_bytes % _FLOAT32_BYTES
        frames = np.zeros((len(raw), stop + padding), np.uint8)
        frames[:, :start].view(np.float32)[:] = floats

        values = raw[:, self._num_float_elements :]
        pixels = frames[:, start:stop]
        pixels[:] = values
        is_no_byte = pixels != values
        if is_no_byte.any():
            self._raise_if_any(raw, np.pad(is_no_byte, ((0, 0), (self._num_float_elements, 0))))
        return frames

    def _raise_if_any(self, raw: Array, is_illegal: Array) -> None:
        """Raise `SpaceMismatch` for the first value that `is_illegal`, which has the shape of `raw`."""
        positions = np.argwhere(is_illegal)
        if not len(positions):
            return
        row, element = positions[0]
        rule = "a finite number that fits in float32"
        if element in self._discrete_elements or element >= len(self._low) - self._num_pixel_bytes:
            rule = f"a whole number from {self._low[element]:.0f} to {self._high[element]:.0f}"
        raise SpaceMismatch(f"{self._element_name(element)} is {raw[row, element]:.10g}, but must be {rule}", int(row))

    def _element_name(self, element: int) -> str:
        """Name an element of a raw row as the user knows it, such as `observation['map'] element (1, 0)`."""
        leaf, span = next((leaf, span) for leaf, span in self._spans if element < span.stop)
        name = f"observation{format_subscripts(leaf.path)}"
        if not leaf.shape:
            return name
        index = tuple(map(int, np.unravel_index(element - span.start, leaf.shape)))
        return f"{name} element {index if len(index) > 1 else index[0]}"


def flat_bounds(leaves: Sequence[SpaceLeaf]) -> Array:
    """Return the lower and upper bounds of all the leaves' elements, as float64 of shape `[2, elements]`."""
    return np.concatenate([leaf.bounds() for leaf in leaves], axis=1, dtype=np.float64)


def integer_elements(leaves: Sequence[SpaceLeaf]) -> Array:
    """Return for each of the leaves' elements whether it holds whole numbers only."""
    return np.concatenate([np.full(leaf.size, np.dtype(leaf.dtype).kind != "f") for leaf in leaves])


def nest_by_path(values: Mapping[LeafPath, Any]) -> Any:
    """Assemble an observation from its leaves' values. Keys that count from 0 make a tuple, and any others a dict."""
    if () in values:
        return values[()]

    children = {}
    for key in dict.fromkeys(path[0] for path in values):
        children[key] = nest_by_path({path[1:]: value for path, value in values.items() if path[0] == key})
    if set(children) == set(range(len(children))):
        return tuple(children[index] for index in range(len(children)))
    return children


def leaf_values(observation: Any, leaf: SpaceLeaf) -> Array:
    """Return the numbers at a leaf's path in an observation, whatever their shape. Raises `SpaceMismatch` if none."""
    part = observation
    for depth, key in enumerate(leaf.path):
        try:
            part = part[key]
        except (LookupError, TypeError):
            raise SpaceMismatch(
                f"observation{format_subscripts(leaf.path[:depth])} has no [{key!r}], which its space declares: "
                f"it is {part!r:.200}"
            ) from None

    try:
        values = np.asarray(part)
        if values.dtype.kind == "O" and part is not None:
            values = values.astype(np.float64)
        if values.dtype.kind in "biuf":
            return values
    except (ValueError, TypeError, RuntimeError, OverflowError):
        pass
    raise SpaceMismatch(
        f"observation{format_subscripts(leaf.path)} must be numbers of shape {leaf.shape}, not {part!r:.200}"
    )


def _as_slice_if_possible(indices: Array) -> Array | slice:
    """Return ascending indices as a slice if they have no gap, which NumPy copies many times as fast."""
    has_no_gap = len(indices) > 0 and indices[-1] - indices[0] + 1 == len(indices)
    return slice(indices[0], indices[-1] + 1) if has_no_gap else indices


def _holds_pixels(leaf: SpaceLeaf) -> bool:
    """Return whether a leaf looks like pixels from 0 to 255, which are scaled to 1 even in the feature vector."""
    return leaf.dtype == "uint8" and len(leaf.shape) > 1 and math.isclose(max(leaf.high), 255)


def _wrong_shape(leaf: SpaceLeaf, values: Array, batch_clause: str = "") -> SpaceMismatch:
    return SpaceMismatch(
        f"observation{format_subscripts(leaf.path)} has shape {values.shape}, "
        f"but its space declares shape {leaf.shape}{batch_clause}"
    )
