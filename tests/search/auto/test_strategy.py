"""How auto shares out its time, with formulas in the place of trainings."""

import math

from steeple.search.auto.standing import Level, Point, Standing
from steeple.search.auto.strategy import Contestant, Move, Race, Screening, plan_screening

SLICE = 4
WORKERS = 2


def rising(ceiling, seconds):
    """A curve that has come 63% of the way to its ceiling after that time."""
    return lambda age: ceiling * (1 - math.exp(-age / seconds))


class Simulation:
    """Gives each worker a slice at every tick. A refinement follows its parent's curve."""

    def __init__(self, curves, seconds, *, fills_time=False, least=0):
        self.curves = []
        self.ages = []
        self.branched_at = []
        self.seconds_used = 0
        screening = plan_screening(seconds, WORKERS, len(curves), has_marks=False, least=least)
        while self.seconds_used < seconds:
            running = set()
            for _ in range(WORKERS):
                num_started = self.branched_at.count(0)
                left = seconds - self.seconds_used
                race = Race(self.contestants(running), screening, num_started, WORKERS, left, 1 - left / seconds)
                move = race.next_move(fills_time=fills_time)
                if move and move.kind == "continue":
                    running.add(move.trial)
                elif move and move.kind == "refine":
                    running.add(self.add(self.curves[move.trial], self.ages[move.trial]))
                elif move:
                    running.add(self.add(curves[num_started % len(curves)], 0))
            if not running:
                return
            for number in running:
                self.ages[number] += SLICE
            self.seconds_used += SLICE

    def add(self, curve, age):
        self.curves.append(curve)
        self.ages.append(age)
        self.branched_at.append(age)
        return len(self.ages) - 1

    def contestants(self, running):
        contestants = {}
        for number, (curve, age, first) in enumerate(zip(self.curves, self.ages, self.branched_at, strict=True)):
            points = tuple(Point(step, Level(0, curve(step)), curve(step)) for step in range(1, age + 1))
            standing = Standing(points, age, 10, [0.0, 0.0], first) if age > first else None
            is_done = bool(standing) and standing.stall() >= 1 and number not in running
            contestants[number] = Contestant(
                standing, is_running=number in running, is_done=is_done, is_refinement=first > 0
            )
        return contestants


def test_the_best_recipe_gets_most_of_the_time_and_every_one_is_tried():
    curves = [rising(30, 200), rising(10, 200), rising(20, 200), rising(100, 200), rising(5, 200), rising(1, 200)]
    ages = Simulation(curves, 600).ages
    assert min(ages[:6]) >= 36
    assert ages[3] > 450  # All but the quarter that screening takes.
    assert ages[5] < 60


def test_a_slow_starter_overtakes_a_quick_one_that_levels_off():
    ages = Simulation([rising(50, 5), rising(40, 5), rising(45, 5), rising(100, 200)], 600).ages
    assert ages[3] > 450


def test_a_worker_goes_to_a_refinement_of_the_leader_once_the_runner_up_cannot_catch_up():
    simulation = Simulation([rising(100, 300), rising(10, 100)], 600)
    assert simulation.ages[1] < 300
    assert simulation.curves[2] is simulation.curves[0]
    assert simulation.branched_at[2] > 200


def test_an_easy_task_settles_long_before_the_limit_unless_the_time_is_to_be_filled():
    curves = [rising(100, 2)] * 4
    assert Simulation(curves, 600).seconds_used < 80
    assert Simulation(curves, 600, fills_time=True).seconds_used > 500


def test_while_nothing_is_learnt_the_search_goes_on_and_favours_the_first_recipe():
    simulation = Simulation([lambda _: 0.0] * 4, 300)
    assert simulation.seconds_used == 300
    assert simulation.ages[0] > simulation.ages[3] > 20


def race_of(contestants, num_started):
    return Race(contestants, Screening(2, 10), num_started, WORKERS, seconds_left=100, progress=0.6)


def test_another_candidate_starts_if_all_have_failed_however_late():
    assert race_of({}, num_started=2).next_move(fills_time=False) == Move("start")


def test_a_leader_that_has_failed_is_taken_up_from_its_last_pause():
    standing = Standing((Point(100, Level(0, 5), 5),), age=20, patience=1)
    failed = Contestant(standing, is_done=True, has_failed=True)
    assert race_of({0: failed}, num_started=2).next_move(fills_time=False) == Move("refine", 0)
    converged = Contestant(standing, is_done=True)
    assert race_of({0: converged}, num_started=2).next_move(fills_time=False) is None


def test_recipes_that_screening_had_no_time_for_come_before_refinements():
    curves = [rising(50, 1), rising(50, 1), rising(50, 1), rising(100, 1)]
    assert plan_screening(48, WORKERS, len(curves), has_marks=False, least=10).num_candidates == 2
    assert Simulation(curves, 48, fills_time=True, least=10).curves[:4] == curves


def test_a_short_time_screens_fewer_candidates():
    assert plan_screening(600, 2, 7, has_marks=False, least=0).num_candidates == 7
    assert plan_screening(50, 2, 7, has_marks=False, least=0).num_candidates == 3
    assert plan_screening(600, 2, 7, has_marks=False, least=500).num_candidates == 2
