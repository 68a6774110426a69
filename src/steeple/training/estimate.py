"""Timing a few small updates, to say what a whole training will cost. Runs in a worker."""

import time
from dataclasses import dataclass

from steeple.envs.recipe import Code
from steeple.processes.resources import peak_memory
from steeple.spec.settings import Settings
from steeple.training.backend import quiet_numerics
from steeple.training.loop import Run
from steeple.training.memory import memory_needed, require_memory


@dataclass(frozen=True)
class Cost:
    startup_seconds: float
    exploring_per_step: float
    learning_per_step: float
    memory: int


def measure(settings: Settings, code: Code, env_seconds_per_step: float) -> Cost:
    """Run the real loop, on rollouts cut down to about a second each."""
    quiet_numerics()
    started, envs = time.perf_counter(), settings.train.envs
    length = max(1, min(settings.agent.n_steps, 4096 // envs, int(1 / (env_seconds_per_step * envs))))
    small = settings.model_copy(
        update={
            "agent": settings.agent.model_copy(update={"n_steps": length}),
            "train": settings.train.model_copy(update={"steps": 1000 * length * envs}),
            "evaluate": settings.evaluate.model_copy(update={"every": None}),
        }
    )
    with Run(small, code, settings.seed) as run:
        run.start()
        require_memory(settings, run.policy.network)
        list(run.advance(1))
        startup, warm = time.perf_counter() - started, run.steps
        run.seconds.clear()
        list(run.advance(3 * warm))
        exploring, learning = (run.seconds[phase] / (run.steps - warm) for phase in ("exploring", "learning"))
        return Cost(startup, exploring, learning, peak_memory() + memory_needed(settings, run.policy.network))
