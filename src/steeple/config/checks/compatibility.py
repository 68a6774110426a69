"""Finding settings that are each legal, but do not go with each other, with the actions or with the search.

The settings are those of an experiment file, and each problem is reported at the path of the key to change. The
*search* is the hyperparameter search of `steeple tune`, which has a `Dimension` for each tuned setting. `train.changes`
is a schedule of new values for the agent's settings. An *extra* is a set of optional packages, such as
`steeple[atari]`.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from pydantic import ValidationError

from steeple.agents import ALGORITHMS, Algorithm
from steeple.agents.base_settings import OnPolicy
from steeple.common.extras import require_extra
from steeple.common.suggestions import suggest_name
from steeple.config.checks.goals import find_front_problems, find_goal_problems
from steeple.config.checks.sb3_compatibility import find_sb3_incompatibilities
from steeple.config.document import KeyPath, PathAndProblem, ProblemsByPath, join_key
from steeple.config.parse.branches import ALGORITHM_PATH
from steeple.config.search_space import Dimension
from steeple.config.sections.settings import Settings
from steeple.config.sections.train import ScheduledChange, round_up
from steeple.errors import InputError, Problem
from steeple.spaces.action_range import action_range_ends
from steeple.spaces.actions import ActionCodec
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.layout import SpaceLeaf

_NO_BOUND = 1e9
"""A bound of this size or more counts as infinite, as it does in `ActionCodec`."""
_MIN_PBT_MEMBERS = 2


def find_incompatibilities(settings: Settings, action: SpaceLeaf | None) -> ProblemsByPath:
    """Return the problems between settings, by the key to change.

    `action` is the environment's action space. Without it, only the problems that do not depend on it are found.
    """
    return dict(
        itertools.chain(
            _memory_problems(settings),
            _image_problems(settings),
            _batch_problems(settings),
            _runtime_problems(settings),
            find_goal_problems(settings, spaces_are_known=action is not None),
            _demonstration_problems(settings),
            _hindsight_problems(settings),
            _schedule_problems(settings),
            find_sb3_incompatibilities(settings, action),
            _sde_problems(settings),
            _evaluation_problems(settings),
            missing_extra_problems("atari", ("env", "atari")) if settings.env.atari and not settings.env.vector else (),
            _action_problems(settings, action) if action else (),
        )
    )


def require_compatible(settings: Settings, action: SpaceLeaf) -> None:
    """Raise `InputError` if the settings do not go with each other or with the environment's action space."""
    problems = find_incompatibilities(settings, action)
    if problems:
        raise InputError(
            *(replace(problem, cause=f"{join_key(path)} {problem.cause}") for path, problem in problems.items())
        )


def find_search_problems(settings: Settings, space: Sequence[Dimension]) -> ProblemsByPath:
    """Return whatever would keep `tune` from searching this space, by the key to change."""
    search = settings.search
    if settings.evaluate.has_several_objectives:
        return dict(find_front_problems(settings, space))
    if not space:
        advice = (
            f"Mark a value under {' or '.join(search.only)}, as in `policy: {{width: tune}}`, "
            "or search other sections too."
        )
        return {("search", "only"): Problem("leaves nothing to search.", kind="nothing_to_search", advice=advice)}
    if search.method == "pbt":
        return dict(_pbt_problems(settings, space))
    if search.method != "race" and not search.budget_seconds and int(search.budget) < settings.train.seeds:
        advice = "Raise it to train.seeds or more."
        return {("search", "budget"): Problem("is too small for one trial.", kind="budget_too_small", advice=advice)}
    return {}


def schedulable_dimensions(space: Sequence[Dimension], algorithm: type[Algorithm]) -> list[Dimension]:
    """Return the searched settings of the agent that can take another value during a training."""
    parent_choices = {dimension.when[0] for dimension in space if dimension.when}

    def is_schedulable(dimension: Dimension) -> bool:
        section, *keys = dimension.path
        if section != "agent" or len(keys) != 1 or dimension in parent_choices:
            return False
        return keys[0] not in algorithm.fixed_at_start and len(dimension.domain.representative_values()) > 1

    return list(filter(is_schedulable, space))


def find_space_mismatch(training: EnvSpaces, scoring: EnvSpaces) -> Problem | None:
    """Return a problem if the evaluation environment, which may have other arguments, has other spaces too."""
    if training.is_compatible_with(scoring):
        return None
    return Problem(
        f"changes the environment's spaces: training has {training}, but scoring has {scoring}.",
        kind="spaces_differ",
        advice="Give only arguments that leave the spaces alone.",
    )


def missing_extra_problems(extra: str, path: KeyPath) -> Iterator[PathAndProblem]:
    """Yield a problem with the setting at `path` if the packages of the extra that it needs are not installed."""
    try:
        require_extra("", extra)
    except InputError as error:
        yield path, error.problems[0]


def _memory_problems(settings: Settings) -> Iterator[PathAndProblem]:
    if settings.policy.memory == "gru" and not settings.agent.recurrent and not settings.sb3:
        recurrent = ", ".join(name for name, algorithm in ALGORITHMS.items() if algorithm.recurrent)
        cause = f"cannot be trained by {settings.agent.algorithm}."
        advice = f"Use one of {recurrent}, or env.frame_stack."
        yield ("policy", "memory"), Problem(cause, kind="memory_not_supported", advice=advice)


def _image_problems(settings: Settings) -> Iterator[PathAndProblem]:
    if settings.policy.thumbnail and settings.policy.cnn:
        cause = "is for images that are flattened, and these are read by a CNN."
        yield ("policy", "thumbnail"), Problem(cause, kind="conflicting_settings", advice="Remove it, or policy.cnn.")


def _batch_problems(settings: Settings) -> Iterator[PathAndProblem]:
    if settings.steps_as_batch and settings.env.reseed:
        cause = "cannot be true for a batched simulator, which takes seeds only for all its copies together."
        yield ("env", "reseed"), Problem(cause, kind="conflicting_settings", advice="Remove it.")


def _runtime_problems(settings: Settings) -> Iterator[PathAndProblem]:
    """Yield the problems with a cluster, and with the explorers, which are the processes that step the environments."""
    runtime = settings.runtime
    if runtime.cluster:
        yield from missing_extra_problems("ray", ("runtime", "cluster"))
    explorers = runtime.explorers
    if not explorers:
        return

    num_envs = settings.train.envs
    advice = f"Set train.envs: {round_up(num_envs, explorers)}."
    if getattr(settings.agent, "gradient_steps", 0) > 0:
        advice += " To learn as much from each step, raise agent.gradient_steps in proportion."
    if num_envs < explorers:
        cause = f"is {num_envs}, which leaves some of the {explorers} explorers with none."
        yield ("train", "envs"), Problem(cause, kind="too_few_envs", advice=advice)
    elif runtime.schedule == "async" and num_envs % explorers:
        cause = f"is {num_envs}, but with async each of {explorers} explorers needs as many."
        yield ("train", "envs"), Problem(cause, kind="uneven_envs", advice=advice)

    if settings.has_sharded_replay and settings.agent.algorithm not in ALGORITHMS:
        cause = "cannot be sharded for an algorithm of your own, which keeps its own replay buffer."
        yield ("runtime", "replay"), Problem(cause, kind="sharding_not_supported", advice="Remove it.")


def _demonstration_problems(settings: Settings) -> Iterator[PathAndProblem]:
    path = ("train", "demonstrations")
    if not settings.train.demonstrations:
        return
    if not isinstance(settings.agent, OnPolicy):
        cause = f"cannot be learnt from by {settings.agent.algorithm}."
        yield path, Problem(cause, kind="demonstrations_not_supported", advice="Use ppo, a2c, impala or auto.")
    elif settings.train.init_from:
        cause = "and train.init_from both say what the first policy is."
        yield path, Problem(cause, kind="conflicting_settings", advice="Keep one.")


def _hindsight_problems(settings: Settings) -> Iterator[PathAndProblem]:
    """Yield what would make hindsight replay's new rewards unlike those that are stored."""
    if not settings.agent.hindsight:
        return
    obstacles = {
        "env.reward_offset": settings.env.reward_offset,
        "several objectives": settings.reward_weights,
        "runtime.replay: sharded": settings.has_sharded_replay,
    }
    for name, is_present in obstacles.items():
        if is_present:
            problem = Problem(f"cannot go with {name}.", kind="conflicting_settings", advice="Keep one.")
            yield ("agent", "replay_buffer_class"), problem


def _schedule_problems(settings: Settings) -> Iterator[PathAndProblem]:
    """Yield the first problem with `train.changes`."""
    previous_step = 0
    for change in settings.train.changes:
        problem = _find_change_problem(settings, change, previous_step)
        if problem:
            yield ("train", "changes"), problem
            return
        previous_step = change.step


def _find_change_problem(settings: Settings, change: ScheduledChange, previous_step: int) -> Problem | None:
    """Return why one entry of `train.changes` cannot be applied, if it cannot."""
    if not previous_step < change.step < settings.train.total_steps:
        advice = "Give rising steps, all of them below train.steps."
        return Problem(f"has the step {change.step:,}.", kind="invalid_schedule", advice=advice)

    algorithm = type(settings.agent)
    for name in change.agent:
        if name not in algorithm.model_fields:
            cause = f"has {name!r}, which is not a setting of the agent."
            return Problem(cause, kind="unknown_setting", advice=suggest_name(name, algorithm.model_fields))
        if name in algorithm.fixed_at_start:
            cause = f"has {name}, which cannot change once a training has begun."
            return Problem(cause, kind="unchangeable_setting", advice="Remove it.")
    try:
        settings.at_step(change.step)
    except ValidationError as error:
        first = error.errors()[0]
        key = " ".join(map(str, first["loc"]))
        return Problem(f"at step {change.step:,}: {key}: {first['msg']}.", kind="invalid_value")
    return None


def _sde_problems(settings: Settings) -> Iterator[PathAndProblem]:
    """Yield the problem with state-dependent exploration (gSDE) in a network that has no hidden layer."""
    if getattr(settings.agent, "use_sde", False) and not settings.sb3 and not settings.policy.layers:
        cause = "draws its noise from the last hidden layer."
        advice = "Set policy.layers: 1 or more."
        yield ("agent", "use_sde"), Problem(cause, kind="sde_without_hidden_layer", advice=advice)


def _evaluation_problems(settings: Settings) -> Iterator[PathAndProblem]:
    evaluate = settings.evaluate
    if evaluate.keep == "best" and evaluate.curve_episodes != evaluate.episodes:
        cause = "must equal evaluate.episodes with `keep: best`."
        yield ("evaluate", "curve_episodes"), Problem(cause, kind="conflicting_settings", advice="Remove it.")


def _action_problems(settings: Settings, action: SpaceLeaf) -> Iterator[PathAndProblem]:
    agent = settings.agent
    if getattr(agent, "use_sde", False) and action.kind != "Box":
        cause = f"needs continuous actions in one Box, and these are {action.kind}."
        yield ("agent", "use_sde"), Problem(cause, kind="unsupported_actions", advice="Remove it.")

    range_problem = _find_action_range_problem(settings, action)
    if range_problem:
        yield ("policy", "action_range"), range_problem

    algorithm_problem = _find_algorithm_problem(settings, action)
    if algorithm_problem:
        yield ALGORITHM_PATH, algorithm_problem
        return

    has_action_critic = not settings.sb3 and agent.heads(action).critic == "action"  # As SAC, TD3 and DDPG have.
    if has_action_critic and not settings.policy.scale_actions:
        cause = f"cannot be false for {agent.algorithm}, whose outputs run from -1 to 1."
        yield ("policy", "scale_actions"), Problem(cause, kind="scaling_required", advice="Remove it.")
    if settings.env.action_mask and not action.choices:
        cause = f"needs Discrete or MultiDiscrete actions, and these are {action.kind}."
        yield ("env", "action_mask"), Problem(cause, kind="unsupported_actions", advice="Remove it.")


def _find_action_range_problem(settings: Settings, action: SpaceLeaf) -> Problem | None:
    """Return why `policy.action_range` cannot be used, if it cannot. SB3's refusal of it is among that back end's."""
    policy = settings.policy
    if not policy.action_range or settings.sb3:
        return None
    try:
        action_range_ends(policy.action_range, action)
    except InputError as error:
        return error.problems[0]

    if not policy.scale_actions:
        cause = "scales the actions, which `scale_actions: false` turns off."
        return Problem(cause, kind="conflicting_settings", advice="Keep one.")
    return None


def _find_algorithm_problem(settings: Settings, action: SpaceLeaf) -> Problem | None:
    """Return why the algorithm cannot act in this action space, if it cannot."""
    agent = settings.agent
    has_range = settings.policy.action_range is not None
    is_bounded = action.kind != "Box" or has_range or ActionCodec(action, scale=True).all_scaled
    suitable = ", ".join(
        name
        for name, algorithm in ALGORITHMS.items()
        if action.kind in algorithm.actions and (is_bounded or not algorithm.off_policy)
    )
    if action.kind not in agent.actions:
        cause = f"is {agent.algorithm}, which cannot choose this environment's actions ({action})."
        return Problem(cause, kind="unsupported_actions", advice=f"Use one of: {suitable}.")
    if agent.off_policy and not is_bounded:
        open_bounds = _describe_open_bounds(action)
        way_out = "Give the action space the bounds" if settings.sb3 else "Set policy.action_range to the [low, high]"
        return Problem(
            f"is {agent.algorithm}, which spreads its actions between their bounds, but {open_bounds}.",
            kind="unbounded_actions",
            advice=f"{way_out} of the actions that are useful, or use one of: {suitable}.",
        )
    return None


def _describe_open_bounds(action: SpaceLeaf) -> str:
    """Describe the first element of a Box that lacks a bound on some side."""
    low, high = (np.broadcast_to(np.ravel(bound).astype(float), action.size) for bound in action.bounds())
    unbounded = np.flatnonzero(np.maximum(np.abs(low), np.abs(high)) >= _NO_BOUND)
    first = unbounded[0]
    element = "the action" if action.size == 1 else f"element {first} of the action"
    text = f"{element} runs from {low[first]:g} to {high[first]:g}"
    if np.isfinite([low[first], high[first]]).all():
        text += f", where {_NO_BOUND:g} or more counts as no bound"
    if len(unbounded) > 1:
        text += f" ({len(unbounded)} of the {action.size} elements lack a bound)"
    return text


def _pbt_problems(settings: Settings, space: Sequence[Dimension]) -> Iterator[PathAndProblem]:
    """Yield whatever would keep population-based training (PBT) from searching this space."""
    search = settings.search
    needed = max(_MIN_PBT_MEMBERS, search.population_size)
    if search.budget_seconds or int(search.budget) < needed:
        cause = f"must be one training for each of pbt's members, and at least {_MIN_PBT_MEMBERS}."
        yield ("search", "budget"), Problem(cause, kind="budget_too_small", advice=f"Set it to {needed}.")
    if settings.sb3 and not settings.sb3.has_regular_updates:
        cause = "is pbt, which must know at which steps the updates come."
        yield ("search", "method"), Problem(cause, kind="irregular_updates", advice="Take race.")
    if settings.train.changes:
        advice = "Remove it, or take another search.method."
        yield ("train", "changes"), Problem("is what pbt searches.", kind="conflicting_settings", advice=advice)
    if not schedulable_dimensions(space, type(settings.agent)):
        cause = "is pbt, but nothing that is searched can change during a training."
        advice = "Mark a setting such as agent.learning_rate, or take race."
        yield ("search", "method"), Problem(cause, kind="nothing_to_schedule", advice=advice)
