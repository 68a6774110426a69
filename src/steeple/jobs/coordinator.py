"""The entry point for having runs trained: one command's access to its workers and to its experiment's records.

A *trial* is one configuration, and a *run* trains a trial from one seed. A *segment* is a request to train a run up to
some point. A worker does that as a *job*, or as several if the first is lost. A *command* is one call of
`steeple train`, `tune` or the like. Running it again continues the same experiment.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Self

from steeple.common.deadline import current_deadline
from steeple.common.files import StrPath
from steeple.common.formatting import join_words
from steeple.config.experiment import Experiment, ParamSchedule
from steeple.config.search_space import Params
from steeple.errors import InputError
from steeple.jobs.job import JobWarning
from steeple.jobs.local_backend import LocalBackend
from steeple.jobs.pool import WorkerBackend, WorkerPool
from steeple.jobs.progress import ProgressListener
from steeple.jobs.ray_backend import RayBackend
from steeple.jobs.recorder import RunRecorder, StopKind
from steeple.jobs.scheduler import JobScheduler
from steeple.jobs.segment import Segment
from steeple.jobs.warning_log import WarningLog
from steeple.processes.address import require_reachable_cluster
from steeple.store.experiment_store import ExperimentStore
from steeple.store.records import Fork, RunPurpose, RunRecord, TrialRecord
from steeple.store.repair import find_damaged_files, is_record_intact, restore_damaged_files


class Coordinator:
    """Trains the runs that a command asks for. It holds the folder and the workers for the length of a `with` block.

    `trials` starts as what the folder already has. Asking for a run that has finished there costs nothing, so running
    the same program again continues it.

    Args:
        command: `train`, `tune` or the like.
        out: The folder for results, or None for the default one.
        listener: Receives messages, warnings and progress.
    """

    def __init__(self, experiment: Experiment, command: str, out: StrPath | None, listener: ProgressListener) -> None:
        self.experiment = experiment
        self.listener = listener
        self.deadline = current_deadline()
        """The command's time limit. Callers plan to end by it, and at its cutoff `poll` stops every job."""
        self.store = ExperimentStore(experiment, command, out)
        self.folder = self.store.folder
        self.estimate_trainings_to_come: Callable[[], float] = lambda: 0.0
        """For the progress display: how many whole trainings the caller has yet to ask for. A search sets this."""
        self._warnings = WarningLog(listener)
        self._recorder = RunRecorder(self.store, listener, self._warnings)

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self.store.open(self.listener.on_warning, self._warnings.add)
            cleanup.callback(self.store.close)
            self._pool = WorkerPool(self._create_backend(), self.experiment.settings.search.timeout, self._warnings.add)
            cleanup.callback(self._pool.close)
            self._scheduler = JobScheduler(self.experiment, self.folder, self._pool, self._recorder, self._warnings)
            cleanup.callback(self.stop)
            self._cleanup = cleanup.pop_all()
        self.trials = self.store.trials
        self._announce_start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._cleanup.close()
        runs = [run for trial in self.trials.values() for run in trial.runs.values()]
        has_partial_runs = any(run.is_cut_short or run.is_ended_early for run in runs)
        may_have_lacked_time = self.deadline.limit is not None and has_partial_runs
        if runs and not (error_type or may_have_lacked_time or self._recorder.trainings_done):
            self.listener.on_message(
                "Nothing was trained: the folder has every run. To train anew, pass another to --out."
            )

    @property
    def warnings(self) -> list[str]:
        """The command's warnings so far. It is always the same list, so a result that holds it gets later ones too."""
        return self._warnings.messages

    @property
    def num_workers(self) -> int:
        """How many jobs can run at once."""
        return self._pool.size

    @property
    def is_busy(self) -> bool:
        """Whether any job has yet to end."""
        return self._scheduler.is_busy

    @property
    def search_seconds(self) -> float:
        """How long the experiment has been searched for, over all commands."""
        return self.store.search_seconds

    def has_free_worker(self) -> bool:
        """Return whether a further segment would be started at once."""
        return self._pool.num_free > 0

    def replace_experiment(self, experiment: Experiment) -> None:
        """Take the trials' settings from another version of the experiment.

        The stored settings, by which a later command recognises the experiment, stay as they are.
        """
        self.experiment = experiment
        self._scheduler.experiment = experiment

    def add_trial(self, params: Params, changes: ParamSchedule = (), fork: Fork | None = None) -> TrialRecord:
        """Add and return a trial with the next number. If its values cannot be used together, it has a `refusal`.

        Population-based training gives a schedule of `changes` to the values, and as `fork` the run to start from.
        """
        trial = TrialRecord(len(self.trials), dict(params), changes=changes, fork=fork)
        self._register_trial(trial)
        return trial

    def request_runs(self, trial: TrialRecord, purpose: RunPurpose, seeds: Iterable[int]) -> None:
        """Have a trial trained in full from each seed. Call `wait` for the runs to end.

        `purpose` says what the runs are for, such as `train` or `ablate`, and is part of their ids.
        """
        self.submit([Segment(trial, seed, purpose) for seed in seeds])

    def submit(self, segments: Iterable[Segment]) -> None:
        """Have segments trained. A trial that is new is added, and a refused one's segments are dropped.

        A run that is to be tested, and has already finished with its policy's files, is left as it is.
        """
        needed = []
        for segment in segments:
            if segment.trial.number not in self.trials:
                self._register_trial(segment.trial)
            if segment.trial.refusal:
                continue
            run = segment.run
            if run and segment.needs_test and self._can_reuse(run, segment.end_step):
                for text in run.ending.warnings:
                    self._warnings.add_from_run(JobWarning(text, kind=text), run.purpose)
            else:
                needed.append(segment)
        self._scheduler.submit(needed)

    def poll(self) -> list[RunRecord]:
        """Work for a fraction of a second, and return the runs whose segments have ended meanwhile."""
        ended = self._scheduler.poll()
        if self.is_busy and not self.deadline.seconds_to_cutoff():
            self.stop("out_of_time")
        self.store.commit_if_due()
        trainings_to_come = self._scheduler.num_waiting + self.estimate_trainings_to_come()
        self._recorder.report_progress(trainings_to_come, self.deadline)
        return ended

    def wait(self) -> None:
        """Work until every segment has ended."""
        while self.is_busy:
            self.poll()

    def stop(self, kind: StopKind = "command_stopped") -> None:
        """End every job, and record its run as interrupted."""
        self._scheduler.stop(kind)

    def warn(self, warnings: Iterable[str]) -> None:
        """Show the user warnings, and add them to `warnings`. One that is there already is passed over."""
        for text in warnings:
            self._warnings.add(text)

    def can_resume(self, run: RunRecord) -> bool:
        """Return whether a paused run still has the checkpoint to go on from."""
        return self.folder.has_checkpoint(run.id, run.steps)

    def discard_checkpoints(self, trial: TrialRecord) -> None:
        """Delete the checkpoints of a trial's search runs, which the search will take no further."""
        for run in trial.runs_for("search"):
            self.folder.discard_checkpoints(run.id)

    def drop_shared_checkpoints(self, before_step: float) -> None:
        """Delete the checkpoints from before that step which runs have kept for other runs to start from."""
        self.store.shared_checkpoints.drop(before_step)

    def _create_backend(self) -> WorkerBackend:
        runtime = self.experiment.settings.runtime
        if runtime.trains_on_cluster:
            return RayBackend(runtime, self.experiment.code)
        if runtime.cluster:
            # Only the processes that collect experience go there. Without this check, every run would fail by itself.
            require_reachable_cluster(runtime.cluster)
        return LocalBackend(self.experiment.settings)

    def _announce_start(self) -> None:
        verb = "Continuing in" if self.trials else "Writing to"
        self.listener.on_message(f"{verb} {self.folder.path}")
        if self.store.inherited_defaults:
            values = ", ".join(f"{key}: {value}" for key, value in self.store.inherited_defaults.items())
            self.listener.on_message(
                f"It keeps the settings that it began with, which differ from today's defaults: {values}."
            )
        self.warn(self.experiment.warnings)

    def _register_trial(self, trial: TrialRecord) -> None:
        """Add a new trial to the store. If its values cannot be used together, set its `refusal` and tell the user."""
        try:
            self.experiment.trial_settings(trial.params, trial.changes)
        except InputError as error:
            trial.refusal = f"These values cannot be used together. {error}"
            self.listener.on_message(f"Trial {trial.number} failed. {trial.refusal}")
        self.store.add_trial(trial)

    def _can_reuse(self, run: RunRecord, end_step: int | None) -> bool:
        """Return whether a stored run has been trained in full, or up to `end_step`, and has intact files.

        Damaged files are restored from the folder's final policy if that is a copy of them, and the user is warned.
        """
        is_baseline = run.trial == 0 and not self.experiment.is_adaptive
        params = self.trials[run.trial].params
        settings = self.experiment.settings if is_baseline else self.experiment.trial_settings(params)
        if run.status != "finished" or run.steps < (end_step or settings.train.total_steps):
            return False
        if run.purpose == "search" and not run.test:
            return False

        run_dir = self.folder.run_dir(run.id)
        if not is_record_intact(run_dir, run):
            self._warnings.add(f"The record of {run.id} is damaged or missing, so that run is trained again.")
            return False
        damaged = find_damaged_files(run_dir)
        if not damaged:
            return True

        restore_damaged_files(run_dir, spare_dir=self.folder.path)
        is_restored = not find_damaged_files(run_dir)
        remedy = (
            "The folder's final policy is a copy, and takes its place." if is_restored else "That run is trained again."
        )
        self._warnings.add(f"In {run.id}, this is damaged or missing: {join_words(damaged)}. {remedy}")
        return is_restored
