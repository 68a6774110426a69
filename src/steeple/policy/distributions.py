"""How a network's outputs become a random choice.

`xp` is `numpy` or `jax.numpy`. Outputs are `[rows, outputs]` and choices `[rows, size]`. Noise is drawn
apart from its use, so that a whole rollout's can be drawn at once; without noise the choice is greedy.
"""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np

from steeple.errors import Diverged
from steeple.spaces.layout import Array, Leaf

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Distribution(Protocol):
    """A family of distributions over choices. `log_std` is empty unless the family has a learnt spread."""

    @property
    def outputs(self) -> int: ...

    @property
    def size(self) -> int: ...

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...], log_std: Array) -> Array:
        """`[*shape, outputs]` of noise. Choosing greedily from outputs plus noise samples the policy."""

    def greedy(self, outputs: Array) -> Array:
        """The likeliest choice of each row."""

    def assess(self, xp: Any, outputs: Any, log_std: Any, choice: Any) -> tuple[Any, Any]:
        """Each row's log-probability of its choice, and its entropy."""


@dataclass(frozen=True)
class Categorical:
    """Independent picks, each one of `counts[i]` options. Sampled with the Gumbel-max trick."""

    counts: tuple[int, ...]

    @property
    def outputs(self) -> int:
        return sum(self.counts)

    @property
    def size(self) -> int:
        return len(self.counts)

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...], log_std: Array) -> Array:
        return rng.gumbel(size=(*shape, self.outputs)).astype(np.float32)

    def greedy(self, outputs: Array) -> Array:
        if len(self.counts) == 1:
            return outputs.argmax(axis=1, keepdims=True)  # type: ignore[no-any-return]
        return np.stack([logits.argmax(axis=1) for logits in self._split(outputs)], axis=1)

    def assess(self, xp: Any, outputs: Any, log_std: Any, choice: Any) -> tuple[Any, Any]:
        log_prob = entropy = 0.0
        for i, logits in enumerate(self._split(outputs)):
            shifted = logits - logits.max(axis=1, keepdims=True)
            log_p = shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))
            log_prob += xp.where(choice[:, i : i + 1] == xp.arange(self.counts[i]), log_p, 0).sum(axis=1)
            entropy -= (xp.exp(log_p) * log_p).sum(axis=1)
        return log_prob, entropy

    def _split(self, outputs: Any) -> list[Any]:
        return [outputs[:, start:stop] for start, stop in pairwise(accumulate(self.counts, initial=0))]


@dataclass(frozen=True)
class Bernoulli:
    """Independent switches, each on with the sigmoid of its output."""

    size: int

    @property
    def outputs(self) -> int:
        return self.size

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...], log_std: Array) -> Array:
        return rng.logistic(size=(*shape, self.size)).astype(np.float32)

    def greedy(self, outputs: Array) -> Array:
        return outputs > 0

    def assess(self, xp: Any, outputs: Any, log_std: Any, choice: Any) -> tuple[Any, Any]:
        softplus = xp.logaddexp(0, outputs)
        on = xp.exp(outputs - softplus)
        return (choice * outputs - softplus).sum(axis=1), (softplus - on * outputs).sum(axis=1)


@dataclass(frozen=True)
class Gaussian:
    """Independent normals around the outputs, with a spread that does not depend on the observation."""

    size: int

    @property
    def outputs(self) -> int:
        return self.size

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...], log_std: Array) -> Array:
        return np.asarray(rng.standard_normal((*shape, self.size), np.float32) * np.exp(log_std))

    def greedy(self, outputs: Array) -> Array:
        # Passed on, a NaN would come back from the environment and be taken for its fault.
        if not math.isfinite(outputs.sum()):
            raise Diverged("the policy's actions are no longer finite")
        return outputs

    def assess(self, xp: Any, outputs: Any, log_std: Any, choice: Any) -> tuple[Any, Any]:
        z = (choice - outputs) * xp.exp(-log_std)
        log_prob = -(0.5 * z * z + log_std + _LOG_SQRT_2PI).sum(axis=1)
        return log_prob, xp.broadcast_to((log_std + 0.5 + _LOG_SQRT_2PI).sum(), log_prob.shape)


def distribution_for(action: Leaf) -> Distribution:
    """The family that Stable-Baselines3 uses for this kind of action space."""
    if action.categorical:
        return Categorical(tuple(action.counts().tolist()))
    return Gaussian(action.size) if action.kind == "Box" else Bernoulli(action.size)
