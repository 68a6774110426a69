"""The report's figures, as the plain data that plotly.js draws."""

import html
import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from steeple.report.text import setting_text
from steeple.spec.goals import Goal
from steeple.stats import mean_interval
from steeple.store.records import FAILURES, RunRecord
from steeple.studies.results import TrialResult, TuneResult

Figure = dict[str, Any]
Arms = Sequence[tuple[str, str, Sequence[RunRecord]]]
"""A name, a colour and the finished confirmation runs, for the user's own values and for the winner."""

TUNED, OWN, FAILED, TRIAL = "#0b6bcb", "#c2680a", "#b3261e", "#8a94a0"
_SERIES = (TUNED, OWN, "#1a7f4b", "#7a3fb0", FAILED, "#39424e", "#0a8f9c")


def comparison(arms: Arms) -> Figure:
    """Each seed's test score, joined across the arms, beside each arm's mean and interval."""
    scores = [{run.seed: run.test.score for run in runs if run.test} for _, _, runs in arms]
    data: list[Figure] = [
        {"x": [0, 1], "y": [scores[0][seed], scores[1][seed]], "mode": "lines", "hoverinfo": "skip"}
        | {"line": {"color": "#d5dae0", "width": 1}}
        for seed in (scores[0].keys() & scores[1].keys() if len(arms) == 2 else ())
    ]
    for place, ((_, colour, _), by_seed) in enumerate(zip(arms, scores, strict=True)):
        mean = mean_interval(list(by_seed.values()))
        seeds = {
            "x": [place] * len(by_seed),
            "y": list(by_seed.values()),
            "text": [f"seed {s}" for s in by_seed],
        }
        data.append(
            seeds
            | {
                "mode": "markers",
                "hoverinfo": "text+y",
                "marker": {"color": colour, "size": 8, "opacity": 0.6},
            }
        )
        data.append(
            {
                "x": [place + (0.15 if place else -0.15)],
                "y": [mean.value],
                "mode": "markers",
                "hoverinfo": "y",
                "marker": {"color": colour, "size": 12, "symbol": "diamond"},
                "error_y": {"array": [0 if mean.high is None else mean.high - mean.value], "color": colour},
            }
        )
    names = {"tickvals": list(range(len(arms))), "ticktext": [name for name, _, _ in arms]}
    return figure(data, names | {"range": [-0.6, len(arms) - 0.4], "showgrid": False}, "Test score", legend=False)


def curves(arms: Arms) -> Figure:
    """Every seed's learning curve, and their mean. The runs of an arm share their evaluation steps."""
    data: list[Figure] = []
    for name, colour, runs in arms:
        steps = [point.step for point in runs[0].curve]
        scores = [[point.score for point in run.curve] for run in runs]
        shared = {"x": steps, "legendgroup": name}
        data += [
            shared
            | {"y": y, "mode": "lines", "opacity": 0.3, "showlegend": False, "name": f"seed {run.seed}"}
            | {"line": {"color": colour, "width": 1}}
            for run, y in zip(runs, scores, strict=True)
        ]
        mean = [statistics.fmean(column) for column in zip(*scores, strict=True)]
        data.append(
            shared | {"y": mean, "name": name, "mode": "lines+markers", "line": {"color": colour, "width": 2.5}}
        )
    return figure(data, {"title": {"text": "Environment steps"}, "rangemode": "tozero"}, "Validation score")


def best_so_far(searches: Mapping[str, TuneResult], goal: Goal) -> Figure:
    """For each search, the best validation score against what its trials up to that one have cost."""
    data = []
    for (name, result), colour in zip(searches.items(), itertools.cycle(_SERIES), strict=False):
        costs, best = list(itertools.accumulate(trial.cost for trial in result.trials)), _best(result.trials, goal)
        x, y = [costs[number] for number in best], list(best.values())
        line = {"shape": "hv", "color": colour, "width": 2}
        data.append({"x": [*x, costs[-1]], "y": y + y[-1:], "name": name, "mode": "lines", "line": line})
    return figure(data, {"title": {"text": "Trainings spent"}, "rangemode": "tozero"}, "Best validation score")


def _best(trials: Sequence[TrialResult], goal: Goal) -> dict[int, float]:
    """At each trial that finished and meets the requirements."""
    scores = {
        t.number: t.figures[goal.objective] for t in trials if t.status == "finished" and not goal.shortfall(t.figures)
    }
    return dict(zip(scores, itertools.accumulate(scores.values(), max if goal.sign > 0 else min), strict=True))


def history(trials: Sequence[TrialResult], winner: int | None, goal: Goal) -> Figure:
    """Each trial's validation score, and the best so far."""
    scores, best = {t.number: t.validation_score for t in trials if t.validation_score is not None}, _best(trials, goal)
    others = [number for number in scores if number not in (0, winner)]
    pruned = {number for number in others if trials[number].status == "pruned"}

    def markers(name: str, numbers: list[int], **marker: Any) -> Figure:
        text = [
            "<br>".join(html.escape(f"{k}: {setting_text(v)}", quote=False) for k, v in trials[n].params.items())
            for n in numbers
        ]
        y = [scores.get(n, 0) for n in numbers]
        return {
            "x": numbers,
            "y": y,
            "text": text,
            "name": name,
            "mode": "markers",
            "marker": {"size": 8} | marker,
        }

    data = [
        {"x": list(best), "y": list(best.values()), "name": "Best so far", "mode": "lines", "hoverinfo": "skip"}
        | {"line": {"shape": "hv", "color": TUNED, "width": 1.5}},
        markers("Stopped early", sorted(pruned), color=TRIAL, size=6, symbol="circle-open"),
        markers(
            "Misses a requirement",
            [n for n in others if n not in pruned | best.keys()],
            color=FAILED,
            symbol="circle-open",
        ),
        markers("Finished", [n for n in others if n in best], color=TRIAL),
        markers("Your values", [n for n in scores if n == 0], color=OWN, size=11),
        markers("Winner", [n for n in scores if n == winner and n], color=TUNED, size=15, symbol="star"),
        markers("Failed", [t.number for t in trials if t.status in FAILURES], color=FAILED, symbol="x")
        | {"yaxis": "y2", "hoverinfo": "x+text"},
    ]
    ticks = {"dtick": 1} if len(trials) < 12 else {}
    drawn = figure([trace for trace in data if trace["x"]], {"title": {"text": "Trial"}} | ticks, "Validation score")
    # Failed trials have no score, so they sit along the bottom on an axis of their own.
    drawn["layout"]["yaxis2"] = {"overlaying": "y", "range": [-0.025, 1], "visible": False}
    return drawn


def figure(data: list[Figure], xaxis: Figure, ylabel: str, legend: bool = True) -> Figure:
    axis = {"gridcolor": "#edf0f3", "zeroline": False, "automargin": True}
    layout = {
        "xaxis": axis | xaxis,
        "yaxis": axis | {"title": {"text": ylabel}},
        "showlegend": legend,
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        "margin": {"l": 60, "r": 10, "t": 30, "b": 40},
        "font": {"family": "system-ui, sans-serif", "color": "#39424e"},
        "hovermode": "closest",
    }
    return {"data": data, "layout": layout}
