"""PPO's update: several epochs of minibatch steps on the clipped objective (Schulman et al., arXiv:1707.06347).

NumPy shuffles the rollout into *tables* of several minibatches each, and one compiled loop takes all of a table's
gradient steps. The state holds the weights as *blocks*, a short list of flat arrays.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from steeple.agents.learning.minibatches import (
    Minibatch,
    MinibatchTable,
    evaluate_minibatch,
    minibatch_tables,
    plan_minibatches,
)
from steeple.agents.learning.on_policy import LearningTargets, explained_variance_metric, gae_targets, with_actor_of
from steeple.agents.learning.packing import pack_coefficients
from steeple.agents.learning.train_state import Blocks, TrainState, compute_gradient, split_into_blocks
from steeple.agents.novelty import with_novelty_bonus
from steeple.agents.ppo.lagrangian import LagrangianState, init_lagrangian, lagrangian_metrics, penalize_advantage
from steeple.agents.ppo.settings import PPO
from steeple.agents.protocol import Context, Progress, Rollout
from steeple.common.fast_jit import fast_jit
from steeple.policy.layers import Weights
from steeple.policy.network import Network
from steeple.spaces.layout import Array

_ADAM_EPSILON = 1e-5
_TARGET_KL_MARGIN = 1.5
"""As in SB3, an update stops once the KL divergence is this many times `target_kl`."""


class _Coefficients(NamedTuple):
    """The settings that compiled code needs, with their schedules applied. A limit that is not set is infinite."""

    learning_rate: float
    max_grad_norm: float
    ent_coef: float
    vf_coef: float
    clip_range: float
    clip_range_vf: float
    target_kl: float


class _Metrics(NamedTuple):
    """The diagnostics of the loss that are logged."""

    policy_loss: jax.Array
    value_loss: jax.Array
    entropy: jax.Array
    approx_kl: jax.Array
    clip_fraction: jax.Array
    value_size: jax.Array
    td_error: jax.Array


_METRIC_NAMES = (*_Metrics._fields, "gradient_norm")


class _LoopCarry(NamedTuple):
    """What the compiled loop passes from one minibatch to the next."""

    state: TrainState
    metric_sums: jax.Array
    num_tried: jax.Array | int
    has_stopped: jax.Array | bool


class ConstrainedState(NamedTuple):
    """PPO's state if it learns within limits. Checkpoints rely on the order of these fields."""

    networks: TrainState
    lagrangian: LagrangianState

    @property
    def blocks(self) -> Blocks:
        """The weights of the policy and of its critic."""
        return self.networks.blocks

    @property
    def weights(self) -> Array:
        """The flat vector of those."""
        return self.networks.weights


def init(settings: PPO, network: Network, weights: Array, context: Context) -> TrainState | ConstrainedState:
    """Return the initial weights with Adam's state."""
    networks = TrainState.create(split_into_blocks(network, weights))
    return ConstrainedState(networks, init_lagrangian(network, context)) if context.constraints else networks


def update(
    settings: PPO, network: Network, state: TrainState | ConstrainedState, rollout: Rollout, context: Context
) -> tuple[TrainState | ConstrainedState, Progress]:
    """Learn from one rollout."""
    rollout = context.normalized(rollout)
    bonus = settings.scheduled("exploration_bonus", context.remaining)
    if bonus:
        rollout = with_novelty_bonus(rollout, network.inputs, bonus, context.rng)
    targets = gae_targets(settings, network, state.blocks, rollout)
    if isinstance(state, TrainState):
        return _take_epochs(settings, network, state, rollout, context, targets=targets)

    lagrangian, advantage = penalize_advantage(
        settings, network, state.blocks, state.lagrangian, rollout=rollout, advantage=targets.advantage, context=context
    )
    targets = targets._replace(advantage=advantage)
    networks, progress = _take_epochs(settings, network, state.networks, rollout, context, targets=targets)
    metrics = progress.metrics | lagrangian_metrics(lagrangian, context)
    return ConstrainedState(networks, lagrangian), Progress(progress.gradient_updates, metrics)


def _take_epochs(
    settings: PPO, network: Network, state: TrainState, rollout: Rollout, context: Context, *, targets: LearningTargets
) -> tuple[TrainState, Progress]:
    """Learn from a normalised rollout, for `n_epochs` or until the policy has moved further than `target_kl` allows."""
    blocks_before = state.blocks
    plan = plan_minibatches(settings, network, epochs=settings.n_epochs, batch_size=settings.batch_size)
    coefficients = pack_coefficients([settings.scheduled(name, context.remaining) for name in _Coefficients._fields])

    metric_sums = np.zeros(len(_METRIC_NAMES))
    num_tried = 0
    gradient_updates = 0
    for table in minibatch_tables(settings, plan, rollout, targets, context.rng):
        state, summary = _step_through_table(network, plan.sequence_length, state, table, coefficients)
        *table_sums, tried_in_table, has_stopped = np.asarray(summary).tolist()
        metric_sums += table_sums
        num_tried += int(tried_in_table)
        gradient_updates += int(tried_in_table)
        if has_stopped:
            gradient_updates -= 1  # The minibatch that showed too large a divergence was not learnt from.
            break
    if context.holds_actor:
        state = with_actor_of(blocks_before, network, state)

    metrics = dict(zip(_METRIC_NAMES, (metric_sums / num_tried).tolist(), strict=True))
    return state, Progress(gradient_updates, metrics | explained_variance_metric(targets, rollout.valid))


def clipped_surrogate_loss(ratio: jax.Array, advantage: jax.Array, clip_range: float) -> jax.Array:
    """Return each step's negated clipped surrogate objective (equation 7 of the paper).

    This equals `-min(ratio * advantage, clip(ratio, 1 - clip_range, 1 + clip_range) * advantage)`: the policy gains
    nothing by moving the ratio past the bound on the side that the advantage favours.
    """
    clipped_ratio = jnp.where(advantage > 0, jnp.minimum(ratio, 1 + clip_range), jnp.maximum(ratio, 1 - clip_range))
    return -advantage * clipped_ratio


def _loss(
    network: Network, sequence_length: int, batch: Minibatch, coefficients: _Coefficients, weights: Weights
) -> tuple[jax.Array, jax.Array]:
    """Return PPO's loss on one minibatch (equation 9 of the paper), and the means of `_Metrics`."""
    log_prob, entropy, value = evaluate_minibatch(network, weights, batch, sequence_length)

    log_ratio = log_prob - batch.log_prob
    ratio = jnp.exp(log_ratio)
    policy_loss = clipped_surrogate_loss(ratio, batch.advantage, coefficients.clip_range)

    value = jnp.clip(value, batch.value - coefficients.clip_range_vf, batch.value + coefficients.clip_range_vf)
    value_error = batch.value_target - value
    value_loss = value_error**2

    loss = batch.mean(policy_loss + coefficients.vf_coef * value_loss - coefficients.ent_coef * entropy)
    metrics = _Metrics(
        policy_loss=policy_loss,
        value_loss=value_loss,
        entropy=entropy,
        approx_kl=ratio - 1 - log_ratio,
        clip_fraction=jnp.abs(ratio - 1) > coefficients.clip_range,
        value_size=jnp.abs(value),
        td_error=jnp.abs(value_error),
    )
    return loss, batch.means(metrics)


@partial(fast_jit, static_argnums=(0, 1))
def _step_through_table(
    network: Network, sequence_length: int, state: TrainState, table: MinibatchTable, packed_coefficients: jax.Array
) -> tuple[TrainState, jax.Array]:
    """Take a gradient step on each minibatch of a table, unless the policy moves too far first.

    Returns the state and one vector, which is faster to fetch than several: the summed metrics, the number of
    minibatches tried, and whether the update has stopped early.
    """
    coefficients = _Coefficients(*packed_coefficients)
    adam = optax.scale_by_adam(eps=_ADAM_EPSILON)

    def should_continue(carry: _LoopCarry) -> jax.Array:
        return jnp.logical_and(carry.num_tried < table.num_minibatches, jnp.logical_not(carry.has_stopped))

    def gradient_step(carry: _LoopCarry) -> _LoopCarry:
        batch = table.read(network, carry.num_tried)
        loss = partial(_loss, network, sequence_length, batch, coefficients)
        gradient, metrics = compute_gradient(loss, network, carry.state.blocks)
        stepped, gradient_norm = carry.state.apply_gradients(
            gradient, coefficients.learning_rate, optimizer=adam, max_norm=coefficients.max_grad_norm
        )

        has_stopped = _Metrics(*metrics).approx_kl > _TARGET_KL_MARGIN * coefficients.target_kl
        state = jax.tree.map(partial(jnp.where, has_stopped), carry.state, stepped)
        metric_sums = carry.metric_sums + jnp.append(metrics, gradient_norm)
        return _LoopCarry(state, metric_sums, carry.num_tried + 1, has_stopped)

    start = _LoopCarry(state, jnp.zeros(len(_METRIC_NAMES)), num_tried=0, has_stopped=False)
    end = jax.lax.while_loop(should_continue, gradient_step, start)
    return end.state, jnp.append(end.metric_sums, jnp.array([end.num_tried, end.has_stopped], jnp.float32))
