"""Detecting whether two copies of an environment share state, such as a global simulator. Runs in a child process.

One copy plays the same seeds and actions twice: alone, and beside a second copy, its *neighbour*. A coin decides before
which steps the neighbour plays. If the first copy repeats itself when alone, any difference is the neighbour's doing.
If it does not, a randomisation test asks whether the steps that the coin chose differ from the others.
"""

import math
import time
from contextlib import ExitStack
from typing import Literal, NamedTuple

import numpy as np

from steeple.envs.config import EnvConfig
from steeple.envs.seeding import seed_global_generators
from steeple.envs.single_env import SingleEnv
from steeple.spaces.layout import Array

Interference = Literal["none", "statistical", "certain"]
"""The evidence that one copy changes what another does.

`certain` is a difference that repeats exactly, and `statistical` one that only the randomisation test shows."""

_COMPARISON_STEPS = 120
_COMPARISON_SECONDS = 0.3
_TEST_STEPS = 800
_TEST_SECONDS = 3.0
_MIN_STEPS = 4
"""How many steps are played however slow the environment is."""
_NEIGHBOUR_SEED = 100
_MAX_COLUMNS = 64
"""Larger observations and actions are cut down to this many numbers."""
_NUM_SIMILAR_STEPS = 10
_THRESHOLD = 5.5
"""By Hoeffding's inequality, a fair coin passes this on one statistic with a chance below 2 exp(-5.5² / 2) = 5e-7."""


class PlayedSteps(NamedTuple):
    """The steps that one copy has played, as float arrays with one row a step."""

    observation: Array
    action: Array
    reward: Array
    next_observation: Array
    is_done: Array
    is_disturbed: Array
    """Whether the coin chose the step, so that the neighbour played just before it if there was one."""

    def has_same_outcomes(self, other: "PlayedSteps") -> bool:
        """Return whether the observations, rewards and endings are exactly those of `other`."""
        outcomes = ("observation", "reward", "next_observation", "is_done")
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in outcomes)


def detect_interference(config: EnvConfig, neighbour: EnvConfig) -> Interference:
    """Return how sure it is that a copy of `neighbour` changes what a copy of `config` does. Faults are raised."""
    alone = _play(config, None, _COMPARISON_STEPS, _COMPARISON_SECONDS)
    num_steps = len(alone.reward)
    together = _play(config, neighbour, num_steps)
    if together.has_same_outcomes(alone):
        return "none"

    repeats_alone = _play(config, None, num_steps).has_same_outcomes(alone)
    if repeats_alone and _play(config, neighbour, num_steps).has_same_outcomes(together):
        return "certain"

    steps = _play(config, neighbour, _TEST_STEPS, _TEST_SECONDS)
    return "statistical" if do_disturbed_steps_differ(steps) else "none"


def play_each_alone(config: EnvConfig, neighbour: EnvConfig) -> None:
    """Let each environment play its part of `detect_interference` by itself, to raise any fault that is its own."""
    num_steps = len(_play(config, None, _TEST_STEPS, _TEST_SECONDS).reward)
    with SingleEnv(neighbour, _NEIGHBOUR_SEED) as neighbour_env:
        for step in np.flatnonzero(_coin_flips(num_steps)):
            _play_neighbour(neighbour_env, int(step))


def do_disturbed_steps_differ(steps: PlayedSteps) -> bool:
    """Return whether the disturbed steps differ from the others by more than chance.

    Each step gets several statistics, such as how far its outcome is from those of steps with a similar observation and
    action. The ranks of each are then correlated with the coin. No statistic looks at the coin, so if the copies share
    nothing, the test keeps its error rate however random the environment is.
    """
    situations = np.hstack([_standardize(steps.observation), _standardize(steps.action)])
    similar_steps = _nearest_rows(situations)

    def surprise(values: Array) -> Array:
        return np.asarray(np.abs(values - values[similar_steps].mean(axis=1)))

    change = steps.next_observation - steps.observation
    statistics = (
        steps.reward,
        steps.is_done,
        np.abs(change).sum(axis=1),
        surprise(steps.reward),
        surprise(_standardize(change)).sum(axis=1),
        surprise(_standardize(steps.next_observation)).sum(axis=1),
    )
    signs = 2 * steps.is_disturbed - 1
    return any(abs(signs @ ranks) > _THRESHOLD * np.linalg.norm(ranks) for ranks in map(_centred_ranks, statistics))


def _play(config: EnvConfig, neighbour: EnvConfig | None, max_steps: int, max_seconds: float = math.inf) -> PlayedSteps:
    """Play a new copy with fixed seeds and actions, beside a new copy of `neighbour` if there is one.

    The global generators are seeded before every call, so that merely drawing from them is no disturbance.
    """
    rows = []
    with ExitStack() as cleanup:
        seed_global_generators(0)
        env = cleanup.enter_context(SingleEnv(config))
        neighbour_env = cleanup.enter_context(SingleEnv(neighbour, _NEIGHBOUR_SEED)) if neighbour else None
        env.seed_actions(0)

        deadline = time.monotonic() + max_seconds
        num_episodes = 0
        is_done = True
        for step, is_disturbed in enumerate(_coin_flips(max_steps)):
            if is_done:
                seed_global_generators(step)
                env.reset(seed=num_episodes)
                num_episodes += 1
            observation = _summarize_observation(env)
            action = env.random_action()
            if neighbour_env and is_disturbed:
                _play_neighbour(neighbour_env, step)

            seed_global_generators(step)
            reward, is_done, _ = env.step(action)
            action_columns = np.ravel(action)[:_MAX_COLUMNS]
            rows.append((observation, action_columns, reward, _summarize_observation(env), is_done, is_disturbed))
            if len(rows) >= _MIN_STEPS and time.monotonic() > deadline:
                break
    return PlayedSteps(*(np.array(column, float) for column in zip(*rows, strict=True)))


def _coin_flips(count: int) -> Array:
    """Return `count` fair coin flips, which are the same at every call."""
    return np.random.default_rng(0).random(count) < 0.5


def _play_neighbour(neighbour_env: SingleEnv, step: int) -> None:
    """Reset the neighbour and take up to two steps in it, in a way that depends only on the first copy's `step`."""
    seed_global_generators(_NEIGHBOUR_SEED + step)
    neighbour_env.reset(seed=_NEIGHBOUR_SEED + step)
    for _ in range(step % 3):
        if neighbour_env.step(neighbour_env.random_action()).is_done:
            return


def _summarize_observation(env: SingleEnv) -> Array:
    """Return the latest observation. A large one is given as the sums of `_MAX_COLUMNS` stretches of it."""
    values = np.nan_to_num(env.raw_observation.astype(float))
    stretch_length = math.ceil(values.size / _MAX_COLUMNS)
    return np.add.reduceat(values, np.arange(0, values.size, stretch_length))


def _standardize(columns: Array) -> Array:
    std = columns.std(axis=0)
    return np.asarray((columns - columns.mean(axis=0)) / np.where(std > 0, std, 1))


def _nearest_rows(points: Array) -> Array:
    """Return, for each row, the indices of the `_NUM_SIMILAR_STEPS` nearest other rows."""
    squared_norms = (points**2).sum(axis=1)
    squared_distances = squared_norms[:, None] + squared_norms[None] - 2 * points @ points.T
    np.fill_diagonal(squared_distances, np.inf)
    return np.argsort(squared_distances, axis=1)[:, :_NUM_SIMILAR_STEPS]


def _centred_ranks(values: Array) -> Array:
    """Return the values' ranks less their mean. Ties share a rank."""
    ordered = np.sort(values)
    ranks = (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
    return np.asarray(ranks - ranks.mean())
