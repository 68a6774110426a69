"""Reading numbers as tables of results spell them: `1.234,5`, `12k`, `2410 ± 120`, `n/a` or `diverged`."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

FAILURE_WORDS = {"failed", "fail", "diverged", "crashed", "crash", "error", "timeout", "timed_out", "timed out", "oom"}
_BLANK_WORDS = {"", "-", "--", "–", "—", "na", "n/a", "n.a.", "#n/a", "<na>", "null", "none", "missing", "?"}
_NOT_FINITE_WORDS = {"nan", "inf", "-inf", "infinity", "-infinity", "∞", "-∞", "#div/0!", "#num!", "#value!"}
_VALUE_OF_WORD = (
    dict.fromkeys(_BLANK_WORDS, np.nan)
    | dict.fromkeys(FAILURE_WORDS | _NOT_FINITE_WORDS, np.inf)
    | {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
)
"""What a word in a numeric column stands for: NaN for a blank, infinity for a failure, or a flag's value."""
_EXPONENT_OF_SUFFIX = {"%": "e-2", "k": "e3", "K": "e3", "M": "e6"}
_THOUSANDS_MARKS = {".": r"[,'’ ]", ",": r"[.'’ ]"}
"""The characters that may stand between thousands, for each decimal mark."""
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+]?(?=\{mark}?\d)"  # A sign, and then at least one digit.
        rf"(?:[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+|\d*)"  # The whole part, in groups of three or not.
        rf"(?:\{mark}\d*)?"
        r"(?:[eE][-+]?\d+| ?[%kKM])?"
    )
    for mark, thousands in _THOUSANDS_MARKS.items()
}
"""The pattern of a number, for each decimal mark.

pandas' own parsing is not used, since it drops a thousands mark wherever it stands and would read 2,25 as 225.
"""
_SPREAD_SUFFIX = re.compile(
    r"(?<=[\d%kKM])\s*(?:(?:±|\\xb1|\+/?-|\$?\\pm\$?)\s*\d[\d.,]*[%kKM]?|[(\[][-±\d.,; %]+[)\]])$"
)
"""What follows the mean in `2410 (120)`, `2410 ± 120` or `2410 [2290, 2530]`."""
_NUMBER_WITH_SMALL_M = re.compile(r"[\d.,]+ ?m")
"""A cell such as `5m`, which could be minutes, metres, thousandths or millions.

It is meant as a number, so its column counts as numeric, but it is refused when the column is read.
"""
_SAMPLE_SIZE = 100


class ParsedNumbers(NamedTuple):
    """A column of cells as numbers."""

    values: NDArray[np.float64]
    """The number in each cell: NaN for a blank, and infinity for a failure such as `nan` or `diverged`."""
    is_unreadable: NDArray[np.bool_]
    """For each cell, whether it is neither a number nor a known word."""


def parse_numbers(cells: pd.Series, decimal: str) -> ParsedNumbers:
    """Read a column of text with a known decimal mark. Of a mean with its spread, only the mean is kept."""
    if decimal == ".":
        with suppress(ValueError):  # Most columns are plain, and this reads them many times faster.
            is_blank = cells == ""
            values = cells.mask(is_blank, "0").astype(np.float64).to_numpy()
            values = np.where(np.isnan(values), np.inf, values)
            return ParsedNumbers(np.where(is_blank, np.nan, values), np.zeros(len(cells), bool))

    codes, distinct_cells = pd.factorize(cells)
    text = _strip_spreads(pd.Series(distinct_cells, dtype=object))
    is_number = text.str.fullmatch(_NUMBER_PATTERNS[decimal]).astype(bool)
    digits = text[is_number].str.replace(_THOUSANDS_MARKS[decimal], "", regex=True).str.replace(decimal, ".")
    digits = digits.str.replace("[%kKM]$", lambda suffix: _EXPONENT_OF_SUFFIX[suffix[0]], regex=True)

    words = text.str.lower()
    values = words.map(_VALUE_OF_WORD).astype(np.float64)
    values[is_number] = digits.astype(np.float64)
    is_unreadable = ~is_number & ~words.isin(list(_VALUE_OF_WORD))
    return ParsedNumbers(values.to_numpy()[codes], is_unreadable.to_numpy()[codes])


def proven_decimal_marks(cells: pd.Series) -> set[str]:
    """Return the decimal marks that some cell proves: 1,5 and 0,125 prove a comma, but 1,234 proves nothing."""
    text = _strip_spreads(cells)
    fits_point = text.str.fullmatch(_NUMBER_PATTERNS["."]).astype(bool)
    fits_comma = text.str.fullmatch(_NUMBER_PATTERNS[","]).astype(bool)
    proofs = {".": fits_point & ~fits_comma, ",": fits_comma & ~fits_point}
    return {mark for mark, is_proof in proofs.items() if is_proof.any()}


def is_result_cell(cell: str) -> bool:
    """Return whether a cell holds a result: a number with either decimal mark, or a word for a failure."""
    plain = cell.strip().replace("−", "-").replace("\u00a0", " ")
    text = _SPREAD_SUFFIX.sub("", plain).strip("()")
    if text.lower() in FAILURE_WORDS | _NOT_FINITE_WORDS:
        return True
    return any(pattern.fullmatch(text) for pattern in _NUMBER_PATTERNS.values())


def is_numeric_column(cells: pd.Series) -> bool:
    """Return whether a column is meant to hold numbers, which it is if half of a sample of its cells are."""
    filled = cells[cells != ""]
    stride = len(filled) // _SAMPLE_SIZE + 1
    sample = [cell for cell in _strip_spreads(filled.iloc[::stride]) if cell.lower() not in _BLANK_WORDS]
    num_numeric = sum(
        is_result_cell(cell) or cell.lower() in _VALUE_OF_WORD or bool(_NUMBER_WITH_SMALL_M.fullmatch(cell))
        for cell in sample
    )
    return bool(sample) and num_numeric >= len(sample) / 2


def has_spreads(cells: pd.Series) -> bool:
    """Return whether any of a column's first cells is a mean with its spread, such as `2410 ± 120`."""
    return any(_SPREAD_SUFFIX.search(cell.strip()) for cell in cells.head(_SAMPLE_SIZE))


def _strip_spreads(cells: pd.Series) -> pd.Series:
    """Return each cell in plain characters, and without the spread after its mean."""
    # In a file that is not Unicode, a no-break space arrives as an escape.
    plain = cells.str.normalize("NFKC").str.replace("\\xa0", " ").str.strip()
    with_ascii_minus = plain.str.replace(r"[−–](?=[\d.,])", "-", regex=True)
    return with_ascii_minus.str.replace(_SPREAD_SUFFIX, "", regex=True)
