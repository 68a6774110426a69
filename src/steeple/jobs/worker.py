"""What a worker process does with a job: train the run up to a step, report on the way, and say how it ended.

A *job* is a stretch of one *run*, which is a training from one seed. Reports go to the parent process, which is the one
that records them.
"""

import gc
import platform
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from steeple.config.parse.algorithms import settings_from_dict
from steeple.config.sections.settings import Settings
from steeple.credentials.redaction import redact
from steeple.errors import Diverged, InputError, SteepleError, StorageError
from steeple.jobs.final_policy import describe_acting, export_final_policy, export_policy
from steeple.jobs.job import Job, JobResult, JobWarning, OfferedPolicy
from steeple.processes.child import PROCESS_KILLED
from steeple.processes.child_main import send_to_parent, sending_heartbeats
from steeple.processes.resources import cpu_seconds, memory_in_use, peak_memory, reset_peak_memory
from steeple.store.records import EndingKind, JobEnding, RunStatus, Usage
from steeple.training.callback import RunLabels
from steeple.training.checkpoint import checkpoint_steps
from steeple.training.engines import load_run_class
from steeple.training.episodes.results import Evaluation
from steeple.training.metrics.throughput import describe_bottleneck
from steeple.training.pace import PauseTimer
from steeple.training.resume import advance_run
from steeple.training.run import TrainingEvent, TrainingRun

_MAX_MEMORY_GROWTH = 2**29
"""The bytes by which a worker may grow over its jobs before it is replaced."""


def run_job(job: Job, on_checkpoint: Callable[[Path], None] | None = None) -> JobResult:
    """Do a job in this process. Its `JobEvent`s go to the parent, and `on_checkpoint` gets each checkpoint's path."""
    settings = settings_from_dict(job.settings, job.code)
    run_class = load_run_class(settings)  # This imports JAX or PyTorch, before the first heartbeat starts the clock.
    initial_memory = _memory_before_first_job()

    result = _JobRunner(job, settings, run_class, on_checkpoint).run()

    gc.collect()  # Python collects by the number of objects, so a few large environments in cycles would stay for long.
    return replace(result, should_replace_worker=memory_in_use() - initial_memory > _MAX_MEMORY_GROWTH)


@cache
def _memory_before_first_job() -> int:
    """Return the bytes that this worker used when this was first called."""
    return memory_in_use()


class _Stop(NamedTuple):
    """Why training has stopped. The fields are those of `JobEnding` and `JobResult`."""

    status: RunStatus
    reason: str
    kind: EndingKind | None = None
    error: InputError | StorageError | None = None


class _JobRunner:
    """Trains the run of one job, sends its events to the parent, and builds the job's result.

    `train.changes` is a schedule of new hyperparameter values. At each of its steps the run is built anew from a
    checkpoint, so that every part of the run sees the change.
    """

    def __init__(
        self, job: Job, settings: Settings, run_class: type[TrainingRun], on_checkpoint: Callable[[Path], None] | None
    ) -> None:
        reset_peak_memory()
        self._job = job
        self._settings = settings
        self._run_class = run_class
        self._on_checkpoint = on_checkpoint
        self._started_at = time.perf_counter()
        self._cpu_seconds_at_start = cpu_seconds()

        self._run: TrainingRun
        """The run as it was last built."""
        self._first_step = max(checkpoint_steps(job.checkpoint_dir), default=0)
        self._sent_until_step = job.recorded_step
        """The parent has the run's history up to here."""
        self._sent_warnings: set[str] = set()
        self._curve: list[Evaluation] = []
        """The validations that pruning is decided on."""
        self._is_pruned = False
        self._timer = PauseTimer(job.pause_at, job.reserve)
        self._rank_to_beat = job.rank_to_beat
        self._acting: dict[str, Any] = {}
        """What a policy's file must say of how it acts, if the job may send one."""
        self._files: dict[str, bytes] = {}
        """The policy and the run's other files by name, once a job that returns a policy has made them."""

    def run(self) -> JobResult:
        """Train from the latest checkpoint until the job's step is reached, or something stops the run."""
        job = self._job
        step = self._first_step
        while True:
            run = self._run_class(self._settings.at_step(step), job.code, job.seed)
            run.labels = RunLabels(job.run_id, job.trial, job.params)
            run.should_pause = self._is_time_up
            self._run = run
            with sending_heartbeats(run.progress_marker, self._heartbeat), run.warnings.collect_python_warnings(), run:
                stop = self._train_or_fail(min(job.until_step, self._settings.next_change_step(step)))
            if stop:
                return self._result(stop)
            step = run.steps
            self._sent_until_step = max(self._sent_until_step, step)

    def _train_or_fail(self, until_step: int) -> _Stop | None:
        """Call `_train`, and turn whatever it raises into the job's ending."""
        run = self._run
        seed = self._job.seed
        try:
            return self._train(until_step)
        except Diverged as error:
            advice = "Lower agent.learning_rate, or set env.normalize: true if observations or rewards are large."
            if run.settings.env.normalize is True:
                advice = "Lower agent.learning_rate."
            return _Stop("diverged", f"The learner diverged by step {run.steps:,} of seed {seed}: {error}. {advice}")
        except StorageError as error:
            return _Stop("interrupted", str(error), error=error)
        except SteepleError as error:
            phase = "exploring" if run.phase == "waiting" else run.phase
            return _Stop(
                "failed",
                f"While {phase} in the run with seed {seed}: {error}",
                kind="killed" if error.kind == PROCESS_KILLED else None,  # An environment in a process of its own.
                error=error if isinstance(error, InputError) else None,
            )
        except Exception:
            return _Stop("failed", f"Steeple itself failed while {run.phase}:\n{traceback.format_exc()}")

    def _train(self, until_step: int) -> _Stop | None:
        """Train up to a step. Returns None if that is only a change of settings, and the job goes on."""
        job = self._job
        run = self._run
        total_steps = self._settings.train.total_steps
        if job.tests_policy or job.saves_policy or job.rank_to_beat:
            self._acting = describe_acting(run, self._settings)

        self._curve = []  # The run begins by reporting its whole history.
        needs_last_checkpoint = job.keeps_final_checkpoint or until_step < total_steps
        advance_run(
            run,
            until_step,
            job.checkpoint_dir,
            save_last=needs_last_checkpoint,
            on_checkpoint=self._on_checkpoint,
            on_event=self._on_event,
        )

        if self._is_pruned:
            reason = f"Stopped at step {run.steps:,} of {total_steps:,}, below the median of finished runs."
            return _Stop("pruned", reason)
        is_short_of_step = run.steps < job.until_step
        if is_short_of_step and not self._is_time_up():
            return None

        is_finished = run.steps == total_steps
        if is_finished and job.tests_policy:
            self._files = export_final_policy(run, self._acting, on_test=send_to_parent)
        elif job.saves_policy:
            self._files = export_policy(run, self._acting, run.select_final_policy())

        position = f"step {run.steps:,} of {self._settings.train.schedule_steps:,}"
        if is_short_of_step:
            return _Stop("paused", f"The time was up at {position}.", kind="out_of_time")
        return _Stop("finished" if is_finished else "paused", f"Reached {position}.{run.describe_kept_policy()}")

    def _is_time_up(self) -> bool:
        run = self._run
        return self._timer.is_due(run.settings, run.steps, run.phase_seconds, run.history)

    def _offer_policy_if_best(self, validation: Evaluation) -> None:
        """Send the present policy if this is its validation, and ranks above all that the parent is known to have."""
        run = self._run
        is_of_present_policy = validation.step == run.steps and validation.kept_step is None
        rank = self._settings.goal.rank_key(validation.metrics)
        if self._rank_to_beat and is_of_present_policy and rank > self._rank_to_beat:
            self._rank_to_beat = rank
            with run.timing("saving"):
                files = export_policy(run, self._acting, run.steps)
            send_to_parent(OfferedPolicy(validation, files, is_exact=run.warnings.is_exact))

    def _on_event(self, event: TrainingEvent) -> bool:
        """Send an evaluation or a log point on, unless it has been sent before. Returns whether to go on training."""
        if event.step > self._sent_until_step:
            send_to_parent(event)
            if isinstance(event, Evaluation):
                self._offer_policy_if_best(event)

        threshold = self._job.pruning_threshold
        settings = self._settings
        if threshold and isinstance(event, Evaluation) and self._run.steps < settings.train.total_steps:
            self._curve.append(event)
            self._is_pruned = threshold.should_prune(self._curve, settings.goal, settings.evaluation_interval)
        return not self._is_pruned

    def _heartbeat(self) -> Usage:
        """Send any new warnings, so that the user need not wait for the run's end, and return the usage to report."""
        self._send_new_warnings()
        return self._usage()

    def _send_new_warnings(self) -> None:
        for text, kind in self._run.warnings.with_kinds():
            if text not in self._sent_warnings:
                self._sent_warnings.add(text)
                send_to_parent(JobWarning(redact(text), kind))

    def _usage(self) -> Usage:
        run = self._run
        return Usage(
            steps=run.steps,
            gradient_updates=run.gradient_updates,
            wall_seconds=time.perf_counter() - self._started_at,
            cpu_seconds=cpu_seconds() - self._cpu_seconds_at_start,
            peak_memory=peak_memory(),
            phase_seconds=dict(run.phase_seconds),
            device=run.device,
            host=platform.node(),
        )

    def _result(self, stop: _Stop) -> JobResult:
        """Send the last warnings, and return the result of a job whose training has stopped."""
        run = self._run
        self._send_new_warnings()
        metrics = run.runtime_metrics()
        bottleneck = describe_bottleneck(run.settings, run.phase_seconds, metrics)
        if stop.status == "finished" and run.steps == self._first_step:
            bottleneck = ""  # The job has only ended the run, and so has measured no training.
        ending = JobEnding(
            status=stop.status,
            reason=stop.reason,
            usage=replace(self._usage(), runtime=metrics, bottleneck=bottleneck),
            warnings=tuple(run.warnings.messages),
            exact=run.warnings.is_exact,
            kind=stop.kind,
        )
        return JobResult(ending, self._files, stop.error)
