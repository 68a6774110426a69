"""Which parts of an observation are images, and how they are laid out."""

from dataclasses import dataclass

from steeple.spaces.layout import Leaf

SMALLEST_SIDE = 7


@dataclass(frozen=True)
class Image:
    """One image within a frame."""

    height: int
    width: int
    channels: int
    channels_first: bool
    packed: bool
    """Whether it is kept as bytes. Images of any other type than uint8 are kept as float32."""
    scale: float
    """What brings its values to between 0 and 1."""

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels


def as_image(leaf: Leaf) -> Image | None:
    """A Box is an image if it has two sides of 7 or more, and is uint8 or has an axis of channels too."""
    packed = leaf.dtype == "uint8"
    if leaf.kind != "Box" or len(leaf.shape) not in ((2, 3) if packed else (3,)):
        return None
    a, b, c = (*leaf.shape, 1)[:3]
    # Two equal axes are the sides. Otherwise the channels are the shorter end.
    first = len(leaf.shape) == 3 and a != b and (b == c or a < c)
    height, width, channels = (b, c, a) if first else (a, b, c)
    if min(height, width) < SMALLEST_SIDE:
        return None
    bounded = min(leaf.low) >= 0 and 0 < max(leaf.high) <= 2**16
    return Image(height, width, channels, first, packed, 1 / max(leaf.high) if bounded else 1.0)
