"""Reading Stable-Baselines3's logs: `evaluations.npz` from its `EvalCallback`, and `monitor.csv` from its `Monitor`.

This is for `steeple compare`. The result is `RunGroup`s, each of which holds runs of one *method* (an algorithm or
configuration) on one *task* (an environment).
"""

import json
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from steeple.comparison.names import parse_run_path
from steeple.comparison.options import ComparisonOptions
from steeple.comparison.run_groups import (
    ENVIRONMENT,
    EVALUATION_EPISODES,
    EVALUATION_INTERVAL,
    ROLLING_EPISODES,
    SCORE_KIND,
    TRAINING_EPISODES,
    TRAINING_EVALUATIONS,
    FailureCause,
    RunGroup,
    is_finite_score,
    match_metric_name,
)
from steeple.errors import InputError
from steeple.stats.strata import Floats

EVALUATIONS_FILE = "evaluations.npz"
MONITOR_FILE = "monitor.csv"

_MONITOR_START = b'#{"t_start"'
"""The first bytes of every monitor's file, whatever it is called."""
_MONITOR_COLUMNS = ("r", "l", "t")
"""The columns of every monitor: an episode's return, its length, and the seconds from the start to its end."""
_METRIC_OF_COLUMN = {"r": "return", "l": "length", "is_success": "success"}
_METRIC_OF_ARRAY = {"results": "return", "ep_lengths": "length", "successes": "success"}
_LOG_FOLDER = re.compile(r"(?i)(train|eval(uations?)?|monitors?)([_-]?logs?)?")
"""The name of a folder that holds a run's logs and lies within the run's own folder, such as `eval_logs`."""


@dataclass(frozen=True, kw_only=True)
class _LoggedRun:
    """The learning curve of one run as its logs have it, with each metric's value at each of the `steps`."""

    steps: Floats
    metrics: dict[str, Floats]
    conditions: dict[str, set[str]]
    """What must be equal for a fair comparison, such as the number of evaluation episodes, with its value here."""
    rate_episodes: dict[str, int | None]
    """The metrics that are rates between 0 and 1, each with the number of episodes behind a value."""
    task: str | None = None
    is_rolling_mean: bool = False
    """Whether each value is already a mean over the latest training episodes."""


class _MonitorLog(NamedTuple):
    """The content of one `monitor.csv`, which has a row for each training episode of one environment."""

    env_id: str | None
    columns: dict[str, Floats]
    """Each metric's value in each episode. `t` is when the episode ended, on the clock that all monitors share."""


def is_sb3_log(path: Path) -> bool:
    """Return whether a file is one of SB3's logs, going by its name or its first bytes."""
    if path.name.endswith((".npz", MONITOR_FILE)):
        return True
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(_MONITOR_START)) == _MONITOR_START
    return False


def find_sb3_logs(folder: Path) -> list[Path]:
    """Return the logs anywhere in a folder, but without the monitors of a run that also has evaluations."""
    evaluations = sorted(folder.rglob(f"*{EVALUATIONS_FILE}"))
    evaluated_runs = {_run_path(path) for path in evaluations}
    monitors = [
        path
        for path in sorted(folder.rglob(f"*{MONITOR_FILE}"))
        if evaluated_runs.isdisjoint([_run_path(path), path.parent.absolute()])
    ]
    return evaluations + monitors


def read_sb3_logs(
    files: Sequence[Path], options: ComparisonOptions, *, name: str | None, method_folder: Path | None = None
) -> list[RunGroup]:
    """Read logs into one group for each run.

    The method is `name` if the user gave one. Otherwise it comes from the run's path or, where that shows no seed,
    from `method_folder`.
    """
    files_by_run: dict[tuple[Path, str], list[Path]] = {}
    for file in files:
        files_by_run.setdefault((_run_path(file), file.suffix), []).append(file)

    groups = []
    for (run_path, suffix), run_files in files_by_run.items():
        parsed = parse_run_path(run_path)
        if name:
            parsed = parsed._replace(method_path=(name,), numbered_path=None)
        elif method_folder and not parsed.seed:
            parsed = parsed._replace(method_path=parse_run_path(method_folder.absolute()).method_path)

        run = _read_evaluations(run_files[0]) if suffix == ".npz" else _read_monitors(run_files, options)
        score_metric = match_metric_name(options.metric, run.metrics, run_files[0]) if options.metric else "return"
        is_finite = is_finite_score(run.metrics[score_metric])
        group = RunGroup(
            method_path=parsed.method_path,
            numbered_path=parsed.numbered_path,
            task=run.task or parsed.task,
            source=str(run_files[0]),
            seeds=[parsed.seed or str(run_path)],
            run_of_row=np.zeros(is_finite.sum(), np.intp),
            steps=run.steps[is_finite],
            metrics={metric: values[is_finite] for metric, values in run.metrics.items()},
            score_metric=score_metric,
            failures=_find_failure(run.metrics[score_metric]),
            rate_episodes=run.rate_episodes,
            conditions=run.conditions,
            is_rolling_mean=run.is_rolling_mean,
        )
        groups.append(group)
    return groups


def _run_path(file: Path) -> Path:
    """Return a path that is the same for all the logs of one run.

    Numbered monitors in one folder are the environments of one run. Any other prefix of a name sets a run apart.
    """
    prefix = re.sub(rf"\.?({MONITOR_FILE}|{EVALUATIONS_FILE})$|\.(npz|csv)$", "", file.name).strip("_-. ")
    is_env_index = prefix.isdigit() and file.name.endswith(MONITOR_FILE)

    path = file.absolute().parent
    if prefix and not is_env_index:
        path /= prefix
    while _LOG_FOLDER.fullmatch(path.name):
        path = path.parent
    return path


def _find_failure(scores: Floats) -> dict[int, FailureCause]:
    """Return the `failures` of a group whose one run has this curve."""
    if len(scores) == 0:
        return {0: FailureCause("failed", "It has no score.")}
    if not is_finite_score(scores)[-1]:
        return {0: FailureCause("diverged", "Its last score is not finite.")}
    return {}


def _read_evaluations(path: Path) -> _LoggedRun:
    """Read an `evaluations.npz`, whose arrays are `[evaluations, episodes]`."""
    try:
        with np.load(path, allow_pickle=False) as file:
            steps = np.asarray(file["timesteps"], dtype=np.float64)
            returns = np.asarray(file["results"], dtype=np.float64).reshape(len(steps), -1 if len(steps) else 1)
            arrays = {
                metric: np.asarray(file[key], dtype=np.float64)
                for key, metric in _METRIC_OF_ARRAY.items()
                if key in file
            }
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} cannot be read as SB3's {EVALUATIONS_FILE}, which has the arrays timesteps and results ({error}).",
            kind="damaged_sb3_log",
            advice="Take it away, or give its scores as a table.",
        ) from None

    if (np.diff(steps) < 0).any():
        raise InputError(
            f"{path} holds more than one training, since its steps begin again.",
            kind="steps_go_back",
            advice="Give each an EvalCallback of its own.",
        )

    num_episodes = returns.shape[1]
    conditions = {SCORE_KIND: {TRAINING_EVALUATIONS}, EVALUATION_EPISODES: {str(num_episodes)}}
    if len(steps) > 1:
        rounded_interval = float(f"{np.median(np.diff(steps)):.2g}")
        conditions[EVALUATION_INTERVAL] = {f"{rounded_interval:,.0f}"}

    means = {
        metric: array.reshape(returns.shape).mean(axis=1)
        for metric, array in arrays.items()
        if array.size == returns.size
    }
    return _LoggedRun(steps=steps, metrics=means, conditions=conditions, rate_episodes={"success": num_episodes})


def _read_monitors(paths: Sequence[Path], options: ComparisonOptions) -> _LoggedRun:
    """Merge the monitors of one run. A row is the mean of the latest hundred episodes to end, or of `--last`."""
    logs = [_read_monitor(path, options.decimal) for path in paths]
    tables = [log.columns for log in logs if len(log.columns["t"])]
    if not tables:  # No episode has ended, so the run gets an empty curve.
        tables = [logs[0].columns]
    shared_names = [name for name in tables[0] if all(name in table for table in tables)]
    columns = {name: np.concatenate([table[name] for table in tables]) for name in shared_names}

    order = np.argsort(columns.pop("t"), kind="stable")
    window = options.last or ROLLING_EPISODES
    rate_names = [name for name, values in columns.items() if np.isin(values, (0, 1)).all()]

    env_id = next((log.env_id for log in logs if log.env_id), None)
    conditions = {SCORE_KIND: {TRAINING_EPISODES}}
    if env_id:
        conditions[ENVIRONMENT] = {env_id}

    return _LoggedRun(
        steps=np.cumsum(np.nan_to_num(columns["length"][order], posinf=0)),
        metrics={name: _rolling_mean(values[order], window) for name, values in columns.items()},
        conditions=conditions,
        rate_episodes=dict.fromkeys(rate_names, min(window, len(order))),
        task=env_id,
        is_rolling_mean=True,
    )


def _read_monitor(path: Path, decimal: str | None) -> _MonitorLog:
    """Read a `monitor.csv`: a comment with JSON in it, a header, and then a line for each episode."""
    # These import pandas, which only a table should have to wait for.
    from steeple.common.sheets.numerals import is_numeric_column
    from steeple.comparison.readers.tables.sheet import read_sheet

    metadata = {}
    with suppress(OSError, ValueError), path.open(encoding="utf-8-sig") as file:
        comment = file.readline()
        file.readline()  # The header.
        has_episodes = bool(file.read(1000).strip())
        parsed = json.loads(comment[1:])
        if not has_episodes:
            return _MonitorLog(None, {name: np.empty(0) for name in ("return", "length", "t")})
        if isinstance(parsed, dict):
            metadata = parsed

    sheet = read_sheet(path, lambda cell: cell.strip().lower() in _MONITOR_COLUMNS, decimal)
    header = [heading.lower() for heading in sheet.header]
    if not set(_MONITOR_COLUMNS) <= set(header):
        raise sheet.error(
            "lacks the columns r, l and t of SB3's monitor.",
            kind="damaged_sb3_log",
            advice="If it is another table, rename the file.",
        )
    sheet.keep_rows(sheet.cells(header.index("t")) != "")  # A killed run may leave half a line.

    columns = {}
    for column, heading in enumerate(header):
        if heading in _MONITOR_COLUMNS or is_numeric_column(sheet.cells(column)):
            columns[_METRIC_OF_COLUMN.get(heading, heading)] = sheet.numbers(column)
    if isinstance(metadata.get("t_start"), int | float):
        columns["t"] = columns["t"] + metadata["t_start"]

    env_id = metadata.get("env_id")
    return _MonitorLog(env_id if isinstance(env_id, str) and env_id != "None" else None, columns)


def _rolling_mean(values: Floats, window: int) -> Floats:
    """Return the mean of the latest `window` values at each point, or NaN wherever one of them is not finite."""
    is_finite = is_finite_score(values)
    totals = np.concatenate([[0], np.cumsum(np.where(is_finite, values, 0))])
    num_not_finite = np.concatenate([[0], np.cumsum(~is_finite)])

    ends = np.arange(1, len(values) + 1)
    starts = np.maximum(ends - window, 0)
    means = (totals[ends] - totals[starts]) / (ends - starts)
    return np.where(num_not_finite[ends] > num_not_finite[starts], np.nan, means)
