"""Choosing the episodes of an environment that works through a list of cases, whatever seed it is given.

Such an environment replays recorded days or a set of puzzles, say, and has a cursor that moves on at every reset. To
score it fairly, each episode seed is assigned a case, and the cursor is wound forward to that case by extra resets.

Training, validation and testing each have their own *stream* of seeds. A seed's stream is `seed % NUM_SEED_STREAMS`.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from steeple.envs.action_masks import draw_legal_action, read_action_mask
from steeple.envs.config import EnvTraits
from steeple.envs.wrappers.mixture import NUM_SEED_STREAMS, TEST_STREAM, EnvMixture
from steeple.spaces.conversion import action_leaf
from steeple.spaces.masks import parse_action_masks

_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2
_MAX_STEPS_OF_A_SKIPPED_CASE = 100_000


class CaseSelector:
    """A replacement for an environment's `reset` that tracks the environment's cursor, and winds it to a chosen case.

    A reset with a seed that was passed to `plan` gets the case planned for it. Any other reset takes the next case.

    `traits` is what has been detected about the list. If its length is unknown, the first `validation_episodes` cases
    are kept for validation.
    """

    def __init__(self, env: gym.Env[Any, Any], traits: EnvTraits, validation_episodes: int) -> None:
        self.num_cases = traits.num_cases
        """The length of the list, or None if it is not known to come round again."""
        self.advances_by_playing = traits.advances_by_playing
        """Whether the cursor moves on only when an episode is played to its end, and not at a mere reset."""
        self.case = -1
        """The index of the case that the latest reset began, or -1 before the first."""
        self.next_case: int | None = None
        """Set this to choose the case of the next reset."""

        self._env = env
        self._original_reset = env.reset
        self._validation_episodes = validation_episodes
        self._case_by_seed: dict[int, int] = {}
        self._unassigned_cases: dict[int, Iterator[int]] = {}
        """For each stream of seeds, the cases that its further seeds will get."""

    def plan(self, seeds: Sequence[int]) -> list[int]:
        """Assign a case to each of these seeds of one stream. Returns them in the order that needs least winding."""
        stream = seeds[0] % NUM_SEED_STREAMS
        if stream not in self._unassigned_cases:
            self._unassigned_cases[stream] = _scoring_cases(seeds[0], self.num_cases, self._validation_episodes)
        for seed in seeds:
            if seed not in self._case_by_seed:
                self._case_by_seed[seed] = next(self._unassigned_cases[stream])

        ordered_seeds = []
        seeds_per_pass = self.num_cases or len(seeds)
        for start in range(0, len(seeds), seeds_per_pass):
            ordered_seeds += sorted(seeds[start : start + seeds_per_pass], key=self._case_by_seed.__getitem__)
        return ordered_seeds

    def has_passed(self, seeds: Sequence[int]) -> bool:
        """Return whether the cursor is past a planned seed's case for good, so that only a new copy can play it."""
        return not self.num_cases and min(self._case_by_seed[seed] for seed in seeds) <= self.case

    def adopt_plan(self, other: "CaseSelector") -> None:
        """Take over the cases that the selector of another copy has assigned to seeds."""
        self._case_by_seed = other._case_by_seed
        self._unassigned_cases = other._unassigned_cases

    def __call__(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Skip cases until the wanted one is next, and then reset the environment."""
        distance = self._choose_case(seed) - self.case - 1
        num_skipped = distance % self.num_cases if self.num_cases else max(distance, 0)
        for _ in range(num_skipped):
            self._skip_case(seed)

        self.case += num_skipped + 1
        if self.num_cases:
            self.case %= self.num_cases
        if options:
            return self._original_reset(seed=seed, options=options)
        return self._original_reset(seed=seed)

    def _choose_case(self, seed: int | None) -> int:
        if self.next_case is not None:
            case = self.next_case
            self.next_case = None
            return case
        if seed in self._case_by_seed:
            return self._case_by_seed[seed]
        if self.num_cases and self.case < 0 and seed is not None:
            # Start where the seed says, so that the copies that train do not all play the same case.
            episode_number = seed // NUM_SEED_STREAMS
            return _spread_order(self.num_cases)[episode_number % self.num_cases]
        return self.case + 1

    def _skip_case(self, seed: int | None) -> None:
        """Move the cursor on by one case, which may take playing that case to its end."""
        observation, info = self._original_reset(seed=seed)
        if not self.advances_by_playing:
            return
        for _ in range(_MAX_STEPS_OF_A_SKIPPED_CASE):
            observation, _reward, terminated, truncated, info = self._env.step(self._random_action(observation, info))
            if terminated or truncated:
                return

    def _random_action(self, observation: Any, info: Any) -> Any:
        space = self._env.action_space
        if isinstance(space, gym.spaces.Discrete):
            mask = read_action_mask(self._env, observation, info)
            if mask is not None:
                return space.sample(np.asarray(mask, np.int8))
        if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
            mask = read_action_mask(self._env, observation, info)
            if mask is not None:
                leaf = action_leaf(space)
                return leaf.nest(draw_legal_action(space, leaf, parse_action_masks(mask, leaf, 1)[0]))
        return space.sample()


def case_selectors_of(env: gym.Env[Any, Any]) -> list[CaseSelector]:
    """Return the environment's selector, if it has one. An `EnvMixture` may have one for each of its variants."""
    variants = env.variants if type(env) is EnvMixture else [env]
    resets = [vars(variant).get("reset") for variant in variants]
    return [reset for reset in resets if isinstance(reset, CaseSelector)]


def active_case_selector(env: gym.Env[Any, Any]) -> CaseSelector | None:
    """Return the selector of the variant that is being played, or None if that follows no list of cases."""
    active_variant = env.env if type(env) is EnvMixture else env
    selectors = case_selectors_of(active_variant)
    return selectors[0] if selectors else None


def _scoring_cases(first_seed: int, num_cases: int | None, validation_episodes: int) -> Iterator[int]:
    """Yield the cases of the scored episodes that begin with that seed. None comes again before all have come.

    Validation and testing each take their own half of the list first, and the seed says where in that half to begin.
    If the list has no known length, validation takes its first cases and testing those that follow.
    """
    episode_number, stream = divmod(first_seed, NUM_SEED_STREAMS)
    is_test = stream == TEST_STREAM
    if not num_cases:
        return itertools.count(validation_episodes if is_test else 0)

    order = _spread_order(num_cases)
    first_half = order[: num_cases // 2]
    second_half = order[num_cases // 2 :]
    if is_test:
        first_half, second_half = second_half, first_half
    start = episode_number % max(len(first_half), 1)
    return itertools.cycle(first_half[start:] + first_half[:start] + second_half)


def _spread_order(num_cases: int) -> list[int]:
    """Return every case once, in an order of which any stretch is spread evenly over the list."""
    stride = round(num_cases * _GOLDEN_SECTION)
    while math.gcd(stride, num_cases) != 1:
        stride += 1
    return [position * stride % num_cases for position in range(num_cases)]
