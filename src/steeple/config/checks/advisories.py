"""Warnings about settings that are legal, but probably not what the user wants.

SB3 is Stable-Baselines3, whose algorithms can take the place of Steeple's own. An *explorer* is a process that steps
environments for the learner. A hyperparameter search's *budget* is counted in full trainings, and its *verdict* says
whether the best trial, retrained on new *confirmation* seeds, beats the user's own values (the *baseline*).
"""

from collections.abc import Iterator, Mapping
from typing import Any

from steeple.config.document import KeyPath, get_at
from steeple.config.search_space import Dimension, grid_size
from steeple.config.sections.goals import RETURN
from steeple.config.sections.search import PAUSING_METHODS
from steeple.config.sections.settings import Settings
from steeple.config.sections.train import round_up
from steeple.envs.wrappers.original_return import ORIGINAL_RETURN

_FEW_UPDATES = 4
_NOTABLE_OVERRUN_DIVISOR = 20
"""SB3's steps beyond `train.steps` are worth a warning once they are more than a twentieth of them."""
_MIN_PSO_GENERATIONS = 2


def training_warnings(settings: Settings, written: Mapping[str, Any], *, has_length: bool = True) -> Iterator[str]:
    """Yield the warnings about one training. `written` is the experiment as the user wrote it, without defaults.

    `has_length` is False if `agent: auto` decides how long to train, so that `train.steps` means nothing.
    """
    if settings.env.vector and settings.obstacle_to_batching:
        yield (
            f"With {settings.obstacle_to_batching}, each of the train.envs copies is a simulator of its own. That "
            "gives up the speed of stepping them in one batch."
        )
    if settings.agent.off_policy:
        yield from _off_policy_warnings(settings, written, has_length=has_length)
    elif settings.sb3 and not settings.sb3.has_regular_updates:  # It has no rollout length to judge.
        return
    else:
        yield from _on_policy_warnings(settings, has_length=has_length)

    total_steps = settings.train.total_steps
    if has_length and settings.train.demonstrations and settings.train.critic_warmup_steps >= total_steps:
        yield (
            "train.critic_warmup_steps is not below train.steps, so the policy only imitates, and is never improved. "
            "Lower it or train longer."
        )
    overrun = round_up(total_steps, _steps_per_rollout(settings)) - total_steps
    if settings.sb3 and overrun > total_steps / _NOTABLE_OVERRUN_DIVISOR:
        yield (
            f"SB3 finishes its last rollout, so with your own values it takes {overrun:,} steps more than train.steps."
        )
    runtime = settings.runtime
    if settings.agent.algorithm == "a2c" and runtime.explorers and runtime.schedule != "sync":
        yield f"With {runtime.schedule}, steps come from older weights. Use impala, which corrects for that."
    if has_length and settings.evaluate.every and settings.evaluate.every > settings.train.schedule_steps:
        yield "evaluate.every is more than train.steps, so the learning curve has only its last point."


def search_warnings(settings: Settings, space: tuple[Dimension, ...]) -> Iterator[str]:
    """Yield the warnings about a search that cannot give the verdict, or spend the budget, that the user expects."""
    search = settings.search
    if search.confirm_seeds == 1:
        yield "One confirmation seed gives no interval and no verdict. Set search.confirm_seeds to 3 or more."
    if settings.has_sharded_replay and search.method in PAUSING_METHODS:
        yield f"{search.method} pauses its runs, and a sharded replay is empty after that. Take tpe, or do not shard."

    budget = search.budget
    if isinstance(budget, str) or search.is_time_the_budget:  # The number of trainings is not known.
        return
    if search.method == "pbt" and budget > search.population_size:
        yield (
            f"pbt spends one training a member, so {search.population_size} of {budget}. "
            "Raise search.population to use all."
        )
    elif search.method == "grid":
        trials = grid_size(space, search.grid_points) + 1  # The baseline is a trial too.
        yield from _warn_if_budget_ends_early(budget, trials * settings.train.seeds, "the whole grid")
    elif search.method == "pso":
        generations = search.generations or _MIN_PSO_GENERATIONS
        trials = search.population_size * generations
        yield from _warn_if_budget_ends_early(budget, trials * settings.train.seeds, f"{generations} generations")


def pinning_advice(settings: Settings, path: KeyPath, metric: str) -> str | None:
    """Return advice on keeping scores comparable, if another value at `path` may change what `metric` measures.

    The usual advice is to *pin* the setting, so that it has one fixed value whenever a policy is scored.
    """
    # With any other metric, the user may be changing the environment on purpose, to fit it to their own data.
    if metric not in (RETURN, ORIGINAL_RETURN):
        return None
    match path:
        case ("env", "args", name, *_) if name not in settings.evaluate.env_args:
            return f"If it changes rewards or difficulty, pin it with evaluate.env_args.{name}."
        case ("env", "max_episode_steps") if not settings.evaluate.max_episode_steps:
            return "Pin it with evaluate.max_episode_steps."
        case ("env", "id"):
            return "Make sure that every option pays the same rewards."
        case ("env", "wrappers", *_) if metric == RETURN:
            return f"If a wrapper shapes the reward, set evaluate.objective: {ORIGINAL_RETURN}."
    return None


def _steps_per_rollout(settings: Settings) -> int:
    return settings.agent.rollout_length * settings.train.envs


def _off_policy_warnings(settings: Settings, written: Mapping[str, Any], *, has_length: bool) -> Iterator[str]:
    if has_length and getattr(settings.agent, "learning_starts", 0) >= settings.train.total_steps:
        yield "agent.learning_starts is not below train.steps, so nothing is learnt. Lower it or train longer."

    # Explorers raise the default number of environments, and of gradient steps with it. A written number stays.
    num_envs = settings.train.envs
    gradient_steps = getattr(settings.agent, "gradient_steps", 0)
    wrote_gradient_steps = bool(get_at(written, ("agent", "gradient_steps")))
    wrote_num_envs = bool(get_at(written, ("train", "envs")))
    if wrote_gradient_steps and not wrote_num_envs and num_envs > 1 and gradient_steps > 0:
        yield (
            f"Each explorer has an environment, so an update follows {num_envs} times as many steps. To learn "
            f"as much from each, set agent.gradient_steps: {gradient_steps * num_envs}. Give train.envs either way."
        )


def _on_policy_warnings(settings: Settings, *, has_length: bool) -> Iterator[str]:
    rollout_steps = _steps_per_rollout(settings)
    updates = round_up(settings.train.total_steps, rollout_steps) // rollout_steps
    if has_length and updates < _FEW_UPDATES:
        yield (
            f"With your own values the policy is updated only {updates} time(s): a rollout is {rollout_steps:,} steps "
            f"(agent.n_steps × train.envs) and train.steps is {settings.train.steps:,}. "
            "Lower agent.n_steps or train longer."
        )
    batch_size = getattr(settings.agent, "batch_size", 0)
    if batch_size > rollout_steps:
        yield (
            f"agent.batch_size is {batch_size:,} but a rollout has {rollout_steps:,} steps, "
            "so a minibatch is one whole rollout."
        )


def _warn_if_budget_ends_early(budget: int, needed: int, goal: str) -> Iterator[str]:
    if needed > budget:
        yield f"The budget of {budget} ends before {goal}. For that, set search.budget: {needed}."
