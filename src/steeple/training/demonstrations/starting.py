"""Making a run's first policy a clone of `train.demonstrations`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from steeple.agents import Rollout
from steeple.agents.base_settings import OnPolicy
from steeple.config.sections.scenarios import NOMINAL
from steeple.config.sections.settings import Settings
from steeple.envs.batch import EnvBatch
from steeple.envs.config import UserCode
from steeple.envs.env_list import EnvList
from steeple.envs.seeding import temporary_global_seed
from steeple.errors import InputError, SteepleError
from steeple.policy.policy import Policy
from steeple.training.demonstrations.minari_dataset import read_minari_dataset
from steeple.training.demonstrations.playing import find_wrapper_names, record_demonstrations
from steeple.training.demonstrations.steps import Demonstrations
from steeple.training.normalization import RunningMoments, normalizer_of
from steeple.training.seeds import RandomPurpose, seeded_generator

_STEPS_BEHIND_STATISTICS = 200_000
"""The demonstrations' statistics count as this many steps, or the first rollouts would shift the clone's input."""
_MAX_CHECKED_STEPS = 2_000
_GOOD_FIT = 0.8


def gather_demonstrations(
    settings: Settings, code: UserCode, seed: int, watch: Callable[[EnvBatch], None]
) -> tuple[Demonstrations, list[str]]:
    """Read or record the demonstrations, and return them with any warnings. Call it while no environment is open.

    `watch` is given the batch that is played, whose steps are a sign of progress.
    """
    try:
        with temporary_global_seed(seed):
            return _gather(settings.in_scenario(NOMINAL), code, seed, watch)
    except InputError as error:
        if settings.train.demonstrations not in settings.evaluate.references.values():
            raise
        # Auto has tried one of the references, which must not end its other trials.
        cause = f"Your reference {settings.train.demonstrations} cannot be imitated. {error.cause}"
        raise SteepleError(cause, kind=error.kind, advice="To rule that out, set train.demonstrations: null.") from None


def clone_demonstrations(
    settings: Settings, policy: Policy, demonstrations: Demonstrations, seed: int
) -> tuple[Policy, list[str]]:
    """Return the policy after it has learnt to act as the demonstrations do, and a warning if it has not."""
    from steeple.agents.learning.cloning import clone_behaviour  # This imports JAX.

    assert isinstance(settings.agent, OnPolicy)
    recorded = demonstrations.to_rollout(policy)
    if settings.env.normalizes("observations"):
        vectors = policy.network.inputs.vectors(recorded.observation[:, 0])
        moments = RunningMoments.empty(vectors.shape[1])
        moments.add(vectors)
        about = {"steps": max(moments.count, _STEPS_BEHIND_STATISTICS)}
        policy = replace(policy, normalizer=normalizer_of(moments, policy), about=about)

    clone = clone_behaviour(settings.agent, policy, recorded, seeded_generator(seed, RandomPurpose.CLONING))
    fit = measure_fit(clone, recorded)
    if fit >= _GOOD_FIT:
        return clone, []
    advice = "" if settings.env.normalizes("observations") else ", or the policy may need env.normalize: true"
    return clone, [
        f"The first policy explains only {max(fit, 0):.0%} of the actions in {settings.train.demonstrations}, so it "
        f"may start below them. They may be partly random, or depend on more than the observation{advice}."
    ]


def measure_fit(policy: Policy, recorded: Rollout) -> float:
    """Return how well greedy actions repeat the first recorded ones, for the element that they repeat worst.

    That is the share of agreement for a discrete element, and the share of the variance for a continuous one.
    """
    rows = recorded.observation[:_MAX_CHECKED_STEPS, 0].copy()
    wanted = recorded.choice[:_MAX_CHECKED_STEPS, 0]
    inputs = policy.network.inputs
    outputs = []
    for t in range(len(rows)):
        outputs.append(policy.forward(rows[t : t + 1]))
        if inputs.memory_size and t + 1 < len(rows) and not recorded.terminated[t, 0]:
            inputs.memories(rows)[t + 1] = inputs.memories(rows)[t]
    chosen = policy.network.distribution.choose(np.concatenate(outputs), None)

    space = policy.actions.leaf
    is_continuous = np.arange(space.size) >= space.size - (space.continuous.size if space.continuous else 0)
    least_variance = 0.01  # Raw actions run from -1 to 1, so a nearly constant one is explained by coming close.
    explained = 1 - ((chosen - wanted) ** 2).mean(axis=0) / np.maximum(wanted.var(axis=0), least_variance)
    return float(np.where(is_continuous, explained, (chosen == wanted).mean(axis=0)).min())


def _gather(
    settings: Settings, code: UserCode, seed: int, watch: Callable[[EnvBatch], None]
) -> tuple[Demonstrations, list[str]]:
    source = str(settings.train.demonstrations)
    kind = settings.train.demonstrations_kind
    wrapper_names = find_wrapper_names(settings, code) if kind == "policy" else ()
    with EnvList(settings.env_config(code), 1, seed, settings.policy.image_reading) as envs:
        watch(envs)
        if kind == "table":
            from steeple.training.demonstrations.tables import read_table_of_steps  # This imports pandas.

            return read_table_of_steps(code.folder / source, envs)
        if kind == "dataset":
            return read_minari_dataset(source, code.folder, envs), []
        return record_demonstrations(settings, code, envs, seed, wrapper_names)
