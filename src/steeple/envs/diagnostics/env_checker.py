"""Checking an environment with random actions before anything is trained on it. Runs in a child process."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from steeple.envs.batch import EnvBatch
from steeple.envs.build import is_atari_env
from steeple.envs.config import EnvConfig
from steeple.envs.diagnostics.magnitudes import Magnitudes
from steeple.envs.faults import EnvContractError, as_input_error
from steeple.envs.seeding import global_rng_states, seed_global_generators
from steeple.envs.single_env import EnvStepResult, SingleEnv
from steeple.errors import EnvFault
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.layout import Array, SpaceLeaf

_SMOKE_TEST_STEPS = 200
_SMOKE_TEST_SECONDS = 1.0
_DETERMINISM_STEPS = 50


@dataclass(frozen=True)
class EnvCheckReport:
    """What random play in an environment has shown."""

    observation: tuple[SpaceLeaf, ...]
    """The observation space."""
    action: SpaceLeaf
    """The action space."""
    time_limit: int | None
    steps: int
    """How many steps were played."""
    seconds_per_step: float
    returns: list[float]
    """The return of each episode that ended."""
    warnings: list[str]
    metrics: Sequence[dict[str, float]] = ()
    """The metrics that were read from `info`, for the same episodes as `returns`."""
    largest_feature: float = 0.0
    """The largest size of an observed number, apart from images. It is 0 if that was not measured."""
    largest_reward: float = 0.0


@dataclass
class _PlayStatistics:
    """What is gathered step by step during random play."""

    returns: list[float] = field(default_factory=list)
    metrics: list[dict[str, float]] = field(default_factory=list)
    current_return: float = 0.0
    magnitudes: Magnitudes = field(default_factory=Magnitudes)
    out_of_bounds: str | None = None
    """A description of the first observation that lay outside its space."""

    def add_observation(self, env: SingleEnv) -> None:
        """Check the latest observation against its bounds, and note the size of its features."""
        encoder = env.batch.observations
        self.out_of_bounds = self.out_of_bounds or encoder.describe_out_of_bounds(env.raw_observation[None])
        self.magnitudes.add_observation(env)

    def add_reward(self, env: SingleEnv, step: EnvStepResult) -> None:
        """Add a step's reward to its episode's return, and keep the return and the metrics if the episode ends."""
        self.magnitudes.add_reward(step.reward)
        self.current_return += step.reward
        if step.is_done:
            self.returns.append(self.current_return)
            self.metrics.append(env.episode_metrics())
            self.current_return = 0.0


def smoke_test_env(config: EnvConfig, *, strict: bool = False) -> EnvSpaces | None:
    """Play an environment briefly, and raise `InputError` if it could never train. Returns its spaces if it was built.

    A fault that another seed or setting might not meet is ignored. With `strict`, any failure to build is raised.
    """
    spaces = None
    try:
        with SingleEnv(config) as env:
            spaces = env.batch.spaces
            deadline = time.monotonic() + _SMOKE_TEST_SECONDS
            for _ in itertools.islice(_play_randomly(env, seed=0), _SMOKE_TEST_STEPS):
                if time.monotonic() > deadline:
                    break
    except EnvFault as fault:
        if isinstance(fault, EnvContractError) or (strict and not spaces):
            raise as_input_error(fault) from None
    return spaces


def run_env_check(config: EnvConfig, max_steps: int, max_seconds: float) -> EnvCheckReport:
    """Play at random, for `steeple check`, and report the environment's speed and returns, and any warnings."""
    with SingleEnv(config) as env:
        seed_global_generators(0)
        rng_states_before = global_rng_states()

        statistics = _PlayStatistics()
        started_at = time.perf_counter()
        for step in itertools.islice(_play_randomly(env, seed=0), max_steps):
            statistics.add_observation(env)
            statistics.add_reward(env, step)
            if time.perf_counter() - started_at > max_seconds:
                break
        num_steps = env.num_steps
        seconds_per_step = (time.perf_counter() - started_at) / num_steps

        traits = env.batch.traits
        episodes = statistics
        if traits.num_cases and statistics.returns:
            episodes = _play_spread_out_cases(env, min(len(statistics.returns), traits.num_cases))
        # Long episodes would otherwise leave `reset` barely tried.
        _try_resets(env, max_resets=max_steps // 10, max_seconds=max_seconds / 3)

        warnings = [*space_warnings(env.batch), *_atari_warnings(env, config), *_rng_warnings(rng_states_before)]

    # This builds further copies, so the first must be closed by now.
    if traits.episode_order != "cursor" and not _is_deterministic(config, min(num_steps, _DETERMINISM_STEPS)):
        warnings.append(
            "The same seed and actions gave different results, so runs will not repeat. Call "
            "super().reset(seed=seed) in reset, and draw every random number from self.np_random."
        )
    warnings += _play_warnings(statistics, num_steps, env.batch.time_limit)
    return EnvCheckReport(
        observation=env.batch.spaces.observation,
        action=env.batch.spaces.action,
        time_limit=env.batch.time_limit,
        steps=num_steps,
        seconds_per_step=seconds_per_step,
        returns=episodes.returns,
        warnings=warnings,
        metrics=episodes.metrics,
        largest_feature=statistics.magnitudes.largest_feature,
        largest_reward=statistics.magnitudes.largest_reward,
    )


def space_warnings(envs: EnvBatch) -> list[str]:
    """Return a warning if the observation has parts that a policy cannot read, such as text."""
    if not envs.unreadable_parts:
        return []
    parts = ", ".join(envs.unreadable_parts)
    return [f"The policy cannot read {parts}, so it is left out. If it changes and matters, encode it as numbers."]


def _atari_warnings(env: SingleEnv, config: EnvConfig) -> Iterator[str]:
    has_preprocessing = config.atari or config.wrappers
    if is_atari_env(env.env) and env.batch.observations.images and not has_preprocessing:
        yield (
            "This Atari game would be learnt from its raw frames, which is slow and seldom works. Set env.atari: true "
            "and env.frame_stack: 4, and leave out env.args.frameskip."
        )


def _rng_warnings(states_before: dict[str, object]) -> Iterator[str]:
    """Yield a warning if the environment has drawn from a global generator since those states were taken."""
    used_generators = [name for name, state in global_rng_states().items() if state != states_before.get(name, state)]
    if used_generators:
        yield (
            f"The environment draws from the global generator of {' and '.join(used_generators)}. Steeple seeds that, "
            "so runs repeat, but an episode's seed alone will not replay it. Draw from self.np_random."
        )


def _play_warnings(statistics: _PlayStatistics, num_steps: int, time_limit: int | None) -> Iterator[str]:
    if statistics.out_of_bounds:
        yield f"The {statistics.out_of_bounds}. It is used as it is; widen the space if the value is right."
    if not statistics.returns and time_limit is None:
        yield f"No episode ended in {num_steps} steps. If none can, set env.max_episode_steps."
    if not statistics.magnitudes.largest_reward:
        yield (
            f"Every reward in {num_steps} random steps was 0. If rewards are meant to be that rare, expect a long "
            "training. If not, there is nothing to learn from."
        )
    lost_precision = statistics.magnitudes.describe_lost_precision()
    if lost_precision:
        yield (
            f"The {lost_precision}. A policy reads float32, which keeps seven digits, so it will hardly see that. "
            "If the changes matter, subtract the usual value in the environment."
        )


def _play_spread_out_cases(env: SingleEnv, num_episodes: int) -> _PlayStatistics:
    """Play an environment that moves through a list of cases, such as recorded days, on cases from all over the list.

    The cases that follow each other may all be alike.
    """
    statistics = _PlayStatistics()
    for step in _play_randomly(env, seed=0, episode_seeds=env.plan_episodes(range(num_episodes))):
        statistics.add_reward(env, step)
    return statistics


def _try_resets(env: SingleEnv, max_resets: int, max_seconds: float) -> None:
    """Reset with many seeds, so that any fault in `reset` is raised."""
    deadline = time.perf_counter() + max_seconds
    for seed in range(max_resets):
        env.reset(seed)
        env.encode_observation()
        if time.perf_counter() > deadline:
            break


def _play_randomly(env: SingleEnv, seed: int, episode_seeds: Iterable[int] | None = None) -> Iterator[EnvStepResult]:
    """Yield random steps, by default without end. Observations and metrics are worked out too, so that faults show."""
    env.seed_actions(seed)
    for episode_seed in episode_seeds or itertools.count(seed):
        env.reset(episode_seed)
        env.encode_observation()
        is_done = False
        while not is_done:
            step = env.step(env.random_action())
            env.encode_observation()
            is_done = step.is_done
            if is_done:
                env.episode_metrics()
            yield step


def _is_deterministic(config: EnvConfig, num_steps: int) -> bool:
    """Return whether two new copies give the same observations and rewards for the same seeds and actions."""

    def play_new_copy() -> list[Array]:
        seed_global_generators(0)
        with SingleEnv(config) as env:
            steps = itertools.islice(_play_randomly(env, seed=1), num_steps)
            return [np.append(env.raw_observation, step.reward) for step in steps]

    return np.array_equal(play_new_copy(), play_new_copy())
