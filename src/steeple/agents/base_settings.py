"""Base classes with the settings that several built-in algorithms share, under Stable-Baselines3's names.

`ranges` gives the values that a hyperparameter search may try, as an interval (`tune`) or a list (`choose`).
`fixed_at_start` lists the settings that cannot change during a run, and `policy_defaults` the network's defaults.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from steeple.agents.algorithm import Algorithm, Heads, HindsightSettings, Schedule, SearchRanges
from steeple.agents.protocol import Context
from steeple.common.fields import Count, Flag, Fraction, Integer, NonNegative, Positive, Real, Section
from steeple.errors import InputError
from steeple.policy.distributions import Distribution, StateDependent, Uniform
from steeple.spaces.layout import SpaceKind, SpaceLeaf

SDE_RANGES: SearchRanges = {
    "use_sde": {"choose": [False, True]},
    "sde_sample_freq": {"choose": [-1, 4, 8, 16, 64]},
}
TARGET_RANGES: SearchRanges = {"tau": {"tune": [0.001, 0.05], "log": True}}
_USUAL_HINDSIGHT = HindsightSettings()
_SHARED_RANGES: SearchRanges = {
    "learning_rate": {"tune": [2e-5, 5e-3], "log": True},
    "gamma": {"choose": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 0.9999]},
}


class GradientDescent(Algorithm):
    """An algorithm that learns by gradient steps, with a learning rate that may follow a schedule."""

    learning_rate: NonNegative = 3e-4
    """The optimiser's step size. `lin_3e-4` also sets a linear schedule."""
    learning_rate_schedule: Schedule = "constant"
    """`linear` lowers the learning rate to zero over `train.steps`."""


class StateDependentExploration(Section):
    """The settings of generalised state-dependent exploration (gSDE), for continuous actions."""

    use_sde: Flag = False
    """Explore with noise that depends smoothly on the state (gSDE)."""
    sde_sample_freq: Annotated[Integer, Field(ge=-1)] = -1
    """With `use_sde`, the steps after which the noise function is drawn anew. -1 draws it only at each update."""

    def sde_distribution(self, action: SpaceLeaf, policy_widths: Sequence[int], *, squashed: bool) -> StateDependent:
        """Return the distribution whose noise is a function of the policy's last hidden layer."""
        latent_size = policy_widths[-1] if policy_widths else 0
        return StateDependent(action.size, latent=latent_size, squashed=squashed, hold=max(self.sde_sample_freq, 0))


class TargetNetworks(Section):
    """The setting of an algorithm whose targets come from a slowly moving copy of its networks."""

    tau: Annotated[Real, Field(gt=0, le=1)] = 0.005
    """How far the target network moves towards the learnt one when it is updated."""


class OnPolicy(StateDependentExploration, GradientDescent):
    """An actor and a critic of states, which learn from the latest rollout alone: PPO, A2C and IMPALA."""

    recurrent: ClassVar[bool] = True
    fixed_at_start: ClassVar[tuple[str, ...]] = ("algorithm", "use_rms_prop", "use_sde", "constrained")
    ranges: ClassVar[SearchRanges] = {
        **_SHARED_RANGES,
        "gae_lambda": {"tune": [0.8, 1.0]},
        "ent_coef": {"choose": [0.0, 0.00001, 0.0001, 0.001, 0.01, 0.05]},
        "vf_coef": {"tune": [0.1, 1.0]},
        "max_grad_norm": {"tune": [0.3, 5.0], "log": True},
        "normalize_advantage": {"choose": [False, True]},
        **SDE_RANGES,
    }

    gae_lambda: Fraction = 1.0
    """How far advantages trust the rewards seen (1) over the critic (0)."""
    normalize_advantage: Flag = False
    """Standardise advantages within each minibatch."""
    ent_coef: NonNegative = 0.0
    """The bonus for keeping actions varied."""
    vf_coef: NonNegative = 0.5
    """The weight of the value loss."""
    max_grad_norm: Positive = 0.5
    """Gradients longer than this are shortened."""
    sequence_length: Count = 32
    """With a recurrent policy (`policy.memory`), how many steps back the gradient reaches."""

    def heads(self, action: SpaceLeaf, policy_widths: Sequence[int] = ()) -> Heads:
        """Use the action space's usual distribution, or gSDE's, and one critic of states."""
        if self.use_sde:
            return Heads(self.sde_distribution(action, policy_widths, squashed=False), "state")
        return super().heads(action, policy_widths)


class OffPolicy(GradientDescent):
    """An algorithm that learns from minibatches of a replay buffer: DQN, SAC, CrossQ, TD3 and DDPG."""

    off_policy: ClassVar[bool] = True
    fixed_at_start: ClassVar[tuple[str, ...]] = (
        "algorithm",
        "buffer_size",
        "train_freq",
        "dueling",
        "prioritized_replay",
        "replay_buffer_class",
        "action_noise_type",
    )
    policy_defaults: ClassVar[Mapping[str, Any]] = {"activation": "relu", "ortho_init": False}
    ranges: ClassVar[SearchRanges] = {
        **_SHARED_RANGES,
        "n_steps": {"tune": [1, 5]},
        "buffer_size": {"tune": [10_000, 1_000_000], "log": True},
        "learning_starts": {"choose": [0, 100, 500, 1000, 3000, 10_000]},
        "train_freq": {"choose": [1, 4, 8, 16, 32, 64, 256]},
        "gradient_steps": {"choose": [-1, 1, 8, 10, 32, 64, 128]},
    }

    n_steps: Annotated[Count, Field(le=1000)] = 1
    """Rewards that are summed before a target bootstraps (n-step returns)."""
    buffer_size: Count = 1_000_000
    """Steps that the replay buffer holds."""
    learning_starts: Annotated[Integer, Field(ge=0)] = 100
    """Steps of random actions before learning begins."""
    batch_size: Count = 256
    """Steps in a minibatch."""
    train_freq: Count = 1
    """Steps that each environment takes between updates."""
    gradient_steps: Annotated[Integer, Field(ge=-1)] = 1
    """Minibatches in each update. -1 is one for each step collected."""
    replay_buffer_class: Literal["HerReplayBuffer"] | None = None
    """`HerReplayBuffer` replays steps with the goals that they achieved, for a goal-conditioned environment."""
    replay_buffer_kwargs: HindsightSettings | None = None
    """With that, its `n_sampled_goal` and `goal_selection_strategy`."""

    @property
    def hindsight(self) -> HindsightSettings | None:
        """How steps are replayed with other goals, if they are."""
        return (self.replay_buffer_kwargs or _USUAL_HINDSIGHT) if self.replay_buffer_class else None

    @property
    def rollout_length(self) -> int:
        """The steps that each environment takes between two updates. Here `n_steps` means something else."""
        return self.train_freq

    @property
    def priority_exponent(self) -> float | None:
        """The alpha of prioritised replay, or None if replay is uniform."""
        return None

    def num_minibatches(self, steps: int) -> int:
        """Return how many minibatches the update takes that follows this many environment steps."""
        return steps if self.gradient_steps < 0 else self.gradient_steps

    @field_validator("train_freq", mode="before")
    @classmethod
    def _read_sb3_train_freq(cls, value: Any) -> Any:
        """Accept SB3's `[4, step]`, and refuse its `[1, episode]`."""
        if isinstance(value, list) and value[1:] == ["episode"]:
            raise InputError(
                "counts steps, not episodes.",
                kind="episodes_not_supported",
                advice="Give an episode's usual length, as in 200.",
            )
        if isinstance(value, list) and value[1:] == ["step"]:
            return value[0]
        return value

    @field_validator("replay_buffer_class", mode="before")
    @classmethod
    def _drop_sb3_module(cls, value: Any) -> Any:
        """Accept the class's name with the module that SB3 has it in."""
        is_qualified = isinstance(value, str) and value.startswith("stable_baselines3")
        return re.split("[.:]", value)[-1] if is_qualified else value

    @model_validator(mode="after")
    def _check_hindsight(self) -> Self:
        if self.replay_buffer_kwargs and not self.replay_buffer_class:
            raise InputError(
                "replay_buffer_kwargs has nothing to apply to.",
                kind="conflicting_settings",
                advice="Set replay_buffer_class: HerReplayBuffer, or remove it.",
            )
        if self.replay_buffer_class and self.n_steps > 1:
            raise InputError(
                "HerReplayBuffer replays single steps.", kind="conflicting_settings", advice="Set n_steps: 1."
            )
        return self

    @model_validator(mode="after")
    def _check_gradient_steps(self) -> Self:
        if not self.gradient_steps:
            raise InputError(
                "gradient_steps: 0 would never learn.",
                kind="out_of_range",
                advice="Give 1 or more, or -1 for one a step.",
            )
        return self


class ContinuousOffPolicy(OffPolicy):
    """An actor for bounded continuous actions, and critics of those actions: SAC, CrossQ, TD3 and DDPG."""

    actions: ClassVar[tuple[SpaceKind, ...]] = ("Box",)
    fixed_at_start: ClassVar[tuple[str, ...]] = (*OffPolicy.fixed_at_start, "n_critics", "ent_coef", "use_sde")
    ranges: ClassVar[SearchRanges] = {**OffPolicy.ranges, "batch_size": {"choose": [64, 100, 256, 512]}}

    n_critics: Annotated[Count, Field(le=32)] = 2
    """The number of critics. Targets use the most pessimistic one."""

    def exploration_distribution(self, distribution: Distribution, context: Context) -> Distribution:
        """Act uniformly at random until learning starts."""
        return Uniform(distribution.size) if context.step < self.learning_starts else distribution
