"""Statistics for comparing agents. SciPy is imported only when it is needed.

The exported functions take one score for each independent training seed:

- `summaries` describes one sample, and `intervals` has the `Interval` type and the intervals of a rate.
- `aggregates` has the mean, median, IQM and performance profile over several tasks, and `curves` a band for curves.
- `significance` tests whether two methods differ, with the help of `permutation`. `effects` says by how much.
- `strata` holds scores by task, and `bootstrap` decides when to resample them.

Three further modules take one value for each episode, to judge whether a trained policy is fit to deploy: `bounds`
gives one-sided bounds on a mean, `blocks` compares two policies that take turns, and `sequential` says when a growing
sample may be judged. `pareto` finds and measures the best trade-offs between several objectives.
"""

from steeple.stats.aggregates import Aggregates, aggregate, performance_profile, rate_interval
from steeple.stats.curves import Band, curve_band
from steeple.stats.effects import cohens_d, hedges_g, probability_of_improvement, seeds_needed
from steeple.stats.intervals import Interval, exact_interval, wilson_interval
from steeple.stats.significance import Significance, holm, paired_difference, paired_test, permutation_test, welch_test
from steeple.stats.summaries import Summary, cvar, mean_interval, summarize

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
    "paired_difference",
    "paired_test",
    "performance_profile",
    "permutation_test",
    "probability_of_improvement",
    "rate_interval",
    "seeds_needed",
    "summarize",
    "welch_test",
    "wilson_interval",
]
