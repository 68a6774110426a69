"""The fastest way to convolve a batch of images under JAX, which depends on the device and on the images' size.

Images are `[rows, height, width, channels]`. A *patch* is the pixels that one position of the kernel covers.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from steeple.agents.learning.products import fast_jnp
from steeple.agents.learning.winograd import share_of_multiplications, winograd_convolve
from steeple.policy.layers import convolve, fold_stride

_MIN_WINOGRAD_IMAGES = 32
"""Fewer do not pay for transforming the kernel."""
_MAX_WINOGRAD_SHARE = 0.8
"""Winograd's method moves more memory, so it wins only with less than this share of the multiplications."""
_PATCH_VALUES_PER_CHUNK = 2**19
"""The patches of a few Atari-sized images, which fit in a CPU's cache."""


def fastest_convolve(xp: Any, x: Any, kernel: Any, stride: int) -> jax.Array:
    """Compute what `layers.convolve` does."""
    if jax.default_backend() != "cpu":
        return native_convolve(xp, x, kernel, stride)

    x, kernel = fold_stride(x, kernel, stride)
    if len(x) >= _MIN_WINOGRAD_IMAGES and share_of_multiplications(x.shape[1:], kernel.shape) < _MAX_WINOGRAD_SHARE:
        return winograd_convolve(x.astype(jnp.float32), kernel)
    return _convolve_in_chunks(x, kernel)


def native_convolve(xp: Any, x: Any, kernel: Any, stride: int) -> jax.Array:
    """Convolve with XLA's own convolution, which is meant for a GPU."""
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x.astype(jnp.float32), kernel, (stride, stride), "VALID", dimension_numbers=layout
    )


def _convolve_in_chunks(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolve a few images at a time, so that their patches stay in the cache.

    The patches are cut again for the gradient, which is cheaper than keeping them.
    """

    def convolve_chunk(images: jax.Array) -> Any:
        return convolve(fast_jnp, images, kernel, 1)

    num_images = len(x)
    most_images = max(1, _PATCH_VALUES_PER_CHUNK // (math.prod(x.shape[1:]) * len(kernel) ** 2))
    if num_images <= 2 * most_images:
        return jnp.asarray(convolve_chunk(x))

    images_per_chunk = 2 ** int(math.log2(most_images))  # Most batches then need no padding.
    padded = jnp.pad(x, ((0, -num_images % images_per_chunk), (0, 0), (0, 0), (0, 0)))
    chunks = padded.reshape(-1, images_per_chunk, *x.shape[1:])
    results: jax.Array = jax.lax.map(jax.checkpoint(convolve_chunk, prevent_cse=False), chunks)
    return results.reshape(-1, *results.shape[2:])[:num_images]
