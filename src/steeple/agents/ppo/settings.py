"""PPO's settings, with Stable-Baselines3's names and defaults."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from steeple.agents.protocol import AgentSettings
from steeple.fields import AnyCase, Flag, Real, Whole

Schedule = Annotated[Literal["constant", "linear"], AnyCase]
Positive = Annotated[Real, Field(gt=0)]


class PPOSettings(AgentSettings):
    """Proximal policy optimisation."""

    learner: ClassVar[str] = "steeple.agents.ppo.learner"
    ranges: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "learning_rate": {"tune": [2e-5, 5e-3], "log": True},
        "n_steps": {"choose": [32, 64, 128, 256, 512, 1024, 2048]},
        "batch_size": {"choose": [64, 128, 256]},
        "n_epochs": {"tune": [3, 20], "log": True},
        "gamma": {"choose": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 0.9999]},
        "gae_lambda": {"tune": [0.8, 1.0]},
        "clip_range": {"tune": [0.1, 0.4]},
        "ent_coef": {"choose": [0.0, 0.0001, 0.001, 0.01, 0.05]},
        "vf_coef": {"tune": [0.1, 1.0]},
        "max_grad_norm": {"tune": [0.3, 5.0], "log": True},
        "target_kl": {"tune": [0.003, 0.3], "log": True},
        "clip_range_vf": {"tune": [0.1, 10.0], "log": True},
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

    algorithm: Annotated[Literal["ppo"], AnyCase] = "ppo"
    """The learning algorithm."""
    learning_rate: Annotated[Real, Field(ge=0)] = 3e-4
    """Adam's step size. `lin_3e-4` also sets a linear schedule."""
    learning_rate_schedule: Schedule = "constant"
    """`linear` lowers the learning rate to zero over `train.steps`."""
    n_steps: Annotated[Whole, Field(ge=1)] = 2048
    """Steps that each environment takes between updates."""
    batch_size: Annotated[Whole, Field(ge=1)] = 64
    """Steps in a minibatch. The last of an epoch is smaller if this does not divide the rollout."""
    n_epochs: Annotated[Whole, Field(ge=1)] = 10
    """Passes over each rollout."""
    gamma: Annotated[Real, Field(ge=0, le=1)] = 0.99
    """The discount: how much a reward one step later is worth."""
    gae_lambda: Annotated[Real, Field(ge=0, le=1)] = 0.95
    """How far advantages trust the rewards seen (1) over the critic (0)."""
    clip_range: Positive = 0.2
    """How far an update may move an action's probability ratio from 1. `lin_0.2` also sets a schedule."""
    clip_range_schedule: Schedule = "constant"
    """`linear` lowers the clip range to zero over `train.steps`."""
    clip_range_vf: Positive | None = None
    """How far an update may move a value. No limit by default."""
    clip_range_vf_schedule: Schedule = "constant"
    """`linear` lowers that limit to zero over `train.steps`."""
    normalize_advantage: Flag = True
    """Standardise advantages within each minibatch."""
    ent_coef: Annotated[Real, Field(ge=0)] = 0.0
    """The bonus for keeping actions varied."""
    vf_coef: Annotated[Real, Field(ge=0)] = 0.5
    """The weight of the value loss."""
    max_grad_norm: Positive = 0.5
    """Gradients longer than this are shortened."""
    target_kl: Positive | None = None
    """End an update early once the policy has moved 1.5 times this far. No limit by default."""

    @model_validator(mode="before")
    @classmethod
    def _expand_linear(cls, data: Any) -> Any:
        """Read the RL Zoo's `lin_0.001`."""
        for name, value in list(data.items()) if isinstance(data, dict) else ():
            schedule = f"{name}_schedule"
            if schedule in cls.model_fields and isinstance(value, str) and value.lower().startswith("lin_"):
                if str(data.get(schedule, "linear")).lower() != "linear":
                    raise ValueError(f"{name}: {value} is linear, but {schedule} is not. Remove one of them.")
                data = {**data, name: value[4:], schedule: "linear"}
        return data

    @model_validator(mode="after")
    def _check(self) -> "PPOSettings":
        if self.clip_range_vf is None and self.clip_range_vf_schedule != "constant":
            raise ValueError("clip_range_vf_schedule has nothing to lower. Set clip_range_vf too.")
        return self

    def scheduled(self, name: str, remaining: float) -> float:
        """A setting's value with `remaining` of the training left. One that is not set is infinite."""
        value = getattr(self, name)
        if value is None:
            return float("inf")
        return float(value * remaining if getattr(self, f"{name}_schedule", None) == "linear" else value)
