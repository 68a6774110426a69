"""What happens to features before the network sees them: stacking, then normalising."""

from dataclasses import dataclass

import numpy as np

from steeple.spaces.layout import Array

CLIP = 10.0


def first_frames(features: Array, frames: int) -> Array:
    """The stack at the start of an episode: its first frame, repeated. `[rows, frames * size]`."""
    return np.tile(features, frames) if frames > 1 else features


def push_frame(stack: Array, features: Array) -> Array:
    """Drop the oldest frame of each row and append the newest. A stack of one is `features` itself."""
    size = features.shape[1]
    return features if stack.shape[1] == size else np.concatenate([stack[:, size:], features], axis=1)


@dataclass(frozen=True)
class Normalizer:
    """Fixed statistics that bring each input near zero mean and unit variance."""

    mean: Array
    scale: Array

    def __call__(self, x: Array) -> Array:
        scaled = (x - self.mean) * self.scale
        return np.minimum(np.maximum(scaled, -CLIP, out=scaled), CLIP, out=scaled)  # type: ignore[no-any-return]
