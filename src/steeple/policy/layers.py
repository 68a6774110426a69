"""The layers that networks are made of, and how their weights are initialised.

`xp` is `numpy`, `jax.numpy`, or the stand-in for those that writes an ONNX graph. Images have their channels last.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from steeple.spaces.images import ImageLayout
from steeple.spaces.layout import Array

Weights = Mapping[str, Any]
"""A network's arrays by name, such as `policy.0.weight`."""

ACTIVATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "tanh": lambda xp, x: xp.tanh(x),
    "relu": lambda xp, x: x * (x > 0),  # `maximum` would have a gradient of one half at zero.
    "leaky_relu": lambda xp, x: xp.where(x > 0, x, 0.01 * x),
    "elu": lambda xp, x: xp.where(x > 0, x, xp.expm1(xp.where(x > 0, 0, x))),
}
"""The activation functions by name. Each takes `xp` and an array."""


class ConvLayer(NamedTuple):
    """The dimensions of one unpadded convolution with a square kernel."""

    kernel_size: int
    stride: int
    filters: int


NATURE_CNN = (ConvLayer(8, 4, 32), ConvLayer(4, 2, 64), ConvLayer(3, 1, 64))
"""DQN's layers (Mnih et al., 2015), which need an image with sides of 36 or more."""
_MEDIUM_CNN = (ConvLayer(4, 2, 16), ConvLayer(3, 1, 32))
_SMALL_CNN = (ConvLayer(3, 1, 16), ConvLayer(3, 1, 32))
_MIN_NATURE_SIDE = 36
_MIN_MEDIUM_SIDE = 16

_MID_GREY = np.float32(0.3)
"""A typical brightness from 0 to 1, which is subtracted to centre the newest frame as frame differences are centred."""
_LARGE_MATRIX_SIZE = 2**22
"""The number of entries above which a QR decomposition is slow enough to be worth avoiding."""


def conv_layers_for(image: ImageLayout) -> tuple[ConvLayer, ...]:
    """Return the convolutions that suit an image of this size."""
    side = min(image.height, image.width)
    if side >= _MIN_NATURE_SIDE:
        return NATURE_CNN
    return _MEDIUM_CNN if side >= _MIN_MEDIUM_SIDE else _SMALL_CNN


def output_side(side: int, layers: Sequence[ConvLayer]) -> int:
    """Return the height or width of the last layer's output, for an input of that height or width."""
    for layer in layers:
        side = (side - layer.kernel_size) // layer.stride + 1
    return side


def covering_side(side: int, layers: Sequence[ConvLayer]) -> int:
    """Return the least height or width, from `side` up, of which the layers read every pixel.

    A convolution drops what is left after its last whole stride, so the Nature CNN reads 84 pixels of 84 to 91.
    """
    for layer in layers:
        side = max(math.ceil((side - layer.kernel_size) / layer.stride), 0) + 1
    for layer in reversed(layers):
        side = (side - 1) * layer.stride + layer.kernel_size
    return side


def padding_margins(image: ImageLayout) -> tuple[int, int]:
    """Return the rows below an image, and the columns to its right, to add for its CNN to read all of it."""
    layers = conv_layers_for(image)
    return covering_side(image.height, layers) - image.height, covering_side(image.width, layers) - image.width


def pad_images(xp: Any, images: Any, below: int, right: int) -> Any:
    """Add zeros below and to the right of `[rows, height, width, channels]` images."""
    if xp is not np:
        return xp.pad(images, ((0, 0), (0, below), (0, right), (0, 0)))

    # `np.pad` takes longer than a small image's whole convolution.
    rows, height, width, channels = images.shape
    padded = np.zeros((rows, height + below, width + right, channels), images.dtype)
    padded[:, :height, :width] = images
    return padded


def convolve(xp: Any, x: Any, kernel: Any, stride: int) -> Any:
    """Convolve `[rows, height, width, channels]` with a `[size, size, channels, filters]` kernel, without padding.

    This is one matrix product with the input's patches. Once the stride is folded away, they are a few plain slices.
    """
    blocks, kernel = fold_stride(x, kernel, stride)
    size, _, _, filters = kernel.shape
    height = blocks.shape[1] - size + 1
    width = blocks.shape[2] - size + 1

    slices = [blocks[:, top : top + height, left : left + width] for top in range(size) for left in range(size)]
    matrix = kernel.reshape(-1, filters)
    patches = xp.concatenate(slices, axis=3).reshape(len(x) * height * width, len(matrix))
    return xp.dot(patches.astype(np.float32), matrix).reshape(len(x), height, width, filters)


def fold_stride(x: Any, kernel: Any, stride: int) -> tuple[Any, Any]:
    """Return the images and the kernel whose convolution at a stride of 1 equals that of these at `stride`.

    Each `stride` × `stride` block of pixels becomes one pixel with more channels. The kernel's size is a multiple of
    the stride.
    """

    def fold(images: Any) -> Any:
        rows, height, width, channels = images.shape
        down = height // stride
        across = width // stride
        blocks = images[:, : down * stride, : across * stride].reshape(rows, down, stride, across, stride * channels)
        return blocks.transpose(0, 1, 3, 2, 4).reshape(rows, down, across, stride * stride * channels)

    size, _, _, filters = kernel.shape
    folded_kernel = fold(kernel.reshape(1, size, size, -1))
    return fold(x), folded_kernel.reshape(size // stride, size // stride, -1, filters)


def fold_frame_differences(xp: Any, kernel: Any, bias: Any, num_frames: int, gain: float) -> tuple[Any, Any]:
    """Turn a convolution of frame differences into the kernel and the bias that do the same to plain frames.

    `kernel` and `bias` expect the channels of each older frame `t` to hold `gain × (frame[t + 1] − frame[t])`, and
    those of the newest frame to hold that frame minus `_MID_GREY`.
    """
    by_frame = kernel.reshape(*kernel.shape[:2], num_frames, -1, kernel.shape[3])
    on_differences = np.float32(gain) * by_frame[:, :, :-1]
    on_newest = by_frame[:, :, -1:]

    added = xp.concatenate([xp.zeros_like(on_newest), on_differences], axis=2)
    subtracted = xp.concatenate([on_differences, -on_newest], axis=2)
    return (added - subtracted).reshape(kernel.shape), bias - _MID_GREY * on_newest.sum(axis=(0, 1, 2, 3))


def gru(xp: Any, weights: Weights, x: Any, memory: Any) -> Any:
    """Return the next memory of a gated recurrent unit (Cho et al., arXiv:1406.1078), gated as PyTorch's is."""
    size = memory.shape[1]
    from_input = x.dot(weights["gru.input.weight"]) + weights["gru.input.bias"]
    from_memory = memory.dot(weights["gru.memory.weight"]) + weights["gru.memory.bias"]

    gate_inputs = from_input[:, : 2 * size] + from_memory[:, : 2 * size]
    gates = 0.5 + 0.5 * xp.tanh(0.5 * gate_inputs)  # The sigmoid, which NumPy lacks.
    reset_gate = gates[:, :size]
    update_gate = gates[:, size:]

    candidate = xp.tanh(from_input[:, 2 * size :] + reset_gate * from_memory[:, 2 * size :])
    return update_gate * memory + (1 - update_gate) * candidate


def initialize_layer(rng: np.random.Generator, shape: tuple[int, ...], gain: float | None) -> tuple[Array, Array]:
    """Draw a layer's initial weight and bias.

    With a `gain`, the weight is orthogonal (arXiv:1312.6120) and the bias is zero. Without one, both are uniform, as
    PyTorch's are by default.
    """
    fan_in = math.prod(shape[:-1])
    fan_out = shape[-1]
    if gain is None:
        drawn = rng.uniform(-1, 1, (fan_in + 1, fan_out)) / math.sqrt(fan_in)
        return drawn[:-1].reshape(shape), drawn[-1]

    tall = orthonormalize(rng.standard_normal((max(fan_in, fan_out), min(fan_in, fan_out))))
    weight = tall if fan_in >= fan_out else tall.T
    return gain * weight.reshape(shape), np.zeros(fan_out)


def orthonormalize(tall: Array) -> Array:
    """Return the Q of a random tall matrix's QR decomposition, for an R with a positive diagonal."""
    num_rows, num_columns = tall.shape
    if tall.size > _LARGE_MATRIX_SIZE and num_rows >= 4 * num_columns:
        # The dense layer after a large image gets here. Random columns this long are nearly orthogonal already, so
        # the Cholesky factor gives Q just as exactly, and much more quickly.
        return np.asarray(tall @ np.linalg.inv(np.linalg.cholesky(tall.T @ tall)).T)
    q, r = np.linalg.qr(tall)
    return np.asarray(q * np.sign(np.diag(r)))
