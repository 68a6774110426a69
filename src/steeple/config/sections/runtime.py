"""The `runtime:` section, which says how training uses the machine's cores, a GPU or a Ray cluster.

An *explorer* is a process that steps environments for a training, and the *learner* is the one that updates weights.
"""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PlainValidator

from steeple.common.fields import CaseInsensitive, Count, Integer, Real, Section, as_integer
from steeple.errors import InputError
from steeple.processes.resources import usable_cores

MAX_EXPLORERS = 256
_MAX_PORT = 65_535
_HOST_AND_PORT = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>[0-9]{1,5})")
_Workers = int | Literal["auto"]


def _parse_workers(value: Any) -> _Workers:
    is_word = isinstance(value, str) and not value[:1].isdigit()
    if is_word and value.lower() == "auto":
        return "auto"
    if not is_word and as_integer(value) >= 1:
        return as_integer(value)
    raise InputError(f"cannot be {value!r}.", kind="invalid_worker_count", advice="Write auto, or a number from 1 up.")


def _check_cluster_address(value: str) -> str:
    match = _HOST_AND_PORT.fullmatch(value)
    if not match or int(match["port"]) > _MAX_PORT:
        raise InputError(
            f"cannot be {value!r}.",
            kind="invalid_cluster_address",
            advice="Write the host:port that `ray start --head` printed, as in 10.0.0.5:6379.",
        )
    return value


class RuntimeSettings(Section):
    """How the machine is used."""

    workers: Annotated[_Workers, PlainValidator(_parse_workers, json_schema_input_type=_Workers)] = "auto"
    """How many trainings run at once. `auto` is the usable cores divided by `threads` plus `explorers`, or a
    cluster's CPUs."""
    threads: Count = 1
    """How many threads each training uses."""
    device: Annotated[Literal["auto", "cpu", "gpu"], CaseInsensitive] = "auto"
    """Where updates are computed. `auto` takes a GPU if JAX has one."""
    explorers: Annotated[Integer, Field(ge=0, le=MAX_EXPLORERS)] = 0
    """How many processes step the environments, sharing `train.envs` between them. 0 steps the environments inside the
    learner's process."""
    evaluators: Annotated[Count, Field(le=MAX_EXPLORERS)] = 1
    """With explorers, how many processes share the episodes that a policy is scored on."""
    schedule: Annotated[Literal["sync", "pipelined", "async"], CaseInsensitive] = "sync"
    """Explorers wait for new weights (`sync`), stay one update behind (`pipelined`), or run freely (`async`)."""
    max_lag: Annotated[Count, Field(le=10_000)] = 4
    """With `async`, the most updates that may lie between acting and learning from it."""
    replay: Annotated[Literal["learner", "sharded"], CaseInsensitive] = "learner"
    """Where the replay buffer is. `learner` keeps it whole in the process that updates the weights, and `sharded`
    leaves each step with the explorer that took it."""
    step_timeout: Annotated[Real, Field(ge=1, le=1e6)] = 60.0
    """Seconds for an explorer to step all its environments once, before it counts as stuck."""
    max_restarts: Annotated[Integer, Field(ge=0)] = 10
    """How often each explorer is started again before the run fails."""
    cluster: Annotated[str, AfterValidator(_check_cluster_address)] | None = None
    """The `host:port` of a running Ray cluster, to place the explorers on or, without any, the trainings."""

    @property
    def trains_on_cluster(self) -> bool:
        """Whether whole trainings are placed on the cluster, and not only their explorers."""
        return bool(self.cluster) and not self.explorers

    @property
    def evaluator_count(self) -> int:
        """How many processes play a training's scored episodes side by side. Without explorers, the learner does."""
        return self.evaluators if self.explorers else 1

    @property
    def worker_count(self) -> int:
        """How many trainings run at once on this machine, with `auto` worked out."""
        if self.workers != "auto":
            return self.workers
        if self.explorers and self.cluster:
            return 1
        cores_per_training = self.threads + self.explorers
        return max(1, usable_cores() // cores_per_training)
