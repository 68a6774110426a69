import pytest
import scipy.stats

from steeple.stats import Interval, mean_interval, paired_difference


def test_the_t_interval_of_five_values():
    # The standard error is 1, and t(0.975, 4) is 2.776.
    interval = mean_interval([8, 10, 6, 12, 9])
    assert (interval.value, interval.low, interval.high, interval.n) == pytest.approx((9, 6.224, 11.776, 5), abs=1e-3)


def test_one_value_has_no_bounds_and_equal_values_have_no_width():
    assert mean_interval([3.0]) == Interval(3.0, None, None, 1)
    assert mean_interval([500.0] * 3) == Interval(500.0, 500.0, 500.0, 3)


def test_pairing_removes_what_the_pairs_share():
    first, second = [101, 203, 302], [100, 200, 300]
    difference = paired_difference(first, second)
    assert difference.value == 2
    assert (difference.low, difference.high) == pytest.approx(
        scipy.stats.ttest_rel(first, second).confidence_interval()
    )
