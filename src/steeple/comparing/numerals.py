"""A column of text as numbers, however people and spreadsheets spell them."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from steeple.stats.strata import Floats

BLANK = {"", "-", "--", "—", "na", "n/a", "n.a.", "#n/a", "<na>", "null", "none", "missing", "?"}
FAILED = {"failed", "fail", "diverged", "crashed", "crash", "error", "timeout", "timed_out", "timed out", "oom"}
_BROKEN = {"#div/0!", "#num!", "#value!", "∞", "-∞"}
_FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_POWERS = {"%": "e-2", "k": "e3", "m": "e6"}
_PLAIN = str.maketrans("−–", "--") | {0xFEE0 + ord(each): ord(each) for each in "0123456789.,+-%"}  # And full width.
# The last form is what a no-break space becomes in a file that is not Unicode.
_SPACED = re.compile(r"(?<=\d)(?:[ '’\u00a0\u202f\u2009]|\\xa0)(?=\d{3}(?!\d))")
_EITHER = re.compile(r"\s*[-+−–(]?[1-9]\d{0,2}[.,]\d{3}\s*[%kKmM)]?\s*")
_LIKE_ONE = re.compile(r"\s*[-+−–(]?[.,]?\d[\d.,\uff0e'’\s]*(e[-+]?\d+)?\s*[%km)]?\s*", re.IGNORECASE)


class NotANumber(Exception):
    """The cell in that `row` of a column."""

    def __init__(self, row: int) -> None:
        self.row = row


def is_number(cell: str) -> bool:
    return bool(_LIKE_ONE.fullmatch(cell))


def is_numeric(cells: Sequence[str]) -> bool:
    """Whether a column is meant to hold numbers, going by a hundred cells from all over it."""
    filled = [cell for cell in cells[:: len(cells) // 100 + 1] if cell.strip()] or [c for c in cells if c][:100]
    spelt = [text for cell in filled if (text := cell.strip().lower()) not in BLANK]
    numbers = sum(is_number(text) or text in _FLAGS or text in FAILED or text in ("nan", "inf") for text in spelt)
    return 2 * numbers > len(spelt)


def decimal_mark(cells: Sequence[str]) -> str | None:
    """The one that a cell proves: 1,5 and 0,125 and 1.234.567 show a comma, but 1,234 shows nothing."""
    for cell in cells:
        if ("." in cell or "," in cell) and not _EITHER.fullmatch(cell) and is_number(cell):
            other, last = sorted(".,", key=cell.rfind)
            return last if cell.count(last) == 1 else other
    return None


def to_numbers(cells: Sequence[str], decimal: str) -> Floats:
    """A blank is NaN. A value that tells of a failure, such as `nan` or `diverged`, is infinite."""
    text, grouping = "\0".join(cells), "," if decimal == "." else "."
    if not text.isascii():
        text = text.translate(_PLAIN)
    if "(" in text:
        text = re.sub(r"\(([\d.,]+)\)", r"-\1", text)  # A spreadsheet's accounting format.
    if not text.isascii() or any(each in text for each in " '\\"):
        text = _SPACED.sub("", text)
    if grouping in text:
        text = re.sub(rf"(?<=\d)(?<!\d{{4}})(?<!\b0)\{grouping}(?=\d{{3}}(?!\d))", "", text)
        text = text.replace(grouping, "!") if decimal == "," else text  # What is left of them is refused below.
    spelt = text.replace(decimal, ".").split("\0") if cells else []
    with suppress(ValueError):
        values = np.array(spelt, dtype=np.float64)
        return np.where(np.isnan(values), np.inf, values)
    known: dict[str, float] = {}
    for row, cell in enumerate(spelt):
        if cell not in known:
            try:
                known[cell] = _number(cell, cells[row].strip().lower())
            except ValueError:
                raise NotANumber(row) from None
    return np.array([known[cell] for cell in spelt])


def _number(cell: str, original: str) -> float:
    if original in BLANK or original == "–":
        return math.nan
    if original in FAILED or original in _BROKEN:
        return math.inf
    if original in _FLAGS:
        return _FLAGS[original]
    cell = cell.strip()
    value = float(cell[:-1].rstrip() + power if (power := _POWERS.get(cell[-1:].lower())) else cell)
    return math.inf if math.isnan(value) else value
