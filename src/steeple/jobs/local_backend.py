"""Starting the worker processes that train runs on this machine, and sending them their jobs.

A *job* is a stretch of one training run, up to a given step.
"""

import queue

from steeple.config.sections.settings import Settings
from steeple.envs.simulators.registries import GYMNAX_IMPORTS, GYMNAX_PREFIX
from steeple.jobs.file_tracking import run_job_tracking_files
from steeple.jobs.job import Job
from steeple.processes.child import ChildEvent, ChildHandle, ChildProcess
from steeple.processes.jax_variables import learner_env_vars

_NATIVE_IMPORTS = ("steeple.agents.learning.on_policy", "steeple.agents.learning.off_policy")
_SB3_IMPORTS = ("steeple.training.sb3.run", "torch._dynamo")
"""PyTorch would import `torch._dynamo` on making its first optimiser, which takes over a second."""


def start_local_worker(settings: Settings, inbox: "queue.Queue[ChildEvent] | None" = None) -> ChildProcess:
    """Start a process that can train with these settings, with JAX or PyTorch already imported if possible."""
    variables = learner_env_vars(settings.runtime.threads, settings.runtime.device)
    return ChildProcess(variables, inbox, imports=_preloaded_modules(settings))


def _preloaded_modules(settings: Settings) -> tuple[str, ...]:
    if settings.sb3:
        return (run_job_tracking_files.__module__, *_SB3_IMPORTS)
    if settings.env.id.startswith(GYMNAX_PREFIX):
        return GYMNAX_IMPORTS
    return (run_job_tracking_files.__module__, *_NATIVE_IMPORTS)


class LocalBackend:
    """A `WorkerBackend` whose workers are child processes. They read and write checkpoints in the folder directly."""

    starts_at_once = True

    def __init__(self, settings: Settings) -> None:
        self.size = settings.runtime.worker_count
        self._settings = settings

    def start_worker(self, inbox: "queue.Queue[ChildEvent]") -> ChildHandle:
        """Start a worker whose events go to `inbox`."""
        return start_local_worker(self._settings, inbox)

    def send_job(self, worker: ChildHandle, job: Job) -> None:
        """Have an idle worker do a job."""
        worker.submit(run_job_tracking_files, job)

    def close(self) -> None:
        """Do nothing, since this backend holds nothing but its workers."""
