"""Estimating an experiment's time, memory and disk space from short measurements of its environment and learner.

A *worker* is a process that trains one run at a time. *Exploring* is stepping the environment to collect experience,
which a run may leave to further processes, its *explorers*.
"""

import math
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from steeple.channel.shared_memory import free_shared_memory
from steeple.config.sections.settings import Settings
from steeple.envs.diagnostics.env_checker import EnvCheckReport
from steeple.processes.resources import usable_cores, usable_memory
from steeple.training.episodes.results import EPISODE_CAP
from steeple.training.episodes.scorers import num_scoring_envs
from steeple.training.metrics.cost_estimate import TrainingCost

_DEFAULT_CURVE_POINTS = 10
"""How often a run is validated if `evaluate.every` is not set."""
_PAUSED_RUNS_IN_A_RACE = 32
"""About how many runs the search method `race` keeps paused, in case it takes them further."""
_CHECKPOINTS_PER_PAUSED_RUN = 2
_CHECKPOINTS_PER_ACTIVE_RUN = 3
"""A run keeps two checkpoints, and has a third while it writes one."""
_GIB = 2**30


class Durations(NamedTuple):
    """The estimated wall-clock time of `steeple train` on one seed, and of `steeple tune`."""

    train_seconds: float
    tune_seconds: float


def estimate_durations(settings: Settings, env_report: EnvCheckReport, cost: TrainingCost) -> Durations:
    """Estimate how long one training takes, and a whole hyperparameter search with the retraining of its winner.

    `env_report` is from a short spell of random actions, and `cost` from a short spell of training.
    """
    workers = settings.runtime.worker_count
    training_seconds = _estimate_training_seconds(settings, env_report, cost)

    search_seconds = settings.search.budget_seconds
    if not search_seconds:
        search_seconds = training_seconds * math.ceil(int(settings.search.budget) / workers)
    # After the search, both the winner and the user's own values are trained again on each of these seeds.
    confirmation_seconds = training_seconds * math.ceil(2 * settings.search.confirm_seeds / workers)

    tune_seconds = cost.startup_seconds + search_seconds + confirmation_seconds
    limit = settings.search.time_seconds
    if limit:
        tune_seconds = limit if settings.search.is_time_the_budget else min(limit, tune_seconds)
    train_seconds = min(cost.startup_seconds + training_seconds, limit or math.inf)
    return Durations(train_seconds=train_seconds, tune_seconds=tune_seconds)


def warn_of_resource_limits(settings: Settings, cost: TrainingCost) -> Iterator[str]:
    """Yield a warning if the workers would not fit in this machine's memory, shared memory or disk."""
    workers = settings.runtime.worker_count

    memory = usable_memory()
    if settings.runtime.explorers and cost.memory > memory:
        yield "One run with its explorers would not fit in memory. Lower runtime.explorers."
    elif workers * cost.memory > memory:
        yield f"{workers} workers would not fit in memory. Set runtime.workers: {max(1, memory // cost.memory)}."

    shared_memory = free_shared_memory()
    if workers * cost.shared > shared_memory:
        most_workers = max(1, shared_memory // cost.shared)
        yield f"{workers} workers would not fit in shared memory. Set runtime.workers: {most_workers}."

    num_checkpoints = _CHECKPOINTS_PER_ACTIVE_RUN * workers + _CHECKPOINTS_PER_PAUSED_RUN * _max_paused_runs(settings)
    needed_disk = cost.replay * num_checkpoints
    free_disk = shutil.disk_usage(".").free
    if needed_disk > free_disk:
        yield (
            f"Checkpoints of the replay buffer may need {needed_disk / _GIB:,.1f} GiB in a search, and this disk has "
            f"{free_disk / _GIB:,.1f} GiB free. Lower agent.buffer_size, or pass a folder on another disk to --out."
        )


def _max_paused_runs(settings: Settings) -> int:
    """Return how many runs the search's method may have paused at once, with their checkpoints on disk."""
    if settings.search.method == "race":
        return _PAUSED_RUNS_IN_A_RACE
    if settings.search.method == "pbt":
        return settings.search.population_size
    return 0


def _estimate_training_seconds(settings: Settings, env_report: EnvCheckReport, cost: TrainingCost) -> float:
    """Estimate the time of one training with its evaluations, without the time to start a worker."""
    evaluate = settings.evaluate
    runtime = settings.runtime
    steps = settings.train.total_steps
    exploring_seconds = steps * cost.exploring_per_step
    learning_seconds = steps * cost.learning_per_step

    # A run is validated at most once after each rollout.
    steps_between_validations = evaluate.every or steps / _DEFAULT_CURVE_POINTS
    steps_per_rollout = settings.agent.rollout_length * settings.train.envs
    num_validations = steps / max(steps_between_validations, steps_per_rollout)
    if settings.env.uses_hooks:  # A function of the user's does each scoring, and has been timed as a whole.
        return exploring_seconds + learning_seconds + (num_validations + 1) * cost.hook_seconds

    step_seconds = cost.exploring_per_step
    if settings.steps_as_batch:  # A call for the few copies that are scored takes at least as long as one for one copy.
        step_seconds = max(step_seconds, env_report.seconds_per_step / num_scoring_envs(settings))
    episode_seconds = _estimate_episode_length(settings, env_report) * step_seconds / runtime.evaluator_count
    final_scoring_seconds = 2 * evaluate.episodes * episode_seconds  # The last validation, and the test.
    if not runtime.explorers:
        curve_seconds = num_validations * evaluate.curve_episodes * episode_seconds
        return exploring_seconds + learning_seconds + curve_seconds + final_scoring_seconds

    # With explorers, another process scores the curve while training goes on.
    parallel_explorers = runtime.explorers if runtime.cluster else min(runtime.explorers, usable_cores())
    exploring_seconds /= parallel_explorers
    if runtime.schedule == "sync":
        return exploring_seconds + learning_seconds + final_scoring_seconds
    return max(exploring_seconds, learning_seconds) + final_scoring_seconds


def _estimate_episode_length(settings: Settings, env_report: EnvCheckReport) -> float:
    """Estimate the length of a trained agent's episodes as midway between a random agent's and the time limit."""
    time_limit = settings.evaluate.max_episode_steps or env_report.time_limit
    num_episodes = len(env_report.returns)
    random_length = env_report.steps / num_episodes if num_episodes else (time_limit or EPISODE_CAP)
    longest = time_limit or random_length
    return (random_length + longest) / 2
