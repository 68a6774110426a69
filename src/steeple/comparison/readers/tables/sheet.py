"""`Sheet`: a table of results, whose columns can be looked up by what they mean.

A column's *role* is what it means to `steeple compare`: the `method` (an algorithm or configuration), the `task` (an
environment), the `seed`, the `step` or the `score`.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steeple.common.sheets.file_formats import HeadingTest, read_table, table_from_data_frame
from steeple.common.sheets.text_table import TextTable
from steeple.comparison.names import ParsedPath
from steeple.comparison.readers.tables.headings import HEADINGS_BY_ROLE, find_heading


@dataclass
class Sheet(TextTable):
    """A table of results. The readers of particular tools rearrange it in place."""

    parsed_path: ParsedPath | None = None
    """The method, task and seed, if the tool that wrote the file tells them better than the file's path does."""
    tool_headings: dict[str, str] = field(default_factory=dict)
    """The headings whose roles, such as `step` or `score`, the tool's layout fixes. They are by role."""
    is_summary: bool = False
    """Whether the tool has already averaged over the seeds."""

    def find(self, *keys: str) -> int | None:
        """Return the column with the first of these keys that the sheet has, or None if it has none.

        A key is a heading in lower case and without punctuation, so `meanreward` finds "Mean Reward".
        """
        return find_heading(keys, self.header)

    def has(self, *keys: str) -> bool:
        """Return whether some column has one of these heading keys."""
        return self.find(*keys) is not None

    def has_role(self, role: str) -> bool:
        """Return whether some column has one of the usual headings of a role, such as `seed`."""
        return self.has(*HEADINGS_BY_ROLE[role])


def read_sheet(path: Path, is_heading: HeadingTest, decimal: str | None = None) -> Sheet:
    """Read a file of results. `is_heading` helps to find the header of a CSV file under its title."""
    return Sheet(**vars(read_table(path, is_heading, decimal)))


def sheet_from_data_frame(frame: Any) -> Sheet:
    """Convert a data frame of pandas or Polars. A named index counts as columns."""
    return Sheet(**vars(table_from_data_frame(frame)))
