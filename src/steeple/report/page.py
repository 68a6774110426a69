"""The HTML report of a tuning: one file, which opens offline."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from steeple.report import plots
from steeple.report.text import change_text, duration, policy_score_text, setting_text
from steeple.spec.experiment import Experiment
from steeple.spec.settings import Settings
from steeple.store.records import TrialRecord
from steeple.studies.results import SearchComparison, TuneResult, interval_text, number

_LARGEST_VIDEO = 20 * 2**20


def render_report(
    result: TuneResult, experiment: Experiment, trials: Mapping[int, TrialRecord], provenance: dict[str, Any]
) -> str:
    runs = {run.id: run for trial in trials.values() for run in trial.runs.values()}
    winner, goal = result.winner, experiment.settings.goal
    sides = [
        ("Your values", plots.OWN, result.baseline_runs),
        ("Tuned", plots.TUNED, result.runs if winner else ()),
    ]
    finished = [(name, colour, [runs[run.id] for run in side if run.score is not None]) for name, colour, side in sides]
    arms = [arm for arm in finished if arm[2]]
    figures = {"history": plots.history(result.trials, winner, goal)}
    if arms:
        figures |= {"comparison": plots.comparison(arms), "curves": plots.curves(arms)}
    return render(
        "report.html",
        result=result,
        experiment=experiment,
        settings=experiment.settings,
        winner=winner,
        steps=sum(max(0, run.steps - run.span.first) for run in runs.values()),
        provenance=provenance,
        figures=figures,
        video=result.video and _address(result.video),
    )


def _address(video: Path) -> str:
    """Within the page, unless it is large."""
    if video.stat().st_size > _LARGEST_VIDEO:
        return video.name
    return f"data:video/mp4;base64,{base64.b64encode(video.read_bytes()).decode()}"


def render_comparison(result: SearchComparison, settings: Settings) -> str:
    figures = {"progress": plots.best_so_far(result.searches, settings.goal)}
    return render("comparison.html", result=result, settings=settings, figures=figures)


def render(template: str, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("steeple.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters |= {
        "number": number,
        "interval": interval_text,
        "policy_score": policy_score_text,
        "setting": setting_text,
        "duration": duration,
        "change": change_text,
    }
    return templates.get_template(template).render(plotly=get_plotlyjs(), **values)
