"""Statistics over independent runs. The unit is the training seed. SciPy is imported only when it is needed."""

from steeple.stats.aggregates import Aggregates, aggregate, mean_over_tasks, performance_profile, rate_over_tasks
from steeple.stats.curves import Band, curve_band, on_grid, step_grid
from steeple.stats.effects import cohens_d, hedges_g, probability_of_improvement, seeds_needed
from steeple.stats.intervals import Interval, exact_interval, mean_interval, paired_difference, wilson_interval
from steeple.stats.samples import Summary, cvar, summarize
from steeple.stats.significance import Significance, holm, paired_test, permutation_test, welch_test

__all__ = [
    "Aggregates",
    "Band",
    "Interval",
    "Significance",
    "Summary",
    "aggregate",
    "cohens_d",
    "curve_band",
    "cvar",
    "exact_interval",
    "hedges_g",
    "holm",
    "mean_interval",
    "mean_over_tasks",
    "on_grid",
    "paired_difference",
    "paired_test",
    "performance_profile",
    "permutation_test",
    "probability_of_improvement",
    "rate_over_tasks",
    "seeds_needed",
    "step_grid",
    "summarize",
    "welch_test",
    "wilson_interval",
]
