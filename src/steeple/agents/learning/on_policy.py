"""What PPO, A2C and IMPALA compute around their gradient steps: values before them, and diagnostics after them.

All functions take a normalised rollout. An *input row* is one observation as the network reads it, and `blocks` are
the network's weights as a short list of flat arrays.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from steeple.agents.base_settings import OnPolicy
from steeple.agents.learning.compiled import encode_rows
from steeple.agents.learning.train_state import Blocks, TrainState, split_into_blocks, weights_by_name
from steeple.agents.protocol import Rollout
from steeple.agents.returns import gae
from steeple.common.fast_jit import fast_jit
from steeple.policy.network import Network
from steeple.spaces.layout import Array

_IMAGES_PER_CALL = 32
_VECTORS_PER_CALL = 512
"""Rows are sent to compiled code in batches of one size, so that it is compiled once."""
_MIN_COMPILED_VECTORS = 4096
"""Fewer rows without images are left to NumPy, since they would hardly repay the compiling."""
_MAX_LOG_RATIO = 20
"""Keeps the exponential of a log-ratio finite."""
_MIN_TARGET_VARIANCE = 1e-12


class RolloutEstimates(NamedTuple):
    """A rollout's values and log-probabilities under the current weights. All arrays are `[T, N]`."""

    value: Array
    next_value: Array
    """The value of the observation that each step led to, before any reset."""
    log_prob: Array | None
    """The log-probability of each step's action, if it was asked for."""


class LearningTargets(NamedTuple):
    """What an actor and a critic learn from at each step of a rollout. All arrays are `[T, N]`."""

    advantage: Array
    value_target: Array
    value: Array
    """The critic's estimate before the update."""


def gae_targets(settings: OnPolicy, network: Network, blocks: Blocks, rollout: Rollout) -> LearningTargets:
    """Return generalised advantage estimates, and the λ-returns as the critic's targets."""
    value, next_value, _ = estimate_rollout(network, blocks, rollout)
    advantage = gae(
        rollout.reward,
        value,
        next_value,
        rollout.terminated,
        rollout.truncated,
        gamma=settings.gamma,
        lam=settings.gae_lambda,
        valid=rollout.valid,
    )
    return LearningTargets(advantage, value_target=advantage + value, value=value)


def estimate_rollout(
    network: Network, blocks: Blocks, rollout: Rollout, *, with_log_prob: bool = False
) -> RolloutEstimates:
    """Return the values of a whole rollout and, if asked, its actions' log-probabilities, from one batch."""
    shape = rollout.reward.shape
    num_steps = rollout.reward.size
    num_envs = shape[1]

    step_rows = rollout.observation.reshape(num_steps, -1)
    later_rows = np.concatenate([rollout.next_observation, rollout.final_observation])
    log_prob = None
    if rollout.value is None or with_log_prob:
        rows = np.concatenate([step_rows, later_rows])
        raw_actions = rollout.choice.reshape(num_steps, -1) if with_log_prob else None
        values, log_prob = _values_and_log_probs(network, blocks, rows, raw_actions)
    else:
        # An invalid row has been given another observation since it was acted on.
        invalid_steps = np.empty(0, int) if rollout.valid is None else np.flatnonzero(~rollout.valid)
        rows = np.concatenate([later_rows, step_rows[invalid_steps]])
        missing, _ = _values_and_log_probs(network, blocks, rows, raw_actions=None)
        values = np.append(rollout.value, missing[: len(later_rows)])
        values[invalid_steps] = missing[len(later_rows) :]

    # A step leads to the next row of its column, unless a time limit cut its episode short.
    next_value = values[num_envs : num_steps + num_envs].reshape(shape).copy()
    next_value[rollout.truncated] = values[num_steps + num_envs :]
    value = values[:num_steps].reshape(shape)
    return RolloutEstimates(value, next_value, None if log_prob is None else log_prob.reshape(shape))


def with_actor_of(earlier: Blocks, network: Network, state: TrainState) -> TrainState:
    """Return a state in which all weights but the critic's own are back at their `earlier` values.

    The optimiser keeps what it has seen, so that it knows the size of the actor's gradient by its first real step.
    """
    weights = network.unflatten(np.concatenate(earlier))
    weights |= {name: array for name, array in network.unflatten(state.weights).items() if name.startswith("value.")}
    return state._replace(blocks=split_into_blocks(network, network.flatten(np, weights)))


def measure_kl(network: Network, blocks: Blocks, rollout: Rollout) -> float:
    """Return the approximate KL divergence between the policy that acted and the one with these weights."""
    num_steps = rollout.reward.size
    steps = np.arange(num_steps) if rollout.valid is None else np.flatnonzero(rollout.valid)
    if not len(steps):
        return 0.0
    if network.inputs.images:  # Images are costly, so a few stand for all.
        steps = steps[:: math.ceil(len(steps) / _IMAGES_PER_CALL)]

    rows = rollout.observation.reshape(num_steps, -1)[steps]
    raw_actions = rollout.choice.reshape(num_steps, -1)[steps]
    _, log_prob = _values_and_log_probs(network, blocks, rows, raw_actions)
    log_ratio = np.minimum(log_prob - rollout.log_prob.ravel()[steps], _MAX_LOG_RATIO)
    return float((np.expm1(log_ratio) - log_ratio).mean())


def explained_variance_metric(targets: LearningTargets, valid: Array | None) -> dict[str, float]:
    """Return the share of the value targets' variance that the critic foresaw, or no metric if they do not vary."""
    value_target = targets.value_target
    error = value_target - targets.value
    if valid is not None:
        value_target = value_target[valid]
        error = error[valid]

    target_variance = _variance(value_target) if value_target.size else 0.0
    if target_variance > _MIN_TARGET_VARIANCE:
        return {"explained_variance": 1 - _variance(error) / target_variance}
    return {}


def _variance(values: Array) -> float:
    """Return the variance, in a fraction of the time that `np.var` takes on the small arrays of A2C."""
    centred = values.ravel() - values.sum() / values.size
    return float(centred.dot(centred)) / values.size


def _values_and_log_probs(
    network: Network, blocks: Blocks, rows: Array, raw_actions: Array | None
) -> tuple[Array, Any]:
    """Return the rows' values, and the log-probabilities of any `raw_actions`, which belong to the leading rows."""
    weights = weights_by_name(network, [np.asarray(block) for block in blocks])
    if network.inputs.images or len(rows) >= _MIN_COMPILED_VECTORS:
        values, outputs = _forward_in_batches(network, blocks, rows, with_outputs=raw_actions is not None)
    else:
        features = network.features(np, weights, rows)
        values = network.value(np, weights, features)
        outputs = np.empty(0) if raw_actions is None else network.outputs(np, weights, features)

    if raw_actions is None:
        return values, None
    log_prob, _ = network.distribution.assess(np, outputs[: len(raw_actions)], weights["log_std"], raw_actions)
    return values, log_prob


def _forward_in_batches(network: Network, blocks: Blocks, rows: Array, *, with_outputs: bool) -> tuple[Array, Array]:
    """Return the rows' values and, if asked, the policy's outputs, from compiled code."""
    size = _IMAGES_PER_CALL if network.inputs.images else _VECTORS_PER_CALL
    *batches, rest = np.split(rows, range(size, len(rows), size))
    batches.append(np.pad(rest, ((0, size - len(rest)), (0, 0))))
    values, outputs = zip(*(_compiled_forward(network, with_outputs, blocks, batch) for batch in batches), strict=True)
    return np.concatenate(values)[: len(rows)], np.concatenate(outputs) if with_outputs else np.empty(0)


@partial(fast_jit, static_argnums=(0, 1))
def _compiled_forward(
    network: Network, with_outputs: bool, blocks: Blocks, rows: jax.Array
) -> tuple[jax.Array, jax.Array | None]:
    """Return the values and, if asked, the policy's outputs for one batch of rows."""
    weights = weights_by_name(network, blocks)
    features = network.advance_memory(jnp, weights, encode_rows(network, weights, rows))
    return network.value(jnp, weights, features), network.outputs(jnp, weights, features) if with_outputs else None
