"""Choosers, which pick the actions of a reference one observation at a time: by chance, as a constant, or by a rule.

The *bare* environment is the one inside all of the experiment's wrappers. A *mask* has a flag for each discrete action,
which is 1 if that action is legal now.
"""

import copy
import inspect
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from steeple.envs.config import UserCode
from steeple.envs.faults import blame_user_code
from steeple.envs.user_code.rules import MASK_PARAMETER, load_rule
from steeple.errors import InputError
from steeple.evaluation.references.action_domain import ActionDomain
from steeple.policy.policy import Actor
from steeple.spaces.actions import ActionCodec
from steeple.spaces.conversion import action_leaf
from steeple.spaces.layout import Array
from steeple.training.seeds import RandomPurpose, seeded_generator


class Chooser(ABC):
    """Picks a reference's actions."""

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
        with suppress(InputError):  # An action of any other space, such as a `Dict`, goes to the environment as it is.
            self._codec = ActionCodec(action_leaf(space), scale=False)
            self._bounds = self._codec.leaf.bounds()

    def choose(self, observation: Any, mask: Array | None, info: Any) -> Any:
        """Return the rule's action as a member of the space. Raises `InputError` if it cannot be one."""
        keywords = {MASK_PARAMETER: None if mask is None else mask.astype(bool)} if self._takes_mask else {}
        with blame_user_code(f"The rule {self._reference}"):
            action = self._rule(copy.deepcopy(observation), **keywords)
        if not self._codec:
            return action

        leaf = self._codec.leaf
        is_mask_of_this_space = mask is not None and leaf.is_categorical and len(mask) == leaf.flat_dim
        try:
            return self._codec.validate(self._clip(action, self._codec), mask if is_mask_of_this_space else None)
        except ValueError as error:
            advice = "It must return one action of the environment without its wrappers."
            if is_mask_of_this_space and not self._takes_mask:
                advice += f" To be told which are legal, give it a parameter called {MASK_PARAMETER}."
            cause = f"The rule {self._reference} gave a wrong action: {error}."
            raise InputError(cause, kind="wrong_rule_action", advice=advice) from None

    def warnings(self) -> list[str]:
        """Say so if an action had to be clipped."""
        return list(self._warnings)

    def _clip(self, action: Any, codec: ActionCodec) -> Any:
        """Bring a continuous action within its bounds. Anything else is returned as it is, to be checked."""
        if codec.leaf.kind != "Box":
            return action
        try:
            values = np.asarray(action)
        except (ValueError, TypeError):
            return action
        if values.dtype.kind not in "iuf" or values.size != codec.leaf.size or not np.isfinite(values).all():
            return action

        clipped = np.clip(values.ravel(), *self._bounds).reshape(values.shape)
        if (clipped != values).any() and not np.allclose(clipped, values):  # A float32 bound may be rounded.
            self._warnings.add(
                f"The rule {self._reference} gave actions beyond their bounds. They were clipped, as a policy's are."
            )
        return clipped
