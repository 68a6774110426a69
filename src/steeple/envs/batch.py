"""The interface through which training and scoring see environments: one batch, with a row for each environment.

An implementation supplies `reset`, `step`, `state` and `restore`. `env_list.EnvList` does that for a list of ordinary
Gymnasium environments, and `simulators.simulator_batch.SimulatorBatch` for a simulator that steps many copies at once.
tests/envs/test_batch_contract.py holds what every implementation must satisfy.

A *frame* is one observation, checked and encoded for the network, followed by its action mask if there is one.
"""

import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium as gym
import numpy as np

from steeple.envs.build import Env
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.layout import Array, SpaceLeaf
from steeple.spaces.observations import ObservationEncoder

MAX_REWARD = 3e38
"""About the largest float32."""


class BatchStep(NamedTuple):
    """What one step of a batch returned. Each array has a row for every environment.

    The next step may overwrite the arrays, and a reset may overwrite the rows of the environments that it resets.
    """

    observation: Array
    """`[num_envs, frame_size]`, writable: the newest frames. Where an episode has just ended, its true last frame."""
    reward: Array
    """float64."""
    terminated: Array
    """Whether the task itself ended, so that no reward can follow."""
    truncated: Array
    """Whether something else, such as a time limit, ended the episode. Never true together with `terminated`."""
    valid: Array
    """Whether the environment took its action.

    It does not in the idle step of a simulator that resets on the next step, after an agent has left, or while a player
    is not on move. Such a row is no transition: its reward is zero, its flags are false, and nothing learns from it.
    Its observation replaces the one before, and the next action is chosen from that.
    """

    # The two methods below run at every step. Searching a few flags as bytes takes a fifth of the time that `any` does.

    def has_endings(self) -> bool:
        """Return whether any episode has terminated or been truncated."""
        if self.terminated is self.truncated:  # No row has both flags, so an array that they share is all false.
            return False
        return 1 in self.terminated.tobytes() or 1 in self.truncated.tobytes()

    def has_invalid_rows(self) -> bool:
        """Return whether any environment has ignored its action."""
        return 0 in self.valid.tobytes()


class EnvBatch(ABC):
    """Copies of one environment that are stepped together.

    The caller starts every episode. After `step` has reported an ending, it calls `reset` for that environment, or
    leaves the environment out of further steps.
    """

    num_built: ClassVar[int] = 0
    """The environments that this process has built. The watch for hung processes counts each as progress."""
    _newest_batches: ClassVar["deque[weakref.ref[EnvBatch]]"] = deque(maxlen=2)

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    """The spaces of one copy, as the environment declares them."""

    def __init__(
        self,
        name: str,
        num_envs: int,
        observations: ObservationEncoder,
        action_leaf: SpaceLeaf,
        *,
        mask_size: int = 0,
        time_limit: int | None = None,
    ) -> None:
        self.name = name
        self.num_envs = num_envs
        self.observations = observations
        self.action_leaf = action_leaf
        self.spaces = EnvSpaces(observations.leaves, action_leaf)
        self.mask_size = mask_size
        self.time_limit = time_limit

        # An implementation keeps these up to date.
        self.raw_observations = observations.empty_rows(num_envs)
        """The newest observations as flat rows, before they are encoded."""
        self.masks = np.ones((num_envs, mask_size), np.float32) if mask_size else None
        """The newest action masks, with 1 for each legal action."""
        self.step_metrics = np.empty((num_envs, 0))
        """The newest step's value of each of `EnvConfig.step_metrics`, or NaN where it has none."""
        self.num_steps = 0
        """The calls of `step` so far."""
        self.num_resets = 0

        # An implementation changes these where they apply to it.
        self.envs: list[Env] = []
        """The Gymnasium environments behind the rows, or else the one batched simulator, for the user's callback."""
        self.unreadable_parts: Sequence[str] = ()
        """The parts of the observation that a network cannot read, and that frames leave out."""
        self.weights: Mapping[str, float] = {}
        """As `EnvConfig.weights`."""
        self.follows_seeds = True
        """Whether an episode depends on its seed. If not, only the first environment is used for scoring."""
        self.reseeds_by_default = True
        """Whether every training episode gets a seed of its own when `env.reseed` is not set."""
        self.plays_in_waves = False
        """Whether a reset with seeds ends the episodes of all environments, so that scored ones must begin together."""
        self.shares_one_seed = False
        """Whether all episodes of such a wave follow from its first seed, so that none can be played again alone."""
        self._newest_batches.append(weakref.ref(self))

    @abstractmethod
    def reset(self, env_indices: Sequence[int], seeds: Sequence[int] | None) -> Array:
        """Start a new episode in each of these environments, and return the newest frames of all.

        Without `seeds`, each environment goes on with its own random generator. A simulator that cannot start an
        episode at once reports invalid steps until it has. The last of those brings the episode's first observation.
        """

    @abstractmethod
    def step(self, actions: Array, env_indices: Sequence[int] | None = None) -> BatchStep:
        """Take one step with `actions`, which is `[num_envs, *action_shape]`. Those of a Dict or a Tuple are flat.

        Given `env_indices`, in ascending order, only those environments count. The other rows are invalid, and their
        environments must be reset before they count again.
        """

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Return what `restore` needs, as plain values and arrays that a checkpoint can hold."""

    @abstractmethod
    def restore(self, state: dict[str, Any]) -> list[int]:
        """Go on from a `state`. Returns the environments that could not be brought back, which the caller resets."""

    def plan_episodes(self, seeds: Sequence[int]) -> list[int]:
        """Prepare to score the episodes with these seeds, and return them in the order that is quickest to run."""
        return list(seeds)

    def episode_metrics(self, env_index: int) -> dict[str, float]:
        """Return the metrics, such as a count of collisions, of the episode that this environment has just ended."""
        return {}

    def unseen_metrics(self, env_index: int) -> tuple[str, ...]:
        """Return the metrics whose key was in no `info` of the episode that this environment has just ended."""
        return ()

    def case_number(self, env_index: int) -> int | None:
        """Return this environment's place in its fixed list of episodes, such as recorded days, or None without one."""
        return None

    def progress_marker(self) -> tuple[int, int]:
        """Return a value that changes with every step and reset. The thread that watches for hangs calls this."""
        return self.num_steps, self.num_resets

    @classmethod
    def process_progress_marker(cls) -> tuple[Any, ...]:
        """Return a value that changes whenever this process builds an environment, or steps its newest two batches."""
        batches = (reference() for reference in cls._newest_batches.copy())  # Another thread may append meanwhile.
        return cls.num_built, [batch.progress_marker() for batch in batches if batch]

    def close(self) -> None:  # noqa: B027  Not every simulator has anything to release.
        """Release whatever the simulator holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
