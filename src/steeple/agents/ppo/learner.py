"""PPO: several epochs of minibatches on the clipped objective."""

from steeple.agents import on_policy
from steeple.agents.descent import Trained
from steeple.agents.ppo.settings import PPO
from steeple.agents.protocol import Context, Progress, Rollout
from steeple.policy.network import Network
from steeple.spaces.layout import Array


def init(settings: PPO, network: Network, weights: Array, context: Context) -> Trained:
    return on_policy.init(network, weights, on_policy.Plan())


def update(
    settings: PPO, network: Network, state: Trained, rollout: Rollout, context: Context
) -> tuple[Trained, Progress]:
    plan = on_policy.Plan(settings.n_epochs, settings.batch_size, clipped=True)
    return on_policy.learn_with_gae(settings, plan, network, state, rollout, context)
