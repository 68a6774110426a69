"""The output folder: what goes where, written so that a reader never sees half a file."""

import json
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from steeple.errors import InputError
from steeple.files import write
from steeple.spec.experiment import Experiment
from steeple.store.provenance import digest
from steeple.training.checkpoint import steps_in


class Folder:
    """One experiment's folder, which one command at a time may hold."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.database = self.path / "steeple.db"
        self.best = self.path / "best.yaml"
        self.report = self.path / "report.html"
        self.result = self.path / "result.json"
        self.source = self.path / "source"
        self._winner = self.path / "policy.safetensors"
        self._lock = FileLock(self.path / ".lock", timeout=0)

    def run(self, run_id: str) -> Path:
        return self.path / "runs" / run_id

    def checkpoints(self, run_id: str) -> Path:
        return self.run(run_id) / "checkpoints"

    def furthest_checkpoint(self) -> int:
        return max((step for run in self.run("").glob("*") for step in steps_in(self.checkpoints(run.name))), default=0)

    def policy(self, run_id: str | None = None) -> Path:
        """A run's policy, or the one that `tune` hands over."""
        return self.run(run_id) / self._winner.name if run_id else self._winner

    def acquire(self) -> None:
        ours = (self.best, self.report, self.result, self.source, self._winner)
        try:
            if not self.database.exists() and (taken := [path.name for path in ours if path.exists()]):
                raise InputError(
                    f"{self.path} already has {', '.join(taken)}, which would be overwritten. "
                    "Pass a new or empty folder to --out."
                )
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"Another Steeple command is working in {self.path}. Wait for it, or pass another folder to --out."
            ) from None
        except OSError as error:
            raise InputError(
                f"{self.path} cannot be the output folder ({error.strerror}). Pass another to --out."
            ) from None

    def release(self) -> None:
        self._lock.release()

    def keep_source(self, experiment: Experiment) -> None:
        """Copy the experiment file and the user's code."""
        for name, content in experiment.files.items():
            write(self.source / name, content)
        if experiment.text is not None:
            write(self.source / f"{experiment.name}.yaml", experiment.text)


def default_folder(name: str, identity: dict[str, Any]) -> Path:
    """The same experiment gets the same folder, and so continues; a changed one gets a new folder."""
    return Path(
        "runs",
        f"{name}-{identity['the command']}-{digest(json.dumps(identity, sort_keys=True).encode())[:8]}",
    )
