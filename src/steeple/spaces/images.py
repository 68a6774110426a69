"""Deciding which parts of an observation are images, and which of their axes are height, width and channels.

Each part is a *leaf* of the observation space: one array-valued space, such as a `Box`.
"""

from dataclasses import dataclass
from typing import NamedTuple

from steeple.spaces.layout import SpaceLeaf

SMALLEST_SIDE = 7
_LARGEST_TABLE_SIDE = 35
"""A matrix that is not of bytes, with a side no longer than this, is taken for a table of features."""
_LARGEST_PIXEL_VALUE = 2**16


class ImageReading(NamedTuple):
    """How a policy reads the images in its observations."""

    cnn: bool
    """Whether they are kept apart for a convolutional network. Otherwise they join the feature vector."""
    thumbnail: int | None = None
    """Without a CNN, the length that an image's shorter side is shrunk to, if it is longer."""


BY_CNN = ImageReading(cnn=True)
FLATTENED = ImageReading(cnn=False)


@dataclass(frozen=True)
class ImageLayout:
    """How one image lies in an encoded observation: as `[planes, height, width, depth]`."""

    planes: int
    """The channels that come before the height, such as stacked frames or the colours of a channels-first image."""
    height: int
    width: int
    depth: int
    """The channels that come after the width, such as the colours of a channels-last image."""
    packed: bool
    """Whether the pixels are kept as bytes. An image of any other type than uint8 is kept as float32."""
    scale: float
    """The factor that brings the pixels to between 0 and 1."""

    @property
    def channels(self) -> int:
        """The number of channels that a convolution sees."""
        return self.planes * self.depth

    @property
    def size(self) -> int:
        """The number of values in the image."""
        return self.height * self.width * self.channels


def image_layout_of(leaf: SpaceLeaf) -> ImageLayout | None:
    """Return a leaf's layout if it is an image, and otherwise None.

    An image is a `Box` with two sides of at least `SMALLEST_SIDE`. It may have channels first or last, and a leading
    axis of stacked frames.
    """
    if leaf.kind != "Box" or not 2 <= len(leaf.shape) <= 4:
        return None

    planes, height, width, depth = _four_axes(leaf.shape)
    is_bytes = leaf.dtype == "uint8"
    may_be_table = len(leaf.shape) == 2 and not is_bytes
    smallest_side = _LARGEST_TABLE_SIDE + 1 if may_be_table else SMALLEST_SIDE
    if min(height, width) < smallest_side:
        return None

    has_pixel_range = min(leaf.low) >= 0 and 0 < max(leaf.high) <= _LARGEST_PIXEL_VALUE
    scale = 1 / max(leaf.high) if has_pixel_range else 1.0
    return ImageLayout(planes, height, width, depth, packed=is_bytes, scale=scale)


def _four_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return a shape of two to four axes as `(planes, height, width, depth)`."""
    if len(shape) == 2:
        return (1, *shape, 1)

    frames = shape[0] if len(shape) == 4 else 1
    first, middle, last = shape[-3:]
    # Two equal axes are the sides. If there are none, the channels are at the shorter end.
    has_channels_first = first != middle and (middle == last or first < last)
    if has_channels_first:
        return (frames * first, middle, last, 1)
    return (frames, first, middle, last)
