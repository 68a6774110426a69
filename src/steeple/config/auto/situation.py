"""`Situation`: all that `agent: auto` knows of a task when it chooses its recipes.

An *explorer* is a process that steps environments for a training. An *update* is one gradient step of an algorithm that
learns from a replay buffer.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from steeple.common.formatting import format_duration, format_number
from steeple.envs.profile.profile import ActionRange, EnvProfile
from steeple.spaces.actions import ActionCodec
from steeple.spaces.layout import SpaceKind, SpaceLeaf

_UNKNOWN_HORIZON = 1000
_LEARNING_SECONDS_PER_STEP = 2e-5
"""About what PPO's acting and learning add to each step of the environment."""
_CNN_SECONDS_PER_PIXEL = 2e-7
_FLAT_SECONDS_PER_PIXEL = 1e-8
"""The same for each number in an image that a convolutional network (CNN) reads, and in one that is flattened."""
_ACTING_SECONDS_PER_STEP = 1e-5

_SMALL_IMAGE = 768
"""An image of up to this many numbers, such as a grid of symbols, is flattened as it is. A larger one is shrunk."""
_MIN_THUMBNAIL = 16
_STEPS_FOR_CNN = 1_000_000
"""A CNN is the first choice only if there is time to train it for this many steps."""

_MIN_WAITING_SHARE = 0.5
_MIN_WAITING_SECONDS = 5e-4
"""Explorers cost a message for each rollout and a process each, which a shorter wait does not pay for."""
_MAX_EXPLORERS = 8

_ACTING_SECONDS_PER_CALL = 5e-5
"""About what acting and keeping the rollout add to each step of a batch, whatever its size."""
_CALL_SHARE = 0.1
"""A batched simulator gets so many copies that the fixed cost of a call adds only this share to all other work."""
_MAX_COPIES = 4096
_MIN_CALLS = 1600
_MIN_EPISODES_PER_COPY = 10
"""A batch is kept small enough for a training to have 100 short rollouts, and so many episodes in each copy."""
_MAX_SCORED_COPIES = 20

_MATRIX_SIDE = 128
_NUM_TIMED_PRODUCTS = 20
_PRODUCTS_PER_UPDATE = 20
"""An update of auto's small networks takes about as long as this many products of two such matrices."""


@dataclass(frozen=True)
class Situation:
    """A task and the training that there is time for. The defaults stand for an environment that could not be tried."""

    action_kind: SpaceKind | None = None
    has_continuous_parts: bool = False
    """Whether the actions are a Dict or a Tuple with a Box in it."""
    action_range: ActionRange | None = None
    """The useful actions, if the declared bounds are far wider."""
    has_masks: bool = False
    num_features: int = 0
    """The numbers in an observation, without its images."""
    num_pixels: int = 0
    """The numbers in its images."""
    thumbnail: int | None = None
    """If they are too large to flatten, the side to shrink them to."""
    uses_cnn: bool = False
    """Whether the first choice reads them with a CNN."""

    horizon: int = _UNKNOWN_HORIZON
    """About how many steps a good policy's episode may last."""
    has_time_limit: bool = False
    """Without one, the `horizon` is only what random actions have shown."""
    is_reward_sparse: bool = False
    reward_offset: float = 0.0
    """A constant that makes up nearly all of every reward."""
    needs_memory: bool = False
    has_goals: bool = False
    """Whether steps can be replayed with the goals that they achieved."""
    random_returns: tuple[float, ...] = ()
    """The returns of some episodes of random actions."""

    step_seconds: float = 0.0
    """The wall-clock time of one step of one environment."""
    call_seconds: float = 0.0
    """For a batched simulator, what a step of the whole batch costs beside that. Otherwise 0."""
    wave_size: int = 0
    """How many episodes it always scores together, or 0 if that number is free."""
    build_seconds: float = 0.0
    update_seconds: float = 1e-3
    explorers: int = 0
    """How many explorers pay, because the simulator waits and does not compute."""

    seconds: float | None = None
    """The time that the command has, if the length of training is to follow from that."""
    steps: int | None = None
    """The length of a training, if that is given."""

    @classmethod
    def from_profile(cls, profile: EnvProfile) -> "Situation":
        """Return the situation of a profiled environment on this machine, as yet without a time or a length."""
        return cls(
            action_kind=profile.spaces.action.kind,
            has_continuous_parts=profile.spaces.action.kind != "Box" and bool(profile.spaces.action.continuous),
            action_range=profile.action_range or _unscaled_bounds(profile.spaces.action.continuous),
            has_masks=profile.has_masks,
            num_features=profile.num_features,
            num_pixels=sum(map(math.prod, profile.image_shapes)),
            thumbnail=_choose_thumbnail(profile.image_shapes),
            horizon=_estimate_horizon(profile),
            has_time_limit=bool(profile.time_limit),
            is_reward_sparse=profile.is_reward_sparse,
            reward_offset=profile.reward_offset,
            needs_memory=profile.needs_memory,
            has_goals=profile.has_goals,
            random_returns=profile.random_returns,
            step_seconds=profile.step_seconds,
            call_seconds=profile.call_seconds + _ACTING_SECONDS_PER_CALL if profile.call_seconds else 0.0,
            wave_size=profile.wave_size,
            build_seconds=profile.build_seconds,
            update_seconds=_measure_update_seconds(),
            explorers=_count_explorers(profile),
        )

    @property
    def is_continuous(self) -> bool:
        """Whether any part of an action is continuous."""
        return self.action_kind == "Box" or self.has_continuous_parts

    @property
    def has_large_images(self) -> bool:
        """Whether the images have too many numbers to flatten as they are."""
        return self.num_pixels > _SMALL_IMAGE

    @property
    def has_time_for_cnn(self) -> bool:
        """Whether the images are large, and training is long enough for a CNN to learn from them."""
        return self.has_large_images and replace(self, uses_cnn=True).affordable_steps >= _STEPS_FOR_CNN

    @property
    def collecting_seconds(self) -> float:
        """The time that a training waits for each step, given its explorers."""
        return self.step_seconds / max(1, self.explorers)

    @property
    def on_policy_seconds(self) -> float:
        """About the time that PPO takes for each step, with its learning."""
        return self.seconds_per_step(None)

    def batch_copies(self, updates_per_step: float | None) -> int:
        """Return how many copies a batched simulator should have, with so many updates or, with None, with PPO.

        It is a power of two, and 1 for an ordinary environment.
        """
        if not self.call_seconds:
            return 1
        seconds_per_copy = self.step_seconds + self._learning_seconds(updates_per_step)
        break_even = self.call_seconds / seconds_per_copy
        calls = max(_MIN_CALLS, _MIN_EPISODES_PER_COPY * self.horizon)
        in_time = ((self.seconds or math.inf) / calls - self.call_seconds) / seconds_per_copy
        in_steps = (self.steps or math.inf) / calls
        copies = min(break_even / _CALL_SHARE, max(in_time, break_even), in_steps, _MAX_COPIES)
        return int(2 ** round(math.log2(max(copies, 1))))

    def _learning_seconds(self, updates_per_step: float | None) -> float:
        """Return about what learning adds to each step."""
        if updates_per_step is not None:
            return updates_per_step * self.update_seconds
        pixel_seconds = _CNN_SECONDS_PER_PIXEL if self.uses_cnn else _FLAT_SECONDS_PER_PIXEL
        return _LEARNING_SECONDS_PER_STEP + pixel_seconds * self.num_pixels

    def seconds_per_step(self, updates_per_step: float | None) -> float:
        """Return about the time that training takes for each step, with so many updates or, with None, with PPO."""
        share_of_call = self.call_seconds / self.batch_copies(updates_per_step)
        return self.collecting_seconds + share_of_call + self._learning_seconds(updates_per_step)

    @property
    def scored_copies(self) -> int:
        """How many episodes a batched simulator plays together for about the cost of its calls. Otherwise 1."""
        copies = self.call_seconds / (self.step_seconds + _ACTING_SECONDS_PER_STEP)
        return self.wave_size or min(max(round(copies), 1), _MAX_SCORED_COPIES)

    @property
    def episode_seconds(self) -> float:
        """About the time that scoring one of a good policy's episodes takes."""
        return self.horizon * (self.step_seconds + _ACTING_SECONDS_PER_STEP + self.call_seconds / self.scored_copies)

    @property
    def affordable_steps(self) -> int:
        """About how many steps one training of PPO can take."""
        in_time = (self.seconds or math.inf) / self.on_policy_seconds
        return round(min(in_time, self.steps or math.inf))

    def describe(self) -> list[str]:
        """Return a sentence for each thing that was found, for the report."""
        if not self.action_kind:
            return ["The environment could not be tried beforehand, so nothing was known of it."]

        copies = self.batch_copies(None)
        step = f"A step of {copies:,} copies in one batch" if self.call_seconds else "A step"
        milliseconds = 1000 * (self.call_seconds + copies * self.step_seconds)
        length = "up to about" if self.has_time_limit else "is taken to last about"
        sentences = [f"{step} takes {milliseconds:.2g} ms, and an episode {length} {self.horizon:,} steps."]
        if self.seconds and not self.steps:
            time_given = format_duration(self.seconds)
            sentences.append(
                f"In {time_given}, one training can take about {float(f'{self.affordable_steps:.1g}'):,.0f} steps."
            )
        if self.explorers:
            sentences.append(f"The simulator mostly waits, so {self.explorers} explorers step it side by side.")
        if self.thumbnail and not self.uses_cnn:
            sentences.append(f"The images are first shrunk to {self.thumbnail} pixels a side, which is far quicker.")
        if self.has_masks:
            sentences.append("The environment says which actions are legal, and only those are taken.")
        if self.is_reward_sparse:
            sentences.append("Random actions get little or no feedback from the reward.")
        if self.reward_offset:
            offset = format_number(self.reward_offset)
            sentences.append(f"Every reward is close to {offset}, so only the differences are learnt from.")
        if self.needs_memory:
            sentences.append("Earlier observations tell something that the present one does not.")
        if self.has_goals:
            sentences.append("It has goals, so a step that missed its own can be learnt from with another.")
        if self.action_range:
            sentences.append("The actions' bounds are vast, so the policy is given the range that is of use.")
        return sentences


def _unscaled_bounds(action: SpaceLeaf | None) -> ActionRange | None:
    """Return the bounds of a `Box` if they are meant, yet so large that they would be taken for none."""
    if not action or ActionCodec(action, scale=True).all_scaled:
        return None
    low, high = (
        tuple(np.broadcast_to(np.ravel(bound), action.size).astype(float).tolist()) for bound in action.bounds()
    )
    return low, high


def _choose_thumbnail(image_shapes: Sequence[tuple[int, int, int]]) -> int | None:
    """Return the shorter side at which the largest image is a small one, or None if it has no need of shrinking."""
    if not image_shapes:
        return None
    height, width, channels = max(image_shapes, key=math.prod)
    shorter_side = min(height, width)
    side = max(_MIN_THUMBNAIL, round(shorter_side * math.sqrt(_SMALL_IMAGE / (height * width * channels))))
    return side if side < shorter_side else None


def _estimate_horizon(profile: EnvProfile) -> int:
    """Return the time limit or, without one, the length of random play's episodes, as far as that was seen."""
    if profile.time_limit:
        return profile.time_limit
    length = math.ceil(profile.episode_length)
    return length if profile.episodes_end else max(length, _UNKNOWN_HORIZON)


def _count_explorers(profile: EnvProfile) -> int:
    """Return how many copies of a waiting simulator one core can keep busy, as a power of two, or else 0."""
    waiting_seconds = profile.step_seconds * profile.waiting_share
    if profile.waiting_share < _MIN_WAITING_SHARE or waiting_seconds < _MIN_WAITING_SECONDS:
        return 0
    computing_share = max(1 - profile.waiting_share, 1 / _MAX_EXPLORERS)
    return int(2 ** round(math.log2(1 / computing_share)))


def _measure_update_seconds() -> float:
    """Estimate the time of an update on this machine, from the arithmetic that it mostly is.

    Timing a real one would first take seconds to compile it.
    """
    matrix = np.ones((_MATRIX_SIDE, _MATRIX_SIDE), np.float32)
    timings = []
    with threadpool_limits(1):
        for _ in range(_NUM_TIMED_PRODUCTS):
            started = time.perf_counter()
            matrix @ matrix
            timings.append(time.perf_counter() - started)
    return _PRODUCTS_PER_UPDATE * min(timings)
