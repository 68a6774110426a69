"""Matrix products whose gradients are written in the forms that XLA runs fastest on a CPU."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp

materialize: Callable[[Any], Any] = jax.lax.optimization_barrier
"""Makes XLA really compute a value, where it would otherwise fold a transpose into the next product."""


@jax.custom_vjp
def _dot(x: jax.Array, weight: jax.Array) -> jax.Array:
    """Multiply a layer's input by its weights, with `_dot_backward` as the gradient."""
    return x @ weight


def _dot_forward(x: jax.Array, weight: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    """Return the product, and the values that `_dot_backward` needs."""
    return x @ weight, (x, weight)


def _dot_backward(inputs: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the gradients of a layer's input and of its weights.

    XLA's fast CPU kernel takes no transposed left side, which is what the weights' gradient has. So whichever arrays
    are smaller are really transposed: the input, or else the incoming gradient and the result.
    """
    x, weight = inputs
    input_gradient = gradient @ weight.T
    if jax.default_backend() != "cpu":
        return input_gradient, x.T @ gradient
    if x.size <= gradient.size + weight.size:
        return input_gradient, materialize(x.T) @ gradient
    return input_gradient, materialize(materialize(gradient.T) @ x).T


_dot.defvjp(_dot_forward, _dot_backward)

fast_jnp = SimpleNamespace(**vars(jnp) | {"dot": _dot})
"""`jax.numpy` with a `dot` of two matrices whose gradient is faster. Use it as `xp` in layers under a loss."""
