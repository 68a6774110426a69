"""The median rule, as a run applies it to itself."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from steeple.spec.goals import Goal
from steeple.training.evaluation import Evaluation


@dataclass(frozen=True)
class Floor:
    """What a run's best score so far must reach. Its job brings this along, so it stops at a step that repeats."""

    medians: Mapping[int, float]
    """Of the finished runs' merits, by how many intervals of evaluation have passed."""
    warmup: int

    def prunes(self, curve: Sequence[Evaluation], goal: Goal, interval: float) -> bool:
        median = self.medians.get(int(curve[-1].step // interval))
        if median is None or len(curve) < self.warmup:
            return False
        return max(goal.merit(point.figures) for point in curve) < median


@dataclass
class Curves:
    """Those of the finished runs."""

    _merits: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, curve: Sequence[Evaluation], goal: Goal, interval: float) -> None:
        """A long rollout passes several intervals at once, and its score then stands for each."""
        passed = 0
        for point in curve:
            for tick in range(passed + 1, (passed := int(point.step // interval)) + 1):
                self._merits[tick].append(goal.merit(point.figures))

    def floor(self, warmup: int) -> Floor:
        return Floor({tick: statistics.median(merits) for tick, merits in self._merits.items()}, warmup)
