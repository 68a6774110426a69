"""The end of a policy's ONNX graph: from the network's outputs to a raw action, and from that to a legal action.

A *raw action* is the network's choice before it is shifted, scaled or clipped for the environment. These functions
repeat `Distribution.choose` and `ActionCodec.decode`, because an ONNX runtime draws its own noise and has fewer types.
"""

import numpy as np

from steeple.exporters.onnx.tensor import Tensor
from steeple.policy.distributions import (
    MASKED,
    MAX_LOG_STD,
    MIN_LOG_STD,
    Bernoulli,
    Categorical,
    Deterministic,
    Distribution,
    EpsilonGreedy,
    Gaussian,
    Mixed,
    StateDependent,
)
from steeple.policy.policy import Policy
from steeple.spaces.actions import ActionCodec
from steeple.spaces.layout import Array, SpaceLeaf

_UNIFORM_MARGIN = 2.0**-24
"""Keeps a uniform draw off 0 and 1, where the logarithms that follow have no value."""


def choose_actions(policy: Policy, outputs: Tensor, *, is_sampled: bool) -> dict[SpaceLeaf, Tensor]:
    """Return the legal actions for the network's outputs: a tensor for each leaf of the action space."""

    def choose(distribution: Distribution, own_outputs: Tensor) -> Tensor:
        if is_sampled:
            return sample_raw_action(distribution, own_outputs, policy.weights["log_std"])
        return greedy_raw_action(distribution, own_outputs)

    distribution = policy.network.distribution
    if not isinstance(distribution, Mixed):
        return {policy.actions.leaf: decode_action(policy.actions, choose(distribution, outputs))}

    actions = {}
    for part, columns, elements in distribution.parts():
        raw_action = choose(part, outputs[:, columns])
        for codec, span in policy.actions.parts:
            if elements.start <= span.start < elements.stop:
                own_columns = slice(span.start - elements.start, span.stop - elements.start)
                actions[codec.leaf] = decode_action(codec, raw_action[:, own_columns])
    return actions


def greedy_raw_action(distribution: Distribution, outputs: Tensor) -> Tensor:
    """Return the most likely raw action for each row of outputs."""
    graph = outputs.graph
    if isinstance(distribution, Categorical):
        picks = distribution.split_by_pick(outputs)
        return graph.concatenate([graph.add_node("ArgMax", [pick], (len(pick), 1), np.int64, axis=1) for pick in picks])
    if isinstance(distribution, Bernoulli):
        return outputs > 0

    mean = outputs[:, : distribution.size]
    return mean.apply("Tanh") if _is_squashed(distribution) else mean


def sample_raw_action(distribution: Distribution, outputs: Tensor, log_std: Array) -> Tensor:
    """Return a sampled raw action for each row of outputs. The runtime draws new noise at every call."""
    graph = outputs.graph
    if isinstance(distribution, EpsilonGreedy):
        explores = _uniform_like(outputs[:, :1]) < distribution.epsilon
        random_scores = graph.where(outputs > MASKED, _uniform_like(outputs), MASKED)
        return greedy_raw_action(distribution, graph.where(explores, random_scores, outputs))
    if isinstance(distribution, Categorical):
        gumbel = -(-_uniform_like(outputs).apply("Log")).apply("Log")
        return greedy_raw_action(distribution, outputs + gumbel)
    if isinstance(distribution, Bernoulli):
        return outputs.apply("Sigmoid") > _uniform_like(outputs)
    return _sample_continuous(distribution, outputs, log_std)


def decode_action(codec: ActionCodec, raw_action: Tensor) -> Tensor:
    """Shift, scale and clip raw actions into the action space, and give them its shape and its type.

    Not every runtime has float64, so that is used only for a Box whose values float32 cannot hold.
    """
    leaf = codec.leaf
    dtype = np.dtype(leaf.dtype)
    low, high = leaf.bounds()

    action = raw_action
    if leaf.kind == "Box":
        action = action.astype(np.promote_types(dtype, np.float32))
        if (codec.half_range != 1).any() or codec.centre.any():
            action = action * codec.half_range + codec.centre
        if dtype.kind != "f":
            action = action.apply("Round")
            # The largest integers round up as floats, and would wrap around.
            value_bits = 64 if dtype.kind == "u" else 63
            high = np.minimum(high, np.nextafter(2.0**value_bits, 0))
        action = action.clip(low, high)
    elif low.any():
        action = action + low
    return action.reshape(len(action), *leaf.shape).astype(dtype)


def _sample_continuous(distribution: Distribution, outputs: Tensor, log_std: Array) -> Tensor:
    """Return a sampled raw action for a Box: the mean plus normal noise, as the distribution combines them."""
    mean = outputs[:, : distribution.size]
    normal = mean.apply("RandomNormalLike")
    if isinstance(distribution, Deterministic):
        return (mean.apply("Tanh") + normal * distribution.std).clip(-1, 1)

    std: Array | Tensor
    if isinstance(distribution, Gaussian):
        std = np.exp(log_std)
    elif isinstance(distribution, StateDependent):
        # A linear function of the last hidden layer with fresh normal coefficients is itself normal.
        latent = outputs[:, 2 * distribution.size :]
        std = ((latent * latent) @ np.exp(2 * log_std)).apply("Sqrt")
    else:
        std = outputs[:, distribution.size :].clip(MIN_LOG_STD, MAX_LOG_STD).apply("Exp")
    action = mean + normal * std
    return action.apply("Tanh") if _is_squashed(distribution) else action


def _is_squashed(distribution: Distribution) -> bool:
    """Return whether a continuous distribution's actions go through a tanh."""
    if isinstance(distribution, StateDependent):
        return distribution.squashed
    return not isinstance(distribution, Gaussian)


def _uniform_like(tensor: Tensor) -> Tensor:
    """Return uniform noise of a tensor's shape, strictly between 0 and 1."""
    return tensor.apply("RandomUniformLike").clip(_UNIFORM_MARGIN, 1 - _UNIFORM_MARGIN)
