"""All that is kept of an experiment, in its folder, in its database and in memory, changed in a safe order."""

import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import URL

from steeple.files import Place, json_text, strict_json, write
from steeple.policy.file import POLICY_FILE
from steeple.spec.experiment import Experiment
from steeple.spec.settings import Settings
from steeple.spec.yaml_text import dump
from steeple.store.database import Database
from steeple.store.folder import Folder, default_folder
from steeple.store.identity import identity
from steeple.store.link import Link
from steeple.store.provenance import digest, provenance
from steeple.store.records import Ending, Purpose, RunRecord, Span, TrialRecord, Usage
from steeple.training.diagnostics import LogPoint
from steeple.training.evaluation import Evaluation

_COMMIT_SECONDS = 1.0


class Archive:
    """Holds the folder and the experiment's records from `open` to `close`. `trials` is always up to date."""

    def __init__(self, experiment: Experiment, command: str, out: Place | None) -> None:
        self._experiment, self._identity = experiment, identity(experiment, command)
        self.provenance = provenance(experiment, command)
        path = default_folder(experiment.name, command, self._identity.chosen) if out is None else Path(out)
        self.folder = Folder(path, elsewhere=experiment.storage is not None)
        self.url = experiment.storage or URL.create("sqlite", database=str(self.folder.database))
        self._open: dict[str, tuple[dict[str, Any], list[Evaluation]]] = {}
        """By id, the settings and evaluations of each run that has a job."""
        self._boards: dict[str, Any] = {}
        self._began: float | None = None
        self._searched = 0.0
        self._committed = time.monotonic()

    def open(self, warn: Callable[[str], None]) -> None:
        experiment, folder = self._experiment, self.folder
        with ExitStack() as cleanup:
            folder.acquire()
            cleanup.callback(folder.release)
            key = digest(folder.name.encode() if folder.elsewhere else b"")
            self.link = Link(self.url, key, warn)
            cleanup.callback(self.link.close)
            self.link.open(shared=folder.elsewhere)
            self._database = Database(self.link)
            self._database.launch(key, self._identity, self.provenance, experiment.settings.train.total_steps, folder)
            folder.keep_source(experiment)
            self.trials = self._database.trials()
            if self.provenance["command"] == "tune":
                for trial in self.trials.values():
                    trial.params = experiment.from_json(trial.params)
            self.close = cleanup.pop_all().close

    @property
    def study_name(self) -> str:
        """Unique in its database."""
        return f"{self._database.name[:200]}-{self._database.experiment}"

    @property
    def search_seconds(self) -> float:
        """Over all commands, while `time_search` was on."""
        return self._database.earlier_seconds + self._own_seconds()

    def time_search(self, on: bool) -> None:
        self._searched, self._began = self._own_seconds(), time.monotonic() if on else None

    def add_trial(self, trial: TrialRecord) -> None:
        """It is recorded together with its first job, if it can have one."""
        if trial.refusal:
            self._database.add_trial(trial)
        self.trials[trial.number] = trial

    def begin(
        self, trial: TrialRecord, purpose: Purpose, seed: int, settings: Settings, until: int
    ) -> tuple[RunRecord, int]:
        """Returns the run, and the step up to which its history is known. Call `commit` before its job starts."""
        old, plain = trial.runs.get((purpose, seed)), settings.plain()
        known = old.steps if old and old.status == "pruned" else 0
        first = trial.fork.step if trial.fork and purpose == "search" else 0
        span = Span(first, settings.landing(max(first, known), until), settings.train.total_steps)
        run_id = old.id if old else f"{purpose}-trial{trial.number}-seed{seed}-{secrets.token_hex(4)}"
        history = old.evaluations if old and known else ()
        run = RunRecord(run_id, trial.number, purpose, seed, Ending("running", "", Usage()), history, span, trial.label)
        if not trial.runs:
            self._database.add_trial(trial)
        self._database.start_job(run, plain, known if old else None)
        trial.runs[purpose, seed], self._open[run_id] = run, (plain, list(history))
        if first and trial.fork:
            self.folder.borrow(self.trials[trial.fork.parent].runs_for("search")[0].id, first, run_id)
        if settings.train.tensorboard:
            from steeple.store.tensorboard import Board  # An extra.

            self._boards[run_id] = Board(self.folder.path / "tensorboard" / run_id)
        return run, known

    def add(self, run_id: str, news: Evaluation | LogPoint) -> None:
        self._database.add(run_id, news)
        if isinstance(news, Evaluation):
            self._open[run_id][1].append(news)
        if board := self._boards.get(run_id):
            board.add(news)

    def end(self, run: RunRecord, ending: Ending, files: Mapping[str, bytes]) -> RunRecord:
        """Files come first, so that a run is never marked finished without them."""
        folder, (settings, history) = self.folder.run(run.id), self._open[run.id]
        for name, content in files.items():
            write(folder / name, content)
        run, policy = replace(run, ending=ending, evaluations=tuple(history)), files.get(POLICY_FILE)
        if board := self._boards.pop(run.id, None):
            board.close()
        self.commit()
        record = self._database.full_record(run, settings)
        record["warnings"] = [*self._experiment.warnings, *record["warnings"]]
        trial, task = self.trials[run.trial], self._experiment.task or settings["env"]["id"]
        record |= {"params": trial.params, "label": trial.label, "task": task, "span": run.span}
        if strict_json(settings) != settings:
            record["settings_yaml"] = dump(settings)
        record |= {"provenance": self.provenance, "policy_sha256": policy and digest(policy)}
        write(folder / "record.json", json_text(record, indent=None if run.purpose == "search" else 1))
        self.trials[run.trial].runs[run.purpose, run.seed] = run
        self._database.end_job(run)
        self.commit()
        del self._open[run.id]
        return run

    def commit(self, *, if_due: bool = False) -> None:
        if not if_due or time.monotonic() - self._committed > _COMMIT_SECONDS:
            self._database.commit(self._own_seconds())
            self._committed = time.monotonic()

    def _own_seconds(self) -> float:
        return self._searched + (0 if self._began is None else time.monotonic() - self._began)
