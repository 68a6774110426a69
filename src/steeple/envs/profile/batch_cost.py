"""Measuring how the cost of a batched simulator grows with its copies, by timing one copy and then a small batch."""

import statistics
import time
from typing import NamedTuple

import numpy as np

from steeple.envs.config import EnvConfig
from steeple.envs.simulators.simulator_batch import WAVE_SIZE, SimulatorBatch

_MAX_COPIES = 32
_BUILD_SECONDS = 2.0
"""The small batch has only as many copies as could be built one by one in this time."""
_WARM_UP_STEPS = 2
_TIMED_STEPS = 40
_TIMED_SECONDS = 0.3


class BatchCost(NamedTuple):
    """The seconds that a batched simulator takes."""

    call_seconds: float
    """For a step of the batch, however few copies it has."""
    step_seconds: float
    """What each copy adds to that."""
    build_seconds: float
    """What each copy adds to building the simulator."""
    wave_size: int
    """How many copies it is scored on, if that is fixed. Otherwise 0."""


def measure_batch_cost(config: EnvConfig) -> BatchCost:
    """Return the line through the costs of two sizes of batch. Any fault of the simulator is raised."""
    build_one, step_one, seeds_each_copy = _time_batch(config, 1)
    num_envs = max(2, min(int(_BUILD_SECONDS / build_one), _MAX_COPIES))
    build_many, step_many, _ = _time_batch(config, num_envs)

    step_seconds = min(max(0.0, (step_many - step_one) / (num_envs - 1)), step_many / num_envs)
    return BatchCost(
        call_seconds=step_many - num_envs * step_seconds,
        step_seconds=step_seconds,
        build_seconds=max(0.0, (build_many - build_one) / (num_envs - 1)),
        wave_size=0 if seeds_each_copy else WAVE_SIZE,
    )


def _time_batch(config: EnvConfig, num_envs: int) -> tuple[float, float, bool]:
    """Return the seconds to build and reset a batch, those of a typical step, and whether each copy takes a seed."""
    started_at = time.perf_counter()
    with SimulatorBatch(config, num_envs) as batch:
        batch.reset(range(num_envs), range(num_envs))
        build_seconds = time.perf_counter() - started_at

        for _ in range(_WARM_UP_STEPS):
            _time_step(batch)
        timings: list[float] = []
        while len(timings) < _TIMED_STEPS and sum(timings) < _TIMED_SECONDS:
            timings.append(_time_step(batch))
    return build_seconds, statistics.median(timings), batch.simulator.seeds_each_copy


def _time_step(batch: SimulatorBatch) -> float:
    actions = batch.some_legal_actions()
    started_at = time.perf_counter()
    step = batch.step(actions)
    if step.has_endings():
        batch.reset(np.flatnonzero(step.terminated | step.truncated).tolist(), None)
    return time.perf_counter() - started_at
