"""Running a wrapper's own code inside a policy. This is for the user's wrappers, and those of other libraries.

A saved policy repeats the work of the Gymnasium wrappers that it was trained within, as a list of *wrapper steps*.
Most steps imitate a known wrapper. The one here calls the wrapper itself.

The policy works on a batch with one *row* for each episode. A row is *due* unless a wrapper has withheld its
observation, as one that skips frames does.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from steeple.errors import InputError
from steeple.policy.wrappers.step import ObservationParts, StepContext, WrapperStep
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.layout import Array, SpaceLeaf
from steeple.spaces.observations import leaf_values, nest_by_path


class UserWrapperState(Protocol):
    """How far a wrapper has come in one episode. It is immutable, so a policy's state can be used more than once."""

    @property
    def observation(self) -> Any:
        """The observation that the wrapper has just returned, or None if it wants `action` taken first."""

    @property
    def action(self) -> Any:
        """The action that the wrapper wants the environment inside it to take."""

    @property
    def is_reset(self) -> bool:
        """Whether the call that is pending, or has just returned, is the wrapper's `reset`."""


class UserWrapperRunner(Protocol):
    """Runs a wrapper without its environment.

    `steeple.envs.user_code.wrapper_runner` implements this. It needs Gymnasium, which a policy must not import.
    """

    def observe(self, state: Any, observation: Any) -> UserWrapperState:
        """Give the wrapper the environment's next observation. With no `state`, that is the first of an episode."""

    def act(self, state: Any, action: Any) -> UserWrapperState:
        """Give the wrapper the policy's action, once the wrapper has returned an observation."""


@dataclass(frozen=True, eq=False)
class UserWrapperStep(WrapperStep):
    """Runs a wrapper's own code, one row at a time and in NumPy only.

    A policy file holds only the wrapper's name and arguments, so the step works once it has been given a `runner`.
    """

    reference: str
    """Where the wrapper's class was, such as `file.py:Class`."""
    args: dict[str, Any]
    inside: dict[str, Any]
    """The spaces of the environment that it wraps, as `EnvSpaces.to_json` writes them."""
    outside: dict[str, Any]
    """The spaces of the wrapper itself."""
    time_limit: int | None
    """The time limit of the environment that it wraps."""
    remembers: bool
    """Whether the wrapper has state, so that its `reset` and `step` have to be run."""
    changes_actions: bool
    """Whether the environment may get another action than the one that the wrapper was given."""
    runner: UserWrapperRunner | None = None
    """What runs the wrapper's code. It is not stored in the policy file."""

    def __post_init__(self) -> None:
        if not (isinstance(self.reference, str) and isinstance(self.args, dict)):
            raise TypeError("a wrapper needs a reference and arguments")
        EnvSpaces.from_json(self.inside)  # Damage to the file must show before the user's code is given these.

    @cached_property
    def inner_spaces(self) -> EnvSpaces:
        """The spaces of the environment that the wrapper wraps."""
        return EnvSpaces.from_json(self.inside)

    @cached_property
    def outer_spaces(self) -> EnvSpaces:
        """The spaces of the wrapper itself."""
        return EnvSpaces.from_json(self.outside)

    def observe(self, context: StepContext, parts: ObservationParts) -> ObservationParts:
        """Give each due row's observation to the wrapper. A row stays due only if the wrapper returns one in turn."""
        num_rows = len(context.is_first)
        inner_leaves = self.inner_spaces.observation
        outer_leaves = self.outer_spaces.observation
        states = list(context.object_state.get(self) or [None] * num_rows)
        outer_parts = {leaf.path: np.zeros((num_rows, *leaf.shape)) for leaf in outer_leaves}
        has_returned = np.zeros(num_rows, bool)

        for row in np.flatnonzero(context.is_due):
            assert self.runner
            observation = nest_by_path({leaf.path: _as_member(parts[leaf.path][row], leaf) for leaf in inner_leaves})
            state = self.runner.observe(None if context.is_first[row] else states[row], observation)
            states[row] = state
            if state.observation is not None:
                has_returned[row] = True
                for leaf in outer_leaves:
                    outer_parts[leaf.path][row] = leaf_values(state.observation, leaf).reshape(leaf.shape)

        context.object_state[self] = states
        context.scratch[self] = has_returned
        context.is_due = has_returned
        if self.remembers:
            context.is_first = has_returned & np.array([bool(state and state.is_reset) for state in states], bool)
        return outer_parts

    def act(self, context: StepContext, action: Array) -> Array:
        """Give the wrapper the actions, and return those that it wants its environment to take."""
        states = list(context.object_state[self])
        # A stateful wrapper that has not returned has already said what it wants. Any other gets the held action again.
        acting_rows = np.flatnonzero(context.scratch[self]) if self.remembers else range(len(states))
        for row in acting_rows:
            assert self.runner
            states[row] = self.runner.act(states[row], _as_member(action[row], self.outer_spaces.action))
        context.object_state[self] = states

        inner_shape = self.inner_spaces.action.shape
        inner_actions = np.zeros((len(states), *inner_shape))
        for row, state in enumerate(states):
            if state is not None:
                inner_actions[row] = self.inner_spaces.action.unnest(state.action).reshape(inner_shape)
        return inner_actions

    def invert_action(self, action: Array) -> tuple[Array, float]:
        """Return the action as it is. Raises `InputError` if the wrapper changes actions, since code has no inverse."""
        if self.changes_actions:
            raise InputError(
                f"The wrapper {self.reference} changes actions in a way that cannot be undone.",
                kind="wrapper_not_invertible",
                advice="Load the policy with wrapped=True, and give it observations and actions as the wrapped "
                "environment has them.",
            )
        return action, 0.0


def _as_member(values: Array, leaf: SpaceLeaf) -> Any:
    """Return values as Gymnasium's space would give them: a scalar for `Discrete`, an array, or nested ones."""
    member = np.array(values, leaf.dtype)
    return member[()] if leaf.kind == "Discrete" else leaf.nest(member)
