"""The database's tables. A change to them needs a new `FORMAT` and a migration."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    UniqueConstraint,
)

FORMAT = 1
metadata = MetaData()


def _id() -> Column[int]:
    return Column("id", Integer, primary_key=True)


def _link(name: str, table: str) -> Column[Any]:
    return Column(name, ForeignKey(f"{table}.id"), nullable=False, index=True)


formats = Table("steeple_format", metadata, Column("version", Integer, primary_key=True, autoincrement=False))

experiments = Table(
    "steeple_experiments",
    metadata,
    _id(),
    Column("name", Text, nullable=False),
    # Everything that must stay the same for the experiment to be continued.
    Column("identity", JSON, nullable=False),
)

# One row each time that a command works on an experiment.
launches = Table(
    "steeple_launches",
    metadata,
    _id(),
    _link("experiment_id", "steeple_experiments"),
    Column("provenance", JSON, nullable=False),
)

trials = Table(
    "steeple_trials",
    metadata,
    _id(),
    _link("experiment_id", "steeple_experiments"),
    Column("number", Integer, nullable=False),
    Column("params", JSON, nullable=False),
    Column("refusal", Text),
    UniqueConstraint("experiment_id", "number"),
)

runs = Table(
    "steeple_runs",
    metadata,
    Column("id", String(64), primary_key=True),
    _link("trial_id", "steeple_trials"),
    Column("purpose", String(16), nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("settings", JSON, nullable=False),
    UniqueConstraint("trial_id", "purpose", "seed"),
)

# A run's status is that of its last job.
jobs = Table(
    "steeple_jobs",
    metadata,
    _id(),
    _link("run_id", "steeple_runs"),
    _link("launch_id", "steeple_launches"),
    Column("until_step", BigInteger, nullable=False),
    Column("started", String(32), nullable=False),
    Column("ended", String(32)),
    Column("status", String(16), nullable=False),
    Column("reason", Text, nullable=False),
    Column("usage", JSON, nullable=False),
    Column("warnings", JSON, nullable=False),
    Column("exact", Boolean, nullable=False),
)

evaluations = Table(
    "steeple_evaluations",
    metadata,
    _id(),
    _link("run_id", "steeple_runs"),
    Column("stream", String(16), nullable=False),
    Column("step", BigInteger, nullable=False),
    Column("actions", String(16), nullable=False),
    Column("score", Double, nullable=False),
    Column("episodes", JSON, nullable=False),
)

log = Table(
    "steeple_log",
    metadata,
    _id(),
    _link("run_id", "steeple_runs"),
    Column("step", BigInteger, nullable=False),
    Column("gradient_updates", BigInteger, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("metrics", JSON, nullable=False),
)
