import pytest

from steeple.spec.space import Choice, Range
from steeple.stats import Interval
from steeple.studies.confirm import judge


@pytest.mark.parametrize(
    ("difference", "sign", "helped", "words"),
    [
        (Interval(2, 1, 3, 5), 1, True, "Tuning helped"),
        (Interval(-2, -3, -1, 5), -1, True, "Tuning helped"),
        (Interval(2, 1, 3, 5), -1, False, "the winner is worse"),
        (Interval(2, -1, 5, 5), 1, False, "could be chance. More search.confirm_seeds"),
        (Interval(0, 0, 0, 5), 1, False, "did not help"),
        (Interval(9, None, None, 1), 1, False, "One seed cannot show"),
    ],
)
def test_only_an_interval_that_excludes_zero_counts_as_help(difference, sign, helped, words):
    verdict = judge(difference, sign, same=False)
    assert verdict[0] == helped
    assert words in verdict[1]


def test_a_bound_is_judged_on_the_ranges_own_scale():
    log, linear = Range(1e-5, 1, log=True, integer=False), Range(1e-5, 1, log=False, integer=False)
    assert [log.edge(value) for value in (1.1e-5, 1e-3, 0.9, 5)] == ["lower", None, "upper", None]
    assert linear.edge(1e-3) == "lower"
    assert [Choice(options).edge(8) for options in ((2, 8, 4), (2, 8), (2, 8, "a"))] == ["upper", None, None]
