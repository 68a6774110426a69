"""Writes whole episodes as CSV or Parquet, with one row for each step. They are added one at a time."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from steeple.common.files import strict_json_text
from steeple.common.table import Table
from steeple.errors import InputError
from steeple.exporters.trajectories import SpacePath, Trajectory, split_space
from steeple.training.episodes.results import Episode

_MAX_CSV_OBSERVATION_SIZE = 4000
"""A row has two observations, and twice this many columns are still within what spreadsheets open."""


class CsvTrajectoryWriter:
    """Writes a CSV file in which each number of an observation or an action has a column of its own."""

    def __init__(self, path: Path, observation_space: gym.Space[Any]) -> None:
        size = sum(math.prod(part.shape or ()) for part in split_space(observation_space).values())
        if size > _MAX_CSV_OBSERVATION_SIZE:
            raise InputError(
                f"An observation has {size:,} numbers, too many for CSV.",
                kind="observation_too_wide",
                advice="Export to Parquet or Minari.",
            )
        self._path = path
        self._episode_count = 0
        path.write_bytes(b"")

    def add(self, trajectory: Trajectory) -> None:
        """Append an episode's rows. The first episode also brings the header."""
        columns: dict[str, list[Any]] = {}
        for name, values in _transition_columns(self._episode_count, trajectory).items():
            columns |= _split_into_scalar_columns(name, values)

        header = list(columns)
        text = Table(header, list(zip(*columns.values(), strict=True))).csv()
        if self._episode_count:
            text = text.removeprefix(Table(header, []).csv())
        with self._path.open("a", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.write(text)
        self._episode_count += 1

    def finish(self, episodes: Sequence[Episode], provenance: Mapping[str, Any]) -> None:
        """Do nothing: the rows are already written, and CSV has no place for metadata."""


class ParquetTrajectoryWriter:
    """Writes a Parquet file in which an array is one column of flat lists. The file's metadata has the shapes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._episode_count = 0
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._writer: Any = None
        """The `pyarrow.parquet.ParquetWriter`. It is made with the first episode, which gives it its schema."""

    def add(self, trajectory: Trajectory) -> None:
        """Append an episode as one row group."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        columns = {}
        for name, values in _transition_columns(self._episode_count, trajectory).items():
            shape = np.shape(values)[1:]
            self._shapes[name] = shape
            if shape:
                columns[name] = pa.FixedSizeListArray.from_arrays(pa.array(np.ravel(values)), math.prod(shape))
            else:
                columns[name] = pa.array(values)

        table = pa.table(columns)
        if not self._writer:
            # Arrow's own schema, if it were stored, would hide from readers the metadata that is added at the end.
            self._writer = pq.ParquetWriter(self._path, table.schema, store_schema=False)
        self._writer.write_table(table)
        self._episode_count += 1

    def finish(self, episodes: Sequence[Episode], provenance: Mapping[str, Any]) -> None:
        """Add the provenance and the shapes as metadata, and close the file."""
        self._writer.add_key_value_metadata({"steeple": strict_json_text({**provenance, "shapes": self._shapes})})
        self._writer.close()


def _transition_columns(episode_index: int, trajectory: Trajectory) -> dict[str, Any]:
    """Return an episode by column. Each row is a whole transition, so that the last observation has a place too."""
    length = len(trajectory.rewards)
    columns: dict[str, Any] = {
        "episode": np.full(length, episode_index),
        "seed": np.full(length, trajectory.seed),
        "step": np.arange(length),
    }
    for path, values in trajectory.observations.items():
        columns[_column_name("observation", path)] = values[:-1]

    masks = trajectory.infos.get("action_mask")
    if masks is not None and masks.ndim > 1:  # A plain number under that key of `info` is no mask.
        columns["action_mask"] = masks[:-1]

    for path, values in trajectory.actions.items():
        columns[_column_name("action", path)] = values
    columns["reward"] = trajectory.rewards
    columns["terminated"] = trajectory.terminations
    columns["truncated"] = trajectory.truncations
    for path, values in trajectory.observations.items():
        columns[_column_name("next_observation", path)] = values[1:]
    return columns


def _column_name(prefix: str, path: SpacePath) -> str:
    return ".".join([prefix, *map(str, path)])


def _split_into_scalar_columns(name: str, values: Any) -> dict[str, list[Any]]:
    """Split an array of `[steps, ...]` into columns such as `action_0` and `action_1`. A list of texts stays whole."""
    if isinstance(values, list):
        return {name: values}
    return {"_".join([name, *map(str, index)]): values[:, *index].tolist() for index in np.ndindex(values.shape[1:])}
