"""Resolving `agent: auto` while an experiment is loaded: profile the environment, and fill in the first choice.

The `Document` is the parsed experiment file. Afterwards it names an algorithm and has that recipe's values wherever the
user gave none, so it is checked like any other. A *marker*, such as `tune`, asks for a setting to be searched, and a
*dotted key* names a setting, as `agent.gamma` does.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from steeple.agents import ALGORITHMS
from steeple.config.auto.fine_tuning import form_of_policy
from steeple.config.auto.guidance import for_a_front, steps_for_front, with_guidance
from steeple.config.auto.measuring import adjust_to_user, measure_situation
from steeple.config.auto.plan import DEFAULT_SECONDS, AutoPlan, Recipe
from steeple.config.auto.recipes import list_recipes, with_additions_explained
from steeple.config.auto.scoring import with_scoring
from steeple.config.auto.situation import Situation
from steeple.config.checks.compatibility import find_incompatibilities
from steeple.config.checks.env_traits import MISREAD_ENV
from steeple.config.checks.inspector import CodeInspector
from steeple.config.checks.pipeline import run_checks
from steeple.config.document import Document, child_items, get_at, set_at, split_key
from steeple.config.parse.branches import ALGORITHM_PATH
from steeple.config.parse.markers import mark_built_in_space
from steeple.config.parse.validation import SECTION_NAMES, validate_settings
from steeple.config.search_space import find_markers, is_marker
from steeple.config.sections.settings import AUTO, DEFAULT_ALGORITHM, Settings, algorithm_name

_SEARCH_KEYS_OF_AUTO = {"search.time", "search.confirm_seeds", "search.first_seed", "search.timeout"}
"""Any other key of `search` asks for one of the usual searches."""
_KEYS_THAT_NEED_A_LENGTH = {"train.changes", "train.callback", "train.planned_steps"}
_LOWERED_OVER_TRAINING = ("agent.learning_rate", "agent.exploration_bonus")
_KEYS_OF_ANY_ALGORITHM = {"agent.algorithm", "agent.gamma"}
"""Any other key of `agent` means different things to different algorithms, or nothing to some."""
_KEYS_OF_MEMORY = {"policy.memory_size", "agent.sequence_length"}
_FINE_TUNING_RATE = 3e-4


def wants_auto(data: Mapping[str, Any]) -> bool:
    """Return whether an unchecked experiment leaves its agent to auto: by saying so, or by having no `agent`."""
    return "agent" not in data or algorithm_name(data["agent"]) == AUTO


def resolve_auto(
    document: Document,
    inspector: CodeInspector,
    *,
    searching: bool,
    ablating: bool,
    stored_choice: Mapping[str, Any] | None,
    num_tasks: int,
) -> AutoPlan:
    """Put auto's first choice into the document, and return the plan with all its recipes.

    `stored_choice` has the fields of the recipe with which a folder began, which is then the only one. The
    `num_tasks` of a suite share the time that the user gives.
    """
    is_implied = "agent" not in document.data
    own_settings = _check_environment(document, inspector)
    written = _written_values(document.data)
    seeks_front = searching and own_settings.evaluate.has_several_objectives
    is_adaptive = not (ablating or seeks_front) and _can_adapt(written, searching=searching)

    has_length = "train.steps" in written or not is_adaptive
    given_seconds = own_settings.search.time_seconds
    seconds = given_seconds / num_tasks if given_seconds else DEFAULT_SECONDS
    situation = replace(
        measure_situation(own_settings, inspector, seconds),
        seconds=seconds if is_adaptive else None,
        steps=own_settings.train.steps if has_length else None,
    )
    init_from = own_settings.train.init_from
    form = form_of_policy(inspector.code.folder / init_from) if init_from else {}
    situation = adjust_to_user(situation, own_settings, written, form)
    chooses_length = seeks_front and "train.steps" not in written
    if chooses_length:
        situation = replace(situation, steps=steps_for_front(situation, own_settings, seconds))

    fixed_keys = frozenset(key for key, value in written.items() if not _is_open_marker(value))
    if stored_choice:
        recipes = [Recipe(**stored_choice)]
    else:
        recipes = _suitable_recipes(document.data, own_settings, situation, form, fixed_keys)
    if is_adaptive:
        recipes = [with_scoring(recipe, situation, own_settings, inspector.code) for recipe in recipes]
    elif not stored_choice:
        recipes = [_for_a_fixed_length(recipes, written, is_compared=searching or ablating)]
        if seeks_front:
            recipes = [
                _without_settings(for_a_front(recipes[0], situation.steps if chooses_length else None), fixed_keys)
            ]

    set_at(document.data, ALGORITHM_PATH, recipes[0].algorithm)
    if searching and not (is_adaptive or seeks_front):
        if "agent.replay_buffer_class" in recipes[0].values:  # That leaves fewer settings to search.
            document.inherit({"agent.replay_buffer_class": recipes[0].values["agent.replay_buffer_class"]})
        mark_built_in_space(document)
    marked_keys = frozenset(key for key, value in _written_values(document.data).items() if _is_open_marker(value))
    _fill_in(document, recipes[0])
    return AutoPlan(
        situation,
        tuple(recipes),
        fixed_keys,
        marked_keys,
        is_adaptive=is_adaptive,
        is_implied=is_implied,
        seeks_front=seeks_front,
    )


def _check_environment(document: Document, inspector: CodeInspector) -> Settings:
    """Check all but the agent, and return the user's own settings with a stand-in for it. Raises `InputError`."""
    trial_document = copy.deepcopy(document)
    trial_document.data["agent"] = {}
    _, settings = run_checks(trial_document, inspector, searching=False)
    # Traits are detected only once, so what that warned of would not come again.
    document.warnings += [warning for warning in trial_document.warnings if warning.kind == MISREAD_ENV]
    return settings


def _written_values(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the user has written in the sections of settings, by dotted key. It leaves out `auto` itself."""
    values = {f"{section}.{name}": value for section in SECTION_NAMES for name, value in child_items(data.get(section))}
    values.pop("agent.algorithm", None)
    return values


def _is_open_marker(value: Any) -> bool:
    """Return whether a value asks to be searched, and does not say where to start."""
    return is_marker(value) and not (isinstance(value, dict) and "default" in value)


def _can_adapt(written: Mapping[str, Any], *, searching: bool) -> bool:
    """Return whether the user's settings leave auto free to decide, as it goes, what to train and for how long."""
    has_schedule = any(
        key.endswith("_schedule") or str(value).lower().startswith("lin_") for key, value in written.items()
    )
    if has_schedule or written.keys() & _KEYS_THAT_NEED_A_LENGTH:
        return False
    if searching:
        return not any(key.startswith("search.") for key in written.keys() - _SEARCH_KEYS_OF_AUTO)
    return "train.steps" not in written


def _suitable_recipes(
    data: dict[str, Any], own: Settings, situation: Situation, form: Mapping[str, Any], fixed_keys: frozenset[str]
) -> list[Recipe]:
    """Return the recipes that go with what the user has written, without their values for those settings.

    If none does, it returns one all the same, so that checking it says why. `form` has the settings of
    any policy that is to be fine-tuned.
    """
    sizes = {"train.envs": own.train.envs, "runtime.explorers": own.runtime.explorers}
    if fixed_keys & _KEYS_OF_MEMORY:
        situation = replace(situation, needs_memory=True)
    recipes = list_recipes(situation, {key: value for key, value in sizes.items() if key in fixed_keys})
    if form:
        recipes = [_for_fine_tuning(recipes, form)]
    recipes = with_guidance(recipes, own, situation)
    recipes = [with_additions_explained(_without_settings(recipe, fixed_keys)) for recipe in recipes]

    written_keys = set(_written_values(data))
    if "train.demonstrations" in written_keys and not own.train.demonstrations:  # The user has ruled them out.
        recipes = [recipe for recipe in recipes if recipe.defining_key != "train.demonstrations"]
    if "policy.thumbnail" in written_keys:
        written_keys.add("policy.cnn")
    suitable = [recipe for recipe in recipes if _is_valid(data, recipe)] or recipes[:1]
    suitable = [recipe for recipe in suitable if recipe.values.get("agent.constrained")] or suitable
    has_agent_setting = any(key.startswith("agent.") for key in written_keys - _KEYS_OF_ANY_ALGORITHM)
    if has_agent_setting or "policy.log_std_init" in written_keys:
        only = _cheapest_that_suits(suitable).algorithm
        suitable = [recipe for recipe in suitable if recipe.algorithm == only]

    # A recipe whose point the user has overruled, such as its `gamma`, would go under a false name.
    return [suitable[0], *(recipe for recipe in suitable[1:] if recipe.defining_key not in written_keys)]


def _without_settings(recipe: Recipe, fixed_keys: frozenset[str]) -> Recipe:
    """Return a recipe that leaves these settings to the user, and those whose default follows from them."""
    left_out = set(fixed_keys)
    if "policy.width" in fixed_keys:
        left_out |= {"policy.layers", "policy.value_width"}
    if "policy.scale_actions" in fixed_keys:
        left_out.add("policy.action_range")
    return replace(recipe, values={key: value for key, value in recipe.values.items() if key not in left_out})


def _is_valid(data: dict[str, Any], recipe: Recipe) -> bool:
    """Return whether the user's agent and policy, with each marker left out, are valid beside a recipe's values."""
    sections = {name: dict(data.get(name) or {}) for name in ("agent", "policy", "train", "runtime")}
    sections["train"].pop("weights", None)  # They go with objectives, which are not looked at here.
    for (section, name, *_), _ in list(find_markers(sections)):
        if section == "agent" and name not in ALGORITHMS[recipe.algorithm].model_fields:
            return False
        sections[str(section)].pop(name, None)

    candidate = sections | {"env": {"id": ""}}
    for key, value in recipe.values.items():
        set_at(candidate, split_key(key), value)
    settings = validate_settings(candidate)
    return settings is not None and not find_incompatibilities(settings, None)


def _for_fine_tuning(recipes: list[Recipe], form: Mapping[str, Any]) -> Recipe:
    """Return the one recipe that trains a policy of that form further, gently."""
    unknown = Recipe("", "", {})
    model = next((recipe for recipe in recipes if recipe.algorithm == form["agent.algorithm"]), unknown)
    how_to_learn = {key: value for key, value in model.values.items() if not key.startswith(("env.", "policy."))}
    how_to_learn.pop("agent.exploration_bonus", None)  # It would lead the policy away from what it has learnt.
    values = how_to_learn | {"agent.learning_rate": _FINE_TUNING_RATE, **form}
    reason = "It keeps the algorithm and the network of train.init_from."
    return Recipe("fine-tuning", reason, values, updates_per_step=model.updates_per_step)


def _for_a_fixed_length(recipes: list[Recipe], written: Mapping[str, Any], *, is_compared: bool) -> Recipe:
    """Return the first choice with schedules, as it is trained for a number of steps that is known beforehand.

    Where many trainings are compared, that is PPO if possible, which is by far the cheapest for the same steps.
    """
    recipe = _cheapest_that_suits(recipes) if is_compared else recipes[0]
    lowered = [key for key in _LOWERED_OVER_TRAINING if recipe.values.get(key) and f"{key}_schedule" not in written]
    return replace(recipe, values={**recipe.values, **{f"{key}_schedule": "linear" for key in lowered}})


def _cheapest_that_suits(recipes: list[Recipe]) -> Recipe:
    """Return PPO's first recipe, unless there is none or the task calls for hindsight, which PPO lacks."""
    if "agent.replay_buffer_class" in recipes[0].values:
        return recipes[0]
    return next((recipe for recipe in recipes if recipe.algorithm == DEFAULT_ALGORITHM), recipes[0])


def _fill_in(document: Document, recipe: Recipe) -> None:
    """Give the document a recipe's values. A marked setting gets its value as the marker's default."""
    for key, value in recipe.values.items():
        path = split_key(key)
        marker = get_at(document.data, path)
        if not is_marker(marker):
            document.inherit({key: value})
        elif isinstance(marker, dict):
            marker.setdefault("default", value)
        else:
            set_at(document.data, path, {"tune": True, "default": value})
