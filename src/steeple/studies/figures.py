"""The return and each metric, side by side, each with its own interval."""

import math
from collections.abc import Sequence

from steeple.envs.original import ORIGINAL_RETURN
from steeple.spec.goals import RETURN, Goal
from steeple.stats import Interval, mean_interval, wilson_interval
from steeple.training.evaluation import Evaluation, mean_figures


def figures_over_seeds(tests: Sequence[Evaluation], goal: Goal) -> dict[str, Interval]:
    """From one evaluation a training seed, with t intervals.

    Seeds that happen to agree on a rate, as when none has a violation, do not make it certain. So its interval is
    never narrower than Wilson's over all the episodes.
    """
    figures = {}
    for name in _names(tests, goal):
        figures[name] = over = mean_interval([each.figures[name] for each in tests])
        if (rate := _rate(tests, name)) and not (over.low is None or over.high is None):
            assert rate.low is not None
            assert rate.high is not None
            low, high = max(0.0, min(over.low, rate.low)), min(1.0, max(over.high, rate.high))
            figures[name] = Interval(over.value, low, high, over.n)
    return figures


def figures_over_episodes(test: Evaluation, goal: Goal) -> dict[str, Interval]:
    """Of one policy. They say nothing of what another training would give."""
    return {
        name: mean_interval([test.extra[name]])
        if name in test.extra
        else _rate([test], name) or mean_interval([each.figure(name) for each in test.episodes])
        for name in _names([test], goal)
    }


def _names(tests: Sequence[Evaluation], goal: Goal) -> list[str]:
    """The original return is left out if the wrappers have not changed it, and nothing asks for it."""
    names = list(mean_figures(tests)) if tests else []
    if ORIGINAL_RETURN in names and ORIGINAL_RETURN not in (goal.objective, *goal.bounds):
        played = (each for test in tests for each in test.episodes)
        if all(math.isclose(each.score, each.metrics[ORIGINAL_RETURN], rel_tol=1e-5, abs_tol=1e-5) for each in played):
            names.remove(ORIGINAL_RETURN)
    return names


def _rate(tests: Sequence[Evaluation], name: str) -> Interval | None:
    """Wilson's interval, if it is a metric that is 0 or 1 in every episode."""
    if name in (RETURN, ORIGINAL_RETURN, *tests[0].extra):
        return None
    values = [each.metrics[name] for test in tests for each in test.episodes]
    return wilson_interval(int(sum(values)), len(values)) if set(values) <= {0, 1} else None
