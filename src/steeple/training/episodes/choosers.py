"""Choosers, which pick actions one observation at a time: by chance, as a constant, by a rule, or by an older policy.

The *bare* environment is the one inside all of the experiment's wrappers. A *mask* has a flag for each discrete action,
which is 1 if that action is legal now.
"""

import copy
import inspect
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from steeple.envs.config import UserCode
from steeple.envs.faults import blame_user_code
from steeple.envs.user_code.rules import MASK_PARAMETER, load_rule
from steeple.errors import InputError
from steeple.policy.policy import Actor, Policy
from steeple.policy.wrapped import WrappedPolicy
from steeple.spaces.actions import ActionCodec, create_action_codec
from steeple.spaces.composite import CompositeSpace
from steeple.spaces.conversion import action_leaf, env_spaces_of
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.layout import Array, SpaceLeaf
from steeple.training.episodes.action_domain import ActionDomain
from steeple.training.seeds import RandomPurpose, seeded_generator


class Chooser(ABC):
    """Picks the actions of a reference or of demonstrations."""

    acts_on_bare_env = False
    """Whether it takes the bare environment's observations and gives its actions, and not those of the wrapped one."""
    reads_observations = True
    policy: Actor | None = None
    """The policy that it asks, if it has one."""

    def begin(self, seed: int) -> None:  # noqa: B027  Most choosers remember nothing.
        """Start the episode with this seed."""

    @abstractmethod
    def choose(self, observation: Any, mask: Array | None, info: Any) -> Any:
        """Return the action for an observation."""

    def warnings(self) -> list[str]:
        """Return what the user should know about the actions so far."""
        return []


class RandomChooser(Chooser):
    """Draws each action uniformly from the legal ones. Each episode has a generator that follows from its seed."""

    reads_observations = False

    def __init__(self, actions: ActionDomain) -> None:
        self._actions = actions
        self.begin(0)

    def begin(self, seed: int) -> None:
        """Seed the generator, in a way that shares no numbers with the environment's own."""
        self._rng = seeded_generator(seed, RandomPurpose.EXPLORATION)

    def choose(self, observation: Any, mask: Array | None, info: Any) -> Any:
        """Return a random legal action."""
        return self._actions.to_action(self._actions.draw(self._rng, mask))


class ConstantChooser(Chooser):
    """Always takes one action or, where the mask forbids that, the nearest legal one. `point` is that action, flat."""

    reads_observations = False

    def __init__(self, actions: ActionDomain, point: Array) -> None:
        self._actions = actions
        self._point = point

    def choose(self, observation: Any, mask: Array | None, info: Any) -> Any:
        """Return the action, in an array of its own that the environment may change."""
        point = self._point if mask is None else self._actions.nearest(self._point, mask)
        return self._actions.to_action(point)


class RuleChooser(Chooser):
    """Asks the user's function, which `reference` names as `file.py:function`. `space` has the bare actions."""

    acts_on_bare_env = True

    def __init__(self, reference: str, code: UserCode, space: gym.Space[Any]) -> None:
        self._reference = reference
        self._rule = load_rule(reference, code)
        self._takes_mask = MASK_PARAMETER in inspect.signature(self._rule).parameters
        self._warnings: set[str] = set()
        """Copies of the chooser share this set."""
        self._codec: ActionCodec | None = None
        with suppress(InputError):  # An action of any other space, such as `Text`, goes to the environment as it is.
            self._codec = create_action_codec(action_leaf(space), scale=False)

    def choose(self, observation: Any, mask: Array | None, info: Any) -> Any:
        """Return the rule's action as a member of the space. Raises `InputError` if it cannot be one."""
        keywords = {MASK_PARAMETER: None if mask is None else mask.astype(bool)} if self._takes_mask else {}
        with blame_user_code(f"The rule {self._reference}"):
            action = self._rule(copy.deepcopy(observation), **keywords)
        if not self._codec:
            return action

        leaf = self._codec.leaf
        is_mask_of_this_space = mask is not None and len(mask) == leaf.mask_size
        try:
            return leaf.nest(self._codec.validate(self._clip(action, leaf), mask if is_mask_of_this_space else None))
        except ValueError as error:
            advice = "It must return one action of the environment without its wrappers."
            if is_mask_of_this_space and not self._takes_mask:
                advice += f" To be told which are legal, give it a parameter called {MASK_PARAMETER}."
            cause = f"The rule {self._reference} gave a wrong action: {error}."
            raise InputError(cause, kind="wrong_rule_action", advice=advice) from None

    def warnings(self) -> list[str]:
        """Say so if an action had to be clipped."""
        return list(self._warnings)

    def _clip(self, action: Any, leaf: SpaceLeaf) -> Any:
        """Bring continuous values within their bounds. Anything else is returned as it is, to be checked."""
        if isinstance(leaf, CompositeSpace):
            return leaf.assemble({part: self._clip(value, part) for part, value in leaf.pick_leaves(action).items()})
        if leaf.kind != "Box":
            return action
        try:
            values = np.asarray(action)
        except (ValueError, TypeError):
            return action
        if values.dtype.kind not in "iuf" or values.size != leaf.size or not np.isfinite(values).all():
            return action

        clipped = np.clip(values.ravel(), *leaf.bounds()).reshape(values.shape)
        if (clipped != values).any() and not np.allclose(clipped, values):  # A float32 bound may be rounded.
            self._warnings.add(
                f"The rule {self._reference} gave actions beyond their bounds. They were clipped, as a policy's are."
            )
        return clipped


class PolicyChooser(Chooser):
    """Asks a trained policy, which acts as it did when it was scored: greedily, or by sampling."""

    policy: Any

    def __init__(self, policy: Any, *, acts_on_bare_env: bool) -> None:
        self.policy = policy
        self.acts_on_bare_env = acts_on_bare_env
        self._state: Any = None
        inner = policy.inner if isinstance(policy, WrappedPolicy) else policy
        is_native = isinstance(inner, Policy)
        self._takes_masks = bool(inner.mask_size) if is_native else type(inner.model).__name__ == "MaskablePPO"

    def begin(self, seed: int) -> None:
        """Clear the policy's memory, and seed its sampling."""
        self._state = None
        self.policy.seed(seed)

    def choose(self, observation: Any, mask: Array | None, info: Any) -> Any:
        """Return the policy's action."""
        keywords: dict[str, Any] = {"action_masks": mask if self._takes_masks else None}
        if isinstance(self.policy, WrappedPolicy):
            keywords["info"] = info
        action, self._state = self.policy.predict(observation, self._state, **keywords)
        # A discrete action must be a number, and SB3 gives an array without axes.
        return action[()] if isinstance(action, np.ndarray) else action


def fit_policy_to_spaces(policy: Any, env: Any) -> Any:
    """Return the policy, ready for the `observation_space` and `action_space` of `env`, or raise `InputError`."""
    env_spaces = env_spaces_of(env)
    is_sb3_model = not isinstance(policy, Policy | WrappedPolicy)
    if is_sb3_model:
        policy_spaces = replace(env_spaces, action=action_leaf(policy.model.action_space))
    else:
        policy_spaces = EnvSpaces(policy.observations.leaves, policy.actions.leaf)

    if not policy_spaces.is_compatible_with(env_spaces):
        raise InputError(
            f"The policy has {policy_spaces}, but the environment has {env_spaces}.",
            kind="policy_space_mismatch",
            advice="Name a policy that was trained on this environment.",
        )
    return policy.adapted_to(env.observation_space) if is_sb3_model else policy
