"""Checking what an experiment aims at: its metrics, its requirements and its objectives.

Each problem is reported at the path of the key to change. A *front* is what `tune` finds for several objectives.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from steeple.common.suggestions import suggest_name
from steeple.config.document import Document, PathAndProblem, get_at, set_at
from steeple.config.search_space import Dimension
from steeple.config.sections.evaluate import MAX_OBJECTIVES
from steeple.config.sections.goals import OBJECTIVE, RETURN, WEIGHTED_SUM
from steeple.config.sections.scenarios import NOMINAL
from steeple.config.sections.settings import Settings
from steeple.envs.vector_reward import component_names, is_component_name
from steeple.envs.wrappers.original_return import ORIGINAL_RETURN
from steeple.errors import Problem

OBJECTIVE_PATH = ("evaluate", "objective")


def find_goal_problems(settings: Settings, *, spaces_are_known: bool) -> Iterator[PathAndProblem]:
    """Yield the reserved names among the metrics and the scenarios (test conditions), and each unknown metric."""
    for name in {RETURN, ORIGINAL_RETURN, OBJECTIVE, WEIGHTED_SUM} & settings.metrics.keys():
        cause = "is the name of a metric that Steeple has itself."
        advice = "Take another, and give the key as `info`."
        yield ("metrics", name), Problem(cause, kind="reserved_name", advice=advice)
    for name in settings.scenarios:
        if name.lower() == NOMINAL:
            cause = "is the name of the file's own conditions."
            yield ("scenarios", name), Problem(cause, kind="reserved_name", advice="Give the scenario another.")
    if spaces_are_known or "objective" in settings.evaluate.model_fields_set:  # A vector reward may yet supply some.
        yield from _objective_list_problems(settings)
    if settings.has_custom_scoring:
        return

    known = [name for name in settings.metric_names if name != WEIGHTED_SUM]
    how_to_declare = "Others are declared under `metrics`."
    for objective in settings.evaluate.objectives.keys() - set(known):
        advice = f"{suggest_name(objective, known)} {how_to_declare} A function is written file.py:name."
        yield ("evaluate", "objective"), Problem(f"cannot be {objective!r}.", kind="unknown_metric", advice=advice)
    for name in settings.require.keys() - set(known):
        advice = f"{suggest_name(name, known)} {how_to_declare}"
        yield ("require", name), Problem("is not a metric.", kind="unknown_metric", advice=advice)


def find_front_problems(settings: Settings, space: Sequence[Dimension]) -> Iterator[PathAndProblem]:
    """Yield whatever does not go with the search for a front."""
    if settings.search.method != "race":
        cause = f"cannot be {settings.search.method} with several objectives, which have a search of their own."
        yield ("search", "method"), Problem(cause, kind="conflicting_settings", advice="Remove it.")
    for dimension in space:
        if dimension.path[:2] == ("train", "weights"):
            cause = "is searched in any case, if there are several objectives."
            yield dimension.path, Problem(cause, kind="conflicting_settings", advice="Remove the marker.")


def declare_vector_reward(template: dict[str, Any], size: int, document: Document) -> None:
    """Add each component of a vector reward to an experiment's metrics and, unless it names any, to its objectives."""
    names = component_names(size)
    template["metrics"] = dict.fromkeys(names, "sum") | (template.get("metrics") or {})
    if get_at(template, OBJECTIVE_PATH) is not None:
        return
    if size <= MAX_OBJECTIVES:
        set_at(template, OBJECTIVE_PATH, names)
        return
    document.report(
        OBJECTIVE_PATH,
        f"is needed, since the reward has {size} components.",
        kind="too_many_objectives",
        advice=f"List up to {MAX_OBJECTIVES} of {names[0]} to {names[-1]}, or write return for the sum of all.",
    )


def _objective_list_problems(settings: Settings) -> Iterator[PathAndProblem]:
    """Yield what does not suit the number of objectives."""
    evaluate = settings.evaluate
    count = len(evaluate.objective) if evaluate.has_several_objectives else 1
    lists = {("evaluate", "direction"): evaluate.direction, ("train", "weights"): settings.train.weights}
    for path, values in lists.items():
        if isinstance(values, tuple) and (len(values) != count or count == 1):
            cause = f"has {len(values)} entries, and evaluate.objective names {count}."
            advice = "Give one for each objective." if count > 1 else "List the objectives there, or remove this."
            yield path, Problem(cause, kind="wrong_length", advice=advice)
    if settings.sb3 and is_component_name(evaluate.objective):
        cause = "can be one component of the reward only for Steeple's own engine. SB3 would learn from their sum."
        yield (
            OBJECTIVE_PATH,
            Problem(cause, kind="not_supported_by_sb3", advice="Take one of its algorithms, or return."),
        )
    if count == 1:
        return

    if ORIGINAL_RETURN in evaluate.objectives:
        cause = f"cannot have {ORIGINAL_RETURN} in a list, since training does not see the rewards within the wrappers."
        advice = "Put that reward into `info`, and declare it under `metrics`."
        yield OBJECTIVE_PATH, Problem(cause, kind="objective_cannot_steer", advice=advice)
    if not any(settings.objective_weights):
        yield ("train", "weights"), Problem("are all 0.", kind="out_of_range", advice="Give one that is above 0.")
    if settings.sb3 or settings.env.uses_hooks:
        cause = "can be a list only for Steeple's own engine, which weighs the objectives in training."
        yield (
            OBJECTIVE_PATH,
            Problem(cause, kind="not_supported_by_sb3", advice="Take one of its algorithms, or one objective."),
        )
