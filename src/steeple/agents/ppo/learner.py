"""PPO: several epochs of minibatches on the clipped objective."""

from steeple.agents import on_policy
from steeple.agents.ppo.settings import PPO
from steeple.agents.protocol import Context, Progress, Rollout
from steeple.policy.network import Network
from steeple.spaces.layout import Array


def init(settings: PPO, network: Network, weights: Array, context: Context) -> on_policy.State:
    return on_policy.init(weights, on_policy.Plan())


def update(
    settings: PPO, network: Network, state: on_policy.State, rollout: Rollout, context: Context
) -> tuple[on_policy.State, Progress]:
    plan = on_policy.Plan(settings.n_epochs, settings.batch_size, clipped=True)
    return on_policy.learn_with_gae(settings, plan, network, state, rollout, context)
