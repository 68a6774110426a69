"""Action distributions: how a network's outputs become a raw action, and how likely that action is.

Outputs are `[rows, outputs]`. A *raw action*, called `choice` where it is an argument, is `[rows, size]` and not
yet shifted, scaled or clipped for the environment. `xp` is `numpy` or `jax.numpy`. Noise is drawn apart from its use,
so that a whole rollout's can be drawn at once.

The names of these classes and of their fields are stored in policy files. Fields on which no compiled code depends are
left out of comparisons, so that changing them compiles nothing.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np

from steeple.errors import Diverged, InputError
from steeple.spaces.composite import CompositeSpace
from steeple.spaces.layout import Array, SpaceLeaf

MASKED = np.float32(-1e30)
"""The output for an illegal action. It is finite, so that its probability times its logarithm is zero."""
# The limits of a log standard deviation that the network outputs, as in Stable-Baselines3's SAC.
MIN_LOG_STD = -20
MAX_LOG_STD = 2

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_EPSILON = 1e-6
_MAX_SQUASHED_SDE_MEAN = 2


class Distribution(Protocol):
    """A family of distributions over raw actions. `log_std` is the weight of that name, which may be empty."""

    @property
    def outputs(self) -> int:
        """The number of network outputs that define one distribution."""

    @property
    def size(self) -> int:
        """The number of elements in a raw action."""

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...], log_std: Array) -> Array:
        """Draw the randomness with which `choose` samples, for rows of this shape."""

    def choose(self, outputs: Array, noise: Array | None) -> Array:
        """Return a sampled raw action for each row or, without noise, the greedy one."""

    def assess(self, xp: Any, outputs: Any, log_std: Any, choice: Any) -> tuple[Any, Any]:
        """Return each row's log-probability of the raw action `choice`, and its entropy."""


@dataclass(frozen=True)
class Categorical:
    """Independent categorical picks, of which number `i` has `counts[i]` options. The outputs are logits."""

    counts: tuple[int, ...]

    @property
    def outputs(self) -> int:
        """One logit for each option of each pick."""
        return sum(self.counts)

    @property
    def size(self) -> int:
        """The number of picks."""
        return len(self.counts)

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...], log_std: Array) -> Array:
        """Draw Gumbel noise. The largest logit with that added is a sample (the Gumbel-max trick)."""
        return rng.gumbel(size=(*shape, self.outputs)).astype(np.float32)

    def choose(self, outputs: Array, noise: Array | None) -> Array:
        """Return the index of the highest noisy logit of each pick."""
        scores = outputs if noise is None else outputs + noise
        if len(self.counts) == 1:
            return scores.argmax(axis=1, keepdims=True)  # type: ignore[no-any-return]
        return np.stack([pick.argmax(axis=1) for pick in self.split_by_pick(scores)], axis=1)

    def assess(self, xp: Any, outputs: Any, log_std: Any, choice: Any) -> tuple[Any, Any]:
        """Return the log-probability and the entropy, each summed over the picks."""
        log_prob = 0.0
        entropy = 0.0
        for pick, option_log_probs in enumerate(self._option_log_probs(xp, outputs)):
            is_chosen = choice[:, pick : pick + 1] == xp.arange(self.counts[pick])
            log_prob += xp.where(is_chosen, option_log_probs, 0).sum(axis=1)
            entropy -= (xp.exp(option_log_probs) * option_log_probs).sum(axis=1)
        return log_prob, entropy

    def probabilities(self, outputs: Array) -> Array:
        """Return every option's probability, with the picks one after another."""
        return np.asarray(np.exp(np.concatenate(self._option_log_probs(np, outputs), axis=1)))

    def split_by_pick(self, outputs: Any) -> list[Any]:
        """Return the columns of each pick."""
        return [outputs[:, start:stop] for start, stop in pairwise(accumulate(self.counts, initial=0))]

    def _option_log_probs(self, xp: Any, outputs: Any) -> list[Any]:
        """Return the log-softmax of each pick's logits."""
        shifted = [logits - logits.max(axis=1, keepdims=True) for logits in self.split_by_pick(outputs)]
        return [logits - xp.log(xp.exp(logits).sum(axis=1, keepdims=True)) for logits in shifted]


@dataclass(frozen=True)
class EpsilonGreedy(Categorical):
    """The option with the highest output or, with probability `epsilon`, any legal one."""

    epsilon: float = field(default=0.0, compare=False)

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...], log_std: Array) -> Array:
        """Draw a positive random score for each option of the rows that explore, and zeros for the other rows."""
        random_scores = 1 + rng.random((*shape, self.outputs))
        explores = rng.random((*shape, 1)) < self.epsilon
        return np.where(explores, random_scores, 0)

    def choose(self, outputs: Array, noise: Array | None) -> Array:
        """Return the option with the highest output or, in a row that explores, the legal one with the most noise."""
        scores = outputs if noise is None else np.where(noise, noise * (outputs > MASKED), outputs)
        return super().choose(scores, None)

    def _option_log_probs(self, xp: Any, outputs: Any) -> list[Any]:
        """Return the log-probabilities of the one pick, in which the legal options share `epsilon` equally."""
        is_legal = outputs > MASKED
        is_best = outputs.argmax(axis=1, keepdims=True) == xp.arange(self.outputs)
        probability = self.epsilon * is_legal / is_legal.sum(axis=1, keepdims=True) + (1 - self.epsilon) * is_best
        return [xp.where(probability > 0, xp.log(xp.maximum(probability, 1e-30)), MASKED)]


@dataclass(frozen=True)
class _Elementwise:
    """A distribution that has one output for each of an action's `size` elements."""

    size: int

    @property
    def outputs(self) -> int:
        return self.size


@dataclass(frozen=True)
class Bernoulli(_Elementwise):
    """Independent switches, each of which is on with the sigmoid of its output."""

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...], log_std: Array) -> Array:
        """Draw logistic noise, with which a logit is positive with the probability of its sigmoid."""
        return rng.logistic(size=(*shape, self.size)).astype(np.float32)

    def choose(self, outputs: Array, noise: Array | None) -> Array:
        """Return whether each switch is on."""
        logits = outputs if noise is None else outputs + noise
        return logits > 0

    def assess(self, xp: Any, outputs: Any, log_std: Any, choice: Any) -> tuple[Any, Any]:
        """Return the log-probability and the entropy, each summed over the switches."""
        softplus = xp.logaddexp(0, outputs)
        probability_on = xp.exp(outputs - softplus)
        return (choice * outputs - softplus).sum(axis=1), (softplus - probability_on * outputs).sum(axis=1)

    def probabilities(self, outputs: Array) -> Array:
        """Return each switch's probability of being on."""
        return np.exp(-np.logaddexp(0, -outputs))


@dataclass(frozen=True)
class Gaussian(_Elementwise):
    """Independent normals around the outputs, with a learnt standard deviation that ignores the observation."""

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...], log_std: Array) -> Array:
        """Draw normal noise with the learnt standard deviation."""
        return np.asarray(rng.standard_normal((*shape, self.size), np.float32) * np.exp(log_std))

    def choose(self, outputs: Array, noise: Array | None) -> Array:
        """Return the means, with the noise added."""
        return _require_finite(outputs if noise is None else outputs + noise)

    def assess(self, xp: Any, outputs: Any, log_std: Any, choice: Any) -> tuple[Any, Any]:
        """Return the log-density, and the entropy, which is the same for every row."""
        log_prob = _normal_log_density(xp, (choice - outputs) * xp.exp(-log_std), log_std)
        return log_prob, xp.broadcast_to((log_std + 0.5 + _LOG_SQRT_2PI).sum(), log_prob.shape)


@dataclass(frozen=True)
class Mixed:
    """Categorical picks, switches and normals side by side, for a `Dict` or `Tuple` of actions. All are independent.

    The outputs, the noise and a raw action each have the three in that order.
    """

    counts: tuple[int, ...]
    """The number of options of each pick."""
    switches: int
    reals: int

    @property
    def outputs(self) -> int:
        """One output for each option, each switch and each real number."""
        return sum(self.counts) + self.switches + self.reals

    @property
    def size(self) -> int:
        """The number of picks, switches and real numbers."""
        return len(self.counts) + self.switches + self.reals

    def parts(self) -> Iterator[tuple[Categorical | Bernoulli | Gaussian, slice, slice]]:
        """Yield each distribution that has any elements, with its columns of the outputs and of a raw action."""
        first_output = 0
        first_element = 0
        for part in (Categorical(self.counts), Bernoulli(self.switches), Gaussian(self.reals)):
            if part.size:
                own_outputs = slice(first_output, first_output + part.outputs)
                own_elements = slice(first_element, first_element + part.size)
                yield part, own_outputs, own_elements
            first_output += part.outputs
            first_element += part.size

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...], log_std: Array) -> Array:
        """Draw each part's noise, which has one number for each of its outputs."""
        return np.concatenate([part.noise(rng, shape, log_std) for part, _, _ in self.parts()], axis=-1)

    def choose(self, outputs: Array, noise: Array | None) -> Array:
        """Return each part's choice. All of them choose greedily from their outputs with the noise added."""
        scores = outputs if noise is None else outputs + noise
        choices = [part.choose(scores[:, columns], None) for part, columns, _ in self.parts()]
        return np.concatenate(choices, axis=1, dtype=np.float32)

    def assess(self, xp: Any, outputs: Any, log_std: Any, choice: Any) -> tuple[Any, Any]:
        """Return the log-likelihood and the entropy, each summed over the parts."""
        log_prob = 0.0
        entropy = 0.0
        for part, columns, elements in self.parts():
            part_log_prob, part_entropy = part.assess(xp, outputs[:, columns], log_std, choice[:, elements])
            log_prob += part_log_prob
            entropy += part_entropy
        return log_prob, entropy

    def probabilities(self, outputs: Array) -> Array:
        """Return the probability of every option of the picks, and then that of each switch being on."""
        discrete = [(part, columns) for part, columns, _ in self.parts() if not isinstance(part, Gaussian)]
        return np.concatenate([part.probabilities(outputs[:, columns]) for part, columns in discrete], axis=1)


@dataclass(frozen=True)
class SquashedGaussian(_Elementwise):
    """The tanh of normals whose means and log standard deviations are outputs (arXiv:1801.01290, appendix C)."""

    @property
    def outputs(self) -> int:
        """The number of outputs, which are the means and then the log standard deviations."""
        return 2 * self.size

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...], log_std: Array) -> Array:
        """Draw standard normals."""
        return rng.standard_normal((*shape, self.size), np.float32)

    def choose(self, outputs: Array, noise: Array | None) -> Array:
        """Return `tanh(mean + std * noise)` or, without noise, `tanh(mean)`."""
        mean, log_std = self.mean_and_log_std(np, outputs)
        return _require_finite(np.tanh(mean if noise is None else mean + np.exp(log_std) * noise))

    def sample(self, xp: Any, outputs: Any, noise: Any) -> tuple[Any, Any]:
        """Return a raw action and its log-density for standard normal noise, both differentiable in the outputs."""
        mean, log_std = self.mean_and_log_std(xp, outputs)
        action = xp.tanh(mean + xp.exp(log_std) * noise)
        log_jacobian = xp.log(1 - action * action + _EPSILON).sum(axis=1)
        return action, _normal_log_density(xp, noise, log_std) - log_jacobian

    def assess(self, xp: Any, outputs: Any, log_std: Any, choice: Any) -> tuple[Any, Any]:
        """Return the log-density, and its negative as an estimate of the entropy, which has no closed form."""
        mean, log_std = self.mean_and_log_std(xp, outputs)
        unsquashed = xp.arctanh(xp.clip(choice, -1 + _EPSILON, 1 - _EPSILON))
        _, log_prob = self.sample(xp, outputs, (unsquashed - mean) / xp.exp(log_std))
        return log_prob, -log_prob

    def mean_and_log_std(self, xp: Any, outputs: Any) -> tuple[Any, Any]:
        """Return the parameters of the normals."""
        return outputs[:, : self.size], xp.clip(outputs[:, self.size :], MIN_LOG_STD, MAX_LOG_STD)


@dataclass(frozen=True)
class StateDependent(SquashedGaussian):
    """Noise that is a random linear function of the last hidden layer: gSDE (Raffin et al., arXiv:2005.05719).

    While the function is held, a state always gets the same noise, so exploration is smooth. The weight `log_std` is
    `[latent, size]`, with the log standard deviation of each of the function's coefficients.
    """

    latent: int = 0
    """The width of the last hidden layer."""
    squashed: bool = False
    """Whether actions go through a tanh, as SAC's do."""
    hold: int = field(default=0, compare=False)
    """The number of steps for which a function is held during training. 0 is the whole rollout."""

    @property
    def outputs(self) -> int:
        """The number of outputs: the means, the noise's log standard deviations, and the last hidden layer."""
        return 2 * self.size + self.latent

    def build_outputs(self, xp: Any, mean: Any, latent: Any, log_std: Any) -> Any:
        """Put the outputs together from the means and the last hidden layer."""
        variance = (latent * latent).dot(xp.exp(2 * log_std)) + _EPSILON
        if self.squashed:  # This keeps the means where the tanh has a slope.
            mean = xp.clip(mean, -_MAX_SQUASHED_SDE_MEAN, _MAX_SQUASHED_SDE_MEAN)
        return xp.concatenate([mean, xp.log(variance) / 2, latent], axis=1)

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...], log_std: Array) -> Array:
        """Draw the `[latent, size]` coefficients of a linear function for each row."""
        return np.asarray(rng.standard_normal((*shape, *log_std.shape), np.float32) * np.exp(log_std))

    def choose(self, outputs: Array, noise: Array | None) -> Array:
        """Return the means plus each row's function of its last hidden layer."""
        action = outputs[:, : self.size]
        if noise is not None:
            latent = outputs[:, None, 2 * self.size :]
            action = action + (latent @ noise)[:, 0]
        return _require_finite(np.tanh(action) if self.squashed else action)

    def assess(self, xp: Any, outputs: Any, log_std: Any, choice: Any) -> tuple[Any, Any]:
        """Return the log-density and the entropy, with the random function marginalised out."""
        if self.squashed:
            return super().assess(xp, outputs, log_std, choice)
        mean, action_log_std = self.mean_and_log_std(xp, outputs)
        log_prob = _normal_log_density(xp, (choice - mean) * xp.exp(-action_log_std), action_log_std)
        return log_prob, (action_log_std + 0.5 + _LOG_SQRT_2PI).sum(axis=1)

    def mean_and_log_std(self, xp: Any, outputs: Any) -> tuple[Any, Any]:
        """Return the parameters of the normals."""
        return outputs[:, : self.size], outputs[:, self.size : 2 * self.size]


@dataclass(frozen=True)
class Deterministic(_Elementwise):
    """The tanh of the outputs, as TD3's actor has it. Sampling adds normal noise with standard deviation `std`."""

    std: float = field(default=0.0, compare=False)

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...], log_std: Array) -> Array:
        """Draw normal noise with the fixed standard deviation."""
        return rng.standard_normal((*shape, self.size), np.float32) * np.float32(self.std)

    def choose(self, outputs: Array, noise: Array | None) -> Array:
        """Return the tanh of the outputs with the noise added, clipped to between -1 and 1."""
        action = np.tanh(outputs)
        return _require_finite(action if noise is None else (action + noise).clip(-1, 1))

    def assess(self, xp: Any, outputs: Any, log_std: Any, choice: Any) -> tuple[Any, Any]:
        """Return the log-density and the entropy of the noise, before clipping."""
        if not self.std:
            raise InputError(
                "This policy is deterministic, so its actions have no likelihood.",
                kind="deterministic_policy",
                advice="Set agent.action_noise.",
            )
        return Gaussian(self.size).assess(xp, xp.tanh(outputs), xp.full(self.size, math.log(self.std)), choice)


@dataclass(frozen=True)
class Uniform(_Elementwise):
    """Any action from -1 to 1, whatever the outputs. Off-policy algorithms warm up with it."""

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...], log_std: Array) -> Array:
        """Draw the actions themselves."""
        return rng.uniform(-1, 1, (*shape, self.size)).astype(np.float32)

    def choose(self, outputs: Array, noise: Array | None) -> Array:
        """Return the noise or, without any, the middle of the range."""
        return np.zeros((len(outputs), self.size), np.float32) if noise is None else noise

    def assess(self, xp: Any, outputs: Any, log_std: Any, choice: Any) -> tuple[Any, Any]:
        """Return the constant log-density and entropy."""
        entropy = xp.full(len(outputs), self.size * math.log(2))
        return -entropy, entropy


FAMILIES: dict[str, Any] = {
    family.__name__: family
    for family in (
        Categorical,
        EpsilonGreedy,
        Bernoulli,
        Gaussian,
        Mixed,
        SquashedGaussian,
        StateDependent,
        Deterministic,
    )
}
"""The distributions that a policy file can name."""


def default_distribution(action: SpaceLeaf) -> Distribution:
    """Return the distribution that Stable-Baselines3's on-policy algorithms use for each part of this space."""
    if isinstance(action, CompositeSpace):
        counts = tuple(action.option_counts().tolist())
        reals = action.continuous.size if action.continuous else 0
        return Mixed(counts, switches=action.size - len(counts) - reals, reals=reals)
    if action.is_categorical:
        return Categorical(tuple(action.category_counts().tolist()))
    return Gaussian(action.size) if action.kind == "Box" else Bernoulli(action.size)


def count_free_log_stds(distribution: Distribution) -> int:
    """Return how many log standard deviations a distribution has that do not depend on the observation."""
    if isinstance(distribution, Mixed):
        return distribution.reals
    return distribution.size if type(distribution) is Gaussian else 0


def _normal_log_density(xp: Any, z_scores: Any, log_std: Any) -> Any:
    return -(0.5 * z_scores * z_scores + log_std + _LOG_SQRT_2PI).sum(axis=1)


def _require_finite(raw_action: Array) -> Array:
    """Raise `Diverged` unless the action is finite. A NaN that reached the environment would be blamed on it."""
    if not math.isfinite(raw_action.sum()):
        raise Diverged("the policy's actions are no longer finite")
    return raw_action
