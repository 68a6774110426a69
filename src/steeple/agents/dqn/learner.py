"""DQN's update, with double Q-learning (van Hasselt et al., arXiv:1509.06461) as a switch."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax

from steeple.agents import off_policy
from steeple.agents.compiled import adam_state, coefficients, descend, gradient_of, perceive
from steeple.agents.dqn.settings import DQN
from steeple.agents.off_policy import Batch, Method, State
from steeple.agents.protocol import Context, Progress, Rollout
from steeple.policy.layers import Weights
from steeple.policy.network import Network
from steeple.spaces.layout import Array


class Learnt(NamedTuple):
    weights: Any
    target: Any
    moments: Any


def init(settings: DQN, network: Network, weights: Array, context: Context) -> State:
    learnt = Learnt(weights, weights, adam_state(weights))
    return off_policy.init(settings, network, learnt, context, settings.prioritized_replay)


def update(settings: DQN, network: Network, state: State, rollout: Rollout, context: Context) -> tuple[State, Progress]:
    # The target follows environment steps, so it moves before the gradient steps and not among them.
    interval, learnt = max(settings.target_update_interval // context.envs, 1) * context.envs, state.learnt
    if moves := (context.step + rollout.reward.size) // interval - context.step // interval:
        stays = np.float32((1 - settings.tau) ** moves)
        target = (
            stays * np.asarray(learnt.target) + (1 - stays) * np.asarray(learnt.weights) if stays else learnt.weights
        )
        state = state._replace(learnt=learnt._replace(target=target))
    beta = 1 - context.remaining * (1 - settings.prioritized_replay_beta0)
    method = _METHODS[settings.double]
    state, progress = off_policy.learn(
        settings,
        method,
        network,
        state,
        rollout,
        context,
        coefficients(settings, method.coefficients, context.remaining),
        (settings.prioritized_replay_alpha, beta) if settings.prioritized_replay else None,
    )
    progress.metrics["epsilon"] = settings.epsilon(context)
    return state, progress


def _step(double: bool, network: Network, learnt: Learnt, batch: Batch, given: dict[str, Any]) -> tuple[Any, ...]:
    def q_values(weights: Weights, rows: Any) -> Any:
        return network.outputs(jnp, weights, perceive(network, weights, rows))

    def pick(q: Any, action: Any) -> Any:
        return jnp.where(action == jnp.arange(q.shape[1]), q, 0).sum(axis=1)

    following = q_values(network.unflatten(learnt.target), batch.next_observation)
    if double:
        greedy = q_values(network.unflatten(learnt.weights), batch.next_observation).argmax(axis=1, keepdims=True)
    target = batch.reward + batch.discount * (pick(following, greedy) if double else following.max(axis=1))

    def loss(weights: Weights) -> tuple[Any, Any]:
        q = pick(q_values(weights, batch.observation), batch.choice)
        total = (batch.importance * optax.huber_loss(q, target)).mean()
        return total, (total, q)

    gradient, (total, q) = gradient_of(loss, network, learnt.weights)
    weights, moments, norm = descend(
        learnt.weights, gradient, learnt.moments, given["learning_rate"], max_norm=given["max_grad_norm"]
    )
    metrics = total, jnp.abs(q).mean(), jnp.abs(target - q).mean(), norm
    return Learnt(weights, learnt.target, moments), metrics, target - q


_METHODS = {
    double: Method(
        partial(_step, double),
        ("learning_rate", "max_grad_norm"),
        ("value_loss", "value_size", "td_error", "gradient_norm"),
    )
    for double in (False, True)
}
