"""`OneCopy`: a batched simulator with a single copy, as an ordinary Gymnasium environment.

Checks, gates, videos and exports examine one episode at a time, and this lets them do so in any simulator.
"""

import copy
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from steeple.envs.action_masks import MASK_KEY
from steeple.envs.simulators.rows import select_observations, stack_masks
from steeple.envs.simulators.simulator import Simulator
from steeple.spaces.conversion import action_leaf
from steeple.spaces.layout import SpaceLeaf

_ONLY_ROW = np.array([0])


class OneCopy(gym.Env[Any, Any]):
    """The only copy in `simulator`. Every episode begins with a reset of the simulator, so it follows its seed.

    If it `reads_masks`, any action mask that the simulator gives is put in `info`.
    """

    def __init__(self, simulator: Simulator, *, reads_masks: bool) -> None:
        self.simulator = simulator
        self._reads_masks = reads_masks
        self.observation_space = copy.deepcopy(simulator.observation_space)
        self.action_space = copy.deepcopy(simulator.action_space)
        self.metadata = {"render_fps": getattr(simulator.env, "metadata", {}).get("render_fps")}
        self._has_moved_on = False
        """Whether the episode has ended, and the simulator has already begun the next."""
        self._picture: Any = None

    @property
    def np_random(self) -> np.random.Generator:
        """A generator for wrappers. Setting it also sets the simulator's, where that is possible."""
        return super().np_random

    @np_random.setter
    def np_random(self, rng: np.random.Generator) -> None:
        self._np_random = rng
        self.simulator.use_generator(rng)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode."""
        super().reset(seed=seed)
        self.simulator.reset(None if seed is None else [seed], options)
        self._has_moved_on = False
        return self._observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take one step. At an episode's end, this returns its true last observation."""
        outcome = self.simulator.step(_batch_of_one(self.action_space, action))
        reward, terminated, truncated = (values.item() for values in outcome)
        self._has_moved_on = (terminated or truncated) and self.simulator.autoreset == "same_step"
        observation, info = self._observe()
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        """Return the simulator's picture or, once that shows the next episode, the picture before."""
        if not self._has_moved_on or self._picture is None:
            self._picture = self.simulator.render()
        return self._picture

    def close(self) -> None:
        """Close the simulator."""
        self.simulator.close()

    @cached_property
    def _action_leaf(self) -> SpaceLeaf:
        return action_leaf(self.action_space)

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        """Return the observation and the `info`."""
        simulator = self.simulator
        info = dict(simulator.info_of(0, is_last=self._has_moved_on))
        if self._has_moved_on:
            return select_observations(self.observation_space, simulator.last_observations(_ONLY_ROW), 0), info

        masks = simulator.action_masks() if self._reads_masks else None
        if masks is not None:
            info[MASK_KEY] = stack_masks(masks, num_envs=1, action=self._action_leaf)[0]
        return select_observations(self.observation_space, simulator.observation, 0), info


def _batch_of_one(space: gym.Space[Any], action: Any) -> Any:
    """Return an action with a leading axis. For a `Dict` or a `Tuple` space, each part gets one."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        batch: Any = create_empty_array(space, 1)
        return concatenate(space, [action], batch)
    return np.array([action], space.dtype)
