"""The policy and value networks, written once for `numpy` and `jax.numpy` (called `xp`)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from steeple.policy.distributions import Distribution, Gaussian
from steeple.spaces.layout import Array

Weights = Mapping[str, Any]

ACTIVATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "tanh": lambda xp, x: xp.tanh(x),
    "relu": lambda xp, x: x * (x > 0),  # `maximum` would have a gradient of one half at zero
    "leaky_relu": lambda xp, x: xp.where(x > 0, x, 0.01 * x),
    "elu": lambda xp, x: xp.where(x > 0, x, xp.expm1(xp.where(x > 0, 0, x))),
}


@dataclass(frozen=True)
class Network:
    """The shape of two separate multi-layer perceptrons. Equal networks share compiled code.

    Weights travel as one flat float32 vector, which makes an optimiser step a handful of operations.
    """

    inputs: int
    policy_widths: tuple[int, ...]
    value_widths: tuple[int, ...]
    activation: str
    distribution: Distribution

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every array's name and shape, in the order of the flat vector."""
        shapes: dict[str, tuple[int, ...]] = {}
        for part, sizes in (
            ("policy", (self.inputs, *self.policy_widths, self.distribution.outputs)),
            ("value", (self.inputs, *self.value_widths, 1)),
        ):
            for (weight, bias), shape in zip(self._layers[part], pairwise(sizes), strict=True):
                shapes |= {weight: shape, bias: shape[1:]}
        shapes["log_std"] = (self.distribution.size if isinstance(self.distribution, Gaussian) else 0,)
        return shapes

    @cached_property
    def _layers(self) -> dict[str, list[tuple[str, str]]]:
        return {
            part: [(f"{part}.{i}.weight", f"{part}.{i}.bias") for i in range(len(widths) + 1)]
            for part, widths in (("policy", self.policy_widths), ("value", self.value_widths))
        }

    def initial_weights(self, rng: np.random.Generator, *, orthogonal: bool, log_std: float) -> Array:
        """A flat vector drawn as in Stable-Baselines3, with or without its `ortho_init`."""
        weights = {"log_std": np.full(self.shapes["log_std"], log_std)}
        for part, last_gain in (("policy", 0.01), ("value", 1.0)):
            for weight, bias in self._layers[part]:
                rows, columns = self.shapes[weight]
                if orthogonal:
                    gain = last_gain if weight == self._layers[part][-1][0] else math.sqrt(2)
                    weights[weight], weights[bias] = gain * _orthogonal(rng, rows, columns), np.zeros(columns)
                else:
                    drawn = rng.uniform(-1, 1, (rows + 1, columns)) / math.sqrt(rows)
                    weights[weight], weights[bias] = drawn[:-1], drawn[-1]
        return np.asarray(self.flatten(np, weights))

    def flatten(self, xp: Any, weights: Weights) -> Any:
        return xp.concatenate([weights[name].ravel() for name in self.shapes], dtype=np.float32)

    def unflatten(self, flat: Any) -> Weights:
        """Named views of a flat vector."""
        weights, start = {}, 0
        for name, shape in self.shapes.items():
            stop = start + math.prod(shape)
            weights[name], start = flat[start:stop].reshape(shape), stop
        return weights

    def outputs(self, xp: Any, weights: Weights, x: Any) -> Any:
        """`[rows, inputs]` to the distribution's `[rows, outputs]`."""
        return self._forward(xp, weights, "policy", x)

    def value(self, xp: Any, weights: Weights, x: Any) -> Any:
        """`[rows, inputs]` to `[rows]` of state values."""
        return self._forward(xp, weights, "value", x)[:, 0]

    def _forward(self, xp: Any, weights: Weights, part: str, x: Any) -> Any:
        activate = ACTIVATIONS[self.activation]
        *hidden, (last_weight, last_bias) = self._layers[part]
        for weight, bias in hidden:
            x = activate(xp, x.dot(weights[weight]) + weights[bias])
        return x.dot(weights[last_weight]) + weights[last_bias]


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> Array:
    """A uniformly drawn matrix with orthonormal rows or columns (Saxe et al., arXiv:1312.6120)."""
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r))
    return np.asarray(q if rows >= columns else q.T)
