"""Working out which rows of a table of RL results are one training, and at which step each row was scored.

Every interval and test takes the seeds to be independent. So rows become seeds only where the file shows that they
are, or the user says so with `--rows`. A table that could be read in two ways is refused.

Rows are grouped by arrays of integer codes, at three levels: a *group* is one method (an algorithm or configuration)
on one task (an environment), a *run* is one seed of a group, and a *point* is one training step of a run.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from steeple.common.sheets.numerals import has_spreads
from steeple.comparison.options import ComparisonOptions
from steeple.comparison.readers.tables.columns import ColumnMeanings
from steeple.comparison.readers.tables.headings import CERTAIN_SEED_HEADINGS, HEADINGS_BY_ROLE, heading_key
from steeple.comparison.readers.tables.labels import Labels, combine_codes, find_disagreeing_rows
from steeple.comparison.readers.tables.sheet import Sheet
from steeple.comparison.readers.tables.trends import (
    changes_within_runs,
    goes_both_ways,
    has_clear_trend,
    number_within_runs,
)
from steeple.comparison.run_groups import BUDGET_TOLERANCE
from steeple.errors import InputError
from steeple.stats.strata import Floats, Indices

_TRANSITION_HEADING = re.compile(r"(action|obs|observation)\d*|terminated|truncated")
"""The heading of a column which shows that a table's rows are the steps of episodes, and not of a training."""


class RowMeanings(NamedTuple):
    """What the rows of a table are."""

    seeds: Labels
    steps: Floats | None
    is_summary: bool
    """Whether each score stands for all of a method's seeds, as in a paper's table."""


class RowClassifier:
    """Works out the seed and the step of each row of one table, and refuses a table that does not show them.

    `columns` says what the table's columns mean. `groups` has a code for each row's method and task. `path_seed` is the
    seed in the file's path, if it has one.
    """

    def __init__(
        self,
        sheet: Sheet,
        columns: ColumnMeanings,
        options: ComparisonOptions,
        *,
        groups: Indices,
        path: Path,
        path_seed: str | None,
    ) -> None:
        self._sheet = sheet
        self._columns = columns
        self._roles = columns.roles
        self._groups = groups
        self._path = path
        self._path_seed = path_seed
        self._rows_option = options.rows
        self._was_rows_option_used = False
        self._is_seed_column_named = "seed" in options.columns
        self._has_episodes = "episode" in columns.roles

    def classify(self) -> RowMeanings:
        """Return each row's seed and step, or raise an `InputError` that says what is unclear."""
        seeds = self._read_seed_column()
        has_seed_column = seeds is not None
        listed_runs = self._groups if seeds is None else combine_codes(self._groups, seeds.codes)
        steps = self._read_step_column(listed_runs)
        if seeds is None:
            seeds = self._infer_seeds(steps)
        elif steps is None and not self._has_episodes:
            self._check_seeds_have_no_trend()

        runs = combine_codes(self._groups, seeds.codes)
        if steps is None and self._rows_option == "steps":
            self._was_rows_option_used = True
            steps = self._episode_numbers() if self._has_episodes else number_within_runs(runs)

        self._check_repeated_points(runs, steps)
        self._check_hyperparameters(runs, has_seed_column=has_seed_column)
        if self._rows_option and not self._was_rows_option_used:
            self._sheet.warnings.append(f"--rows has no effect on {self._sheet.file}, which shows what its rows are.")

        names_no_seed = not has_seed_column and len(seeds.names) == 1 and not self._path_seed and not self._rows_option
        is_single_score = steps is None and not self._has_episodes
        is_summary = self._sheet.is_summary or (names_no_seed and (is_single_score or self._has_spreads()))
        return RowMeanings(seeds, steps, is_summary)

    def _labels(self, column: int) -> Labels:
        """Return a column's distinct names, with an integer code for each row."""
        return Labels.from_column(self._sheet, column)

    def _episode_numbers(self) -> Floats:
        return self._sheet.numbers(self._roles["episode"], whole=True)

    def _has_spreads(self) -> bool:
        """Return whether the scores come with spreads, such as standard deviations, and so are means."""
        if self._columns.spread_columns:
            return True
        return any(has_spreads(self._sheet.cells(column)) for column in self._columns.score_columns)

    def _is_seed_heading_certain(self) -> bool:
        """Return whether the seed column's heading surely means a training seed, as `run` or `trial` need not."""
        return heading_key(self._sheet.header[self._roles["seed"]]) in CERTAIN_SEED_HEADINGS

    def _read_seed_column(self) -> Labels | None:
        """Return the training seeds, or None if there is no such column or it has the seeds of test episodes."""
        if "seed" not in self._roles:
            return None
        seeds = Labels.from_required_column(self._sheet, self._roles["seed"], "seed")
        if not self._has_episodes or len(seeds.names) == 1 or not self._episodes_count_up():
            return seeds

        episodes = self._episode_numbers().astype(np.intp)
        seed_has_several_episodes = find_disagreeing_rows(combine_codes(self._groups, seeds.codes), episodes)
        episode_has_several_seeds = find_disagreeing_rows(combine_codes(self._groups, episodes), seeds.codes)
        is_one_seed_per_episode = not seed_has_several_episodes and not episode_has_several_seeds
        return None if is_one_seed_per_episode else seeds

    def _episodes_count_up(self) -> bool:
        """Return whether the episode column counts up from 0 or 1."""
        values = np.unique(pd.to_numeric(self._sheet.cells(self._roles["episode"]), errors="coerce"))
        return bool(values[0] <= 1 and (np.diff(values) == 1).all())

    def _read_step_column(self, runs: Indices) -> Floats | None:
        """Return each row's step. If the column turns out to hold episode lengths, it becomes a metric instead."""
        if "step" not in self._roles:
            return None
        steps = self._sheet.numbers(self._roles["step"], whole=True)
        is_blank = ~np.isfinite(steps)
        if is_blank.any():
            self._check_scores_have_steps(np.flatnonzero(is_blank))

        if self._has_episodes and self._are_episode_lengths(steps, runs):
            self._columns.metric_columns.append(self._roles.pop("step"))
            return None

        # A row without a step tells of a failure, or holds other metrics. It stays where it stands in its run.
        filled_forward = pd.Series(np.where(is_blank, np.nan, steps)).groupby(runs).ffill()
        first_step = 0 if is_blank.all() else steps[~is_blank].min()
        return np.asarray(filled_forward.fillna(first_step))

    def _check_scores_have_steps(self, rows_without_step: Indices) -> None:
        """Raise an `InputError` if one of the rows without a step has a score."""
        for column in self._columns.score_columns:
            has_score = self._sheet.cells(column).iloc[rows_without_step].str.contains(r"\d").to_numpy(bool)
            if has_score.any():
                raise self._sheet.error(
                    "has a score but no step.",
                    kind="missing_step",
                    advice="Give it one, or take the row out.",
                    row=int(rows_without_step[has_score][0]),
                )

    def _are_episode_lengths(self, steps: Floats, runs: Indices) -> bool:
        """Return whether the steps are episodes' lengths, as they are if they go up and down with a row an episode."""
        episodes = combine_codes(runs, self._labels(self._roles["episode"]).codes)
        return not _has_repeats(episodes) and goes_both_ways(changes_within_runs(steps, runs))

    def _infer_seeds(self, steps: Floats | None) -> Labels:
        """Return the seeds of a table without a seed column: one for each row, for each curve, or for the file."""
        sheet = self._sheet
        if self._rows_option == "seeds" and (steps is None or not self._steps_form_curves(steps)):
            self._was_rows_option_used = True
            return Labels([f"{self._path}:{line}" for line in sheet.frame.index], np.arange(len(sheet)))

        if steps is not None:
            restarts = self._count_restarts(steps)
            if restarts.any():
                self._check_curves_are_alike(restarts)
                return Labels([f"{self._path}, run {index + 1}" for index in range(restarts.max() + 1)], restarts)
        elif _has_repeats(self._groups) and not self._has_episodes and not self._rows_option:
            self._check_rows_agree(self._groups, "method and task")
            raise self._unclear_rows_error()
        return Labels.constant(self._path_seed or str(self._path.with_suffix("")), len(sheet))

    def _unclear_rows_error(self) -> InputError:
        """Return the error for a table whose rows nothing explains, with a column that might number them."""
        numeric_columns = sorted([*self._columns.score_columns, *self._columns.metric_columns])
        headings = (self._sheet.header[column] for column in numeric_columns)
        example = next((name for name in headings if heading_key(name) not in HEADINGS_BY_ROLE["score"]), "HEADING")
        return self._sheet.error(
            "does not show whether its rows are seeds, points of a learning curve or episodes of one policy.",
            kind="unclear_rows",
            advice="Say which with --rows seeds, --rows steps or --rows episodes. If a column numbers them, name "
            f"that instead, as in --column 'seed={example}' or --column 'step={example}'.",
        )

    def _steps_form_curves(self, steps: Floats) -> bool:
        """Return whether some group's steps lie too far apart to be the ends of runs with the same budget."""
        by_group = pd.Series(steps).groupby(self._groups)
        return bool((by_group.max() > BUDGET_TOLERANCE * by_group.min()).any())

    def _count_restarts(self, steps: Floats) -> Indices:
        """Return for each row how often the steps of its group have started again up to there."""
        changes = changes_within_runs(steps, self._groups)
        if not goes_both_ways(changes):  # A table may also list the latest step first.
            return np.zeros(len(steps), np.intp)

        goes_back = changes < 0
        first_steps = pd.Series(steps).groupby(self._groups).transform("first").to_numpy()
        starts_again = goes_back & (steps == first_steps)

        lists_transitions = any(_TRANSITION_HEADING.fullmatch(heading_key(heading)) for heading in self._sheet.header)
        is_one_run = self._path_seed or self._has_episodes or lists_transitions
        is_unclear = goes_back if is_one_run else goes_back & ~starts_again
        if is_unclear.any():
            raise self._sheet.error(
                f"goes back under {self._sheet.header[self._roles['step']]}, and nothing shows whether another "
                "training begins there.",
                kind="steps_go_back",
                advice="Add a seed column, or take out the rows that a resumed training has replaced.",
                row=int(np.argmax(is_unclear)),
            )
        return np.asarray(pd.Series(starts_again).groupby(self._groups).cumsum(), np.intp)

    def _check_curves_are_alike(self, restarts: Indices) -> None:
        """Refuse to take curves that follow each other for seeds if a column of text describes each differently."""
        runs = combine_codes(self._groups, restarts)
        for column in self._columns.unknown_columns:
            is_constant_in_runs = not find_disagreeing_rows(runs, self._labels(column).codes)
            if is_constant_in_runs:
                self._check_column_agrees(column, self._groups, "method and task")

    def _check_seeds_have_no_trend(self) -> None:
        """Refuse a doubtful seed column if the scores rise or fall with it.

        A column such as `trial` or `run` may also count the episodes of one learner, or the trials of a search.
        """
        sheet = self._sheet
        if self._is_seed_column_named or self._is_seed_heading_certain():
            return
        numbers = np.asarray(pd.to_numeric(sheet.cells(self._roles["seed"]), errors="coerce"), float)
        if np.isnan(numbers).any():
            return

        # Rows that share a number are one training, and count once.
        _, first_rows = np.unique(combine_codes(self._groups, pd.factorize(numbers)[0]), return_index=True)
        rows = first_rows[np.argsort(numbers[first_rows], kind="stable")]
        score_columns = self._columns.score_columns
        if not any(has_clear_trend(sheet.numbers(column)[rows], self._groups[rows]) for column in score_columns):
            return

        if self._rows_option != "seeds":
            heading = sheet.header[self._roles["seed"]]
            raise sheet.error(
                f"has scores that rise or fall with {heading}, which those of independent seeds do not.",
                kind="trend_in_seeds",
                advice=f"For a learning curve, pass --column 'step={heading}'. If they are seeds after all, pass "
                "--rows seeds.",
            )
        self._was_rows_option_used = True

    def _check_repeated_points(self, runs: Indices, steps: Floats | None) -> None:
        """Take several scores for one seed and step as test episodes, unless something shows that they are not."""
        sheet = self._sheet
        points = runs if steps is None else combine_codes(runs, pd.factorize(steps)[0])
        if not _has_repeats(points):
            return

        if self._has_episodes:  # Text may well differ from one episode to the next.
            self._check_rows_agree(combine_codes(points, self._labels(self._roles["episode"]).codes), "seed")
        if self._rows_option == "episodes":
            self._was_rows_option_used = True
            return
        if not self._has_episodes:
            self._check_rows_agree(points, "seed")

        # A logger may spread one step's metrics over several rows, of which just one has the score.
        scored_points = points[np.isfinite(sheet.numbers(self._columns.score_columns[0]))]
        if not self._columns.is_wide and len(np.unique(scored_points)) == len(scored_points):
            return

        if steps is None:
            self._check_rows_are_not_curves(runs)
        elif not self._has_episodes:
            self._check_steps_do_not_go_back(runs, steps)
        point = "seed" if steps is None else "seed and step"
        sheet.warnings.append(
            f"{sheet.file} has several rows for one {point}. They are taken for test episodes and averaged, so that "
            "each seed counts once."
        )

    def _check_steps_do_not_go_back(self, runs: Indices, steps: Floats) -> None:
        """Refuse a run whose steps go back, since its later rows may belong to another training."""
        changes = changes_within_runs(steps, runs)
        if goes_both_ways(changes):
            raise self._sheet.error(
                "goes back to an earlier step of the same seed, so it may belong to another training.",
                kind="steps_go_back",
                advice="Give each training a method or a seed of its own or, if the rows are test episodes, pass "
                "--rows episodes.",
                row=int(np.argmax(changes < 0)),
            )

    def _check_rows_are_not_curves(self, runs: Indices) -> None:
        """Refuse scores that follow the order of their rows, or a method's column that could be an x axis."""
        may_have_x_axis = len(self._columns.method_columns) > 1 and not self._has_episodes
        for column in self._columns.score_columns:
            scores = self._sheet.numbers(column)
            could_be_x_axis = may_have_x_axis and not (changes_within_runs(scores, runs) <= 0).any()
            if could_be_x_axis or has_clear_trend(scores, runs):
                raise self._sheet.error(
                    "has several rows for one seed, which could be a learning curve or test episodes.",
                    kind="curve_or_episodes",
                    advice="For a curve, name its x axis as in --column step=HEADING, or pass --rows steps. To average "
                    "them, pass --rows episodes.",
                )

    def _check_hyperparameters(self, runs: Indices, *, has_seed_column: bool) -> None:
        """Refuse to take the trials of a sweep for the seeds of one method, or warn if they surely are seeds."""
        sheet = self._sheet
        for column in self._columns.hyperparameter_columns:
            values = self._labels(column).codes
            is_schedule = find_disagreeing_rows(runs, values)
            if is_schedule or not find_disagreeing_rows(self._groups, values):
                continue

            if self._rows_option == "seeds":
                self._was_rows_option_used = True
            elif not (has_seed_column and self._is_seed_heading_certain()):
                self._check_column_agrees(column, self._groups, "method and task")
            sheet.warnings.append(f"In {sheet.file}, the seeds of one method differ in {sheet.header[column]}.")

    def _check_rows_agree(self, codes: Indices, shared: str) -> None:
        """Refuse rows with the same code that a column of text, a hyperparameter or the run's name tells apart."""
        columns = [*self._columns.unknown_columns, *self._columns.hyperparameter_columns]
        if "run name" in self._roles:
            columns.append(self._roles["run name"])
        for column in columns:
            self._check_column_agrees(column, codes, shared)

    def _check_column_agrees(self, column: int, codes: Indices, shared: str) -> None:
        """Refuse rows with the same code that differ in a column. `shared` says in words what the code stands for."""
        labels = self._labels(column)
        rows = find_disagreeing_rows(codes, labels.codes)
        if not rows:
            return
        first_row, second_row = rows
        heading = self._sheet.header[column]
        raise self._sheet.error(
            f"is for the same {shared} as line {self._sheet.line(first_row)}, and differs under {heading}.",
            kind="unexplained_column",
            advice=f"Say what that column is, as in --column 'method={heading}' or --column 'seed={heading}', or "
            f"choose rows, as in --where '{heading}={labels.at(second_row)}'.",
            row=second_row,
        )


def _has_repeats(codes: Indices) -> bool:
    """Return whether some rows share a code. The codes must count up from 0, as those of `combine_codes` do."""
    return bool(codes.max() + 1 < len(codes))
