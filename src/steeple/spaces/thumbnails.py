"""Shrinking an image to a *thumbnail*, which is small enough for a network to read as a plain list of numbers."""

from typing import Any

import numpy as np

from steeple.spaces.images import ImageLayout, image_layout_of
from steeple.spaces.layout import Array, SpaceLeaf


class Thumbnail:
    """Shrinks images of one layout until their shorter side is `side`. Each new pixel is the mean of what it covers."""

    def __init__(self, image: ImageLayout, side: int) -> None:
        shorter_side = min(image.height, image.width)
        height = image.height * side // shorter_side
        width = image.width * side // shorter_side
        self.size = height * width * image.channels
        """The number of values in a thumbnail."""

        self._image = image
        self._down = (_overlaps(height, image.height) * image.scale).astype(np.float32)
        self._across = np.kron(_overlaps(width, image.width).T, np.eye(image.depth)).astype(np.float32)

    def __call__(self, pixels: Any) -> Any:
        """Return `[rows, size]` thumbnails of `[rows, values]` images, as NumPy's arrays or ONNX's stand-in."""
        image = self._image
        lines = self._down @ pixels.reshape(-1, image.height, image.width * image.depth)
        return (lines @ self._across).reshape(len(pixels), self.size)


def thumbnail_of(leaf: SpaceLeaf, side: int | None) -> Thumbnail | None:
    """Return what shrinks a part of the observation to that side, or None unless it is a larger image."""
    image = image_layout_of(leaf)
    if not (side and image) or min(image.height, image.width) <= side:
        return None
    return Thumbnail(image, side)


def _overlaps(new_length: int, old_length: int) -> Array:
    """Return `[new_length, old_length]`: along one axis, the share of each new pixel that each old one makes up."""
    edges = np.linspace(0, old_length, new_length + 1)[:, None]
    starts = np.arange(old_length)
    overlap = np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)
    return np.asarray(overlap.clip(0) * new_length / old_length)
