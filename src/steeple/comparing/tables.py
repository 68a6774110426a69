"""The runs in a table: one row for each evaluation, or one column for each method."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from steeple.comparing.columns import Layout, counts_steps, key, lay_out
from steeple.comparing.naming import Origin, origin
from steeple.comparing.numerals import FAILED
from steeple.comparing.options import Options
from steeple.comparing.runs import LARGEST, Runs
from steeple.comparing.sheets import Sheet
from steeple.errors import InputError
from steeple.stats.strata import Floats, Places
from steeple.wording import counted, listed

_UNFINISHED = {*FAILED, "killed", "interrupted", "pruned", "running"}
_RATE = re.compile("success|rate$")


@dataclass(frozen=True)
class Labels:
    """A column of names."""

    names: list[str]
    codes: Places

    @classmethod
    def of(cls, cells: Sequence[str]) -> "Labels":
        distinct = dict.fromkeys(cells)
        names = {cell: unicodedata.normalize("NFC", cell.strip()) for cell in distinct}
        if ".0" in "".join(distinct) and all(re.fullmatch(r"\d+(\.0+)?|", name) for name in names.values()):
            names = {cell: name.partition(".")[0] for cell, name in names.items()}  # A spreadsheet's whole numbers.
        places = {name: i for i, name in enumerate(dict.fromkeys(names.values()))}
        codes = {cell: places[name] for cell, name in names.items()}
        return cls(list(places), np.fromiter(map(codes.__getitem__, cells), np.intp, len(cells)))

    @classmethod
    def same(cls, name: str, rows: int) -> "Labels":
        return cls([name], np.zeros(rows, np.intp))


def table_runs(sheet: Sheet, path: Path, name: str | None, options: Options) -> list[Runs]:
    """`name` is what the user calls the source. Warnings are added to the sheet's."""
    layout = lay_out(sheet, options)
    table = _Table(sheet, layout, path)
    if layout.unused:
        unused = listed(sheet.header[i] or "the one with no heading" for i in layout.unused)
        sheet.warnings.append(f"{sheet.file} has columns that are not used: {unused}.")
    if layout.methods:
        names = [sheet.header[i] for i in layout.methods]
        if "" in names:
            raise sheet.error("has a column of numbers with no heading. Name its method, or take it out.")
        parts = [(Labels.same(sheet.header[i], len(sheet.lines)), {"score": sheet.numbers(i)}) for i in layout.methods]
    else:
        methods = table.labels("method") or Labels.same("", len(sheet.lines))
        names, parts = methods.names, [(methods, table.figures())]
    called: dict[str, tuple[str, ...]] = {each: (f"{name}/{each}" if name else each,) for each in names}
    if len(names) == 1 and (name or not names[0]):
        called[names[0]] = (name,) if name else table.origin.name
    return [runs for methods, figures in parts for runs in table.runs(methods, figures, called)]


class _Table:
    def __init__(self, sheet: Sheet, layout: Layout, path: Path) -> None:
        self.sheet, self.layout, self.roles, rows = sheet, layout, layout.roles, len(sheet.lines)
        one_run = "seed" not in self.roles and bool({"step", "episode"} & self.roles.keys())
        self.origin: Origin = origin(path.absolute().with_suffix(""), one_run=one_run)
        self.tasks = self.labels("task") or Labels.same(self.origin.task or "", rows)
        if seeds := self.labels("seed"):
            self.seeds = seeds
        elif one_run:
            self.seeds = Labels.same(self.origin.seed or path.stem, rows)
        else:
            self.seeds = Labels([f"{path.name}:{line}" for line in sheet.lines], np.arange(rows))
            sheet.warnings.append(
                f"{sheet.file} has no seed column, so each row counts as a training of its own. If the rows are "
                "episodes of one training, the intervals are too narrow: add a seed column."
            )
        self.steps = self._steps()
        self.facts = {fact: Labels.of(sheet.columns[column]) for fact, column in layout.facts.items()}
        self.status = Labels.of(sheet.columns[self.roles["status"]]) if "status" in self.roles else None

    def labels(self, role: str) -> Labels | None:
        if role not in self.roles:
            return None
        labels = Labels.of(self.sheet.columns[self.roles[role]])
        if "" in labels.names:
            row = int(np.argmax(labels.codes == labels.names.index("")))
            raise self.sheet.error(f"has no {role}. Give one in every row, or take the row out.", row)
        return labels

    def _steps(self) -> Floats | None:
        if (column := self.roles.get("step")) is None:
            return None
        steps = self.sheet.numbers(column, whole=True)
        blank = ~np.isfinite(steps)
        for score in self.layout.methods or [self.roles["score"]]:
            cells = self.sheet.columns[score]
            if scored := [row for row in np.flatnonzero(blank).tolist() if re.search(r"\d", cells[row])]:
                raise self.sheet.error("has a score but no step. Give it one, or take the row out.", scored[0])
        if "episode" in self.roles and self._are_lengths(steps):
            self.layout.metrics.append(self.roles.pop("step"))
            return None
        return np.where(blank, np.max(steps, where=~blank, initial=0), steps)  # A failed seed may have no step.

    def _are_lengths(self, steps: Floats) -> bool:
        """With one row for each episode, steps that go up and down are its length and no point in the training."""
        method = self.labels("method") or self.tasks
        keys = np.stack([Labels.of(self.sheet.columns[self.roles["episode"]]).codes, *self._keys(method)])
        order = np.lexsort(keys)
        changes = np.diff(keys[:, order]) != 0
        same_run = ~changes[1:].any(axis=0)
        moves = np.diff(steps[order])[same_run]
        return bool(changes.any(axis=0).all() and (moves < 0).any() and (moves > 0).any())

    def _keys(self, methods: Labels) -> list[Places]:
        return [self.seeds.codes, self.tasks.codes, methods.codes]

    def figures(self) -> dict[str, Floats]:
        """The score comes first."""
        sheet, score = self.sheet, self.roles["score"]
        figures = {sheet.header[score].lower(): sheet.numbers(score)}
        for column in self.layout.metrics:
            try:
                figures.setdefault(sheet.header[column].lower(), sheet.numbers(column))
            except InputError as error:
                sheet.warnings.append(f"The column {sheet.header[column]} is left out. {error}")
        return figures

    def runs(self, methods: Labels, figures: dict[str, Floats], names: Mapping[str, tuple[str, ...]]) -> Iterator[Runs]:
        score = next(iter(figures))
        rows = np.flatnonzero(~np.isnan(figures[score])) if self.layout.methods else np.arange(len(methods.codes))
        if self.steps is None and (gaps := len(methods.codes) - len(rows)):
            self.sheet.warnings.append(
                f"In {self.sheet.file}, {methods.names[0]} has {counted(gaps, 'empty cell')}. "
                "If a seed failed, write `failed` there, and it will be shown."
            )
        keys = np.stack([np.zeros(len(methods.codes)) if self.steps is None else self.steps, *self._keys(methods)])
        rows = rows[np.lexsort(keys[:, rows])]
        changes = np.diff(keys[:, rows], prepend=np.nan) != 0
        points = np.flatnonzero(changes.any(axis=0))
        if len(points) < len(rows):
            self._note_repeats(rows, changes.any(axis=0))
        episodes = int(np.diff(points, append=len(rows)).min())
        rates = {name: episodes if _is_flag(values) else None for name, values in figures.items()}
        rates = {name: count for name, count in rates.items() if count or _is_rate(name, figures[name])}
        means = {name: _means(values[rows], points) for name, values in figures.items()}
        firsts, new_run = rows[points], changes[1:, points].any(axis=0)
        edges = [*np.flatnonzero(changes[2:, points].any(axis=0)).tolist(), len(points)]
        for start, end in itertools.pairwise(edges):
            part, first = slice(start, end), firsts[start]
            own = rows[points[start] : points[end] if end < len(points) else None]
            owners, steps = np.cumsum(new_run[part]) - 1, None if self.steps is None else self.steps[firsts[part]]
            scored = np.isfinite(means[score][part])
            seeds = self.seeds.codes[firsts[part][new_run[part]]]
            facts = {fact: {each.names[i] for i in np.unique(each.codes[own])} for fact, each in self.facts.items()}
            heading = self.sheet.header[self.roles.get("step", 0)]
            yield Runs(
                names[methods.names[methods.codes[first]]],
                self.tasks.names[self.tasks.codes[first]] or None,
                self.sheet.file,
                [self.seeds.names[i] for i in seeds.tolist()],
                owners[scored],
                None if steps is None else steps[scored],
                {name: values[part][scored] for name, values in means.items()},
                score,
                self._failures(firsts[part], owners, steps, means[score][part]),
                rates=rates,
                facts={fact: values - {""} for fact, values in facts.items() if values != {""}},
                axis=Runs.axis if steps is None or counts_steps(heading) else heading,
            )

    def _note_repeats(self, rows: Places, new: NDArray[np.bool_]) -> None:
        """Several rows for one seed and step are episodes, unless a column of text tells them apart."""
        sheet = self.sheet
        if "episode" in self.roles and self.layout.unused:  # Text may well differ from one episode to the next.
            episodes = Labels.of(sheet.columns[self.roles["episode"]]).codes
            rows = rows[np.lexsort((episodes[rows], np.cumsum(new)))]
            new = new | (np.diff(episodes[rows], prepend=-1) != 0)
        repeats = np.flatnonzero(~new)
        for column in self.layout.unused:
            labels = Labels.of(sheet.columns[column])
            differing = repeats[labels.codes[rows[repeats]] != labels.codes[rows[repeats - 1]]]
            if len(differing):
                heading, row = sheet.header[column], int(rows[differing[0]])
                raise sheet.error(
                    f"is for the same seed as line {sheet.lines[rows[differing[0] - 1]]}, and differs under {heading}. "
                    f"Say what that column is, as in --column 'method={heading}', or choose rows, as in "
                    f"--where '{heading}={labels.names[labels.codes[row]]}'.",
                    row,
                )
        sheet.warnings.append(
            f"{sheet.file} has several rows for one seed{' and step' * (self.steps is not None)}. They are taken for "
            "test episodes and averaged, so that each seed counts once."
            + " If they make a learning curve, say so, as in --column step=episode."
            * (self.steps is None)
        )

    def _failures(
        self, rows: Places, owners: Places, steps: Floats | None, scores: Floats
    ) -> dict[int, tuple[str, str]]:
        """A blank at the end of a curve is a failure only where other seeds of the method have a score."""
        lasts, scored = np.flatnonzero(np.diff(owners, append=-1)), np.isfinite(scores)
        failed = np.isinf(scores[lasts]) | (np.bincount(owners, scored) == 0)
        if steps is not None:
            reached = np.full(len(lasts), -np.inf)
            np.maximum.at(reached, owners[scored], steps[scored])
            blanks = ~scored & (steps > reached[owners]) & (np.isin(steps, steps[scored]) | np.isinf(scores))
            failed[owners[blanks]] = True
        failures = {
            run: ("failed", f"{self.sheet.file}:{self.sheet.lines[rows[lasts[run]]]} has no finite score.")
            for run in np.flatnonzero(failed).tolist()
        }
        if self.status:
            ended = self.status.codes[rows[lasts]]
            bad = [i for i, name in enumerate(self.status.names) if name.lower() in _UNFINISHED]
            for run in np.flatnonzero(np.isin(ended, bad)).tolist():
                place = f"{self.sheet.file}:{self.sheet.lines[rows[lasts[run]]]}"
                failures[run] = self.status.names[ended[run]].lower(), f"{place} says so."
        return failures


def _means(values: Floats, starts: Places) -> Floats:
    """Of each stretch, without its blanks. It is NaN if all are blank, and infinite if any has failed."""
    values = np.where(np.abs(values) > LARGEST, np.inf, values)
    filled = ~np.isnan(values)
    counts = np.add.reduceat(filled.astype(np.intp), starts)
    return np.asarray(np.add.reduceat(np.where(filled, values, 0), starts) / np.where(counts, counts, np.nan))


def _is_flag(values: Floats) -> bool:
    return bool(((values == 0) | (values == 1) | ~np.isfinite(values)).all())


def _is_rate(name: str, values: Floats) -> bool:
    return bool(_RATE.search(key(name)) and (((values >= 0) & (values <= 1)) | ~np.isfinite(values)).all())
