"""Timing a few small updates, to say what a whole training will cost. Runs in a worker."""

import time
from dataclasses import dataclass
from typing import Any

from steeple.envs.batch import EnvBatch
from steeple.envs.recipe import Code
from steeple.processes.resources import peak_memory
from steeple.spec.algorithms import read_settings
from steeple.training import checkpoint
from steeple.training.assembly import checked_policy, memory_needed, replay_bytes
from steeple.training.backend import quiet_numerics
from steeple.training.loop import Run
from steeple.training.runtime.cargo import channel_sizes, shared_bytes

_SECONDS = 0.3


@dataclass(frozen=True)
class Cost:
    startup_seconds: float
    exploring_per_step: float
    learning_per_step: float
    memory: int
    replay: int
    """The bytes of that memory that a full replay buffer takes."""
    shared: int
    """Bytes of shared memory, for explorers."""


def measure(plain: dict[str, Any], code: Code, env_seconds_per_step: float) -> Cost:
    """Run the real loop, on rollouts cut down to about a second each and with no wait for a replay to fill."""
    quiet_numerics()
    started, settings = time.perf_counter(), read_settings(plain, code)
    with EnvBatch(settings.recipe(code), 1, 0, settings.policy.cnn) as one:
        network = checked_policy(settings, code, one).network
    shared = shared_bytes(settings, channel_sizes(settings, network)) if settings.runtime.explorers else 0
    agent, envs = settings.agent, settings.train.envs
    most = 256 if network.inputs.images else 4096
    length = max(1, min(agent.rollout_length, most // envs, int(1 / (env_seconds_per_step * envs))))
    agent = agent.model_copy(
        update={"learning_starts": 0, "buffer_size": most} if agent.off_policy else {"n_steps": length}
    )
    small = settings.model_copy(
        update={
            "agent": agent,
            "train": settings.train.model_copy(update={"steps": 10**9 * agent.rollout_length * envs}),
            "runtime": settings.runtime.model_copy(update={"explorers": 0}),
            "evaluate": settings.evaluate.model_copy(update={"every": None}),
        }
    )
    with Run(small, code, settings.seed) as run:
        run.start()
        for _ in range(1 + agent.off_policy):  # A replay has no whole step until the second.
            run.iterate()
        checkpoint.rehearse(run.state())
        startup, warm = time.perf_counter() - started, run.steps
        run.seconds.clear()
        while sum(run.seconds.values()) < _SECONDS:
            run.iterate()
        exploring, learning = (run.seconds[phase] / (run.steps - warm) for phase in ("exploring", "learning"))
        return Cost(
            startup,
            exploring,
            learning,
            peak_memory() + memory_needed(settings, network),
            replay_bytes(settings, network),
            shared,
        )
