"""What all learners' compiled code shares."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from steeple.agents.protocol import Algorithm
from steeple.policy.layers import Weights, gru
from steeple.policy.network import Features, Network, Part
from steeple.spaces.layout import Array

compile_with = partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})
"""`jax.jit`, free to use the widest vectors that a CPU has."""

_TABLE_ROWS, _TABLE_BYTES = 8192, 2**19
_IMAGES_AT_ONCE = 8


def table_capacity(batch: int, row_bytes: int) -> int:
    """How many minibatches to hand over in one call. A table has this shape however few it really holds."""
    return max(1, min(_TABLE_ROWS, _TABLE_BYTES // row_bytes) // batch)


def coefficients(settings: Algorithm, names: Sequence[str], remaining: float, **others: float) -> Array:
    """Settings as one vector. As data and not constants, they cost no compilation when they change."""
    return np.array([others[n] if n in others else settings.scheduled(n, remaining) for n in names], np.float32)


def adam_state(weights: Array) -> Any:
    return optax.ScaleByAdamState(np.zeros((), np.int32), np.zeros_like(weights), np.zeros_like(weights))


def descend(
    weights: Any, gradient: Any, moments: Any, rate: Any, scaler: Any = None, max_norm: Any = None
) -> tuple[Any, Any, Any]:
    """One step, by default of Adam as PyTorch has it. Returns the weights, moments and gradient's length."""
    norm = jnp.sqrt(gradient @ gradient)
    if max_norm is not None:
        gradient = gradient * jnp.minimum(1, max_norm / (norm + 1e-6))
    direction, moments = (scaler or optax.scale_by_adam()).update(gradient, moments)
    return weights - rate * direction, moments, norm


def gradient_of(
    loss: Callable[[Weights], tuple[Any, Any]], network: Network, flat: Any, part: Part = "all"
) -> tuple[Any, Any]:
    """A loss's gradient as a flat vector, and the second thing that the loss returns."""
    # Differentiating through `unflatten` would pad and add every array: a quarter of a small step's time.
    parts, extra = jax.grad(loss, has_aux=True)(network.unflatten(flat, part))
    return network.flatten(jnp, parts, part), extra


def perceive(network: Network, weights: Weights, rows: Any) -> Features:
    """`Network.perceive`, with the convolutions that suit the device."""
    return network.perceive(jnp, weights, rows, partial(_scan_image, network))


def unroll(network: Network, weights: Weights, rows: Any, fresh: Any, length: int) -> Features:
    """The features of sequences of `length` rows each. A row marked `fresh` starts from its own memory."""
    seen = perceive(network, weights, rows)
    if not network.inputs.memory:
        return seen

    def step(memory: Any, now: tuple[Any, Any, Any]) -> tuple[Any, Any]:
        x, stored, restart = now
        memory = gru(jnp, weights, x, jnp.where(restart > 0, stored, memory))
        return memory, memory

    x, stored, restart = (
        a.reshape(-1, length, a.shape[1]).swapaxes(0, 1) for a in (seen.values, seen.memory, fresh[:, None])
    )
    _, memories = jax.lax.scan(step, stored[0], (x, stored, restart))
    return network.recall(jnp, seen, memories.swapaxes(0, 1).reshape(len(rows), -1))


def native_convolve(xp: Any, x: Any, kernel: Any, stride: int) -> Any:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x.astype(jnp.float32), kernel, (stride, stride), "VALID", dimension_numbers=layout
    )


def _scan_image(network: Network, xp: Any, weights: Weights, i: int, pixels: Any) -> Any:
    if jax.default_backend() != "cpu":
        return network.scan_image(xp, weights, i, pixels, native_convolve)
    return network.scan_image(xp, weights, i, pixels)
