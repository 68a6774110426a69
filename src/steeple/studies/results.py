"""What the commands return. Their JSON is these classes, field for field."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from steeple.files import strict_json
from steeple.stats import Interval, mean_interval
from steeple.store.folder import Folder
from steeple.store.records import RunRecord, Status


@dataclass(frozen=True)
class Result:
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return dict(strict_json(asdict(self)))


@dataclass(frozen=True)
class RunResult:
    id: str
    seed: int
    status: Status
    steps: int
    score: float | None
    """The mean return on test episodes."""
    policy: Path | None
    error: str | None
    bottleneck: str
    """Where its time went, and which setting to change."""

    @classmethod
    def of(cls, run: RunRecord, folder: Folder) -> "RunResult":
        score, policy = (run.test.score, folder.policy(run.id)) if run.test else (None, None)
        usage = run.ending.usage
        return cls(run.id, run.seed, run.status, usage.steps, score, policy, run.error, usage.bottleneck)


@dataclass(frozen=True)
class TrainResult(Result):
    runs: list[RunResult]
    score: Interval | None
    """The mean test score of the seeds that finished, with its 95% t interval."""
    policy: Path | None
    """Of the seed that validates best."""
    warnings: list[str]
    folder: Path


@dataclass(frozen=True)
class TrialResult:
    number: int
    params: dict[str, Any]
    status: Status
    error: str | None
    validation_score: float | None
    """What the search went by. The best of these is optimistic, and is not the result."""


@dataclass(frozen=True)
class TuneResult(Result):
    """The fields from `best` on stay empty if the search was stopped or every trial failed."""

    trials: list[TrialResult]
    warnings: list[str]
    folder: Path
    best: dict[str, Any] | None = None
    """The winner's searched values, by dotted name."""
    score: Interval | None = None
    """The winner's mean test score over unseen seeds, with its 95% t interval."""
    baseline: Interval | None = None
    """The same for the user's own values."""
    difference: Interval | None = None
    """Winner less baseline, seed by seed."""
    helped: bool = False
    """Whether that difference is an improvement whose interval excludes zero."""
    verdict: str | None = None
    on_bounds: tuple[str, ...] = ()
    """A sentence for each of the winner's values that sits on a bound of its search."""
    runs: tuple[RunResult, ...] = ()
    """The winner's confirmation runs."""
    baseline_runs: tuple[RunResult, ...] = ()
    policy: Path | None = None
    """Of the winner's confirmation seed that validates best."""
    policy_score: Interval | None = None
    """That one policy's score, with a 95% t interval over its test episodes."""
    best_file: Path | None = None
    report: Path | None = None


@dataclass(frozen=True)
class CheckResult(Result):
    env: str
    observation: list[str]
    action: str
    time_limit: int | None
    random_score: Interval | None
    """The mean return of random actions, if any episode ended."""
    searched: dict[str, str]
    env_steps_per_second: float
    train_seconds: float
    """An estimate for one training with its evaluations, at the user's own values."""
    tune_seconds: float
    memory: int
    """An estimate of one worker's bytes."""
    workers: int
    warnings: list[str]


def mean_test_score(runs: Sequence[RunRecord]) -> Interval | None:
    scores = [run.test.score for run in runs if run.test]
    return mean_interval(scores) if scores else None


def best_validating(runs: Sequence[RunRecord], sign: int) -> RunRecord | None:
    """Chosen without a look at test scores, so that its own test score is fair."""
    return max((run for run in runs if run.test), key=lambda run: sign * run.validation_score, default=None)


def failure_warnings(runs: Sequence[RunRecord], whose: str) -> list[str]:
    failed = [f"seed {run.seed} {run.status}" for run in runs if run.status not in ("finished", "interrupted")]
    if 0 < len(failed) < len(runs):
        return [
            f"{whose} score leaves out {len(failed)} of {len(runs)} seeds ({', '.join(failed)}), so it may flatter."
        ]
    return []


def number(value: float, signed: bool = False) -> str:
    """A score to about four digits."""
    sign = "+" if signed else ""
    return f"{value:{sign},.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:{sign}.4g}"


def interval_text(interval: Interval | None, unit: str = "seed", signed: bool = False) -> str:
    if interval is None:
        return "no score"
    value = number(interval.value, signed)
    if interval.low is None or interval.high is None:
        return f"{value} (one {unit}, so no interval)"
    bounds = f"{number(interval.low, signed)} to {number(interval.high, signed)}"
    return f"{value} (95% interval {bounds}, {interval.n} {unit}s)"
