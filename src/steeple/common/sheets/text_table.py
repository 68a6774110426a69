"""`TextTable`: a table as named columns of text, whatever kind of file it came from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from steeple.common.sheets.numerals import (
    is_numeric_column,
    is_result_cell,
    parse_numbers,
    proven_decimal_marks,
)
from steeple.errors import InputError, Problem

_USUAL_DECIMAL_BY_SEPARATOR = {",": ".", ";": ","}
"""The decimal mark that usually goes with a CSV file's separator."""
_DECIMAL_SAMPLE_SIZE = 1000


@dataclass
class TextTable:
    """A table whose cells are all text, and which knows each row's line in its file so that errors can point to it.

    Columns and rows are addressed by index.
    """

    file: str
    header: list[str]
    frame: pd.DataFrame
    """The cells. Its columns are in the order of `header`, and its index is each row's line in the file."""
    separator: str = ","
    decimal: str | None = None
    """The decimal mark, if it is known. Otherwise it is worked out for each column."""
    warnings: list[str] = field(default_factory=list)
    """Warnings about what had to be assumed or left out in reading the table."""

    def __len__(self) -> int:
        return len(self.frame)

    def cells(self, column: int) -> pd.Series:
        """Return the text of a column."""
        return self.frame.iloc[:, column]

    def line(self, row: int) -> int:
        """Return the line of the file that a row came from, counting from 1."""
        return int(self.frame.index[row])

    def error(self, cause: str, *, kind: str, advice: str = "", row: int | None = None) -> InputError:
        """Return an error about this file, or about one row of it. `cause` continues a sentence about the file."""
        line = None if row is None else self.line(row)
        return InputError(Problem(cause, file=self.file, line=line, kind=kind, advice=advice))

    def keep_rows(self, is_wanted: ArrayLike) -> None:
        """Drop the rows whose flag is false."""
        self.frame = self.frame[np.asarray(is_wanted, bool)]

    def keep_columns(self, columns: Sequence[int]) -> None:
        """Drop all columns but these."""
        self.header = [self.header[column] for column in columns]
        self.frame = self.frame.iloc[:, list(columns)]

    def drop_columns(self, columns: Sequence[int]) -> None:
        """Drop these columns."""
        self.keep_columns([column for column in range(len(self.header)) if column not in columns])

    def add_columns(self, columns: Mapping[str, ArrayLike]) -> None:
        """Append columns, given by heading with a cell for each row."""
        added = pd.DataFrame({heading: np.asarray(cells, object) for heading, cells in columns.items()}, dtype=object)
        self.frame = pd.concat([self.frame, added.set_axis(self.frame.index)], axis=1)
        self.header = [*self.header, *columns]

    def numbers(self, column: int, *, whole: bool = False) -> NDArray[np.float64]:
        """Return a column as numbers, with NaN for a blank and infinity for a failure. Any other text is refused.

        If the numbers are `whole`, as steps are, three digits after a mark are taken for thousands.
        """
        cells = self.cells(column)
        decimal = self.decimal or self._infer_decimal_mark(column, whole=whole)
        values, is_unreadable = parse_numbers(cells, decimal)
        if not is_unreadable.any():
            return values

        row = int(np.argmax(is_unreadable))
        cell = cells.iloc[row].strip()
        subject = f"{cell!r:.60} under {self.header[column]}"
        if cell.startswith("(") and is_result_cell(cell):
            raise self.error(
                f"{subject} could be a spread or a negative number.",
                kind="ambiguous_number",
                advice="Write a minus sign, or put the spread after its mean.",
                row=row,
            )
        raise self.error(
            f"{subject} is not a number, as in 1234{decimal}5.",
            kind="not_a_number",
            advice="Correct it, or write `failed` if that seed failed.",
            row=row,
        )

    def _infer_decimal_mark(self, column: int, *, whole: bool) -> str:
        """Work out a column's decimal mark from a sample of its cells, or raise an `InputError` if it is unclear.

        A cell outside the sample that has the other mark is later refused as unreadable.
        """
        cells = self.cells(column)
        marked_rows = [row for row, cell in enumerate(cells.tolist()) if "." in cell or "," in cell]
        if not marked_rows:
            return "."

        stride = len(marked_rows) // _DECIMAL_SAMPLE_SIZE + 1
        sample = cells.iloc[marked_rows[::stride]]
        proven = proven_decimal_marks(sample)
        if proven:
            return "." if "." in proven else ","

        ambiguous_cells = [cell for cell in sample if re.search(r"\d[.,]\d", cell)]
        if not ambiguous_cells:
            return "."
        marks = set(".,").intersection("".join(ambiguous_cells))
        if whole:  # The mark that is there separates thousands, so the other is the decimal one.
            return "," if "." in marks else "."

        proven = self._marks_proven_by_others(column)
        if len(proven) == 1:
            return proven.pop()
        if marks == {_USUAL_DECIMAL_BY_SEPARATOR.get(self.separator)}:
            return marks.pop()
        raise self.error(
            f"{ambiguous_cells[0].strip()} under {self.header[column]} could have three decimals, or be in the "
            "thousands.",
            kind="ambiguous_decimal_mark",
            advice="Say which mark is the decimal one: --decimal . or --decimal ,",
            row=cells.tolist().index(ambiguous_cells[0]),
        )

    def _marks_proven_by_others(self, column: int) -> set[str]:
        """Return the decimal marks that the other numeric columns prove."""
        marks: set[str] = set()
        for other_column in range(len(self.header)):
            cells = self.cells(other_column).head(_DECIMAL_SAMPLE_SIZE)
            if other_column != column and is_numeric_column(cells):
                # A cell with several marks may be an address or a version.
                marks |= proven_decimal_marks(cells[cells.str.count("[.,]") == 1])
        return marks
