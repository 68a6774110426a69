"""The mathematics of learning. No files and no processes.

An algorithm's settings live apart from its learner, so that reading an experiment does not import JAX.
The names exported here are what an algorithm of your own is written with.
"""

from steeple.agents.a2c.settings import A2C
from steeple.agents.dqn.settings import DQN
from steeple.agents.impala.settings import IMPALA
from steeple.agents.ppo.settings import PPO
from steeple.agents.protocol import Algorithm, Context, Progress, Rollout
from steeple.agents.returns import gae
from steeple.agents.sac.settings import SAC
from steeple.agents.td3.settings import DDPG, TD3

__all__ = ["Algorithm", "Context", "Progress", "Rollout", "gae"]

ALGORITHMS: dict[str, type[Algorithm]] = {
    kind.__name__.lower(): kind for kind in (PPO, A2C, IMPALA, DQN, SAC, TD3, DDPG)
}
