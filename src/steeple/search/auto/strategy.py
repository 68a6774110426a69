"""Deciding which trial of `agent: auto` gets the next slice of training. It sees only standings and the clock.

It is successive halving by time, so that a recipe is judged by what it reaches in a second and not in a step:

1. Each *candidate*, a recipe with values for the marked settings, is *screened* for the same time.
2. A trial goes on for as long as it is a *contender*: among the best at its own age. Ever fewer are.
3. A trial that cannot catch up gives its worker to an untried candidate, or else to a *refinement*, which branches off
   from the *leader*, the best trial, with one setting changed. A leader that fails is refined too.

A trial has *converged* once it has stopped improving, even at a lowered learning rate. The search has *settled* once
the leader has converged, and no other trial may still overtake it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from steeple.search.auto.standing import Level, Standing

_SCREENING_SHARE = 0.25
_SCREENING_SHARE_WITH_MARKS = 0.5
_MIN_SCREENING_SECONDS = 7.0
"""A trial that has had less has done little but start."""
_SCREENED_SHARE = 0.7
"""Resuming and scoring take part of a slice, so this share of the screening's age counts as all of it."""
_MIN_CONTENDERS = 2
_REFINING_FROM = 0.45
"""The share of the time after which being good for one's age is no longer enough."""
_IMPROVING_STALL = 0.5
_TIME_TO_CATCH_UP = 5
"""A new candidate can catch up with a leader that trains on, if this many times the leader's age is left."""


@dataclass(frozen=True)
class Contestant:
    """What the strategy knows of one trial."""

    standing: Standing | None
    """None until its first pause."""
    is_running: bool = False
    is_done: bool = False
    """Whether it has converged, has reached the user's `train.steps`, has failed, or has lost its checkpoint."""
    has_failed: bool = False
    is_refinement: bool = False
    can_branch: bool = True
    """Whether another trial can start from where it was last paused."""


class Move(NamedTuple):
    """What a free worker is to do."""

    kind: Literal["continue", "start", "refine"]
    trial: int | None = None
    """The trial to continue or to branch off from. A new candidate takes after this one, if there is one."""


class Screening(NamedTuple):
    """How the first part of the search is divided."""

    num_candidates: int
    seconds: float
    """The age up to which every candidate is trained."""
    num_wanted: int = 0
    """How many candidates are worth trying. Those beyond `num_candidates` wait for a worker that has nothing to do."""


def plan_screening(seconds: float, num_workers: int, num_wanted: int, *, has_marks: bool, least: float) -> Screening:
    """Return how many of the wanted candidates a search of `seconds` can screen, if each needs at `least` that time."""
    share = _SCREENING_SHARE_WITH_MARKS if has_marks else _SCREENING_SHARE
    worker_seconds = share * seconds * num_workers
    affordable = int(worker_seconds / max(least, _MIN_SCREENING_SECONDS))
    num_candidates = max(min(num_wanted, affordable), num_workers)
    return Screening(num_candidates, min(worker_seconds / num_candidates, share * seconds), num_wanted)


@dataclass(frozen=True)
class Race:
    """The state of the search at one moment."""

    contestants: Mapping[int, Contestant]
    """By trial number, without the trials that failed before their first pause."""
    screening: Screening
    num_started: int
    """How many candidates have been started, those that failed included."""
    num_workers: int
    seconds_left: float
    progress: float
    """The share of the search's time that is used."""

    @property
    def leader(self) -> int | None:
        """The trial with the best level. Of equals, it is one that is done, or else the youngest."""
        standings = self._standings

        def merit(number: int) -> tuple[Level, bool, float]:
            return standings[number].level, self.contestants[number].is_done, -standings[number].age

        return max(standings, key=merit, default=None)

    def next_move(self, *, fills_time: bool) -> Move | None:
        """Return what a free worker should do, or None if it had better wait.

        With `fills_time`, the search goes on trying things even where it could settle.
        """
        move = self._necessary_move()
        leader = self.leader
        if move or leader is None:
            return move

        is_leader_done = self.contestants[leader].is_done
        if is_leader_done and not fills_time:
            return None
        runner_up = self._best_of([number for number in self._waiting if self._may_catch_up(number)])
        if runner_up is not None and self.progress < _REFINING_FROM:
            return Move("continue", runner_up)

        # A fresh start may find a better optimum, but only if there is time for it to catch up with the leader.
        head_start = self._standings[leader].age * (1 if is_leader_done else _TIME_TO_CATCH_UP)
        may_start = self.seconds_left > head_start
        num_refinements = sum(contestant.is_refinement for contestant in self.contestants.values())
        num_repeats = self.num_started - max(self.screening.num_wanted, self.screening.num_candidates)
        is_turn_to_start = num_refinements > num_repeats
        is_proven = is_leader_done or self._is_screened(leader) or not may_start
        if is_proven and self.contestants[leader].can_branch and not (may_start and is_turn_to_start):
            return Move("refine", leader)
        return Move("start", leader) if may_start else None

    @property
    def _standings(self) -> dict[int, Standing]:
        return {number: contestant.standing for number, contestant in self.contestants.items() if contestant.standing}

    @property
    def _waiting(self) -> list[int]:
        """The trials that could be continued."""
        return [
            number
            for number, contestant in self.contestants.items()
            if not (contestant.is_running or contestant.is_done)
        ]

    def _necessary_move(self) -> Move | None:
        """Return a move without which the search would not be settled."""
        standings = self._standings
        interrupted = [number for number in self._waiting if number not in standings]
        if interrupted:
            return Move("continue", interrupted[0])

        is_early = self.progress < _REFINING_FROM
        if not self.contestants or (is_early and self.num_started < self.screening.num_candidates):
            return Move("start", self.leader)
        if self.leader is not None and self.contestants[self.leader].has_failed and not self._is_being_refined():
            return Move("refine", self.leader)

        contenders = [number for number in self._waiting if self._is_contender(number)]
        if not contenders:
            return None
        if not is_early:
            return Move("continue", self._best_of(contenders))
        # The youngest goes first, so that ages stay comparable.
        return Move("continue", min(contenders, key=self._weighted_age))

    def _is_being_refined(self) -> bool:
        """Return whether any refinement is running or could go on."""
        return any(contestant.is_refinement and not contestant.is_done for contestant in self.contestants.values())

    def _is_contender(self, number: int) -> bool:
        """Return whether a trial that is waiting deserves another slice."""
        standing = self._standings[number]
        assert self.leader is not None
        leader = self._standings[self.leader]
        if number == self.leader:
            return True
        if self.progress >= _REFINING_FROM:
            return self._may_catch_up(number)
        if not self._is_screened(number) and standing.stall() < _IMPROVING_STALL:
            return True

        if self.contestants[self.leader].is_done:
            return self._may_catch_up(number) and standing.age < max(leader.age, 2 * self.screening.seconds)
        halved = self.screening.num_candidates * self.screening.seconds / (2 * standing.age)
        return self._rank_at_own_age(number) < max(halved, self.num_workers, _MIN_CONTENDERS)

    def _is_screened(self, number: int) -> bool:
        return self._standings[number].age >= _SCREENED_SHARE * self.screening.seconds

    def _may_catch_up(self, number: int) -> bool:
        """Return whether a trial could hope to reach the leader's present level in the time that is left."""
        assert self.leader is not None
        return self._standings[number].projected_level(self.seconds_left) >= self._standings[self.leader].level

    def _rank_at_own_age(self, number: int) -> int:
        """Return how many other trials were better at this one's age, or already are at a younger one."""
        standing = self._standings[number]
        rivals = [rival for rival in self._standings.values() if rival.first_age < standing.age]
        return sum(rival.level_at_age(min(standing.age, rival.age)) > standing.level for rival in rivals)

    def _weighted_age(self, number: int) -> float:
        """Return a trial's age. While nothing is learnt, later trials count as older, being less likely to be right."""
        standing = self._standings[number]
        return standing.age if standing.has_learnt else standing.age * math.sqrt(1 + number)

    def _best_of(self, numbers: list[int]) -> int | None:
        """Return the trial with the best level, and of equals the oldest."""
        standings = self._standings
        return max(numbers, key=lambda number: (standings[number].level, standings[number].age), default=None)
