"""PPO's update.

NumPy works out the advantages and lays the shuffled minibatches out in one table. Compiled code then
takes every gradient step in that table. Only the network and the batch size shape that code: rollout
length, epochs and every coefficient are data, so most trials of a search compile nothing.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from steeple.agents.ppo.settings import PPOSettings
from steeple.agents.protocol import Progress, Rollout
from steeple.agents.returns import gae
from steeple.policy.network import Network, Weights
from steeple.spaces.layout import Array

_ADAM = optax.scale_by_adam(eps=1e-5)
_COEFFICIENTS = (
    "learning_rate",
    "clip_range",
    "clip_range_vf",
    "ent_coef",
    "vf_coef",
    "max_grad_norm",
    "target_kl",
)
_METRICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction", "gradient_norm")
# A row of the table is these five numbers, then the choice, then the observation.
_SHARE, _ADVANTAGE, _TARGET, _VALUE, _LOG_PROB, _CHOICE = range(6)
_TABLE_ROWS, _TABLE_NUMBERS = 8192, 1 << 21


class PPOState(NamedTuple):
    weights: Any
    adam: Any


def init(settings: PPOSettings, network: Network, weights: Array) -> PPOState:
    zeros = np.zeros_like(weights)
    return PPOState(weights, optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros))


def update(
    settings: PPOSettings,
    network: Network,
    state: PPOState,
    rollout: Rollout,
    remaining: float,
    rng: np.random.Generator,
) -> tuple[PPOState, Progress]:
    rows = _rows(settings, network, np.asarray(state.weights), rollout)
    coefficients = np.array([settings.scheduled(name, remaining) for name in _COEFFICIENTS], np.float32)
    steps, seen, totals = 0, 0, np.zeros(len(_METRICS))
    batch = min(settings.batch_size, settings.n_steps * rollout.reward.shape[1])
    for table, count in _tables(settings, rows, batch, rng):
        state, outcome = _descend(network, state, table, count, coefficients)
        *sums, tried, stopped = np.asarray(outcome).tolist()
        steps, seen, totals = steps + int(tried - stopped), seen + tried, totals + sums
        if stopped:
            break
    return state, Progress(steps, dict(zip(_METRICS, (totals / seen).tolist(), strict=True)))


def _rows(settings: PPOSettings, network: Network, flat: Array, rollout: Rollout) -> Array:
    """One row a step, and a last row of no weight to fill up a short minibatch."""
    value_of = partial(network.value, np, network.unflatten(flat))
    shape, size = rollout.reward.shape, rollout.reward.size
    observation = rollout.observation.reshape(size, -1)
    value = value_of(observation).reshape(shape)
    next_value = np.vstack([value[1:], value_of(rollout.next_observation)])
    next_value[rollout.truncated] = value_of(rollout.final_observation)
    advantage = gae(
        rollout.reward,
        value,
        next_value,
        rollout.terminated,
        rollout.truncated,
        settings.gamma,
        settings.gae_lambda,
    )
    inputs = _CHOICE + network.distribution.size
    rows = np.empty((size + 1, inputs + network.inputs), np.float32)
    rows[:size, _SHARE] = 1
    rows[:size, _ADVANTAGE] = advantage.ravel()
    rows[:size, _TARGET] = (advantage + value).ravel()
    rows[:size, _VALUE] = value.ravel()
    rows[:size, _LOG_PROB] = rollout.log_prob.ravel()
    rows[:size, _CHOICE:inputs] = rollout.choice.reshape(size, -1)
    rows[:size, inputs:] = observation
    rows[size] = rows[0]
    rows[size, _SHARE] = 0
    return rows


def _tables(settings: PPOSettings, rows: Array, batch: int, rng: np.random.Generator) -> Iterator[tuple[Array, int]]:
    """All epochs' minibatches, in tables of one fixed shape, each with the number that it really holds."""
    size = len(rows) - 1
    order = np.full((settings.n_epochs, -(-size // batch) * batch), size)
    order[:, :size] = rng.permuted(np.broadcast_to(np.arange(size), (settings.n_epochs, size)), axis=1)
    order = order.reshape(-1, batch)
    capacity = max(1, min(_TABLE_ROWS, _TABLE_NUMBERS // rows.shape[1]) // batch)
    for start in range(0, len(order), capacity):
        picks = order[start : start + capacity]
        table = np.empty((capacity, batch, rows.shape[1]), np.float32)
        used = rows.take(picks, axis=0, out=table[: len(picks)], mode="clip")
        share, advantage = used[..., _SHARE], used[..., _ADVANTAGE]
        count = share.sum(axis=1, keepdims=True)
        if settings.normalize_advantage:
            centred = (advantage - (advantage * share).sum(axis=1, keepdims=True) / count) * share
            spread = np.sqrt((centred**2).sum(axis=1, keepdims=True) / np.maximum(count - 1, 1))
            advantage[:] = np.where(count > 1, centred / (spread + 1e-8), advantage)
        share /= count
        yield table, len(picks)


def _loss(weights: Weights, network: Network, batch: Any, given: dict[str, Any]) -> tuple[Any, Any]:
    """The clipped objective on one minibatch, and all metrics but the gradient's norm."""
    inputs = _CHOICE + network.distribution.size
    observation, choice, advantage = batch[:, inputs:], batch[:, _CHOICE:inputs], batch[:, _ADVANTAGE]
    outputs = network.outputs(jnp, weights, observation)
    log_prob, entropy = network.distribution.assess(jnp, outputs, weights["log_std"], choice)
    log_ratio = log_prob - batch[:, _LOG_PROB]
    ratio, clip = jnp.exp(log_ratio), given["clip_range"]
    policy_loss = -advantage * jnp.where(advantage > 0, jnp.minimum(ratio, 1 + clip), jnp.maximum(ratio, 1 - clip))

    old, reach = batch[:, _VALUE], given["clip_range_vf"]
    value = jnp.clip(network.value(jnp, weights, observation), old - reach, old + reach)
    value_loss = (batch[:, _TARGET] - value) ** 2

    share = batch[:, _SHARE]
    loss = policy_loss + given["vf_coef"] * value_loss - given["ent_coef"] * entropy
    metrics = jnp.stack([policy_loss, value_loss, entropy, ratio - 1 - log_ratio, jnp.abs(ratio - 1) > clip])
    return (loss * share).sum(), (metrics * share).sum(axis=1)


@partial(jax.jit, static_argnums=0, compiler_options={"xla_cpu_prefer_vector_width": 512})
def _descend(network: Network, state: PPOState, table: Any, count: Any, coefficients: Any) -> tuple[Any, Any]:
    """Step through the first `count` minibatches, unless the policy moves too far first.

    Returns the new state and one vector: the summed metrics, the minibatches tried, and whether it stopped.
    """
    given = dict(zip(_COEFFICIENTS, coefficients, strict=True))

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, totals, i, _ = carry
        # Differentiating through `unflatten` would pad and add every array: a quarter of the step's time.
        parts, metrics = jax.grad(_loss, has_aux=True)(network.unflatten(state.weights), network, table[i], given)
        gradient = network.flatten(jnp, parts)
        norm = jnp.sqrt(gradient @ gradient)
        direction, adam = _ADAM.update(gradient * jnp.minimum(1, given["max_grad_norm"] / (norm + 1e-6)), state.adam)
        moved = PPOState(state.weights - given["learning_rate"] * direction, adam)
        stop = metrics[_METRICS.index("approx_kl")] > 1.5 * given["target_kl"]
        kept = jax.tree.map(partial(jnp.where, stop), state, moved)
        return kept, totals + jnp.append(metrics, norm), i + 1, stop

    start = (state, jnp.zeros(len(_METRICS)), 0, False)
    state, totals, tried, stopped = jax.lax.while_loop(lambda c: (c[2] < count) & ~c[3], step, start)
    return state, jnp.append(totals, jnp.array([tried, stopped], jnp.float32))
