"""SAC's update of the critics, the actor and the temperature (Haarnoja et al., arXiv:1812.05905).

Weights are held as *blocks*, a short list of flat arrays. A `TrainState` is such blocks with their optimiser's state.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from steeple.agents.learning.compiled import encode_rows
from steeple.agents.learning.entropy import create_log_temperature, read_temperature, sample_action, update_temperature
from steeple.agents.learning.off_policy import (
    GradientStepResult,
    OffPolicyState,
    ReplayBatch,
    UpdateRule,
    create_off_policy_state,
    learn_from_replay,
)
from steeple.agents.learning.products import fast_jnp
from steeple.agents.learning.train_state import (
    Blocks,
    TrainState,
    compute_gradient,
    polyak_update,
    split_into_blocks,
    weights_by_name,
)
from steeple.agents.learning.twin_critics import CRITIC_METRICS, update_critics
from steeple.agents.protocol import Context, Progress, Rollout
from steeple.agents.sac.settings import SAC
from steeple.policy.layers import Weights
from steeple.policy.network import Network
from steeple.spaces.layout import Array


class SACNetworks(NamedTuple):
    """Everything that SAC learns. Checkpoints rely on the order of these fields."""

    actor: TrainState
    critic: TrainState
    """All critics, and the layers that they share with the actor."""
    target_critic: Blocks
    log_temperature: TrainState
    """One block of one number: the logarithm of the entropy's weight."""

    @property
    def weights(self) -> Array:
        """The flat vector of weights to act with."""
        return np.concatenate([*self.actor.blocks, *self.critic.blocks])


class _Coefficients(NamedTuple):
    """The settings that compiled code needs. Flags are passed as 0 or 1, so that changing one compiles nothing."""

    learning_rate: float
    tau: float
    target_update_interval: float
    count_across_updates: float
    target_entropy: float
    learns_temperature: float


def init(settings: SAC, network: Network, weights: Array, context: Context) -> OffPolicyState:
    """Return the first state, in which the target critics equal the online ones."""
    actor = TrainState.create(split_into_blocks(network, weights, "policy"))
    critic = TrainState.create(split_into_blocks(network, weights, "critic"))
    networks = SACNetworks(actor, critic, critic.blocks, create_log_temperature(settings.initial_temperature))
    return create_off_policy_state(settings, network, networks, context)


def update(
    settings: SAC, network: Network, state: OffPolicyState, rollout: Rollout, context: Context
) -> tuple[OffPolicyState, Progress]:
    """Store a rollout, and learn from the replay buffer."""
    coefficients = _Coefficients(
        learning_rate=settings.scheduled("learning_rate", context.remaining),
        tau=settings.tau,
        target_update_interval=settings.target_update_interval,
        count_across_updates=settings.count_across_updates,
        target_entropy=settings.entropy_target(network.distribution.size),
        learns_temperature=settings.learns_temperature,
    )
    return learn_from_replay(settings, network, state, rollout, context, rule=_UPDATE_RULE, coefficients=coefficients)


def _gradient_step(
    network: Network, networks: SACNetworks, batch: ReplayBatch, coefficients: _Coefficients
) -> GradientStepResult:
    """Take one step each for the critics, the actor and the temperature, and move the target critics."""
    learning_rate = coefficients.learning_rate
    temperature = read_temperature(networks.log_temperature)
    noise, next_noise = jnp.split(batch.noise, 2, axis=1)

    # The critics regress on the soft Bellman target (equation 5).
    target = batch.reward + batch.discount * _soft_next_value(network, networks, batch, next_noise, temperature)
    critic, features, critic_metrics, td_error = update_critics(
        network, networks.critic, batch, target, learning_rate=learning_rate, loss_scale=0.5
    )

    # The actor maximises the most pessimistic critic's value plus the weighted entropy (equation 9).
    def actor_loss(weights: Weights) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        action, log_prob = sample_action(network, network.outputs(fast_jnp, weights, features), noise)
        q_values = network.action_values(jnp, weights_by_name(network, critic.blocks, "critic"), features, action)
        loss = (temperature * log_prob - q_values.min(axis=0)).mean()
        return loss, (loss, -log_prob.mean())

    gradient, (policy_loss, entropy) = compute_gradient(actor_loss, network, networks.actor.blocks, "policy")
    actor, _ = networks.actor.apply_gradients(gradient, learning_rate)

    log_temperature = update_temperature(
        networks.log_temperature, entropy - coefficients.target_entropy, learning_rate * coefficients.learns_temperature
    )

    steps_counted = jnp.where(coefficients.count_across_updates > 0, networks.critic.num_steps, batch.index_in_update)
    is_target_due = steps_counted % jnp.int32(coefficients.target_update_interval) == 0
    target_critic = polyak_update(networks.target_critic, critic.blocks, coefficients.tau * is_target_due)

    metrics = critic_metrics | {"policy_loss": policy_loss, "entropy": entropy, "ent_coef": temperature}
    return GradientStepResult(SACNetworks(actor, critic, target_critic, log_temperature), metrics, td_error)


def _soft_next_value(
    network: Network, networks: SACNetworks, batch: ReplayBatch, noise: jax.Array, temperature: jax.Array
) -> jax.Array:
    """Return the lowest target critic's value of a sampled next action, plus the entropy bonus (equation 3)."""
    # The actor reads the online shared layers, and the target critics read their own copy of those.
    actor_weights = weights_by_name(network, networks.actor.blocks, "policy")
    online_weights = weights_by_name(network, networks.critic.blocks, "critic")
    online_features = encode_rows(network, online_weights, batch.next_observation)
    action, log_prob = sample_action(network, network.outputs(jnp, actor_weights, online_features), noise)

    target_weights = weights_by_name(network, networks.target_critic, "critic")
    target_features = encode_rows(network, target_weights, batch.next_observation)
    q_values: jax.Array = network.action_values(jnp, target_weights, target_features, action)
    return q_values.min(axis=0) - temperature * log_prob


_UPDATE_RULE = UpdateRule(_gradient_step, _Coefficients, (*CRITIC_METRICS, "policy_loss", "entropy", "ent_coef"))
