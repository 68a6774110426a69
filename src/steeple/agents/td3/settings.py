"""TD3's and DDPG's settings, with Stable-Baselines3's names and defaults.

`ranges` gives the values that a hyperparameter search may try, and `searched_by_default` the settings that it varies if
the user marks none. `learner` names the module with the update, and `policy_defaults` sets the network's defaults.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from steeple.agents.acting import BehaviourPolicy
from steeple.agents.algorithm import Heads, SearchRanges
from steeple.agents.base_settings import TARGET_RANGES, ContinuousOffPolicy, TargetNetworks
from steeple.agents.protocol import Context
from steeple.agents.trees import Tree
from steeple.common.fields import CaseInsensitive, Count, NonNegative
from steeple.policy.distributions import Deterministic, Distribution
from steeple.policy.policy import Policy
from steeple.spaces.layout import Array, SpaceLeaf

_OU_THETA = 0.15
_OU_DT = 0.01
"""The pull towards zero and the time step of Ornstein-Uhlenbeck noise, as Stable-Baselines3 has them."""


def ornstein_uhlenbeck_step(noise: Array, sigma: float, rng: np.random.Generator) -> Array:
    """Return the noise one step later (Uhlenbeck and Ornstein, 1930)."""
    kick = sigma * math.sqrt(_OU_DT) * rng.standard_normal(noise.shape, np.float32)
    return np.asarray((1 - _OU_THETA * _OU_DT) * noise + kick)


class TD3(TargetNetworks, ContinuousOffPolicy):
    """Twin delayed deep deterministic policy gradients, for continuous actions."""

    learner: ClassVar[str | None] = "steeple.agents.td3.learner"
    policy_defaults: ClassVar[Mapping[str, Any]] = {**ContinuousOffPolicy.policy_defaults, "width": [400, 300]}
    ranges: ClassVar[SearchRanges] = {
        **ContinuousOffPolicy.ranges,
        **TARGET_RANGES,
        "action_noise": {"tune": [0.02, 0.6], "log": True},
        "policy_delay": {"tune": [1, 4]},
        "target_policy_noise": {"tune": [0.0, 0.4]},
    }
    searched_by_default: ClassVar[tuple[str, ...]] = ("learning_rate", "gamma", "batch_size", "tau", "action_noise")

    learning_rate: NonNegative = 1e-3
    action_noise: NonNegative | None = None
    """The spread of the noise that explores, where 1 is half an action's range. None by default."""
    action_noise_type: Annotated[Literal["normal", "ornstein-uhlenbeck"], CaseInsensitive] = "normal"
    """`normal` noise is new at each step. `ornstein-uhlenbeck` noise drifts, from zero at each episode's start."""
    policy_delay: Count = 2
    """Gradient steps of the critics for each of the actor and the targets."""
    target_policy_noise: NonNegative = 0.2
    """The spread of the noise on a target's action."""
    target_noise_clip: NonNegative = 0.5
    """The largest noise on a target's action."""

    def heads(self, action: SpaceLeaf, policy_widths: Sequence[int] = ()) -> Heads:
        """Use a deterministic actor, and critics of actions."""
        return Heads(Deterministic(action.size, self.action_noise or 0.0), "action", self.n_critics)

    def exploration_distribution(self, distribution: Distribution, context: Context) -> Distribution:
        """Act uniformly at random until learning starts. Noise that drifts is left to `act`."""
        own = Deterministic(distribution.size) if self._has_drifting_noise else distribution
        return super().exploration_distribution(own, context)

    def initial_carry(self, policy: Policy, num_envs: int) -> Tree:
        """Return the noise at an episode's start, if it drifts."""
        if not self._has_drifting_noise:
            return {}
        return {"noise": np.zeros((num_envs, policy.network.distribution.size), np.float32)}

    def act(
        self, behaviour: BehaviourPolicy, params: Tree, carry: Tree, observation: Array, rng: np.random.Generator
    ) -> tuple[Array, Tree, Tree]:
        """Sample the actions, and add any noise that drifts."""
        raw_action = behaviour.sample(observation)
        if not carry:
            return raw_action, {}, carry
        noise = ornstein_uhlenbeck_step(carry["noise"], self.action_noise or 0.0, rng)
        return (raw_action + noise).clip(-1, 1), {}, {"noise": noise}

    @property
    def _has_drifting_noise(self) -> bool:
        return self.action_noise_type == "ornstein-uhlenbeck"


class DDPG(TD3):
    """Deep deterministic policy gradients: TD3 with one critic, no delay and no noise on targets."""

    n_critics: Annotated[Count, Field(le=32)] = 1
    policy_delay: Count = 1
    target_policy_noise: NonNegative = 0.0
