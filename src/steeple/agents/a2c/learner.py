"""A2C's update: one step of the policy gradient on each whole rollout (Mnih et al., arXiv:1602.01783).

The rollout goes to compiled code as a *table*, a packed array of minibatches, which here holds only one. The state
holds the weights as *blocks*, a short list of flat arrays.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from steeple.agents.a2c.settings import A2C
from steeple.agents.learning.minibatches import (
    Minibatch,
    MinibatchTable,
    evaluate_minibatch,
    minibatch_tables,
    plan_minibatches,
)
from steeple.agents.learning.on_policy import (
    LearningTargets,
    explained_variance_metric,
    gae_targets,
    measure_kl,
    with_actor_of,
)
from steeple.agents.learning.packing import pack_coefficients
from steeple.agents.learning.train_state import TrainState, compute_gradient, split_into_blocks
from steeple.agents.protocol import Context, Progress, Rollout
from steeple.common.fast_jit import fast_jit
from steeple.policy.layers import Weights
from steeple.policy.network import Network
from steeple.spaces.layout import Array

_RMS_PROP_DECAY = 0.99


class _Coefficients(NamedTuple):
    """The settings that compiled code needs, with their schedules applied."""

    learning_rate: float
    max_grad_norm: float
    ent_coef: float
    vf_coef: float
    rms_prop_eps: float


class _Metrics(NamedTuple):
    """The diagnostics of the loss that are logged."""

    policy_loss: jax.Array
    value_loss: jax.Array
    entropy: jax.Array
    value_size: jax.Array
    td_error: jax.Array


_METRIC_NAMES = (*_Metrics._fields, "gradient_norm")


def init(settings: A2C, network: Network, weights: Array, context: Context) -> TrainState:
    """Return the initial weights with the state of RMSprop or of Adam."""
    return TrainState.create(split_into_blocks(network, weights), rms_prop=settings.use_rms_prop)


def update(
    settings: A2C, network: Network, state: TrainState, rollout: Rollout, context: Context
) -> tuple[TrainState, Progress]:
    """Learn from one rollout, with generalised advantage estimates."""
    rollout = context.normalized(rollout)
    targets = gae_targets(settings, network, state.blocks, rollout)
    return take_actor_critic_step(settings, network, state, rollout, context, targets=targets)


def take_actor_critic_step(
    settings: A2C, network: Network, state: TrainState, rollout: Rollout, context: Context, *, targets: LearningTargets
) -> tuple[TrainState, Progress]:
    """Take one gradient step on a whole normalised rollout, given its advantages and value targets."""
    plan = plan_minibatches(settings, network)
    (table,) = minibatch_tables(settings, plan, rollout, targets, context.rng)
    coefficients = pack_coefficients([settings.scheduled(name, context.remaining) for name in _Coefficients._fields])
    blocks_before = state.blocks
    state, metric_values = _gradient_step(
        network, state, table, coefficients, sequence_length=plan.sequence_length, use_rms_prop=settings.use_rms_prop
    )
    if context.holds_actor:
        state = with_actor_of(blocks_before, network, state)

    metrics = dict(zip(_METRIC_NAMES, np.asarray(metric_values).tolist(), strict=True))
    if context.is_logged:
        # The loss was computed before the policy had moved, so the divergence takes a forward pass of its own.
        metrics["approx_kl"] = measure_kl(network, state.blocks, rollout)
    return state, Progress(1, metrics | explained_variance_metric(targets, rollout.valid))


def _loss(
    network: Network, sequence_length: int, batch: Minibatch, coefficients: _Coefficients, weights: Weights
) -> tuple[jax.Array, jax.Array]:
    """Return the actor-critic loss, and the means of `_Metrics`."""
    log_prob, entropy, value = evaluate_minibatch(network, weights, batch, sequence_length)
    # This clip changes no value. Without it XLA rounds the gradient differently, and stored runs must repeat exactly.
    value = jnp.clip(value, batch.value - jnp.inf, batch.value + jnp.inf)

    policy_loss = -batch.advantage * log_prob
    value_error = batch.value_target - value
    value_loss = value_error**2

    loss = batch.mean(policy_loss + coefficients.vf_coef * value_loss - coefficients.ent_coef * entropy)
    metrics = _Metrics(policy_loss, value_loss, entropy, value_size=jnp.abs(value), td_error=jnp.abs(value_error))
    return loss, batch.means(metrics)


@partial(fast_jit, static_argnums=0, static_argnames=("sequence_length", "use_rms_prop"))
def _gradient_step(
    network: Network,
    state: TrainState,
    table: MinibatchTable,
    packed_coefficients: jax.Array,
    *,
    sequence_length: int,
    use_rms_prop: bool,
) -> tuple[TrainState, jax.Array]:
    """Take a gradient step on a table's only minibatch. Returns the state, and the metrics as one vector."""
    coefficients = _Coefficients(*packed_coefficients)
    if use_rms_prop:
        optimizer = optax.scale_by_rms(_RMS_PROP_DECAY, coefficients.rms_prop_eps, eps_in_sqrt=False)
    else:
        optimizer = optax.scale_by_adam(eps=coefficients.rms_prop_eps)

    def step(index: jax.Array, carry: tuple[TrainState, jax.Array]) -> tuple[TrainState, jax.Array]:
        state, _ = carry
        loss = partial(_loss, network, sequence_length, table.read(network, index), coefficients)
        gradient, metrics = compute_gradient(loss, network, state.blocks)
        state, gradient_norm = state.apply_gradients(
            gradient, coefficients.learning_rate, optimizer=optimizer, max_norm=coefficients.max_grad_norm
        )
        return state, jnp.append(metrics, gradient_norm)

    # This loop runs once. XLA rounds the same step differently outside a loop, and stored runs must repeat exactly.
    state, metrics = jax.lax.fori_loop(0, table.num_minibatches, step, (state, jnp.zeros(len(_METRIC_NAMES))))
    return state, metrics
