"""The scale of the scores: which direction is better, and how each task's scores are normalised to run from 0 to 1.

This is for `steeple compare`. A *method* is one of the algorithms or configurations that are compared, and a *task* is
an environment that it was trained on. A `RunGroup` holds the runs of one method on one task as they were read, and a
*sample* holds their final scores.
"""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from steeple.common.formatting import join_first_words
from steeple.comparison.options import ComparisonOptions
from steeple.comparison.readers.tables.headings import find_heading, heading_key, mentions_return
from steeple.comparison.run_groups import RunGroup
from steeple.comparison.samples import SamplesByMethod, ScoresByTask
from steeple.errors import InputError

OBSERVED_RANGE = "range"
"""The value of `--normalize` that makes the worst run of any method 0, and the best 1."""
Normalization = dict[str, list[float]]
"""The score that counts as 0 and the score that counts as 1, for each task."""

# The usual headings in a table for `--normalize`.
_TASK_HEADINGS = ("task", "env", "environment", "envid", "game")
_LOW_HEADINGS = ("low", "random", "min", "worst", "randomscore", "minscore")
_HIGH_HEADINGS = ("high", "human", "expert", "reference", "max", "best", "humanscore", "maxscore")

_GAIN_WORDS = ("rew", "success", "value", "result")
"""A metric with one of these in its name is taken to be maximised without a warning."""


def find_metric_and_sign(
    groups: Sequence[RunGroup], options: ComparisonOptions, warnings: list[str]
) -> tuple[str, int]:
    """Return the name of the score, and 1 if higher is better or -1 if lower is."""
    groups_with_objective = [group for group in groups if group.sign]
    _check_same_objective(groups_with_objective)
    first_group = groups_with_objective[0] if groups_with_objective else groups[0]
    metric = first_group.score_metric
    if options.direction:
        return metric, 1 if options.direction == "maximize" else -1

    signs = {group.sign for group in groups if group.sign}
    if len(signs) > 1:
        raise InputError(
            f"Some runs maximize {metric} and others minimize it.",
            kind="conflicting_directions",
            advice="Say which is better with --direction.",
        )
    if signs:
        return metric, signs.pop()

    if not mentions_return(metric) and not any(word in metric for word in _GAIN_WORDS):
        warnings.append(f"Higher {metric} is taken to be better. If lower is, pass --direction minimize.")
    return metric, 1


def find_normalization(
    samples: SamplesByMethod, tasks: Sequence[str], sign: int, options: ComparisonOptions
) -> Normalization | None:
    """Return the normalisation that `--normalize` asks for, if any. `sign` is -1 if lower scores are better."""
    if options.normalize is None:
        return None
    if options.normalize == OBSERVED_RANGE:
        return {task: _observed_range(samples, task, sign) for task in tasks}

    if isinstance(options.normalize, Mapping):
        references = options.normalize
    else:
        references = _read_reference_table(Path(options.normalize), options.decimal)
    by_folded_name = {str(task).casefold(): ends for task, ends in references.items()}

    missing = [task for task in tasks if task.casefold() not in by_folded_name]
    if missing:
        raise InputError(
            f"--normalize has nothing for {join_first_words(missing)}.",
            kind="missing_normalization",
            advice="Add a low and a high score for each task.",
        )
    return {task: _validate_ends(task, by_folded_name[task.casefold()], sign) for task in tasks}


def normalise_scores(
    samples: SamplesByMethod, tasks: Sequence[str], normalization: Normalization | None
) -> dict[str, ScoresByTask]:
    """Return the scores on `tasks` of each method that has any, normalised if there is a normalisation."""
    # The tasks are sorted so that the order of a table's rows cannot change a bootstrap.
    ends = {task: normalization[task] if normalization else [0.0, 1.0] for task in sorted(tasks)}
    scores = {}
    for method, by_task in samples.items():
        if any(sample.seeds for sample in by_task.values()):
            scores[method] = {task: (by_task[task].scores - low) / (high - low) for task, (low, high) in ends.items()}
    return scores


def _check_same_objective(groups: Sequence[RunGroup]) -> None:
    """Raise an `InputError` if the runs were scored on different objectives, and suggest a metric that all have."""
    objectives = dict.fromkeys(group.score_metric for group in groups)
    if len(objectives) <= 1:
        return

    shared = [name for name in groups[0].metrics if all(name in group.metrics for group in groups)]
    if shared:
        advice = f"Choose one, as in --metric {shared[0]}."
    else:
        advice = (
            "They have no metric in common. If their scores are alike, compare the table of: "
            "steeple runs --out runs.csv"
        )
    raise InputError(
        f"The runs have different objectives: {join_first_words(objectives)}.",
        kind="different_objectives",
        advice=advice,
    )


def _observed_range(samples: SamplesByMethod, task: str, sign: int) -> list[float]:
    """Return the worst and the best score of any method on a task. If those are equal, they count as the best."""
    scores = np.concatenate([by_task[task].scores for by_task in samples.values() if task in by_task])
    worst = float(scores.min() if sign > 0 else scores.max())
    best = float(scores.max() if sign > 0 else scores.min())
    return [worst, best] if worst != best else [best - sign, best]


def _validate_ends(task: str, ends: Sequence[float], sign: int) -> list[float]:
    """Return a task's scores for 0 and 1 as floats. Refuse them unless both are finite and the second is better."""
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        low = high = math.nan
    improvement = (high - low) * sign
    if not 0 < improvement < math.inf:
        better = "higher" if sign > 0 else "lower"
        raise InputError(
            f"--normalize has {ends!r:.60} for {task}.",
            kind="invalid_normalization",
            advice=f"Give the score that counts as 0, and then a {better} one that counts as 1.",
        )
    return [low, high]


def _read_reference_table(path: Path, decimal: str | None) -> dict[str, Sequence[float]]:
    """Read a table that has a low and a high score for each task."""
    if not os.path.isfile(path):  # noqa: PTH113  Path.is_file raises for a name that is too long.
        raise InputError(
            f"--normalize cannot be {str(path)!r}.",
            kind="normalization_not_found",
            advice=f"Write {OBSERVED_RANGE}, or name a table of task, low and high.",
        )
    # This imports pandas, which only a table should have to wait for.
    from steeple.comparison.readers.tables.sheet import read_sheet

    expected = (*_TASK_HEADINGS, *_LOW_HEADINGS, *_HIGH_HEADINGS)
    sheet = read_sheet(path, lambda cell: heading_key(cell) in expected, decimal)
    task_column = find_heading(_TASK_HEADINGS, sheet.header)
    low_column = find_heading(_LOW_HEADINGS, sheet.header)
    high_column = find_heading(_HIGH_HEADINGS, sheet.header)
    if task_column is None or low_column is None or high_column is None:
        raise sheet.error(
            "needs the columns task, low and high: the scores that count as 0 and as 1.", kind="missing_column"
        )

    tasks = [cell.strip() for cell in sheet.cells(task_column)]
    for row, task in enumerate(tasks):
        if task in tasks[:row]:
            raise sheet.error(f"is a second row for {task}.", kind="duplicate_row", advice="Take one out.", row=row)

    ends = zip(sheet.numbers(low_column).tolist(), sheet.numbers(high_column).tolist(), strict=True)
    return dict(zip(tasks, ends, strict=True))
