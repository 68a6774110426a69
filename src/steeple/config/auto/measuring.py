"""Finding the `Situation` for which `agent: auto` chooses its recipes: by trying the environment, and from the file.

A *marker*, such as `tune`, asks for a setting to be searched. A policy's *form* is the settings that fine-tuning must
take over from it. *Explorers* are processes that step the environments for a training.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from steeple.config.auto.situation import Situation
from steeple.config.checks.inspector import PRELOADED_MODULES, CodeInspector
from steeple.config.checks.unused_settings import CNN_KEYS
from steeple.config.search_space import find_markers, is_marker
from steeple.config.sections.env import TASK_KEYS
from steeple.config.sections.scenarios import NOMINAL
from steeple.config.sections.settings import Settings
from steeple.envs.profile.batch_cost import measure_batch_cost
from steeple.envs.profile.probe import profile_env
from steeple.errors import EnvFault
from steeple.processes.child import ChildProcess, ProcessLost
from steeple.processes.jax_variables import jax_variables
from steeple.processes.resources import thread_limit_variables

_PROFILE_SHARE = 0.03
"""The share of the command's time that looking at a slow environment may take."""
_MIN_PROFILE_SECONDS = 1.5
_MAX_PROFILE_SECONDS = 8.0
_PROFILE_GRACE_SECONDS = 20.0

_KEYS_OF_IMAGE_NETWORKS = {"policy.cnn", "policy.features", *CNN_KEYS}


def measure_situation(settings: Settings, inspector: CodeInspector, seconds: float) -> Situation:
    """Profile the training environment in a process of its own, which extreme actions may leave in any state."""
    if settings.env.uses_hooks or inspector.env_hung_or_died:
        return Situation()

    env = replace(settings.in_scenario(NOMINAL).env_config(inspector.code), isolate=False)
    profile_seconds = min(max(_PROFILE_SHARE * seconds, _MIN_PROFILE_SECONDS), _MAX_PROFILE_SECONDS)
    timeout = min(settings.search.timeout, profile_seconds + _PROFILE_GRACE_SECONDS)
    variables = thread_limit_variables(1) | jax_variables(settings.runtime.device)
    # A training will meet the same fault, and report it with the seed and the step.
    with suppress(ProcessLost, EnvFault), ChildProcess(variables, imports=PRELOADED_MODULES) as child:
        profile = child.call(profile_env, env, profile_seconds, timeout=timeout)
        if settings.steps_as_batch:
            with suppress(ProcessLost, EnvFault):
                # More copies in the batch serve a simulator that waits better than more processes would.
                cost = child.call(measure_batch_cost, env, timeout=timeout)
                profile = replace(profile, waiting_share=0.0, **cost._asdict())
        situation = Situation.from_profile(profile)
        evaluate = settings.evaluate
        is_scored_otherwise = evaluate.env or evaluate.env_args or evaluate.max_episode_steps or settings.env.atari
        return replace(situation, random_returns=()) if is_scored_otherwise else situation
    return Situation()


def adjust_to_user(
    situation: Situation, own: Settings, written: Mapping[str, Any], form: Mapping[str, Any]
) -> Situation:
    """Return the situation without what the user has overruled.

    `written` has the values in their file, and `form` that of any policy which they fine-tune, by dotted key.
    """
    if situation.num_pixels:
        situation = _with_image_reading(situation, own, {**form, **written})
    if own.runtime.cluster:  # Explorers would go to the cluster in the place of whole trainings.
        situation = replace(situation, explorers=0)

    if own.reward_weights:  # The profile is of another reward than the one that is learnt from.
        situation = replace(situation, has_goals=False, random_returns=())
    if written.get("env.reward_offset"):
        situation = replace(situation, has_goals=False)
    if own.reward_weights or "env.reward_offset" in written or _trains_on_other_tasks(own, written):
        situation = replace(situation, reward_offset=0.0)
    return replace(situation, reward_offset=form.get("env.reward_offset", situation.reward_offset))


def _with_image_reading(situation: Situation, own: Settings, given: Mapping[str, Any]) -> Situation:
    """Return the situation with the first choice's way of reading images, which the `given` settings may imply."""
    thumbnail = given.get("policy.thumbnail")
    if is_marker(thumbnail):
        return replace(situation, thumbnail=own.policy.thumbnail or situation.thumbnail)
    if thumbnail or given.get("policy.cnn") is False:
        return replace(situation, thumbnail=own.policy.thumbnail or thumbnail)
    return replace(situation, uses_cnn=situation.has_time_for_cnn or bool(given.keys() & _KEYS_OF_IMAGE_NETWORKS))


def _trains_on_other_tasks(own: Settings, written: Mapping[str, Any]) -> bool:
    """Return whether a marker or a scenario may give training other rewards than those that were profiled."""
    task = {key: written.get(f"env.{key}") for key in TASK_KEYS}
    return any(find_markers(task)) or any(scenario.use == "training" for scenario in own.scenarios.values())
