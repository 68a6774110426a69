"""Rearranging the exports of Weights & Biases, MLflow and TensorBoard, so that each row is one score of one run.

Tables that people lay out in the same ways, with a column for each run or a column of run names, are handled too. The
table is a `Sheet`, whose cells are all text, and is changed in place. A column's *role* is what it means, such as
`method` or `seed`, and its *key* is its heading in lower case and without punctuation.

This is for `steeple compare`, in which a *method* is an algorithm or configuration and a *task* is an environment.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steeple.common.formatting import join_first_words
from steeple.common.sheets.file_formats import TENSORBOARD_HEADER
from steeple.common.sheets.numerals import is_numeric_column
from steeple.common.suggestions import suggest_name
from steeple.comparison.names import ParsedRunName, parse_run_names, parse_run_path
from steeple.comparison.options import ComparisonOptions
from steeple.comparison.readers.tables import headings
from steeple.comparison.readers.tables.headings import CERTAIN_SEED_HEADINGS, HEADINGS_BY_ROLE, heading_key
from steeple.comparison.readers.tables.sheet import Sheet
from steeple.comparison.readers.tables.trends import goes_both_ways

_RUN_NAME = "run name"
"""The heading that the column of run names is given, which is also the name of its role."""
_CHART_LINE = re.compile(r"(?P<run>.+) - (?P<metric>.+?)(?P<band>__MIN|__MAX)?", re.IGNORECASE)
"""A heading in W&B's export of a chart. Each line has three columns: its values, and the two edges of its band."""
_CHART_GROUP = re.compile(r"[\w./]+: (?P<name>.+)")
"""What W&B calls a line that is the mean of a group of runs, as in `Group: ppo`."""
_RUN_LIST_HEADINGS = ("state", "runtime", "created", "starttime", "sourcetype", "runid")
"""The keys of columns that, beside a column of names, show a table to be a tracker's list of runs."""
_RUN_DETAIL_HEADING = re.compile(
    r"id|notes|user|tags.*|created|updated|runtime|sweep|hostname|commit|description|jobtype|group|starttime|endtime|"
    r"duration|source(type|name)|experimentid|artifacturi|timestamp|walltime|wandb.*"
)
"""A column in a list of runs that says nothing about their results."""


def tidy_tracker_export(sheet: Sheet, path: Path, options: ComparisonOptions) -> None:
    """Rearrange a sheet if it has one of the trackers' layouts, and leave any other as it is."""
    if _is_wandb_chart(sheet):
        _tidy_wandb_chart(sheet, options)
    elif sorted(map(heading_key, sheet.header)) == sorted(map(heading_key, TENSORBOARD_HEADER)):
        _tidy_tensorboard_download(sheet, path)
    else:
        _tidy_metric_history(sheet, options)
        _tidy_run_columns(sheet, options)
        _tidy_run_list(sheet, options)


def drop_replaced_rows(sheet: Sheet, step_column: int) -> None:
    """Drop the rows of a single run that were logged again after it was resumed from a checkpoint."""
    steps = sheet.numbers(step_column, whole=True)
    changes = np.diff(steps)
    if not goes_both_ways(changes):
        return

    # Both of these have a value for each row but the last.
    lowest_later_step = _accumulate_from_end(np.fmin, steps[1:])
    is_resumed_later = _accumulate_from_end(np.logical_or, changes < 0)
    is_replaced = np.append(is_resumed_later & (steps[:-1] >= lowest_later_step), False)

    first_resumed_row = int(np.argmax(changes < 0)) + 1
    sheet.warnings.append(
        f"{sheet.file} goes back to an earlier step on line {sheet.line(first_resumed_row)}, as a resumed run does. "
        "The rows that this replaces are left out."
    )
    sheet.keep_rows(~is_replaced)


def _accumulate_from_end(combine: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
    """Return for each position what `combine` makes of the values from there to the end, such as their minimum."""
    return np.flip(combine.accumulate(np.flip(values)))


def _is_wandb_chart(sheet: Sheet) -> bool:
    """Return whether a table is W&B's export of a chart: an x axis, and a column `RUN - METRIC` for each line."""
    lines = [match for match in map(_CHART_LINE.fullmatch, sheet.header) if match]
    if not lines:
        return False
    if any(line["band"] for line in lines):
        return True

    has_logged_metric = any(headings.mentions_return(line["metric"]) or "/" in line["metric"] for line in lines)
    has_seeded_runs = all(name.seed for name in parse_run_names([line["run"] for line in lines]))
    other_keys = [heading_key(heading) for heading in sheet.header if not _CHART_LINE.fullmatch(heading)]
    has_x_axis = len(other_keys) == 1 and other_keys[0] not in HEADINGS_BY_ROLE["seed"] + HEADINGS_BY_ROLE["task"]
    return has_x_axis and (has_logged_metric or has_seeded_runs)


def _tidy_wandb_chart(sheet: Sheet, options: ComparisonOptions) -> None:
    """Keep the lines of one metric of a W&B chart, and stack them so that each row is one point of one run."""
    runs_by_metric: dict[str, dict[int, str]] = {}
    axis_columns = []
    for column, heading in enumerate(sheet.header):
        line = _CHART_LINE.fullmatch(heading)
        if line and not line["band"] and not headings.names_x_axis(line["metric"]):
            runs_by_metric.setdefault(line["metric"], {})[column] = line["run"]
        elif not line and heading and is_numeric_column(sheet.cells(column)):
            axis_columns.append(column)
    if not axis_columns or not runs_by_metric:
        raise sheet.error(
            "is a chart without numbers on both axes.",
            kind="chart_without_axes",
            advice="Export one of a score against steps.",
        )

    metric = _pick_metric(sheet, list(runs_by_metric), options)
    run_of_column = runs_by_metric[metric]
    runs = list(run_of_column.values())
    groups = [match for match in map(_CHART_GROUP.fullmatch, runs) if match]
    if len(groups) == len(runs):  # Each line is the mean of a group's runs.
        sheet.is_summary = True
        parsed_names = [ParsedRunName(group["name"], task=None, seed=None) for group in groups]
    else:
        parsed_names = parse_run_names(runs)

    axis_heading = sheet.header[axis_columns[0]]
    _stack_run_columns(sheet, axis_columns[:1], run_of_column, score_heading=metric)
    _add_columns_from_names(sheet, dict(zip(runs, parsed_names, strict=True)), options)
    sheet.tool_headings = {"step": axis_heading, "score": metric}


def _tidy_tensorboard_download(sheet: Sheet, path: Path) -> None:
    """Tidy TensorBoard's download of one scalar of one run, which is `RUN.csv` or `run-RUN-tag-TAG.csv`."""
    run_name = re.sub(r"^run[-_](.*)-tag-.*", r"\1", path.stem)
    sheet.parsed_path = parse_run_path(path.absolute().parent / run_name)
    sheet.drop_columns(_columns_with_keys(sheet, "walltime"))
    drop_replaced_rows(sheet, step_column=sheet.find("step") or 0)


def _tidy_metric_history(sheet: Sheet, options: ComparisonOptions) -> None:
    """Keep only one metric of a table that has a row for each metric and step, such as MLflow's history."""
    name_column = sheet.find("key", "metric", "metricname", "tag")
    value_column = sheet.find("value")
    if name_column is None or value_column is None or sheet.header[name_column] in options.named_headings.values():
        return

    metric_of_row = sheet.cells(name_column).str.strip()
    metrics = metric_of_row.unique().tolist()
    if heading_key(options.named_headings.get("score", "")) == "value" and len(metrics) == 1:
        return

    metric = _pick_metric(sheet, metrics, options)
    sheet.keep_rows(metric_of_row == metric)
    sheet.header[value_column] = metric
    sheet.tool_headings = {"score": metric}
    sheet.drop_columns([name_column, *_columns_with_keys(sheet, "timestamp", "walltime")])


def _tidy_run_columns(sheet: Sheet, options: ComparisonOptions) -> None:
    """Stack a table that has a column for each run, under headings such as `ppo_seed0` or `seed 1`."""
    if "score" in options.named_headings or "seed" in options.columns or sheet.tool_headings:
        return
    if sheet.has_role("score") or sheet.has_role("seed"):
        return

    parsed_names = parse_run_names(sheet.header)
    run_of_column = {column: sheet.header[column] for column, name in enumerate(parsed_names) if name.seed}
    shared_columns = [column for column, heading in enumerate(sheet.header) if heading and column not in run_of_column]
    unexplained = [
        column
        for column in shared_columns
        if not headings.is_known_heading(sheet.header[column], options) and is_numeric_column(sheet.cells(column))
    ]
    if len(run_of_column) < 2:
        return
    # One unknown column of numbers before the runs is their x axis. Any more could be methods.
    if len(unexplained) > 1 or any(column > min(run_of_column) for column in unexplained):
        return

    if unexplained and not sheet.has_role("step"):
        sheet.tool_headings = {"step": sheet.header[unexplained[0]]}
    _stack_run_columns(sheet, shared_columns, run_of_column, score_heading="score")
    _add_columns_from_names(sheet, {run: parsed_names[column] for column, run in run_of_column.items()}, options)


def _tidy_run_list(sheet: Sheet, options: ComparisonOptions) -> None:
    """Derive methods, tasks and seeds from a column of run names, as in a tracker's list of runs."""
    name_column = sheet.find(*HEADINGS_BY_ROLE[_RUN_NAME], "name", "run")
    if name_column is None or sheet.header[name_column] in options.columns.values():
        return
    if is_numeric_column(sheet.cells(name_column)):
        return

    runs = sheet.cells(name_column).unique().tolist()
    parsed_names = dict(zip(runs, parse_run_names(runs), strict=True))
    is_tracker_list = sheet.has(*_RUN_LIST_HEADINGS)
    has_method = _has_column_for(sheet, "method", options)
    if not is_tracker_list and not all(name.method and name.seed for name in parsed_names.values()):
        # These are no run names, but under the heading "Name" they may be methods.
        if heading_key(sheet.header[name_column]) == "name" and not has_method and sheet.has_role("score"):
            sheet.tool_headings["method"] = sheet.header[name_column]
        return

    group_column = sheet.find("group")
    if group_column is not None and not has_method and all(sheet.cells(group_column)):
        sheet.add_columns({"method": sheet.cells(group_column)})
    sheet.header[name_column] = _RUN_NAME

    has_run_ids = "seed" in options.columns or sheet.has(*CERTAIN_SEED_HEADINGS, "runid")
    if sheet.has("state", "runtime") and not has_run_ids and len(runs) < len(sheet):
        # W&B has a row for each run, and lets runs share a name.
        sheet.add_columns({"run id": [f"{sheet.file}:{line}" for line in sheet.frame.index]})
    _add_columns_from_names(sheet, parsed_names, options)

    if is_tracker_list:
        details = [
            column
            for column, heading in enumerate(sheet.header)
            if _RUN_DETAIL_HEADING.fullmatch(heading_key(heading)) and heading not in options.named_headings.values()
        ]
        sheet.drop_columns(details)


def _pick_metric(sheet: Sheet, metrics: Sequence[str], options: ComparisonOptions) -> str:
    """Return the logged metric to compare: the one that the user asked for, or the one that is clearly the score."""
    wanted = options.named_headings.get("score")
    if wanted:
        if wanted in metrics:
            return wanted
        index = headings.find_heading([heading_key(wanted)], metrics)
        if index is None:
            advice = suggest_name(wanted, metrics)
            raise sheet.error(f"has no metric called {wanted!r}.", kind="unknown_metric", advice=advice)
        return metrics[index]

    score = headings.pick_score_heading(metrics)
    if score is None:
        raise sheet.error(
            f"has several metrics: {join_first_words(metrics)}.",
            kind="several_metrics",
            advice=f"Choose one, as in --metric {metrics[0]!r}.",
        )
    return score


def _stack_run_columns(
    sheet: Sheet, shared_columns: Sequence[int], run_of_column: Mapping[int, str], *, score_heading: str
) -> None:
    """Put the runs' columns under each other, beside the shared ones. A run gets no row where its cell is blank."""
    runs = list(run_of_column.values())
    for run in runs:
        if runs.count(run) > 1:
            raise sheet.error(
                f"has two runs called {run!r}.", kind="duplicate_column", advice="Rename one, or take it out."
            )

    blocks = []
    for column, run in run_of_column.items():
        block = sheet.frame.iloc[:, [*shared_columns, column]].set_axis(range(len(shared_columns) + 1), axis=1)
        filled = block[(sheet.cells(column) != "").to_numpy(bool)]
        if filled.empty:
            sheet.warnings.append(f"{sheet.file} has nothing under {sheet.header[column]}.")
        blocks.append(filled.assign(name=run).astype(object))
    sheet.header = [*(sheet.header[column] for column in shared_columns), score_heading, _RUN_NAME]
    sheet.frame = pd.concat(blocks)


def _add_columns_from_names(
    sheet: Sheet, parsed_names: Mapping[str, ParsedRunName], options: ComparisonOptions
) -> None:
    """Add the columns of methods, tasks and seeds that the table lacks and that the names of its runs imply."""
    run_of_row = sheet.cells(sheet.header.index(_RUN_NAME))
    added = {}

    if not _has_column_for(sheet, "method", options):
        if any(name.method for name in parsed_names.values()):
            added["method"] = run_of_row.map({run: name.method or run for run, name in parsed_names.items()})
        else:
            sheet.warnings.append(f"The names of the runs in {sheet.file} give no method, so the file counts as one.")

    if not _has_column_for(sheet, "task", options) and all(name.task for name in parsed_names.values()):
        added["task"] = run_of_row.map({run: name.task for run, name in parsed_names.items()})

    has_certain_seeds = "seed" in options.columns or sheet.has(*CERTAIN_SEED_HEADINGS)
    if not has_certain_seeds and all(name.seed for name in parsed_names.values()):
        added["seed"] = run_of_row.map({run: name.seed for run, name in parsed_names.items()})
    elif not _has_column_for(sheet, "seed", options) and not sheet.is_summary:
        added["run"] = run_of_row

    if added:
        sheet.add_columns(added)


def _has_column_for(sheet: Sheet, role: str, options: ComparisonOptions) -> bool:
    """Return whether the user has named a column for a role, or the table has one of its usual headings."""
    return role in options.columns or sheet.has_role(role)


def _columns_with_keys(sheet: Sheet, *keys: str) -> list[int]:
    return [column for column, heading in enumerate(sheet.header) if heading_key(heading) in keys]
