"""Derives every seed of an experiment from the one that the user gave.

Training, validation and test episodes get seeds that leave different remainders on division by three, so those three
*streams* cannot overlap however long they run. A *trial* is one configuration of a search, and the *confirmation*
trains the best one again afterwards, on fresh seeds. A *run* is one training from one seed.
"""

from enum import IntEnum

import numpy as np

from steeple.config.sections.search import MAX_SEEDS
from steeple.envs.wrappers.mixture import NUM_SEED_STREAMS, TEST_STREAM

_SEEDS_PER_STREAM = 2**31 // NUM_SEED_STREAMS - 2**20
"""The most for which an episode's seed still fits a C int, with room for the offsets that wrappers add."""


class SeedStream(IntEnum):
    """What an episode is for. The value is the remainder that its seed leaves."""

    TRAINING = 0
    VALIDATION = 1
    TEST = TEST_STREAM


class RandomPurpose(IntEnum):
    """What a run draws random numbers for. Each purpose has a generator of its own, so none disturbs another."""

    WEIGHTS = 3
    EXPLORATION = 4
    LEARNING = 5
    EVALUATION = 6
    CLONING = 7


class EpisodeSeeds:
    """The endless sequence of episode seeds in one stream of one run: `seeds[n]` is the seed of episode number `n`."""

    def __init__(self, seed: int, stream: SeedStream) -> None:
        self._offset = int(np.random.default_rng([stream, seed]).integers(_SEEDS_PER_STREAM))
        self._remainder = int(stream)

    def __getitem__(self, number: int) -> int:
        return NUM_SEED_STREAMS * ((self._offset + number) % _SEEDS_PER_STREAM) + self._remainder


def seeded_generator(seed: int, purpose: RandomPurpose, key: tuple[int, ...] = ()) -> np.random.Generator:
    """Return a run's random generator for one purpose. A `key` sets one process's apart from those of the others."""
    return np.random.default_rng(np.random.SeedSequence([purpose, seed], spawn_key=key))


def training_seeds(seed: int, count: int) -> range:
    """Return the seeds of the runs of `steeple train`: the experiment's own, and those after it."""
    return range(seed, seed + count)


def confirmation_seeds(search_seed: int, count: int) -> range:
    """Return the seeds of a confirmation's runs, which neither `steeple train` nor any trial has used."""
    return training_seeds(search_seed + MAX_SEEDS, count)


def trial_seed(search_seed: int, trial: int, run: int) -> int:
    """Return the seed of one of a trial's runs. Each trial has a block of seeds, after the confirmation's."""
    return search_seed + MAX_SEEDS * (2 + trial) + run
