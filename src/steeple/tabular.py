"""A table as Markdown, CSV or LaTeX. Text stays text in each, whoever wrote it, and numbers stay numbers."""

import csv
import io
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path

from steeple.errors import InputError
from steeple.files import write

Cell = str | int | float | bool | None
"""None and NaN leave the cell empty."""

FORMATS = {".md": "markdown", ".csv": "csv", ".tex": "latex"}
"""The method of `Table` for each suffix."""

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")  # Within a word, an underscore means nothing.
_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    | {each: f"{{{each}}}" for each in "[]*"}  # At the start of a row, `\\` would take them as its own.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}"}
    | {"−": "$-$", "×": r"$\times$", "±": r"$\pm$", "≥": r"$\geq$", "≤": r"$\leq$"}
)


@dataclass(frozen=True)
class Table:
    """CSV keeps every digit. The other two are for reading, and keep about four."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def markdown(self) -> str:
        """In GitHub's dialect, padded so that it also reads as plain text."""
        lines = [list(map(as_markdown, row)) for row in (self.header, *self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        layout = list(zip(widths, self.numeric(), strict=True))
        lines.insert(1, ["-" * (width - 1) + (":" if right else "-") for width, right in layout])
        padded = (
            [text.rjust(w) if right else text.ljust(w) for text, (w, right) in zip(line, layout, strict=True)]
            for line in lines
        )
        return "".join(f"| {' | '.join(line)} |\n" for line in padded)

    def csv(self) -> str:
        """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(map(_csv_cell, self.header))
        writer.writerows(map(_csv_cell, row) for row in self.rows)
        return text.getvalue()

    def latex(self) -> str:
        """A `tabular` that needs no package."""
        header, *rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in (self.header, *self.rows))
        columns = "".join("r" if right else "l" for right in self.numeric())
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def write(self, path: str | os.PathLike[str]) -> Path:
        """In the format that the suffix names: `.md`, `.csv` or `.tex`."""
        path = Path(path)
        if (method := FORMATS.get(path.suffix.lower())) is None:
            raise InputError(f"{path} cannot hold a table. End its name in one of {', '.join(FORMATS)}.")
        write(path, getattr(self, method)())
        return path

    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers and nothing else."""
        filled = ([row[i] for row in self.rows if row[i] is not None] for i in range(len(self.header)))
        return [bool(cells) and all(map(_is_number, cells)) for cells in filled]


def shown(cell: Cell) -> str:
    """For a reader, on one line."""
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, Integral) or not _is_number(cell):
        return " ".join("".join(c if c.isprintable() else " " for c in str(cell)).split())
    value = float(cell) + 0.0  # Not -0.
    return f"{value:.0f}" if 9_999 <= abs(value) < 1e12 else f"{value:.4g}"


def as_markdown(cell: Cell) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", shown(cell))


def _is_number(cell: object) -> bool:
    return isinstance(cell, Real) and not isinstance(cell, bool)


def _csv_cell(cell: Cell) -> Cell:
    if isinstance(cell, str):
        return f"'{cell}" if _FORMULA.match(cell) else cell
    return None if cell != cell else cell


def _latex_cell(cell: Cell) -> str:
    text = shown(cell)
    if not text or not _is_number(cell):
        return re.sub("-(?=-)", "-{}", text.translate(_LATEX))
    if math.isinf(float(text)):
        return "$" + text.replace("inf", r"\infty") + "$"
    mantissa, _, power = text.partition("e")
    return rf"${mantissa} \times 10^{{{int(power)}}}$" if power else f"${text}$"
