"""What a guarded policy is given for one decision, and what it gives back.

The *guard* is the safety filter that may change a policy's action, and the fallback controller that may replace it.
"""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Literal, NamedTuple

from steeple.policy.wrapped import WrappedPolicyState
from steeple.spaces.layout import Array

Intervention = Literal["filtered", "approved", "high_risk", "timeout", "error"]
"""How the guard stepped in on a decision.

`filtered`: the filter chose another action. `approved`: the filter called the action high-risk, and a person allowed
it. `high_risk`: nobody has allowed it. `timeout`: the policy and the filter took too long. `error`: one of them failed.
"""
FALLBACK_INTERVENTIONS: tuple[Intervention, ...] = ("high_risk", "timeout", "error")
"""The interventions after which the fallback acts in the policy's place."""


class GuardInput(NamedTuple):
    """One observation that has been checked against the policy's spaces, as a batch of one."""

    observation: Array
    """Its values, flattened but not normalised: `[1, values]`."""
    mask: Array | None
    """Which actions are legal, if the policy uses masks: `[1, options]`."""


class Decision(NamedTuple):
    """The outcome of one step. The field names are also the keys of a logged decision.

    The actions of a Dict or a Tuple are flat here.
    """

    action: Any
    """The action to take. None while that is still up to the fallback or a person, or if nothing could give one."""
    proposed: Any
    """The policy's own action, if it gave one."""
    intervention: Intervention | None = None
    reason: str = ""
    """Why the guard stepped in, unless the filter simply chose another action."""


class EpisodeMemory:
    """What a guarded policy carries from one step of an episode to the next."""

    __slots__ = ("instances", "lives", "policy_state", "seed", "step", "wrapped_state")

    def __init__(self, seed: int, step: int = 0, policy_state: Array | None = None) -> None:
        self.seed = seed
        """Together with `step`, this fixes the noise of a sampled action, so that an episode can be replayed."""
        self.step = step
        self.policy_state = policy_state
        """The policy's stacked frames and recurrent memory, if it has any."""
        self.wrapped_state: WrappedPolicyState | None = None
        """The whole state of a policy that includes wrappers. Its numeric part is `policy_state`."""
        self.instances: dict[object, Any] = {}
        """This episode's own instance of a filter or fallback that is a class."""
        self.lives = 0
        """The lives that an Atari game has left, as far as the steps' `info` has reported."""

    def read_info(self, info: object) -> None:
        """Take from a step's `info` what the policy needs of it."""
        if not isinstance(info, Mapping):
            return
        lives = info.get("lives")
        if isinstance(lives, Integral):
            self.lives = int(lives)
