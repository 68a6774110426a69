"""Hindsight experience replay (Andrychowicz et al., arXiv:1707.01495): replaying steps with goals that were reached.

When an episode ends, the goal that each of its steps achieved is appended to a ring of goals, in the episode's order.
A sampled step then draws a new goal from its own episode's stretch of that ring. A step of an episode that is still
running keeps its real goal. As in Stable-Baselines3, a new goal changes a step's reward, but not whether it ended the
episode.

A *frame* is one encoded observation, and lives in a *slot* of the buffer (see `replay`).
"""

from typing import Self

import numpy as np

from steeple.agents.algorithm import HindsightSettings
from steeple.agents.buffers.replay import ReplayBuffer, ReplayShape, Transitions
from steeple.agents.protocol import ACHIEVED_GOAL, Context, Rollout
from steeple.spaces.layout import Array


class HindsightBuffer(ReplayBuffer):
    """A replay buffer that also remembers what each step achieved."""

    def __init__(self, shape: ReplayShape) -> None:
        super().__init__(shape)
        self._achieved = np.zeros((shape.capacity, shape.goal_size), np.float32)
        """By slot, the goal that the step achieved."""
        self._places = np.zeros((shape.capacity, 3), np.int64)
        """By slot, the ever-rising places in `_goals` of its episode's first step, of itself, and after the last."""
        self._goals = np.zeros((shape.capacity, shape.goal_size), np.float32)
        self._num_goals = 0

    def add(self, rollout: Rollout) -> None:
        """Store a rollout's steps, and file the goals of the episodes that have ended in it."""
        first_id = self.num_added
        super().add(rollout)

        is_valid = np.ones(rollout.reward.shape, bool) if rollout.valid is None else rollout.valid
        step_ids = np.arange(first_id, first_id + np.count_nonzero(is_valid))
        slots = step_ids % self.shape.capacity
        self._achieved[slots] = rollout.extras[ACHIEVED_GOAL][is_valid]
        self._places[slots] = 0
        for last_id in step_ids[(rollout.terminated | rollout.truncated)[is_valid]].tolist():
            self._file_episode(last_id)

    def relabel(
        self, slots: Array, transitions: Transitions, settings: HindsightSettings, context: Context
    ) -> Transitions:
        """Give most of these one-step transitions, in place, a goal that their episode achieved, and its reward."""
        goals = context.goals
        assert goals
        first, own, end = self._places[slots].T
        has_goals = (end > 0) & (first >= self._num_goals - len(self._goals))
        is_real = context.rng.random(len(slots)) < 1 / (settings.n_sampled_goal + 1)
        rows = np.flatnonzero(has_goals & ~is_real)
        if not len(rows):
            return transitions

        earliest = {"future": own, "episode": first, "final": end - 1}[settings.goal_selection_strategy]
        new_goals = self._goals[context.rng.integers(earliest[rows], end[rows]) % len(self._goals)]
        for observation in (transitions.observation, transitions.next_observation):
            self.shape.inputs.floats(observation)[rows, :, goals.desired] = new_goals[:, None]
        transitions.reward[rows] = context.scale_reward(goals.rewards(self._achieved[slots[rows]], new_goals))
        return transitions

    def tree_flatten(self) -> tuple[tuple[Array, ...], ReplayShape]:
        """Return the filled part of the buffer as the leaves of a JAX tree. Checkpoints rely on their order."""
        leaves, shape = super().tree_flatten()
        return (np.array(self._num_goals), self._goals[: self._num_goals], *leaves), shape

    @classmethod
    def tree_unflatten(cls, shape: ReplayShape, leaves: tuple[Array, ...]) -> Self:
        """Rebuild a buffer from what `tree_flatten` returned."""
        num_goals, goals, *other_leaves = leaves
        buffer = super().tree_unflatten(shape, tuple(other_leaves))
        buffer._num_goals = int(num_goals)
        buffer._goals[: len(goals)] = goals
        return buffer

    def _slot_arrays(self) -> list[Array]:
        return [*super()._slot_arrays(), self._achieved, self._places]

    def _file_episode(self, last_id: int) -> None:
        """Append the goals of the episode that ends in that step, as far as its steps are still in the buffer."""
        capacity = self.shape.capacity
        oldest_id = max(0, self.num_added - capacity)
        newest_first = []
        step_id = last_id
        while step_id >= oldest_id:
            newest_first.append(step_id % capacity)
            step_id = int(self._previous_id[step_id % capacity])

        slots = newest_first[::-1]
        places = np.arange(self._num_goals, self._num_goals + len(slots))
        self._goals[places % len(self._goals)] = self._achieved[slots]
        self._places[slots] = np.column_stack(np.broadcast_arrays(places[0], places, places[-1] + 1))
        self._num_goals += len(slots)
