"""Working out what each column means in a table of RL results that is passed to `steeple compare`.

The table is a `Sheet`, whose cells are all text. It is *long* if one column holds the scores and another may name the
method, and *wide* if each method has a column of scores. A column's *role* is a key of `HEADINGS_BY_ROLE`, such as
`method`, `seed`, `step` or `score`.

A *method* is one of the algorithms or configurations that are compared, and a *task* is an environment that it was
trained on.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steeple.common.formatting import join_first_words
from steeple.common.sheets.numerals import has_spreads, is_numeric_column
from steeple.common.suggestions import suggest_name
from steeple.comparison.options import ComparisonOptions
from steeple.comparison.readers.tables import headings
from steeple.comparison.readers.tables.headings import CONDITION_HEADINGS, HEADINGS_BY_ROLE, heading_key
from steeple.comparison.readers.tables.labels import Labels, combine_codes
from steeple.comparison.readers.tables.sheet import Sheet

_ROW_NUMBER_HEADING = re.compile(r"|unnamed\d+|index|indexlevel\d+|id|no|nr|row")
"""The heading of a column that may only number the rows, such as the index that pandas writes."""
_SUMMARY_WORD = re.compile(
    r"(?i)\s*((grand )?totals?|sum|mean|average|avg|median|std(ev|dev)?|sd|se|min|max|overall|all)\s*[.:]?\s*"
)
"""A cell such as "Mean" or "Total", which marks a row that sums up others."""
_MAX_VALUES_SUGGESTED = 20


@dataclass(frozen=True, kw_only=True)
class ColumnMeanings:
    """What the columns of a table are. Every number is the index of a column."""

    roles: dict[str, int]
    """The column that has each role, for the roles that the table has."""
    method_columns: list[int]
    """In a wide table, the column of scores of each method. Empty in a long one."""
    metric_columns: list[int]
    """In a long table, the numeric columns other than the score."""
    unknown_columns: list[int]
    """The columns of text whose meaning is not known."""
    hyperparameter_columns: list[int]
    spread_columns: list[int]
    """The columns of standard deviations and the like, which show that the scores are means."""

    @property
    def is_wide(self) -> bool:
        """Whether each method has a column of its own."""
        return bool(self.method_columns)

    @property
    def score_columns(self) -> list[int]:
        """The column of each method in a wide table, or the one score column of a long table."""
        return self.method_columns or [self.roles["score"]]

    @property
    def condition_columns(self) -> dict[str, int]:
        """The columns that must be equal for a fair comparison, by the name of the condition."""
        return {role: column for role, column in self.roles.items() if role in CONDITION_HEADINGS}


def select_rows(sheet: Sheet, where: Mapping[str, str]) -> None:
    """Keep only the rows that match `--where`, which gives the wanted value for each of some headings."""
    for heading, wanted in where.items():
        cells = sheet.cells(_find_named_column(sheet, heading)).str.strip()
        is_wanted = cells == wanted
        if not is_wanted.any():
            raise sheet.error(
                f"has no row whose {heading} is {wanted!r}.",
                kind="no_matching_row",
                advice=suggest_name(wanted, cells.unique()[:_MAX_VALUES_SUGGESTED]),
            )
        sheet.keep_rows(is_wanted)


def drop_summary_rows(sheet: Sheet) -> None:
    """Drop rows such as "Mean" or "Total", which would count as one more seed."""
    method_column = sheet.find(*HEADINGS_BY_ROLE["method"])
    task_column = sheet.find(*HEADINGS_BY_ROLE["task"])
    seed_column = sheet.find(*HEADINGS_BY_ROLE["seed"])

    has_summary_word = {}
    for column in {0, method_column, task_column, seed_column}:
        if column is not None:
            cells = sheet.cells(column)
            words = [cell for cell in cells.unique().tolist() if _SUMMARY_WORD.fullmatch(cell)]
            if words:
                has_summary_word[column] = cells.isin(words).to_numpy()
    if not has_summary_word:
        return

    is_summary = np.any(list(has_summary_word.values()), axis=0)
    if seed_column is not None:  # A method may be called "mean", but then its rows have a seed and a task.
        is_run = _is_filled(sheet, seed_column) & ~has_summary_word.get(seed_column, np.False_)
        if task_column is not None:
            is_run &= _is_filled(sheet, task_column)
        is_summary &= ~is_run

    lines = sheet.frame.index[is_summary].tolist()
    if lines:
        sheet.warnings.append(
            f"In {sheet.file}, a row that sums up others is left out: line {join_first_words(lines)}."
        )
        sheet.keep_rows(~is_summary)


def classify_columns(sheet: Sheet, options: ComparisonOptions) -> ColumnMeanings:
    """Work out what the columns are, from what the user has named, from their headings, and then from their cells."""
    roles = _find_roles(sheet, options)
    if len(sheet) == 0:
        raise sheet.error("has a header but no rows.", kind="no_rows", advice="Add one for each seed.")

    header = sheet.header
    remaining = _columns_without_role(sheet, roles)
    hyperparameters = [column for column in remaining if headings.names_hyperparameter(header[column])]
    remaining = [column for column in remaining if column not in hyperparameters]
    numeric = [column for column in remaining if is_numeric_column(sheet.cells(column))]
    unknown = [column for column in remaining if column not in numeric]
    spreads = [column for column in numeric if headings.names_spread(header[column])]
    _check_distinct_headings(sheet, [*roles.values(), *numeric])

    leaves_a_score = len(numeric) > 1 or "score" in roles
    if numeric and leaves_a_score and _looks_like_x_axis(sheet, numeric[0], roles):
        _assign_x_axis(sheet, numeric.pop(0), roles)

    method_columns = []
    if "score" not in roles:
        candidates = [
            column for column in numeric if column not in spreads and not headings.names_x_axis(header[column])
        ]
        is_grouped = _is_grouped_by_unknown_text(sheet, roles, unknown)
        if candidates and not is_grouped and _could_be_methods(sheet, candidates, roles):
            method_columns = candidates
        else:
            roles["score"] = _pick_score_column(sheet, candidates, roles, is_grouped=is_grouped)

    return ColumnMeanings(
        roles=roles,
        method_columns=method_columns,
        metric_columns=[] if method_columns else [column for column in numeric if column != roles["score"]],
        unknown_columns=unknown,
        hyperparameter_columns=hyperparameters,
        spread_columns=spreads,
    )


def _find_named_column(sheet: Sheet, heading: str) -> int:
    """Return the column that the user means by a heading, which need not be spelt exactly."""
    if heading in sheet.header:
        return sheet.header.index(heading)
    column = sheet.find(heading_key(heading))
    if column is None:
        advice = suggest_name(heading, filter(None, sheet.header))
        raise sheet.error(f"has no column {heading!r}.", kind="missing_column", advice=advice)
    return column


def _find_roles(sheet: Sheet, options: ComparisonOptions) -> dict[str, int]:
    """Return the columns that the user or the tool has named, and those whose headings say what they are."""
    named = sheet.tool_headings | options.named_headings
    roles = {role: _find_named_column(sheet, heading) for role, heading in named.items()}

    keys = [heading_key(heading) for heading in sheet.header]
    for role, usual_keys in HEADINGS_BY_ROLE.items():
        matches = [column for column, key in enumerate(keys) if key in usual_keys and column not in roles.values()]
        if matches and role not in roles:
            matches.sort(key=lambda column: usual_keys.index(keys[column]))
            roles[role] = next((column for column in matches if not _is_empty(sheet, column)), matches[0])
    return roles


def _columns_without_role(sheet: Sheet, roles: Mapping[str, int]) -> list[int]:
    """Return the columns that are left to explain, and warn of those that have a heading and nothing under it."""
    columns = range(len(sheet.header))
    empty = [column for column in columns if _is_empty(sheet, column)]
    empty_headings = [sheet.header[column] for column in empty if sheet.header[column]]
    if empty_headings:
        sheet.warnings.append(f"{sheet.file} has nothing under {join_first_words(empty_headings)}.")

    explained = {*roles.values(), *empty}
    return [column for column in columns if column not in explained and not _is_bookkeeping(sheet, column)]


def _is_filled(sheet: Sheet, column: int) -> NDArray[np.bool_]:
    """Return for each row whether its cell in a column holds more than spaces."""
    return np.asarray(sheet.cells(column).str.strip() != "", bool)


def _is_empty(sheet: Sheet, column: int) -> bool:
    return not any(sheet.cells(column).to_numpy())


def _is_bookkeeping(sheet: Sheet, column: int) -> bool:
    """Return whether a column only numbers the rows, or is a second column of seeds or of episodes."""
    key = heading_key(sheet.header[column])
    if _ROW_NUMBER_HEADING.fullmatch(key):
        return is_numeric_column(sheet.cells(column)) and (column == 0 or _counts_up(sheet, column))
    return key in HEADINGS_BY_ROLE["seed"] or key in HEADINGS_BY_ROLE["episode"]


def _counts_up(sheet: Sheet, column: int) -> bool:
    """Return whether a column's distinct values are consecutive whole numbers."""
    values = np.unique(pd.to_numeric(sheet.cells(column), errors="coerce"))
    return len(values) > 1 and bool((np.diff(values) == 1).all())


def _check_distinct_headings(sheet: Sheet, columns: Sequence[int]) -> None:
    """Raise an `InputError` if two of these columns have the same heading."""
    for first, second in itertools.pairwise(sorted(sheet.header[column] for column in set(columns))):
        if first == second:
            raise sheet.error(
                f"has two columns called {first!r}.", kind="duplicate_column", advice="Rename one, or take it out."
            )


def _looks_like_x_axis(sheet: Sheet, column: int, roles: Mapping[str, int]) -> bool:
    """Return whether a column rises in every run as no score would: alike in all runs, or by equal amounts."""
    if "score" in roles and ("step" in roles or column > roles["score"]):
        return False

    values = pd.Series(pd.to_numeric(sheet.cells(column), errors="coerce").to_numpy(np.float64))
    labels = [Labels.from_column(sheet, roles[role]).codes for role in ("method", "task", "seed") if role in roles]
    by_run = values.groupby(combine_codes(np.zeros(len(sheet), np.intp), *labels))
    rises = by_run.diff().dropna()
    if values.isna().any() or rises.empty or (rises <= 0).any():
        return False

    if "seed" in roles and by_run.ngroups > 1:
        values_by_position = values.groupby(by_run.cumcount())
        return bool((values_by_position.nunique() == 1).all())

    # Without a seed column, 1, 2, 3 may number the seeds, and a method's scores may happen to rise evenly.
    rises_evenly = len(rises) > 1 and rises.nunique() == 1
    return "score" in roles and rises_evenly and rises.iloc[0] > 1


def _assign_x_axis(sheet: Sheet, column: int, roles: dict[str, int]) -> None:
    """Give a rising column the role of the episode if it counts from 0 or 1, and otherwise that of the step."""
    counts_episodes = sheet.numbers(column, whole=True).min() <= 1 and _counts_up(sheet, column)
    role = "episode" if counts_episodes else "step"
    if role not in roles:
        roles[role] = column
        sheet.warnings.append(
            f"In {sheet.file}, {sheet.header[column]} rises in every run, so it is taken for the {role}."
        )


def _is_grouped_by_unknown_text(sheet: Sheet, roles: Mapping[str, int], unknown_columns: Sequence[int]) -> bool:
    """Return whether the first column is text that groups the rows, as methods or tasks under another heading would."""
    if not unknown_columns or "task" in roles or "method" in roles:
        return False
    is_first = unknown_columns[0] < min(roles.values(), default=1)
    return is_first and sheet.cells(unknown_columns[0]).nunique() > 1


def _could_be_methods(sheet: Sheet, columns: Sequence[int], roles: Mapping[str, int]) -> bool:
    """Return whether each of these numeric columns could hold the scores of one method."""
    if "method" in roles or "run name" in roles:
        return False
    return not any(headings.names_logged_metric(sheet.header[column]) for column in columns)


def _pick_score_column(sheet: Sheet, candidates: Sequence[int], roles: Mapping[str, int], *, is_grouped: bool) -> int:
    """Return the candidate that is clearly the score of a long table, or raise an error that says how to name it."""
    names = [sheet.header[column] for column in candidates]
    score_heading = headings.pick_score_heading(names)
    if score_heading and not is_grouped:
        return candidates[names.index(score_heading)]

    if "seed" not in roles and any(has_spreads(sheet.cells(column)) for column in candidates):
        raise sheet.error(
            "has means with their spreads and no seeds, so no test can be made.",
            kind="means_without_seeds",
            advice="To see the means side by side, give it a task column and a column for each method, or choose one "
            "column with --metric.",
        )

    advice = "Give it a column called score."
    if names:
        advice = (
            f"Say which of {join_first_words(names)} it is, as in --metric {names[-1]!r}, and name any other as in "
            "--column method=HEADING or --column task=HEADING."
        )
    raise sheet.error("has no column that is clearly the score.", kind="unclear_score_column", advice=advice)
