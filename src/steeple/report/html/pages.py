"""Rendering the HTML reports from their templates. Each page is one file, with plotly.js and its data inside.

A `Chapter` holds what a page shows of one *experiment*: a training, a hyperparameter search or an ablation. A *suite*
is a file of several experiments, which are its *tasks*.
"""

import base64
from functools import cache
from pathlib import Path

import jinja2

from steeple.common.files import write_atomically
from steeple.common.templating import FORMATTING_FILTERS, CompiledTemplateCache
from steeple.config.sections.settings import Settings
from steeple.envs.faults import summarize_error
from steeple.evaluation.results import SearchComparison
from steeple.report.html.chapter import Chapter
from steeple.report.html.diagnostics import NUM_PROMINENT_DIAGNOSTICS
from steeple.report.html.downloads import latest_params
from steeple.report.html.experiment import ReportedSuite, read_reported_results
from steeple.report.html.importance import SECTION_TITLES
from steeple.report.html.plots import run_plots, search_plots
from steeple.report.html.plots.figures import Figure
from steeple.report.html.prose import format_assignments, write_suite_conclusion
from steeple.report.phrases import (
    REFERENCE_OUTCOMES,
    describe_retraining,
    format_params,
    format_policy_score,
    label_reference,
)
from steeple.report.result_tables import effect_name, other_metric_names
from steeple.report.table_formats import TABLE_FORMATS, format_cell, latex_cell
from steeple.store.folder import ResultsFolder

_TEMPLATES = "steeple.report.html"
_MAX_ERROR_LENGTH = 1500


def write_report_page(path: Path) -> Path:
    """Write `report.html` into a results folder, from the folder's files alone, and return its path.

    This takes no lock, opens no database and runs none of the user's code.
    """
    results = read_reported_results(path)
    if isinstance(results, ReportedSuite):
        page = _render_suite(results)
    else:
        chapter = Chapter(results)
        page = render_standalone_page("report.html", chapter=chapter, figures=chapter.figures)

    report_file = ResultsFolder(path).report_file
    write_atomically(report_file, page)
    return report_file


def render_search_comparison(result: SearchComparison, settings: Settings) -> str:
    """Return the page that compares several searches on one experiment."""
    figures = {"progress": search_plots.plot_best_so_far(result.searches, settings.goal)}
    return render_standalone_page("search_comparison.html", result=result, settings=settings, figures=figures)


def render_standalone_page(template: str, **values: object) -> str:
    """Render a template that extends `page.html`. It needs `figures`: each plot by the id of its element."""
    return html_environment(_TEMPLATES).get_template(template).render(plotly=plotly_script(), **values)


@cache
def html_environment(package: str) -> jinja2.Environment:
    """Return a Jinja environment for a package's HTML templates, which can use the report's templates and filters."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader(_TEMPLATES)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        bytecode_cache=CompiledTemplateCache(),
    )
    environment.filters |= FORMATTING_FILTERS
    environment.filters |= {
        "abridged": _abridge,
        "assignments": format_assignments,
        "cell": format_cell,
        "data_url": _to_data_url,
        "effect_name": effect_name,
        "label_reference": label_reference,
        "latest_params": latest_params,
        "latex": latex_cell,
        "other_metric_names": other_metric_names,
        "params": format_params,
        "policy_score": format_policy_score,
        "retraining": describe_retraining,
        "summary": summarize_error,
    }
    environment.globals |= {
        "MAX_SEEDS_DRAWN": run_plots.MAX_SEEDS_DRAWN,
        "MAX_TRIAL_CURVES": search_plots.MAX_TRIAL_CURVES,
        "NUM_PROMINENT_DIAGNOSTICS": NUM_PROMINENT_DIAGNOSTICS,
        "REFERENCE_OUTCOMES": REFERENCE_OUTCOMES,
        "SECTION_COLOURS": search_plots.SECTION_COLOURS,
        "SECTION_TITLES": SECTION_TITLES,
        "TABLE_FORMATS": TABLE_FORMATS,
    }
    return environment


def plotly_script() -> str:
    """Return the source of plotly.js, as the plotly package ships it."""
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs())


def _render_suite(suite: ReportedSuite) -> str:
    """Return the page of one command on several tasks, in which each task with a result has a chapter."""
    chapters: dict[str, Chapter | None] = dict.fromkeys(suite.tasks)
    figures: dict[str, Figure] = {}
    for number, (name, experiment) in enumerate(suite.tasks.items(), 1):
        if experiment:
            chapter = Chapter(experiment, prefix=f"task{number}-")
            chapters[name] = chapter
            figures |= {chapter.prefix + plot: figure for plot, figure in chapter.figures.items()}

    verdict = write_suite_conclusion(suite)
    return render_standalone_page("suite.html", suite=suite, verdict=verdict, chapters=chapters, figures=figures)


def _abridge(error: str | None) -> str:
    """Cut the middle out of a long error, since the cause of a traceback is at one of its ends."""
    text = error or ""
    if len(text) <= _MAX_ERROR_LENGTH:
        return text
    half = _MAX_ERROR_LENGTH // 2
    return f"{text[:half]}\n… (the run's record has the rest) …\n{text[-half:]}"


def _to_data_url(text: str) -> str:
    """Return an address that holds a text, so that a link can offer it for download without a server."""
    encoded = base64.b64encode(text.encode(errors="backslashreplace")).decode()
    return f"data:text/plain;charset=utf-8;base64,{encoded}"
