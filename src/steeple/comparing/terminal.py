"""A comparison in the terminal."""

from steeple.comparing.output import tables_of
from steeple.comparing.results import Comparison
from steeple.tabular import Table, shown
from steeple.wording import counted, paragraphs, percent, short, warning_lines

_MOST_ROWS = 30


def describe(result: Comparison) -> str:
    tables = tables_of(result)
    over = f" over {counted(len(result.tasks), 'task')}" * (len(result.tasks) > 1)
    normalised = "normalised " * bool(result.normalization)
    lower = ", and lower is better" * (result.direction == "minimize" and not normalised)
    title = f"{normalised}{result.metric}{over}, with {percent(result.confidence)} intervals over seeds{lower}"
    metrics = [(metric, name, value) for name, m in result.methods.items() for metric, value in m.metrics.items()]
    metrics.sort(key=lambda row: row[0])
    return paragraphs(
        shown(result.verdict),
        f"{shown(title[0].upper() + title[1:])}:\n{_columns(tables['methods'])}",
        _columns(tables["pairs"]) if result.pairs else "",
        _columns(_by_task(result)) if len(result.tasks) > 1 and len(result.methods) <= 5 else "",
        _columns(Table(["Metric", "Method", "Mean"], metrics)) if metrics else "",
        warning_lines(map(shown, result.warnings)),
        f"Report  {short(result.report)}\nTables  beside it, as Markdown, CSV and LaTeX" if result.report else "",
    )


def _by_task(result: Comparison) -> Table:
    summaries = [{task: each.summary for task, each in method.tasks.items()} for method in result.methods.values()]
    rows = [[task, *(s.mean if (s := own.get(task)) else None for own in summaries)] for task in result.tasks]
    return Table(["Task", *result.methods], rows)


def _columns(table: Table) -> str:
    text, left = Table(table.header, table.rows[:_MOST_ROWS]).text(), len(table.rows[_MOST_ROWS:])
    return f"{text}\nand {counted(left, 'more row')}, which --out and --json have" if left else text
