"""Builds the batches of environments that a run trains and scores on.

A run may split its environments among *explorers*, which are processes that each step a share of them.
"""

from typing import NamedTuple

from steeple.config.sections.settings import Settings
from steeple.envs.batch import EnvBatch
from steeple.envs.config import EnvConfig, UserCode
from steeple.envs.env_list import EnvList
from steeple.envs.seeding import seed_global_generators
from steeple.envs.simulators.simulator_batch import SimulatorBatch
from steeple.envs.traits.lookup import traits_of
from steeple.spaces.images import BY_CNN, ImageReading
from steeple.training.seeds import EpisodeSeeds, SeedStream

_EPISODES_BETWEEN_GENERATIONS = 1_000_003
"""How far a restarted explorer skips ahead in its episode seeds."""


class ExplorerShare(NamedTuple):
    """One explorer's part of a run's environments and episode seeds. The default is the whole run."""

    number: int = 0
    num_explorers: int = 1
    generation: int = 0
    """How often this explorer has been replaced. A successor has new seeds, since an old one may crash it."""

    @property
    def rng_key(self) -> tuple[int, ...]:
        """The key that sets this explorer's random generators apart. Empty gives those of a run without explorers."""
        if self.number == 0 and self.generation == 0:
            return ()
        return self.number, self.generation

    def env_indices(self, total_envs: int) -> range:
        """Return which of the run's environments are this explorer's."""
        start = self.number * total_envs // self.num_explorers
        stop = (self.number + 1) * total_envs // self.num_explorers
        return range(start, stop)

    def global_episode_number(self, local_number: int) -> int:
        """Return the number, among all of the run's episodes, of this explorer's episode `local_number`."""
        return (local_number + self.generation * _EPISODES_BETWEEN_GENERATIONS) * self.num_explorers + self.number


WHOLE_RUN = ExplorerShare()


def build_env_batch(env_config: EnvConfig, num_envs: int, seed: int, *, images: ImageReading) -> EnvBatch:
    """Build a batch of environments, whose observations are encoded for a policy that reads `images` so."""
    if env_config.steps_as_batch:
        return SimulatorBatch(env_config, num_envs, images)
    return EnvList(env_config, num_envs, seed, images)


def build_training_envs(settings: Settings, code: UserCode, seed: int, share: ExplorerShare = WHOLE_RUN) -> EnvBatch:
    """Build a share's training environments, and seed this process's global random generators for them."""
    env_config = settings.env_config(code)
    env_indices = share.env_indices(settings.train.envs)
    first_episode_of_generation = share.global_episode_number(0) - share.number
    base_seed = EpisodeSeeds(seed, SeedStream.TRAINING)[first_episode_of_generation]
    build_seed = base_seed + 2 * env_indices.start  # A batch builds its environments with seeds that are two apart.

    # A process's first build may import a module that draws random numbers, which a warm worker's build would not.
    # So one environment is built and thrown away, and the generators are seeded again.
    seed_global_generators(build_seed)
    if not traits_of(env_config).needs_isolation:
        with build_env_batch(env_config, 1, build_seed, images=BY_CNN):
            seed_global_generators(build_seed)
    return build_env_batch(env_config, len(env_indices), build_seed, images=settings.policy.image_reading)
