"""Running statistics of observations and rewards, for the setting `env.normalize`.

The statistics change between rollouts and never within one. An *input row* is all that the network sees for one
decision: the latest frames, and the memory if there is one.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from steeple.agents import Context, Rollout
from steeple.config.sections.settings import Settings
from steeple.envs.goals import goal_features
from steeple.policy.inputs import NORMALIZED_CLIP, InputLayout, Normalizer
from steeple.policy.policy import Policy
from steeple.spaces.layout import Array
from steeple.training.spreads import feature_scales, reward_spread, variances_behind


@dataclass
class RunningMoments:
    """The mean and variance of all rows so far, by Chan, Golub and LeVeque's pairwise update. Checkpoints store it."""

    count: int
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, size: int) -> Self:
        """Return the moments of no rows of `size` numbers, which leave values as they are."""
        return cls(0, np.zeros(size), np.ones(size))

    def add(self, rows: Array) -> None:
        """Include a `[rows, size]` array, which may have no rows."""
        if not len(rows):
            return
        self.count += len(rows)
        new_share = len(rows) / self.count
        mean_shift = rows.mean(axis=0, dtype=np.float64) - self.mean

        variance_within = (1 - new_share) * self.variance + new_share * rows.var(axis=0, dtype=np.float64)
        variance_between = new_share * (1 - new_share) * mean_shift**2
        self.mean = self.mean + new_share * mean_shift
        self.variance = variance_within + variance_between

    def pooled(self, groups: Array) -> Self:
        """Return the moments in which the features of each column of `groups` count as one."""
        mean = self.mean.copy()
        variance = self.variance.copy()
        mean[groups] = self.mean[groups].mean(axis=0)
        variance[groups] = self.variance[groups].mean(axis=0) + self.mean[groups].var(axis=0)
        return type(self)(self.count, mean, variance)


def scale_rewards(reward: Array, spread: float | None) -> Array:
    """Return rewards divided by `spread` and clipped, or unchanged if `spread` is None."""
    if spread is None:
        return reward
    return np.clip(reward / spread, -NORMALIZED_CLIP, NORMALIZED_CLIP)


class RunningNormalization:
    """A run's statistics for normalising. Rewards are divided by the spread of the discounted return, as in SB3.

    If `policy` is being fine-tuned, its own statistics are the start, and weigh as much as the steps behind them.
    """

    normalizer: Normalizer | None
    """The newest statistics of observations, for the next rollout. None if observations are not normalised."""
    reward_spread: float
    """What rewards are divided by. It is 1 if they are not normalised."""

    def __init__(self, settings: Settings, policy: Policy) -> None:
        self._algorithm = settings.agent
        self._layout = policy.network.inputs
        self._is_continuous = np.tile(policy.observations.continuous, self._layout.num_frames)
        """Which features come from a Box. Only those are normalised."""
        self._goal_features = None
        """With hindsight replay, `[2, features]`: where the achieved and the desired goals are, in all frames."""
        if settings.agent.hindsight:
            frame_starts = self._layout.vector_size * np.arange(self._layout.num_frames)
            self._goal_features = np.hstack([goal_features(policy.observations) + start for start in frame_starts])
        self._discounted_returns = np.zeros(settings.train.envs)
        """For each environment, the discounted sum of its episode's rewards so far."""

        self._observation_moments: RunningMoments | None = None
        if settings.env.normalizes("observations"):
            self._observation_moments = _initial_observation_moments(policy, len(self._is_continuous))
        self._return_moments = _initial_return_moments(policy) if settings.env.normalizes("rewards") else None
        self._mean_reward = 0.0
        self._refresh()

    def prepare_update(self, rollout: Rollout, policy: Policy, context: Context) -> Rollout:
        """Count the rollout that `policy` has collected, and return it as it is to be learnt from.

        An on-policy update must see the observations as the policy did when it acted, or PPO's first ratio would not
        be 1. So the algorithm is asked whether it can learn from this rollout under the new statistics. If not,
        `normalize` keeps the old ones for this update, and the new `normalizer` is only for the next rollout.
        """
        moments = self._observation_moments
        is_first = moments is not None and moments.count < rollout.reward.size
        self.add(rollout)
        if self.normalizer is None or not self._is_continuous.any():
            return rollout

        renormalized = self._algorithm.renormalize_rollout(rollout, policy, self.normalizer, context, is_first=is_first)
        if renormalized is not None:
            return renormalized
        self._update_normalizer = policy.normalizer
        return rollout

    def add(self, rollout: Rollout) -> None:
        """Include a rollout's valid steps in the statistics."""
        valid_rows = slice(None) if rollout.valid is None else rollout.valid.ravel()
        if self._observation_moments:
            rows = rollout.observation.reshape(rollout.reward.size, -1)
            self._observation_moments.add(self._layout.vectors(rows)[valid_rows])
        if self._return_moments:
            self._return_moments.add(self._accumulate_returns(rollout).reshape(-1, 1)[valid_rows])
            rewards = rollout.reward.ravel()[valid_rows]
            if len(rewards):
                surplus = float(rewards.sum()) - len(rewards) * self._mean_reward
                self._mean_reward += surplus / self._return_moments.count
        self._refresh()

    def normalize(self, rows: Array) -> Array:
        """Return input rows as the present update is to see them."""
        return self._update_normalizer(rows) if self._update_normalizer else rows

    def scale_reward(self, reward: Array) -> Array:
        """Return rewards as the present update is to see them."""
        return scale_rewards(reward, self.reward_spread if self._return_moments else None)

    def state(self) -> list[Any]:
        """Return the statistics, for a checkpoint."""
        observations = vars(self._observation_moments) if self._observation_moments else None
        returns = vars(self._return_moments) if self._return_moments else None
        return [self._discounted_returns, observations, returns, self._mean_reward]

    def restore(self, state: list[Any]) -> None:
        """Go on from a `state`."""
        discounted_returns, observations, returns, *mean_reward = state
        self._mean_reward = mean_reward[0] if mean_reward else 0.0  # Checkpoint format 1 has none.
        self._discounted_returns = discounted_returns.copy()
        if self._observation_moments:
            self._observation_moments = RunningMoments(**observations)
        if self._return_moments:
            self._return_moments = RunningMoments(**returns)
        self._refresh()

    def _accumulate_returns(self, rollout: Rollout) -> Array:
        """Return `[T, N]`: at each step, the discounted sum of its episode's rewards up to there."""
        decay = self._algorithm.gamma * ~(rollout.terminated | rollout.truncated)
        if rollout.valid is not None:
            decay = np.where(rollout.valid, decay, 1)

        returns = np.empty(rollout.reward.shape)
        for columns, env_indices in rollout.column_groups():
            running = self._discounted_returns[env_indices]
            if rollout.anew is not None:
                running = running * ~rollout.anew[columns]
            for t, reward in enumerate(rollout.reward[:, columns]):
                running = running + reward
                returns[t, columns] = running
                running = running * decay[t, columns]
            self._discounted_returns[env_indices] = running
        return returns

    def _refresh(self) -> None:
        """Work `normalizer` and `reward_spread` out from the moments."""
        moments = self._observation_moments
        if moments and self._goal_features is not None:
            # An achieved goal is replayed as a desired one, which must fit its scale even if the real ones never vary.
            moments = moments.pooled(self._goal_features)
        self.normalizer = _normalizer(moments, self._layout, self._is_continuous) if moments else None
        self._update_normalizer = self.normalizer

        self.reward_spread = 1.0
        if self._return_moments:
            self.reward_spread = reward_spread(float(self._return_moments.variance[0]), self._mean_reward)


def normalizer_of(moments: RunningMoments, policy: Policy) -> Normalizer:
    """Return the normaliser of a policy whose vectors have had these moments."""
    layout = policy.network.inputs
    return _normalizer(moments, layout, np.tile(policy.observations.continuous, layout.num_frames))


def _normalizer(moments: RunningMoments, layout: InputLayout, is_continuous: Array) -> Normalizer:
    mean = np.where(is_continuous, moments.mean, 0).astype(np.float32)
    scale = np.where(is_continuous, feature_scales(moments.mean, moments.variance), 1)
    return Normalizer(layout, mean, scale.astype(np.float32))


def _initial_observation_moments(policy: Policy, size: int) -> RunningMoments:
    if policy.normalizer is None:
        return RunningMoments.empty(size)
    variance = variances_behind(policy.normalizer.scale)
    return RunningMoments(policy.about["steps"], policy.normalizer.mean.astype(float), variance)


def _initial_return_moments(policy: Policy) -> RunningMoments:
    if policy.value_scale == 1:
        return RunningMoments.empty(1)
    return RunningMoments(policy.about["steps"], np.zeros(1), np.array([policy.value_scale**2]))
