"""DQN's update (Mnih et al., 2015), with double Q-learning (van Hasselt et al., arXiv:1509.06461) as an option.

Weights are held as *blocks*, a short list of flat arrays. A `TrainState` is such blocks with their optimiser's state.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from steeple.agents.dqn.settings import DQN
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
from steeple.agents.protocol import Context, Progress, Rollout
from steeple.policy.layers import Weights
from steeple.policy.network import Network
from steeple.spaces.layout import Array


class DQNNetworks(NamedTuple):
    """The Q-network that learns, and the target network that trails it. Checkpoints rely on their order."""

    online: TrainState
    target: Blocks

    @property
    def weights(self) -> Array:
        """The flat vector of weights to act with."""
        return self.online.weights


class _Coefficients(NamedTuple):
    """The settings that compiled code needs, with their schedules applied."""

    learning_rate: float
    max_grad_norm: float


def init(settings: DQN, network: Network, weights: Array, context: Context) -> OffPolicyState:
    """Return the first state, in which the target network equals the online one."""
    blocks = split_into_blocks(network, weights)
    return create_off_policy_state(settings, network, DQNNetworks(TrainState.create(blocks), blocks), context)


def update(
    settings: DQN, network: Network, state: OffPolicyState, rollout: Rollout, context: Context
) -> tuple[OffPolicyState, Progress]:
    """Update the target network if that is due, and then learn from the replay buffer."""
    # The target network follows environment steps, so it moves before the gradient steps and not among them.
    interval = max(settings.target_update_interval // context.envs, 1) * context.envs
    num_target_updates = (context.step + rollout.reward.size) // interval - context.step // interval
    if num_target_updates:
        state = state._replace(networks=_update_target(state.networks, settings.tau, num_target_updates))

    state, progress = learn_from_replay(
        settings,
        network,
        state,
        rollout,
        context,
        rule=_DOUBLE_Q_LEARNING if settings.double else _Q_LEARNING,
        coefficients=_Coefficients(settings.scheduled("learning_rate", context.remaining), settings.max_grad_norm),
        importance_exponent=1 - context.remaining * (1 - settings.prioritized_replay_beta0),
    )
    progress.metrics["epsilon"] = settings.epsilon(context)
    return state, progress


def _update_target(networks: DQNNetworks, tau: float, num_updates: int) -> DQNNetworks:
    """Move the target network towards the online one, as `num_updates` Polyak updates of size `tau` would."""
    # These are copies, because compiled code reuses the memory of the blocks that it is given.
    online = [np.array(block) for block in networks.online.blocks]
    if tau == 1:
        return networks._replace(target=online)
    target = [np.array(block) for block in networks.target]
    return networks._replace(target=polyak_update(target, online, 1 - (1 - tau) ** num_updates))


def _gradient_step(
    network: Network, networks: DQNNetworks, batch: ReplayBatch, coefficients: _Coefficients, *, double: bool
) -> GradientStepResult:
    """Take one step on the Huber loss between the taken actions' Q-values and their bootstrapped targets."""
    next_q_values = _q_values(network, weights_by_name(network, networks.target), batch.next_observation)
    if double:
        online_q_values = _q_values(network, weights_by_name(network, networks.online.blocks), batch.next_observation)
        next_value = _select(next_q_values, online_q_values.argmax(axis=1, keepdims=True))
    else:
        next_value = next_q_values.max(axis=1)
    target = batch.reward + batch.discount * next_value

    def q_loss(weights: Weights) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        q_value = _select(_q_values(network, weights, batch.observation), batch.raw_action)
        loss = (batch.importance_weight * optax.huber_loss(q_value, target)).mean()
        return loss, (loss, q_value)

    gradient, (loss, q_value) = compute_gradient(q_loss, network, networks.online.blocks)
    online, gradient_norm = networks.online.apply_gradients(
        gradient, coefficients.learning_rate, max_norm=coefficients.max_grad_norm
    )

    td_error = target - q_value
    metrics = {
        "value_loss": loss,
        "value_size": jnp.abs(q_value).mean(),
        "td_error": jnp.abs(td_error).mean(),
        "gradient_norm": gradient_norm,
    }
    return GradientStepResult(DQNNetworks(online, networks.target), metrics, td_error)


def _q_values(network: Network, weights: Weights, observation: jax.Array) -> jax.Array:
    """Return the `[rows, actions]` Q-values, in which illegal actions are masked."""
    q_values: jax.Array = network.outputs(fast_jnp, weights, encode_rows(network, weights, observation))
    return q_values


def _select(q_values: jax.Array, action: jax.Array) -> jax.Array:
    """Return each row's Q-value of its action, for `[rows, 1]` actions."""
    return jnp.where(action == jnp.arange(q_values.shape[1]), q_values, 0).sum(axis=1)


_METRIC_NAMES = ("value_loss", "value_size", "td_error", "gradient_norm")
_Q_LEARNING = UpdateRule(partial(_gradient_step, double=False), _Coefficients, _METRIC_NAMES)
_DOUBLE_Q_LEARNING = UpdateRule(partial(_gradient_step, double=True), _Coefficients, _METRIC_NAMES)
