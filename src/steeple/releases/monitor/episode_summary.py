"""Reduces an episode to a *summary*: the mean and the spread of each value that was observed or acted.

Summaries are used to detect *drift*: a released policy seeing or doing other things in service than in its tests. The
steps of one episode depend on each other, and episodes do not, so that test takes one sample for each episode. A *leaf*
is one array of a possibly nested space.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from steeple.spaces.layout import Array, SpaceLeaf

SUMMARY_DTYPE = "<f4"

_MAX_SEPARATE_VALUES = 256
_MAX_CATEGORIES = 128
_BANDS = 16

SummarySubject = Literal["observation", "action"]


class SummaryStatistic(NamedTuple):
    """Describes one number of an episode's summary."""

    subject: SummarySubject
    description: str
    """As an alarm names it, such as "the mean of observation.3"."""


class SummarySums(NamedTuple):
    """Running sums over the steps of an episode, with one entry for each signal.

    The sums are of distances from the first step, so that a constant has no spread at all despite rounding.
    """

    first_step: Array
    steps: int
    total: Array
    total_of_squares: Array


class _Signal(NamedTuple):
    """One number that is computed at each step, from the flat observation followed by the flat action."""

    subject: SummarySubject
    label: str
    columns: Array
    """The one column that it reads, or the columns of a band."""
    category: int = 0
    """For an indicator, the value that it stands for."""


class EpisodeSummarizer:
    """Computes the summaries of episodes with given spaces, a batch of steps at a time.

    An ordinary value gets its mean and its spread. A categorical value gets the share of each category. A large array,
    such as an image, is cut into a few bands, whose means are treated as ordinary values. `redacted` has a flag for
    each value of the flat observation, and those that are set are left out.
    """

    def __init__(self, observation_leaves: Sequence[SpaceLeaf], action_leaf: SpaceLeaf, redacted: Array) -> None:
        self._values: list[_Signal] = []
        self._indicators: list[_Signal] = []
        self._bands: list[_Signal] = []

        start = 0
        for leaf in observation_leaves:
            visible = np.flatnonzero(~redacted[start : start + leaf.size])
            self._add_signals("observation", leaf.name, leaf, start, visible)
            start += leaf.size
        for leaf in action_leaf.leaves:
            self._add_signals("action", leaf.action_name, leaf, start, np.arange(leaf.size))
            start += leaf.size

        self._value_columns = np.array([signal.columns for signal in self._values], int)
        self._indicator_columns = np.array([signal.columns for signal in self._indicators], int)
        self._categories = np.array([signal.category for signal in self._indicators], int)
        # An indicator's spread follows from its share.
        self._has_spread = np.repeat([True, False, True], [len(self._values), len(self._indicators), len(self._bands)])

        self.statistics = [
            *_describe("mean", self._values),
            *_describe("share", self._indicators),
            *_describe("mean", self._bands),
            *_describe("spread", self._values + self._bands),
        ]
        """What each number of a summary is."""

    def accumulate(self, sums: SummarySums | None, observations: Array, actions: Array) -> SummarySums:
        """Return `sums` with more steps added. Both arrays are `[steps, values]`. None begins an episode."""
        steps = np.concatenate([observations, actions], axis=1, dtype=np.float64)
        values = steps[:, self._value_columns]
        indicators = steps[:, self._indicator_columns] == self._categories
        bands = [steps[:, band.columns].mean(axis=1, keepdims=True) for band in self._bands]
        signals = np.concatenate([values, indicators, *bands], axis=1)

        if sums is None:
            zeros = np.zeros(signals.shape[1])
            sums = SummarySums(signals[0].copy(), steps=0, total=zeros, total_of_squares=zeros)
        signals -= sums.first_step
        return SummarySums(
            sums.first_step,
            steps=sums.steps + len(signals),
            total=sums.total + signals.sum(axis=0),
            total_of_squares=sums.total_of_squares + (signals * signals).sum(axis=0),
        )

    def summarize(self, sums: SummarySums) -> Array:
        """Return an episode's summary, which has one number for each entry of `statistics`."""
        mean_distance = sums.total / sums.steps
        variance = np.maximum(sums.total_of_squares / sums.steps - mean_distance**2, 0)
        means = sums.first_step + mean_distance
        return np.concatenate([means, np.sqrt(variance)[self._has_spread]], dtype=SUMMARY_DTYPE)

    def _add_signals(self, subject: SummarySubject, name: str, leaf: SpaceLeaf, start: int, visible: Array) -> None:
        """Add the signals for the values at the indices `visible` of a leaf whose first column is `start`."""
        if len(visible) > _MAX_SEPARATE_VALUES:
            for number, band in enumerate(np.array_split(visible, _BANDS), start=1):
                self._bands.append(_Signal(subject, f"{name}, band {number}", start + band))
            return

        low, high = leaf.bounds()
        for index in visible:
            label = f"{name}.{index}" if leaf.shape else name
            if leaf.is_categorical and leaf.flat_dim <= _MAX_CATEGORIES:
                for category in range(int(low[index]), int(high[index]) + 1):
                    self._indicators.append(_Signal(subject, f"{label} = {category}", start + index, category))
            else:
                self._values.append(_Signal(subject, label, start + index))


def _describe(statistic: str, signals: Sequence[_Signal]) -> list[SummaryStatistic]:
    return [SummaryStatistic(signal.subject, f"the {statistic} of {signal.label}") for signal in signals]
