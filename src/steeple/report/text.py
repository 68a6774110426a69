"""Results in words, for the terminal."""

import json
import os
from collections.abc import Iterable, Sequence
from functools import singledispatch
from pathlib import Path
from typing import Any

from steeple.stats import Interval
from steeple.studies.results import (
    CheckResult,
    ImportResult,
    RunResult,
    SearchComparison,
    TrainResult,
    TuneResult,
    WatchResult,
    interval_text,
    number,
)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def setting_text(value: Any) -> str:
    """A value as the experiment file spells it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def policy_score_text(score: Interval | None) -> str:
    """The user's own function gives one number for all its episodes."""
    return f"{number(score.value)} in its test" if score and score.n == 1 else interval_text(score, "test episode")


def change_text(change: dict[str, Any]) -> str:
    return ", ".join(f"{name}: {setting_text(value)}" for name, value in change["params"].items())


@singledispatch
def describe(result: object) -> str:
    raise NotImplementedError


@describe.register
def _import(result: ImportResult) -> str:
    engine = "Stable-Baselines3" if result.reasons else "Steeple's engine"
    return paragraphs(
        f"Wrote {short(result.file)}, in which {engine} trains {result.algorithm}.",
        "\n".join(f"- {reason}" for reason in result.reasons),
        "\n".join(f"Note: {note}" for note in result.notes),
        f"Look it over, then run: steeple check {short(result.file)}",
    )


@describe.register
def _watch(result: WatchResult) -> str:
    rows = [(f"Seed {e['seed']}", f"return {number(e['return'])} in {e['steps']:,} steps") for e in result.episodes]
    return paragraphs(table(rows), warning_lines(result.warnings), f"Wrote {short(result.video)}.")


@describe.register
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
    return paragraphs(table(rows), warning_lines(result.warnings), closing)


@describe.register
def _training(result: TrainResult) -> str:
    rows = [
        (f"Seed {run.seed}", f"{run.status}: {run.error}" if run.score is None else number(run.score))
        for run in result.runs
    ]
    others = [(name, interval_text(each)) for name, each in result.figures.items() if name != result.objective]
    totals = [
        ("Test score", interval_text(result.score)),
        *others,
        ("Policy", short(result.policy)),
        *_other_files(result),
    ]
    unmet = f"The requirements are not met: {'; '.join(result.unmet)}." if result.unmet else ""
    return paragraphs(table(rows) if len(rows) > 1 else "", table(totals), _bottleneck(result.runs), unmet)


@describe.register
def _comparison(result: SearchComparison) -> str:
    searches = result.searches
    scores = [(name, each.verdict if each.unmet else interval_text(each.score)) for name, each in searches.items()]
    own = next(each.baseline for each in searches.values() if each.score)
    pairs = [(f"{pair.first} less {pair.second}", interval_text(pair.difference, signed=True)) for pair in result.pairs]
    listed = table([*((name, str(text)) for name, text in scores), ("Your values", interval_text(own))])
    return paragraphs(result.verdict, listed, table(pairs), table([("Report", short(result.report))]))


@describe.register
def _tuning(result: TuneResult) -> str:
    if not result.runs:
        return paragraphs(result.verdict or "", table([("Report", short(result.report))]))
    scores = [("Tuned", interval_text(result.score)), ("Your values", interval_text(result.baseline))]
    scores += [
        (name, f"{interval_text(each)}, against {number(own.value)}" if own else interval_text(each))
        for name, each in result.figures.items()
        for own in [result.baseline_figures.get(name)]
        if name != result.objective
    ]
    best = [(name, setting_text(value)) for name, value in (result.best or {}).items()]
    best += [(f"from step {change['step']:,}", change_text(change)) for change in result.schedule]
    files = [
        ("Policy", f"{short(result.policy)}\nscores {policy_score_text(result.policy_score)}"),
        *_other_files(result),
        ("Settings", short(result.best_file)),
        ("Report", short(result.report)),
    ]
    return paragraphs(
        result.verdict or "",
        table(scores),
        table(best),
        "\n".join(result.on_bounds),
        warning_lines(result.warnings),
        table(files),
        _bottleneck(result.runs),
    )


def _other_files(result: TrainResult | TuneResult) -> list[tuple[str, str]]:
    return [(label, short(path)) for label, path in (("SB3's model", result.model), ("Video", result.video)) if path]


def _bottleneck(runs: Sequence[RunResult]) -> str:
    """That of the last to finish, whose worker was the likeliest to be warm."""
    return next((run.bottleneck for run in reversed(runs) if run.status == "finished"), "")


def table(rows: list[tuple[str, str]]) -> str:
    width = max((len(label) for label, _ in rows), default=0) + 2
    return "\n".join(label.ljust(width) + text.replace("\n", "\n" + " " * width) for label, text in rows)


def warning_lines(warnings: Iterable[str]) -> str:
    return "\n".join(f"Warning: {warning}" for warning in warnings)


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def short(path: Path | None) -> str:
    return str(path).removeprefix(f"{Path.cwd()}{os.sep}")
