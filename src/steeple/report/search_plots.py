"""Figures of a search."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from steeple.report.importance import GROUPS, Importance
from steeple.report.plots import (
    FAILED,
    OWN,
    SERIES,
    STEPS,
    TRIAL,
    TUNED,
    Figure,
    faint,
    figure,
    label,
    plain,
    rounded,
    rows,
    thinned,
)
from steeple.report.study import Study
from steeple.spec.goals import Goal
from steeple.spec.space import Choice, Dimension
from steeple.store.records import FAILURES
from steeple.studies.results import TrialResult, TuneResult
from steeple.wording import setting_text

MOST_CURVES = 60
_MOST_HOVERS, _HOVER_WIDTH, _MOST_DOTS = 300, 60, 2000
GROUP_COLOURS = dict(zip(GROUPS, ("#1a7f4b", TUNED, "#7a3fb0"), strict=True))


def best_so_far(searches: Mapping[str, TuneResult], goal: Goal) -> Figure:
    """For each search, the best validation score against what its trials up to that one have cost."""
    data = []
    for (name, result), colour in zip(searches.items(), itertools.cycle(SERIES), strict=False):
        costs, best = list(itertools.accumulate(trial.cost for trial in result.trials)), _best(result.trials, goal)
        x, y = [costs[number] for number in best], list(best.values())
        line = {"shape": "hv", "color": colour, "width": 2}
        data.append({"x": [*x, costs[-1]], "y": y + y[-1:], "name": plain(name), "mode": "lines", "line": line})
    return figure(data, {"title": {"text": "Trainings spent"}, "rangemode": "tozero"}, "Best validation score")


def history(trials: Sequence[TrialResult], winner: int | None, goal: Goal) -> Figure:
    """Each trial's validation score, and the best so far. The best trials' points tell their values."""
    scores, best = {t.number: t.validation_score for t in trials if t.validation_score is not None}, _best(trials, goal)
    others = [number for number in scores if number not in (0, winner)]
    pruned, size = {number for number in others if trials[number].status == "pruned"}, 8 if len(trials) < 200 else 5
    ranked = sorted(range(len(trials)), key=lambda n: (n in (0, winner), n in scores, goal.sign * scores.get(n, 0)))
    telling = set(ranked[-_MOST_HOVERS:])

    def markers(name: str, numbers: list[int], **marker: Any) -> Figure:
        text = [_hover(trials[n]) if n in telling else "" for n in numbers]
        points = {"x": numbers, "y": rounded(scores.get(n, 0) for n in numbers), "text": text}
        return points | {"name": name, "mode": "markers", "marker": {"size": size} | marker}

    missing = [n for n in others if n not in pruned and n not in best]
    data = [
        {"x": list(best), "y": rounded(best.values()), "name": "Best so far", "mode": "lines", "hoverinfo": "skip"}
        | {"line": {"shape": "hv", "color": TUNED, "width": 1.5}},
        markers("Stopped early", sorted(pruned), color=TRIAL, size=size - 1, symbol="circle-open"),
        markers("Misses a requirement", missing, color=FAILED, symbol="circle-open"),
        markers("Finished", [n for n in others if n in best], color="#57616d"),
        markers("Your values", [n for n in scores if n == 0], color=OWN, size=11),
        markers("Winner", [n for n in scores if n == winner and n], color=TUNED, size=15, symbol="star"),
        markers("Failed", [t.number for t in trials if t.status in FAILURES], color=FAILED, symbol="x")
        | {"yaxis": "y2", "hoverinfo": "x+text"},
    ]
    ticks = {"dtick": 1} if len(trials) < 12 else {}
    drawn = figure([trace for trace in data if trace["x"]], {"title": {"text": "Trial"}} | ticks, "Validation score")
    # Failed trials have no score, so they sit along the bottom on an axis of their own.
    drawn["layout"]["yaxis2"] = {"overlaying": "y" if scores else "free", "range": [-0.025, 1], "visible": False}
    return drawn


def trial_curves(study: Study, result: TuneResult) -> Figure | None:
    """How trials learnt, and where they were stopped. Of many, an even sample."""
    sample = range(0, len(result.trials), -(-len(result.trials) // MOST_CURVES) or 1)
    marked = {0: ("Your values", OWN)} | ({result.winner: ("Winner", TUNED)} if result.winner else {})
    data = []
    for number in [*(n for n in sample if n not in marked), *marked]:
        name, colour = marked.get(number, (f"Trial {number}", faint(TRIAL, 0.55)))
        for run in [run for run in study.search_runs(number) if run.record.curve][:1]:
            curve = thinned(run.record.curve, 100)
            points = {"x": [each.step for each in curve], "y": rounded(each.score for each in curve)}
            line = {"color": colour, "width": 2.5 if number in marked else 1}
            ending = {"mode": "lines+markers", "marker": {"size": [0] * (len(curve) - 1) + [6], "opacity": 1}}
            data.append(points | ending | {"name": name, "line": line, "showlegend": number in marked})
    return figure(data, STEPS, "Validation score") if data else None


def importance(found: Importance) -> Figure:
    """By group, and within a group by size."""
    ordered = sorted(found.shares, key=lambda each: list(GROUPS).index(str(each.path[0])))
    data: list[Figure] = []
    for group, name in GROUPS.items():
        if own := {i: each for i, each in enumerate(ordered) if each.path[0] == group}:
            bars = {"x": rounded(found.shares[each] for each in own.values()), "y": list(own), "name": name}
            style = {"type": "bar", "orientation": "h", "width": 0.32, "marker": {"color": GROUP_COLOURS[group]}}
            data.append(bars | style | {"hoverinfo": "x", "offset": -0.08})
    drawn = rows(data, [each.label for each in ordered], "Share of the importance", height=40, legend=True)
    chance = {"type": "line", "x0": found.chance, "x1": found.chance, "yref": "paper", "y0": 0, "y1": 1}
    drawn["layout"]["shapes"] += [chance | {"line": {"color": TRIAL, "width": 1, "dash": "4px,3px"}}]
    drawn["layout"]["xaxis"] |= {"tickformat": ".0%", "range": [0, 1.05 * max(found.chance, *found.shares.values())]}
    return drawn


def against(dimension: Dimension, result: TuneResult) -> Figure:
    """Trials' scores against one setting."""
    domain, data = dimension.domain, []
    scored = [each for each in result.trials if each.validation_score is not None and dimension.applies(each.params)]
    inside = [each for each in scored if each.params[dimension.name] in domain]
    colour = GROUP_COLOURS[str(dimension.path[0])]
    for trials, marker in (
        (
            thinned(inside, _MOST_DOTS),
            {"color": colour, "size": 6 if len(inside) < 200 else 4, "opacity": 0.45},
        ),
        ([each for each in inside if each.number == result.winner], {"color": "#1c232c", "size": 12, "symbol": "star"}),
    ):
        x = [each.params[dimension.name] for each in trials]
        if isinstance(domain, Choice):
            x = [(domain.index(v) or 0) + 0.4 * (t.number * 0.618 % 1 - 0.5) for v, t in zip(x, trials, strict=True)]
        y = rounded(each.validation_score or 0.0 for each in trials)
        data.append({"x": rounded(x), "y": y, "mode": "markers", "marker": marker, "hoverinfo": "y"})
    if isinstance(domain, Choice):
        names = [label(setting_text(each)) for each in domain.options]
        axis: Figure = {"tickvals": list(range(len(names))), "ticktext": names, "range": [-0.5, len(names) - 0.5]}
    else:
        ticks = domain.grid(3)  # Plotly would label a logarithmic axis with bare digits.
        axis = {"type": "log", "tickvals": ticks, "ticktext": [f"{each:.3g}" for each in ticks]} if domain.log else {}
    return figure(data, axis | {"title": {"text": label(dimension.label)}}, "Validation score", legend=False)


def _best(trials: Sequence[TrialResult], goal: Goal) -> dict[int, float]:
    """At each trial that finished and meets the requirements."""
    scores = {
        t.number: t.figures[goal.objective] for t in trials if t.status == "finished" and not goal.shortfall(t.figures)
    }
    return dict(zip(scores, itertools.accumulate(scores.values(), max if goal.sign > 0 else min), strict=True))


def _hover(trial: TrialResult) -> str:
    return "<br>".join(plain(f"{name}: {setting_text(value)[:_HOVER_WIDTH]}") for name, value in trial.params.items())
