"""Workers on a Ray cluster. No file system is shared, so the user's files and each run's checkpoints are sent.

A *worker* is a process that does one *job* at a time: a stretch of a training run, up to a given step.
"""

import queue
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from steeple.config.sections.runtime import RuntimeSettings
from steeple.envs.config import UserCode
from steeple.envs.user_code.shipping import copy_user_files, use_shipped_files
from steeple.jobs.job import CheckpointFile, Job, JobResult
from steeple.jobs.worker import run_job
from steeple.processes.child import ChildEvent, ChildHandle
from steeple.processes.child_main import send_to_parent
from steeple.processes.jax_variables import learner_env_vars
from steeple.training.checkpoint import list_checkpoints, store_checkpoint_bytes

_shipped_code: UserCode | None = None
"""In a worker on the cluster: where its machine has the user's files, once its first job has found them."""


class RayBackend:
    """A `WorkerBackend` whose workers Ray places on the cluster that `runtime.cluster` names."""

    starts_at_once = False

    def __init__(self, runtime: RuntimeSettings, code: UserCode) -> None:
        from steeple.processes.cluster import RayConnection  # It needs an extra.

        assert runtime.cluster
        self._runtime = runtime
        self._uses_gpu = runtime.device == "gpu"  # Under `auto`, no GPU is reserved.
        with tempfile.TemporaryDirectory(prefix="steeple-") as files:
            self._search_path = copy_user_files(code, Path(files))
            Path(files, "scratch").touch()  # So that each machine has a working directory, which Ray clears away.
            self._cluster = RayConnection(runtime.cluster, Path(files))

    @property
    def size(self) -> int:
        """`runtime.workers`, or else as many workers as the cluster has room for at present."""
        if isinstance(self._runtime.workers, int):
            return self._runtime.workers
        if self._uses_gpu:
            return max(1, int(self._cluster.count_resource("GPU")))
        return max(1, int(self._cluster.count_resource("CPU") // self._runtime.threads))

    def start_worker(self, inbox: "queue.Queue[ChildEvent]") -> ChildHandle:
        """Ask Ray for a worker whose events go to `inbox`."""
        from steeple.processes.remote_child import RemoteChildProcess

        threads = self._runtime.threads
        make_variables = partial(learner_env_vars, threads, "gpu" if self._uses_gpu else "cpu")
        return RemoteChildProcess(make_variables, inbox, cpus=threads, gpus=1 if self._uses_gpu else 0)

    def send_job(self, worker: ChildHandle, job: Job) -> None:
        """Have an idle worker do a job, and send it the run's latest checkpoint."""
        latest_checkpoint = [CheckpointFile.read(path) for path in list_checkpoints(job.checkpoint_dir)[:1]]
        worker.submit(_run_job_remotely, job, self._search_path, latest_checkpoint, time.monotonic())

    def close(self) -> None:
        """Disconnect from the cluster."""
        self._cluster.close()


def _run_job_remotely(
    job: Job, search_path: list[Path], checkpoints: list[CheckpointFile], sent_at: float
) -> JobResult:
    """Do a job on the other machine, in a temporary folder, and send each new checkpoint back.

    `sent_at` is the time by the sender's clock, which this machine does not share.
    """
    global _shipped_code
    if job.pause_at is not None:
        job = replace(job, pause_at=job.pause_at - sent_at + time.monotonic())
    if _shipped_code is None:
        _shipped_code = use_shipped_files(job.code, search_path)

    with tempfile.TemporaryDirectory(dir=_shipped_code.shipped_root) as folder:
        checkpoint_dir = Path(folder)
        while checkpoints:  # Emptying the list frees the memory, which may be a whole replay buffer.
            store_checkpoint_bytes(checkpoint_dir, *checkpoints.pop())
        local_job = replace(job, code=_shipped_code, checkpoint_dir=checkpoint_dir)
        return run_job(local_job, on_checkpoint=lambda path: send_to_parent(CheckpointFile.read(path)))
