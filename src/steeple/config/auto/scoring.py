"""How often, and on how many episodes, `agent: auto` scores a policy: as much as a small share of its time allows.

The *curve* is the validations during a training, which steer the search. The *ending* is the last validation, the test
and the comparison with references. A *recipe* has values for the settings by dotted key. A simulator that waits gets
*explorers*, processes that step it for training, and as many *evaluators*, which share the scored episodes.
"""

from dataclasses import replace
from typing import Any

from steeple.config.auto.plan import Recipe
from steeple.config.auto.situation import Situation
from steeple.config.checks.env_traits import can_share_episodes
from steeple.config.sections.settings import Settings
from steeple.config.sections.train import round_up
from steeple.envs.config import UserCode
from steeple.envs.traits.lookup import traits_of

_CURVE_SHARE = 0.035
"""Each pause of a trial adds a point beside these. With those and the ending, scoring takes under 8% of the time."""
_CURVE_POINTS = 40
"""The curve of a training that takes all the time has about this many points. Every point plays the same episodes, so
more points on fewer episodes would steer the search towards what suits just those."""
_SECONDS_BETWEEN_POINTS = (1.5, 12.0)
_CURVE_EPISODES = (3, 20)
_COSTLY_POINT_SHARE = 0.015
_COSTLY_CURVE_EPISODES = 2
"""A point has only so many episodes if it would otherwise take more than that share of all the time."""
_CUSTOM_SCORING_SECONDS = 10.0
"""The least time between points if the user's own function scores them, since its cost is not known."""

_SCORINGS_IN_ENDING = 6
_MOST_EPISODES = 100
_CHEAP_ENDING_SHARE = 0.025
"""Episodes beyond the usual number are played only if the ending stays within this share of the time."""
_COSTLY_ENDING_SHARE = 0.04
"""There are fewer than the usual number if the ending would otherwise take more than this."""
_FEWEST_EPISODES = 10


def with_scoring(recipe: Recipe, situation: Situation, own: Settings, code: UserCode) -> Recipe:
    """Return a recipe with values for those settings of scoring that the user's `own` settings leave open."""
    assert situation.seconds
    written = own.evaluate.model_fields_set
    values: dict[str, Any] = {}

    evaluators = own.runtime.evaluator_count
    explorers = min(recipe.values.get("runtime.explorers", own.runtime.explorers), situation.explorers)
    if explorers and "evaluators" not in own.runtime.model_fields_set and can_share_episodes(own, code):
        evaluators = explorers
        values["runtime.evaluators"] = evaluators
    episode_seconds = situation.episode_seconds / evaluators

    # The cases of a fixed list are divided between validation and testing by the number of episodes, which must stay.
    follows_seeds = own.env.uses_hooks or traits_of(own.env_config(code, scoring=True)).episode_order != "cursor"
    episodes = own.evaluate.episodes
    if "episodes" not in written and follows_seeds and not own.env.cases and not own.has_custom_scoring:
        episodes = _count_final_episodes(situation.seconds / episode_seconds, usual=episodes)
        values["evaluate.episodes"] = episodes

    interval = _clamp(situation.seconds / _CURVE_POINTS, _SECONDS_BETWEEN_POINTS)
    curve_episodes = episodes if own.evaluate.keep == "best" else own.evaluate.curve_episodes
    if "curve_episodes" not in written and own.evaluate.keep != "best":
        curve_episodes = int(_clamp(_CURVE_SHARE * interval / episode_seconds, _CURVE_EPISODES))
        if curve_episodes * episode_seconds > _COSTLY_POINT_SHARE * situation.seconds:
            curve_episodes = _COSTLY_CURVE_EPISODES
        curve_episodes = min(round_up(max(curve_episodes, situation.scored_copies), evaluators), episodes)
        values["evaluate.curve_episodes"] = curve_episodes

    if "every" not in written:
        interval = max(interval, curve_episodes * episode_seconds / _CURVE_SHARE)
        if own.has_custom_scoring:
            interval = max(interval, _CUSTOM_SCORING_SECONDS)
        steps = interval / situation.seconds_per_step(recipe.updates_per_step)
        values["evaluate.every"] = max(1, min(int(float(f"{steps:.1g}")), situation.affordable_steps // 4))
    return replace(recipe, values={**recipe.values, **values})


def _count_final_episodes(playable: float, *, usual: int) -> int:
    """Return the episodes of each scoring in the ending, if all the time would allow `playable` episodes."""
    in_all_the_time = playable / _SCORINGS_IN_ENDING
    cheap_episodes = int(_CHEAP_ENDING_SHARE * in_all_the_time) // 10 * 10
    if cheap_episodes > usual:
        return min(cheap_episodes, _MOST_EPISODES)
    return int(_clamp(_COSTLY_ENDING_SHARE * in_all_the_time, (_FEWEST_EPISODES, usual)))


def _clamp(value: float, bounds: tuple[float, float]) -> float:
    return min(max(value, bounds[0]), bounds[1])
