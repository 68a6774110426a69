"""The gradient step of the action-value critics, which SAC and TD3 share, and its metrics, which CrossQ logs too.

Layers that both the actor and the critics read, such as a CNN, are trained by the critics alone.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from steeple.agents.learning.compiled import encode_rows
from steeple.agents.learning.off_policy import ReplayBatch
from steeple.agents.learning.products import fast_jnp
from steeple.agents.learning.train_state import TrainState, compute_gradient
from steeple.policy.layers import Weights
from steeple.policy.network import Features, Network

CRITIC_METRICS = ("value_loss", "value_size", "td_error", "critic_disagreement", "gradient_norm")


class CriticUpdate(NamedTuple):
    """The result of one gradient step of the critics."""

    critic: TrainState
    features: Features
    """The shared layers' output for the minibatch, without a gradient, for the actor's loss to reuse."""
    metrics: dict[str, jax.Array]
    td_error: jax.Array
    """For each transition, the absolute error averaged over the critics."""


def update_critics(
    network: Network,
    critic: TrainState,
    batch: ReplayBatch,
    target: jax.Array,
    *,
    learning_rate: float,
    loss_scale: float,
) -> CriticUpdate:
    """Regress every critic on `target`. The loss is the sum of their mean squared errors, times `loss_scale`."""

    def critic_loss(weights: Weights) -> tuple[jax.Array, tuple[jax.Array, jax.Array, Features]]:
        features = encode_rows(network, weights, batch.observation)
        q_values = network.action_values(fast_jnp, weights, features, batch.raw_action)  # [critics, batch size]
        loss = loss_scale * ((q_values - target) ** 2).mean(axis=1).sum()
        return loss, (loss, q_values, features)

    gradient, (loss, q_values, features) = compute_gradient(critic_loss, network, critic.blocks, "critic")
    critic, gradient_norm = critic.apply_gradients(gradient, learning_rate)

    metrics, td_error = measure_critics(q_values, target, loss, gradient_norm)
    return CriticUpdate(critic, jax.lax.stop_gradient(features), metrics, td_error)


def measure_critics(
    q_values: jax.Array, target: jax.Array, loss: jax.Array, gradient_norm: jax.Array
) -> tuple[dict[str, jax.Array], jax.Array]:
    """Return the `CRITIC_METRICS` of `[critics, batch size]` values, and each transition's mean absolute error."""
    td_error = jnp.abs(q_values - target).mean(axis=0)
    metrics = {
        "value_loss": loss,
        "value_size": jnp.abs(q_values).mean(),
        "td_error": td_error.mean(),
        "critic_disagreement": (q_values.max(axis=0) - q_values.min(axis=0)).mean(),
        "gradient_norm": gradient_norm,
    }
    return metrics, td_error
