"""`Demonstrations`: steps that show how to act, checked against an environment's spaces.

A *frame* is one observation, encoded for the network with its action mask. An *input row* is the latest frames and the
memory, which is all that a decision depends on.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from steeple.agents import Rollout
from steeple.envs.batch import EnvBatch
from steeple.errors import InputError
from steeple.policy.policy import Policy
from steeple.spaces.layout import Array, SpaceLeaf
from steeple.spaces.masks import parse_action_masks
from steeple.spaces.observations import SpaceMismatch

MISFIT = "demonstrations_do_not_fit"
"""The kind of every error about a recorded step."""
_MAX_BYTES = 2**31

StepRefusal = Callable[[int, str], InputError]
"""Makes the error for a step, given its number from 0 and a clause on what is wrong. The error names its place."""


class Demonstrations(NamedTuple):
    """Consecutive steps of one or more episodes. Each array has a row for every step."""

    frames: Array
    actions: Array
    """The actions as the environment takes them, flat."""
    is_first: Array
    """Whether each step begins an episode."""

    def to_rollout(self, policy: Policy) -> Rollout:
        """Return the steps as a rollout of one column for this policy, with empty memories and no rewards."""
        layout = policy.network.inputs
        steps = np.arange(len(self.frames))
        episode_starts = np.maximum.accumulate(np.where(self.is_first, steps, 0))
        rows = layout.initial_rows(self.frames[episode_starts])
        for age in reversed(range(layout.num_frames)):
            rows = layout.push_frame(rows, self.frames[np.maximum(steps - age, episode_starts)])

        raw_actions, _ = policy.actions.encode(self.actions)
        is_last = np.append(self.is_first[1:], True)[:, None]
        zeros = np.zeros(is_last.shape, np.float32)
        return Rollout(
            observation=rows[:, None],
            choice=raw_actions[:, None].astype(np.float32),
            log_prob=zeros,
            reward=zeros,
            terminated=is_last,
            truncated=np.zeros_like(is_last),
            final_observation=rows[:0],
            next_observation=rows[-1:],
        )


def max_steps(envs: EnvBatch) -> int:
    """Return how many steps' observations may be held in memory."""
    return int(_MAX_BYTES // envs.raw_observations[0].nbytes)


def require_room(envs: EnvBatch, num_steps: int) -> None:
    """Refuse demonstrations whose observations would take too much memory."""
    limit = max_steps(envs)
    if num_steps > limit:
        raise InputError(
            f"train.demonstrations has {num_steps:,} steps, and the limit for these observations is {limit:,}.",
            kind="too_many_demonstrations",
            advice="Give a part of them.",
        )


def check_recorded_steps(
    envs: EnvBatch, raw: Array, masks: Array | None, actions: Array, is_first: Array, *, refuse: StepRefusal
) -> Demonstrations:
    """Return recorded steps as demonstrations, or raise the error for the first that does not fit the spaces.

    `raw` has the observations as flat rows. Without `masks`, every action counts as legal.
    """
    space = envs.action_leaf
    try:
        legal = None
        if envs.mask_size:
            flags = np.ones((len(raw), envs.mask_size)) if masks is None else masks
            is_malformed = ~np.isin(flags, (0, 1)).all(axis=1)
            if is_malformed.any():
                raise SpaceMismatch("the action mask has other values than 0 and 1", int(is_malformed.argmax()))
            legal = parse_action_masks(flags, space, len(raw))
        frames = envs.observations.encode(raw, legal)
        _check_actions(space, actions, legal)
    except SpaceMismatch as error:
        raise refuse(error.row or 0, str(error)) from None
    return Demonstrations(frames, actions, is_first)


def _check_actions(space: SpaceLeaf, actions: Array, legal: Array | None) -> None:
    """Raise `SpaceMismatch` for the first flat action that is outside the space, or that its mask forbids."""
    edges = np.cumsum([leaf.size for leaf in space.leaves])[:-1]
    for leaf, values in zip(space.leaves, np.split(actions, edges, axis=1), strict=True):
        low, high = leaf.bounds()
        is_whole = np.dtype(leaf.dtype).kind != "f"
        with np.errstate(all="ignore"):  # Round as the bounds were, so that 0.1 is within a float32 bound of 0.1.
            rounded = np.rint(values) if is_whole else values.astype(leaf.dtype)
        fits = np.isfinite(rounded) & (low <= rounded) & (rounded <= high) & ((rounded == values) | (not is_whole))
        if not fits.all():
            row, element = np.argwhere(~fits)[0].tolist()
            name = f"{leaf.action_name} element {element}" if leaf.size > 1 else leaf.action_name
            wanted = f"{'a whole' if is_whole else 'a'} number from {low[element]:.8g} to {high[element]:.8g}"
            raise SpaceMismatch(f"{name} is {values[row, element]:.10g}, but must be {wanted}", row)

    if legal is not None:
        counts = space.option_counts()
        options = (actions[:, : len(counts)] - space.bounds()[0][: len(counts)]).astype(int)
        is_allowed = np.take_along_axis(legal, np.cumsum(counts) - counts + options, axis=1).all(axis=1)
        if not is_allowed.all():
            raise SpaceMismatch("the action is forbidden by the action mask", int(is_allowed.argmin()))
