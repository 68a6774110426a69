"""Running statistics of observations and rewards. They change between rollouts, never within one."""

from typing import Any

import numpy as np

from steeple.agents.protocol import Rollout
from steeple.policy.inputs import CLIP, Normalizer
from steeple.policy.policy import Policy
from steeple.spaces.layout import Array
from steeple.spec.settings import Settings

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


def scaled_reward(reward: Array, spread: float | None) -> Array:
    return reward if spread is None else np.clip(reward / spread, -CLIP, CLIP)


class Scaling:
    """What `env.normalize` asks for. Rewards are divided by the spread of the discounted return, as in SB3."""

    def __init__(self, settings: Settings, policy: Policy) -> None:
        inputs = self._inputs = policy.network.inputs
        self._continuous = np.tile(policy.observations.continuous, inputs.frames)
        self._gamma, self._running = settings.agent.gamma, np.zeros(settings.train.envs)
        self._observations = Moments(len(self._continuous)) if settings.env.normalizes("observations") else None
        self._returns = Moments(1) if settings.env.normalizes("rewards") else None
        # A policy that is fine-tuned brings its statistics, which weigh as much as the steps behind them.
        if self._observations and policy.normalizer:
            mean, variance = (
                policy.normalizer.mean.astype(float),
                policy.normalizer.scale.astype(float) ** -2 - _EPSILON,
            )
            vars(self._observations).update(count=policy.about["steps"], mean=mean, variance=variance.clip(0))
        if self._returns and policy.value_scale != 1:
            vars(self._returns).update(count=policy.about["steps"], variance=np.array([policy.value_scale**2]))
        self._refresh()

    def add(self, rollout: Rollout) -> None:
        if self._observations:
            self._observations.add(self._inputs.vectors(rollout.observation.reshape(rollout.reward.size, -1)))
        if self._returns:
            returns, decay = np.empty(rollout.reward.shape), self._gamma * ~(rollout.terminated | rollout.truncated)
            for columns, envs in rollout.strands():
                running = self._running[envs] if rollout.anew is None else self._running[envs] * ~rollout.anew[columns]
                for t, reward in enumerate(rollout.reward[:, columns]):
                    returns[t, columns] = running = running + reward
                    running = running * decay[t, columns]
                self._running[envs] = running
            self._returns.add(returns.reshape(-1, 1))
        self._refresh()

    def normalize(self, rows: Array) -> Array:
        return self.normalizer(rows) if self.normalizer else rows

    def scale_reward(self, reward: Array) -> Array:
        return scaled_reward(reward, self.reward_spread if self._returns else None)

    def state(self) -> list[Any]:
        return [self._running, *(moments and vars(moments) for moments in (self._observations, self._returns))]

    def restore(self, saved: list[Any]) -> None:
        self._running = saved[0].copy()
        for moments, values in zip((self._observations, self._returns), saved[1:], strict=True):
            if moments:
                vars(moments).update(values)
        self._refresh()

    def _refresh(self) -> None:
        self.normalizer: Normalizer | None = None
        if moments := self._observations:
            mean = np.where(self._continuous, moments.mean, 0).astype(np.float32)
            scale = np.where(self._continuous, 1 / np.sqrt(moments.variance + _EPSILON), 1).astype(np.float32)
            self.normalizer = Normalizer(self._inputs, mean, scale)
        # Returns that have not varied yet say nothing about their scale.
        variance = float(self._returns.variance[0]) if self._returns else 0.0
        self.reward_spread = variance**0.5 if variance > _EPSILON**2 else 1.0
