"""Turning a table of results into runs, for `steeple compare`.

The table is a `Sheet`, whose cells are all text. It is *long* if one column holds all scores, and *wide* if each method
has a column. Its columns of names are held as `Labels`, with an integer code for each row. The result is a `RunGroup`
for each method and task.

A *method* is one of the algorithms or configurations that are compared, and a *task* is an environment that it was
trained on.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from steeple.common.formatting import format_count, join_first_words
from steeple.common.sheets.numerals import FAILURE_WORDS
from steeple.comparison.names import canonical_spelling, parse_run_path
from steeple.comparison.options import ComparisonOptions
from steeple.comparison.readers.tables.columns import classify_columns, drop_summary_rows, select_rows
from steeple.comparison.readers.tables.headings import counts_environment_steps, heading_key, score_kind_of
from steeple.comparison.readers.tables.labels import Labels, combine_codes, find_disagreeing_rows
from steeple.comparison.readers.tables.rllib import RllibTrial, is_rllib_trial, tidy_rllib_trial
from steeple.comparison.readers.tables.rows import RowClassifier
from steeple.comparison.readers.tables.sheet import Sheet
from steeple.comparison.readers.tables.steeple_exports import is_steeple_export, tidy_steeple_export
from steeple.comparison.readers.tables.trackers import tidy_tracker_export
from steeple.comparison.run_groups import (
    ENVIRONMENT_STEPS,
    MAX_SCORE,
    SCORE_KIND,
    FailureCause,
    MethodPath,
    RunGroup,
)
from steeple.errors import InputError
from steeple.stats.strata import Floats, Indices

_UNFINISHED_STATUSES = {*FAILURE_WORDS, "killed", "interrupted", "pruned", "running"}
_RATE_HEADING = re.compile("success|rate$")
_DOPAMINE_HEADINGS = ["agent", "iteration", "value"]
"""The headings of the baseline results that Google's Dopamine publishes."""
_GENERIC_FILE_NAME = re.compile(r"(?i)data|records?|results?|scores?|runs?")


class TableReader:
    """Reads the tables of one comparison, and recognises those that particular tools have written."""

    def __init__(self, options: ComparisonOptions) -> None:
        self._options = options
        self._rllib_trials: dict[Path, list[RllibTrial]] = {}
        """The trials of each RLlib experiment that has been met, so that its folder is listed only once."""

    def read(self, sheet: Sheet, path: Path, name: str | None) -> list[RunGroup]:
        """Return the runs in a sheet, and add to its warnings. `name` is what the user calls the table."""
        options = self._options
        select_rows(sheet, options.where)
        drop_summary_rows(sheet)

        if is_steeple_export(sheet):
            tidy_steeple_export(sheet, options.named_headings.values())
        elif is_rllib_trial(sheet):
            tidy_rllib_trial(sheet, path, options, self._rllib_trials)
        else:
            tidy_tracker_export(sheet, path, options)
        return _LabelledTable(sheet, path, options).to_run_groups(name)


class _LabelledTable:
    """A sheet in which every row has been given its method, task, seed and step.

    The rows that share all four are one *point*. Several rows of a point are test episodes, and are averaged.
    """

    def __init__(self, sheet: Sheet, path: Path, options: ComparisonOptions) -> None:
        self._sheet = sheet
        self._columns = classify_columns(sheet, options)
        self._roles = self._columns.roles
        is_one_run = "seed" not in self._roles and options.rows != "seeds"
        self._parsed_path = sheet.parsed_path or parse_run_path(path.absolute().with_suffix(""), is_one_run=is_one_run)

        as_spelt = {
            role: Labels.from_required_column(sheet, self._roles[role], role)
            for role in ("method", "task")
            if role in self._roles
        }
        merged = {role: self._merge_spellings(labels) for role, labels in as_spelt.items()}
        self._methods = merged.get("method") or Labels.constant("", len(sheet))
        self._tasks = merged.get("task") or Labels.constant(self._task_of_file(path), len(sheet))

        groups = combine_codes(self._methods.codes, self._tasks.codes)
        classifier = RowClassifier(
            sheet, self._columns, options, groups=groups, path=path, path_seed=self._parsed_path.seed
        )
        self._seeds, self._steps, self._is_summary = classifier.classify()
        for role, labels in as_spelt.items():
            if len(labels.names) > len(merged[role].names):
                self._check_spellings_are_one(role, labels, groups)

        self._conditions = self._read_conditions()
        self._statuses = Labels.from_column(sheet, self._roles["status"]) if "status" in self._roles else None

    def to_run_groups(self, source_name: str | None) -> list[RunGroup]:
        """Return a group for each method and task. `source_name` is what the user calls the table."""
        sheet = self._sheet
        unused = [sheet.header[column] or "the one with no heading" for column in self._columns.unknown_columns]
        if unused:
            sheet.warnings.append(f"{sheet.file} has columns that are not used: {join_first_words(unused)}.")

        if not self._columns.is_wide:
            return self._read_long_table(source_name)
        return self._read_wide_table(source_name)

    def _read_long_table(self, source_name: str | None) -> list[RunGroup]:
        """Return the groups of a table in which one column holds the scores of all methods."""
        all_rows = np.arange(len(self._sheet))
        method_paths = self._method_paths(self._methods.names, source_name)
        return list(self._split_into_groups(all_rows, self._methods, self._read_metrics(), method_paths))

    def _read_wide_table(self, source_name: str | None) -> list[RunGroup]:
        """Return the groups of a table in which each method has a column of scores."""
        sheet = self._sheet
        names = [sheet.header[column] for column in self._columns.method_columns]
        if "" in names:
            raise sheet.error(
                "has a column of numbers with no heading.",
                kind="missing_heading",
                advice="Name its method, or take it out.",
            )
        method_paths = self._method_paths(names, source_name)
        groups: list[RunGroup] = []
        for name, column in zip(names, self._columns.method_columns, strict=True):
            scores = sheet.numbers(column)
            rows = self._filled_rows(name, scores)
            groups += self._split_into_groups(rows, Labels.constant(name, len(sheet)), {"score": scores}, method_paths)
        return groups

    def _task_of_file(self, path: Path) -> str:
        """Return the task of a table without a task column, or an empty name if nothing shows it."""
        if self._parsed_path.task:
            return self._parsed_path.task
        # Dopamine's baselines have a file for each game, with all the agents in it.
        is_dopamine = path.suffix == ".json" and sorted(map(heading_key, self._sheet.header)) == _DOPAMINE_HEADINGS
        if is_dopamine and len(self._methods.names) > 1 and not _GENERIC_FILE_NAME.fullmatch(path.stem):
            return path.stem
        return ""

    def _method_paths(self, names: list[str], source_name: str | None) -> dict[str, MethodPath]:
        """Return the full name of each method. A table's only method is named by the user, or else after the file."""
        if len(names) == 1 and source_name:
            return {names[0]: (source_name,)}
        if names == [""]:
            return {"": self._parsed_path.method_path}
        return {name: (f"{source_name}/{name}" if source_name else name,) for name in names}

    def _merge_spellings(self, labels: Labels) -> Labels:
        """Give names such as PPO and ppo the spelling that most rows have."""
        spellings: dict[str, list[str]] = {}
        for code in np.argsort(-np.bincount(labels.codes), kind="stable").tolist():
            spellings.setdefault(canonical_spelling(labels.names[code]), []).append(labels.names[code])
        for alike in spellings.values():
            if len(alike) > 1:
                self._sheet.warnings.append(f"In {self._sheet.file}, {join_first_words(alike)} are taken for one name.")
        return labels.renamed([spellings[canonical_spelling(name)][0] for name in labels.names])

    def _check_spellings_are_one(self, role: str, as_spelt: Labels, groups: Indices) -> None:
        """Refuse two spellings that each have a score for the same seed and step, since they may be two things."""
        keys = [groups, self._seeds.codes]
        if self._steps is not None:
            keys.append(pd.factorize(self._steps)[0])
        if "episode" in self._roles:
            keys.append(Labels.from_column(self._sheet, self._roles["episode"]).codes)

        rows = find_disagreeing_rows(combine_codes(*keys), as_spelt.codes)
        if rows:
            first, second = rows
            raise self._sheet.error(
                f"has seed {self._seeds.at(second)} of {as_spelt.at(second)!r}, and line {self._sheet.line(first)} "
                f"has it of {as_spelt.at(first)!r}.",
                kind="ambiguous_spelling",
                advice=f"If those are one {role}, give each run a seed of its own. If they are two, give them names "
                "that differ in more than case or spacing.",
                row=second,
            )

    def _read_conditions(self) -> dict[str, Labels]:
        """Return the columns that must be equal for a fair comparison, and the kind of score if that is known."""
        sheet = self._sheet
        conditions = {
            name: Labels.from_column(sheet, column) for name, column in self._columns.condition_columns.items()
        }
        score_kind = None if self._columns.is_wide else score_kind_of(sheet.header[self._roles["score"]])
        if score_kind:
            conditions[SCORE_KIND] = Labels.constant(score_kind, len(sheet))
        return conditions

    def _read_metrics(self) -> dict[str, Floats]:
        """Read the numeric columns of a long table, with the score first. Only the score has to be readable."""
        sheet = self._sheet
        score_column = self._roles["score"]
        metrics = {sheet.header[score_column].lower(): sheet.numbers(score_column)}
        for column in self._columns.metric_columns:
            try:
                metrics.setdefault(sheet.header[column].lower(), sheet.numbers(column))
            except InputError as error:
                sheet.warnings.append(f"The column {sheet.header[column]} is left out. {error}")
        return metrics

    def _filled_rows(self, method: str, scores: Floats) -> Indices:
        """Return the rows in which a method of a wide table has anything. A shorter column is fewer seeds."""
        rows = np.flatnonzero(~np.isnan(scores))
        num_empty = len(scores) - len(rows)
        if self._steps is None and num_empty:
            self._sheet.warnings.append(
                f"In {self._sheet.file}, {method} has {format_count(num_empty, 'empty cell')}. "
                "If a seed failed, write `failed` there, and it will be shown."
            )
        return rows

    def _split_into_groups(
        self, rows: Indices, methods: Labels, metrics: dict[str, Floats], method_paths: Mapping[str, MethodPath]
    ) -> Iterator[RunGroup]:
        """Average the rows of each point, and yield the points of each method and task as a group."""
        # A table may have a million rows, so they are sorted once and then cut wherever a key changes.
        steps = np.zeros(len(self._sheet)) if self._steps is None else self._steps
        keys = np.stack([steps, self._seeds.codes, self._tasks.codes, methods.codes])
        rows = rows[np.lexsort(keys[:, rows])]
        new_step, new_seed, new_task, new_method = np.diff(keys[:, rows], prepend=np.nan) != 0
        starts_group = new_task | new_method
        starts_run = starts_group | new_seed
        point_starts = np.flatnonzero(starts_run | new_step)
        point_edges = np.append(point_starts, len(rows))

        means = {name: _average_stretches(values[rows], point_starts) for name, values in metrics.items()}
        rate_episodes = _find_rates(metrics, episodes_per_point=int(np.diff(point_edges).min()))

        group_edges = [*np.flatnonzero(starts_group[point_starts]).tolist(), len(point_starts)]
        for start, end in itertools.pairwise(group_edges):
            point_rows = rows[point_starts[start:end]]
            yield self._build_run_group(
                method_paths[methods.at(point_rows[0])],
                all_rows=rows[point_edges[start] : point_edges[end]],
                point_rows=point_rows,
                run_of_point=np.cumsum(starts_run[point_starts[start:end]]) - 1,
                means={name: values[start:end] for name, values in means.items()},
                rate_episodes=rate_episodes,
            )

    def _build_run_group(
        self,
        method_path: MethodPath,
        *,
        all_rows: Indices,
        point_rows: Indices,
        run_of_point: Indices,
        means: dict[str, Floats],
        rate_episodes: dict[str, int | None],
    ) -> RunGroup:
        """Return the group of one method on one task.

        `all_rows` has every row of the group, and `point_rows` the first row of each of its points. `run_of_point` and
        each of the `means` have a value for each point. The first of the `means` is the score.
        """
        score_metric = next(iter(means))
        is_scored = np.isfinite(means[score_metric])
        steps = None if self._steps is None else self._steps[point_rows]
        first_points = np.flatnonzero(np.diff(run_of_point, prepend=-1))
        seed_codes = self._seeds.codes[point_rows[first_points]]

        conditions = {}
        for name, labels in self._conditions.items():
            values = {labels.names[code] for code in np.unique(labels.codes[all_rows])} - {""}
            if values:
                conditions[name] = values

        step_heading = self._sheet.header[self._roles.get("step", 0)]
        parsed = self._parsed_path
        is_named_by_path = method_path == parsed.method_path and self._seeds.names == [parsed.seed]
        return RunGroup(
            method_path=method_path,
            task=self._tasks.at(point_rows[0]) or None,
            source=self._sheet.file,
            seeds=[self._seeds.names[code] for code in seed_codes.tolist()],
            run_of_row=run_of_point[is_scored],
            steps=None if steps is None else steps[is_scored],
            metrics={name: values[is_scored] for name, values in means.items()},
            score_metric=score_metric,
            failures=self._find_failures(point_rows, run_of_point, steps, means[score_metric]),
            rate_episodes=rate_episodes,
            conditions=conditions,
            step_label=ENVIRONMENT_STEPS if steps is None or counts_environment_steps(step_heading) else step_heading,
            is_summary=self._is_summary,
            numbered_path=parsed.numbered_path if is_named_by_path else None,
        )

    def _find_failures(
        self, point_rows: Indices, run_of_point: Indices, steps: Floats | None, scores: Floats
    ) -> dict[int, FailureCause]:
        """Return the runs that end without a finite score, or with a status that says they did not finish."""
        last_points = np.flatnonzero(np.diff(run_of_point, append=-1))
        last_rows = point_rows[last_points]
        is_scored = np.isfinite(scores)
        has_no_score = np.bincount(run_of_point, is_scored) == 0
        has_failed = has_no_score | np.isinf(scores[last_points])

        if steps is not None:
            # A blank after a run's last score is a failure only at a step where other seeds have a score.
            last_scored_step = np.full(len(last_points), -np.inf)
            np.maximum.at(last_scored_step, run_of_point[is_scored], steps[is_scored])
            is_after_last_score = ~is_scored & (steps > last_scored_step[run_of_point])
            should_have_score = np.isin(steps, steps[is_scored]) | np.isinf(scores)
            has_failed[run_of_point[is_after_last_score & should_have_score]] = True

        def location(run: int) -> str:
            return f"{self._sheet.file}:{self._sheet.line(last_rows[run])}"

        failures = {
            run: FailureCause("failed", f"{location(run)} has no finite score.")
            for run in np.flatnonzero(has_failed).tolist()
        }
        if self._statuses:
            statuses = [name.lower() for name in self._statuses.names]
            unfinished_codes = [code for code, status in enumerate(statuses) if status in _UNFINISHED_STATUSES]
            final_codes = self._statuses.codes[last_rows]
            for run in np.flatnonzero(np.isin(final_codes, unfinished_codes)).tolist():
                failures[run] = FailureCause(statuses[final_codes[run]], f"{location(run)} says so.")
        return failures


def _average_stretches(values: Floats, starts: Indices) -> Floats:
    """Average the values from each of the `starts` up to the next, without the blanks.

    A mean is NaN if all of its values are blank, and infinite if any of them has failed.
    """
    values = np.where(np.abs(values) > MAX_SCORE, np.inf, values)
    is_filled = ~np.isnan(values)
    counts = np.add.reduceat(is_filled.astype(np.intp), starts)
    totals = np.add.reduceat(np.where(is_filled, values, 0), starts)
    return np.asarray(totals / np.where(counts, counts, np.nan))


def _find_rates(metrics: Mapping[str, Floats], episodes_per_point: int) -> dict[str, int | None]:
    """Return the metrics that are rates between 0 and 1, each with the number of episodes behind a point.

    That number is known only if every row is 0 or 1, and so is one episode. Otherwise it is None.
    """
    rates: dict[str, int | None] = {}
    for name, values in metrics.items():
        finite = values[np.isfinite(values)]
        if ((finite == 0) | (finite == 1)).all():
            rates[name] = episodes_per_point
        elif _RATE_HEADING.search(heading_key(name)) and ((finite >= 0) & (finite <= 1)).all():
            rates[name] = None
    return rates
