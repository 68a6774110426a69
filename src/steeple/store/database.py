"""Reading and writing one experiment's records. Only the coordinator writes."""

import secrets
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import DatabaseError

from steeple.errors import InputError, StorageError
from steeple.store import tables
from steeple.store.provenance import continues, now
from steeple.store.records import Ending, Purpose, RunRecord, TrialRecord, Usage
from steeple.training.diagnostics import LogPoint
from steeple.training.evaluation import Evaluation

_WORTH_KEEPING = ("finished", "running", "interrupted")
INTERRUPTED = "The command was stopped before this run ended."


class Database:
    """An SQLite file. Call `launch` before anything else."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._engine = sql.create_engine(sql.URL.create("sqlite", database=str(path)))
        self._experiment = self._launch = 0
        self._jobs: dict[str, int] = {}

    def launch(self, name: str, identity: dict[str, Any], provenance: dict[str, Any], steps: int, saved: int) -> None:
        """Continue the stored experiment, or begin one. Results of different settings are never mixed.

        A run is to take `steps`, and `saved` is the furthest step that any has a checkpoint of.
        """
        with self._transaction() as db:
            self._prepare(db)
            last = db.execute(sql.select(tables.experiments).order_by(tables.experiments.c.id.desc())).first()
            if last and continues(last.identity, identity, steps >= max(saved, _finished_steps(db))):
                self._experiment = last.id
                db.execute(tables.experiments.update().filter_by(id=last.id).values(identity=identity))
            elif last and (saved or db.scalar(sql.select(tables.jobs).where(tables.jobs.c.status.in_(_WORTH_KEEPING)))):
                reached = f" Its runs have reached step {saved:,}." * (saved > steps)
                raise InputError(
                    f"{self._path.parent} holds results of a different experiment "
                    f"({_differences(last.identity, identity)}).{reached} Undo that, or pass another folder to --out."
                )
            else:
                self._experiment = _insert(db, tables.experiments, name=name, identity=identity)
            self._launch = _insert(db, tables.launches, experiment_id=self._experiment, provenance=provenance)
            abandoned = tables.jobs.update().where(tables.jobs.c.status == "running")
            db.execute(abandoned.values(status="interrupted", reason=INTERRUPTED))

    def add_trial(self, trial: TrialRecord) -> None:
        with self._transaction() as db:
            values = {"number": trial.number, "params": trial.params, "refusal": trial.refusal}
            _insert(db, tables.trials, experiment_id=self._experiment, **values)

    def start_job(self, trial: int, purpose: Purpose, seed: int, settings: dict[str, Any], until: int) -> str:
        """Record that a run begins or goes on, and return its id. Its worker will tell its whole history."""
        with self._transaction() as db:
            trial_id = db.scalar(sql.select(tables.trials.c.id).filter_by(experiment_id=self._experiment, number=trial))
            key = {"trial_id": trial_id, "purpose": purpose, "seed": seed}
            if run_id := db.scalar(sql.select(tables.runs.c.id).filter_by(**key)):
                db.execute(tables.runs.update().filter_by(id=run_id).values(settings=settings))
                for table in (tables.evaluations, tables.log):
                    db.execute(table.delete().filter_by(run_id=run_id))
            else:
                run_id = f"{purpose}-trial{trial}-seed{seed}-{secrets.token_hex(4)}"
                _insert(db, tables.runs, id=run_id, settings=settings, **key)
            self._jobs[run_id] = _insert(
                db,
                tables.jobs,
                run_id=run_id,
                launch_id=self._launch,
                until_step=until,
                started=now(),
                **asdict(Ending("running", "", Usage())),
            )
        return str(run_id)

    def add(self, run_id: str, news: Evaluation | LogPoint) -> None:
        with self._transaction() as db:
            if isinstance(news, Evaluation):
                _insert(db, tables.evaluations, run_id=run_id, score=news.score, **asdict(news))
            else:
                _insert(db, tables.log, run_id=run_id, **asdict(news))

    def end_job(self, run_id: str, ending: Ending) -> None:
        with self._transaction() as db:
            db.execute(tables.jobs.update().filter_by(id=self._jobs[run_id]).values(ended=now(), **asdict(ending)))

    def trials(self) -> dict[int, TrialRecord]:
        """Every trial by its number, with its runs."""
        with self._transaction() as db:
            rows = db.execute(sql.select(tables.trials).filter_by(experiment_id=self._experiment).order_by("number"))
            trials = {row.number: TrialRecord(row.number, row.params, row.refusal) for row in rows}
            for run in _runs(db, tables.trials.c.experiment_id == self._experiment):
                trials[run.trial].runs[run.purpose, run.seed] = run
        return trials

    def run(self, run_id: str) -> RunRecord:
        with self._transaction() as db:
            return _runs(db, tables.runs.c.id == run_id)[0]

    def full_record(self, run_id: str) -> dict[str, Any]:
        """All that is known of a run, in one piece."""
        run = self.run(run_id)
        with self._transaction() as db:
            settings = db.scalar(sql.select(tables.runs.c.settings).filter_by(id=run_id))
            jobs = db.execute(
                sql.select(tables.jobs, tables.launches.c.provenance)
                .filter_by(run_id=run_id)
                .join(tables.launches)
                .order_by(tables.jobs.c.id)
            ).all()
            log = db.execute(sql.select(tables.log).filter_by(run_id=run_id).order_by("id")).all()
        return {
            "format": tables.FORMAT,
            **{key: getattr(run, key) for key in ("id", "trial", "purpose", "seed")},
            **asdict(run.ending),
            "settings": settings,
            "provenance": jobs[-1].provenance,
            "jobs": [_pick(job, "until_step", "started", "ended", "status", "reason", "usage") for job in jobs],
            "evaluations": [{"score": each.score, **asdict(each)} for each in run.evaluations],
            "log": [_pick(point, "step", "gradient_updates", "seconds", "metrics") for point in log],
        }

    def close(self) -> None:
        self._engine.dispose()

    def _prepare(self, db: sql.Connection) -> None:
        known = sql.inspect(db).has_table(tables.formats.name)
        version = db.scalar(sql.select(tables.formats.c.version)) if known else None
        if version and version > tables.FORMAT:
            raise InputError(
                f"{self._path} has database format {version}, and this Steeple reads up to {tables.FORMAT}. "
                "Upgrade Steeple, or pass another folder to --out."
            )
        db.exec_driver_sql("PRAGMA journal_mode=WAL")  # Readers then never block us.
        db.exec_driver_sql("PRAGMA synchronous=NORMAL")
        tables.metadata.create_all(db)
        if version is None:
            _insert(db, tables.formats, version=tables.FORMAT)

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        try:
            with self._engine.begin() as db:
                yield db
        except DatabaseError as error:
            raise StorageError(self._path, error.orig) from None


def _insert(db: sql.Connection, table: sql.Table, /, **values: Any) -> Any:
    key = db.execute(table.insert(), values).inserted_primary_key
    assert key
    return key[0]


def _finished_steps(db: sql.Connection) -> int:
    return db.scalar(sql.select(sql.func.max(tables.jobs.c.until_step)).filter_by(status="finished")) or 0


def _pick(row: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names}


def _runs(db: sql.Connection, which: sql.ColumnElement[bool]) -> list[RunRecord]:
    def rows(table: sql.Table, *more: Any) -> sql.Result[Any]:
        joined = table.join(tables.runs).join(tables.trials)
        return db.execute(sql.select(table, *more).select_from(joined).where(which).order_by(table.c.id))

    evaluations = defaultdict(list)
    for row in rows(tables.evaluations):
        evaluations[row.run_id].append(Evaluation.from_dict(row._asdict()))
    jobs = rows(tables.jobs, tables.trials.c.number, tables.runs.c.purpose, tables.runs.c.seed)
    return [
        RunRecord(
            run_id,
            job.number,
            job.purpose,
            job.seed,
            Ending(job.status, job.reason, Usage(**job.usage), tuple(job.warnings), job.exact),
            tuple(evaluations[run_id]),
        )
        for run_id, job in {job.run_id: job for job in jobs}.items()
    ]


def _differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    return "; ".join(
        f"{key} has changed" if key.startswith("code ") else f"{key} was {old.get(key)}, and is now {new.get(key)}"
        for key in old | new
        if old.get(key) != new.get(key)
    )
