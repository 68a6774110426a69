"""TD3's update (Fujimoto et al., arXiv:1802.09477, algorithm 1). With other settings, it is DDPG's too.

Weights are held as *blocks*, a short list of flat arrays. A `TrainState` is such blocks with their optimiser's state.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from steeple.agents.learning.compiled import encode_rows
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
from steeple.agents.td3.settings import TD3
from steeple.policy.layers import Weights
from steeple.policy.network import Network
from steeple.spaces.layout import Array


class TD3Networks(NamedTuple):
    """Everything that TD3 learns. Checkpoints rely on the order of these fields."""

    actor: TrainState
    critic: TrainState
    """All critics, and the layers that they share with the actor."""
    target_critic: Blocks
    target_actor: Blocks

    @property
    def weights(self) -> Array:
        """The flat vector of weights to act with."""
        return np.concatenate([*self.actor.blocks, *self.critic.blocks])


class _Coefficients(NamedTuple):
    """The settings that compiled code needs, with their schedules applied."""

    learning_rate: float
    tau: float
    policy_delay: float
    target_policy_noise: float
    target_noise_clip: float


def init(settings: TD3, network: Network, weights: Array, context: Context) -> OffPolicyState:
    """Return the first state, in which the target networks equal the online ones."""
    actor = TrainState.create(split_into_blocks(network, weights, "policy"))
    critic = TrainState.create(split_into_blocks(network, weights, "critic"))
    networks = TD3Networks(actor, critic, target_critic=critic.blocks, target_actor=actor.blocks)
    return create_off_policy_state(settings, network, networks, context)


def update(
    settings: TD3, network: Network, state: OffPolicyState, rollout: Rollout, context: Context
) -> tuple[OffPolicyState, Progress]:
    """Store a rollout, and learn from the replay buffer."""
    coefficients = [settings.scheduled(name, context.remaining) for name in _Coefficients._fields]
    return learn_from_replay(settings, network, state, rollout, context, rule=_UPDATE_RULE, coefficients=coefficients)


def _gradient_step(
    network: Network, networks: TD3Networks, batch: ReplayBatch, coefficients: _Coefficients
) -> GradientStepResult:
    """Take one step for the critics and, after every `policy_delay` of those, one for the actor and the targets."""
    target = batch.reward + batch.discount * _smoothed_next_value(network, networks, batch, coefficients)
    critic, features, metrics, td_error = update_critics(
        network, networks.critic, batch, target, learning_rate=coefficients.learning_rate, loss_scale=1.0
    )

    def actor_loss(weights: Weights) -> tuple[jax.Array, None]:
        """The deterministic policy gradient: raise the first critic's value of the actor's action."""
        action = jnp.tanh(network.outputs(fast_jnp, weights, features))
        critic_weights = weights_by_name(network, critic.blocks, "critic")
        return -network.action_values(jnp, critic_weights, features, action, num_critics=1).mean(), None

    def update_actor_and_targets() -> tuple[TrainState, Blocks, Blocks]:
        gradient, _ = compute_gradient(actor_loss, network, networks.actor.blocks, "policy")
        actor, _ = networks.actor.apply_gradients(gradient, coefficients.learning_rate)
        target_critic = polyak_update(networks.target_critic, critic.blocks, coefficients.tau)
        target_actor = polyak_update(networks.target_actor, actor.blocks, coefficients.tau)
        return actor, target_critic, target_actor

    def keep_actor_and_targets() -> tuple[TrainState, Blocks, Blocks]:
        return networks.actor, networks.target_critic, networks.target_actor

    is_actor_due = critic.num_steps % jnp.int32(coefficients.policy_delay) == 0
    actor, target_critic, target_actor = jax.lax.cond(is_actor_due, update_actor_and_targets, keep_actor_and_targets)
    return GradientStepResult(TD3Networks(actor, critic, target_critic, target_actor), metrics, td_error)


def _smoothed_next_value(
    network: Network, networks: TD3Networks, batch: ReplayBatch, coefficients: _Coefficients
) -> jax.Array:
    """Return the lowest target critic's value of the next action, which is the target actor's plus clipped noise."""
    target_weights = weights_by_name(network, networks.target_actor, "policy")
    target_weights |= weights_by_name(network, networks.target_critic, "critic")
    features = encode_rows(network, target_weights, batch.next_observation)

    noise = coefficients.target_policy_noise * batch.noise[:, : network.distribution.size]
    noise = jnp.clip(noise, -coefficients.target_noise_clip, coefficients.target_noise_clip)
    action = jnp.clip(jnp.tanh(network.outputs(jnp, target_weights, features)) + noise, -1, 1)
    q_values: jax.Array = network.action_values(jnp, target_weights, features, action)
    return q_values.min(axis=0)


_UPDATE_RULE = UpdateRule(_gradient_step, _Coefficients, CRITIC_METRICS)
