"""A comparison in the terminal."""

import os
from pathlib import Path

from steeple.comparing.output import Grid, grids
from steeple.comparing.results import Comparison
from steeple.comparing.wording import counted, percent
from steeple.tabular import shown

_MOST_ROWS = 30


def describe(result: Comparison) -> str:
    tables = grids(result)
    over = f" over {counted(len(result.tasks), 'task')}" * (len(result.tasks) > 1)
    normalised = "normalised " * bool(result.normalization)
    lower = ", and lower is better" * (result.direction == "minimize" and not normalised)
    title = f"{normalised}{result.metric}{over}, with {percent(result.confidence)} intervals over seeds{lower}"
    metrics = [(metric, name, value) for name, m in result.methods.items() for metric, value in m.metrics.items()]
    metrics.sort(key=lambda row: row[0])
    parts = [
        shown(result.verdict),
        f"{shown(title[0].upper() + title[1:])}:\n{_columns(tables['methods'])}",
        _columns(tables["pairs"]) if result.pairs else "",
        _columns(_by_task(result)) if len(result.tasks) > 1 and len(result.methods) <= 5 else "",
        _columns(Grid(["Metric", "Method", "Mean"], metrics)) if metrics else "",
        "\n".join(f"Warning: {shown(warning)}" for warning in result.warnings),
    ]
    if result.report:
        report = str(result.report).removeprefix(f"{Path.cwd()}{os.sep}")
        parts.append(f"Report  {report}\nTables  beside it, as Markdown, CSV and LaTeX")
    return "\n\n".join(filter(None, parts))


def _by_task(result: Comparison) -> Grid:
    summaries = [{task: each.summary for task, each in method.tasks.items()} for method in result.methods.values()]
    rows = [[task, *(s.mean if (s := own.get(task)) else None for own in summaries)] for task in result.tasks]
    return Grid(["Task", *result.methods], rows)


def _columns(grid: Grid) -> str:
    table = Grid(grid.header, grid.rows[:_MOST_ROWS]).compact()
    lines = [[shown(cell).replace("−", "-") for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    left = len(grid.rows) - len(table.rows)
    return f"{text}\nand {counted(left, 'more row')}, which --out and --json have" if left else text
