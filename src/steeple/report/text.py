"""Results in words, for the terminal."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from steeple.studies.results import CheckResult, RunResult, TrainResult, TuneResult, interval_text, number


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def setting_text(value: Any) -> str:
    """A value as the experiment file spells it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def describe(result: CheckResult | TrainResult | TuneResult) -> str:
    if isinstance(result, CheckResult):
        return _check(result)
    return _training(result) if isinstance(result, TrainResult) else _tuning(result)


def _check(result: CheckResult) -> str:
    searched = [f"{name}: {domain}" for name, domain in result.searched.items()]
    rows = [
        ("Environment", result.env),
        ("Observation", "\n".join(result.observation)),
        ("Action", result.action),
        ("Time limit", f"{result.time_limit:,} steps" if result.time_limit else "none"),
        ("Random actions", interval_text(result.random_score, "episode")),
        (
            "Searched",
            "\n".join(searched) or "nothing is marked, so tune searches the algorithm's usual settings",
        ),
        (
            "One training",
            f"about {duration(result.train_seconds)}, in {result.memory / 2**20:,.0f} MiB of memory",
        ),
        ("Tuning", f"about {duration(result.tune_seconds)} with {result.workers} worker(s)"),
    ]
    closing = "Ready to train, but see the warnings." if result.warnings else "Ready to train."
    return _paragraphs(_table(rows), _warnings(result.warnings), closing)


def _training(result: TrainResult) -> str:
    rows = [
        (f"Seed {run.seed}", f"{run.status}: {run.error}" if run.score is None else number(run.score))
        for run in result.runs
    ]
    totals = [("Test score", interval_text(result.score)), ("Policy", _short(result.policy))]
    return _paragraphs(_table(rows) if len(rows) > 1 else "", _table(totals), _bottleneck(result.runs))


def _tuning(result: TuneResult) -> str:
    scores = [("Tuned", interval_text(result.score)), ("Your values", interval_text(result.baseline))]
    best = [(name, setting_text(value)) for name, value in (result.best or {}).items()]
    files = [
        ("Policy", f"{_short(result.policy)}\nscores {interval_text(result.policy_score, 'test episode')}"),
        ("Settings", _short(result.best_file)),
        ("Report", _short(result.report)),
    ]
    return _paragraphs(
        result.verdict or "",
        _table(scores),
        _table(best),
        "\n".join(result.on_bounds),
        _warnings(result.warnings),
        _table(files),
        _bottleneck(result.runs),
    )


def _bottleneck(runs: Sequence[RunResult]) -> str:
    """That of the last to finish, whose worker was the likeliest to be warm."""
    return next((run.bottleneck for run in reversed(runs) if run.status == "finished"), "")


def _table(rows: list[tuple[str, str]]) -> str:
    width = max((len(label) for label, _ in rows), default=0) + 2
    return "\n".join(label.ljust(width) + text.replace("\n", "\n" + " " * width) for label, text in rows)


def _warnings(warnings: Iterable[str]) -> str:
    return "\n".join(f"Warning: {warning}" for warning in warnings)


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _short(path: Path | None) -> str:
    return str(path).removeprefix(f"{Path.cwd()}{os.sep}")
