"""Statistics over independent runs."""

from steeple.stats.intervals import Interval, mean_interval, paired_difference

__all__ = ["Interval", "mean_interval", "paired_difference"]
