"""The replay buffer, with frame stacking, n-step returns and optional priorities.

A *frame* is one encoded observation. Each is stored once, as it came, so uint8 pixels stay uint8. Every frame has an
ever-rising *id* and lives in the *slot* `id % capacity`, beside the action and the reward of the step taken from it.
It links to the frames before and after it in its episode, and stacks and n-step returns are put together along those
links when they are sampled. A truncated episode's last frame has a slot too, but no step starts from it.

A *raw action* is the network's choice, before it is scaled or clipped for the environment.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from steeple.agents.base_settings import OffPolicy
from steeple.agents.buffers.sum_tree import SumTree
from steeple.agents.protocol import Rollout
from steeple.policy.inputs import InputLayout
from steeple.policy.network import Network
from steeple.spaces.layout import Array

_NO_FRAME = -1
"""The id in a link that leads nowhere."""
_MIN_ERROR = 1e-6
"""Added to every TD error, so that no step's priority is zero."""
_REDRAWS_BEFORE_SEARCH = 16
"""After this many rounds of unlucky draws, the whole buffer is searched to see whether any step can be drawn."""


class Transitions(NamedTuple):
    """Sampled steps. The target of each is `reward + discount * value(next_observation)`."""

    observation: Array
    next_observation: Array
    raw_action: Array
    reward: Array
    discount: Array


@dataclass(frozen=True)
class ReplayShape:
    """The dimensions of a replay buffer, which never change."""

    inputs: InputLayout
    action_size: int
    num_envs: int
    size: int
    """Only the newest this many frames are sampled."""
    rollout_length: int
    prioritized: bool = False
    goal_size: int = 0
    """The numbers in a goal, if steps are replayed in hindsight."""

    @property
    def capacity(self) -> int:
        """The number of slots. A margin beyond `size` keeps the frames that the oldest stacks reach back to."""
        return self.size + 2 * self.num_envs * self.rollout_length * self.inputs.num_frames


class ReplayBuffer:
    """A ring buffer of steps, which is changed in place.

    A step is *complete*, and can be sampled, once it has terminated or the frame that it led to has been added.
    """

    def __init__(self, shape: ReplayShape) -> None:
        self.shape = shape
        self.num_added = 0
        """The frames that have ever been added, and so the id of the next."""

        capacity = shape.capacity
        self._frame = np.zeros((capacity, shape.inputs.frame_size), shape.inputs.dtype)
        self._raw_action = np.zeros((capacity, shape.action_size), np.float32)
        self._reward = np.zeros(capacity, np.float32)
        self._terminated = np.zeros(capacity, bool)
        self._previous_id = np.zeros(capacity, np.int64)
        self._next_id = np.zeros(capacity, np.int64)

        self._pending_ids = np.full(shape.num_envs, _NO_FRAME)
        """Each environment's newest frame, if its episode goes on. The next rollout will complete its step."""
        self._priorities = SumTree(capacity if shape.prioritized else 1)
        self._max_priority = 1.0

    def add(self, rollout: Rollout) -> None:
        """Store a rollout's steps, overwriting the oldest ones once the buffer is full."""
        shape = self.shape
        valid = rollout.valid
        num_steps = rollout.reward.size if valid is None else int(valid.sum())
        former_oldest_id = self._oldest_id()

        # The steps get the first of the new ids, and the last frames of truncated episodes get the rest.
        ids = np.arange(self.num_added, self.num_added + num_steps + len(rollout.final_observation))
        self.num_added += len(ids)
        if valid is None:
            step_ids = ids[:num_steps].reshape(rollout.reward.shape)
        else:
            step_ids = np.full(rollout.reward.shape, _NO_FRAME)
            step_ids[valid] = ids[:num_steps]

        slots = ids % shape.capacity
        predecessors = _valid_rows(self._find_predecessors(rollout, step_ids), valid)
        previous_ids = np.concatenate([predecessors, step_ids[rollout.truncated]])
        is_linked = previous_ids != _NO_FRAME
        self._previous_id[slots] = previous_ids
        self._next_id[slots] = _NO_FRAME
        self._next_id[previous_ids[is_linked] % shape.capacity] = ids[is_linked]

        step_slots = slots[:num_steps]
        self._frame[step_slots] = _valid_rows(shape.inputs.newest_frame(rollout.observation), valid)
        self._raw_action[step_slots] = _valid_rows(rollout.choice, valid)
        self._reward[step_slots] = _valid_rows(rollout.reward, valid)
        self._terminated[step_slots] = _valid_rows(rollout.terminated, valid)
        if len(rollout.final_observation):
            final_slots = slots[num_steps:]
            self._frame[final_slots] = shape.inputs.newest_frame(rollout.final_observation)
            self._terminated[final_slots] = False

        if shape.prioritized:
            oldest_id = self._oldest_id()
            self._priorities.set(np.arange(former_oldest_id, oldest_id) % shape.capacity, 0)
            completed_ids = np.concatenate([previous_ids[is_linked], step_ids[rollout.terminated]])
            self._priorities.set(completed_ids[completed_ids >= oldest_id] % shape.capacity, self._max_priority)

    def sample_slots(self, rng: np.random.Generator, count: int) -> Array | None:
        """Draw the slots of `count` complete steps, uniformly or by priority. Returns None if there is no such step."""
        if self.shape.prioritized:
            return self._priorities.sample(rng, count) if self._priorities.total else None
        if not self.num_added:
            return None

        capacity = self.shape.capacity
        oldest_id = self._oldest_id()
        slots = rng.integers(oldest_id, self.num_added, count) % capacity
        num_redraws = 0
        while True:
            incomplete = np.flatnonzero(~self._is_complete(slots))
            if not len(incomplete):
                return slots

            num_redraws += 1
            if num_redraws == _REDRAWS_BEFORE_SEARCH:
                all_slots = np.arange(oldest_id, self.num_added) % capacity
                if not self._is_complete(all_slots).any():
                    return None
            slots[incomplete] = rng.integers(oldest_id, self.num_added, len(incomplete)) % capacity

    def transitions(
        self, slots: Array, n_steps: int, gamma: float, scale_reward: Callable[[Array], Array]
    ) -> Transitions:
        """Return the steps in `slots`, each with its rewards summed over up to `n_steps` of its own episode."""
        reward = np.zeros(len(slots))
        discount = np.ones(len(slots))
        reached = slots
        is_summing = np.ones(len(slots), bool)
        for steps_ahead in range(n_steps):
            if steps_ahead:
                is_summing &= (discount > 0) & self._is_complete(reached)
            reward += is_summing * discount * scale_reward(self._reward[reached])
            has_future = ~self._terminated[reached]
            discount = np.where(is_summing, discount * gamma * has_future, discount)
            reached = np.where(is_summing & has_future, self._next_id[reached] % self.shape.capacity, reached)

        observation = self._stack_frames(slots)
        return Transitions(observation, self._stack_frames(reached), self._raw_action[slots], reward, discount)

    def ages(self, slots: Array) -> Array:
        """Return how many frames have been added since each of these."""
        return np.asarray((self.num_added - 1 - slots) % self.shape.capacity)

    def probabilities(self, slots: Array) -> Array:
        """Return each slot's probability of being drawn."""
        if self.shape.prioritized:
            return self._priorities[slots] / self._priorities.total
        return np.full(slots.shape, 1 / (self.num_added - self._oldest_id()))

    def reprioritize(self, slots: Array, errors: Array, alpha: float) -> None:
        """Set proportional priorities from TD errors (Schaul et al., arXiv:1511.05952).

        New steps get the highest priority so far.
        """
        priorities = (np.abs(errors).astype(np.float64) + _MIN_ERROR) ** alpha
        self._priorities.set(slots, priorities)
        self._max_priority = max(self._max_priority, float(priorities.max()))

    def tree_flatten(self) -> tuple[tuple[Array, ...], ReplayShape]:
        """Return the filled part of the buffer as the leaves of a JAX tree. Checkpoints rely on their order."""
        num_filled = min(self.num_added, self.shape.capacity)
        priorities = self._priorities[np.arange(num_filled if self.shape.prioritized else 0)]
        header = (np.array(self.num_added), np.array(self._max_priority), self._pending_ids, priorities)
        return (*header, *(array[:num_filled] for array in self._slot_arrays())), self.shape

    @classmethod
    def tree_unflatten(cls, shape: ReplayShape, leaves: tuple[Array, ...]) -> Self:
        """Rebuild a buffer from what `tree_flatten` returned."""
        num_added, max_priority, pending_ids, priorities, *saved_arrays = leaves
        buffer = cls(shape)
        buffer.num_added = int(num_added)
        buffer._max_priority = float(max_priority)
        buffer._pending_ids = np.array(pending_ids)
        buffer._priorities.set(np.arange(len(priorities)), priorities)
        for array, saved in zip(buffer._slot_arrays(), saved_arrays, strict=True):
            array[: len(saved)] = saved
        return buffer

    def _slot_arrays(self) -> list[Array]:
        return [self._frame, self._raw_action, self._reward, self._terminated, self._previous_id, self._next_id]

    def _find_predecessors(self, rollout: Rollout, step_ids: Array) -> Array:
        """Return the `[T, N]` ids of the frame before each step in its episode, and update the pending frames."""
        pending_after_step = np.where(rollout.terminated | rollout.truncated, _NO_FRAME, step_ids)
        if rollout.envs is None and rollout.anew is None and rollout.valid is None:
            # The usual case, kept short because SAC gets here at every step.
            predecessors = np.concatenate([self._pending_ids[None], pending_after_step[:-1]])
            self._pending_ids = pending_after_step[-1]
            return predecessors

        predecessors = np.empty_like(step_ids)
        for columns, env_indices in rollout.column_groups():
            # The episode of a slow actor process may have been overwritten in the meantime.
            is_lost = self._pending_ids[env_indices] < self.num_added - self.shape.capacity
            if rollout.anew is not None:
                is_lost |= rollout.anew[columns]
            pending_at_start = np.where(is_lost, _NO_FRAME, self._pending_ids[env_indices])

            pending = np.concatenate([pending_at_start[None], pending_after_step[:, columns]])
            if rollout.valid is not None:  # An invalid row leaves pending whatever was pending before it.
                row_numbers = np.arange(1, len(pending))[:, None]
                latest_valid = np.maximum.accumulate(np.where(rollout.valid[:, columns], row_numbers, 0))
                pending[1:] = np.take_along_axis(pending, latest_valid, axis=0)
            predecessors[:, columns] = pending[:-1]
            self._pending_ids[env_indices] = pending[-1]
        return predecessors

    def _oldest_id(self) -> int:
        """Return the id of the oldest frame that may be sampled."""
        return max(0, self.num_added - self.shape.size)

    def _is_complete(self, slots: Array) -> Array:
        return np.asarray((self._next_id[slots] != _NO_FRAME) | self._terminated[slots])

    def _stack_frames(self, slots: Array) -> Array:
        """Return the network inputs that end in these frames. Before an episode's start, its first frame repeats."""
        if self.shape.inputs.num_frames == 1:
            return self._frame.take(slots, axis=0)

        oldest_stored_id = max(0, self.num_added - self.shape.capacity)
        newest_first = [slots]
        for _ in range(self.shape.inputs.num_frames - 1):
            later_slots = newest_first[-1]
            previous_ids = self._previous_id[later_slots]
            is_missing = previous_ids < oldest_stored_id
            newest_first.append(np.where(is_missing, later_slots, previous_ids % self.shape.capacity))
        return self._frame.take(np.stack(newest_first[::-1], axis=1), axis=0).reshape(len(slots), -1)


def replay_shape(
    settings: OffPolicy, network: Network, num_envs: int, total_steps: int, share: float = 1.0
) -> ReplayShape:
    """Return the buffer's shape for a run, or for the `share` of its steps that `num_envs` environments take."""
    # A run adds at most two frames a step: the step's own, and a truncated episode's last.
    size = int(share * min(settings.buffer_size, 2 * total_steps))
    return ReplayShape(
        network.inputs,
        action_size=network.distribution.size,
        num_envs=num_envs,
        size=max(size, 2 * num_envs),
        rollout_length=settings.train_freq,
        prioritized=settings.priority_exponent is not None,
    )


def importance_weights(probabilities: Array, beta: float) -> Array:
    """Return weights that undo the bias of drawing `[minibatches, rows]` by priority. Each minibatch's largest is 1."""
    weights = probabilities**-beta
    return np.asarray(weights / weights.max(axis=-1, keepdims=True))


def _valid_rows(values: Array, valid: Array | None) -> Array:
    """Flatten `[T, N, ...]` to `[steps, ...]`, leaving out the rows that are not valid."""
    if valid is None:
        return values.reshape(-1, *values.shape[2:])
    return np.asarray(values[valid])
