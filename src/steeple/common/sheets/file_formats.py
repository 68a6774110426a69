"""Parsing CSV, JSON, Parquet or a data frame into a `TextTable`: a table whose cells are all text.

pandas, Arrow and the standard library do the parsing. This module copes with what people and spreadsheets put around a
table, such as titles, notes and repeated headers, and keeps the line numbers for error messages.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steeple.common.extras import require_extra
from steeple.common.formatting import format_count
from steeple.common.sheets.numerals import is_result_cell
from steeple.common.sheets.text_table import TextTable
from steeple.errors import InputError, Problem

HeadingTest = Callable[[str], bool]
"""A function that says whether a cell is one of the headings that the caller expects."""
TENSORBOARD_HEADER = ["Wall time", "Step", "Value"]

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_PARQUET_MAGIC = b"PAR1"
_ZIP_AND_GZIP_MAGIC = (b"PK\3\4", b"\x1f\x8b")
_SEPARATORS = "\t;|,"
"""The characters that may separate the cells of a CSV file, in order of preference."""
_RULE_CHARACTERS = " \t-:=+\u00a0"
"""The characters of a blank row, or of a horizontal rule that is drawn in text as in Markdown."""
_MAX_TITLE_LINES = 100
_SPARE_CELLS = 3
"""How many more cells than the header a row may have, for notes and for rows that end in separators."""
_MIN_UNIX_TIME = 1e9
_NON_SPACE = re.compile(r"\S")


class NotRecordsError(InputError):
    """A JSON file holds something other than a table, such as settings."""


def read_table(
    path: Path, is_heading: HeadingTest, decimal: str | None = None, *, splits_lists: bool = False
) -> TextTable:
    """Read a file of any supported format. `is_heading` helps to find the header of a CSV file under its title.

    With `splits_lists`, a column of lists in Parquet or JSON becomes a column for each element, such as `action_0`.
    """
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror}).",
            kind="unreadable_file",
            advice="Check its name and permissions.",
        ) from None

    if content.startswith(_PARQUET_MAGIC) or path.suffix.lower() == ".parquet":
        return _read_parquet(str(path), content, splits_lists=splits_lists)

    text = content.decode(json.detect_encoding(content), errors="backslashreplace")
    if "\0" in text or content.startswith(_ZIP_AND_GZIP_MAGIC):
        raise InputError(
            f"{path} holds binary data, and is not a table in text.",
            kind="binary_file",
            advice="Save or unpack it as CSV or Parquet.",
        )
    if path.suffix.lower() in _JSON_SUFFIXES:
        return _read_json(str(path), text, splits_lists=splits_lists)
    return _read_csv(str(path), text, is_heading, decimal)


def table_from_data_frame(frame: Any) -> TextTable:
    """Convert a data frame of pandas or Polars. A named index counts as columns."""
    is_polars = hasattr(frame, "write_csv")
    text = frame.write_csv() if is_polars else frame.to_csv(index=any(frame.index.names))
    return _parse_delimited("the data frame", text, header_line=1, separator=",", decimal=".")


def _read_csv(file: str, text: str, is_heading: HeadingTest, decimal: str | None) -> TextTable:
    """Find the header and the separator of a delimited text, and parse it from the header on."""
    with_unix_newlines = io.StringIO(text, newline=None).read()
    lines = with_unix_newlines.split("\n", _MAX_TITLE_LINES)  # The last item is all the rest of the file.
    header_index = _find_header_line(lines[:_MAX_TITLE_LINES], is_heading)
    if header_index is None:
        raise InputError(
            f"{file} has no header with numbers under it.",
            kind="no_header",
            advice="A table begins with a line such as method,task,seed,score or has a seed column and one column of "
            "scores for each method.",
        )

    # The header is the one line in which no comma can be a decimal mark.
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        separator = sniffer.sniff(lines[header_index], _SEPARATORS).delimiter
    except csv.Error:
        separator = "," if is_heading(lines[header_index]) else " "

    without_title = "\n" * header_index + "\n".join(lines[header_index:])
    return _parse_delimited(file, without_title, header_line=header_index + 1, separator=separator, decimal=decimal)


def _find_header_line(lines: Sequence[str], is_heading: HeadingTest) -> int | None:
    """Return the index of the line with most of the expected headings or, failing that, of the widest above numbers."""
    cells_by_line = {index: _split_roughly(line) for index, line in enumerate(lines)}
    result_lines = [index for index, cells in cells_by_line.items() if any(map(is_result_cell, cells))]
    last_result_line = max(result_lines, default=0)

    ranks = {}
    for index in range(last_result_line):
        cells = cells_by_line[index]
        num_headings = sum(map(is_heading, cells))
        if cells and (num_headings or index not in result_lines):
            has_separator = any(separator in lines[index] for separator in _SEPARATORS)
            is_above_results = index + 1 in result_lines
            # A single expected word proves little, since a title may have one too.
            num_telling_headings = num_headings if num_headings > 1 else 0
            ranks[index] = (has_separator, num_telling_headings, len(cells), is_above_results)
    return max(ranks, key=lambda index: ranks[index], default=None)


def _split_roughly(line: str) -> list[str]:
    """Return the filled cells of a line whose separator is not known yet."""
    cells = re.split(f"[{_SEPARATORS}]", line)
    if len(cells) == 1:
        cells = line.split()
    unquoted = [cell.strip(' "') for cell in cells]
    return [cell for cell in unquoted if cell.strip(_RULE_CHARACTERS)]


def _parse_delimited(file: str, text: str, *, header_line: int, separator: str, decimal: str | None) -> TextTable:
    """Parse text in which the lines above `header_line` are empty, so that pandas counts lines as the file does."""
    header_text = text.split("\n", header_line)[header_line - 1]
    max_cells = header_text.count(separator) + 1 + _SPARE_CELLS
    try:
        frame = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            names=range(max_cells),
            index_col=False,
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except ValueError as error:
        odd_quote_lines = [number for number, line in enumerate(text.split("\n"), 1) if line.count('"') % 2]
        if len(odd_quote_lines) % 2:
            raise _unclosed_quote_error(file, odd_quote_lines[-1]) from None
        raise InputError(
            f"{file} cannot be read as CSV ({str(error).strip()}).",
            kind="invalid_csv",
            advice="Give every column a heading.",
        ) from None

    frame.index += 1
    num_lines = text.count("\n", 0, -1) + 1
    if len(frame) < num_lines:  # Some cell holds a line break, which moves the rows after it down.
        line_breaks = np.sum([frame[column].str.count("\n") for column in frame], axis=0)
        frame.index += np.cumsum(line_breaks) - line_breaks

    header_cells = frame.loc[header_line].tolist()
    header = [" ".join(cell.split()) for cell in header_cells[: _filled_width(header_cells)]]
    table = TextTable(file, header, frame.iloc[header_line:], separator, decimal)
    _drop_non_data_rows(table)
    _check_for_stray_quotes(table)
    return table


def _filled_width(cells: Sequence[str]) -> int:
    """Return how many cells a row has, up to its last filled one."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _drop_non_data_rows(table: TextTable) -> None:
    """Drop blank rows, rules, notes, the header where joined files repeat it, and then the spare columns."""
    width = len(table.header)

    # Looking at a million rows in Python would be slow, so only those that end oddly or run over are looked at.
    codes, last_cells = pd.factorize(table.cells(width - 1))
    is_odd_ending = np.array([cell.strip(_RULE_CHARACTERS) in ("", table.header[-1]) for cell in last_cells], bool)
    runs_over = (table.frame.iloc[:, width:].to_numpy() != "").any(axis=1)
    suspect_rows = np.flatnonzero(is_odd_ending[codes] | runs_over)

    is_data = np.ones(len(table), bool)
    note_lines = []
    for row, cells in zip(suspect_rows.tolist(), table.frame.iloc[suspect_rows].to_numpy().tolist(), strict=True):
        num_cells = _filled_width(cells)
        is_blank = not "".join(cells).strip(_RULE_CHARACTERS)
        repeats_header = [cell.strip(" \ufeff") for cell in cells[:width]] == table.header
        is_lone_cell = num_cells == 1 and width > 1

        if is_blank or repeats_header:
            is_data[row] = False
        elif cells[0].startswith("#") or (is_lone_cell and not is_result_cell(cells[0])):
            is_data[row] = False
            note_lines.append(table.line(row))
        elif num_cells > width:
            raise table.error(
                f"has {num_cells} cells, but the header has {width}.",
                kind="too_many_cells",
                advice=f"Give every column a heading, and put quotes around a cell that holds {table.separator!r}.",
                row=row,
            )

    table.keep_rows(is_data)
    table.keep_columns(range(width))
    if note_lines:
        table.warnings.append(
            f"{table.file} has {format_count(len(note_lines), 'line')} of text among its rows, from line "
            f"{note_lines[0]}. Such a line is left out."
        )


def _check_for_stray_quotes(table: TextTable) -> None:
    """Refuse a cell that has whole rows in it, since a stray quote swallows the rows up to the next one."""
    separators_per_row = len(table.header) - 1
    if separators_per_row == 0:
        return
    for column in range(len(table.header)):
        cells = table.cells(column).tolist()
        if "\n" not in "".join(cells):
            continue
        for row, cell in enumerate(cells):
            if any(line.count(table.separator) == separators_per_row for line in cell.split("\n")[1:]):
                raise _unclosed_quote_error(table.file, table.line(row))


def _unclosed_quote_error(file: str, line: int) -> InputError:
    cause = "has a quote that is not closed on its line."
    return InputError(Problem(cause, file=file, line=line, kind="unclosed_quote", advice="Close it, or take it out."))


def _read_json(file: str, text: str, *, splits_lists: bool) -> TextTable:
    """Read JSON that is a list of records, a record on each line, or TensorBoard's list of points."""
    records = _decode_json_values(file, text)
    if _is_tensorboard_download(records):
        records = [dict(zip(TENSORBOARD_HEADER, point, strict=True)) for point in records]

    is_single_object = len(records) == 1 and not text.lstrip().startswith("[")
    if is_single_object or not any(records) or not all(isinstance(record, dict) for record in records):
        raise NotRecordsError(
            f'{file} is not a list of records, as in [{{"method": "ppo", "seed": 0, "score": 212.5}}, …].',
            kind="not_records",
            advice="For Steeple's own results, name their folder.",
        )
    frame = pd.json_normalize(records, sep="/").astype(object)
    if splits_lists:
        frame = pd.DataFrame(_split_lists(frame.to_dict("list")), dtype=object)
    return _table_of_records(file, frame.fillna("").map(str).astype(object))


def _split_lists(columns: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    """Replace each column that holds lists by a column for each of their elements. A missing element is None."""
    flat = {}
    for name, cells in columns.items():
        rows = [cell if isinstance(cell, list) else [] for cell in cells]
        if not any(rows):
            flat[name] = cells
            continue
        elements = {f"{name}_{index}": list(values) for index, values in enumerate(zip_longest(*rows))}
        flat |= _split_lists(elements)
    return flat


def _decode_json_values(file: str, text: str) -> list[Any]:
    """Decode one JSON value after another, with a list standing for its items.

    Numbers stay text, so that NaN is not taken for a blank.
    """
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    values: list[Any] = []
    position = 0
    while start := _NON_SPACE.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            problem = Problem(
                f"is not JSON ({error.msg}).",
                file=file,
                line=error.lineno,
                kind="invalid_json",
                advice="Correct it, or export the table again.",
            )
            raise InputError(problem) from None
        values += value if isinstance(value, list) else [value]
    return values


def _is_tensorboard_download(values: Sequence[Any]) -> bool:
    """Return whether JSON values are TensorBoard's points: each a list of a Unix time, a step and a value."""
    if not all(isinstance(point, list) and len(point) == len(TENSORBOARD_HEADER) for point in values):
        return False
    times = pd.to_numeric(pd.Series([str(point[0]) for point in values]), errors="coerce")
    return bool((times > _MIN_UNIX_TIME).all())


def _read_parquet(file: str, content: bytes, *, splits_lists: bool) -> TextTable:
    """Read Parquet through Arrow, which writes a number with all of its digits and tells a null from NaN."""
    require_extra(f"Reading {file}", "parquet")
    import pyarrow as pa
    import pyarrow.parquet

    columns = {}
    try:
        stored = pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read()
        for name, column in zip(stored.column_names, stored.columns, strict=True):
            if not pa.types.is_nested(column.type):
                exact = column.cast(pa.float64()) if pa.types.is_floating(column.type) else column
                columns[name] = exact.cast(pa.string()).fill_null("").to_pylist()
            elif splits_lists:
                for heading, cells in _split_lists({name: column.to_pylist()}).items():
                    columns[heading] = ["" if cell is None else str(cell) for cell in cells]
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{file} cannot be read as Parquet ({error}).", kind="invalid_parquet", advice="Write it again, or as CSV."
        ) from None
    return _table_of_records(file, pd.DataFrame(columns, dtype=object))


def _table_of_records(file: str, frame: pd.DataFrame) -> TextTable:
    """Make the table of a format without lines, for which messages give the number of the record."""
    header = [name.strip() for name in frame.columns]
    return TextTable(file, header, frame.set_axis(range(1, len(frame) + 1)), decimal=".")
