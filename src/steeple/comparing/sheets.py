"""A CSV or Parquet file as named columns of text, wherever its header stands and whatever divides its cells."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from steeple.comparing.numerals import FAILED, NotANumber, decimal_mark, is_number, is_numeric, to_numbers
from steeple.errors import InputError, Problem
from steeple.extras import lacking
from steeple.stats.strata import Floats
from steeple.wording import counted

_DELIMITERS = "\t;|,"
_LOOKED_AT = 80
_RULE = " \t-:=+\u00a0"
Known = Callable[[str], bool]
"""Whether a cell is a heading that is expected."""


@dataclass
class Sheet:
    file: str
    header: list[str]
    columns: list[list[str]]
    lines: Sequence[int]
    """In the file, of each row."""
    delimiter: str = ","
    decimal: str | None = None
    """The decimal mark, if it need not be worked out."""
    warnings: list[str] = field(default_factory=list)

    def error(self, message: str, row: int | None = None) -> InputError:
        return InputError(Problem(message, file=self.file, line=None if row is None else self.lines[row]))

    def keep(self, wanted: Sequence[bool]) -> None:
        self.columns = [list(itertools.compress(column, wanted)) for column in self.columns]
        self.lines = list(itertools.compress(self.lines, wanted))

    def numbers(self, column: int, *, whole: bool = False) -> Floats:
        """As `to_numbers` gives them. In `whole` ones, three digits after a mark are thousands."""
        cells = self.columns[column]
        decimal = self.decimal or decimal_mark(cells) or self._likely_mark(column, whole)
        try:
            return to_numbers(cells, decimal)
        except NotANumber as bad:
            raise self.error(
                f"{cells[bad.row]!r:.60} under {self.header[column]} is not a number, as in 1234{decimal}5. "
                "Correct it, or write `failed` if that seed failed.",
                bad.row,
            ) from None

    def _likely_mark(self, column: int, whole: bool) -> str:
        """For a column whose marks, if it has any, all stand as in 1,234."""
        cells = self.columns[column]
        text = "".join(cells)
        if not (marks := [mark for mark in ".," if mark in text and re.search(rf"\d\{mark}\d", text)]):
            return "."
        mark = marks[0]
        if whole:
            return "," if mark == "." else "."
        shown = (decimal_mark(each) for each in self.columns if each is not cells and is_numeric(each))
        if found := next(filter(None, shown), None):
            return found
        if marks == ["," if self.delimiter == ";" else "."]:
            return mark
        row = next(row for row, cell in enumerate(cells) if mark in cell)
        doubt = f"{cells[row].strip()} under {self.header[column]} could have three decimals, or be in the thousands."
        if not all(mark in cell for cell in cells if is_number(cell)):
            raise self.error(f"{doubt} Say which mark is the decimal one: --decimal . or --decimal ,", row)
        self.warnings.append(f"In {self.file}, {doubt} It is read as decimals; --decimal says otherwise.")
        return mark


def read_sheet(path: Path, known: Known, decimal: str | None = None) -> Sheet:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check its name and permissions.") from None
    if content.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
        return _parquet(str(path), content)
    text = content.decode(json.detect_encoding(content), errors="backslashreplace")
    if "\0" in text or content.startswith((b"PK\3\4", b"\x1f\x8b")):
        raise InputError(f"{path} is not a table in text. Save or unpack it as CSV or Parquet.")
    return parse_sheet(str(path), text, known, decimal)


def parse_sheet(file: str, text: str, known: Known, decimal: str | None = None) -> Sheet:
    stream = io.StringIO(text, newline=None)
    top = list(itertools.islice(stream, 10 * _LOOKED_AT))
    found = [each for delimiter in _DELIMITERS for each in _headers(top, delimiter, known)]
    if not any(several for (several, *_), *_ in found):
        found += _headers(top, " ", known)
    if not found:
        raise InputError(
            f"{file} has no header with numbers under it. A table begins with a line such as method,task,seed,score "
            "or has one column of scores for each method."
        )
    _, delimiter, line, header = max(found, key=lambda each: each[0])
    header = header[: _extent(header)]
    sheet = Sheet(file, [" ".join(cell.split()) for cell in header], [[] for _ in header], [], delimiter, decimal)
    _fill(sheet, itertools.chain(top[line:], stream), line, header)
    return sheet


def _reader(lines: Iterator[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _extent(row: Sequence[str]) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def _is_data(row: Sequence[str]) -> bool:
    return any(is_number(cell) or cell.strip().lower() in (*FAILED, "nan") for cell in row)


def _headers(lines: list[str], delimiter: str, known: Known) -> Iterator[tuple[tuple[int, ...], str, int, list[str]]]:
    """The rows that could be the header: how likely each is, the delimiter, its line and its cells."""
    reader = _reader(iter(lines), delimiter)
    try:
        filled = ((reader.line_num, row) for row in reader if "".join(row).strip(_RULE))
        rows = list(itertools.islice(filled, _LOOKED_AT))
    except csv.Error:
        return
    data, extents = [_is_data(row) for _, row in rows], [_extent(row) for _, row in rows]
    for i, (line, row) in enumerate(rows[:-1]):
        names, cells = sum(map(known, row)), sum(bool(cell.strip()) for cell in row)
        under = [extents[j] for j in range(i + 1, min(i + 21, len(rows))) if data[j]]
        # With known headings, rows that do not fit are a mistake to point out, and no reason to look elsewhere.
        fits = under and (names > 1 or 2 * sum(each <= extents[i] for each in under) > len(under))
        if fits and (names or not data[i]):
            yield (cells > 1, names, not data[i], data[i + 1], cells, -i), delimiter, line, row


def _fill(sheet: Sheet, text: Iterator[str], skipped: int, header: list[str]) -> None:
    """Leaves out blank rows, rules, notes, and the header where joined files repeat it."""
    reader, width = _reader(text, sheet.delimiter), len(header)
    cells, lines, notes = list[str](), list[int](), list[int]()
    try:
        for row in reader:
            if len(row) != width or not row[-1].strip(_RULE) or row[-1] == header[-1]:
                extent = _extent(row)
                if not "".join(row).strip(_RULE) or (row[1:width] == header[1:] and row[0].endswith(header[0])):
                    continue
                if row[0].startswith("#") or (extent == 1 < width and not _is_data(row)):
                    notes.append(skipped + reader.line_num)
                    continue
                if extent > width:
                    message = (
                        f"has {extent} cells, but the header has {width}. Give every column a heading, and put "
                        f"quotes around a cell that holds {sheet.delimiter!r}."
                    )
                    raise InputError(Problem(message, file=sheet.file, line=skipped + reader.line_num))
                row = (row + [""] * width)[:width]
            cells += row
            lines.append(reader.line_num)
    except csv.Error as error:
        message = f"cannot be read as CSV ({error}). Look for a quote that is never closed."
        raise InputError(Problem(message, file=sheet.file, line=skipped + (lines[-1] if lines else 0) + 1)) from None
    sheet.columns, sheet.lines = [cells[i::width] for i in range(width)], (np.array(lines) + skipped).tolist()
    if (torn := _torn(sheet)) is not None:
        raise sheet.error("has a quote that is not closed on its line. Close it, or take it out.", torn)
    if notes:
        sheet.warnings.append(
            f"{sheet.file} has {counted(len(notes), 'line')} of text among its rows, from line {notes[0]}. "
            "Such a line is left out."
        )


def _torn(sheet: Sheet) -> int | None:
    """The row in which a stray quote has swallowed the rows after it."""
    for column in sheet.columns:
        if "\n" in "".join(column):
            for row, cell in enumerate(column):
                swallowed = cell.split("\n")[1:]
                if any(line.count(sheet.delimiter) == len(sheet.header) - 1 > 0 for line in swallowed):
                    sheet.lines = [line - len(swallowed) + cell.endswith("\n") for line in sheet.lines]
                    return row
    return None


def _parquet(file: str, content: bytes) -> Sheet:
    """As text too, so that one reader serves both. Arrow writes a number with all of its digits."""
    if advice := lacking("parquet"):
        raise InputError(f"Reading {file} {advice}")
    import pyarrow as pa
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read()
        flat = [
            (n, c) for n, c in zip(table.column_names, table.columns, strict=True) if not pa.types.is_nested(c.type)
        ]
        wide = (c.cast(pa.float64()) if pa.types.is_floating(c.type) else c for _, c in flat)
        columns = [column.cast(pa.string()).fill_null("").to_pylist() for column in wide]
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} cannot be read as Parquet ({error}). Write it again, or as CSV.") from None
    return Sheet(file, [name.strip() for name, _ in flat], columns, range(1, table.num_rows + 1), decimal=".")
