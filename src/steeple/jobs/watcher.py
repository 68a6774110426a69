"""How work in progress is reported."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from steeple.store.records import RunRecord


@dataclass
class Activity:
    """A run that a worker has in hand."""

    trial: int
    purpose: str
    seed: int
    total_steps: int
    steps: int = 0
    curve: list[tuple[int, float]] = field(default_factory=list)
    """Its validation scores so far, by step."""
    label: str | None = None
    """Its variant's name."""

    @property
    def score(self) -> float | None:
        return self.curve[-1][1] if self.curve else None


class Watcher:
    """Hears what happens, and by default keeps quiet about it."""

    def note(self, text: str) -> None:
        """Something for the user to know."""

    def warn(self, text: str) -> None:
        """Something for the user to look into. Each is said once."""

    def progress(self, done: float, planned: float, active: Sequence[Activity]) -> None:
        """Trainings done (with the active ones' shares) and planned, leaving out those of earlier launches."""

    def ended(self, run: RunRecord) -> None:
        """A run has ended, for whatever reason."""
