"""`Algorithm`, the base class that holds an algorithm's settings and says how it acts and how it learns.

The training loop calls it in this order, and knows nothing else about it:

    state = algorithm.init(network, weights, context)
    carry = algorithm.initial_carry(policy, num_envs)
    for each rollout:
        params = algorithm.acting_params(state)
        behaviour = algorithm.start_rollout(policy, context, ...)
        for each step:
            raw_action, extras, carry = algorithm.act(behaviour, params, carry, observation, rng)
            carry = algorithm.reset_carry(policy, carry, env_indices)       # where episodes have ended
        rollout = algorithm.finish_rollout(behaviour, rollout)
        state, progress = algorithm.update(network, state, rollout, context)

A *raw action* is the network's choice, before it is scaled or clipped for the environment. `context` says how far the
run has come, and `progress` is an update's metrics.

A run may have *explorers*, processes that only step environments. The acting methods then run there, apart from `init`,
`acting_params` and `update`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import ValidationInfo, field_validator, model_validator

from steeple.agents.acting import BehaviourPolicy, as_if_collected_by
from steeple.agents.protocol import Context, Progress, Rollout
from steeple.agents.trees import Tree, map_tree
from steeple.common.fields import CaseInsensitive, Count, Fraction, Section, refuse_thousands_point
from steeple.errors import InputError
from steeple.policy.distributions import Distribution, default_distribution
from steeple.policy.inputs import Normalizer
from steeple.policy.network import CriticKind, Network
from steeple.policy.policy import Policy
from steeple.spaces.layout import Array, SpaceKind, SpaceLeaf

Schedule = Annotated[Literal["constant", "linear"], CaseInsensitive]
"""The type of a `NAME_schedule` setting, which says how the setting `NAME` changes over a run."""
SearchRanges = Mapping[str, Mapping[str, Any]]
"""For each setting, the values to search, written as they would be in an experiment file."""

_LINEAR_PREFIX = "lin_"
_MAX_RENORMALIZED_LOG_RATIO = 2.0
"""A rollout is reused under new observation statistics only if no action's log-probability moves this far."""


class Heads(NamedTuple):
    """The last parts of the network that an algorithm needs: its action distribution and its critics."""

    distribution: Distribution
    critic: CriticKind
    """`state` for V(s), `action` for Q(s, a), `outputs` or `dueling` for DQN's Q-values, or `none`."""
    num_critics: int = 1


class HindsightSettings(Section):
    """The arguments of hindsight replay, as Stable-Baselines3's `HerReplayBuffer` names them."""

    n_sampled_goal: Count = 4
    """How many steps are replayed with a goal that was achieved, for each one with its real goal."""
    goal_selection_strategy: Annotated[Literal["future", "final", "episode"], CaseInsensitive] = "future"
    """Which step of the episode achieved that goal: this or a later one, the last, or any."""


class Algorithm(Section):
    """A learning algorithm, whose fields are the settings of the `agent:` section.

    A subclass must define `init` and `update`. The *state* that those return is any JAX tree of arrays whose `weights`
    is the flat vector of the policy's weights. It is checkpointed as it is.

    To act by something other than one forward pass, override `act` too. It can be given `params` by the learner, keep
    a `carry` from step to step, and record `extras` in the rollout. All three are nested dicts of arrays.

    For a resume to be exact, every method's result must depend on its arguments alone, their generators included.
    """

    ranges: ClassVar[SearchRanges] = {}
    """The values that a hyperparameter search tries for a setting that the experiment file marks as `name: tune`."""
    searched_by_default: ClassVar[tuple[str, ...]] = ()
    """The settings that `steeple tune` searches when the experiment file marks none."""
    fixed_at_start: ClassVar[tuple[str, ...]] = ("algorithm",)
    """The settings that `init` builds into the state. Neither `train.changes` nor population-based training may
    change these during a run."""
    actions: ClassVar[tuple[SpaceKind, ...]] = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
    """The kinds of action space that the algorithm supports."""
    policy_defaults: ClassVar[Mapping[str, Any]] = {}
    """Defaults for the `policy:` section that differ from the usual ones."""
    off_policy: ClassVar[bool] = False
    """Whether the algorithm learns from a replay buffer, and so needs no log-probabilities."""
    recurrent: ClassVar[bool] = False
    """Whether `update` can train a recurrent policy, which has a GRU as its memory."""
    learner: ClassVar[str | None] = None
    """The name of a module with `init` and `update`, if they are kept apart so that the settings need no JAX."""

    algorithm: str = "ppo"
    """auto, ppo, a2c, impala, dqn, sac, crossq, td3, ddpg, `sb3:PPO` and the like, or `file.py:Class` for your own."""
    gamma: Fraction = 0.99
    """The discount: how much a reward one step later is worth."""
    n_steps: Count = 128
    """Steps that each environment takes between updates."""

    # Learning

    def heads(self, action: SpaceLeaf, policy_widths: Sequence[int] = ()) -> Heads:
        """Choose the action distribution and the critics, for this action space and the policy's hidden layers."""
        return Heads(default_distribution(action), "state")

    def init(self, network: Network, weights: Array, context: Context) -> Any:
        """Return the first state, given the flat float32 vector of initial weights."""
        return _learner_module(self.learner).init(self, network, weights, context)

    def update(self, network: Network, state: Any, rollout: Rollout, context: Context) -> tuple[Any, Progress]:
        """Learn from a rollout, and return the next state and what was done."""
        state, progress = _learner_module(self.learner).update(self, network, state, rollout, context)
        return state, progress

    def renormalize_rollout(
        self, rollout: Rollout, policy: Policy, normalizer: Normalizer, context: Context, *, is_first: bool
    ) -> Rollout | None:
        """Return the rollout to learn from under new observation statistics, or None if the old ones must be used.

        An on-policy update must see the observations as `policy` did when it acted, or PPO's first ratio would not be
        1. The exception is a run's first rollout, whose statistics rest on next to nothing and may have clipped every
        observation. A new policy hardly looks at its input, so if it would have acted much the same under the new
        `normalizer`, the rollout gets log-probabilities to match and is not wasted.
        """
        if self.off_policy:
            return rollout
        acts_by_default = type(self).act is Algorithm.act
        if not (is_first and acts_by_default):
            return None

        distribution = self.exploration_distribution(policy.network.distribution, context)
        renormalized = as_if_collected_by(replace(policy, normalizer=normalizer), distribution, rollout)
        log_ratio = np.abs(renormalized.log_prob - rollout.log_prob)
        if rollout.valid is not None:
            log_ratio = np.where(rollout.valid, log_ratio, 0)
        return renormalized if log_ratio.max() < _MAX_RENORMALIZED_LOG_RATIO else None

    # Acting

    def acting_params(self, state: Any) -> Tree:
        """Return whatever `act` needs from the learner's state, besides the policy. Its shapes must never change."""
        return {}

    def initial_carry(self, policy: Policy, num_envs: int) -> Tree:
        """Return what `act` remembers at the start of an episode, with leaves of `[num_envs, ...]`.

        The policy may have no weights yet, so rely only on its shapes.
        """
        return {}

    def reset_carry(self, policy: Policy, carry: Tree, env_indices: Sequence[int] | Array) -> Tree:
        """Return the carry with the rows of these environments, which begin new episodes, set to the initial ones."""
        if not carry:
            return carry

        def with_initial_rows(leaf: Array, initial_rows: Array) -> Array:
            leaf = np.array(leaf)
            leaf[np.asarray(env_indices, int)] = initial_rows
            return leaf

        return map_tree(with_initial_rows, carry, self.initial_carry(policy, len(env_indices)))

    def exploration_distribution(self, distribution: Distribution, context: Context) -> Distribution:
        """Return what the next rollout's actions are drawn from, given the policy's own distribution."""
        return distribution

    def start_rollout(
        self, policy: Policy, context: Context, *, length: int, num_envs: int, rng: np.random.Generator
    ) -> BehaviourPolicy:
        """Prepare to act for `length` steps. The result is passed to `act` and to `finish_rollout`."""
        distribution = self.exploration_distribution(policy.network.distribution, context)
        return BehaviourPolicy(policy, distribution, context, length=length, num_envs=num_envs, rng=rng)

    def act(
        self, behaviour: BehaviourPolicy, params: Tree, carry: Tree, observation: Array, rng: np.random.Generator
    ) -> tuple[Array, Tree, Tree]:
        """Choose one step's actions. Returns the raw actions, the extras to record, and the next carry.

        `observation` is the network's `[N, inputs]` input rows, not normalised. The raw actions are
        `[N, distribution.size]`, as `Rollout.choice` has them. The extras have leaves of `[N, ...]`, with the same
        keys and shapes at every step, and `update` finds them in `rollout.extras`.
        """
        return behaviour.sample(observation), {}, carry

    def finish_rollout(self, behaviour: BehaviourPolicy, rollout: Rollout) -> Rollout:
        """Complete a rollout after its last step. By default this fills in `log_prob`, if `act` sampled."""
        log_prob = None if self.off_policy else behaviour.log_probs(rollout.choice)
        if log_prob is None:
            return rollout
        # A class of the user's may act on other observations than it learns from, such as augmented ones.
        is_built_in = type(self).__module__.startswith(f"{__package__}.")
        return replace(rollout, log_prob=log_prob, value=behaviour.values() if is_built_in else None)

    # Settings

    @property
    def rollout_length(self) -> int:
        """The steps that each environment takes between two updates."""
        return self.n_steps

    @property
    def is_constrained(self) -> bool:
        """Whether the algorithm keeps the limits under `require`, and so needs each step's costs."""
        return False

    @property
    def hindsight(self) -> HindsightSettings | None:
        """How steps are replayed with other goals, if they are."""
        return None

    @property
    def has_schedule(self) -> bool:
        """Whether what is done at a step depends on how many steps are left."""
        return any(name.endswith("_schedule") and value != "constant" for name, value in vars(self).items())

    def scheduled(self, name: str, remaining: float) -> float:
        """Return a setting's value when the share `remaining` of the run is left. An unset limit is infinite."""
        value = getattr(self, name)
        if value is None:
            return math.inf
        is_linear = vars(self).get(f"{name}_schedule") == "linear"
        return float(value * remaining if is_linear else value)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_ambiguous_integers(cls, value: Any, info: ValidationInfo) -> Any:
        """Refuse 10.000 for a user's own setting of the plain type `int`, which would take it for 10."""
        if cls.model_fields[str(info.field_name)].annotation in (int, int | None):
            refuse_thousands_point(value)
        return value

    @model_validator(mode="before")
    @classmethod
    def _expand_linear_schedules(cls, data: Any) -> Any:
        """Turn the RL Zoo's `learning_rate: lin_0.001` into a value and a linear schedule."""
        if not isinstance(data, dict):
            return data

        expanded = dict(data)
        for name, value in data.items():
            schedule = f"{name}_schedule"
            if schedule in cls.model_fields and isinstance(value, str) and value.lower().startswith(_LINEAR_PREFIX):
                if str(data.get(schedule, "linear")).lower() != "linear":
                    raise InputError(
                        f"{name}: {value} is linear, but {schedule} is not.",
                        kind="conflicting_schedule",
                        advice="Remove one of them.",
                    )
                expanded[name] = value[len(_LINEAR_PREFIX) :]
                expanded[schedule] = "linear"
        return expanded


@cache
def _learner_module(name: str | None) -> ModuleType:
    """Import a learner's module. The result is kept, because even finding an imported module slows a small update."""
    return import_module(str(name))
