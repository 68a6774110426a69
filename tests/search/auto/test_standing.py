"""What auto reads from a learning curve."""

import pytest

from steeple.search.auto.standing import Level, Point, Standing
from steeple.search.auto.summary import judge_more_time


def standing(scores, *, patience=1, random_returns=(-1.0, 0.0, 1.0), unit=1.0, **fields):
    """A curve with a point every 100 steps, and a second for each."""
    points = tuple(Point(100 * (i + 1), Level(0.0, unit * score), unit * score) for i, score in enumerate(scores))
    return Standing(points, len(scores), patience, [unit * value for value in random_returns], **fields)


def test_a_level_is_the_mean_of_the_last_points_but_not_of_much_earlier_ones():
    assert standing([0] * 9 + [10, 20, 60]).level.score == 30
    assert standing([0, 0, 60]).level.score == 60


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_curve_has_stalled_once_it_has_been_flat_for_as_long_as_it_rose(unit):
    assert standing([10, 100] + [100] * 2, unit=unit).stall() == 1
    assert standing([10, 100] + [100] * 2, unit=unit, patience=400).stall() == 0.5


def test_a_slow_steady_rise_is_no_stall_though_no_single_gain_is_notable():
    assert standing([10] + [100 + 0.4 * i for i in range(40)]).stall() < 0.1


def test_noise_around_a_plateau_is_no_improvement():
    assert standing([10, 100] + [95, 105] * 10).stall() > 1


def test_a_flat_curve_at_the_level_of_random_actions_has_not_stalled():
    flat = standing([0] * 30)
    assert not flat.has_learnt
    assert flat.stall() == 0


def test_a_curve_that_has_collapsed_to_below_random_actions_has_stalled():
    assert standing([10, 100] + [-50] * 8).stall() > 1


def test_polishing_a_policy_that_was_nearly_perfect_at_the_first_point_is_no_improvement():
    assert standing([100 - 0.05 / step for step in range(1, 9)]).stall() > 1


def test_a_refinement_waits_from_where_it_branched_off():
    assert standing([10] + [100] * 9, first_step=900).stall() == 0.5


def test_the_projection_repeats_the_last_doubling_for_each_doubling_to_come():
    rising = standing([0, 10, 10, 30])
    hope = rising.projected_level(more_seconds=12).score - rising.projected_level(more_seconds=0).score
    assert hope == pytest.approx(2 * rising.recent_gain)
    assert rising.recent_gain == 10


def test_a_trial_that_is_nearing_the_requirements_may_yet_meet_them():
    points = tuple(Point(100 * i, Level(-0.5 + 0.1 * i, 5.0), 5.0) for i in range(1, 5))
    nearing = Standing(points, age=4, patience=1, random_returns=[0.0, 0.0])
    assert nearing.projected_level(more_seconds=12) == Level(0, 5)
    assert judge_more_time(nearing) == "likely"


def test_meeting_the_requirements_counts_before_the_score():
    assert Level(0.0, 1.0) > Level(-0.1, 1000.0).plus(5)


def test_a_flat_curve_speaks_against_more_time_only_once_training_has_had_its_chance():
    flat = [10] * 8
    assert judge_more_time(standing(flat, patience=800)) == "unlikely"
    assert judge_more_time(standing(flat, patience=900)) == "unknown"
