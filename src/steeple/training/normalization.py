"""Running statistics of observations and rewards. They change between rollouts, never within one."""

import numpy as np

from steeple.policy.inputs import CLIP, Normalizer
from steeple.spaces.layout import Array

_EPSILON = 1e-8


class Moments:
    """The mean and variance of all rows so far (Chan, Golub and LeVeque's pairwise update)."""

    def __init__(self, size: int) -> None:
        self.count, self.mean, self.variance = 0, np.zeros(size), np.ones(size)

    def add(self, rows: Array) -> None:
        self.count += len(rows)
        share, shift = len(rows) / self.count, rows.mean(axis=0, dtype=np.float64) - self.mean
        within = (1 - share) * self.variance + share * rows.var(axis=0, dtype=np.float64)
        self.mean, self.variance = self.mean + share * shift, within + share * (1 - share) * shift**2

    def normalizer(self, where: Array) -> Normalizer:
        """Standardises the columns marked in `where`, and leaves the others alone."""
        scale = np.where(where, 1 / np.sqrt(self.variance + _EPSILON), 1)
        return Normalizer(np.where(where, self.mean, 0).astype(np.float32), scale.astype(np.float32))


class RewardScaler:
    """Divides rewards by the spread of the discounted return so far, as SB3's `VecNormalize` does."""

    def __init__(self, envs: int, gamma: float) -> None:
        self._gamma, self._running, self._moments = gamma, np.zeros(envs), Moments(1)

    @property
    def spread(self) -> float:
        # Returns that have not varied yet say nothing about their scale.
        variance = float(self._moments.variance[0])
        return variance**0.5 if variance > _EPSILON**2 else 1.0

    def __call__(self, reward: Array, ended: Array) -> Array:
        """Take in one `[T, N]` rollout and return its scaled rewards."""
        returns, decay = np.empty(reward.shape), self._gamma * ~ended
        for t in range(len(reward)):
            returns[t] = self._running + reward[t]
            self._running = returns[t] * decay[t]
        self._moments.add(returns.reshape(-1, 1))
        return np.clip(reward / self.spread, -CLIP, CLIP)
