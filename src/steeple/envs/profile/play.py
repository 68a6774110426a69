"""Playing an environment at random, and recording what happens and how long it takes."""

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steeple.envs.profile.timing import WaitingClock
from steeple.envs.seeding import seed_global_generators
from steeple.envs.single_env import SingleEnv
from steeple.envs.wrappers.mixture import NUM_SEED_STREAMS
from steeple.errors import EnvFault
from steeple.spaces.layout import Array

_MAX_RECORDED_FEATURES = 4096


def start_episode(env: SingleEnv, episode_number: int) -> None:
    """Reset the environment with a seed of training's stream, so that no validation or test episode is looked at."""
    env.reset(NUM_SEED_STREAMS * episode_number)


def read_features(env: SingleEnv) -> Array:
    """Check the latest observation, and return a copy of its feature vector. That is empty if it would be huge."""
    frame = env.encode_observation().view(np.float32)
    size = env.batch.observations.size
    return frame[: size if size <= _MAX_RECORDED_FEATURES else 0].copy()


@dataclass(frozen=True)
class Recording:
    """Consecutive steps of random play. Each array has a row for every step, and the last episode may be unfinished."""

    observations: Array
    """The features that each action was taken in."""
    actions: Array
    """The actions as the environment got them, flat."""
    rewards: Array
    next_observations: Array
    is_done: Array
    is_terminated: Array

    def __len__(self) -> int:
        return len(self.rewards)

    @cached_property
    def episodes(self) -> Array:
        """The number of each step's episode."""
        return np.asarray(np.cumsum(self.is_done) - self.is_done)

    @cached_property
    def times(self) -> Array:
        """How many steps of its episode came before each step."""
        return np.arange(len(self)) - np.searchsorted(self.episodes, self.episodes)

    @cached_property
    def lengths(self) -> Array:
        """The length of each episode that ended."""
        return self.times[self.is_done] + 1

    def episode_sums(self, values: Array) -> Array:
        """Add up one value a step over each episode that ended."""
        return np.bincount(self.episodes, values)[: len(self.lengths)]


class RandomPlayer:
    """Takes random legal actions, and keeps a recording and the timings. A fault in the environment ends the play.

    The continuous elements of an action are drawn evenly from `box`, which has their lowest and highest values.
    """

    def __init__(self, env: SingleEnv, box: Array | None) -> None:
        self._env = env
        self._box = box
        self._rng = np.random.default_rng(0)
        self._rows: list[tuple[Array, Array, float, Array, bool, bool]] = []
        self._observation: Array | None = None  # None between episodes.
        self._has_failed = False
        self._step_seconds: list[float] = []
        self._reset_seconds: list[float] = []
        self._waiting_seconds = 0.0
        seed_global_generators(0)
        env.seed_actions(0)

    def play(self, total_steps: int, deadline: float) -> None:
        """Play on until there are that many steps in all, or until `time.perf_counter` is past the deadline."""
        clock = WaitingClock()
        try:
            while len(self._rows) < total_steps and not self._has_failed:
                self._take_step()
                if time.perf_counter() > deadline:
                    break
        except EnvFault:
            self._has_failed = True
        self._waiting_seconds += clock.waiting_seconds()

    def recording(self) -> Recording:
        """Return all the steps so far."""
        if not self._rows:
            no_vectors = np.zeros((0, 0))
            no_flags = np.zeros(0, bool)
            return Recording(no_vectors, no_vectors, np.zeros(0), no_vectors, no_flags, no_flags)
        return Recording(*map(np.array, zip(*self._rows, strict=True)))

    def step_seconds(self, steps_per_reset: float) -> float:
        """Return the mean time of a step with its share of a reset, or 0 if no step has succeeded."""
        if not self._step_seconds:
            return 0.0
        return float(np.mean(self._step_seconds) + np.mean(self._reset_seconds) / steps_per_reset)

    def waiting_share(self) -> float:
        """Return the share of the time of the steps and resets in which the simulator waited."""
        if not self._step_seconds:
            return 0.0
        return min(1.0, self._waiting_seconds / (sum(self._step_seconds) + sum(self._reset_seconds)))

    def _take_step(self) -> None:
        if self._observation is None:
            started_at = time.perf_counter()
            start_episode(self._env, len(self._reset_seconds))
            self._reset_seconds.append(time.perf_counter() - started_at)
            self._observation = read_features(self._env)

        action = self._draw_action()
        started_at = time.perf_counter()
        reward, is_done, is_terminated = self._env.step(action)
        self._step_seconds.append(time.perf_counter() - started_at)

        next_observation = read_features(self._env)
        self._rows.append((self._observation, np.ravel(action), reward, next_observation, is_done, is_terminated))
        self._observation = None if is_done else next_observation

    def _draw_action(self) -> Array:
        if self._box is None:
            return np.asarray(self._env.random_action())
        low, high = self._box
        return self._env.action_with(low + (high - low) * self._rng.random(len(low)))
