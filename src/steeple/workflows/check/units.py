"""Warnings about observations, rewards and actions in units that the settings do not allow for."""

from collections.abc import Iterator

import numpy as np

from steeple.config.sections.settings import Settings
from steeple.envs.diagnostics.env_checker import EnvCheckReport
from steeple.spaces.actions import ActionCodec

_TINY = 1e-3
_LARGE_OBSERVATION = 20.0
_LARGE_REWARD = 1e4
_WIDE_HALF_RANGE = 1e5
"""Bounds this far from their middle are more often a way of writing "no limit" than the range of useful actions."""


def warn_of_units(settings: Settings, report: EnvCheckReport) -> Iterator[str]:
    """Yield a warning for each of the three whose size in random play needs a setting that is not made."""
    advice = "Networks learn best near 1: set env.normalize: true."
    largest_feature = report.largest_feature
    if not settings.env.normalizes("observations") and _is_far_from_one(largest_feature, _LARGE_OBSERVATION):
        yield f"Observations reach {_describe_size(largest_feature)}. {advice}"
    if not settings.env.normalizes("rewards") and _is_far_from_one(report.largest_reward, _LARGE_REWARD):
        yield f"Rewards reach {_describe_size(report.largest_reward)}. {advice}"

    policy = settings.policy
    if not report.action.continuous or settings.sb3 or policy.action_range:
        return
    half_range = np.max(ActionCodec(report.action.continuous, policy.scale_actions).half_range)
    if half_range >= _WIDE_HALF_RANGE:
        yield (
            f"Actions are spread over a range of {2 * half_range:.3g}. If the bounds only mean that there is no limit, "
            "set policy.action_range to the [low, high] of the useful actions. If not, set it to the bounds."
        )


def _is_far_from_one(size: float, limit: float) -> bool:
    return 0 < size < _TINY or size > limit


def _describe_size(size: float) -> str:
    return f"only {size:.3g}" if size < 1 else f"{size:.3g}"
