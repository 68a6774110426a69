"""Writing all that is kept of an experiment, to its folder and its database, in an order that survives a crash.

A *trial* is one configuration, a *run* trains a trial from one seed, and a *job* advances a run to a given step. A
*launch* is the work of one command, such as `steeple tune`, on the experiment, which running that command again
continues. A launch's *footprint* has checksums of the user's files that the results depend on.
"""

import json
import os
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steeple.common.files import StrPath, write_atomically
from steeple.config.experiment import Experiment
from steeple.config.footprint import Footprint
from steeple.config.parse.variables import record_credential_source
from steeple.config.sections.settings import Settings
from steeple.policy.file import MODEL_FILE, NORMALIZER_FILE, POLICY_FILE
from steeple.store.db.connection import LockedConnection
from steeple.store.db.experiments import ExperimentDatabase, Launch
from steeple.store.folder import ResultsFolder, default_folder
from steeple.store.outline import ExperimentOutline
from steeple.store.provenance import collect_provenance
from steeple.store.record_file import write_record_file
from steeple.store.records import TEST_EPISODES_FILE, JobEnding, RunPurpose, RunRecord, StepSpan, TrialRecord, Usage
from steeple.store.repair import is_record_intact
from steeple.store.resume.changes import with_file_read, with_file_written
from steeple.store.resume.history import RevisionHistory
from steeple.store.resume.identity import experiment_identity
from steeple.store.resume.launch import plan_launch
from steeple.store.revised_records import RevisedRecords
from steeple.store.shared_checkpoints import SharedCheckpoints
from steeple.training.episodes.results import Evaluation
from steeple.training.metrics.log import LogPoint

if TYPE_CHECKING:
    from steeple.store.tensorboard import TensorBoardWriter
    from steeple.store.wandb_mirror import WandbMirror

_COMMIT_SECONDS = 1.0
_LONGEST_STUDY_NAME = 200
_POLICY_FILES = {POLICY_FILE, MODEL_FILE, NORMALIZER_FILE, TEST_EPISODES_FILE}


@dataclass
class _OpenRun:
    """What is held of a run while it has a job."""

    settings: dict[str, Any]
    evaluations: list[Evaluation]
    tensorboard: "TensorBoardWriter | None" = None


class ExperimentStore:
    """One command's access for writing to an experiment's folder and database, which it locks from `open` to `close`.

    `command` is `train`, `tune` or the like, and `out` is the folder, if the user has named one.
    """

    def __init__(self, experiment: Experiment, command: str, out: StrPath | None) -> None:
        self._experiment = experiment
        self._command = command
        self._identity = experiment_identity(experiment, command)
        self._provenance = collect_provenance(experiment, command)

        path = default_folder(experiment.name, command, self._identity.chosen) if out is None else Path(out)
        self.folder = ResultsFolder(path, has_external_database=experiment.storage is not None)
        self.shared_checkpoints = SharedCheckpoints(self.folder)
        self.url = self.folder.database_url(experiment.storage)
        self.trials: dict[int, TrialRecord] = {}
        """Every trial by its number, stored ones included. It is always up to date."""
        self.inherited_defaults: dict[str, str] = {}
        """The settings whose default Steeple has changed since the folder began, each with the old one it keeps."""

        self._launch: Launch
        """This command's launch, as it was last stored."""
        self._footprint: Footprint
        """The launch's footprint, with the files that runs have opened since it was stored."""
        self._wandb: WandbMirror | None = None
        self._open_runs: dict[str, _OpenRun] = {}
        self._search_started_at: float | None = None
        self._counted_search_seconds = 0.0
        self._committed_at = time.monotonic()
        self._command_started_at = time.time()

    def open(self, warn: Callable[[str], None], warn_in_result: Callable[[str], None]) -> None:
        """Take the locks, continue the stored experiment or begin a new one, and load its trials.

        `warn` is for trouble that passes, such as a lost connection, and `warn_in_result` for trouble that stays.
        """
        with ExitStack() as cleanup:
            self.folder.acquire_lock()
            cleanup.callback(self.folder.release_lock)
            self.connection = LockedConnection(self.url, self.folder.database_key, warn)
            cleanup.callback(self.connection.close)
            self.connection.open(is_shared=self.folder.has_external_database)

            self._database = ExperimentDatabase(self.connection)
            self.folder.remember_video_policy()
            self._begin_launch()
            self._write_outline_and_source()
            self.trials = self._database.read_trials()
            self.revised_records = RevisedRecords(self._database, self.folder, self.trials, self.commit)
            if self._command == "tune":
                self.revised_records.restore_baseline(self._experiment.baseline_params)
                for trial in self.trials.values():
                    trial.params = self._experiment.params_from_json(trial.params)
                self._repair_search_records(warn)
            project = self._experiment.settings.train.wandb
            if project:
                from steeple.store.wandb_mirror import WandbMirror  # It needs an extra.

                self._wandb = WandbMirror(project, self.folder.path, warn_in_result)
                cleanup.callback(self._wandb.close)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        """Disconnect, and release the locks. Whatever has not been committed is lost."""
        self._cleanup.close()

    @property
    def study_name(self) -> str:
        """A name for the experiment's Optuna study that is unique in its database.

        A study's choices cannot change, so each change of the search begins another.
        """
        name = f"{self._database.experiment_name[:_LONGEST_STUDY_NAME]}-{self._database.experiment_id}"
        num_earlier = len(self.history.earlier_searches)
        return f"{name}-search{num_earlier + 1}" if num_earlier else name

    @property
    def history(self) -> RevisionHistory:
        """The changes to the search and the metrics that the experiment has been continued through."""
        return self._launch.history

    def save_history(self, history: RevisionHistory) -> None:
        """Replace `history`, and commit."""
        self._launch = self._launch._replace(history=history)
        self._database.update_launch(self._launch)
        self.commit()

    @property
    def search_seconds(self) -> float:
        """The time for which the search's clock has run, over all commands."""
        return self._database.earlier_search_seconds + self._launch_search_seconds()

    def start_search_clock(self) -> None:
        """Count the time from here on towards `search_seconds`."""
        self._search_started_at = time.monotonic()

    def stop_search_clock(self) -> None:
        """Stop counting towards `search_seconds`."""
        self._counted_search_seconds = self._launch_search_seconds()
        self._search_started_at = None

    def add_trial(self, trial: TrialRecord) -> None:
        """Add a new trial. The database gets it together with its first job, or at once if its values are unusable."""
        if trial.refusal:
            self._database.add_trial(trial)
        self.trials[trial.number] = trial

    def update_trial(self, trial: TrialRecord) -> None:
        """Store a trial's present `params` and `changes`. They are committed together with its next job."""
        self._database.update_trial(trial)

    def start_job(
        self,
        trial: TrialRecord,
        seed: int,
        purpose: RunPurpose,
        *,
        settings: Settings,
        until_step: int,
        total_steps: int | None = None,
    ) -> tuple[RunRecord, int]:
        """Record that a job begins a run, or takes it further. Call `commit` before a worker gets the job.

        `total_steps` is the length of a whole training, if `settings` end the run sooner.

        Returns the run, and the step up to which its history is stored. That is 0 unless the run was paused, since the
        worker of an interrupted run sends the whole history that is in its checkpoint.
        """
        previous = trial.runs.get((purpose, seed))
        paused_step = previous.steps if previous and previous.status == "paused" else 0
        recorded_step = paused_step
        if recorded_step == settings.train.total_steps:
            recorded_step -= 1  # The run ends where it was paused, and a full validation replaces the one of that step.
        earlier_evaluations = previous.evaluations if previous else ()
        fork = trial.fork if purpose in ("search", "final") else None
        first_step = fork.step if fork else 0
        # A run can stop only after an update, so the job may go a little past the step that was asked for.
        landing_step = settings.next_update_step(max(first_step, paused_step), until_step)
        run = RunRecord(
            id=previous.id if previous else f"{purpose}-trial{trial.number}-seed{seed}-{secrets.token_hex(4)}",
            trial=trial.number,
            purpose=purpose,
            seed=seed,
            ending=JobEnding("running", "", Usage()),
            evaluations=tuple(point for point in earlier_evaluations if point.step <= recorded_step),
            span=StepSpan(first_step, landing_step, total_steps or settings.train.total_steps),
            label=trial.label,
        )
        open_run = _OpenRun(settings.to_dict(), list(run.evaluations))

        if not trial.runs:
            self._database.add_trial(trial)
        if previous:
            self._database.resume_run(run, open_run.settings, keep_until_step=recorded_step)
        else:
            self._database.add_run(run, open_run.settings)
        self._database.start_job(run)
        trial.runs[purpose, seed] = run
        self._open_runs[run.id] = open_run

        if fork and fork.step:
            parent_run = self.trials[fork.parent].runs_for("search")[0]
            self.shared_checkpoints.restore(parent_run.id, fork.step, into_run_id=run.id)
        if settings.train.tensorboard:
            from steeple.store.tensorboard import TensorBoardWriter  # It needs an extra.

            open_run.tensorboard = TensorBoardWriter(self.folder.path / "tensorboard" / run.id)
        if self._wandb:
            self._wandb.start_job(run, open_run.settings, trial.params)
        return run, recorded_step

    def add_event(self, run_id: str, event: Evaluation | LogPoint) -> None:
        """Record an evaluation or a log point of a run that has a job."""
        open_run = self._open_runs[run_id]
        self._database.add_event(run_id, event)
        if isinstance(event, Evaluation):
            open_run.evaluations.append(event)
        if open_run.tensorboard:
            open_run.tensorboard.add(event)
        if self._wandb:
            self._wandb.add(run_id, event)

    def end_job(self, run: RunRecord, ending: JobEnding, files: Mapping[str, bytes]) -> RunRecord:
        """Record how a run's job has ended, with the `files` that it made, and return the run as it is then.

        The files and the record are written first, so that the database never calls a run finished without them.
        """
        open_run = self._open_runs[run.id]
        run_dir = self.folder.run_dir(run.id)
        if ending.status in ("finished", "paused", "pruned"):
            # Any other policy files are from an earlier job, and the record will not list them.
            for name in _POLICY_FILES - files.keys():
                (run_dir / name).unlink(missing_ok=True)
        for name, content in files.items():
            write_atomically(run_dir / name, content)
        run = replace(run, ending=ending, evaluations=tuple(open_run.evaluations))
        if open_run.tensorboard:
            open_run.tensorboard.close()
            open_run.tensorboard = None
        if self._wandb:
            self._wandb.end_job(run)

        self.commit()  # The record's log is read back from the database.
        self._write_record(run, open_run.settings, self._provenance, files)
        self.trials[run.trial].runs[run.purpose, run.seed] = run
        self._database.end_job(run)
        self.commit()
        del self._open_runs[run.id]
        return run

    def add_opened_file(self, path: Path, *, is_written: bool) -> None:
        """Add a file that a run's environment has opened to those that the experiment's results depend on."""
        if path.is_relative_to(self.folder.path.resolve()):
            return
        code_folder = self._experiment.code.folder
        if is_written:
            self._footprint = with_file_written(self._footprint, path, code_folder)
        else:
            self._footprint = with_file_read(self._footprint, path, code_folder, self._command_started_at)

    def commit(self) -> None:
        """Write all that has been recorded since the last commit to the database, in one transaction."""
        if self._footprint is not self._launch.footprint:
            self._launch = self._launch._replace(footprint=self._footprint)
            self._database.update_launch(self._launch)
        self._database.commit(self._launch_search_seconds())
        self.folder.mark_active()
        self._committed_at = time.monotonic()

    def commit_if_due(self) -> None:
        """Commit, unless the last commit was less than a second ago."""
        if time.monotonic() - self._committed_at > _COMMIT_SECONDS:
            self.commit()

    def _begin_launch(self) -> None:
        """Decide whether this command continues the stored experiment, and store its launch."""
        key = self.folder.database_key
        plan = plan_launch(
            self._database.open(key),
            self._experiment,
            self._identity,
            folder=self.folder,
            provenance=self._provenance,
            database_name=self.connection.name,
        )
        if plan.changes_search:
            self.folder.retire_result()
        self._database.begin_launch(key, self.folder.name, plan.launch, plan.continued)
        self._launch = plan.launch
        self._footprint = plan.launch.footprint
        self.inherited_defaults = plan.inherited_defaults

    def _write_outline_and_source(self) -> None:
        """Write what lets the folder be read by itself: all settings, the experiment file and the user's code."""
        experiment = self._experiment
        folder = self.folder
        if folder.has_external_database:
            storage = {"name": folder.name, "storage": experiment.settings.storage}
            write_atomically(folder.storage_file, json.dumps(storage))

        results_dir = folder.path.resolve()
        code_dir = experiment.code.folder
        code_path = os.path.relpath(code_dir, results_dir) if code_dir.drive == results_dir.drive else str(code_dir)
        outline = ExperimentOutline(experiment.name, experiment.settings.to_dict(), experiment.space, code_path)
        write_atomically(folder.outline_file, outline.to_json())
        record_credential_source(folder.path, experiment.code.variables)

        for name, content in experiment.files.items():
            write_atomically(folder.source_dir / name, content)
        if experiment.text is not None:
            write_atomically(folder.source_dir / f"{experiment.name}.yaml", experiment.text)

    def _write_record(
        self, run: RunRecord, settings: dict[str, Any], provenance: dict[str, Any], files: Mapping[str, bytes]
    ) -> None:
        write_record_file(
            self.folder.run_dir(run.id),
            run,
            trial=self.trials[run.trial],
            experiment=self._experiment,
            settings=settings,
            history=self._database.read_history(run.id),
            provenance=provenance,
            files=files,
        )

    def _repair_search_records(self, warn: Callable[[str], None]) -> None:
        """Write the damaged or missing `record.json` files of search runs again, from the database.

        Other runs are checked when they are asked for, since they are trained again if their files cannot be trusted.
        """
        # After a change of the search, today's experiment may not give the settings that a trial ran with.
        ran_with = self.revised_records.read_settings() if self.history.is_revised else {}
        for trial in self.trials.values():
            for run in trial.runs_for("search"):
                if run.status == "interrupted" or is_record_intact(self.folder.run_dir(run.id), run):
                    continue
                settings = ran_with.get(trial.number) or self._search_settings(trial, run)
                paths = (self.folder.run_dir(run.id) / name for name in sorted(_POLICY_FILES))
                files = {path.name: path.read_bytes() for path in paths if path.exists()}
                self._write_record(run, settings, self._database.read_provenance(run.id), files)
                warn(f"The record of {run.id} was damaged or missing, and is restored from the database.")

    def _search_settings(self, trial: TrialRecord, run: RunRecord) -> dict[str, Any]:
        settings = self._experiment.trial_settings(trial.params, trial.changes)
        return (settings.ended_at(run.steps) if run.status == "finished" else settings).to_dict()

    def _launch_search_seconds(self) -> float:
        """Return the time for which the search's clock has run in this command."""
        if self._search_started_at is None:
            return self._counted_search_seconds
        return self._counted_search_seconds + time.monotonic() - self._search_started_at
