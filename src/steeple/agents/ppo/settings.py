"""PPO's settings, with Stable-Baselines3's names and defaults.

`ranges` gives the values that a hyperparameter search may try, as an interval (`tune`) or a list (`choose`), and
`searched_by_default` the settings that it varies if the user marks none. `learner` names the module with the update.
"""

from typing import ClassVar, Self

from pydantic import model_validator

from steeple.agents.algorithm import Schedule, SearchRanges
from steeple.agents.base_settings import OnPolicy
from steeple.common.fields import Count, Flag, Fraction, NonNegative, Positive
from steeple.errors import InputError


class PPO(OnPolicy):
    """Proximal policy optimisation: several epochs of minibatch steps on each rollout, with a clipped objective."""

    learner: ClassVar[str | None] = "steeple.agents.ppo.learner"
    ranges: ClassVar[SearchRanges] = {
        **OnPolicy.ranges,
        "n_steps": {"choose": [8, 16, 32, 64, 128, 256, 512, 1024, 2048]},
        "batch_size": {"choose": [32, 64, 128, 256, 512]},
        "n_epochs": {"tune": [3, 20], "log": True},
        "clip_range": {"tune": [0.1, 0.4]},
        "target_kl": {"tune": [0.003, 0.3], "log": True},
        "clip_range_vf": {"tune": [0.1, 10.0], "log": True},
        "exploration_bonus": {"choose": [0.0, 0.01, 0.03, 0.1]},
    }
    searched_by_default: ClassVar[tuple[str, ...]] = (
        "learning_rate",
        "n_steps",
        "batch_size",
        "n_epochs",
        "gamma",
        "gae_lambda",
        "clip_range",
        "ent_coef",
    )

    n_steps: Count = 2048
    gae_lambda: Fraction = 0.95
    normalize_advantage: Flag = True
    batch_size: Count = 64
    """Steps in a minibatch. The last of an epoch is smaller if this does not divide the rollout."""
    n_epochs: Count = 10
    """Passes over each rollout."""
    clip_range: Positive = 0.2
    """How far an update may move an action's probability ratio from 1. `lin_0.2` also sets a schedule."""
    clip_range_schedule: Schedule = "constant"
    """`linear` lowers the clip range to zero over `train.steps`."""
    clip_range_vf: Positive | None = None
    """How far an update may move a value. No limit by default."""
    clip_range_vf_schedule: Schedule = "constant"
    """`linear` lowers `clip_range_vf` to zero over `train.steps`."""
    target_kl: Positive | None = None
    """End an update early once the KL divergence from the old policy is 1.5 times this. No limit by default."""
    exploration_bonus: NonNegative = 0.0
    """A reward for reaching observations that are rare in the rollout, for a task whose own reward is sparse. It is
    added after `env.normalize`, with which `lin_0.03` is a good value."""
    exploration_bonus_schedule: Schedule = "constant"
    """`linear` lowers the exploration bonus to zero over `train.steps`."""
    constrained: Flag = False
    """Learn within the limits that `require` puts on metrics, and do not merely seek reward."""
    constraint_margin: NonNegative = 0.15
    """With that, how far inside each limit to aim, in standard deviations of the metric from episode to episode."""

    @property
    def is_constrained(self) -> bool:
        """Whether the limits under `require` steer the training."""
        return self.constrained

    @model_validator(mode="after")
    def _check_value_clipping(self) -> Self:
        if self.clip_range_vf is None and self.clip_range_vf_schedule != "constant":
            raise InputError(
                "clip_range_vf_schedule has nothing to lower.",
                kind="conflicting_settings",
                advice="Set clip_range_vf too.",
            )
        return self
