"""Statistics over independent runs. SciPy is imported only when a function needs it."""

from steeple.stats.intervals import Interval, exact_interval, mean_interval, paired_difference, wilson_interval
from steeple.stats.samples import Summary, cvar, summarize
from steeple.stats.significance import Significance, holm, paired_test

__all__ = [
    "Interval",
    "Significance",
    "Summary",
    "cvar",
    "exact_interval",
    "holm",
    "mean_interval",
    "paired_difference",
    "paired_test",
    "summarize",
    "wilson_interval",
]
