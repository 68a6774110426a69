"""Fitting auto's recipes to what the user knows and asks: their demonstrations, rules, limits and trade-offs.

A *recipe* has values for the settings by dotted key. A *reference* is a rule or an older policy of the user's, which
the final policy is compared with.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from steeple.config.auto.plan import Recipe
from steeple.config.auto.situation import Situation
from steeple.config.sections.settings import DEFAULT_ALGORITHM, Settings

_GENTLE_LEARNING = {"agent.learning_rate": 3e-4, "agent.ent_coef": 0.0, "agent.exploration_bonus": 0.0}
"""What is to be learnt from a good start. Larger steps, or a push to explore, would first undo it."""
_PREPARATION_SHARE = 0.1
"""Playing the demonstrations and warming the critic up may each take this share of a training's steps."""
_FEWEST_EPISODES = 2

_TRAININGS_PER_OBJECTIVE = 10
_SEARCH_SHARE = 0.55
_FEWEST_STEPS = 20_000
_LARGEST_SHARE = 0.2
"""A training for a front has at least so many steps, unless those would take more than this share of the time."""
_FRONT_BONUS = 0.1


def with_guidance(recipes: list[Recipe], own: Settings, situation: Situation) -> list[Recipe]:
    """Return the recipes that start from the user's demonstrations or references, and that keep their limits."""
    if own.train.demonstrations:
        gentle = _gentle_values(own, situation)
        recipes = [_add(recipe, gentle) for recipe in recipes if recipe.defining_key != "agent.exploration_bonus"]
    elif not (own.train.init_from or own.runtime.cluster):  # A reference's files are not sent to a cluster.
        standard = next(recipe for recipe in recipes if recipe.algorithm == DEFAULT_ALGORITHM)
        imitating = [_from_reference(standard, name, own, situation) for name in own.evaluate.references]
        can_surely_imitate = not (own.env.wrappers or own.env.atari)  # A wrapper may hide the reference's actions.
        place = 0 if situation.is_reward_sparse and can_surely_imitate and not situation.has_goals else 1
        recipes = [*recipes[:place], *imitating, *recipes[place:]]

    if own.limits_on_steps:
        recipes = [_add(recipe, {"agent.constrained": True}) for recipe in recipes]
    return recipes


def steps_for_front(situation: Situation, own: Settings, seconds: float) -> int:
    """Return the length of each training in a search for a front that has so much time."""
    affordable = replace(situation, seconds=seconds, steps=None).affordable_steps
    num_trainings = _TRAININGS_PER_OBJECTIVE * len(own.evaluate.objectives)
    steps = _SEARCH_SHARE * affordable * own.runtime.worker_count / num_trainings
    steps = min(max(steps, _FEWEST_STEPS), _LARGEST_SHARE * affordable)
    return max(1, int(float(f"{steps:.2g}")))


def for_a_front(recipe: Recipe, steps: int | None) -> Recipe:
    """Return a recipe for the trainings of a front, which have `steps` unless the user has said how many.

    It explores, since what is quickest to find is seldom the best under other weights.
    """
    values = {} if steps is None else {"train.steps": steps}
    explores = "agent.exploration_bonus" in recipe.values and "train.critic_warmup_steps" not in recipe.values
    bonus = {"agent.exploration_bonus": _FRONT_BONUS, "agent.exploration_bonus_schedule": "linear"} if explores else {}
    return replace(recipe, values={**recipe.values, **values, **bonus})


def _from_reference(standard: Recipe, name: str, own: Settings, situation: Situation) -> Recipe:
    values = {
        **standard.values,
        **_gentle_values(own, situation),
        "train.demonstrations": own.evaluate.references[name],
    }
    values["train.demonstration_episodes"] = _count_episodes(own, situation)
    reason = f"It first imitates your reference {name}, and then improves on it."
    return Recipe(f"PPO from {name}", reason, values, defining_key="train.demonstrations")


def _gentle_values(own: Settings, situation: Situation) -> dict[str, Any]:
    warmup_steps = min(own.train.critic_warmup_steps, round(_PREPARATION_SHARE * situation.affordable_steps))
    values = {**_GENTLE_LEARNING, "train.critic_warmup_steps": warmup_steps}
    if own.train.demonstrations_kind in ("rule", "policy"):
        values["train.demonstration_episodes"] = _count_episodes(own, situation)
    return values


def _count_episodes(own: Settings, situation: Situation) -> int:
    affordable = int(_PREPARATION_SHARE * situation.affordable_steps / situation.horizon)
    return min(own.train.demonstration_episodes, max(affordable, _FEWEST_EPISODES))


def _add(recipe: Recipe, values: Mapping[str, Any]) -> Recipe:
    """Return a recipe of PPO with more values. Any other is left as it is."""
    return replace(recipe, values={**recipe.values, **values}) if recipe.algorithm == DEFAULT_ALGORITHM else recipe
