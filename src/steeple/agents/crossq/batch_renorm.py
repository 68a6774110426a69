"""A dense layer whose input is batch-renormalised (Ioffe, arXiv:1702.03275), as sb3-contrib computes that.

Once its statistics are known, a normalisation only scales and shifts each feature. So it can be *folded* into the
weights of the dense layer, and a policy with folded weights needs no layer of a new kind.

Every array has a first axis for several multi-layer perceptrons (MLPs) of one shape, such as the critics. Activations
are `[MLPs, features, rows]`. With the rows last, XLA's fast CPU kernel takes all three products of a gradient step.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from steeple.agents.learning.products import materialize

_MAX_STD_RATIO = 3.0
"""The paper's r_max: how many times wider or narrower than the running spread a minibatch's is corrected for."""
_MAX_MEAN_DISTANCE = 5.0
"""The paper's d_max: how many running standard deviations of a minibatch's offset are corrected for."""


class Moments(NamedTuple):
    """The `[MLPs, features]` means and variances of a layer's input."""

    mean: Any
    variance: Any


class Layer(NamedTuple):
    """What a layer learns. It computes `(gain * standardised input + shift) @ weight + bias`."""

    gain: Any
    shift: Any
    weight: Any
    """`[MLPs, inputs, outputs]`"""
    bias: Any


class Renormalization(NamedTuple):
    """What a layer in training needs to know, besides its minibatch."""

    running: Moments
    is_warm: jax.Array
    """Whether the warm-up is over. Until then, this is plain batch normalisation."""
    eps: Any


def fold(layer: Layer, moments: Moments, eps: Any) -> tuple[jax.Array, jax.Array]:
    """Return the weight and the bias of the plain dense layer that does what `layer` does with these moments."""
    gain = layer.gain * jax.lax.rsqrt(moments.variance + eps)
    shift = layer.shift - gain * moments.mean
    return gain[..., None] * layer.weight, layer.bias + _weighted_sum(shift, layer.weight)


def unfold(weight: jax.Array, bias: jax.Array, moments: Moments, eps: Any) -> Layer:
    """Return a layer with no gain and no shift that `fold` would turn into this weight and bias."""
    return Layer(
        gain=jnp.ones_like(moments.mean),
        shift=jnp.zeros_like(moments.mean),
        weight=jnp.sqrt(moments.variance + eps)[..., None] * weight,
        bias=bias + _weighted_sum(moments.mean, weight),
    )


def center(x: jax.Array) -> tuple[jax.Array, Moments]:
    """Return activations less their mean over the rows, and that mean with the unbiased variance."""
    mean = x.mean(axis=-1)
    centered = x - mean[..., None]
    return centered, Moments(mean, (centered * centered).sum(axis=-1) / (x.shape[-1] - 1))


def dense(weight: jax.Array, bias: jax.Array, x: jax.Array) -> jax.Array:
    """Apply a plain dense layer to activations."""
    transposed: jax.Array = materialize(weight.mT)
    return transposed @ x + bias[..., None]


@jax.custom_vjp
def apply_in_training(layer: Layer, x: jax.Array, renorm: Renormalization) -> tuple[jax.Array, Moments]:
    """Return a layer's output, and the moments of the minibatch `x`, which have no gradient."""
    return _forward(layer, x, renorm)[0]


def _forward(layer: Layer, x: jax.Array, renorm: Renormalization) -> tuple[tuple[jax.Array, Moments], Any]:
    """Return what `apply_in_training` does, and the values that `_backward` needs."""
    centered, batch = center(x)

    def fold_for_centered(layer: Layer, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
        return fold(layer, _moments_to_use(Moments(batch.mean, variance), renorm), renorm.eps)

    (weight, bias), fold_backward = jax.vjp(fold_for_centered, layer, batch.variance)
    return (dense(weight, bias, centered), batch), (centered, weight, fold_backward)


def _backward(saved: Any, gradients: tuple[jax.Array, Moments]) -> tuple[Layer, jax.Array, None]:
    """Return the gradients of the layer and of its input.

    Automatic differentiation would make several more passes over the activations. Here, the gradients of the gain, the
    shift and the variance all come from those of the folded weights.
    """
    centered, weight, fold_backward = saved
    output_gradient, _ = gradients
    num_rows = centered.shape[-1]

    bias_gradient = output_gradient.sum(axis=-1)
    layer_gradient, variance_gradient = fold_backward((_weight_gradient(centered, output_gradient), bias_gradient))

    through_variance = 2 / (num_rows - 1) * variance_gradient[..., None] * centered
    through_mean = weight @ bias_gradient[..., None] / num_rows
    return layer_gradient, weight @ output_gradient + through_variance - through_mean, None


apply_in_training.defvjp(_forward, _backward)


def _moments_to_use(batch: Moments, renorm: Renormalization) -> Moments:
    """Return the moments by which to standardise a minibatch that has already been centred.

    After the warm-up, they have about the effect of the running moments, but the gradient of the minibatch's own.
    """
    running, is_warm, eps = renorm
    running_std = jnp.sqrt(running.variance + eps)
    ratio = jnp.clip(jnp.sqrt(batch.variance + eps) / running_std, 1 / _MAX_STD_RATIO, _MAX_STD_RATIO)
    distance = jnp.clip((batch.mean - running.mean) / running_std, -_MAX_MEAN_DISTANCE, _MAX_MEAN_DISTANCE)
    ratio = jax.lax.stop_gradient(jnp.where(is_warm, ratio, 1))
    distance = jax.lax.stop_gradient(jnp.where(is_warm, distance, 0))

    # A constant feature, such as a dead unit, has a variance of zero, at which a root has no gradient.
    is_varied = batch.variance > 0
    batch_std = jnp.sqrt(jnp.where(is_varied, batch.variance, 1)) * is_varied
    return Moments(-distance * batch_std / ratio, batch.variance / ratio**2)


def _weight_gradient(x: jax.Array, output_gradient: jax.Array) -> jax.Array:
    """Return the gradient of a dense layer's weight. XLA repacks a product's right side, so that is the smaller one."""
    if x.size >= output_gradient.size:
        return x @ output_gradient.mT
    transposed: jax.Array = materialize(output_gradient @ x.mT)
    return transposed.mT


def _weighted_sum(inputs: jax.Array, weight: jax.Array) -> jax.Array:
    """Multiply one `[MLPs, inputs]` row by each MLP's weight."""
    return (inputs[:, None] @ weight)[:, 0]
