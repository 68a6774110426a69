"""Taking a constant out of the rewards that are learnt from, for the setting `env.reward_offset`.

A constant that dwarfs the differences between rewards drowns them in the critic's errors. Merely subtracting it would
change what it is worth to end an episode. So an episode that terminates early also loses the constant for each step by
which it falls short of the longest episode. All returns then move by the same amount, and keep their order.
"""

from typing import Any

import numpy as np

from steeple.agents import Rollout


class RewardOffset:
    """Follows the lengths of a batch's episodes from rollout to rollout, and takes `offset` out of their rewards."""

    def __init__(self, offset: float, num_envs: int) -> None:
        self._offset = offset
        self._lengths = np.zeros(num_envs, int)
        """The steps so far in each environment's episode."""
        self._longest = 0

    def subtract_from(self, rollout: Rollout) -> None:
        """Change the rewards of the next rollout in place."""
        is_valid = np.ones(rollout.reward.shape, bool) if rollout.valid is None else rollout.valid
        if rollout.anew is not None:
            self._lengths[rollout.anew] = 0

        for t, reward in enumerate(rollout.reward):
            self._lengths += is_valid[t]
            self._longest = max(self._longest, int(self._lengths.max()))
            missed_steps = rollout.terminated[t] * (self._longest - self._lengths)
            reward -= self._offset * (is_valid[t] + missed_steps)
            self._lengths[rollout.terminated[t] | rollout.truncated[t]] = 0

    def state(self) -> list[Any]:
        """Return the lengths, for a checkpoint."""
        return [self._lengths, self._longest]

    def restore(self, state: list[Any]) -> None:
        """Go on from a `state`."""
        lengths, self._longest = state
        self._lengths = lengths.copy()
