"""Expanding the sources that the user passes to `steeple compare`, and giving each to the reader for its kind.

A *source* is anything that holds training results: a folder, a log, a table or a list of scores. Every reader returns
`RunGroup`s, each of which holds the runs of one *method* (an algorithm or configuration) on one *task* (an environment)
from one source.
"""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from steeple.common.files import expand_home
from steeple.common.formatting import join_first_words
from steeple.common.suggestions import nearest_name
from steeple.comparison.names import are_consecutive
from steeple.comparison.options import ComparisonOptions
from steeple.comparison.readers.sb3_logs import EVALUATIONS_FILE, MONITOR_FILE, find_sb3_logs, is_sb3_log, read_sb3_logs
from steeple.comparison.readers.score_arrays import read_score_arrays
from steeple.comparison.readers.tables.headings import is_known_heading
from steeple.comparison.run_groups import MethodPath, RunGroup
from steeple.errors import InputError

# The readers of tables import pandas, so they are themselves imported only when the first table is met.
if TYPE_CHECKING:
    from steeple.comparison.readers.tables.reader import TableReader
    from steeple.comparison.readers.tables.sheet import Sheet

ComparisonSource = Any
"""Anything that can be compared.

That is a path, `NAME=PATH`, a result with a `folder`, a data frame, or a list of those. It may also be a dict that has,
by a method's name, any of those or the method's scores.
"""

_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
_JSON_SUFFIXES = (".json", ".jsonl")
_STEEPLE_FILE_SUFFIXES = (".yaml", ".yml", ".db", ".html")
"""Files of a result folder that a user may name in place of the folder."""
_MAX_FILE_NAME_LENGTH = 250


class _NamedSource(NamedTuple):
    """One path, data frame or collection of scores, with the method name that the user gave it, if any."""

    name: str | None
    content: Any


def read_sources(
    sources: Sequence[ComparisonSource], options: ComparisonOptions, warnings: list[str]
) -> list[RunGroup]:
    """Read the runs in all the sources of a comparison, and add to `warnings` whatever had to be assumed."""
    named_sources = list(_flatten_source(sources, name=None))
    if not named_sources:
        raise InputError(
            "There is nothing to compare.", kind="no_sources", advice="Name folders of results, SB3's logs or tables."
        )

    reader = _SourceReader(options, warnings, has_several_sources=len(named_sources) > 1)
    for source in named_sources:
        reader.read(source)
    groups = reader.finish()

    if not reader.num_tables:
        _refuse_table_options(options)
    return _split_numbered_settings(groups, warnings)


def _refuse_table_options(options: ComparisonOptions) -> None:
    """Raise an `InputError` if an option is set that only tables use. Call this if no source is a table."""
    table_options = {
        "--column": options.columns,
        "--where": options.where,
        "--rows": options.rows,
        "--decimal": options.decimal and not options.normalize,  # It also applies to the table of --normalize.
    }
    for option, value in table_options.items():
        if value:
            raise InputError(
                f"{option} is for tables, and none is among the sources.", kind="needs_table", advice="Leave it out."
            )


def _split_numbered_settings(groups: Sequence[RunGroup], warnings: list[str]) -> list[RunGroup]:
    """Keep `ppo_1` and `ppo_2` as seeds of one method, but make `ppo_64` and `ppo_128` two methods."""
    numbered: dict[MethodPath, list[RunGroup]] = {}
    for group in groups:
        if group.numbered_path:
            numbered.setdefault(group.method_path, []).append(group)

    to_split = set()
    for path, siblings in numbered.items():
        names = list(dict.fromkeys(group.numbered_path[-1] for group in siblings if group.numbered_path))
        if not are_consecutive(group.seeds[0] for group in siblings):
            to_split.add(path)
            warnings.append(
                f"{join_first_words(names)} count as different methods, since their numbers could be a setting. If "
                f"they are seeds, give them one name, as in '{path[-1]}=PATH/{path[-1]}*'."
            )
        elif len(names) > 1:
            warnings.append(
                f"{join_first_words(names)} are numbered in a row, and so are taken for seeds of one method."
            )

    renamed = []
    for group in groups:
        if group.numbered_path and group.method_path in to_split:
            group = replace(group, method_path=group.numbered_path)
        renamed.append(group)
    return renamed


def _flatten_source(source: ComparisonSource, name: str | None) -> Iterator[_NamedSource]:
    """Yield the single sources within dicts, lists and glob patterns.

    Once a method has been named, a dict or a list of numbers is not flattened, since it holds that method's scores.
    """
    if isinstance(source, str | os.PathLike):
        yield from _expand_path(os.fspath(source), name)
    elif _is_data_frame(source):
        yield _NamedSource(name, source)
    elif _is_on_disk(source):
        yield _NamedSource(name, source.folder)
    elif isinstance(source, Mapping) and name is None:
        for key, value in source.items():
            yield from _flatten_source(value, str(key))
    elif isinstance(source, list | tuple) and (name is None or _holds_paths(source)):
        for item in source:
            yield from _flatten_source(item, name)
    elif name is not None:
        yield _NamedSource(name, source)
    else:
        raise InputError(
            f"{source!r:.60} is not a path.",
            kind="invalid_source",
            advice="Give scores by method, as in {'ppo': [8, 10, 6]}.",
        )


def _holds_paths(items: Sequence[ComparisonSource]) -> bool:
    """Return whether a list has paths or results in it, and not scores."""
    return bool(items) and _is_on_disk(items[0])


def _is_on_disk(source: ComparisonSource) -> bool:
    """Return whether a source is a path, or one of Steeple's results, which knows its folder."""
    return isinstance(source, str | os.PathLike) or isinstance(getattr(source, "folder", None), Path)


def _is_data_frame(source: ComparisonSource) -> bool:
    """Recognise a data frame of pandas or Polars without importing either."""
    return hasattr(source, "columns") and (hasattr(source, "to_csv") or hasattr(source, "write_csv"))


def _expand_path(text: str, name: str | None) -> list[_NamedSource]:
    """Resolve `PATH` or `NAME=PATH`. A glob pattern is expanded here too, since no shell does that after `NAME=`."""
    # A path may itself hold an equals sign, so the first reading that names an existing file wins.
    readings = [(name, text)]
    if name is None:
        readings += [(text[:index], text[index + 1 :]) for index in range(1, len(text) - 1) if text[index] == "="]

    for method, spelling in readings:
        pattern = str(expand_home(spelling))
        matches = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH110, PTH207
        if matches:
            return [_NamedSource(method, Path(match)) for match in matches]

    missing = Path(readings[-1][1])
    advice = "Name a folder of results, a log or a table."
    if len(text) < _MAX_FILE_NAME_LENGTH:
        similar = nearest_name(missing.name, (sibling.name for sibling in missing.parent.glob("*")))
        if similar:
            advice = f"Did you mean {missing.with_name(similar)}?"
    raise InputError(f"{missing} does not exist.", kind="source_not_found", advice=advice)


class _SourceReader:
    """Collects the runs of one comparison: call `read` for each source, and then `finish`."""

    def __init__(self, options: ComparisonOptions, warnings: list[str], *, has_several_sources: bool) -> None:
        self.num_tables = 0
        self._options = options
        self._warnings = warnings
        self._has_several_sources = has_several_sources
        self._groups: list[RunGroup] = []
        self._seen_paths: set[tuple[str | None, Path]] = set()
        self._loose_logs: dict[str | None, list[Path]] = {}
        """SB3's files that are named one by one, by method. Several may be one run, so they are read last."""

    def read(self, source: _NamedSource) -> None:
        """Read a data frame, a file, a folder or a method's scores."""
        name, content = source
        if _is_data_frame(content):
            from steeple.comparison.readers.tables.sheet import sheet_from_data_frame

            self._read_table(sheet_from_data_frame(content), Path("data"), name)
        elif isinstance(content, Path):
            self._read_path(content, name)
        else:
            self._groups += read_score_arrays(str(name), content, self._options)

    def finish(self) -> list[RunGroup]:
        """Read the logs that were put off, and return the runs of all sources."""
        for name, files in self._loose_logs.items():
            self._groups += read_sb3_logs(files, self._options, name=name)
        return self._groups

    def _read_path(self, path: Path, name: str | None) -> None:
        """Read a file or a folder, and refuse one that has been read under the same name before."""
        if (name, path.resolve()) in self._seen_paths:
            raise InputError(
                f"{path} is named twice, so its seeds would count twice.",
                kind="duplicate_source",
                advice="Leave one out.",
            )
        self._seen_paths.add((name, path.resolve()))

        if path.is_dir():
            self._read_folder(path, name)
        else:
            self._read_file(path, name)

    def _read_file(self, path: Path, name: str | None) -> None:
        """Read a file as a table or, if it is one of SB3's logs, put it off until `finish`."""
        if is_sb3_log(path):
            self._loose_logs.setdefault(name, []).append(path)
            return
        if path.suffix.lower() in _STEEPLE_FILE_SUFFIXES:
            raise InputError(
                f"{path} is not a table.", kind="not_a_table", advice="For Steeple's own results, name their folder."
            )
        from steeple.comparison.readers.tables.sheet import read_sheet

        sheet = read_sheet(path, partial(is_known_heading, options=self._options), self._options.decimal)
        self._read_table(sheet, path, name)

    @cached_property
    def _table_reader(self) -> "TableReader":
        from steeple.comparison.readers.tables.reader import TableReader

        return TableReader(self._options)

    def _read_table(self, sheet: "Sheet", path: Path, name: str | None) -> None:
        self._groups += self._table_reader.read(sheet, path, name)
        self._warnings += sheet.warnings
        self.num_tables += 1

    def _read_folder(self, path: Path, name: str | None) -> None:
        """Read Steeple's results and SB3's logs anywhere in a folder or, if it has neither, its tables."""
        # These import Gymnasium, which a table need not wait for.
        from steeple.comparison.readers.steeple_folders import read_steeple_folder
        from steeple.store.reading import find_folders

        result_folders = find_folders(path)
        for folder in result_folders:
            self._groups += read_steeple_folder(folder, name, self._options, self._warnings)

        logs = [
            log
            for log in find_sb3_logs(path)
            if not any(log.absolute().is_relative_to(folder.path) for folder in result_folders)
        ]
        method_folder = path if self._has_several_sources else None
        self._groups += read_sb3_logs(logs, self._options, name=name, method_folder=method_folder)

        if result_folders or logs:
            self._warn_of_unread_tables(path, logs)
        else:
            self._read_tables_in(path, name)

    def _warn_of_unread_tables(self, folder: Path, logs: Sequence[Path]) -> None:
        """Point out each `progress.csv` that does not belong to a run whose logs were read."""
        folders_read = {parent for log in logs for parent in log.parents[:2]} - {folder}
        tables = sorted(folder.glob("*/**/progress.csv"))
        unread = [str(table) for table in tables if folders_read.isdisjoint(table.parents[:2])]
        if unread:
            self._warnings.append(
                f"{folder} is read for its other results, so {join_first_words(unread, 3)} must be named to count."
            )

    def _read_tables_in(self, folder: Path, name: str | None) -> None:
        """Read a folder's tables. JSON files count only if it has no other table, since they may hold settings."""
        from steeple.common.sheets.file_formats import NotRecordsError

        files = sorted(folder.rglob("[!.]*"))
        tables = [file for file in files if file.suffix.lower() in _TABLE_SUFFIXES]
        json_files = [file for file in files if file.suffix.lower() in _JSON_SUFFIXES]

        num_tables_before = self.num_tables
        for file in tables or json_files:
            with suppress(NotRecordsError):
                self._read_file(file, name)
        if not tables and self.num_tables == num_tables_before:
            raise InputError(
                f"{folder} holds nothing to compare.",
                kind="no_results_in_folder",
                advice=f"Name a folder with Steeple's results, with SB3's {EVALUATIONS_FILE} or {MONITOR_FILE}, or "
                "with tables.",
            )
