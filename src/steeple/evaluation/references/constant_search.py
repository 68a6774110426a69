"""Finding the best constant action, at the cost of a few dozen episodes.

If the actions are few, all of them enter a successive halving (Karnin, Koren and Somekh, 2013): each round plays the
remaining ones on further episodes, and keeps the better half. Otherwise a third of the budget goes to guesses that are
spread over the space, a third to improving the best guess one element at a time, and a third to a successive halving
among the leaders. All candidates meet the same episodes, so their differences owe little to luck.

A *point* is an action as a flat vector.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from steeple.spaces.layout import Array
from steeple.training.episodes.action_domain import ActionDomain

Point = tuple[float, ...]
RankKey = tuple[float, float]
Ranker = Callable[[Array, int], RankKey]
"""A function of a point and a number of episodes. It plays that point on the first so many validation episodes, and
returns a key that is higher for a better result."""

_MAX_LISTED_ACTIONS = 32
"""So many actions are all tried, however small the budget."""
_MIN_GUESSES = 6
_EPISODES_PER_REPEAT = 60
"""Each guess gets one episode for every so many in the budget."""
_MAX_UNORDERED_VALUES = 8
"""An element with so few values may have no order, so each value is tried."""
_SHARES_OF_BOUND = (0.1, 0.01, 1e-3, 1e-4, 1e-5, 1e-6)
"""Wide bounds may only mean "no limit", so guesses approach the origin by these shares of the way to a bound."""
_UNBOUNDED_DISTANCES = (1.0, 10.0, 0.1, 100.0, 1e3, 1e4)
"""How far from the origin those guesses lie on a side that has no bound."""
_EXPANSION = 3.0


class SearchStopped(Exception):
    """Raised by a `Ranker` that has run out of time or of steps. The search then returns the best point so far."""


class SearchBudget(NamedTuple):
    """What the search may spend."""

    episodes: int
    """About how many episodes all candidates play together."""
    episodes_each: int
    """The most episodes that one candidate plays."""
    evaluations: int | None = None
    """If each call of the `Ranker` has a large cost of its own, how many calls are allowed."""


def search_best_constant(actions: ActionDomain, rank: Ranker, budget: SearchBudget, hint: Array | None) -> Array:
    """Return the best point that the budget finds. `hint` is tried first, and wins a tie."""
    search = _Search(actions, rank, budget, actions.origin if hint is None else actions.nearest(hint))
    with suppress(SearchStopped):
        search.run()
    return np.array(search.best)


class _Search:
    """One search. `best` is always the best point so far, so it may be stopped at any moment."""

    def __init__(self, actions: ActionDomain, rank: Ranker, budget: SearchBudget, hint: Array) -> None:
        self._actions = actions
        self._rank = rank
        self._budget = budget
        self._hint: Point = tuple(hint.tolist())
        self._rng = np.random.default_rng(0)
        self._keys: dict[Point, RankKey] = {}
        """The points that have been played in the present round, which all had the same episodes."""
        self.best = self._hint

    def run(self) -> None:
        """Search in the way that suits the number of actions and the budget."""
        budget = self._budget
        if budget.evaluations:
            points = self._candidates(budget.evaluations)
            self._play_round(points, min(budget.episodes_each, max(1, budget.episodes // len(points))))
        elif self._actions.count <= max(_MAX_LISTED_ACTIONS, budget.episodes // 2):
            self._halve(self._candidates(int(self._actions.count)), budget.episodes, played=0)
        else:
            repeats = min(budget.episodes_each, max(1, budget.episodes // _EPISODES_PER_REPEAT))
            third = budget.episodes // 3
            guesses = self._play_round(self._candidates(max(_MIN_GUESSES, third // repeats)), repeats)
            self._refine(third // repeats, repeats)
            leaders = list(dict.fromkeys([self.best, *guesses[:2], self._hint]))
            self._halve(leaders, third, played=repeats)

    def _play_round(self, points: Iterable[Point], episodes: int) -> list[Point]:
        """Play each point on so many episodes, and return them with the best first."""
        self._keys = {}
        for point in points:
            self._try(point, episodes)
        return sorted(self._keys, key=self._keys.__getitem__, reverse=True)

    def _try(self, point: Point, episodes: int) -> bool:
        """Play a point in the present round, and return whether it has become the best."""
        if point not in self._keys:
            self._keys[point] = self._rank(np.array(point), episodes)
        is_best = self.best not in self._keys or self._keys[point] > self._keys[self.best]
        if is_best:
            self.best = point
        return is_best

    def _halve(self, points: list[Point], episodes: int, played: int) -> None:
        """Spend about `episodes` on a successive halving of points that have each `played` some already."""
        rounds = math.ceil(math.log2(len(points)))
        for _ in range(rounds):
            played = min(self._budget.episodes_each, played + max(1, episodes // (rounds * len(points))))
            points = self._play_round(points, played)[: math.ceil(len(points) / 2)]

    def _refine(self, tries: int, episodes: int) -> None:
        """Change one element of the best point at a time, and keep each change that improves it."""
        elements = self._rng.permutation(self._actions.leaf.size)[:tries].tolist()
        line_searches = [self._search_along(element, episodes) for element in elements]
        taking_turns = itertools.chain.from_iterable(itertools.zip_longest(*line_searches))
        for _ in itertools.islice(filter(None, taking_turns), tries):
            pass

    def _search_along(self, element: int, episodes: int) -> Iterator[Point]:
        """Improve one element of the best point, and yield each point after playing it."""
        actions = self._actions
        low = float(actions.low[element])
        high = float(actions.high[element])
        if actions.is_integer[element] and high - low < _MAX_UNORDERED_VALUES:
            for option in sorted(set(range(int(low), int(high) + 1)) - {self.best[element]}):
                point = self._best_with(element, option)
                self._try(point, episodes)
                yield point
            return

        # The best value lies between two that are known to be no better, and each try narrows that bracket.
        on_line = [point[element] for point in self._keys if point == self._best_with(element, point[element])]
        low = max((value for value in on_line if value < self.best[element]), default=low)
        high = min((value for value in on_line if value > self.best[element]), default=high)
        while True:
            present = self.best[element]
            goes_up = high - present >= present - low
            point = self._best_with(element, _step_towards(present, high if goes_up else low))
            value = point[element]
            if not low < value < high or value == present:
                return
            if self._try(point, episodes):
                low, high = (present, high) if goes_up else (low, present)
            else:
                low, high = (low, value) if goes_up else (value, high)
            yield point

    def _best_with(self, element: int, value: float) -> Point:
        """Return the best point with another value for one element."""
        point = np.array(self.best)
        point[element] = value
        return tuple(self._actions.nearest(point).tolist())

    def _candidates(self, count: int) -> list[Point]:
        """Return up to `count` different points: all that there are, or else the likeliest guesses."""
        actions = self._actions
        points: Iterable[Iterable[float]]
        if actions.count <= count:
            points = itertools.product(*map(np.arange, actions.low, actions.high + 1))
        else:
            draws = (actions.draw(self._rng) for _ in range(2 * count))
            points = itertools.chain(_guesses(actions, self._rng), draws)
        legal_points = (tuple(actions.nearest(np.array(point)).tolist()) for point in points)
        return list(dict.fromkeys([self._hint, *legal_points]))[:count]


def _guesses(actions: ActionDomain, rng: np.random.Generator) -> Iterator[Array]:
    """Yield the origin, the bounds and points between them, and then points of ever other magnitudes."""
    origin = actions.origin
    low = np.where(np.isfinite(actions.low), actions.low, origin - 1)
    high = np.where(np.isfinite(actions.high), actions.high, origin + 1)
    yield origin
    for share in (1.0, 0.0, 0.5, 0.25, 0.75):
        yield low + share * (high - low)

    for share, distance in zip(_SHARES_OF_BOUND, _UNBOUNDED_DISTANCES, strict=True):
        yield origin + np.where(np.isfinite(actions.high), share * (high - origin), distance)
        yield origin - np.where(np.isfinite(actions.low), share * (origin - low), distance)
        if actions.leaf.size > 1:  # The guesses above treat all elements alike.
            yield actions.draw(rng)


def _step_towards(value: float, end: float) -> float:
    """Return the value halfway to `end` or, if that is infinite, a few times further out."""
    if math.isfinite(end):
        return (value + end) / 2
    return value + math.copysign(max(1.0, _EXPANSION * abs(value)), end)
