"""Cutting a rollout into the minibatches of an on-policy update.

NumPy shuffles the steps and packs them into *tables* of several minibatches each, because a call into compiled code
costs as much as a small gradient step. Compiled code reads one `Minibatch` at a time from a table. For a policy with a
memory (a GRU), a minibatch is made of *sequences*: consecutive steps of one environment, along which the memory is
unrolled.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from steeple.agents.base_settings import OnPolicy
from steeple.agents.learning.compiled import encode_sequences
from steeple.agents.learning.on_policy import LearningTargets
from steeple.agents.learning.packing import PackedLayout, table_capacity
from steeple.agents.learning.products import fast_jnp
from steeple.agents.protocol import Rollout
from steeple.policy.layers import Weights
from steeple.policy.network import Network
from steeple.spaces.layout import Array

_LARGE_MINIBATCHES_PER_TABLE = 4
"""Large minibatches, as of images, share a call too, since each call has to clear fresh scratch memory."""
_MAX_LARGE_TABLE_BYTES = 2**25


class Minibatch(NamedTuple):
    """The steps of one gradient step, inside compiled code. Each field has one entry for each step."""

    observation: jax.Array
    """The normalised observation as the network reads it, with the memory that the policy had when it acted."""
    raw_action: jax.Array
    """The network's choice, before it was scaled or clipped for the environment."""
    log_prob: jax.Array
    """The action's log-probability when it was taken."""
    value: jax.Array
    """The critic's estimate before the update."""
    advantage: jax.Array
    value_target: jax.Array
    is_restart: jax.Array
    """1 where the memory starts from the one in `observation`, instead of following from the step before."""
    weight: jax.Array
    """The step's share in a mean. The shares add up to 1, and padding has none."""

    def mean(self, values: jax.Array) -> jax.Array:
        """Return the mean of one value for each step, leaving out the padding."""
        return (values * self.weight).sum()

    def means(self, metrics: Sequence[jax.Array]) -> jax.Array:
        """Return the means of several such arrays as one vector, which is faster than taking them one by one."""
        return (jnp.stack(list(metrics)) * self.weight).sum(axis=1)


class MinibatchTable(NamedTuple):
    """Several minibatches, packed for one call into compiled code."""

    numbers: Any
    """`[capacity, batch size, columns]`: every field of a `Minibatch` but the observation."""
    observations: Any
    """`[capacity, batch size, inputs]`"""
    num_minibatches: Any
    """How many minibatches are really there. The rest of the table is uninitialised."""

    def read(self, network: Network, index: Any) -> Minibatch:
        """Return one of the minibatches."""
        fields = _packed_layout(network.distribution.size).unpack(self.numbers[index])
        return Minibatch(observation=self.observations[index], **fields)


class MinibatchPlan(NamedTuple):
    """How a rollout is cut into minibatches."""

    epochs: int
    batch_size: int | None
    """None takes the whole rollout, unshuffled, as one batch."""
    sequence_length: int
    """1 for a policy without a memory."""


class ActorCriticOutputs(NamedTuple):
    """Each step's log-probability, entropy and value, under the weights that are being learnt."""

    log_prob: jax.Array
    entropy: jax.Array
    value: jax.Array


def evaluate_minibatch(
    network: Network, weights: Weights, batch: Minibatch, sequence_length: int
) -> ActorCriticOutputs:
    """Run the actor and the critic on a minibatch, differentiably."""
    features = encode_sequences(network, weights, batch.observation, batch.is_restart, sequence_length)
    outputs = network.outputs(fast_jnp, weights, features, detach=jax.lax.stop_gradient)
    log_prob, entropy = network.distribution.assess(jnp, outputs, weights["log_std"], batch.raw_action)
    return ActorCriticOutputs(log_prob, entropy, network.value(fast_jnp, weights, features))


def plan_minibatches(
    settings: OnPolicy, network: Network, *, epochs: int = 1, batch_size: int | None = None
) -> MinibatchPlan:
    """Return the plan for these epochs and this batch size, with the longest sequences that fit."""
    if not network.inputs.memory_size:
        return MinibatchPlan(epochs, batch_size, sequence_length=1)
    sequence_length = min(settings.sequence_length, settings.n_steps, batch_size or settings.n_steps)
    return MinibatchPlan(epochs, batch_size, sequence_length)


def minibatch_tables(
    settings: OnPolicy, plan: MinibatchPlan, rollout: Rollout, targets: LearningTargets, rng: np.random.Generator
) -> Iterator[MinibatchTable]:
    """Yield all epochs' minibatches of a normalised rollout, in tables."""
    layout = _packed_layout(rollout.choice.shape[2])
    numbers, observations = _pack_steps(layout, plan, rollout, targets)
    order = _shuffle_steps(plan, rollout.reward.shape, settings.n_steps, rng)

    batch_size = order.shape[1]
    capacity = _capacity(batch_size, numbers[0].nbytes + observations[0].nbytes) if plan.batch_size else 1
    for start in range(0, len(order), capacity):
        steps = order[start : start + capacity]
        table = MinibatchTable(
            numbers=np.empty((capacity, batch_size, layout.width), np.float32),
            observations=np.empty((capacity, batch_size, observations.shape[1]), observations.dtype),
            num_minibatches=len(steps),
        )
        # With mode="clip", NumPy writes straight into `out`, and the padding step gets the last observation.
        filled = numbers.take(steps, axis=0, out=table.numbers[: len(steps)], mode="clip")
        observations.take(steps, axis=0, out=table.observations[: len(steps)], mode="clip")

        fields = layout.unpack(filled)
        num_real_steps = np.maximum(fields["weight"].sum(axis=1, keepdims=True), 1)
        if settings.normalize_advantage:
            fields["advantage"][:] = _standardize(fields["advantage"], fields["weight"], num_real_steps)
        fields["weight"] /= num_real_steps
        yield table


def _capacity(batch_size: int, row_bytes: int) -> int:
    """Return how many minibatches a table has room for."""
    large_minibatches = min(_LARGE_MINIBATCHES_PER_TABLE, _MAX_LARGE_TABLE_BYTES // (batch_size * row_bytes))
    return max(table_capacity(batch_size, row_bytes), large_minibatches)


@cache
def _packed_layout(action_size: int) -> PackedLayout:
    """Return which columns of a table's `numbers` hold which field of a `Minibatch`."""
    scalars = ("weight", "advantage", "value_target", "value", "log_prob", "is_restart")
    return PackedLayout(scalars, vectors={"raw_action": action_size})


def _pack_steps(
    layout: PackedLayout, plan: MinibatchPlan, rollout: Rollout, targets: LearningTargets
) -> tuple[Array, Array]:
    """Return the steps' packed numbers and their observations, numbered by time and then by environment.

    The numbers have one more row, the *padding step*, with which a short minibatch is filled up.
    """
    num_steps = rollout.reward.size
    num_columns = rollout.reward.shape[1]
    observations = rollout.observation.reshape(num_steps, -1)
    numbers = np.ones((num_steps + 1, layout.width), np.float32)
    fields = layout.unpack(numbers)

    fields["advantage"][:-1] = targets.advantage.ravel()
    fields["value_target"][:-1] = targets.value_target.ravel()
    fields["value"][:-1] = targets.value.ravel()
    fields["log_prob"][:-1] = rollout.log_prob.ravel()
    fields["raw_action"][:-1] = rollout.choice.reshape(num_steps, -1)

    # Steps without weight are copies of real ones, so that their losses are finite and drop out of every mean.
    if rollout.valid is not None:
        is_valid = rollout.valid.ravel()
        source = np.where(is_valid, np.arange(num_steps), is_valid.argmax())
        numbers[:-1] = numbers[source]
        observations = observations[source]
        fields["weight"][:-1] = is_valid
    numbers[-1] = numbers[-2]
    fields["weight"][-1] = 0

    if plan.sequence_length > 1:
        breaks_sequence = rollout.terminated | rollout.truncated
        if rollout.valid is not None:
            breaks_sequence |= ~rollout.valid
        fields["is_restart"][num_columns:-1] = breaks_sequence[:-1].ravel()
    return numbers, observations


def _shuffle_steps(plan: MinibatchPlan, shape: tuple[int, ...], usual_length: int, rng: np.random.Generator) -> Array:
    """Return the step numbers of all epochs' minibatches, as `[minibatches, batch size]`.

    A rollout that is shorter than the `usual_length` gets minibatches of the usual size, so that nothing new compiles.
    """
    length, num_envs = shape
    num_sequences = math.ceil(length / plan.sequence_length) * num_envs
    sequences_per_batch = math.ceil(usual_length / plan.sequence_length) * num_envs
    if plan.batch_size:
        sequences_per_batch = min(sequences_per_batch, plan.batch_size // plan.sequence_length)

    if not plan.batch_size and plan.epochs == plan.sequence_length == 1 and length == usual_length:
        return np.arange(num_sequences)[None]  # A2C's usual case, in which the rest would take a share of the update.

    # The last minibatch of an epoch is filled up with a sequence past the end, whose steps are all the padding step.
    batches_per_epoch = math.ceil(num_sequences / sequences_per_batch)
    order = np.full((plan.epochs, batches_per_epoch * sequences_per_batch), num_sequences)
    order[:, :num_sequences] = np.arange(num_sequences)
    if plan.batch_size:
        order[:, :num_sequences] = rng.permuted(order[:, :num_sequences], axis=1)

    if plan.sequence_length > 1:
        sequence_in_column, env_index = np.divmod(order[..., None], num_envs)
        times = sequence_in_column * plan.sequence_length + np.arange(plan.sequence_length)
        padding_step = length * num_envs
        order = np.minimum(times * num_envs + env_index, padding_step)
    return order.reshape(-1, sequences_per_batch * plan.sequence_length)


def _standardize(advantage: Array, is_real: Array, num_real: Array) -> Array:
    """Give the real steps of each minibatch zero mean and unit variance. As in SB3, a single step is left alone."""
    mean = (advantage * is_real).sum(axis=1, keepdims=True) / num_real
    centred = (advantage - mean) * is_real
    std = np.sqrt((centred**2).sum(axis=1, keepdims=True) / np.maximum(num_real - 1, 1))
    return np.where(num_real > 1, centred / (std + 1e-8), advantage)
