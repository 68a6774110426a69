"""Reading demonstrations from a table with a row for each step, in the layout that `steeple export --steps` writes.

A *leaf* is one array-valued part of a space. Its elements are in columns such as `observation_0` or `action.dose_0`.
"""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from steeple.common.sheets.file_formats import read_table
from steeple.common.sheets.text_table import TextTable
from steeple.envs.batch import EnvBatch
from steeple.errors import InputError
from steeple.spaces.layout import Array
from steeple.training.demonstrations.steps import MISFIT, Demonstrations, check_recorded_steps, require_room

_ENDING_HEADINGS = ("terminated", "truncated", "done")
_SHORT_FORMS = {"obs": "observation", "observations": "observation", "act": "action", "actions": "action"}
_ROLE_HEADING = re.compile(r"(?i)(obs|act|episode|step|reward|terminated|truncated|done)")
_MAX_NAMED_COLUMNS = 8
_ADVICE_BY_KIND = {
    "no_header": "A table of steps begins with a line such as episode,observation_0,observation_1,action.",
    "not_a_number": "Correct it, or remove that step.",
    "ambiguous_decimal_mark": "Write the numbers with a decimal point, and without thousands marks.",
    "not_records": "Give a table with a row for each step.",
}

_Key = tuple[str, ...]
"""A heading as its words and numbers, so that `Obs[0]`, `obs 0` and `observation_0` are the same."""


def read_table_of_steps(path: Path, envs: EnvBatch) -> tuple[Demonstrations, list[str]]:
    """Return a table's steps, and any warnings. Raises `InputError` with the line of a step that does not fit."""
    try:
        table = read_table(path, lambda cell: bool(_ROLE_HEADING.match(cell)), splits_lists=True)
        return _StepTable(table, envs).read(), table.warnings
    except InputError as error:
        problems = [replace(each, advice=_ADVICE_BY_KIND.get(each.kind, each.advice)) for each in error.problems]
        raise InputError(*problems) from None


class _StepTable:
    """Finds the columns of a table for each part of an environment's spaces."""

    def __init__(self, table: TextTable, envs: EnvBatch) -> None:
        self._table = table
        self._envs = envs
        self._columns: dict[_Key, list[int]] = defaultdict(list)
        for column, heading in enumerate(table.header):
            self._columns[_key_of(heading)].append(column)
        self._used: set[int] = set()

    def read(self) -> Demonstrations:
        table = self._table
        envs = self._envs
        if not len(table):
            raise table.error("has no steps.", kind=MISFIT, advice="Give it a row for each step.")
        require_room(envs, len(table))

        observations = np.hstack([self._read_array(leaf.name, leaf.shape) for leaf in envs.observations.leaves])
        actions = np.hstack([self._read_array(leaf.action_name, leaf.shape) for leaf in envs.action_leaf.leaves])
        masks = None
        if envs.mask_size and any(key[:2] == ("action", "mask") for key in self._columns):
            masks = self._read_array("action_mask", (envs.mask_size,))
        self._refuse_surplus_columns()

        def refuse(row: int, cause: str) -> InputError:
            advice = "Correct it, or remove that step."
            return table.error(f"does not fit {envs.name}: {cause}.", kind=MISFIT, advice=advice, row=row)

        with np.errstate(over="ignore"):
            raw = envs.observations.cast_rows(observations)
        return check_recorded_steps(envs, raw, masks, actions, self._find_first_steps(), refuse=refuse)

    def _read_array(self, name: str, shape: tuple[int, ...]) -> Array:
        """Return `[rows, size]`. Elements are numbered by axis or straight through, and a lone one need not be."""
        size = int(np.prod(shape))
        stem = _key_of(name)
        spellings = [
            [(*stem, *map(str, index)) for index in np.ndindex(shape)],
            [(*stem, str(index)) for index in range(size)],
            [(*stem, str(index + 1)) for index in range(size)] if (*stem, "0") not in self._columns else [()],
            [stem] if size == 1 else [()],
        ]
        keys = next((keys for keys in spellings if all(key and key in self._columns for key in keys)), None)
        if keys is None:
            raise self._missing_columns_error(name, shape)
        return np.column_stack([self._read_column(key) for key in keys])

    def _read_column(self, key: _Key) -> Array:
        table = self._table
        column, *others = self._columns[key]
        heading = table.header[column]
        if others:
            cause = f"has both {heading} and {table.header[others[0]]}, which mean the same."
            raise table.error(cause, kind=MISFIT, advice="Remove one.")
        self._used.add(column)

        values = table.numbers(column)
        if not np.isfinite(values).all():
            row = int(np.isfinite(values).argmin())
            cell = table.cells(column).iloc[row].strip()
            found = f"{cell!r:.60}" if cell else "nothing"
            raise table.error(
                f"has {found} under {heading}, which must be a finite number.",
                kind=MISFIT,
                advice="Fill it in, or remove that step.",
                row=row,
            )
        return values

    def _find_first_steps(self) -> Array:
        """Return whether each row begins an episode, by the columns `episode`, `terminated`, `truncated` and `done`."""
        is_first = np.zeros(len(self._table), bool)
        is_first[0] = True
        for column in self._columns.get(("episode",), ()):
            names = self._table.cells(column).str.strip().to_numpy()
            is_first[1:] |= (names[1:] != names[:-1]) & (names[1:] != "")
        for heading in _ENDING_HEADINGS:
            for column in self._columns.get((heading,), ()):
                is_first[1:] |= np.nan_to_num(self._table.numbers(column))[:-1] != 0
        return is_first

    def _missing_columns_error(self, name: str, shape: tuple[int, ...]) -> InputError:
        headings = ["_".join([name, *map(str, index)]) for index in np.ndindex(shape)]
        missing = [heading for heading in headings if _key_of(heading) not in self._columns]
        return self._table.error(
            f"has no column {missing[0]}, which {self._envs.name} needs. Its columns are {_some(self._table.header)}.",
            kind=MISFIT,
            advice=f"For {name}, give it {_some(headings)}.",
        )

    def _refuse_surplus_columns(self) -> None:
        """Refuse further numbered elements of an array that was read, since they are of another space."""
        stems = {_stem_of(key) for key, columns in self._columns.items() if columns[0] in self._used}
        for key, (column, *_) in self._columns.items():
            if column not in self._used and _stem_of(key) in stems:
                raise self._table.error(
                    f"has the column {self._table.header[column]}, for which {self._envs.name} has no place. It has "
                    f"{self._envs.spaces}.",
                    kind=MISFIT,
                    advice="Give steps that were recorded in this environment.",
                )


def _key_of(heading: str) -> _Key:
    first, *rest = re.findall(r"[^\W\d_]+|\d+", heading.casefold()) or [""]
    return _SHORT_FORMS.get(first, first), *rest


def _stem_of(key: _Key) -> _Key:
    return tuple(word for word in key if not word.isdigit())


def _some(names: list[str]) -> str:
    shown = ", ".join(names[:_MAX_NAMED_COLUMNS])
    return f"{shown} and {len(names) - _MAX_NAMED_COLUMNS:,} more" if len(names) > _MAX_NAMED_COLUMNS else shown
