"""`progress.json`: the progress of a command that trains, for `steeple ui` or anyone else who looks at its folder.

`ProgressFile` writes it, by listening to the coordinator that schedules the command's runs, and `read_progress` reads
it. Nothing else depends on the file, so failing to write or read it is never an error. The fields of the dataclasses
here are its keys.

A *run* is one training from one seed, and a *trial* is one configuration in a hyperparameter search.
"""

import os
import platform
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal, Self

import psutil
from pydantic import TypeAdapter

from steeple.common.files import strict_json_text
from steeple.config.experiment import Experiment, ExperimentOrigin
from steeple.config.sections.goals import WEIGHTED_SUM, Bound, Goal
from steeple.credentials.redaction import redact
from steeple.envs.faults import summarize_error
from steeple.errors import SteepleError
from steeple.evaluation.results import TrialResult
from steeple.jobs.coordinator import Coordinator
from steeple.jobs.progress import ActiveRun, ProgressListener
from steeple.report.phrases import known_length, label_run
from steeple.report.thinning import thin_evenly
from steeple.store.folder import ResultsFolder
from steeple.store.records import RunRecord
from steeple.store.redaction import read_redacted_json

CommandState = Literal["starting", "running", "finished", "stopped", "failed"]

_SILENT_SECONDS = 120
"""How long a command on another machine may go without writing before it is taken to be dead."""
_MIN_PAUSE_SECONDS = 1.0
_MAX_PAUSE_SECONDS = _SILENT_SECONDS / 4
_PAUSE_FACTOR = 400
"""The pause after writing the file is this many times as long as the writing took."""
_START_TIME_TOLERANCE_SECONDS = 2
_MAX_RUNS = 40
_MAX_CURVE_POINTS = 50
_MAX_ERROR_LENGTH = 2000


@dataclass(frozen=True)
class RunProgress:
    """The progress of one run, which may be training or may have ended."""

    label: str
    """What a display calls the run, such as "trial 3, seed 0"."""
    purpose: str
    """What the run is for: `train`, `search`, `ablate`, or `confirm` to retrain on new seeds after a search."""
    trial: int
    status: str
    """`running`, `finished`, `pruned`, `diverged`, `failed`, `timed_out` or `interrupted`."""
    steps: int
    total: int | None
    """The steps of a whole training, or None if `agent: auto` decides on them as it goes."""
    curve: list[tuple[int, float]]
    """The step and the score of an even sample of the run's validations."""
    score: float | None = None
    """The run's test score or, until it has one, its latest validation score."""
    error: str | None = None

    @classmethod
    def from_record(cls, run: RunRecord, *, is_adaptive: bool = False) -> Self:
        """Describe a run that has ended."""
        curve = thin_evenly([(point.step, point.score) for point in run.curve], _MAX_CURVE_POINTS)
        latest_score = run.curve[-1].score if run.curve else None
        return cls(
            label=label_run(run, is_adaptive=is_adaptive),
            purpose=run.purpose,
            trial=run.trial,
            status=run.public_status,
            steps=run.steps,
            total=known_length(run, is_adaptive=is_adaptive),
            curve=curve,
            score=run.test.score if run.test else latest_score,
            error=run.ending.reason[-_MAX_ERROR_LENGTH:] if run.failed else None,
        )

    @classmethod
    def from_active_run(cls, run: ActiveRun, *, is_adaptive: bool = False) -> Self:
        """Describe a run that is training."""
        return cls(
            label=label_run(run, is_adaptive=is_adaptive),
            purpose=run.purpose,
            trial=run.trial,
            status="running",
            steps=run.steps,
            total=known_length(run, is_adaptive=is_adaptive),
            curve=thin_evenly(run.curve, _MAX_CURVE_POINTS),
            score=run.score,
        )


@dataclass(frozen=True)
class OwnerProcess:
    """The process that runs a command."""

    host: str
    pid: int
    began: float
    """When the process started, in Unix time. That tells it from a later process with the same id."""

    @classmethod
    def from_pid(cls, pid: int) -> Self:
        """Identify a process that is running on this machine."""
        return cls(platform.node(), pid, psutil.Process(pid).create_time())

    def find_process(self) -> psutil.Process | None:
        """Return the process if it is on this machine and still runs."""
        if self.host != platform.node():
            return None
        with suppress(psutil.Error, ValueError, OverflowError):
            process = psutil.Process(self.pid)
            is_same = abs(process.create_time() - self.began) < _START_TIME_TOLERANCE_SECONDS
            if is_same and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


@dataclass(frozen=True)
class CommandProgress:
    """The whole content of `progress.json`."""

    name: str
    env: str
    command: str
    objective: str
    """The name of the metric that is optimised, such as `return`."""
    sign: int
    """1 if higher scores are better, and -1 if lower ones are."""
    require: dict[str, str]
    """The requirements: by metric, a limit such as `< 1%` that the final policy must meet."""
    draws: bool
    """Whether the environment can render, so that a video can be made."""
    origin: ExperimentOrigin | None
    """The experiment file and overrides, with which the command can be started again."""
    owner: OwnerProcess
    folder: str = ""
    """The path that the results folder had when the file was written."""
    state: CommandState = "starting"
    updated: float = field(default_factory=time.time)
    """When the file was written, in Unix time."""
    error: str | None = None
    error_kind: str | None = None
    """The error's identifier, such as `would_overwrite`, if it is one of Steeple's."""
    error_cause: str | None = None
    """The error's message without its advice on what to do, for a reader that gives its own."""
    is_adaptive: bool = False
    """Whether `agent: auto` decides as it goes what to train. `share` and `seconds_left` then go by the time limit."""
    searched: list[str] = field(default_factory=list)
    """The dotted names of the searched settings, without those that only `agent: auto` varies."""
    share: float = 0.0
    """How much of all the work is done, from 0 to 1."""
    seconds_left: float | None = None
    seconds_still: float = 0.0
    """The time since any run last took a step."""
    warnings: list[str] = field(default_factory=list)
    runs: list[RunProgress] = field(default_factory=list)
    """The latest runs that have ended, followed by the runs that are training."""
    trials: list[TrialResult] = field(default_factory=list)
    """The trials of a search. `write` needs this to be the last field."""

    @property
    def seeks_front(self) -> bool:
        """Whether the command is a search with several objectives."""
        return self.command == "tune" and self.objective == WEIGHTED_SUM

    @classmethod
    def from_experiment(cls, experiment: Experiment, command: str, pid: int) -> Self:
        """Return the progress of a command that the process `pid` is about to start."""
        settings = experiment.settings
        return cls(
            name=experiment.task or experiment.name,
            env=settings.env.id,
            command=command,
            objective=settings.goal.objective,
            sign=settings.goal.sign,
            require=settings.require,
            draws=experiment.can_render,
            origin=experiment.origin,
            owner=OwnerProcess.from_pid(pid),
            is_adaptive=experiment.is_adaptive,
            searched=list(dict.fromkeys(dimension.name for dimension in experiment.searched)),
        )

    @property
    def goal(self) -> Goal:
        """The objective and the requirements, by which the trials are ranked."""
        return Goal(self.objective, self.sign, {name: Bound.parse(text) for name, text in self.require.items()})

    @property
    def is_alive(self) -> bool:
        """Whether the command still runs. For one on another machine, this goes by when it last wrote."""
        if self.state not in ("starting", "running"):
            return False
        if self.owner.host == platform.node():
            return self.owner.find_process() is not None
        return time.time() - self.updated < _SILENT_SECONDS

    def write(self, folder: ResultsFolder, trials_json: Sequence[str] | None = None) -> None:
        """Replace the folder's `progress.json`, without waiting for the disk.

        A search may have thousands of trials, of which few change between two writes. So the caller may pass each
        trial already encoded, in place of `trials`.
        """
        if trials_json is None:
            trials_json = [strict_json_text(vars(trial)) for trial in self.trials]
        without_trials = vars(self) | {
            "origin": vars(self.origin) if self.origin else None,
            "owner": vars(self.owner),
            "folder": str(folder.path),
            "runs": [vars(run) for run in self.runs],
            "trials": [],
        }
        # The JSON ends in the empty list of trials, into which the encoded ones are spliced.
        up_to_trials = strict_json_text(without_trials).removesuffix("]}")
        text = up_to_trials + ",".join(trials_json) + "]}"

        temporary = folder.progress_file.with_name(f".progress-{os.getpid()}.partial")
        with suppress(OSError):
            temporary.write_text(text)
            temporary.replace(folder.progress_file)
        with suppress(OSError):
            temporary.unlink()


def read_progress(folder: ResultsFolder) -> CommandProgress | None:
    """Read a folder's `progress.json`, or return None if it is missing or damaged."""
    with suppress(OSError, ValueError, RecursionError):
        return _progress_adapter().validate_python(read_redacted_json(folder.progress_file))
    return None


@cache
def _progress_adapter() -> TypeAdapter[CommandProgress]:
    return TypeAdapter(CommandProgress)


class ProgressFile(ProgressListener):
    """A listener that keeps `progress.json` up to date, and passes every event on to another listener.

    It writes between `open` and `close`, and takes at most a few thousandths of the coordinator's time.
    """

    def __init__(self, next_listener: ProgressListener) -> None:
        self._next_listener = next_listener
        self._coordinator: Coordinator | None = None
        self._progress: CommandProgress | None = None
        self._ended_runs: deque[RunProgress] = deque(maxlen=_MAX_RUNS)
        self._trials_json: list[str] = []
        self._changed_trials: set[int] = set()
        self._is_adaptive = False
        self._earlier_cost = 0.0
        """The work done before this command continued the experiment, in whole trainings."""
        self._share_done = 0.0
        self._last_done = 0.0
        self._last_step_time = time.monotonic()
        self._next_write_time = 0.0

    def open(self, coordinator: Coordinator, command: str) -> None:
        """Start writing for a command, beginning with the runs that its experiment already has."""
        self._coordinator = coordinator
        self._progress = CommandProgress.from_experiment(coordinator.experiment, command, os.getpid())
        self._is_adaptive = coordinator.experiment.is_adaptive

        runs = [run for trial in coordinator.trials.values() for run in trial.runs.values()]
        searches_first = sorted(runs, key=lambda run: run.purpose != "search")
        self._ended_runs.extend(
            RunProgress.from_record(run, is_adaptive=self._is_adaptive) for run in searches_first[-_MAX_RUNS:]
        )
        self._earlier_cost = sum(run.cost for run in runs if run.status != "interrupted")

        earlier = read_progress(coordinator.folder)
        self._share_done = earlier.share if earlier and earlier.state != "finished" else 0
        self._write("running")

    def close(self, error: BaseException | None) -> None:
        """Write how the command ended: it failed, it was interrupted, or it finished if `error` is None."""
        if error is None:
            self._write("finished")
        elif isinstance(error, Exception):
            self._record_error(error)
            self._write("failed")
        else:
            self._write("stopped")

    def on_message(self, text: str) -> None:
        """Pass a message on."""
        self._next_listener.on_message(text)

    def on_warning(self, text: str) -> None:
        """Pass a warning on. The file takes its warnings from the coordinator."""
        self._next_listener.on_warning(text)

    def on_trials_revised(self) -> None:
        """Forget what has been written of the trials, so that the next write has them as they are now."""
        self._next_listener.on_trials_revised()
        self._trials_json = []

    def on_run_end(self, run: RunRecord) -> None:
        """Remember an ended run for the next write, in place of any earlier entry for it."""
        self._next_listener.on_run_end(run)
        self._changed_trials.add(run.trial)
        ended = RunProgress.from_record(run, is_adaptive=self._is_adaptive)
        others = [earlier for earlier in self._ended_runs if earlier.label != ended.label]
        self._ended_runs = deque([*others, ended], maxlen=_MAX_RUNS)

    def on_progress(self, done: float, planned: float, left: float | None, active: Sequence[ActiveRun]) -> None:
        """Write the file if it is due. `done` and `planned` are in trainings, and `left` is in seconds."""
        self._next_listener.on_progress(done, planned, left, active)
        if done != self._last_done or not active:
            self._last_done = done
            self._last_step_time = time.monotonic()
        if self._coordinator and time.monotonic() > self._next_write_time:
            deadline = self._coordinator.deadline
            if self._is_adaptive and deadline.limit:
                left = deadline.seconds_left()
                self._share_done = 1 - left / deadline.limit
            else:
                total_cost = self._earlier_cost + planned
                self._share_done = (self._earlier_cost + done) / (total_cost or 1)
            self._write("running", active=active, seconds_left=left)

    def _record_error(self, error: Exception) -> None:
        """Keep an error for the next write. One that is not Steeple's own has its credentials redacted first."""
        if not self._progress:
            return
        if isinstance(error, SteepleError):
            self._progress = replace(self._progress, error=str(error), error_kind=error.kind, error_cause=error.cause)
        else:
            self._progress = replace(self._progress, error=redact(repr(error)))

    def _write(
        self, state: CommandState, *, active: Sequence[ActiveRun] = (), seconds_left: float | None = None
    ) -> None:
        """Write the file, and put off the next write for long enough that writing costs next to nothing."""
        if not self._coordinator or not self._progress:
            return
        cpu_time_before = time.thread_time()
        if self._progress.command == "tune":
            self._encode_changed_trials(self._coordinator, active)

        running = [RunProgress.from_active_run(run, is_adaptive=self._is_adaptive) for run in active[:_MAX_RUNS]]
        running_labels = {run.label for run in running}
        ended = [run for run in self._ended_runs if run.label not in running_labels]
        progress = replace(
            self._progress,
            state=state,
            updated=time.time(),
            share=self._share_done,
            seconds_left=seconds_left,
            seconds_still=time.monotonic() - self._last_step_time,
            warnings=self._coordinator.warnings,
            runs=ended + running,
        )
        progress.write(self._coordinator.folder, self._trials_json)

        pause = _PAUSE_FACTOR * (time.thread_time() - cpu_time_before)
        self._next_write_time = time.monotonic() + max(_MIN_PAUSE_SECONDS, min(pause, _MAX_PAUSE_SECONDS))

    def _encode_changed_trials(self, coordinator: Coordinator, active: Sequence[ActiveRun]) -> None:
        """Bring the cached JSON up to date for the trials that are new, are training, or have had a run end."""
        new_trials = range(len(self._trials_json), len(coordinator.trials))
        self._trials_json += [""] * len(new_trials)
        for number in {*new_trials, *self._changed_trials, *(run.trial for run in active)}:
            trial = TrialResult.from_record(coordinator.trials[number])
            short_error = summarize_error(trial.error) if trial.error else trial.error
            self._trials_json[number] = strict_json_text(vars(trial) | {"error": short_error})
        self._changed_trials.clear()
