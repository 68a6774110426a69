"""The one process that hands out jobs and writes down what comes of them."""

import json
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from steeple.errors import InputError, StorageError
from steeple.files import strict_json, write
from steeple.jobs.pool import News, Pool
from steeple.jobs.watcher import Activity, Watcher
from steeple.jobs.worker import Job, Outcome
from steeple.spec.experiment import Experiment, Params
from steeple.store.database import INTERRUPTED, Database
from steeple.store.folder import Folder, default_folder
from steeple.store.provenance import digest, identity, provenance
from steeple.store.records import Ending, Purpose, RunRecord, TrialRecord, Usage
from steeple.training.backend import learner_variables
from steeple.training.diagnostics import LogPoint
from steeple.training.evaluation import Evaluation

_MAX_RUN_WARNINGS = 10


class Coordinator:
    """Owns an experiment's folder, database and workers for the length of a `with` block.

    `trials` starts as what the folder already holds. Asking for a run that is there costs nothing, so
    running the same program again continues it.
    """

    def __init__(
        self, experiment: Experiment, command: str, out: str | os.PathLike[str] | None, watcher: Watcher
    ) -> None:
        self.experiment, self.watcher = experiment, watcher
        self.warnings: list[str] = []
        self.planned = 0
        """How many runs the caller expects to ask for."""
        self._identity = identity(experiment, command)
        self.provenance = provenance(experiment, command)
        self.folder = Folder(default_folder(experiment.name, self._identity) if out is None else Path(out))
        settings = experiment.settings
        variables = learner_variables(settings.runtime.threads, settings.runtime.device)
        self._pool = Pool(settings.runtime.worker_count, variables, settings.search.timeout)
        self._database = Database(self.folder.database)
        self._queue: deque[tuple[TrialRecord, Purpose, int]] = deque()
        self._active: dict[str, Activity] = {}
        self._usage: dict[str, Usage] = {}
        self._boards: dict[str, Any] = {}
        self._ended = self._kept = self._run_warnings = 0

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self.folder.acquire()
            cleanup.callback(self.folder.release)
            cleanup.callback(self._database.close)
            steps, saved = self.experiment.settings.train.total_steps, self.folder.furthest_checkpoint()
            self._database.launch(self.experiment.name, self._identity, self.provenance, steps, saved)
            self.folder.keep_source(self.experiment)
            self.trials = self._database.trials()
            if self.provenance["command"] == "tune":
                for trial in self.trials.values():
                    trial.params = self.experiment.from_json(trial.params)
            cleanup.callback(self.stop)
            self._cleanup = cleanup.pop_all()
        self.watcher.note(f"{'Continuing in' if self.trials else 'Writing to'} {self.folder.path}")
        self.warn(self.experiment.warnings)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        if self._kept and not self._ended:
            self.watcher.note("Nothing was trained: the folder has every run. To train anew, pass another to --out.")

    @property
    def workers(self) -> int:
        return self._pool.size

    def trial(self, number: int, propose: Callable[[], Params]) -> TrialRecord:
        """The trial with this number. If there is none yet, `propose` gives its values."""
        if number not in self.trials:
            trial = TrialRecord(number, dict(propose()))
            try:
                self.experiment.with_params(trial.params)
            except InputError as error:
                trial.refusal = f"These values cannot be used together. {error}"
                self.watcher.note(f"Trial {number} failed. {trial.refusal}")
            self._database.add_trial(trial)
            self.trials[number] = trial
        return self.trials[number]

    def request(self, trial: TrialRecord, purpose: Purpose, seeds: Iterable[int]) -> None:
        """Have a trial trained from each seed, unless it already has been.

        A failed search run stays failed, since it has used its share of the budget. Others are tried again.
        """
        for seed in seeds:
            run = trial.runs.get((purpose, seed))
            if trial.refusal or (run and self._is_over(run)):
                self._kept += 1
                self._pass_on(run.ending.warnings if run else ())
            else:
                self._queue.append((trial, purpose, seed))
        self._dispatch()

    def wait(self, until: Callable[[], bool] = lambda: False) -> None:
        """Work until the condition holds, or nothing is left to do."""
        while self._active and not until():
            for job, news in self._pool.poll():
                self._record(job, news)
            self._dispatch()
            shares = sum(activity.steps / activity.total_steps for activity in self._active.values())
            self.watcher.progress(self._ended + shares, self.planned - self._kept, list(self._active.values()))

    def has_free_worker(self) -> bool:
        return self._pool.free > 0

    def warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in self.warnings:
                self.warnings.append(warning)
                self.watcher.warn(warning)

    def stop(self) -> None:
        """End every worker, and record their runs as interrupted."""
        self._pool.close()
        self._queue.clear()
        for run_id in list(self._active):
            self._end(run_id, Outcome(Ending("interrupted", INTERRUPTED, self._usage.get(run_id, Usage()))))

    def _is_over(self, run: RunRecord) -> bool:
        if run.status == "finished":
            return run.ending.usage.steps >= self.experiment.settings.train.total_steps
        return run.purpose == "search" and run.status != "interrupted"

    def _dispatch(self) -> None:
        while self._queue and self._pool.free:
            trial, purpose, seed = self._queue.popleft()
            settings = self.experiment.with_params(trial.params)
            plain, steps = settings.plain(), settings.train.total_steps
            run_id = self._database.start_job(trial.number, purpose, seed, plain, steps)
            self._active[run_id] = Activity(trial.number, purpose, seed, steps)
            trial.runs[purpose, seed] = self._database.run(run_id)
            if settings.train.tensorboard:
                from steeple.store.tensorboard import Board  # An extra.

                self._boards[run_id] = Board(self.folder.path / "tensorboard" / run_id)
            code, checkpoints = self.experiment.code, self.folder.checkpoints(run_id)
            self._pool.submit(
                Job(run_id, plain, code, seed, steps, purpose != "search", checkpoints, purpose == "train")
            )

    def _record(self, job: Job, news: News) -> None:
        activity = self._active[job.run_id]
        match news:
            case Usage():
                self._usage[job.run_id], activity.steps = news, news.steps
            case str():
                self._pass_on([news])
            case LogPoint() | Evaluation():
                self._database.add(job.run_id, news)
                if board := self._boards.get(job.run_id):
                    board.add(news)
                if isinstance(news, Evaluation) and news.stream == "validation":
                    activity.score = news.score
            case Outcome():
                self._end(job.run_id, news)
                # A full disk would fail every other run too, and so would settings that all runs of `train` share.
                if isinstance(news.error, StorageError) or (news.error and activity.purpose == "train"):
                    raise news.error

    def _end(self, run_id: str, outcome: Outcome) -> None:
        # Files first, so that a run is never marked finished without them.
        folder = self.folder.run(run_id)
        if outcome.policy and outcome.traces:
            write(self.folder.policy(run_id), outcome.policy)
            write(folder / "test-episodes.npz", outcome.traces)
        self._database.end_job(run_id, outcome.ending)
        del self._active[run_id]
        self._usage.pop(run_id, None)
        self._ended += 1
        run = self._database.run(run_id)
        self.trials[run.trial].runs[run.purpose, run.seed] = run
        if board := self._boards.pop(run_id, None):
            board.close()
        if run.purpose != "train" and self._is_over(run):
            shutil.rmtree(self.folder.checkpoints(run_id), ignore_errors=True)
        record = self._database.full_record(run_id)
        record["warnings"] = [*self.experiment.warnings, *record["warnings"]]
        record["policy_sha256"] = outcome.policy and digest(outcome.policy)
        write(folder / "record.json", json.dumps(strict_json(record), indent=1))
        self.watcher.ended(run)
        self._pass_on(run.ending.warnings)

    def _pass_on(self, warnings: Iterable[str]) -> None:
        """Only the first few of the runs' warnings, as their texts can differ. The rest are in the records."""
        for warning in warnings:
            if warning not in self.warnings and self._run_warnings < _MAX_RUN_WARNINGS:
                self._run_warnings += 1
                self.warn([warning])
