"""What the training loop and an algorithm agree on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from steeple.fields import Section
from steeple.policy.network import Network
from steeple.spaces.layout import Array


class AgentSettings(Section):
    """The `agent:` section. Each algorithm adds its own settings."""

    learner: ClassVar[str]
    """The module that implements `Learner` for these settings."""
    ranges: ClassVar[Mapping[str, Mapping[str, Any]]]
    """What `name: tune` means, written as it would be in the file."""
    searched_by_default: ClassVar[tuple[str, ...]]
    """The settings that `tune` searches when the file marks none."""

    algorithm: str
    gamma: float
    n_steps: int


@dataclass(frozen=True)
class Rollout:
    """Experience from one version of the policy. Arrays are `[T, N, ...]`: time, then environment."""

    observation: Array
    """The network's input when the step was taken."""
    choice: Array
    """The action before it was shifted, scaled or clipped for the environment."""
    log_prob: Array
    """Of that choice, under the policy that made it."""
    reward: Array
    terminated: Array
    """The task ended, so nothing follows."""
    truncated: Array
    """A time limit ended the episode. Never true together with `terminated`."""
    final_observation: Array
    """`[K, inputs]`: where each truncated episode really ended, in the order of `np.nonzero(truncated)`."""
    next_observation: Array
    """`[N, inputs]`: where the next rollout starts."""


@dataclass(frozen=True)
class Progress:
    """What one update did."""

    gradient_updates: int
    metrics: dict[str, float]


class State(Protocol):
    """Everything that a learner carries from one update to the next: a tree of arrays."""

    @property
    def weights(self) -> Any:
        """The flat vector that the policy acts with."""


class Learner(Protocol):
    """Two pure functions. Their results depend on their arguments alone, `rng` included."""

    def init(self, settings: Any, network: Network, weights: Array) -> State: ...

    def update(
        self,
        settings: Any,
        network: Network,
        state: Any,
        rollout: Rollout,
        remaining: float,
        rng: np.random.Generator,
    ) -> tuple[State, Progress]:
        """Learn from a rollout. `remaining` is the share of training that was left when it began."""
