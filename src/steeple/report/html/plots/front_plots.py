"""Plots of a Pareto front: the best trade-offs that a search has found between several objectives."""

import itertools
from collections.abc import Sequence
from typing import Any

from steeple.evaluation.results import TuneResult
from steeple.report.html.plots.figures import (
    TRIAL_COLOUR,
    TUNED_COLOUR,
    Figure,
    Trace,
    make_figure,
    round_for_plot,
    short_label,
)
from steeple.stats import Interval


def plot_front(result: TuneResult) -> list[Figure]:
    """Draw the front's points over the search's trials, once for each pair of objectives."""
    figures = []
    for x_name, y_name in itertools.combinations(result.objectives, 2):
        traces = [_trials_trace(result, x_name, y_name), _points_trace(result, x_name, y_name)]
        figures.append(
            make_figure(traces, {"title": {"text": _axis_title(result, x_name)}}, _axis_title(result, y_name))
        )
    return figures


def _trials_trace(result: TuneResult, x_name: str, y_name: str) -> Trace:
    trials = [trial for trial in result.trials if trial.status == "finished"]
    return {
        "type": "scatter",
        "mode": "markers",
        "name": "Trials, in validation",
        "x": round_for_plot(trial.figures[x_name] for trial in trials),
        "y": round_for_plot(trial.figures[y_name] for trial in trials),
        "hovertext": [f"Trial {trial.number}" for trial in trials],
        "marker": {"color": TRIAL_COLOUR, "size": 7, "opacity": 0.6},
    }


def _points_trace(result: TuneResult, x_name: str, y_name: str) -> Trace:
    x_values = [point.figures[x_name] for point in result.front]
    y_values = [point.figures[y_name] for point in result.front]
    return {
        "type": "scatter",
        "mode": "markers+text",
        "name": "The front, in testing",
        "x": round_for_plot(interval.value for interval in x_values),
        "y": round_for_plot(interval.value for interval in y_values),
        "error_x": _error_bars(x_values),
        "error_y": _error_bars(y_values),
        "text": [str(point.number) for point in result.front],
        "textposition": "top right",
        "cliponaxis": False,
        "marker": {"color": TUNED_COLOUR, "size": 10, "symbol": "diamond"},
    }


def _error_bars(intervals: Sequence[Interval]) -> dict[str, Any]:
    above = [0 if interval.high is None else interval.high - interval.value for interval in intervals]
    below = [0 if interval.low is None else interval.value - interval.low for interval in intervals]
    return {"array": round_for_plot(above), "arrayminus": round_for_plot(below), "color": TUNED_COLOUR, "width": 0}


def _axis_title(result: TuneResult, name: str) -> str:
    better = "higher" if result.objectives[name] == "maximize" else "lower"
    return f"{short_label(name)} ({better} is better)"
