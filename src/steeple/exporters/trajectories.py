"""Records every step of the episodes that a policy plays, exactly as its environment gave them."""

import copy
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from steeple.envs.config import EnvConfig
from steeple.envs.env_list import EnvList
from steeple.errors import EnvFault, InputError
from steeple.policy.policy import Actor
from steeple.spaces.images import ImageReading
from steeple.spaces.layout import Array, format_subscripts
from steeple.training.episodes.results import Episode
from steeple.training.episodes.runner import run_episodes

SpacePath = tuple[str | int, ...]
"""The keys and indices that lead to one part of a nested space. It is empty for a space that is not nested."""

_EXPORTABLE_SPACES = (
    gym.spaces.Box,
    gym.spaces.Discrete,
    gym.spaces.MultiDiscrete,
    gym.spaces.MultiBinary,
    gym.spaces.Text,
)


@dataclass(frozen=True)
class Trajectory:
    """One episode of T steps. Observations and infos have T + 1 entries, of which the first is the reset's."""

    seed: int
    observations: dict[SpacePath, Any]
    """For each part of the space, an array of that part's type and shape, or a list of texts."""
    actions: dict[SpacePath, Array]
    """The same for the actions."""
    rewards: Array
    terminations: Array
    truncations: Array
    infos: dict[str, Array]
    """The plain numbers in `info`, with NaN where a step had none, and any `action_mask`."""


class TrajectoryWriter(Protocol):
    """Writes episodes in some format, one at a time, so that they need not all fit in memory."""

    def add(self, trajectory: Trajectory) -> None:
        """Write the next episode."""

    def finish(self, episodes: Sequence[Episode], provenance: Mapping[str, Any]) -> None:
        """Complete the output, given each episode's score and metrics, and where the episodes came from."""


class _Timestep(NamedTuple):
    """What a reset or a step returned, and the action that led to it."""

    observation: Any
    info: dict[str, Any]
    action: Any = None
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


def split_space(space: gym.Space[Any], path: SpacePath = ()) -> dict[SpacePath, Any]:
    """Take Dict and Tuple spaces apart, and return the spaces that are left by their paths.

    A part without a fixed shape, such as a Graph, is refused.
    """
    if isinstance(space, _EXPORTABLE_SPACES):
        return {path: space}
    if not isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        raise InputError(
            f"observation{format_subscripts(path)} is a {type(space).__name__}, which has no fixed shape to export.",
            kind="space_not_exportable",
            advice="The policy does not read it, so take it out with a wrapper: --set env.wrappers=...",
        )

    children = space.spaces.items() if isinstance(space.spaces, dict) else enumerate(space.spaces)
    parts: dict[SpacePath, Any] = {}
    for key, child in children:
        parts |= split_space(child, (*path, key))
    return parts


class RecordingEnvBatch(EnvList):
    """A batch of environments that keeps all that goes into and comes out of each of them.

    Observations and actions are copied at once, since an environment may write over them. `images` says how the policy
    reads image observations.
    """

    def __init__(self, env_config: EnvConfig, num_envs: int, *, images: ImageReading) -> None:
        super().__init__(env_config, num_envs, seed=0, images=images)
        self._step_functions = [
            partial(self._step_and_capture, index, step) for index, step in enumerate(self._step_functions)
        ]
        self._captured: dict[int, _Timestep] = {}
        """Each environment's latest step, until the batch has checked it and knows its reward and mask."""
        self._timesteps: dict[int, list[_Timestep]] = {}
        """Each environment's present episode."""
        self._ended: dict[int, Trajectory] = {}
        """By seed, the episodes that wait for earlier ones to end."""
        self._unwritten_seeds: deque[int] = deque()
        self._writer: TrajectoryWriter | None = None

    def record(
        self, policy: Actor, seeds: Sequence[int], writer: TrajectoryWriter, *, sample: bool
    ) -> tuple[Episode, ...]:
        """Play an episode for each seed. The writer gets the episodes in that order, each as early as it can."""
        self._writer = writer
        self._unwritten_seeds = deque(seeds)
        episodes = run_episodes(policy, self, seeds, sample=sample)
        assert not self._unwritten_seeds
        return episodes

    def reset_env(self, env_index: int, seed: int | None) -> None:
        """Reset one environment, and begin to record its episode."""
        super().reset_env(env_index, seed)
        observation = copy.deepcopy(self.last_result[0])
        self._timesteps[env_index] = [
            _Timestep(observation, _numeric_entries(self.last_result[1]) | self._mask_entry(env_index))
        ]

    def step_envs(self, actions: Array, env_indices: Any) -> tuple[list[float], list[tuple[int, bool]]]:
        """Step some of the environments, and record the step of each."""
        rewards, ended = super().step_envs(actions, env_indices)
        for index, reward in zip(env_indices, rewards, strict=True):
            captured = self._captured.pop(index)
            timestep = captured._replace(info=captured.info | self._mask_entry(index), reward=reward)
            self._timesteps[index].append(timestep)
        return rewards, ended

    def episode_metrics(self, env_index: int) -> dict[str, float]:
        """Return an episode's metrics, and pass the episode on to be written.

        This is the one method that is called at the end of every episode, even of one cut off for its length.
        """
        seed = self.seeds[env_index]
        self._ended[seed] = self._build_trajectory(seed, self._timesteps.pop(env_index))
        while self._writer and self._unwritten_seeds and self._unwritten_seeds[0] in self._ended:
            self._writer.add(self._ended.pop(self._unwritten_seeds.popleft()))
        return super().episode_metrics(env_index)

    def _step_and_capture(self, index: int, step: Callable[[Any], Any], action: Any) -> Any:
        action_copy = self.action_leaf.unnest(action)[0].copy()
        result = step(action)
        if isinstance(result, tuple | list) and len(result) == 5:  # The batch is about to refuse anything else.
            observation, _, terminated, truncated, info = result
            self._captured[index] = _Timestep(
                copy.deepcopy(observation),
                _numeric_entries(info),
                action_copy,
                terminated=terminated,
                truncated=truncated,
            )
        return result

    def _mask_entry(self, index: int) -> dict[str, Array]:
        return {} if self.masks is None else {"action_mask": self.masks[index].astype(bool)}

    def _build_trajectory(self, seed: int, timesteps: list[_Timestep]) -> Trajectory:
        steps = timesteps[1:]
        terminations = np.array([bool(step.terminated) for step in steps])
        truncations = np.array([bool(step.truncated) for step in steps])
        if not terminations[-1]:
            truncations[-1] = True  # At Steeple's own step cap, the environment has said neither.

        parts = split_space(self.envs[0].observation_space)
        actions = self.action_leaf.split(np.array([step.action for step in steps]))
        info_keys = dict.fromkeys(key for timestep in timesteps for key in timestep.info)
        return Trajectory(
            seed=seed,
            observations={path: self._stack_part(path, space, timesteps) for path, space in parts.items()},
            actions={leaf.path: values for leaf, values in actions.items()},
            rewards=np.array([step.reward for step in steps], np.float64),
            terminations=terminations,
            truncations=truncations,
            infos={key: np.array([timestep.info.get(key, math.nan) for timestep in timesteps]) for key in info_keys},
        )

    def _stack_part(self, path: SpacePath, space: Any, timesteps: list[_Timestep]) -> Any:
        """Return one part of every observation: an array of `[timesteps, ...]`, or a list of texts."""
        values = [timestep.observation for timestep in timesteps]
        try:
            for key in path:
                values = [value[key] for value in values]
        except LookupError:
            cause = f"{self.name} gave no observation{format_subscripts(path)}, which its space declares."
            raise EnvFault(cause, kind="missing_observation_part") from None

        if isinstance(space, gym.spaces.Text):
            return list(map(str, values))
        return np.array([np.reshape(value, space.shape) for value in values], space.dtype)


def _numeric_entries(info: object) -> dict[str, Any]:
    """Return the entries of `info` that are single numbers or flags, under keys that can name a column."""
    if not isinstance(info, Mapping):
        return {}
    return {
        key: float(value)
        for key, value in info.items()
        if isinstance(key, str) and key.isidentifier() and isinstance(value, int | float | np.number | np.bool_)
    }
