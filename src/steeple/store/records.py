"""Trials and runs, as they are read back.

A *trial* is one configuration. A *run* trains a trial from one seed. A *job* advances a run to a step.
"""

import statistics
from dataclasses import dataclass, field
from typing import Any, Literal

from steeple.training.evaluation import Evaluation

Status = Literal["running", "finished", "diverged", "failed", "timed_out", "interrupted"]
Purpose = Literal["train", "search", "confirm"]


@dataclass(frozen=True)
class Usage:
    """What a run has done so far, and what its latest job has cost."""

    steps: int = 0
    gradient_updates: int = 0
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_memory: int = 0
    """Resident bytes of the worker's process."""
    phase_seconds: dict[str, float] = field(default_factory=dict)
    """Of the whole run."""
    device: str = ""
    runtime: dict[str, float] = field(default_factory=dict)
    """Rates, lag, waiting and traffic."""
    bottleneck: str = ""
    """Where the time went, and which setting to change."""


@dataclass(frozen=True)
class Ending:
    """How a job ended, and why."""

    status: Status
    reason: str
    usage: Usage
    warnings: tuple[str, ...] = ()
    exact: bool = True
    """False if the run was resumed or extended in such a way that a fresh one would end with other weights."""


@dataclass(frozen=True)
class RunRecord:
    id: str
    trial: int
    purpose: Purpose
    seed: int
    ending: Ending
    evaluations: tuple[Evaluation, ...]

    @property
    def status(self) -> Status:
        return self.ending.status

    @property
    def error(self) -> str | None:
        return None if self.status in ("finished", "running") else self.ending.reason

    @property
    def curve(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.evaluations if evaluation.stream == "validation"]

    @property
    def validation_score(self) -> float:
        """Of a finished run's last policy. This is what choices are made on."""
        return self.curve[-1].score

    @property
    def test(self) -> Evaluation | None:
        tests = [evaluation for evaluation in self.evaluations if evaluation.stream == "test"]
        return tests[-1] if tests and self.status == "finished" else None


@dataclass
class TrialRecord:
    number: int
    params: dict[str, Any]
    refusal: str | None = None
    """Why these values could not be run together, if so."""
    runs: dict[tuple[Purpose, int], RunRecord] = field(default_factory=dict)
    """By purpose and seed."""

    def runs_for(self, purpose: Purpose) -> list[RunRecord]:
        return [run for key, run in sorted(self.runs.items()) if key[0] == purpose]

    @property
    def status(self) -> Status:
        """In the search: finished only if every one of its runs has."""
        statuses = [run.status for run in self.runs_for("search")]
        if self.refusal or not statuses:
            return "failed" if self.refusal else "interrupted"
        return "running" if "running" in statuses else next((s for s in statuses if s != "finished"), "finished")

    @property
    def error(self) -> str | None:
        return self.refusal or next((run.error for run in self.runs_for("search") if run.error), None)

    @property
    def score(self) -> float | None:
        """The mean validation score of its search runs. It chose the winner, so it flatters the winner."""
        if self.status != "finished":
            return None
        return statistics.fmean(run.validation_score for run in self.runs_for("search"))
