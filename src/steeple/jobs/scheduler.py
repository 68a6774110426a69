"""Scheduling jobs: giving waiting segments to workers, and trying lost jobs again.

A *segment* is a request to train a run up to some point, and a *job* is one worker process's attempt at that. A *run*
trains one configuration (a *trial*) from one seed. A job is *lost* if its worker dies or its machine drops out.
"""

import time
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from steeple.config.experiment import Experiment
from steeple.envs.faults import summarize_error
from steeple.errors import StorageError
from steeple.jobs.job import Job, JobResult, JobWarning
from steeple.jobs.pool import WorkerPool
from steeple.jobs.recorder import RunRecorder, StopKind
from steeple.jobs.retries import LOSS_KINDS, RetryPolicy
from steeple.jobs.segment import Segment
from steeple.jobs.warning_log import WarningLog
from steeple.store.folder import ResultsFolder
from steeple.store.records import JobEnding, RunRecord


class _Request(NamedTuple):
    """A segment that has been submitted, and the time on the monotonic clock at which its `seconds` are up."""

    segment: Segment
    pause_at: float | None


class JobScheduler:
    """Turns segments into jobs for a pool of workers, first come first served.

    It passes each job's start, events and end to the `recorder`, which stores them.
    """

    def __init__(
        self,
        experiment: Experiment,
        folder: ResultsFolder,
        pool: WorkerPool,
        recorder: RunRecorder,
        warnings: WarningLog,
    ) -> None:
        self.experiment = experiment
        """Gives each trial's settings, and the user's code."""
        self._folder = folder
        self._pool = pool
        self._recorder = recorder
        self._warnings = warnings
        self._retries = RetryPolicy(experiment.settings.runtime.max_restarts)
        self._waiting: deque[_Request] = deque()
        self._started: dict[str, _Request] = {}
        """The segments that have a job, by run id."""

    @property
    def is_busy(self) -> bool:
        """Whether any job has yet to end."""
        return bool(self._started)

    @property
    def num_waiting(self) -> int:
        """How many segments have no job yet."""
        return len(self._waiting)

    def submit(self, segments: Iterable[Segment]) -> None:
        """Queue segments, and start jobs for as many as there is room for."""
        for segment in segments:
            pause_at = None if segment.seconds is None else time.monotonic() + segment.seconds
            self._waiting.append(_Request(segment, pause_at))
        self._start_jobs()

    def poll(self) -> list[RunRecord]:
        """Wait briefly for the workers, and act on what they send. Returns the runs whose segments have ended."""
        ended = []
        for job, message in self._pool.poll():
            if not isinstance(message, JobResult):
                self._recorder.record_event(job.run_id, message)
            elif self._should_retry(job, message.ending):
                self._retry(job, message.ending)
            else:
                ended.append(self._finish(job, message))
        self._start_jobs()
        return ended

    def stop(self, kind: StopKind) -> None:
        """Kill the workers that have a job, forget the waiting segments, and record the runs as interrupted."""
        self._pool.cancel_jobs()
        self._waiting.clear()
        self._recorder.interrupt_jobs(kind)
        self._started.clear()

    def _start_jobs(self) -> None:
        """Start a job for each free worker.

        A search's segments get their jobs at once, even if those must then wait in the pool. They are thereby recorded
        together, so that none of a trial's seeds is forgotten if the command is killed.
        """
        jobs: list[Job] = []
        while self._waiting and (self._pool.num_free > len(jobs) or self._waiting[0].segment.purpose == "search"):
            jobs.append(self._create_job(self._waiting.popleft()))
        if jobs:
            self._recorder.commit()
        for job in jobs:
            self._pool.submit(job)

    def _create_job(self, request: _Request) -> Job:
        """Record that a segment starts, and return the instructions for its worker."""
        segment = request.segment
        whole_settings = self.experiment.trial_settings(segment.trial.params, segment.trial.changes)
        settings = segment.adjust(whole_settings)
        run, recorded_step = self._recorder.start_job(segment, settings, whole_settings.train.total_steps)
        self._started[run.id] = request
        return Job(
            run_id=run.id,
            settings=settings.to_dict(),
            code=self.experiment.code,
            seed=segment.seed,
            until_step=run.span.until_step,
            checkpoint_dir=self._folder.checkpoint_dir(run.id),
            trial=segment.trial.number,
            params=segment.trial.params,
            recorded_step=recorded_step,
            pruning_threshold=segment.pruning_threshold,
            pause_at=request.pause_at,
            reserve=segment.reserve,
            rank_to_beat=segment.policy_watcher.rank_to_beat if segment.policy_watcher else None,
            tests_policy=segment.needs_test,
            saves_policy=segment.saves_policy,
            keeps_final_checkpoint=segment.needs_final_checkpoint,
        )

    def _should_retry(self, job: Job, ending: JobEnding) -> bool:
        """Return whether a job was lost with its worker or machine, and its run has a retry left. This uses one up."""
        if ending.kind is None or ending.kind not in LOSS_KINDS:
            return False
        return self._retries.allow_retry(job.run_id, ending.kind, self._folder.latest_checkpoint_step(job.run_id))

    def _retry(self, job: Job, ending: JobEnding) -> None:
        """Queue a lost job's segment again. Whoever asked for it does not hear of the loss."""
        request = self._started[job.run_id]
        if ending.kind == "machine_lost":
            self._warnings.add(f"{ending.reason} It goes on from its latest checkpoint, wherever there is room.")
        else:
            text = f"{summarize_error(ending.reason)} The run is tried again."
            self._warnings.add_from_run(JobWarning(text, kind=f"retry_after_{ending.kind}"), request.segment.purpose)

        self._recorder.end_job(job.run_id, replace(ending, status="interrupted"))
        del self._started[job.run_id]
        # It goes ahead of all others, so that runs are trained in the same order as without the loss.
        self._waiting.appendleft(request)

    def _finish(self, job: Job, result: JobResult) -> RunRecord:
        """Record the end of a segment. Raises the job's error if it would end the command's other runs too."""
        run = self._recorder.end_job(job.run_id, result.ending, result.files)
        del self._started[job.run_id]

        # A full disk fails every run. So do unusable settings, if the user chose them and not a search.
        has_users_settings = run.purpose in ("train", "ablate")
        if result.error and (isinstance(result.error, StorageError) or has_users_settings):
            raise result.error
        return run
