"""What a job's page shows of its progress: the plots, the leaderboard, and the failures grouped by their reason.

A *job* here is a whole `steeple train` or `steeple tune` command, in a process of its own. A *trial* is one set of
hyperparameters, and a *run* is one training with one seed. After a search, the *winner* (the best trial) and the
*baseline* (trial 0, with the user's own values) are retrained on new seeds, in runs whose purpose is `confirm`.
"""

import re
from collections import Counter, defaultdict
from functools import partial
from typing import NamedTuple

from steeple.envs.faults import summarize_error
from steeple.evaluation.results import TrialResult
from steeple.report.html.plots.figures import (
    BASELINE_COLOUR,
    SERIES_COLOURS,
    STEPS_AXIS,
    TRIAL_COLOUR,
    TUNED_COLOUR,
    Figure,
    escape_markup,
    make_figure,
    round_for_plot,
    with_opacity,
)
from steeple.report.html.plots.search_plots import plot_search_history
from steeple.report.progress_file import CommandProgress, RunProgress
from steeple.store.records import FAILED_STATUSES

_MAX_LEADERS = 8
_MAX_FAILURE_GROUPS = 10
_MAX_NAMES_PER_GROUP = 5
_RUNNING_COLOUR = "#1a7f4b"
_LAST_POINT_SIZE = 6


class FailureGroup(NamedTuple):
    """Trials or runs that have failed for the same reason."""

    names: str
    """The first few of them, as one phrase."""
    reason: str
    traceback: str | None


class Dashboard(NamedTuple):
    """The changing parts of a job's page."""

    figures: dict[str, Figure]
    """The plots, by the id of their element in the page."""
    trial_counts: Counter[str]
    """The number of trials with each status."""
    leaders: list[TrialResult]
    """The best trials so far, best first."""
    failures: list[FailureGroup]


class _CurveStyle(NamedTuple):
    """How one kind of run is drawn among the learning curves."""

    layer: int
    """Higher layers matter more, and are drawn on top."""
    legend_name: str
    colour: str


def build_dashboard(progress: CommandProgress, winner: int | None) -> Dashboard:
    """Return the dashboard of a job. `winner` is the number of the trial that has won, if the search is over."""
    goal = progress.goal

    def rank(trial: TrialResult) -> tuple[bool, bool, tuple[float, float]]:
        # Trials that went the whole way lead, since a score from part of the way says less.
        return trial.number == winner, trial.status == "finished", goal.rank_key(trial.figures)

    # The trials of a front are scored under different weights, and so cannot be ranked.
    rankable = [] if progress.seeks_front else progress.trials
    scored = sorted((trial for trial in rankable if trial.validation_score is not None), key=rank, reverse=True)
    runs_with_curves = [run for run in progress.runs if run.curve]
    figures = {}
    if runs_with_curves and not progress.seeks_front:
        figures["curves"] = _plot_curves(runs_with_curves, is_adaptive=progress.is_adaptive)
    if scored and not progress.is_adaptive:  # Its trials differ in length, and it has no baseline among them.
        figures["history"] = plot_search_history(progress.trials, winner, goal)
    return Dashboard(
        figures=figures,
        trial_counts=Counter(trial.status for trial in progress.trials),
        leaders=scored[:_MAX_LEADERS],
        failures=_group_failures(progress),
    )


def _curve_style(run: RunProgress, *, is_adaptive: bool) -> _CurveStyle:
    if is_adaptive and run.purpose == "final":
        return _CurveStyle(2, "The best trials", TUNED_COLOUR)
    if is_adaptive and run.purpose == "confirm":
        return _CurveStyle(3, f"Trial {run.trial} on new seeds", SERIES_COLOURS[run.trial % len(SERIES_COLOURS)])
    if run.purpose in ("confirm", "final"):
        is_baseline = run.trial == 0
        return _CurveStyle(2, "Your values", BASELINE_COLOUR) if is_baseline else _CurveStyle(3, "Winner", TUNED_COLOUR)
    if run.purpose == "ablate":
        variant_name = run.label.rpartition(", seed")[0]
        return _CurveStyle(1, escape_markup(variant_name), SERIES_COLOURS[run.trial % len(SERIES_COLOURS)])
    if run.status == "running":
        return _CurveStyle(4, "Training now", _RUNNING_COLOUR)
    if run.purpose == "search":
        return _CurveStyle(0, "Earlier trials", with_opacity(TRIAL_COLOUR, 0.6))
    return _CurveStyle(1, "Seeds that have ended", TUNED_COLOUR)


def _plot_curves(runs: list[RunProgress], *, is_adaptive: bool) -> Figure:
    traces = []
    in_legend = set()
    style_of = partial(_curve_style, is_adaptive=is_adaptive)
    for run in sorted(runs, key=style_of):
        style = style_of(run)
        steps, scores = zip(*run.curve, strict=True)
        traces.append(
            {
                "x": steps,
                "y": round_for_plot(scores),
                "mode": "lines+markers",
                "marker": {"size": [0] * (len(steps) - 1) + [_LAST_POINT_SIZE]},
                "line": {"color": style.colour, "width": 2 if style.layer else 1},
                "hovertext": escape_markup(run.label),
                "hoverinfo": "y+text",
                "name": style.legend_name,
                "legendgroup": style.legend_name,
                "showlegend": style.legend_name not in in_legend,
            }
        )
        in_legend.add(style.legend_name)
    return make_figure(traces, STEPS_AXIS, "Validation score")


def _group_failures(progress: CommandProgress) -> list[FailureGroup]:
    """Return the largest groups first. Reasons that differ only in their numbers count as one."""
    failed_trials = [trial for trial in progress.trials if trial.status in FAILED_STATUSES]
    reasons = [(f"trial {trial.number}", trial.error or trial.status) for trial in failed_trials]
    tracebacks = {}
    for run in progress.runs:
        if run.error:
            reason = summarize_error(run.error)
            tracebacks[_without_numbers(reason)] = run.error
            if run.purpose != "search":  # A search's run is there already, as its trial.
                reasons.append((run.label, reason))

    names_by_group: dict[str, list[str]] = defaultdict(list)
    latest_reason = {}
    for name, reason in reasons:
        group = _without_numbers(reason)
        names_by_group[group].append(name)
        latest_reason[group] = reason

    largest = sorted(names_by_group, key=lambda group: -len(names_by_group[group]))[:_MAX_FAILURE_GROUPS]
    return [
        FailureGroup(_first_names(names_by_group[group]), latest_reason[group], tracebacks.get(group))
        for group in largest
    ]


def _without_numbers(reason: str) -> str:
    return re.sub(r"[\d.,]+", "", reason)


def _first_names(names: list[str]) -> str:
    shown = "; ".join(names[:_MAX_NAMES_PER_GROUP])
    others = len(names) - _MAX_NAMES_PER_GROUP
    return f"{shown} and {others:,} more" if others > 0 else shown
