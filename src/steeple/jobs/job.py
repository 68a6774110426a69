"""The values that cross between the coordinator and a worker. All are plain data, so any process can unpickle them.

The *coordinator*, in the command's own process, hands out training and records the results. A *job* is a stretch of one
run (a training from one seed), up to a given step, and a *worker* is the process that does it.
"""

from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from steeple.envs.config import UserCode
from steeple.errors import InputError, StorageError
from steeple.store.records import JobEnding, Usage
from steeple.training.episodes.results import Evaluation
from steeple.training.metrics.log import LogPoint
from steeple.training.pace import TimeReserve
from steeple.training.pruning import PruningThreshold


@dataclass(frozen=True)
class Job:
    """A worker's instructions: advance a run to `until_step`."""

    run_id: str
    settings: dict[str, Any]
    code: UserCode
    """Where the user's own modules, such as the environment's, are found."""
    seed: int
    until_step: int
    checkpoint_dir: Path
    """The run goes on from the latest checkpoint in this folder, and saves new ones there."""
    _: KW_ONLY
    trial: int = 0
    params: dict[str, Any] = field(default_factory=dict)
    """The searched values of the run's trial, for the user's callback."""
    recorded_step: int = 0
    """The coordinator already has the run's history up to this step, so the worker does not send that again."""
    pruning_threshold: PruningThreshold | None = None
    """In a hyperparameter search, the scores that the run must keep up with, or else be stopped early."""
    pause_at: float | None = None
    """The time, by this machine's `time.monotonic`, after which the run is paused at its next update."""
    reserve: TimeReserve | None = None
    """If given, the run is paused so much sooner that this is still left at `pause_at`."""
    rank_to_beat: tuple[float, float] | None = None
    """If given, each policy whose validation ranks above this, and above the job's earlier ones, is offered."""
    tests_policy: bool = False
    """Whether to score the final policy on test episodes and send its files back, if the run finishes."""
    saves_policy: bool = False
    """Whether to send the policy's files back even if the run is paused, or has no test."""
    keeps_final_checkpoint: bool = False
    """Whether to save a checkpoint even at the end of a whole training, so that the run can be extended."""


@dataclass(frozen=True)
class JobResult:
    """What a worker returns when its job has ended: how it ended, and the files that it made."""

    ending: JobEnding
    files: dict[str, bytes] = field(default_factory=dict)
    """What goes into the run's folder, by name."""
    error: InputError | StorageError | None = None
    """The error that ended the job, if it is no fault of this one run and would end others too."""
    should_replace_worker: bool = False
    """Whether the worker's memory has grown so much that it should get no further job."""


class JobWarning(NamedTuple):
    """A warning for the user from a run. Warnings that differ only in a detail, such as a step, share a `kind`."""

    text: str
    kind: str


class OfferedPolicy(NamedTuple):
    """A policy that a run has just validated, and that may be the best of its search so far."""

    validation: Evaluation
    files: dict[str, bytes]
    is_exact: bool
    """Whether a fresh run would have the same weights at that step."""


class OpenedFile(NamedTuple):
    """A file of the user's that the environment has opened during a job."""

    path: Path
    is_written: bool


class CheckpointFile(NamedTuple):
    """A checkpoint on its way to or from a worker on another machine."""

    name: str
    content: bytes

    @classmethod
    def read(cls, path: Path) -> "CheckpointFile":
        """Load the file at `path`."""
        return cls(path.name, path.read_bytes())


JobEvent = Usage | LogPoint | Evaluation | JobWarning | OfferedPolicy | OpenedFile
"""What a worker sends while a job is under way. `Usage` is its heartbeat."""
