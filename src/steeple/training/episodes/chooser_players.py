"""Connecting a *chooser*, which picks actions, to an environment and to an objective function.

The *bare* environment is the one inside all of the experiment's wrappers. The user's rules are written for it. The
wrappers stay on, since they define the rewards and the ends of episodes that the policy was scored on. A *tap* on the
bare environment shows a rule its observations, and steps it with the rule's actions in place of the wrappers'.

An environment may live in a process of its own, so the functions that reach inside it are called there.
"""

import copy
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from steeple.envs.batch import BatchStep, EnvBatch
from steeple.envs.build import Env, layers_of
from steeple.envs.env_list import EnvList
from steeple.envs.isolation.process import call_in_env_process, is_isolated
from steeple.envs.isolation.proxy import ByReference
from steeple.envs.simulators.rows import stack_observations
from steeple.envs.simulators.simulator_batch import SimulatorBatch
from steeple.envs.wrappers.bare_env_tap import BareEnvTap, OriginalMethods
from steeple.errors import EnvFault, InputError
from steeple.spaces.conversion import action_leaf
from steeple.spaces.layout import Array
from steeple.spaces.masks import parse_action_masks
from steeple.spaces.observations import ObservationEncoder
from steeple.training.episodes.action_domain import ActionDomain
from steeple.training.episodes.choosers import Chooser

_TAP_ATTRIBUTE = "_steeple_tap"
_MAX_CALLS_BY_OBJECTIVE = 1_000_000
"""An objective function that asks a reference for more actions than this is taken to play an endless episode."""


class BareSpaces(NamedTuple):
    """The spaces of the bare environment."""

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    has_wrappers: bool
    """Whether any of the experiment's wrappers lie around it."""


def read_bare_spaces(envs: EnvBatch) -> BareSpaces:
    """Return the spaces of the environment inside the wrappers."""
    if envs.plays_in_waves:
        return BareSpaces(envs.observation_space, envs.action_space, has_wrappers=False)
    return call_in_env_process(envs.envs[0], _bare_spaces)


class DirectPlayer:
    """Plays a batch of one environment, with a chooser that sees what the environment returns."""

    def __init__(self, chooser: Chooser, envs: EnvList) -> None:
        self._chooser = chooser
        self._envs = envs

    def begin(self, env_index: int, seed: int, frame: Array) -> None:
        """Start an episode."""
        self._chooser.begin(seed)

    def act(self) -> Array:
        """Return the chooser's action, as a batch of one."""
        result = self._envs.last_result
        leaf = self._envs.action_leaf
        return leaf.unnest(self._chooser.choose(result[0], self._mask, result[-1])).astype(leaf.dtype)

    def observe(self, step: BatchStep) -> None:
        """Do nothing, since the environment keeps its latest result."""

    @property
    def _mask(self) -> Array | None:
        return None if self._envs.masks is None else self._envs.masks[0]


class WavePlayer:
    """Plays a batched simulator. Each of its copies gets a copy of the chooser, which is asked only while it plays."""

    def __init__(self, chooser: Chooser, envs: SimulatorBatch) -> None:
        self._choosers = [copy.copy(chooser) for _ in range(envs.num_envs)]
        self._envs = envs
        self._is_playing = np.zeros(envs.num_envs, bool)

    def begin(self, env_index: int, seed: int, frame: Array) -> None:
        """Start an episode."""
        self._choosers[env_index].begin(seed)
        self._is_playing[env_index] = True

    def act(self) -> Array:
        """Return the choosers' actions."""
        envs = self._envs
        actions = envs.some_legal_actions()
        for index in np.flatnonzero(self._is_playing).tolist():
            chooser = self._choosers[index]
            observation, info = envs.latest_result(index) if chooser.reads_observations else (None, None)
            mask = None if envs.masks is None else envs.masks[index]
            actions[index] = envs.action_leaf.unnest(chooser.choose(observation, mask, info))[0]
        return actions

    def observe(self, step: BatchStep) -> None:
        """Note the episodes that have ended."""
        self._is_playing &= ~(step.terminated | step.truncated)


class TappingPlayer(DirectPlayer):
    """Plays a wrapped environment with a chooser that acts on the bare one. Make it before the first reset."""

    def __init__(self, chooser: Chooser, envs: EnvList, bare: BareSpaces) -> None:
        super().__init__(chooser, envs)
        self._wrapped_actions = ActionDomain(envs.action_leaf)
        self._bare_actions = _range_if_alike(bare.action_space, self._wrapped_actions)
        call_in_env_process(envs.envs[0], _attach_tap)

    @property
    def hides_actions(self) -> bool:
        """Whether the wrappers see a stand-in for each action, because they take another kind of action."""
        return self._bare_actions is None

    def act(self) -> Array:
        """Hand the chooser's action to the tap, and return the wrappers' counterpart of it."""
        env = self._envs.envs[0]
        action = self._decide()
        decide = ByReference(self._decide) if is_isolated(env) else self._decide
        call_in_env_process(env, _set_next_action, action, decide)
        return self._envs.action_leaf.unnest(self._as_wrapped_action(action))

    def _decide(self) -> Any:
        observation, info = call_in_env_process(self._envs.envs[0], _read_tap)
        return self._chooser.choose(observation, self._mask, info)

    def _as_wrapped_action(self, action: Any) -> Any:
        """Return the action as the wrappers would take it. They do not pass it on, but a reward may depend on it."""
        wrapped = self._wrapped_actions
        bare = self._bare_actions
        point = wrapped.origin if bare is None else bare.leaf.unnest(action).ravel().astype(float)
        if bare and bare.is_bounded.all() and wrapped.is_bounded.all() and (bare.high > bare.low).all():
            point = wrapped.low + (point - bare.low) / (bare.high - bare.low) * (wrapped.high - wrapped.low)
        return wrapped.to_action(wrapped.nearest(point, self._mask))


@dataclass(frozen=True)
class ChooserPolicy:
    """A chooser as the user's objective function expects a policy, with `predict` for one observation or a batch."""

    chooser: Chooser
    observations: ObservationEncoder
    action_space: gym.Space[Any]
    on_call: Callable[[], None]
    """Called at each `predict`, as a sign of progress."""
    about: dict[str, Any] = field(default_factory=dict)
    _calls: "itertools.count[int]" = field(default_factory=itertools.count)

    def predict(
        self,
        obs: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool | None = None,
        action_masks: Any = None,
    ) -> tuple[Any, None]:
        """Return the action for an observation, or the actions for a batch, and no state."""
        self.on_call()
        if next(self._calls) > _MAX_CALLS_BY_OBJECTIVE:
            cause = f"The objective was still playing after {_MAX_CALLS_BY_OBJECTIVE:,} steps."
            raise EnvFault(cause, kind="endless_objective", advice="Give its episodes a time limit.")

        rows, is_batch = self.observations.to_rows(obs)
        masks: Any = [None] * len(rows)
        if action_masks is not None:
            masks = parse_action_masks(action_masks, action_leaf(self.action_space), len(rows))
        if not is_batch:
            return self.chooser.choose(obs, masks[0], None), None

        observations = map(self.observations.from_rows, rows)
        actions = [self.chooser.choose(each, mask, None) for each, mask in zip(observations, masks, strict=True)]
        if isinstance(self.action_space, gym.spaces.Dict | gym.spaces.Tuple):
            return stack_observations(self.action_space, actions), None
        return np.array(actions), None

    def seed(self, seed: int | None) -> None:
        """Make random actions repeatable."""
        self.chooser.begin(seed or 0)


def _range_if_alike(space: gym.Space[Any], wrapped: ActionDomain) -> ActionDomain | None:
    """Return the range of the bare actions, if they differ from the wrapped ones in no more than their bounds."""
    try:
        leaf = action_leaf(space)
    except InputError:
        return None
    is_alike = leaf.kind == wrapped.leaf.kind and leaf.shape == wrapped.leaf.shape
    has_other_options = leaf.mask_size != wrapped.leaf.mask_size
    return ActionDomain(leaf) if is_alike and not has_other_options else None


# The functions below run in the environment's process.


def _bare_spaces(env: Env) -> BareSpaces:
    bare_env = layers_of(env)[0]
    return BareSpaces(bare_env.observation_space, bare_env.action_space, has_wrappers=bare_env is not env)


def _attach_tap(env: Env) -> None:
    bare_env = layers_of(env)[0]
    tap = BareEnvTap(OriginalMethods(bare_env))
    vars(bare_env).update(reset=tap.reset, step=tap.step)
    vars(env)[_TAP_ATTRIBUTE] = tap


def _read_tap(env: Env) -> tuple[Any, Any]:
    tap = vars(env)[_TAP_ATTRIBUTE]
    return tap.observation, tap.info


def _set_next_action(env: Env, action: Any, decide: Callable[[], Any]) -> None:
    vars(env)[_TAP_ATTRIBUTE].set_next_action(action, decide)
