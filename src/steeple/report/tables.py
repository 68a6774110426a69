"""The report's numbers as tables that a reader can save."""

from collections.abc import Iterator

from steeple.report.evidence_plots import effect_name
from steeple.report.study import Study
from steeple.report.text import setting_text
from steeple.stats import Interval
from steeple.studies.evidence import AblateResult
from steeple.studies.results import ScenarioTable, TrialResult, TuneResult
from steeple.tabular import Cell, Table

_MOST_ROWS = 20_000


def tables(study: Study) -> dict[str, Table]:
    """Those that have rows, and not so many that they would swell the page."""
    figures = [(arm.name, name, *_cells(each), each.n) for arm in study.arms for name, each in arm.figures.items()]
    curves = [
        (arm.name, run.record.seed, point.step, point.score)
        for arm in study.arms
        for run in arm.runs
        for point in run.record.curve
    ]
    found = {
        "figures": Table(("configuration", "figure", "mean", "low", "high", "seeds"), figures),
        "curves": Table(("configuration", "seed", "step", "score"), curves),
    }
    if isinstance(result := study.result, TuneResult):
        found["trials"] = _trials(result, list(dict.fromkeys(each.name for each in study.searched)))
    if isinstance(result, AblateResult):
        effects = [(effect_name(each), *_cells(each.difference), each.size, each.p_value) for each in result.effects]
        found["effects"] = Table(("change", "effect", "low", "high", "effect size", "p"), effects)
    if study.scenarios:
        header = "policy", "scenario", "use", "score", "low", "high", "drop", "worst tenth", "worst", "its seed"
        found["scenarios"] = Table(header, list(_scenarios(study.scenarios)))
    return {name: table for name, table in found.items() if 0 < len(table.rows) <= _MOST_ROWS}


def latex_text(text: str) -> str:
    """Escaped as a table's cell is."""
    return Table([text], []).latex().splitlines()[2].removesuffix(r" \\") + "\n"


def latest_params(trial: TrialResult) -> dict[str, object]:
    return trial.params | (trial.schedule[-1]["params"] if trial.schedule else {})


def _trials(result: TuneResult, names: list[str]) -> Table:
    rows = []
    for trial in result.trials:
        values = map(latest_params(trial).get, names)
        cells = [value if value is None or isinstance(value, int | float) else setting_text(value) for value in values]
        rows.append((trial.number, trial.status, trial.validation_score, trial.steps, trial.seeds, *cells))
    return Table(("trial", "status", "validation score", "steps", "seeds", *names), rows)


def _scenarios(table: ScenarioTable) -> Iterator[tuple[Cell, ...]]:
    for each in table.scores:
        worst = (each.worst.score, each.worst.seed) if each.worst else (None, None)
        use, drop = table.scenarios[each.scenario], each.drop.value if each.drop else None
        yield each.policy, each.scenario, use, *_cells(each.score), drop, each.worst_tenth, *worst


def _cells(interval: Interval | None) -> tuple[Cell, ...]:
    return (interval.value, interval.low, interval.high) if interval else (None, None, None)
