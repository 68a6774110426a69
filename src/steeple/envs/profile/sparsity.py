"""Judging from random play whether an environment's rewards give any feedback on progress.

What counts is whether episodes differ in their returns. A constant reward is therefore feedback if the lengths vary, as
when a pole falls sooner or later. An *action cost*, which is a reward that only punishes the size of the action, is no
feedback: all that it teaches is to do nothing.
"""

import numpy as np

from steeple.envs.profile.play import Recording
from steeple.spaces.layout import Array

_MIN_STEPS = 300
_MIN_EPISODES = 4
"""With fewer episodes than this, single rewards are compared and not returns."""
_MIN_STEPS_WITHOUT_EPISODES = 1000
_RARE_SHARE_OF_EPISODES = 0.3
_RARE_SHARE_OF_STEPS = 0.01
_ROUNDING = 1e-3
"""Rewards are equal if they differ by less than this share of their standard deviation."""


def reward_ever_varied(play: Recording) -> bool:
    """Return whether any two rewards or any two returns differed."""
    return len(np.unique(play.rewards)) > 1 or len(np.unique(play.episode_sums(play.rewards))) > 1


def is_reward_sparse(play: Recording, box: Array | None) -> bool:
    """Return whether nearly all random play earned the same. `box` has the bounds that `Box` actions were drawn in."""
    has_episodes = len(play.lengths) >= _MIN_EPISODES
    if len(play) < (_MIN_STEPS if has_episodes else _MIN_STEPS_WITHOUT_EPISODES):
        return False

    rewards = play.rewards
    if box is not None:
        low, high = box
        for idle_action in ((low + high) / 2, np.clip(0, low, high)):
            rewards = _without_action_cost(rewards, play.actions[:, -len(low) :] - idle_action)

    outcomes = play.episode_sums(rewards) if has_episodes else rewards
    num_unusual = _count_unusual(outcomes, tolerance=_ROUNDING * rewards.std())
    return num_unusual <= _RARE_SHARE_OF_STEPS * len(play) and num_unusual <= _RARE_SHARE_OF_EPISODES * len(outcomes)


def _count_unusual(values: Array, tolerance: float) -> int:
    """Return how many values differ from the most common one."""
    ordered = np.sort(values)
    num_equal = np.searchsorted(ordered, ordered + tolerance, side="right") - np.arange(len(ordered))
    return int(len(values) - num_equal.max())


def _without_action_cost(rewards: Array, efforts: Array) -> Array:
    """Return the rewards that doing nothing would have earned, if an action cost explains nearly all their variation.

    Otherwise the rewards are returned as they are. `efforts` is `[steps, elements]`: each action less the idle one.
    """
    lowest, highest = np.quantile(rewards, [_RARE_SHARE_OF_STEPS, 1 - _RARE_SHARE_OF_STEPS])
    if lowest == highest:
        return rewards
    is_ordinary = (lowest <= rewards) & (rewards <= highest)  # A rare prize would distort the fit.
    tolerance = _ROUNDING * rewards[is_ordinary].std()

    lengths = np.linalg.norm(efforts, axis=1)
    sizes = np.column_stack([np.abs(efforts), efforts**2, lengths])
    terms = np.column_stack([np.ones(len(rewards)), sizes / np.where(sizes.any(axis=0), sizes.max(axis=0), 1)])
    weights = np.linalg.lstsq(terms[is_ordinary], rewards[is_ordinary] - highest)[0]
    fitted = terms @ weights + highest
    idle_reward = weights[0] + highest

    surprises = rewards - fitted
    is_explained = np.abs(surprises) <= tolerance
    if not is_explained[is_ordinary].all() or fitted.max() > idle_reward + tolerance:
        return rewards
    return np.where(is_explained, 0.0, surprises) + (idle_reward if abs(idle_reward) > tolerance else 0.0)
