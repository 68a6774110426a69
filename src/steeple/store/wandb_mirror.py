"""Copying runs to Weights & Biases (W&B): one of its runs for each of Steeple's, in one group for the experiment.

Starting one of its runs takes about a second, and may wait for a network. So a thread does all the work, and a failure
there is a warning that never stops a training.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import wandb

from steeple.credentials.redaction import redact
from steeple.store.provenance import sha256_hex
from steeple.store.records import RunRecord
from steeple.training.episodes.results import Evaluation
from steeple.training.metrics.log import LogPoint

_STEP = "global_step"
_MAX_OPEN_RUNS = 64
"""A paused run stays open, since it may go on. Beyond this many, the one that has waited longest is closed."""


class WandbMirror:
    """Sends one command's runs to `project`, which may be written `entity/project`. `folder` has the results."""

    def __init__(self, project: str, folder: Path, warn: Callable[[str], None]) -> None:
        entity, _, name = project.rpartition("/")
        path = folder.resolve()
        group = f"{path.name[:100]}-{sha256_hex(bytes(path))[:8]}"  # Many folders have the same name.
        self._options: dict[str, Any] = {"entity": entity or None, "project": name, "group": group, "dir": str(folder)}
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="wandb")
        self._runs: dict[str, Any] = {}
        """The open ones by Steeple's id, with the latest to start a job last."""
        self._error: str | None = None
        self._warn = warn
        self._has_warned = False

    def start_job(self, run: RunRecord, settings: Mapping[str, Any], params: Mapping[str, Any]) -> None:
        """Open a run, unless it is open. `params` are the searched values of its trial."""
        config = {**settings, "seed": run.seed, "trial": run.trial, "searched": dict(params)}
        self._submit(self._open, run, config)

    def add(self, run_id: str, event: LogPoint | Evaluation) -> None:
        """Log an evaluation's figures under `validation/` or `test/`, or training's metrics under `train/`."""
        prefix = event.stream if isinstance(event, Evaluation) else "train"
        values = {f"{prefix}/{name}": value for name, value in event.metrics.items()}
        self._submit(lambda: self._runs[run_id].log({_STEP: event.step, **values}))

    def end_job(self, run: RunRecord) -> None:
        """Note how a run's job has ended, and close the run unless it is only paused."""
        self._submit(self._end, run)

    def close(self) -> None:
        """Send what is left, and close every run."""
        self._submit(self._close_all)
        self._thread.shutdown()
        self._report_error()

    def _report_error(self) -> None:
        if self._error and not self._has_warned:
            self._has_warned = True
            self._warn(
                f"Weights & Biases gets no more of this command's runs ({self._error}). The folder has all of them. "
                "Run `wandb login`, or set WANDB_MODE=offline."
            )

    def _submit(self, work: Callable[..., object], *args: object) -> None:
        def attempt() -> None:
            try:
                if not self._error or work == self._close_all:
                    work(*args)
            except Exception as error:
                self._error = self._error or redact(f"{type(error).__name__}: {error}")

        self._report_error()
        self._thread.submit(attempt)

    def _open(self, run: RunRecord, config: dict[str, Any]) -> None:
        if run.id in self._runs:
            self._runs[run.id] = self._runs.pop(run.id)
            self._runs[run.id].config.update(config, allow_val_change=True)
            return
        if len(self._runs) >= _MAX_OPEN_RUNS:
            paused = next((name for name, other in self._runs.items() if other.summary.get("status") == "paused"), None)
            if paused:
                self._runs.pop(paused).finish()

        # The command line and the console may hold credentials, and this process's load is not the training's.
        settings = wandb.Settings(
            silent=True, console="off", x_disable_meta=True, x_disable_stats=True, disable_git=True
        )
        is_offline = wandb.setup().settings.mode in ("offline", "dryrun", "disabled")
        opened = wandb.init(
            id=run.id,
            name=run.id.rpartition("-")[0],
            job_type=run.purpose,
            config=config,
            reinit="create_new",
            resume=None if is_offline else "allow",
            allow_val_change=True,
            settings=settings,
            **self._options,
        )
        opened.define_metric("*", step_metric=_STEP)
        self._runs[run.id] = opened

    def _end(self, run: RunRecord) -> None:
        self._runs[run.id].summary["status"] = run.status
        if run.status != "paused":
            self._runs.pop(run.id).finish(exit_code=int(run.failed))

    def _close_all(self) -> None:
        while self._runs:
            _, opened = self._runs.popitem()
            opened.finish()
