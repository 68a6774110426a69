"""Letting metrics steer a training: as weighted parts of the reward, or as the costs of constraints.

A *metric* makes one number of an episode's `info`, such as the sum of its `energy`. Learning needs to know which steps
were to blame, so each step is given a *share*: what it adds to that number, or a linear estimate of that.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from steeple.agents import Rollout
from steeple.agents.protocol import COST, EXCESS
from steeple.config.sections.settings import Settings
from steeple.envs.metrics import InfoMetric
from steeple.spaces.layout import Array
from steeple.training.episodes.results import EPISODE_CAP

_EPISODES_IN_TYPICAL = 30


class ShareMeter:
    """Follows one metric through the episodes of a batch, and divides it among their steps."""

    def __init__(self, metric: InfoMetric, num_envs: int) -> None:
        self._reduction = metric.per_episode
        self._so_far = np.zeros(num_envs)
        """For each environment, the metric of its episode so far. For a mean, this is the sum."""
        self._counts = np.zeros(num_envs)
        """How many of that episode's steps have had a value."""
        self._typical = np.full(2, np.nan)
        """The mean of the metric and of that count, over the latest episodes."""

    def measure(self, values: Array, has_ended: Array) -> tuple[Array, Array]:
        """Take in `[T, N]` values, which are NaN for a step without any.

        Returns each step's share, and the metric of each episode at its last step, with NaN elsewhere.
        """
        has_value = ~np.isnan(values)
        if np.isnan(self._typical[0]) and has_value.any():
            self._typical[:] = values[has_value].mean(), len(values)
        typical_value, typical_count = self._typical

        shares = np.zeros(values.shape)
        totals = np.full(values.shape, np.nan)
        counts = np.zeros(values.shape)
        for t, value in enumerate(values):
            before = self._so_far
            if self._reduction in ("max", "last"):  # The first share is then the same whatever the metric's origin.
                before = np.where(self._counts > 0, before, typical_value)
            after = np.where(has_value[t], self._reduce(value), before)
            shares[t] = np.nan_to_num(after - before)
            counts[t] = self._counts + has_value[t]
            totals[t] = np.where(has_ended[t] & (counts[t] > 0), after, np.nan)
            self._so_far = np.where(has_ended[t] | (counts[t] == 0), 0, after)
            self._counts = np.where(has_ended[t], 0, counts[t])

        if self._reduction == "mean":
            shares = np.nan_to_num((values - typical_value) / typical_count)
            totals /= np.maximum(counts, 1)
        is_known = ~np.isnan(totals)
        if is_known.any():
            latest = np.array([totals[is_known].mean(), counts[is_known].mean()])
            self._typical += min(1.0, is_known.sum() / _EPISODES_IN_TYPICAL) * (latest - self._typical)
        return shares, totals

    def forget(self, is_abandoned: Array) -> None:
        """Drop the episodes that these environments have given up."""
        self._so_far = np.where(is_abandoned, 0, self._so_far)
        self._counts = np.where(is_abandoned, 0, self._counts)

    def state(self) -> list[Array]:
        """Return all that later shares depend on, for a checkpoint."""
        return [self._so_far, self._counts, self._typical]

    def restore(self, state: Sequence[Array]) -> None:
        """Go on from a `state`."""
        self._so_far, self._counts, self._typical = (array.copy() for array in state)

    def _reduce(self, value: Array) -> Array:
        """Return each episode's metric with one more value."""
        match self._reduction:
            case "max":
                return np.where(self._counts > 0, np.maximum(self._so_far, value), value)
            case "any":
                return np.asarray(np.maximum(self._so_far, value != 0))
            case "last":
                return value
        return np.asarray(self._so_far + value)


class MetricSteering:
    """Writes what a run's `steering_metrics` say into its rollouts."""

    def __init__(self, settings: Settings, num_envs: int) -> None:
        self._meters = {metric.name: ShareMeter(metric, num_envs) for metric in settings.steering_metrics}
        self._weights = settings.reward_weights
        self._constraints = settings.constraints
        self._lengths = np.zeros(num_envs, int)

    def apply(self, rollout: Rollout, values: Array) -> Rollout:
        """Return the rollout with its weighted rewards, and with the costs and excesses of its constraints.

        `values` is `[T, N, metrics]`: what each step's `info` has of each metric, or NaN.
        """
        if rollout.valid is not None:
            values = np.where(rollout.valid[..., None], values, np.nan)
        has_ended = self._find_endings(rollout)
        shares = {}
        totals = {}
        for index, (name, meter) in enumerate(self._meters.items()):
            if rollout.anew is not None:
                meter.forget(rollout.anew)
            shares[name], totals[name] = meter.measure(values[..., index], has_ended)

        if self._weights:
            parts = [weight * shares.get(name, rollout.reward) for name, weight in self._weights.items()]
            rollout = replace(rollout, reward=np.sum(parts, axis=0))
        if not self._constraints:
            return rollout
        costs = [-bound.sign * shares[name] for name, bound in self._constraints.items()]
        excesses = [bound.sign * (bound.limit - totals[name]) for name, bound in self._constraints.items()]
        return replace(rollout, extras={**rollout.extras, COST: np.dstack(costs), EXCESS: np.dstack(excesses)})

    def state(self) -> list[Any]:
        """Return all that later rollouts depend on, for a checkpoint."""
        return [self._lengths, [meter.state() for meter in self._meters.values()]]

    def restore(self, state: list[Any]) -> None:
        """Go on from a `state`."""
        lengths, meter_states = state
        self._lengths = lengths.copy()
        for meter, meter_state in zip(self._meters.values(), meter_states, strict=True):
            meter.restore(meter_state)

    def _find_endings(self, rollout: Rollout) -> Array:
        """Return where episodes end. One that never does is measured in stretches as long as a scored one."""
        has_ended: Array = rollout.terminated | rollout.truncated
        self._lengths = np.where(has_ended.any(axis=0), 0, self._lengths + len(has_ended))
        has_ended[-1] |= self._lengths >= EPISODE_CAP
        self._lengths[has_ended[-1]] = 0
        return has_ended
