"""Behaviour cloning: fitting a policy to recorded actions, so that an on-policy algorithm can go on from there.

The clone keeps a little randomness, since it could not be improved without any. The recorded steps come as a rollout
of one column. A *raw action* is the network's choice, before it is scaled for the environment.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from steeple.agents.acting import as_if_collected_by
from steeple.agents.base_settings import OnPolicy
from steeple.agents.learning.minibatches import MinibatchTable, evaluate_minibatch, minibatch_tables, plan_minibatches
from steeple.agents.learning.on_policy import LearningTargets
from steeple.agents.learning.train_state import TrainState, compute_gradient, split_into_blocks
from steeple.agents.protocol import Rollout
from steeple.common.fast_jit import fast_jit
from steeple.policy.distributions import count_free_log_stds
from steeple.policy.layers import Weights
from steeple.policy.network import Network
from steeple.policy.policy import Policy
from steeple.spaces.layout import Array


class _Effort(NamedTuple):
    gradient_steps: int
    batch_size: int
    learning_rate: float


_FOR_VECTORS = _Effort(4000, 256, 3e-3)
_FOR_IMAGES = _Effort(1000, 32, 5e-4)
_ROWS_PER_SHUFFLE = 2**16
"""Few recorded steps are gone through several times in one plan, so that each call into compiled code has work."""
_ROUNDS_WITH_MEMORY = 4
"""The memories that sequences start from are worked out anew this many times."""
_MAX_STEPS_WITH_MEMORY = 50_000

_NOISE_SHARE = 0.3
"""The noise on a continuous action is this share of the recorded actions' standard deviation."""
_MIN_NOISE = 0.05
_SLIPS_PER_EPISODE = 0.5
"""About how often a clone of discrete actions is to stray from them."""
_MIN_EPISODE_LENGTH = 10


def clone_behaviour(settings: OnPolicy, policy: Policy, recorded: Rollout, rng: np.random.Generator) -> Policy:
    """Return `policy` with weights that take the recorded raw actions. Its critic is left as it is."""
    network = policy.network
    log_std = _exploration_log_std(policy, recorded.choice[:, 0])
    policy = replace(policy, weights={**policy.weights, "log_std": log_std})
    num_steps, batch_size, learning_rate = _FOR_IMAGES if network.inputs.images else _FOR_VECTORS

    settings = settings.model_copy(update={"n_steps": len(recorded.reward), "normalize_advantage": False})
    epochs = math.ceil(_ROWS_PER_SHUFFLE / len(recorded.reward))
    plan = plan_minibatches(settings, network, epochs=epochs, batch_size=batch_size)
    no_targets = LearningTargets(*np.zeros((3, *recorded.reward.shape)))
    ent_coef = _entropy_weight(policy, recorded)

    def endless_tables(rollout: Rollout) -> Iterator[MinibatchTable]:
        if policy.normalizer:
            rollout = replace(rollout, observation=policy.normalizer(rollout.observation))
        for _ in itertools.count():
            yield from minibatch_tables(settings, plan, rollout, no_targets, rng)

    state = TrainState.create(split_into_blocks(network, network.flatten(np, policy.weights)))
    has_memories = network.inputs.memory_size and len(recorded.reward) <= _MAX_STEPS_WITH_MEMORY
    num_rounds = _ROUNDS_WITH_MEMORY if has_memories else 1
    num_taken = 0
    for round_number in range(1, num_rounds + 1):
        if round_number > 1:
            recorded = as_if_collected_by(policy.with_weights(state.weights), network.distribution, recorded)
        for table in endless_tables(recorded):
            coefficients = np.array([learning_rate * (1 - num_taken / num_steps), ent_coef], np.float32)
            state = _step_through_table(network, plan.sequence_length, state, table, coefficients)
            num_taken += table.num_minibatches
            if num_taken >= num_steps * round_number / num_rounds:
                break
    return policy.with_weights(state.weights)


def _exploration_log_std(policy: Policy, raw_actions: Array) -> Array:
    """Return the log standard deviations to explore with, which are never above those that the policy starts with."""
    log_std: Array = policy.weights["log_std"]
    count = count_free_log_stds(policy.network.distribution)
    if not count:
        return log_std
    noise = np.maximum(_NOISE_SHARE * raw_actions[:, -count:].std(axis=0), _MIN_NOISE)
    return np.asarray(np.minimum(np.log(noise), log_std), np.float32)


def _entropy_weight(policy: Policy, recorded: Rollout) -> float:
    """Return the weight of entropy that lets a clone slip as often as it should.

    At the loss's minimum, each option that was not taken has a probability of about `exp(-1 / weight)`.
    """
    leaves = policy.actions.leaf.leaves
    num_other_options = sum(leaf.mask_size - leaf.size for leaf in leaves if leaf.is_categorical)
    num_other_options += sum(leaf.size for leaf in leaves if leaf.kind == "MultiBinary")
    if not num_other_options:
        return 0.0
    episode_length = max(recorded.terminated.size / recorded.terminated.sum(), _MIN_EPISODE_LENGTH)
    return 1 / math.log(episode_length * num_other_options / _SLIPS_PER_EPISODE)


@partial(fast_jit, static_argnums=(0, 1))
def _step_through_table(
    network: Network, sequence_length: int, state: TrainState, table: MinibatchTable, coefficients: jax.Array
) -> TrainState:
    """Take a gradient step on each minibatch of a table, towards the likelihood of its actions."""
    learning_rate, ent_coef = coefficients

    def gradient_step(index: jax.Array, state: TrainState) -> TrainState:
        batch = table.read(network, index)

        def loss(weights: Weights) -> tuple[jax.Array, None]:
            with_fixed_noise = {**weights, "log_std": jax.lax.stop_gradient(weights["log_std"])}
            log_prob, entropy, _ = evaluate_minibatch(network, with_fixed_noise, batch, sequence_length)
            return batch.mean(-log_prob - ent_coef * entropy), None

        gradient, _ = compute_gradient(loss, network, state.blocks)
        return state.apply_gradients(gradient, learning_rate, max_norm=jnp.float32(10))[0]

    trained: TrainState = jax.lax.fori_loop(0, table.num_minibatches, gradient_step, state)
    return trained
