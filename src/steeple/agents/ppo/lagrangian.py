"""Learning within limits, by a Lagrange multiplier under PID control (Stooke et al., arXiv:2007.03964).

A *constraint* is a limit on the mean of a metric of episodes. A step's *cost* is what it adds to that metric, and an
episode's *excess* is how far its value lies beyond the limit. Both are signed so that higher is worse. A *cost critic*
turns the costs into advantages, which are taken from the reward's advantages in proportion to the multipliers.

Errors and advantages are all measured against their own spread, so that no constant here depends on units.
"""

import math
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from steeple.agents.learning.products import fast_jnp
from steeple.agents.learning.train_state import Blocks, TrainState, compute_gradient, split_into_blocks, weights_by_name
from steeple.agents.ppo.settings import PPO
from steeple.agents.protocol import COST, EXCESS, Context, Rollout
from steeple.agents.returns import gae
from steeple.common.fast_jit import fast_jit
from steeple.policy.distributions import Gaussian
from steeple.policy.inputs import InputLayout
from steeple.policy.layers import Weights
from steeple.policy.network import Features, Network
from steeple.spaces.layout import Array

_PROPORTIONAL_GAIN = 0.5
_INTEGRAL_GAIN = 0.2
_DERIVATIVE_GAIN = 0.5
_FIRST_GAIN = 1.5
"""A policy that begins beyond its limit gets a price at once, before reward has led it further away."""
_MAX_INTEGRAL = 100.0
"""A limit that is out of reach must not wind the multiplier up without end."""
_EPISODES_IN_MEAN = 30
_EPISODES_IN_SPREAD = 300

_CRITIC_WIDTHS = (64, 64)
_CRITIC_RATE = 1e-3
_CRITIC_EPOCHS = 4
_TABLE_SHAPE = (16, 256)
"""The minibatches in one call into compiled code, and the steps in each."""
_SCALE_RATE = 0.1
"""How far a running scale moves towards that of the latest rollout."""
_ROWS_PER_ENCODING = 512


class Controller(NamedTuple):
    """The PID controller of one multiplier. Checkpoints rely on the order of these fields."""

    num_episodes: float = 0.0
    mean: float = 0.0
    """The mean excess of the latest episodes."""
    variance: float = 0.0
    integral: float = 0.0
    error: float = 0.0
    multiplier: float = 0.0

    def observe(self, excesses: Array, margin: float) -> Self:
        """Return the controller after more episodes. It aims `margin` standard deviations within the limit."""
        if not len(excesses):
            return self
        num_episodes = self.num_episodes + len(excesses)

        def share_of_latest(window: int) -> float:
            return min(1.0, len(excesses) / min(num_episodes, window))

        mean = self.mean + share_of_latest(_EPISODES_IN_MEAN) * (float(excesses.mean()) - self.mean)
        new_variance = float(((excesses - mean) ** 2).mean())
        variance = self.variance + share_of_latest(_EPISODES_IN_SPREAD) * (new_variance - self.variance)
        deviation = math.sqrt(variance)
        error = (mean + margin * deviation) / (deviation + abs(mean) or 1)

        # The gains grow with the multiplier, since a large one needs large changes to make a difference.
        earlier_integral = self.integral if self.num_episodes else _FIRST_GAIN * max(error, 0.0)
        gain = 1 + earlier_integral
        news = min(1.0, len(excesses) / _EPISODES_IN_MEAN)
        integral = min(max(earlier_integral + gain * _INTEGRAL_GAIN * news * error, 0.0), _MAX_INTEGRAL)
        correction = _PROPORTIONAL_GAIN * error + _DERIVATIVE_GAIN * max(0.0, error - self.error)
        return type(self)(num_episodes, mean, variance, integral, error, max(0.0, integral + gain * correction))


class LagrangianState(NamedTuple):
    """All that learning within limits adds to PPO's state. Checkpoints rely on the order of these fields."""

    critic: TrainState
    controllers: Array
    """`[constraints, fields]`: each constraint's `Controller`."""
    return_scale: Array
    """For each constraint, the typical size of the discounted costs, in units of which the critic learns."""
    advantage_scale: Array
    """For each constraint, the typical size of the advantages, in those units."""


def init_lagrangian(network: Network, context: Context) -> LagrangianState:
    """Return an untrained cost critic, and multipliers of zero."""
    count = len(context.constraints)
    critic = _cost_critic(network, count)
    weights = critic.initial_weights(context.rng, orthogonal=True, log_std=0.0)
    controllers = np.array([Controller()] * count)
    return LagrangianState(TrainState.create(split_into_blocks(critic, weights)), controllers, *np.zeros((2, count)))


def penalize_advantage(
    settings: PPO,
    network: Network,
    blocks: Blocks,
    state: LagrangianState,
    *,
    rollout: Rollout,
    advantage: Array,
    context: Context,
) -> tuple[LagrangianState, Array]:
    """Learn from a normalised rollout's costs. Returns the next state, and the Lagrangian's `[T, N]` advantage.

    `blocks` are the policy's weights, and `advantage` is that of the rewards.
    """
    is_valid = np.ones(rollout.reward.shape, bool) if rollout.valid is None else rollout.valid
    if not is_valid.any():
        return state, advantage
    controllers = [
        Controller(*fields).observe(excess[~np.isnan(excess)], settings.constraint_margin)
        for fields, excess in zip(state.controllers.tolist(), np.moveaxis(rollout.extras[EXCESS], 2, 0), strict=True)
    ]

    critic = _cost_critic(network, len(controllers))
    features = _shared_features(network, blocks, rollout)
    weights = weights_by_name(critic, [np.asarray(block) for block in state.critic.blocks])
    values = critic.outputs(np, weights, Features(features))

    cost = rollout.extras[COST]
    discounted_costs = _cost_advantages(settings, rollout, cost, np.zeros_like(values))
    return_scale = _follow_scale(state.return_scale, discounted_costs[is_valid])
    cost_advantage = _cost_advantages(settings, rollout, cost / _or_one(return_scale), values)
    advantage_scale = _follow_scale(state.advantage_scale, cost_advantage[is_valid])

    steps = np.flatnonzero(is_valid)
    targets = cost_advantage[is_valid] + values[steps]
    trained_critic = _fit_critic(critic, state.critic, features[steps], targets, context.rng)

    multipliers = np.array([controller.multiplier for controller in controllers])
    spread = _or_one(advantage[is_valid].std())
    penalty = spread * (cost_advantage / _or_one(advantage_scale)) @ multipliers
    penalized = (advantage - penalty) / (1 + multipliers.sum())
    next_state = LagrangianState(trained_critic, np.array(controllers), return_scale, advantage_scale)
    return next_state, penalized - spread * _overshoot_penalty(rollout, controllers, context)


def lagrangian_metrics(state: LagrangianState, context: Context) -> dict[str, float]:
    """Return each constraint's multiplier, and how far the latest training episodes lie beyond its limit."""
    metrics = {}
    for name, fields in zip(context.constraints, state.controllers.tolist(), strict=True):
        controller = Controller(*fields)
        metrics[f"multiplier/{name}"] = controller.multiplier
        if controller.num_episodes:
            metrics[f"excess/{name}"] = controller.mean
    return metrics


def _overshoot_penalty(rollout: Rollout, controllers: list[Controller], context: Context) -> Array:
    """Return `[T, N]` penalties for actions beyond their bounds, for as long as a limit is missed.

    Out there all actions are clipped to the same one. So their costs are the same, and no price could lead back.
    """
    assert context.overshoot
    distances = context.overshoot(rollout.choice.reshape(rollout.reward.size, -1)).reshape(rollout.reward.shape)
    return max(0.0, *(controller.error for controller in controllers)) * distances


def _cost_critic(network: Network, num_constraints: int) -> Network:
    """Return a network with an output for each constraint, which reads what the policy's shared layers give."""
    feature_size = network.shapes["policy.0.weight"][0]
    return Network(InputLayout(feature_size), _CRITIC_WIDTHS, (), "tanh", Gaussian(num_constraints), critic="none")


def _shared_features(network: Network, blocks: Blocks, rollout: Rollout) -> Array:
    """Return the features of a rollout's steps, of where it leaves off, and of its truncated episodes' ends."""
    step_rows = rollout.observation.reshape(rollout.reward.size, -1)
    rows = np.concatenate([step_rows, rollout.next_observation, rollout.final_observation])
    weights = weights_by_name(network, [np.asarray(block) for block in blocks])
    batches = np.split(rows, range(_ROWS_PER_ENCODING, len(rows), _ROWS_PER_ENCODING))
    return np.concatenate([network.features(np, weights, batch).values for batch in batches], dtype=np.float32)


def _cost_advantages(settings: PPO, rollout: Rollout, cost: Array, values: Array) -> Array:
    """Return `[T, N, constraints]` advantages. `values` has a row for each of `_shared_features`' rows."""
    num_steps = rollout.reward.size
    num_envs = rollout.reward.shape[1]
    value = values[:num_steps].reshape(cost.shape)
    next_value = values[num_envs : num_steps + num_envs].reshape(cost.shape).copy()
    next_value[rollout.truncated] = values[num_steps + num_envs :]

    terminated = rollout.terminated[..., None]
    truncated = rollout.truncated[..., None]
    valid = None if rollout.valid is None else rollout.valid[..., None]
    return gae(cost, value, next_value, terminated, truncated, settings.gamma, settings.gae_lambda, valid=valid)


def _follow_scale(scale: Array, values: Array) -> Array:
    """Return a running root mean square, moved towards that of `[steps, constraints]` values. 0 is for none yet."""
    mean_square = (values**2).mean(axis=0)
    moved = scale**2 + _SCALE_RATE * (mean_square - scale**2)
    return np.asarray(np.sqrt(np.where(scale > 0, moved, mean_square)))


def _or_one(scale: Array) -> Array:
    return np.where(scale > 0, scale, 1)


def _fit_critic(
    critic: Network, state: TrainState, features: Array, targets: Array, rng: np.random.Generator
) -> TrainState:
    """Regress the cost critic on its targets, with minibatches that are drawn at random."""
    for _ in range(math.ceil(_CRITIC_EPOCHS * len(features) / math.prod(_TABLE_SHAPE))):
        rows = rng.integers(len(features), size=_TABLE_SHAPE)
        state = _step_through_table(critic, state, features[rows], targets[rows].astype(np.float32))
    return state


@partial(fast_jit, static_argnums=0)
def _step_through_table(critic: Network, state: TrainState, features: jax.Array, targets: jax.Array) -> TrainState:
    def gradient_step(index: jax.Array, state: TrainState) -> TrainState:
        def loss(weights: Weights) -> tuple[jax.Array, None]:
            values = critic.outputs(fast_jnp, weights, Features(features[index]))
            return jnp.mean((values - targets[index]) ** 2), None

        gradient, _ = compute_gradient(loss, critic, state.blocks)
        return state.apply_gradients(gradient, _CRITIC_RATE)[0]

    trained: TrainState = jax.lax.fori_loop(0, len(features), gradient_step, state)
    return trained
