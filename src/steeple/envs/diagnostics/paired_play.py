"""Finding out what a change of settings does to an environment, by giving both versions the same seeds and actions.

A *version* is the environment with one choice of arguments and wrappers. A hyperparameter search uses the comparison
to tell an argument that changes the problem, such as a reward's size, from one that only changes what the agent sees.
All of this runs in a child process.
"""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from steeple.common.files import arrays_checksum
from steeple.envs.config import EnvConfig
from steeple.envs.metrics import InfoMetric
from steeple.envs.seeding import seed_global_generators
from steeple.envs.single_env import SingleEnv
from steeple.envs.wrappers.original_return import ORIGINAL_RETURN
from steeple.spaces.env_spaces import EnvSpaces

_ROUNDING = 1e-5
"""The share of the size of an episode's rewards by which two sums of them may differ."""
_MAX_STEPS = 2_000
_MIN_STEPS = 200
_MAX_SECONDS = 3.0
_MAX_ACTION_REPEATS = 16
_GATE_METRICS = tuple(InfoMetric(key, key, "sum", is_optional=True) for key in ("violations", "is_success"))
"""The keys of `info` that the checks before a policy's release read, even if the user has declared no such metric."""


class _StepOutcome(NamedTuple):
    """Everything about one step that a score can depend on."""

    reward: float
    is_done: bool
    is_terminated: bool
    metrics: tuple[float | None, ...]
    action_mask: bytes


class _PlayedStep(NamedTuple):
    """One step of random play."""

    action: Any
    outcome: _StepOutcome
    observation_checksum: int


@dataclass(frozen=True)
class ReferencePlay:
    """Random play in one version of an environment, which other versions are compared with."""

    spaces: EnvSpaces
    steps: list[_PlayedStep]
    is_shaped: bool
    """Whether wrappers changed the return of any episode."""

    @property
    def is_long_enough(self) -> bool:
        """Whether the time allowed for a fair sample of the task, with a whole episode unless those are very long."""
        has_whole_episode = any(step.outcome.is_done for step in self.steps)
        return len(self.steps) >= (_MIN_STEPS if has_whole_episode else _MAX_STEPS)

    @property
    def is_uneventful(self) -> bool:
        """Whether no action made a difference to any score, as where random play never reaches a sparse reward."""
        outcomes = [step.outcome._replace(action_mask=b"") for step in self.steps]
        episode_ends = (index + 1 for index, outcome in enumerate(outcomes) if outcome.is_done)
        first_length = next(episode_ends, len(outcomes))

        has_second_episode = len(outcomes) >= 2 * first_length
        if not has_second_episode:
            return len({(outcome.reward, outcome.metrics) for outcome in outcomes}) == 1
        return all(outcome == outcomes[index % first_length] for index, outcome in enumerate(outcomes))


@dataclass(frozen=True)
class EnvDifference:
    """How one version of an environment differs from another. Each field but `is_shaped` is true if it differs."""

    outcomes: bool
    """Rewards, endings, metrics or legal actions. They count as different if the action spaces are."""
    observations: bool
    observation_space: bool
    action_space: bool
    is_shaped: bool
    """Whether wrappers change the return in either version."""


def shows_only_observations_differ(differences: Sequence[EnvDifference], *, is_uneventful: bool) -> bool:
    """Return whether the other values of one setting are shown to change what the agent observes, and not the task.

    If the reference play `is_uneventful`, it cannot tell a sharper sensor from a stronger engine. Only observations of
    another shape then count.
    """
    if any(difference.outcomes for difference in differences):
        return False
    if is_uneventful:
        return any(difference.observation_space for difference in differences)
    return any(difference.observations for difference in differences)


def record_random_play(config: EnvConfig, max_seconds: float = _MAX_SECONDS) -> ReferencePlay:
    """Play at random, for long enough to meet the usual events of a task, or until the time is up."""
    with SingleEnv(config) as env:
        player = _ReseedingPlayer(env, config)
        deadline = time.monotonic() + max_seconds
        steps = []
        for action in itertools.islice(_random_actions(env), _MAX_STEPS):
            steps.append(player.step(action))
            if time.monotonic() > deadline:
                break
        return ReferencePlay(env.batch.spaces, steps, player.is_shaped)


def compare_with_reference(reference: ReferencePlay, config: EnvConfig) -> EnvDifference:
    """Take the recorded actions in another version of the environment, until an outcome differs."""
    with SingleEnv(config) as env:
        spaces = env.batch.spaces
        observation_space_differs = not spaces.has_same_inputs_as(reference.spaces)
        if spaces.action == reference.spaces.action:
            player = _ReseedingPlayer(env, config)
            outcomes_differ, observations_differ = _replay(reference, player)
            return EnvDifference(
                outcomes=outcomes_differ,
                observations=observations_differ or observation_space_differs,
                observation_space=observation_space_differs,
                action_space=False,
                is_shaped=reference.is_shaped or player.is_shaped,
            )

    return EnvDifference(
        outcomes=True,
        observations=observation_space_differs,
        observation_space=observation_space_differs,
        action_space=True,
        is_shaped=reference.is_shaped or record_random_play(config).is_shaped,
    )


class _ReseedingPlayer:
    """Steps one environment through episode after episode, and reseeds its generators before every step.

    Reseeding keeps two versions together even if one of them draws more random numbers for its observations.
    """

    def __init__(self, env: SingleEnv, config: EnvConfig) -> None:
        self.is_shaped = False
        """Whether wrappers have changed the return of any episode so far."""
        self._env = env
        self._metrics = (*config.metrics, *_GATE_METRICS)
        self._seeds = itertools.count()
        self._reset()

    def step(self, action: Any) -> _PlayedStep:
        """Take one action, and start the next episode if that ends this one."""
        env = self._env
        seed = next(self._seeds)
        seed_global_generators(seed)
        env.env.unwrapped.np_random = np.random.default_rng(seed)
        reward, is_done, is_terminated = env.step(action)
        self._episode_return += reward
        self._total_reward_size += abs(reward)

        metrics = tuple(metric.read(env.info) for metric in self._metrics)
        mask = b"" if env.action_mask is None else env.action_mask.tobytes()
        outcome = _StepOutcome(reward, is_done, is_terminated, metrics, mask)
        observation_checksum = arrays_checksum("", {"observation": env.raw_observation})

        if is_done:
            original_return = env.episode_metrics().get(ORIGINAL_RETURN, self._episode_return)
            self.is_shaped |= abs(original_return - self._episode_return) > _ROUNDING * self._total_reward_size
            self._reset()
        return _PlayedStep(action, outcome, observation_checksum)

    def _reset(self) -> None:
        seed = next(self._seeds)
        seed_global_generators(seed)
        self._env.reset(seed)
        self._episode_return = 0.0
        self._total_reward_size = 0.0


def _replay(reference: ReferencePlay, player: _ReseedingPlayer) -> tuple[bool, bool]:
    """Return whether an outcome differs from the reference's, and whether an observation has differed up to there."""
    observations_differ = False
    for expected in reference.steps:
        actual = player.step(expected.action)
        observations_differ |= actual.observation_checksum != expected.observation_checksum
        if actual.outcome != expected.outcome:
            return True, observations_differ
    return False, observations_differ


def _random_actions(env: SingleEnv) -> Iterator[Any]:
    """Yield legal actions, each repeated for a random while, which explores further than a new draw at every step.

    With masks nothing is repeated, since an action may not stay legal.
    """
    rng = np.random.default_rng(0)
    env.seed_actions(0)
    while True:
        action = env.random_action()
        repeats = min(int(rng.zipf(2)), _MAX_ACTION_REPEATS) if env.action_mask is None else 1
        yield from itertools.repeat(action, repeats)
