"""The interface from which the training loop gets its rollouts, and its implementation for a run in one process.

A run may instead have *explorers*: other processes, which step the environments.
"""

from typing import Any, NamedTuple, Protocol

from steeple.agents import Context, Rollout
from steeple.agents.buffers.shards import ShardSamples
from steeple.agents.trees import Tree
from steeple.policy.policy import Policy
from steeple.training.collection.collector import RolloutCollector
from steeple.training.collection.compiled_policy import CompiledPolicy


class Experience(NamedTuple):
    """A rollout, with what else was gathered while it was collected."""

    rollout: Rollout
    episode_returns: list[float]
    """The returns of the episodes that ended in the rollout."""
    samples: ShardSamples | None = None
    """Samples of the replay buffer, if that is split among the explorers."""
    callback_metrics: dict[str, float] | None = None
    """Metrics that the user's callback added in the explorers."""


class RolloutSource(Protocol):
    """Supplies a run's rollouts: `LocalSource` from this process, or `WorkerGroup` from other processes."""

    phase: str
    """The heading in the run's timings under which `collect` counts, such as `exploring` or `waiting`."""
    rollouts_ahead: int
    """How many rollouts may be collected during one update."""

    def collect(
        self, policy: Policy, params: Tree, context: Context, length: int, metrics: dict[str, float]
    ) -> Experience:
        """Return `length` steps of `train.envs` environments.

        `policy` and the algorithm's acting `params` are the newest, and `metrics` are those of the update behind them.
        """

    def ready_to_save(self) -> bool:
        """Return whether `state` can be taken now. If not, it can be after a few more rollouts."""

    def state(self) -> dict[str, Any]:
        """Return all that the coming rollouts depend on, for a checkpoint."""

    def traffic(self) -> dict[str, float]:
        """Return totals, since the run began, of what has passed between processes."""


class LocalSource:
    """A `RolloutSource` that steps the environments in the learner's own process, between updates.

    If it `compiles`, the policy acts through compiled code.
    """

    phase = "exploring"
    rollouts_ahead = 0

    def __init__(self, collector: RolloutCollector, *, compiles: bool) -> None:
        self._collector = collector
        self._compiles = compiles

    def collect(
        self, policy: Policy, params: Tree, context: Context, length: int, metrics: dict[str, float]
    ) -> Experience:
        """Collect a rollout here and now."""
        if self._compiles:
            policy = CompiledPolicy.of(policy)
        rollout, episode_returns = self._collector.collect(policy, params, context, length)
        return Experience(rollout, episode_returns)

    def ready_to_save(self) -> bool:
        """Return True, because nothing is in flight between two rollouts."""
        return True

    def state(self) -> dict[str, Any]:
        """Return the collector's state."""
        return self._collector.state()

    def traffic(self) -> dict[str, float]:
        """Return no totals, because there is only one process."""
        return {}
