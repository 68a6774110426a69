"""The points of a run's training log, and the statistics of the experience that is collected between two points.

A run may have *explorers*, processes that step its environments and send their rollouts to the learner.
"""

import math
import statistics
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from steeple.agents.protocol import Rollout
from steeple.policy.policy import Policy
from steeple.spaces.layout import Array

_SAMPLE_STEPS = 512
"""Statistics of observations and actions rest on about this many recent steps."""
_SAMPLE_BYTES = 2**19
_MIN_SAMPLE_STEPS = 8
_COUNTERS = ("steps", "terminated", "truncated", "returns")


@dataclass(frozen=True)
class LogPoint:
    """One point of the training log. Its field names are stored in checkpoints, run records and the database."""

    step: int
    gradient_updates: int
    seconds: float
    """The time since the run began."""
    metrics: dict[str, float]
    """The latest update's metrics, and those of the experience since the point before."""


class ExperienceStatistics:
    """Gathers what the next log point says about the experience.

    Off-policy rollouts may be one step long, so `add` only counts. The arithmetic waits until a point is due.
    """

    def __init__(self) -> None:
        self._counters: dict[str, float] = dict.fromkeys(_COUNTERS, 0)
        self._callback_metrics: dict[str, float] = {}
        self._traffic_at_last_point: dict[str, float] = {}
        self._recent_rollouts: deque[Rollout] = deque(maxlen=_SAMPLE_STEPS)

    def add(self, rollout: Rollout, episode_returns: list[float], callback_metrics: dict[str, float] | None) -> None:
        """Count a rollout, with the returns of the episodes that ended in it and any metrics from its explorers."""
        if callback_metrics:
            self.add_callback_metrics(callback_metrics)

        num_truncated = len(rollout.final_observation)
        counters = self._counters
        counters["steps"] += rollout.reward.size if rollout.valid is None else int(rollout.valid.sum())
        counters["terminated"] += len(episode_returns) - num_truncated
        counters["truncated"] += num_truncated
        counters["returns"] += sum(episode_returns)

        self._recent_rollouts.append(rollout)
        while len(self._recent_rollouts) > max(1, _SAMPLE_STEPS // rollout.reward.size):
            self._recent_rollouts.popleft()

    def add_callback_metrics(self, metrics: dict[str, float]) -> None:
        """Keep metrics that the user's callback has added. A later value replaces an earlier one of the same name."""
        self._callback_metrics |= metrics

    def take_metrics(self, policy: Policy) -> dict[str, float]:
        """Return the statistics of the experience since the last call, and the size of the policy's weights."""
        counters = self._counters
        self._counters = dict.fromkeys(_COUNTERS, 0)

        num_steps = max(counters["steps"], 1)
        metrics = {f"{ending}_fraction": counters[ending] / num_steps for ending in ("terminated", "truncated")}
        num_episodes = counters["terminated"] + counters["truncated"]
        if num_episodes:
            metrics["episode_return"] = counters["returns"] / num_episodes
        metrics["parameter_norm"] = sum(float(np.vdot(array, array)) for array in policy.weights.values()) ** 0.5
        return metrics | self._sample_metrics(policy)

    def take_callback_metrics(self) -> dict[str, float]:
        """Return what the user's callback has added since the last call."""
        metrics = self._callback_metrics
        self._callback_metrics = {}
        return metrics

    def take_traffic_metrics(self, traffic: dict[str, float]) -> dict[str, float]:
        """Return two means since the last call, given the explorers' totals since the run began.

        `policy_lag` is the updates between acting and learning, and `queue_depth` the rollouts that await an update.
        """
        if not traffic:
            return {}
        recent = {name: total - self._traffic_at_last_point.get(name, 0) for name, total in traffic.items()}
        self._traffic_at_last_point = traffic
        return {"policy_lag": recent["lag"] / recent["parts"], "queue_depth": recent["queued"] / recent["batches"]}

    def state(self) -> list[Any]:
        """Return what has been counted since the last point, for a checkpoint."""
        return [self._counters, self._callback_metrics, self._traffic_at_last_point]

    def restore(self, state: list[Any]) -> None:
        """Go on from a `state`."""
        self._counters, self._callback_metrics, self._traffic_at_last_point = state

    def _sample_metrics(self, policy: Policy) -> dict[str, float]:
        """Return statistics of the observations and actions in a sample of recent steps."""
        rollouts = self._recent_rollouts
        time_stride = 1 + rollouts[0].reward.size // (_SAMPLE_STEPS + 1)
        rows = np.concatenate([_valid_steps(rollout, rollout.observation, time_stride) for rollout in rollouts])
        if not len(rows):
            return {}

        affordable_rows = max(_SAMPLE_BYTES // rows[0].nbytes, _MIN_SAMPLE_STEPS)
        split = policy.network.inputs.split(rows[:: math.ceil(len(rows) / affordable_rows)])
        parts = [part for part in (split.vector, *split.images) if part.size]
        metrics = {
            "observation_mean": statistics.fmean(float(part.mean(dtype=float)) for part in parts),
            "observation_std": statistics.fmean(float(part.std(axis=0, dtype=float).mean()) for part in parts),
            "observation_max": max(float(np.abs(part).max()) for part in parts),
        }

        if policy.actions.leaf.continuous:
            raw_actions = np.concatenate([_valid_steps(rollout, rollout.choice, time_stride) for rollout in rollouts])
            is_squashed = policy.network.critic == "action"  # As in SAC, TD3 and DDPG.
            metrics["action_saturation"] = policy.actions.saturation(raw_actions, is_squashed=is_squashed)
        return metrics


def _valid_steps(rollout: Rollout, values: Array, time_stride: int) -> Array:
    """Return one of a rollout's `[T, N, size]` arrays as `[steps, size]`, for every `time_stride`th time step."""
    if rollout.valid is None:
        return values[::time_stride].reshape(-1, values.shape[2])
    valid_values: Array = values[::time_stride][rollout.valid[::time_stride]]
    return valid_values
