"""Finding a constant in an environment's rewards, such as a fixed cost, that dwarfs what the actions earn."""

import math

import numpy as np

from steeple.envs.profile.play import Recording

_MIN_STEPS = 30
_MIN_DEVIATIONS = 5
"""The mean reward counts as an offset if it lies this many standard deviations from zero."""


def find_reward_offset(play: Recording) -> float:
    """Return the mean reward of random play if it is such a constant, and otherwise 0.

    Where episodes differ in length, the constant pays for lasting or for finishing, and is the point of the task.
    """
    if len(play) < _MIN_STEPS or len(np.unique(play.lengths)) > 1 or not np.ptp(play.rewards):
        return 0.0
    mean = float(play.rewards.mean())
    deviation = float(play.rewards.std())
    if abs(mean) < _MIN_DEVIATIONS * deviation:
        return 0.0
    return round(mean, 1 - math.floor(math.log10(deviation)))
