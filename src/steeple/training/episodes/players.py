"""Players, which choose a frozen policy's actions for a batch of environments and remember each one's episode.

An *input row* is all that the network sees for one decision: the latest frames, and the memory if there is one. A
*frame* is one observation, encoded for the network. A step is *invalid* for an environment that ignored its action.
"""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from steeple.envs.batch import BatchStep, EnvBatch
from steeple.errors import InputError
from steeple.policy.policy import Actor, Policy
from steeple.policy.wrapped import WrappedPolicy
from steeple.spaces.conversion import action_leaf
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.layout import Array
from steeple.training.collection.invalid_rows import next_input_rows
from steeple.training.seeds import RandomPurpose, seeded_generator


class Player(Protocol):
    """Chooses the actions while episodes are run."""

    def begin(self, env_index: int, seed: int, frame: Array) -> None:
        """Start an episode in one environment, which has just been reset with `seed` and has returned `frame`."""

    def act(self) -> Array:
        """Return an action for every environment, whether or not it is still running an episode."""

    def observe(self, step: BatchStep) -> None:
        """Take in what those actions led to."""


def create_player(policy: Actor, envs: EnvBatch, *, sample: bool) -> Player:
    """Return the quickest player for this kind of policy. With `sample`, actions are sampled and not greedy."""
    if isinstance(policy, Policy):
        return _InputRowPlayer(policy, envs.num_envs, sample=sample)
    return _PredictPlayer(policy, envs, sample=sample)


def adapt_policy_to_envs(policy: Any, envs: EnvBatch) -> Actor:
    """Return a loaded policy or SB3 model, ready to act in `envs`. Raises `InputError` if their spaces differ."""
    if isinstance(policy, Policy | WrappedPolicy):
        _require_same_spaces(EnvSpaces(policy.observations.leaves, policy.actions.leaf), envs)
        return policy

    _require_same_spaces(replace(envs.spaces, action=action_leaf(policy.model.action_space)), envs)
    adapted: Actor = policy.adapted_to(envs.observation_space)
    return adapted


def _require_same_spaces(policy_spaces: EnvSpaces, envs: EnvBatch) -> None:
    if not policy_spaces.is_compatible_with(envs.spaces):
        raise InputError(
            f"The policy has {policy_spaces}, but {envs.name} has {envs.spaces}.",
            kind="policy_space_mismatch",
            advice="Pass its own to --env.",
        )


class _InputRowPlayer:
    """Plays one of Steeple's own policies on input rows, which skips the checks that the batch has already made.

    Each episode samples from a generator of its own, so its actions do not depend on which others run beside it.
    """

    def __init__(self, policy: Policy, num_envs: int, *, sample: bool) -> None:
        self._policy = policy
        self._layout = policy.network.inputs
        self._rows = np.zeros((num_envs, self._layout.size), self._layout.dtype)
        self._rows_before_acting = self._rows
        self._is_stateful = policy.stateful
        self._is_starting = np.ones(num_envs, bool)
        """Whether each environment's episode has had no valid step yet."""
        self._rngs = [seeded_generator(0, RandomPurpose.EVALUATION)] * num_envs if sample else []
        """Each episode's generator, if actions are sampled. `begin` replaces the placeholder that they start as."""

    def begin(self, env_index: int, seed: int, frame: Array) -> None:
        self._rows[env_index] = self._layout.initial_rows(frame[None])[0]
        self._is_starting[env_index] = True
        if self._rngs:
            self._rngs[env_index] = seeded_generator(seed, RandomPurpose.EVALUATION)

    def act(self) -> Array:
        # Acting moves the memory on in place, which an invalid step has to undo.
        self._rows_before_acting = self._rows.copy() if self._layout.memory_size else self._rows
        noise = np.array([self._policy.noise(rng) for rng in self._rngs]) if self._rngs else None
        return self._policy.act(self._rows, noise)

    def observe(self, step: BatchStep) -> None:
        if not self._is_stateful:
            self._rows = step.observation
        elif not step.has_invalid_rows():
            self._is_starting.fill(False)
            self._rows = self._layout.push_frame(self._rows, step.observation)
        else:
            self._is_starting &= ~step.valid
            self._rows = next_input_rows(
                self._layout,
                step,
                before_acting=self._rows_before_acting,
                after_acting=self._rows,
                is_starting=self._is_starting,
            )


class _PredictPlayer:
    """Plays any other policy through its `predict` method, on observations as the environment gave them.

    The policy's state is opaque, so an invalid step can be undone only at the start of an episode.
    """

    def __init__(self, policy: Actor, envs: EnvBatch, *, sample: bool) -> None:
        self._policy = policy
        self._envs = envs
        self._is_deterministic = not sample
        self._state: Any = None
        self._is_starting = np.ones(envs.num_envs, bool)

    def begin(self, env_index: int, seed: int, frame: Array) -> None:
        self._is_starting[env_index] = True
        if isinstance(self._policy, WrappedPolicy):
            self._policy.seed(seed)

    def act(self) -> Array:
        envs = self._envs
        observations = envs.observations.from_rows(envs.raw_observations)
        actions, self._state = self._policy.predict(
            observations, self._state, self._is_starting, self._is_deterministic, envs.masks
        )
        return envs.action_leaf.unnest(actions).astype(envs.action_leaf.dtype)

    def observe(self, step: BatchStep) -> None:
        self._is_starting = self._is_starting & ~step.valid
