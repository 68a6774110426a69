"""A replay buffer in pieces, called *shards*, each held by the explorer process whose steps are in it.

An *explorer* steps some of the environments for the learner. Every shard sends a sample along with each rollout, so the
learner never asks and waits. The learner's TD errors go back with its next request for a rollout, and become the new
priorities.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from steeple.agents.base_settings import OffPolicy
from steeple.agents.buffers.replay import ReplayBuffer, Transitions, replay_shape
from steeple.agents.protocol import Rollout
from steeple.policy.network import Network
from steeple.spaces.layout import Array

ShardSample = Mapping[str, Array]
"""The fields of `Transitions`, and each step's `id`, `age` and `probability`. It is empty if a shard has no steps."""

_SCALAR_FIELDS = ("reward", "discount", "id", "age", "probability")


def shard_sample_size(settings: OffPolicy, length: int, num_envs: int, total_envs: int) -> int:
    """Return how many steps the shard of `num_envs` environments sends with a rollout of this length."""
    steps_per_update = settings.num_minibatches(length * total_envs) * settings.batch_size
    return math.ceil(steps_per_update * num_envs / total_envs)


def sample_array_bytes(network: Network, count: int) -> list[int]:
    """Return the size in bytes of each array in a shard's sample of `count` steps."""
    observation_bytes = count * network.inputs.size * network.inputs.dtype.itemsize
    action_bytes = count * 4 * network.distribution.size
    return [observation_bytes, observation_bytes, action_bytes, *(count * 8 for _ in _SCALAR_FIELDS)]


class ReplayShard:
    """An explorer's part of the replay buffer, for its `num_envs` environments out of the run's `total_envs`."""

    def __init__(self, settings: OffPolicy, network: Network, num_envs: int, total_envs: int, total_steps: int) -> None:
        self._settings = settings
        self._num_envs = num_envs
        self._total_envs = total_envs
        self._run_steps = 0
        """The steps that the whole run takes in the time that this shard has been filling."""
        self._replay = ReplayBuffer(replay_shape(settings, network, num_envs, total_steps, share=num_envs / total_envs))

    def add(self, rollout: Rollout, rng: np.random.Generator, scale_reward: Callable[[Array], Array]) -> ShardSample:
        """Store a rollout, and return the sample to send with it.

        The sample is empty until the shard has its share of `learning_starts`, also after a restart.
        """
        settings = self._settings
        replay = self._replay
        length = len(rollout.reward)
        replay.add(rollout)
        self._run_steps += length * self._total_envs
        if self._run_steps <= settings.learning_starts:
            return {}

        slots = replay.sample_slots(rng, shard_sample_size(settings, length, self._num_envs, self._total_envs))
        if slots is None:
            return {}

        transitions = replay.transitions(slots, settings.n_steps, settings.gamma, scale_reward)
        ages = replay.ages(slots)
        return transitions._asdict() | {
            "id": replay.num_added - 1 - ages,
            # The age and the probability are scaled to what they would be if all shards were one buffer.
            "age": ages * (self._total_envs / self._num_envs),
            "probability": replay.probabilities(slots) * (self._num_envs / self._total_envs),
        }

    def reprioritize(self, ids: Array, errors: Array) -> None:
        """Set the priorities of sampled steps from their TD errors. Steps that have left the buffer are passed over."""
        replay = self._replay
        alpha = self._settings.priority_exponent
        is_still_stored = ids >= replay.num_added - replay.shape.size
        if alpha is not None and is_still_stored.any():
            replay.reprioritize(ids[is_still_stored] % replay.shape.capacity, errors[is_still_stored], alpha)


class ShardSamples:
    """The samples that the shards have sent for one update, which the learner uses in place of a `ReplayBuffer`.

    It has the buffer's methods. A *slot*, which there is a place in the ring, is here a row of the joined samples.
    """

    def __init__(self, samples: Sequence[ShardSample]) -> None:
        filled = [sample for sample in samples if sample]
        names = filled[0] if filled else ()
        self._arrays = {name: np.concatenate([sample[name] for sample in filled]) for name in names}

        sizes = [len(sample.get("id", ())) for sample in samples]
        self._sample_of_slot = np.repeat(np.arange(len(samples)), sizes)
        self._errors = np.full(sum(sizes), np.nan)
        self._unused_slots = np.empty(0, int)

    def add(self, rollout: Rollout) -> None:
        """Do nothing, because the shards have stored the rollout already."""

    def sample_slots(self, rng: np.random.Generator, count: int) -> Array | None:
        """Return the next `count` slots in a random order, which mixes the shards, or None if all samples are empty.

        Slots are used a second time only if some shard has sent nothing.
        """
        num_slots = len(self._sample_of_slot)
        if not num_slots:
            return None

        while len(self._unused_slots) < count:
            self._unused_slots = np.concatenate([self._unused_slots, rng.permutation(num_slots)])
        slots = self._unused_slots[:count]
        self._unused_slots = self._unused_slots[count:]
        return slots

    def transitions(
        self, slots: Array, n_steps: int, gamma: float, scale_reward: Callable[[Array], Array]
    ) -> Transitions:
        """Return the steps in `slots`. The shards have already applied the other arguments."""
        return Transitions(*(self._arrays[name][slots] for name in Transitions._fields))

    def ages(self, slots: Array) -> Array:
        """Return how many observations the whole run has stored since each of these steps."""
        return np.asarray(self._arrays["age"][slots])

    def probabilities(self, slots: Array) -> Array:
        """Return the probability with which each of these steps was drawn."""
        return np.asarray(self._arrays["probability"][slots])

    def reprioritize(self, slots: Array, errors: Array, alpha: float) -> None:
        """Keep these steps' TD errors, to be sent back to their shards."""
        self._errors[slots] = errors

    def errors_of(self, sample: int) -> tuple[Array, Array] | None:
        """Return the ids and the TD errors of the steps of sample number `sample`, or None if none has an error."""
        has_error = (self._sample_of_slot == sample) & ~np.isnan(self._errors)
        if not has_error.any():
            return None
        return self._arrays["id"][has_error], self._errors[has_error]
