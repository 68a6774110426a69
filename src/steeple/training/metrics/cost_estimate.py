"""Predicts the time and memory of a whole training run by timing a few small updates of the real loop.

This runs in a worker process. *Exploring* is collecting rollouts, and *explorers* are the processes that a run may have
for that beside the learner.
"""

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import psutil

from steeple.config.parse.algorithms import settings_from_dict
from steeple.config.sections.settings import Settings
from steeple.envs.config import EnvConfig, UserCode
from steeple.policy.network import Network
from steeple.processes.child import ChildProcess
from steeple.processes.heartbeat import STARTUP_SECONDS
from steeple.processes.resources import peak_memory, thread_limit_variables, usable_cores
from steeple.spaces.images import BY_CNN
from steeple.training.checkpoint import require_savable
from steeple.training.collection.environments import build_env_batch
from steeple.training.distributed.serialization import channel_sizes
from steeple.training.initialization.memory import replay_buffer_bytes, run_memory_bytes
from steeple.training.initialization.policy import build_checked_template
from steeple.training.loop import NativeRun
from steeple.training.run_warnings import ignore_handled_warnings
from steeple.training.seeds import SeedStream

_TIMED_SECONDS = 0.3
_TIMED_SB3_SECONDS = 0.9
_MAX_TIMED_STEPS = 4096
"""The most steps in a rollout that is timed, if its observations are vectors."""
_MAX_TIMED_SB3_STEPS = 512
_MIN_TIMED_IMAGE_STEPS = 64
_MAX_TIMED_IMAGE_STEPS = 256
_MAX_TIMED_PIXELS = _MAX_TIMED_IMAGE_STEPS * 84 * 84 * 4
"""The most pixels in a rollout that is timed, so that large images take no longer than Atari's."""


@dataclass(frozen=True)
class TrainingCost:
    """What one run costs. Times are in seconds, and sizes in bytes."""

    startup_seconds: float
    exploring_per_step: float
    """The time to act and to step an environment, for one environment step."""
    learning_per_step: float
    """The time of the updates, for one environment step."""
    memory: int
    replay: int
    """The part of `memory` that a full replay buffer takes."""
    shared: int
    """The part of `memory` that is shared with explorers."""
    hook_seconds: float = 0.0
    """The time of one evaluation, if an environment written for the tool AgentForge scores policies itself."""


class _ProcessCost(NamedTuple):
    """What a run's processes for stepping environments and for scoring policies add on the learner's machine."""

    private_bytes: int = 0
    shared_bytes: int = 0
    startup_seconds: float = 0.0


def measure_training_cost(settings_dict: dict[str, Any], code: UserCode, env_seconds_per_step: float) -> TrainingCost:
    """Run the real loop for a moment, on rollouts of about a second at most, and return what a whole run would cost.

    This also raises whatever a run would raise in its first updates, such as for a state that cannot be saved.
    """
    ignore_handled_warnings()
    started = time.perf_counter()
    settings = settings_from_dict(settings_dict, code)
    if settings.sb3:
        return _measure_sb3_run(settings, code, env_seconds_per_step, started)

    with build_env_batch(settings.env_config(code), 1, 0, images=settings.policy.image_reading) as envs:
        network = build_checked_template(settings, code, envs).network
    processes = _measure_other_processes(settings, code, network)

    with NativeRun(_shrink_for_timing(settings, network, env_seconds_per_step), code, settings.seed) as run:
        run.start()
        run.iterate()
        if settings.agent.off_policy:  # A replay buffer has no whole transition until the second rollout.
            run.iterate()
        require_savable(run.state())
        if settings.evaluate.objective_function:
            run.evaluate(SeedStream.VALIDATION, 1)
        startup_seconds = time.perf_counter() - started

        warm_steps = run.steps
        run.phase_seconds.clear()
        while sum(run.phase_seconds.values()) < _TIMED_SECONDS:
            run.iterate()
        timed_steps = run.steps - warm_steps

        learner_bytes = peak_memory() + run_memory_bytes(settings, network)
        return TrainingCost(
            startup_seconds=startup_seconds + processes.startup_seconds,
            exploring_per_step=run.phase_seconds["exploring"] / timed_steps,
            learning_per_step=run.phase_seconds["learning"] / timed_steps,
            memory=learner_bytes + processes.private_bytes + processes.shared_bytes,
            replay=replay_buffer_bytes(settings, network),
            shared=processes.shared_bytes,
        )


def _shrink_for_timing(settings: Settings, network: Network, env_seconds_per_step: float) -> Settings:
    """Return settings for an endless run in one process, with short rollouts and no steps before learning starts."""
    layout = network.inputs
    pixels_per_step = sum(image.size for image in layout.images) * layout.num_frames
    max_steps = _MAX_TIMED_STEPS
    if pixels_per_step:
        max_steps = min(max(_MAX_TIMED_PIXELS // pixels_per_step, _MIN_TIMED_IMAGE_STEPS), _MAX_TIMED_IMAGE_STEPS)

    num_envs = settings.train.envs
    if settings.agent.off_policy:
        agent = settings.agent.model_copy(update={"learning_starts": 0, "buffer_size": max_steps})
    else:
        length_of_one_second = int(1 / (env_seconds_per_step * num_envs))
        length = max(1, min(settings.agent.rollout_length, max_steps // num_envs, length_of_one_second))
        agent = settings.agent.model_copy(update={"n_steps": length})

    return settings.model_copy(
        update={
            "agent": agent,
            "train": settings.train.model_copy(update={"steps": 10**9 * agent.rollout_length * num_envs}),
            "runtime": settings.runtime.model_copy(update={"explorers": 0}),
            "evaluate": settings.evaluate.model_copy(update={"every": None}),
        }
    )


def _measure_other_processes(settings: Settings, code: UserCode, network: Network) -> _ProcessCost:
    """Start one process with one environment, and scale its cost to all of the run's processes on this machine."""
    runtime = settings.runtime
    if not runtime.explorers:
        return _ProcessCost()
    shared_bytes = channel_sizes(settings, network, acting_params={}).shared_memory_bytes(runtime.explorers)

    started = time.perf_counter()
    with ChildProcess(thread_limit_variables(1), nested=True) as child:
        private_bytes = child.call(_private_bytes_with_one_env, settings.env_config(code), timeout=STARTUP_SECONDS)
        seconds = time.perf_counter() - started

    # The evaluators are always on this machine.
    num_processes = runtime.evaluators + (0 if runtime.cluster else runtime.explorers)
    num_waves = math.ceil(num_processes / usable_cores())
    return _ProcessCost(num_processes * private_bytes, shared_bytes, num_waves * seconds)


def _private_bytes_with_one_env(env_config: EnvConfig) -> int:
    """Return the memory that this process shares with no other, once it has built one environment."""
    with build_env_batch(env_config, 1, 0, images=BY_CNN):
        return int(psutil.Process().memory_full_info().uss)


def _measure_sb3_run(settings: Settings, code: UserCode, env_seconds_per_step: float, started: float) -> TrainingCost:
    """Measure a run of Stable-Baselines3. Its start-up counts from `started`, a reading of `time.perf_counter`."""
    from steeple.training.sb3.run import SB3Run  # This imports PyTorch.

    if settings.agent.off_policy:
        agent_changes = {"learning_starts": 0}
    else:
        max_steps = min(_MAX_TIMED_SB3_STEPS, int(1 / env_seconds_per_step))
        agent_changes = {"n_steps": min(settings.agent.n_steps, max(2, max_steps // settings.train.envs))}
    endless_settings = settings.model_copy(
        update={
            "agent": settings.agent.model_copy(update=agent_changes),
            "train": settings.train.model_copy(update={"steps": 10**12}),
            "evaluate": settings.evaluate.model_copy(update={"every": None}),
        }
    )

    with SB3Run(endless_settings, code, settings.seed) as run:
        run.start()
        startup_seconds = time.perf_counter() - started
        seconds = run.phase_seconds
        run.train(lambda _: seconds["exploring"] + seconds["learning"] < _TIMED_SB3_SECONDS)
        require_savable(run.state())
        if settings.env.uses_hooks or settings.evaluate.objective_function:
            run.evaluate(SeedStream.VALIDATION, 1)

        replay_bytes = run.replay_bytes(settings.train.total_steps)
        return TrainingCost(
            startup_seconds=startup_seconds,
            exploring_per_step=seconds["exploring"] / run.steps,
            learning_per_step=seconds["learning"] / run.steps,
            memory=peak_memory() + replay_bytes,
            replay=replay_bytes,
            shared=0,
            hook_seconds=seconds["evaluating"],
        )
