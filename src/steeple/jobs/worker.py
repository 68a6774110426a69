"""What a worker process does with a job."""

import io
import time
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from steeple.envs.recipe import Code
from steeple.errors import Diverged, InputError, SteepleError, StorageError
from steeple.policy.file import policy_bytes
from steeple.processes.resources import cpu_seconds, peak_memory, reset_peak_memory
from steeple.processes.serve import beating, emit
from steeple.spec.algorithms import read_settings
from steeple.store.records import Ending, Status, Usage
from steeple.training.backend import collecting_warnings, device_name
from steeple.training.evaluation import Trace
from steeple.training.loop import Run
from steeple.training.pace import bottleneck
from steeple.training.resumable import advance
from steeple.training.seeds import Stream
from steeple.version import __version__

_TRACE_FORMAT = 1


@dataclass(frozen=True)
class Job:
    """Advance a run to step `until`. Plain data, so that any process can do it."""

    run_id: str
    settings: dict[str, Any]
    code: Code
    seed: int
    until: int
    deliver: bool
    """Whether to score on test episodes and send the policy back. Search runs do neither."""
    checkpoints: Path
    """The run goes on from the latest in this folder."""
    keep: bool
    """Whether the last step needs a checkpoint, so that the run can be taken further."""


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    policy: bytes | None = None
    traces: bytes | None = None
    error: InputError | StorageError | None = None
    """What ended the job, if it was no fault of this one run."""


def perform(job: Job) -> Outcome:
    """Do a job. Evaluations, log points, warnings and heartbeats (`Usage`) are emitted on the way."""
    device = device_name()  # Imports JAX, before the first heartbeat starts the clock.
    settings = read_settings(job.settings, job.code)
    run = Run(settings, job.code, job.seed)
    meter, remarks = _Meter(run, device), run.remarks
    status: Status = "finished"
    policy = traces = None
    refusal: InputError | StorageError | None = None
    with beating(run.pulse, meter.report), collecting_warnings(remarks.warnings), run:
        try:
            for news in advance(run, job.until, job.checkpoints, keep=job.keep):
                emit(news)
            if job.deliver:
                policy, traces = _deliver(run)
            reason = f"Reached step {run.steps:,} of {settings.train.total_steps:,}."
        except Diverged as error:
            status = "diverged"
            reason = (
                f"The learner diverged by step {run.steps:,} of seed {job.seed}: {error}. Lower "
                "agent.learning_rate, or set env.normalize: true if observations or rewards are large."
            )
        except StorageError as error:
            status, reason, refusal = "interrupted", str(error), error
        except SteepleError as error:
            refusal = error if isinstance(error, InputError) else None
            phase = "exploring" if run.phase == "waiting" else run.phase
            status, reason = "failed", f"While {phase} in the run with seed {job.seed}: {error}"
        except Exception:
            status, reason = "failed", f"Steeple itself failed while {run.phase}:\n{traceback.format_exc()}"
    ending = Ending(status, reason, meter.final(), tuple(remarks.warnings), remarks.exact)
    return Outcome(ending, policy, traces, refusal)


def _deliver(run: Run) -> tuple[bytes, bytes]:
    settings, traces = run.settings, list[Trace]()
    emit(run.evaluate(Stream.TEST, settings.evaluate.episodes, traces))
    arrays: dict[str, Any] = {
        f"{name}_{i}": np.array(value) for i, trace in enumerate(traces) for name, value in vars(trace).items()
    }
    np.savez_compressed(file := io.BytesIO(), format=_TRACE_FORMAT, **arrays)
    about = {
        "env": settings.env.id,
        "algorithm": settings.agent.algorithm,
        "seed": run.seed,
        "steps": run.steps,
        "steeple": __version__,
    }
    return policy_bytes(replace(run.policy, about=about)), file.getvalue()


class _Meter:
    """Measures a run."""

    def __init__(self, run: Run, device: str) -> None:
        reset_peak_memory()
        self._device, self._told = device, 0
        self._run, self._started, self._cpu = run, time.perf_counter(), cpu_seconds()

    def usage(self) -> Usage:
        run, elapsed = self._run, time.perf_counter() - self._started
        return Usage(
            run.steps,
            run.gradient_updates,
            elapsed,
            cpu_seconds() - self._cpu,
            peak_memory(),
            dict(run.seconds),
            self._device,
        )

    def report(self) -> Usage:
        """Also passes on the run's new warnings, so that the user need not wait for its end to hear of a restart."""
        for warning in self._run.remarks.warnings[self._told :]:
            emit(warning)
            self._told += 1
        return self.usage()

    def final(self) -> Usage:
        run, metrics = self._run, self._run.runtime_metrics()
        return replace(self.usage(), runtime=metrics, bottleneck=bottleneck(run.settings, run.seconds, metrics))
