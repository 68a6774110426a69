"""The mathematics of learning. No files and no processes.

An algorithm's settings live apart from its learner, so that reading an experiment does not import JAX.
"""

from steeple.agents.ppo.settings import PPOSettings
from steeple.agents.protocol import AgentSettings

ALGORITHMS: dict[str, type[AgentSettings]] = {"ppo": PPOSettings}
