"""Winograd's convolution (Lavin and Gray, arXiv:1509.09308), which needs a third to a half of the multiplications.

Along one axis, a convolution is a product of polynomials in disguise. So it can be done in three linear steps:
transform the input and the kernel into values at a few *points*, multiply those point by point, and transform back.
With channels, each point's multiplication is a matrix product. Rounding errors grow quickly with the number of points,
so an axis is cut into *tiles* that are transformed apart.
"""

import math
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from steeple.spaces.layout import Array

_FINITE_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)
"""With infinity, a tile's points. They keep float32's error near 1e-5 (Barabasz et al., arXiv:1803.10986)."""


class _Transforms(NamedTuple):
    """The matrices of the three steps along one axis. The paper calls them Bᵀ, G and Aᵀ."""

    input: Array
    """`[points, inputs]`"""
    kernel: Array
    """`[points, kernel size]`"""
    output: Array
    """`[outputs, points]`"""


def winograd_convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolve `[rows, height, width, channels]` with a `[size, size, channels, filters]` kernel, at a stride of 1."""
    num_rows, height, width, channels = x.shape
    size, _, _, filters = kernel.shape
    down = _transforms(height, size)
    across = _transforms(width, size)

    x_at_points = _transform_plane(down.input, across.input, x.transpose(1, 2, 0, 3))
    kernel_at_points = _transform_plane(down.kernel, across.kernel, kernel)
    products = x_at_points.reshape(-1, num_rows, channels) @ kernel_at_points.reshape(-1, channels, filters)
    products = products.reshape(*x_at_points.shape[:2], num_rows, filters)
    return _transform_plane(down.output, across.output, products).transpose(2, 0, 1, 3)


def share_of_multiplications(image_shape: tuple[int, ...], kernel_shape: tuple[int, ...]) -> float:
    """Return the multiplications for one `[height, width, channels]` image, as a share of a plain convolution's.

    The transforms count too, and outweigh the saving for a large image with few channels.
    """
    height, width, channels = image_shape
    size, _, _, filters = kernel_shape
    output_height, points_down = _transforms(height, size).output.shape
    output_width, points_across = _transforms(width, size).output.shape

    into_points = points_down * width * (height + points_across) * channels
    at_points = points_down * points_across * channels * filters
    out_of_points = output_height * points_across * (points_down + output_width) * filters
    plain = output_height * output_width * math.prod(kernel_shape)
    return float((into_points + at_points + out_of_points) / plain)


@jax.custom_vjp
def _transform_plane(down: Array, across: Array, x: jax.Array) -> jax.Array:
    """Multiply the first axis of `x` by the matrix `down`, and the second by `across`."""
    height, width, *other_axes = x.shape
    half_done = (down @ x.reshape(height, -1)).reshape(len(down), width, -1)
    done = jnp.broadcast_to(across, (len(down), *across.shape)) @ half_done
    return done.reshape(len(down), len(across), *other_axes)


# The gradient is the transposed transform. JAX's own would transpose the large array in place of the small ones.
_transform_plane.defvjp(
    lambda down, across, x: (_transform_plane(down, across, x), (down.T, across.T)),
    lambda transposed, gradient: (None, None, _transform_plane(*transposed, gradient)),
)


@cache
def _transforms(num_inputs: int, kernel_size: int) -> _Transforms:
    """Return the transforms of a whole axis, which have those of its tiles along their diagonals."""
    num_outputs = num_inputs - kernel_size + 1
    outputs_per_tile = len(_FINITE_POINTS) + 2 - kernel_size
    tiles = []
    for start in range(0, num_outputs, outputs_per_tile):
        tile_outputs = min(outputs_per_tile, num_outputs - start)
        num_points = tile_outputs + kernel_size - 1
        padding = ((0, 0), (start, num_outputs - start - tile_outputs))
        interpolation = np.linalg.inv(_evaluation(num_points, num_points))
        tiles.append(
            _Transforms(
                input=np.pad(interpolation.T, padding),
                kernel=_evaluation(num_points, kernel_size),
                output=np.pad(_evaluation(num_points, tile_outputs), padding).T,
            )
        )
    inputs, kernels, outputs = zip(*tiles, strict=True)
    return _Transforms(
        np.vstack(inputs, dtype=np.float32), np.vstack(kernels, dtype=np.float32), np.hstack(outputs, dtype=np.float32)
    )


def _evaluation(num_points: int, num_coefficients: int) -> Array:
    """Return the matrix from a polynomial's coefficients to its values. That at infinity is its last coefficient."""
    at_finite_points = np.vander(_FINITE_POINTS[: num_points - 1], num_coefficients, increasing=True)
    return np.vstack([at_finite_points, np.eye(num_coefficients)[-1]])
