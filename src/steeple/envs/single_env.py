"""`SingleEnv`: one copy of an environment to experiment on, with the same checks on every step as in training."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from steeple.envs.build import Env
from steeple.envs.config import EnvConfig
from steeple.envs.env_list import EnvList
from steeple.spaces.actions import create_action_codec
from steeple.spaces.layout import Array


class EnvStepResult(NamedTuple):
    """The reward of one step, and whether and how the step ended its episode."""

    reward: float
    is_done: bool
    """Whether the episode was terminated or truncated."""
    is_terminated: bool


class SingleEnv:
    """One environment, built from its config, to reset and step by hand. Use it in a `with` block, which closes it.

    It holds a batch (`EnvList`) of one copy, so every result is checked as in training. It never resets by itself.
    Whatever the environment does wrong is raised as an `EnvFault`.
    """

    def __init__(self, config: EnvConfig, seed: int = 0) -> None:
        self.batch = EnvList(config, num_envs=1, seed=seed)
        self._codec = create_action_codec(self.batch.action_leaf, scale=False)
        self.num_steps = 0
        """The steps taken so far, over all episodes."""

    @property
    def env(self) -> Env:
        """The Gymnasium environment, with all its wrappers."""
        return self.batch.envs[0]

    @property
    def raw_observation(self) -> Array:
        """The numbers of the latest observation, flat. The next step or reset overwrites them."""
        return np.asarray(self.batch.raw_observations[0])

    @property
    def observation(self) -> Any:
        """The latest observation, as the environment returned it."""
        return self.batch.last_result[0]

    @property
    def info(self) -> Any:
        """The `info` of the latest step or reset."""
        return self.batch.last_result[-1]

    @property
    def action_mask(self) -> Array | None:
        """A flag for each discrete action, which is 1 if it is legal now, or None if the environment gives no masks."""
        return None if self.batch.masks is None else self.batch.masks[0]

    def reset(self, seed: int) -> None:
        """Start a new episode."""
        self.batch.reset_env(0, seed)

    def step(self, action: Any) -> EnvStepResult:
        """Take one action."""
        self.num_steps += 1
        (reward,), endings = self.batch.step_envs(np.array([action]), [0])
        return EnvStepResult(reward, is_done=bool(endings), is_terminated=any(terminated for _, terminated in endings))

    def seed_actions(self, seed: int) -> None:
        """Seed the generator that `random_action` draws from."""
        self.env.action_space.seed(seed)

    def random_action(self) -> Any:
        """Draw a random legal action."""
        return self.batch.random_action(0)

    def action_with(self, continuous_values: Array) -> Array:
        """Return an action whose continuous elements are nearest to these. Any others are drawn at random."""
        leaf = self.batch.action_leaf
        if leaf.kind == "Box":
            return np.asarray(self._codec.decode(continuous_values[None])[0])
        raw_action, _ = self._codec.encode(self.random_action()[None])
        raw_action[0, -len(continuous_values) :] = continuous_values
        return np.asarray(self._codec.decode(raw_action)[0])

    def encode_observation(self) -> Array:
        """Check the values of the latest observation, and return it encoded as for a network."""
        return np.asarray(self.batch.encode_observations()[0])

    def episode_metrics(self) -> dict[str, float]:
        """Return the metrics, such as a count of collisions from `info`, of the episode that has just ended."""
        return self.batch.episode_metrics(0)

    def plan_episodes(self, seeds: Sequence[int]) -> list[int]:
        """Return the best order in which to play these seeds.

        Some environments move through a list of cases, such as recorded days. Each seed is then given its own case.
        """
        return self.batch.plan_episodes(seeds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.batch.close()
