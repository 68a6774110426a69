"""The tables of scenarios and ablations."""

import shlex
from pathlib import Path

from steeple.stats import Interval
from steeple.studies.evidence import AblateResult
from steeple.studies.results import ScenarioScore, ScenarioTable, number
from steeple.tabular import Cell, Table


def brief(interval: Interval | None, signed: bool = False) -> str:
    if not interval:
        return ""
    value = number(interval.value, signed)
    if interval.low is None or interval.high is None:
        return value
    return f"{value} ({number(interval.low, signed)} to {number(interval.high, signed)})"


def scenario_rows(result: ScenarioTable, policy: str) -> list[list[str]]:
    """For the terminal, with a header."""
    scores = [each for each in result.scores if each.policy == policy]
    others = _other_figures(scores, result.objective)
    header = ["scenario", "use", result.objective, "drop", "worst tenth", "worst", *others]
    rows = [
        [
            *(each.scenario, result.scenarios[each.scenario], brief(each.score), brief(each.drop)),
            "" if each.worst_tenth is None else number(each.worst_tenth),
            number(each.worst.score) if each.worst else "",
            *(brief(each.figures.get(name)) for name in others),
        ]
        for each in scores
    ]
    return [header, *rows]


def replay_command(score: ScenarioScore, env: str | None) -> str:
    """Of its worst episode."""
    assert score.worst
    policy = score.worst.policy.removeprefix(f"{Path.cwd()}/")
    options = ["--scenario", score.scenario, "--seed", str(score.worst.seed), "--episodes", "1"]
    return shlex.join(["steeple", "evaluate", policy, *(["--env", env] if env else []), *options])


def scenario_sheet(result: ScenarioTable) -> Table:
    """With a column for every number."""
    others = _other_figures(result.scores, result.objective)
    header = ["policy", "scenario", "use", "unit", "n", *_bounded(result.objective, "drop"), "drop share"]
    header += ["worst tenth", "worst", "worst seed", "worst policy", *_bounded(*others), "unmet"]
    rows: list[list[Cell]] = [
        [
            *(each.policy, each.scenario, result.scenarios[each.scenario], each.unit, each.score.n),
            *(*_numbers(each.score, each.drop), each.drop_share, each.worst_tenth),
            *((each.worst.score, each.worst.seed, each.worst.policy) if each.worst else [None] * 3),
            *(*_numbers(*map(each.figures.get, others)), "; ".join(each.unmet)),
        ]
        for each in result.scores
    ]
    return Table(header, rows)


def variant_rows(result: AblateResult) -> list[list[str]]:
    """For the terminal, with a header."""
    others = [
        name for name in dict.fromkeys(n for each in result.variants for n in each.figures) if name != result.metric
    ]
    rows = [
        [
            *(each.name, f"{each.score.n if each.score else 0} of {len(each.runs)}", brief(each.score)),
            *(brief(each.figures.get(name)) for name in others),
        ]
        for each in result.variants
    ]
    return [["Variant", "seeds", result.metric, *others], *rows]


def effect_rows(result: AblateResult) -> list[list[str]]:
    """For the terminal, with a header."""
    rows = [
        [" × ".join(each.changes), brief(each.difference, True), "" if each.p_value is None else f"{each.p_value:.2g}"]
        for each in result.effects
    ]
    return [["Effect", f"on {result.metric}", "p"], *rows]


def effect_sheet(result: AblateResult) -> Table:
    header = ["effect", "seeds", *_bounded(f"change in {result.metric}"), "p (Holm)", "size", "clear"]
    rows: list[list[Cell]] = [
        [
            *(" × ".join(each.changes), each.difference.n if each.difference else 0, *_numbers(each.difference)),
            *(each.p_value, each.size, each.clear),
        ]
        for each in result.effects
    ]
    return Table(header, rows)


def _other_figures(scores: list[ScenarioScore], objective: str) -> list[str]:
    return list(dict.fromkeys(name for each in scores for name in each.figures if name != objective))


def _bounded(*names: str) -> list[str]:
    return [f"{name}{end}" for name in names for end in ("", " low", " high")]


def _numbers(*intervals: Interval | None) -> list[Cell]:
    return [value for each in intervals for value in ((each.value, each.low, each.high) if each else [None] * 3)]
