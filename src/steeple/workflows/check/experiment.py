"""Testing an experiment's environment with random actions, and estimating what the experiment will cost.

A *searched* setting is one that the user has marked for tuning, and a *trial* is one configuration of those. A searched
setting is *pinned* if it changes rewards, metrics or endings: every trial is then scored at the user's own value of it.
A project written for AgentForge, another tuning tool, has functions called *hooks* in the place of an environment.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

from steeple.common.formatting import format_setting
from steeple.config.auto.plan import DEFAULT_SECONDS
from steeple.config.checks.advisories import search_warnings
from steeple.config.experiment import Experiment
from steeple.config.search_space import Dimension, baseline_params
from steeple.config.sections.goals import RETURN, WEIGHTED_SUM, weighted_sum
from steeple.config.sections.scenarios import NOMINAL
from steeple.config.sections.settings import Settings
from steeple.envs.config import EnvConfig
from steeple.envs.diagnostics.env_checker import EnvCheckReport, run_env_check
from steeple.envs.faults import describe_lost_process, summarize_error
from steeple.envs.traits.lookup import traits_of
from steeple.envs.user_code import hooks
from steeple.errors import InputError, SteepleError
from steeple.evaluation.metrics import per_episode_metric
from steeple.evaluation.results import CheckResult
from steeple.evaluation.results.auto import AutoPreview
from steeple.jobs.local_backend import start_local_worker
from steeple.processes.child import ProcessLost
from steeple.search.confirmation.pinning import pin_task_params, pinned_baseline_values
from steeple.stats import Interval, mean_interval
from steeple.training.metrics.cost_estimate import TrainingCost, measure_training_cost
from steeple.workflows.check.estimates import estimate_durations, warn_of_resource_limits
from steeple.workflows.check.spaces import describe_leaf_in_words, describe_observation_leaf
from steeple.workflows.check.units import warn_of_units

# The environment runs with the user's own values for this many steps, or for this long if that comes first.
_MAX_STEPS = 5000
_MAX_SECONDS = 3.0
_COMPILE_SECONDS = 120
"""The extra time that measuring the learner may take."""

# Each searched value gets a shorter test.
_MAX_STEPS_PER_VALUE = 100
_MAX_SECONDS_PER_VALUE = 0.5
_MAX_TIMEOUT_PER_VALUE = 20.0
_TIMEOUT_MARGIN_PER_VALUE = 2


class _Measurements(NamedTuple):
    """What a worker process has measured with the user's own values."""

    training_env: EnvCheckReport
    """Random play in the environment as it is trained on."""
    scoring_env: EnvCheckReport
    """Random play in the environment as it is scored on."""
    cost: TrainingCost
    """The time and memory that collecting experience and learning take."""


def check_experiment(experiment: Experiment, as_tuned: Experiment) -> CheckResult:
    """Test an experiment without training it. Raises `InputError` if its environment fails with the user's values.

    `as_tuned` is the same file as `tune` would load it, since `agent: auto` may decide otherwise there.
    """
    settings = experiment.settings
    scoring_config = settings.in_scenario(NOMINAL).env_config(experiment.code, scoring=True)
    training_env, scoring_env, cost = _measure_in_worker(experiment, scoring_config)

    warnings = [
        *experiment.warnings,
        *search_warnings(settings, experiment.space),
        *training_env.warnings,
        *warn_of_units(settings, training_env),
        *_warn_of_detected_traits(settings, scoring_config),
        *_try_searched_values(experiment),
        *warn_of_resource_limits(settings, cost),
    ]
    pinned = pinned_baseline_values(pin_task_params(experiment))
    durations = estimate_durations(settings, training_env, cost)
    time_limit = settings.search.time_seconds or DEFAULT_SECONDS
    metric = per_episode_metric(settings.goal)
    reads_images = bool(settings.policy.cnn)

    return CheckResult(
        env=settings.env.id,
        observation=[describe_observation_leaf(leaf, reads_images=reads_images) for leaf in training_env.observation],
        action=str(training_env.action),
        time_limit=training_env.time_limit,
        random_score=_score_random_play(scoring_env, metric, settings.reward_weights),
        episode_figure=metric,
        searched={dimension.label: _describe_dimension(dimension, pinned) for dimension in experiment.searched},
        env_steps_per_second=1 / training_env.seconds_per_step,
        train_seconds=time_limit if experiment.is_adaptive else durations.train_seconds,
        tune_seconds=time_limit if as_tuned.auto and as_tuned.auto.sets_own_time else durations.tune_seconds,
        memory=cost.memory,
        workers=settings.runtime.worker_count,
        warnings=warnings,
        observation_in_words=[
            describe_leaf_in_words(leaf, reads_images=reads_images) for leaf in training_env.observation
        ],
        action_in_words="; ".join(
            describe_leaf_in_words(leaf, reads_images=False) for leaf in training_env.action.leaves
        ),
        auto=_preview_auto(experiment, as_tuned),
        objectives=tuple(settings.evaluate.objectives) if settings.evaluate.has_several_objectives else (),
    )


def _preview_auto(experiment: Experiment, as_tuned: Experiment) -> AutoPreview | None:
    if not (experiment.auto and as_tuned.auto):
        return None
    return AutoPreview(
        situation=tuple(experiment.auto.situation.describe()),
        first_choice=experiment.auto.first_choice.name,
        recipes={recipe.name: recipe.reason for recipe in as_tuned.auto.recipes},
        is_train_adaptive=experiment.is_adaptive,
        is_tune_adaptive=as_tuned.is_adaptive,
    )


def _measure_in_worker(experiment: Experiment, scoring_config: EnvConfig) -> _Measurements:
    """Run the environment and the learner briefly. Any failure there is the input's fault, and an `InputError`."""
    settings = experiment.settings
    # The metrics are read in the training environment too, so one test is enough if the two differ in nothing else.
    training_config = replace(
        settings.env_config(experiment.code),
        metrics=scoring_config.metrics,
        original_return=scoring_config.original_return,
    )
    timeout = settings.search.timeout + 2 * _MAX_SECONDS

    with start_local_worker(settings) as worker:
        try:
            training_env = worker.call(
                _env_checker(settings), training_config, _MAX_STEPS, _MAX_SECONDS, timeout=timeout
            )
            scoring_env = training_env
            if scoring_config != training_config and not settings.env.uses_hooks:
                scoring_env = worker.call(run_env_check, scoring_config, _MAX_STEPS, _MAX_SECONDS, timeout=timeout)
            cost = worker.call(
                measure_training_cost,
                settings.to_dict(),
                experiment.code,
                training_env.seconds_per_step,
                timeout=timeout + _COMPILE_SECONDS,
            )
        except ProcessLost as lost:
            cause = describe_lost_process(f"The process running {settings.env.id}", lost)
            raise InputError(cause, kind=lost.kind) from None
        except InputError:
            raise
        except SteepleError as error:
            raise InputError(error.cause, kind=error.kind, advice=error.advice) from None
    return _Measurements(training_env, scoring_env, cost)


def _env_checker(settings: Settings) -> Callable[[EnvConfig, int, float], EnvCheckReport]:
    """Return the function that tests this kind of environment: Gymnasium's, or one from AgentForge's hooks."""
    return hooks.check_hooks_env if settings.env.uses_hooks else run_env_check


def _score_random_play(report: EnvCheckReport, metric: str, weights: Mapping[str, float]) -> Interval | None:
    """Return the mean of `metric` over the episodes of random actions, or None if none of them ended."""
    episodes = [{RETURN: score, **(metrics or {})} for score, metrics in zip_longest(report.returns, report.metrics)]
    values = [weighted_sum(weights, episode) if metric == WEIGHTED_SUM else episode[metric] for episode in episodes]
    return mean_interval(values) if values else None


def _describe_dimension(dimension: Dimension, pinned: Mapping[str, Any]) -> str:
    """Describe a searched setting's range or options and, if it is pinned, the value at which trials are scored."""
    if dimension.name not in pinned:
        return str(dimension.domain)
    return f"{dimension.domain}, scored at {format_setting(pinned[dimension.name])}"


def _warn_of_detected_traits(settings: Settings, scoring_config: EnvConfig) -> Iterator[str]:
    """Yield a warning if the environment has action masks, or copies that share state, and the file does not say so."""
    if settings.env.uses_hooks:
        return

    traits = traits_of(scoring_config)
    if traits.has_masks and settings.env.action_mask is None:
        yield (
            "The environment says which actions are legal, so only those are taken, and the policy will need "
            "action_masks when it predicts. Set env.action_mask to true to confirm that, or to false."
        )
    if traits.needs_isolation and settings.env.isolate is None:
        finding = "Copies of the environment disturb each other within one process, so each gets a process of its own"
        if settings.steps_as_batch:
            finding = "Two of these simulators disturb each other, so scoring plays single copies in another process"
        yield f"{finding}, which is slower. Keep all of its state on `self`, or set env.isolate: true to confirm that."


def _try_searched_values(experiment: Experiment) -> Iterator[str]:
    """Yield a warning for each bound or option of the search with which a trial would fail."""
    without_variants = replace(experiment, variants=())
    baseline_config = experiment.settings.env_config(experiment.code)

    for dimension in experiment.space:
        for value in dimension.domain.representative_values():
            params = baseline_params(experiment.space, dimension.conditions() | {dimension: value})
            try:
                config = without_variants.trial_settings(params).env_config(experiment.code)
            except InputError as error:
                yield f"Trials with {dimension.name} = {value} will fail beside your other values. {error}"
                continue

            failure = _find_env_failure(experiment.settings, config) if config != baseline_config else None
            if failure is not None:
                yield f"Trials with {dimension.name} = {value} will fail. {summarize_error(failure)}"


def _find_env_failure(settings: Settings, config: EnvConfig) -> str | None:
    """Step an environment briefly in a fresh worker, and return how it failed, if it did."""
    timeout = min(settings.search.timeout, _MAX_TIMEOUT_PER_VALUE) + _TIMEOUT_MARGIN_PER_VALUE
    with start_local_worker(settings) as worker:
        try:
            worker.call(_env_checker(settings), config, _MAX_STEPS_PER_VALUE, _MAX_SECONDS_PER_VALUE, timeout=timeout)
        except ProcessLost as lost:
            return describe_lost_process("The process", lost)
        except SteepleError as error:
            return str(error)
    return None
