"""A wrapper that adds sensor noise, lost readings, and noisy or late actions, to try a policy in harder conditions."""

import copy
from collections import deque
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from steeple.envs.action_masks import MASK_KEY, read_action_mask
from steeple.envs.faults import EnvContractError
from steeple.spaces.composite import CompositeSpace
from steeple.spaces.conversion import action_leaf, gym_action_space_of
from steeple.spaces.layout import Array
from steeple.spaces.masks import parse_action_masks

_SEED_SALT = 0x5CE7A210
"""Sets the wrapper's generator apart from the one that the environment makes of the same seed."""


class DisturbanceWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """Makes observations noisy or lost, and actions noisy or late. The spaces stay as they are.

    Its random draws follow from the episode's seed, and leave the environment's own generator alone.

    Args:
        observation_noise: The standard deviation of Gaussian noise on each `Box`, or one for each of its elements.
        observation_dropout: The chance that a reading is lost. A number then reads 0, or the nearest bound if its
            `Box` excludes 0. A category reads as it last did.
        action_noise: For a `Box`, the standard deviation as a share of half its range. Otherwise, the chance that an
            element is replaced by a random one.
        action_delay: The steps by which actions arrive late.
        masked: Whether to keep to the environment's action masks, if it gives any.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        *,
        observation_noise: float | Sequence[float] = 0.0,
        observation_dropout: float = 0.0,
        action_noise: float = 0.0,
        action_delay: int = 0,
        masked: bool = False,
    ) -> None:
        super().__init__(env)
        self._observation_noise = np.asarray(observation_noise, float)
        self._dropout = observation_dropout
        self._action_noise = action_noise
        self._delay = action_delay
        self._action_leaf = action_leaf(env.action_space)
        self._boxes = {leaf: gym_action_space_of(leaf) for leaf in self._action_leaf.leaves if leaf.kind == "Box"}
        self._obeys_masks = masked and bool(self._action_leaf.choices)
        self._check_against_spaces()

        self._rng = np.random.default_rng(_SEED_SALT)
        self._delayed_actions: deque[Array] = deque()
        self._last_observation: Any = None
        self._mask: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode, into which no late action or stale reading of the last one crosses."""
        if seed is not None:
            self._rng = np.random.default_rng([_SEED_SALT, seed])
        self._delayed_actions.clear()
        self._last_observation = None
        observation, info = self.env.reset(seed=seed, options=options)
        return self._disturb_observation(observation, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Take a disturbed action, and return a disturbed observation."""
        observation, reward, terminated, truncated, info = self.env.step(self._disturb_action(action))
        return self._disturb_observation(observation, info), reward, terminated, truncated, info

    def _check_against_spaces(self) -> None:
        space = self.observation_space
        if self._observation_noise.any() and not _contains_box(space):
            raise EnvContractError(
                f"observation_noise needs a Box, and the space is {space}.",
                kind="noise_needs_box",
                advice="Use observation_dropout.",
            )
        if self._observation_noise.ndim and space.shape != self._observation_noise.shape:
            raise EnvContractError(
                f"observation_noise lists {self._observation_noise.size} spreads, and the observation is {space}.",
                kind="noise_shape_mismatch",
                advice="Give one for each value of a flat Box, or a single number.",
            )
        if any(leaf.kind != "Box" for leaf in self._action_leaf.leaves) and self._action_noise > 1:
            raise EnvContractError(
                "action_noise is the chance of a random action here, so it must be at most 1.",
                kind="action_noise_too_large",
            )

    def _disturb_observation(self, observation: Any, info: Any) -> Any:
        self._mask = read_action_mask(self.env, observation, info) if self._obeys_masks else None
        if not (self._dropout or self._observation_noise.any()):
            return observation

        disturbed = self._disturb_reading(self.observation_space, observation, self._last_observation)
        if self._mask is not None and isinstance(observation, dict) and MASK_KEY in observation:
            disturbed[MASK_KEY] = copy.deepcopy(observation[MASK_KEY])  # The legal actions are no sensor's reading.
        self._last_observation = disturbed
        return disturbed

    def _disturb_reading(self, space: gym.Space[Any], value: Any, previous: Any) -> Any:
        """Disturb one part of an observation. `previous` is what that part read a step ago, or None at a reset."""

        def disturb_child(subspace: gym.Space[Any], key: str | int) -> Any:
            return self._disturb_reading(subspace, value[key], None if previous is None else previous[key])

        if isinstance(space, gym.spaces.Dict):
            return {key: disturb_child(subspace, key) for key, subspace in space.items()}
        if isinstance(space, gym.spaces.Tuple):
            return tuple(disturb_child(subspace, index) for index, subspace in enumerate(space))
        if not isinstance(space, gym.spaces.Box):
            is_lost = self._rng.random() < self._dropout
            return previous if is_lost and previous is not None else copy.deepcopy(value)

        reading = np.asarray(value, float)
        if self._observation_noise.any():
            reading = reading + self._observation_noise * self._rng.standard_normal(reading.shape)
        if self._dropout:
            reading = np.where(self._rng.random(reading.shape) < self._dropout, 0, reading)
        return _fit_into(space, reading)

    def _disturb_action(self, chosen_action: Any) -> Any:
        if isinstance(self._action_leaf, CompositeSpace):
            return self._disturb_parts(self._action_leaf, self._action_leaf.unnest(chosen_action)[0])
        action = self._delay_action(chosen_action) if self._delay else chosen_action
        if isinstance(self.action_space, gym.spaces.Box):
            return self._disturb_continuous_action(self.action_space, action)
        return self._disturb_discrete_action(np.array(action), np.ravel(chosen_action))

    def _disturb_parts(self, space: CompositeSpace, chosen: Array) -> Any:
        """Return the nested action that is taken for a flat one, with each part disturbed as it would be alone."""
        action = np.array(self._delay_action(chosen) if self._delay else chosen)
        self._disturb_discrete_action(action, chosen)
        for leaf, box in self._boxes.items():
            span = space.spans[leaf]
            action[span] = np.ravel(self._disturb_continuous_action(box, action[span].reshape(leaf.shape)))
        return space.nest(action)

    def _disturb_continuous_action(self, space: Any, action: Any) -> Any:
        if not self._action_noise:
            return action

        width = space.high.astype(float) - space.low
        std = self._action_noise * np.where(np.isfinite(width), width / 2, 1)
        return _fit_into(space, action + std * self._rng.standard_normal(space.shape))

    def _delay_action(self, action: Any) -> Any:
        """Queue an action, and return the one that is due. An episode's first is repeated until the second is due."""
        if not self._delayed_actions:
            self._delayed_actions.extend(np.array(action) for _ in range(self._delay))
        self._delayed_actions.append(np.array(action))
        return self._delayed_actions.popleft()[()]

    def _disturb_discrete_action(self, action: Array, chosen_elements: Array) -> Any:
        """Replace discrete elements of `action` by random legal ones, in place, and return it.

        A delayed element that the mask no longer allows is replaced by the one that the policy has just chosen.
        """
        leaf = self._action_leaf
        elements = action.reshape(-1)
        num_discrete = leaf.size - (leaf.continuous.size if leaf.continuous else 0)
        starts, ends = np.array(leaf.bounds())[:, :num_discrete].astype(int)
        counts = ends - starts + 1  # A MultiBinary has two categories, from 0.
        mask = np.ones(counts.sum(), bool)
        if self._mask is not None:
            mask[: leaf.mask_size] = parse_action_masks(self._mask, leaf, 1)[0]

        for index, is_legal in enumerate(np.split(mask, np.cumsum(counts))[:-1]):
            if self._rng.random() < self._action_noise:
                elements[index] = starts[index] + self._rng.choice(np.flatnonzero(is_legal))
            elif not is_legal[int(elements[index]) - starts[index]]:
                elements[index] = chosen_elements[index]
        return action[()]


def _contains_box(space: gym.Space[Any]) -> bool:
    if isinstance(space, gym.spaces.Dict):
        return any(map(_contains_box, space.values()))
    if isinstance(space, gym.spaces.Tuple):
        return any(map(_contains_box, space))
    return isinstance(space, gym.spaces.Box)


def _fit_into(space: gym.spaces.Box, values: Array) -> Array:
    """Round, clip and convert values so that they are a member of the space."""
    if not np.issubdtype(space.dtype, np.floating):
        values = np.rint(values)
    return np.asarray(np.clip(values, space.low, space.high), space.dtype)
