"""The reinforcement learning algorithms: how each one acts and how it learns. No files and no processes.

- `algorithm` has `Algorithm`, the base class, and `protocol` the values that the training loop exchanges with it.
- `acting` is the default way to choose actions, and `trees` handles the nested arrays that acting may need.
- `ppo`, `a2c`, `impala`, `dqn`, `sac`, `crossq` and `td3` each have a `settings` module and a `learner` module with
  the loss. They are apart so that reading an experiment, or a process that only steps environments, imports no JAX.
- `base_settings` and `entropy_settings` have what several algorithms' settings share, and `returns` has advantage
  estimation.
- `novelty` is PPO's exploration bonus, and `ppo.lagrangian` lets it learn within limits.
- `learning` has the JAX code that the learners share, and `buffers` the replay buffer.
- `sb3` describes the settings of Stable-Baselines3's classes.

The names exported here are what a user's own algorithm is written with.
"""

from steeple.agents.a2c.settings import A2C
from steeple.agents.algorithm import Algorithm
from steeple.agents.crossq.settings import CrossQ
from steeple.agents.dqn.settings import DQN
from steeple.agents.impala.settings import IMPALA
from steeple.agents.ppo.settings import PPO
from steeple.agents.protocol import Context, Progress, Rollout
from steeple.agents.returns import gae
from steeple.agents.sac.settings import SAC
from steeple.agents.td3.settings import DDPG, TD3

__all__ = ["Algorithm", "Context", "Progress", "Rollout", "gae"]

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ppo": PPO,
    "a2c": A2C,
    "impala": IMPALA,
    "dqn": DQN,
    "sac": SAC,
    "crossq": CrossQ,
    "td3": TD3,
    "ddpg": DDPG,
}
"""The built-in algorithms, by the name that `agent.algorithm` gives them."""
