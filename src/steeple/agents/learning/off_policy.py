"""The update of every off-policy algorithm: store the rollout, sample minibatches, and take a gradient step on each.

Each algorithm supplies its own gradient step as an `UpdateRule`. NumPy samples *tables* of several minibatches, and
compiled code loops over each table, because a call into compiled code costs as much as a small gradient step.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from steeple.agents.base_settings import OffPolicy
from steeple.agents.buffers.hindsight import HindsightBuffer
from steeple.agents.buffers.replay import ReplayBuffer, Transitions, importance_weights, replay_shape
from steeple.agents.learning.packing import PackedLayout, pack_coefficients, table_capacity
from steeple.agents.protocol import Context, Progress, Rollout
from steeple.common.fast_jit import fast_jit
from steeple.policy.network import Network
from steeple.spaces.layout import Array

jax.tree_util.register_pytree_node_class(ReplayBuffer)  # Here, so that actor processes need no JAX for a buffer.
jax.tree_util.register_pytree_node_class(HindsightBuffer)


class OffPolicyState(NamedTuple):
    """An off-policy algorithm's whole state. Checkpoints rely on the order of these fields."""

    networks: Any
    """The algorithm's own named tuple of weights, targets and optimiser states, which compiled code updates."""
    replay: ReplayBuffer | None
    """The replay buffer, or None if the processes that step the environments each hold a piece (shard) of it."""

    @property
    def weights(self) -> Array:
        """The flat vector of weights to act with."""
        weights: Array = self.networks.weights
        return weights


class ReplayBatch(NamedTuple):
    """One minibatch of transitions, inside compiled code.

    The target of each is `reward + discount * value(next_observation)`.
    """

    observation: jax.Array
    next_observation: jax.Array
    raw_action: jax.Array
    """The network's choice, before it was scaled or clipped for the environment."""
    reward: jax.Array
    """The discounted sum of up to `n_steps` rewards."""
    discount: jax.Array
    """Zero if the episode terminated within those steps."""
    importance_weight: jax.Array
    """Undoes the bias of prioritised replay. It is 1 without that."""
    noise: jax.Array
    """Standard normals, twice as many a row as an action has elements. There are none for discrete actions."""
    index_in_update: jax.Array
    """How many minibatches of the same update came before this one."""


class GradientStepResult(NamedTuple):
    """What one gradient step returns."""

    networks: Any
    metrics: Mapping[str, jax.Array]
    td_error: jax.Array
    """One for each transition, from which prioritised replay takes its priorities."""


class UpdateRule(NamedTuple):
    """An algorithm's gradient step. Compiled code is cached by this value, so define it once, as a constant."""

    step: Callable[[Network, Any, ReplayBatch, Any], GradientStepResult]
    """Takes the network, the state's `networks`, a minibatch and the coefficients."""
    coefficients_type: Callable[..., Any]
    """The named tuple in which `step` takes its coefficients: hyperparameters such as the learning rate."""
    metric_names: tuple[str, ...]


class _ReplayTable(NamedTuple):
    """Several minibatches, packed for one call into compiled code."""

    observations: Any
    """`[2, capacity, batch size, inputs]`: the observations, then the next observations."""
    numbers: Any
    """`[capacity, batch size, columns]`: the other fields of a `ReplayBatch`."""
    extent: Any
    """The index of the table's first minibatch within the update, and how many minibatches are really there."""


def create_off_policy_state(settings: OffPolicy, network: Network, networks: Any, context: Context) -> OffPolicyState:
    """Return the first state, with an empty replay buffer unless the processes that collect hold that."""
    if context.shard_samples is not None:
        return OffPolicyState(networks, replay=None)
    shape = replay_shape(settings, network, context.envs, context.total_steps)
    if context.goals:
        goal_size = context.goals.desired.stop - context.goals.desired.start
        return OffPolicyState(networks, HindsightBuffer(replace(shape, goal_size=goal_size)))
    return OffPolicyState(networks, ReplayBuffer(shape))


def learn_from_replay(
    settings: OffPolicy,
    network: Network,
    state: OffPolicyState,
    rollout: Rollout,
    context: Context,
    *,
    rule: UpdateRule,
    coefficients: Sequence[float],
    importance_exponent: float = 1.0,
) -> tuple[OffPolicyState, Progress]:
    """Add a rollout to the replay buffer and, once learning has started, take the update's gradient steps.

    `importance_exponent` is the beta of prioritised replay.
    """
    replay = state.replay or context.shard_samples
    assert replay is not None
    replay.add(rollout)
    if context.step + rollout.reward.size <= settings.learning_starts:
        return state, Progress(gradient_updates=0, metrics={})

    batch_size = settings.batch_size
    priority_exponent = settings.priority_exponent
    num_minibatches = settings.num_minibatches(rollout.reward.size)
    capacity = table_capacity(batch_size, _transition_bytes(network))
    packed_coefficients = pack_coefficients(coefficients)

    networks = state.networks
    metric_sums = np.zeros(len(rule.metric_names))
    age_sum = 0.0
    for first in range(0, num_minibatches, capacity):
        count = min(capacity, num_minibatches - first)
        slots = replay.sample_slots(context.rng, count * batch_size)
        if slots is None:
            return state, Progress(gradient_updates=0, metrics={})

        transitions = replay.transitions(slots, settings.n_steps, settings.gamma, context.scale_reward)
        if settings.hindsight and isinstance(replay, HindsightBuffer):
            transitions = replay.relabel(slots, transitions, settings.hindsight, context)
        importance: Array | float = 1.0
        if priority_exponent is not None:
            probabilities = replay.probabilities(slots).reshape(count, batch_size)
            importance = importance_weights(probabilities, importance_exponent).ravel()
        observations, numbers = _pack_transitions(network, transitions, importance, context, (capacity, batch_size))
        table = _ReplayTable(observations, numbers, extent=np.array([first, count], np.int32))

        networks, table_sums, td_errors = _step_through_table(rule, network, networks, table, packed_coefficients)
        metric_sums += np.asarray(table_sums)
        age_sum += float(replay.ages(slots).sum()) / batch_size
        if priority_exponent is not None and np.isfinite(metric_sums).all():
            replay.reprioritize(slots, np.asarray(td_errors)[:count].ravel(), priority_exponent)

    metrics = dict(zip(rule.metric_names, (metric_sums / num_minibatches).tolist(), strict=True))
    metrics["replay_age"] = age_sum / num_minibatches
    return OffPolicyState(networks, state.replay), Progress(num_minibatches, metrics)


def _packed_layout(network: Network) -> PackedLayout:
    """Return which columns of a table's `numbers` hold which field of a `ReplayBatch`."""
    return _cached_layout(network.distribution.size, needs_noise=network.critic == "action")


@cache
def _cached_layout(action_size: int, *, needs_noise: bool) -> PackedLayout:
    """Make the layout once. It is cached by these two values, which are quicker to hash than a network."""
    vectors = {"raw_action": action_size, "noise": 2 * action_size if needs_noise else 0}
    return PackedLayout(("reward", "discount", "importance_weight"), vectors)


def _transition_bytes(network: Network) -> int:
    """Return the room that one transition takes in a table: two observations, and its float32 numbers."""
    return 2 * network.inputs.size * network.inputs.dtype.itemsize + 4 * _packed_layout(network).width


def _pack_transitions(
    network: Network, transitions: Transitions, importance: Array | float, context: Context, shape: tuple[int, int]
) -> tuple[Array, Array]:
    """Return a table's `observations` and `numbers`. `shape` is its capacity and its batch size."""
    num_rows = shape[0] * shape[1]
    num_filled = len(transitions.reward)

    observations = np.empty((2, num_rows, network.inputs.size), network.inputs.dtype)
    observations[0, :num_filled] = context.normalize(transitions.observation)
    observations[1, :num_filled] = context.normalize(transitions.next_observation)

    layout = _packed_layout(network)
    numbers = np.empty((num_rows, layout.width), np.float32)
    fields = layout.unpack(numbers[:num_filled])
    fields["reward"][:] = transitions.reward
    fields["discount"][:] = transitions.discount
    fields["importance_weight"][:] = importance
    fields["raw_action"][:] = transitions.raw_action
    fields["noise"][:] = context.rng.standard_normal(fields["noise"].shape, np.float32)
    return observations.reshape(2, *shape, -1), numbers.reshape(*shape, -1)


@partial(fast_jit, static_argnums=(0, 1), donate_argnums=2)
def _step_through_table(
    rule: UpdateRule, network: Network, networks: Any, table: _ReplayTable, packed_coefficients: jax.Array
) -> Any:
    """Take a gradient step on each minibatch. Returns the networks, the summed metrics, and all TD errors."""
    first, count = table.extent
    coefficients = rule.coefficients_type(*packed_coefficients)

    def step(index: jax.Array, carry: tuple[Any, jax.Array, jax.Array]) -> tuple[Any, jax.Array, jax.Array]:
        networks, metric_sums, td_errors = carry
        batch = ReplayBatch(
            observation=table.observations[0, index],
            next_observation=table.observations[1, index],
            index_in_update=first + index,
            **_packed_layout(network).unpack(table.numbers[index]),
        )
        result = rule.step(network, networks, batch, coefficients)
        metrics = jnp.stack([result.metrics[name] for name in rule.metric_names])
        return result.networks, metric_sums + metrics, td_errors.at[index].set(result.td_error)

    start = (networks, jnp.zeros(len(rule.metric_names)), jnp.zeros(table.numbers.shape[:2]))
    return jax.lax.fori_loop(0, count, step, start)
