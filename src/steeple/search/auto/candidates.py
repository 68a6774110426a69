"""The new trials of `agent: auto`: candidates, which start from nothing, and refinements, which branch off.

A *candidate* is a recipe, with a value for each *marked* setting: one that the user has asked to be searched. A
*refinement* goes on from the weights of the *leader*, the best trial so far, with one of the agent's settings changed.
A trial's `params` have its recipe's name, the recipe's values and the marked values, by dotted key.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from steeple.config.auto.plan import RECIPE_PARAM, AutoPlan, Recipe
from steeple.config.experiment import Experiment
from steeple.config.search_space import baseline_params, grid_size
from steeple.search.unit_cube import UnitCube
from steeple.store.records import Fork, TrialRecord

_CANDIDATES_PER_MARK = 5
_RANDOM_CANDIDATES_PER_MARK = 2
"""So many values of the marked settings are drawn from their whole ranges, and later ones near the leader's."""
_NEIGHBOUR_SPREAD = 0.2
_NUM_DRAWS = 20
_SPREADING_QUANTILE = 0.8
"""A draw from the whole ranges is taken only if it lies further from the earlier values than this share of draws."""

_HORIZON_FACTOR = 3
_MAX_GAMMA = 0.9999
_MIN_GAMMA = 0.5


def _further(discount: float) -> float:
    return min(round(1 - (1 - discount) / _HORIZON_FACTOR, 4), _MAX_GAMMA)


def _nearer(discount: float) -> float:
    return max(round(1 - (1 - discount) * _HORIZON_FACTOR, 4), _MIN_GAMMA)


_Refinements = Sequence[tuple[str, Callable[[Any], Any]]]
_ON_POLICY_REFINEMENTS: _Refinements = (
    ("gamma", _further),
    ("ent_coef", lambda _: 0.0),
    ("gae_lambda", _further),
    ("ent_coef", lambda weight: max(3 * weight, 0.01)),
    ("gae_lambda", _nearer),
    ("gamma", _nearer),
)
"""Each setting with how to change it, in the order in which they are tried. The score is not discounted, and is that of
greedy actions, so looking further ahead and exploring less come first."""
_OFF_POLICY_REFINEMENTS: _Refinements = (
    ("gamma", _further),
    ("n_steps", lambda _: 1),
    ("gradient_steps", lambda count: max(1, count // 2)),
    ("n_steps", lambda count: count + 2),
    ("gamma", _nearer),
)


class TrialFactory:
    """Makes the next trial of an experiment. What it makes follows from the trials that there are.

    Trials before `first_counted_trial` come from a search over other ranges.
    """

    def __init__(self, experiment: Experiment, first_counted_trial: int = 0) -> None:
        assert experiment.auto
        self._experiment = experiment
        self._plan: AutoPlan = experiment.auto
        self._first_counted_trial = first_counted_trial
        self._cube = UnitCube(experiment.space)
        num_combinations = grid_size(experiment.space, _CANDIDATES_PER_MARK + 1)
        self._num_other_values = min(_CANDIDATES_PER_MARK * len(experiment.searched), num_combinations - 1)
        """How many sets of marked values are worth screening, beside the user's own."""

    @property
    def num_wanted(self) -> int:
        """How many candidates are worth screening, if there is the time."""
        return len(self._plan.recipes) + self._num_other_values

    @property
    def own_values(self) -> dict[str, Any]:
        """The user's own values of the marked settings. One that auto has supplied is moved into its range."""
        supplied_keys = self._plan.marked_keys & self._plan.first_choice.values.keys()
        moved = {
            dimension: dimension.domain.middle()
            for dimension in self._experiment.space
            if dimension.name in supplied_keys and dimension.default not in dimension.domain
        }
        return baseline_params(self._experiment.space, moved)

    def first_params(self) -> dict[str, Any]:
        """Return the params of the first choice, with the user's own values."""
        return self._params_of(self._plan.first_choice, self.own_values)

    def with_own_values(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return a trial's params with the user's own values in the place of its marked ones."""
        return self._unmarked_values(params) | self.own_values

    def candidate(self, number: int, started: Sequence[TrialRecord], leader: TrialRecord | None) -> TrialRecord:
        """Return the candidate after those `started`: an untried recipe, or the leader's with other marked values.

        With marked settings the two take turns. If neither is left, it is the leader's recipe on a new seed.
        """
        if not started:
            return TrialRecord(number, self.first_params())

        model = (leader or started[0]).params
        tried_names = {trial.params[RECIPE_PARAM] for trial in started}
        untried = [recipe for recipe in self._plan.recipes if recipe.name not in tried_names]
        is_turn_of_marks = len(started) - len(tried_names) < min(len(tried_names), self._num_other_values)
        if untried and not is_turn_of_marks:
            return TrialRecord(number, self._params_of(untried[0], self._marked_values(model)))

        return TrialRecord(number, self._unmarked_values(model) | self._propose_marked_values(number, started, model))

    def refinement(self, number: int, leader: TrialRecord, step: int, num_earlier: int) -> TrialRecord:
        """Return a trial that goes on from the leader at that step, with the next setting in turn changed."""
        options = list(self._changes_to_try(leader, step))
        change = options[num_earlier % len(options)] if options else {}
        changes = [(at, params) for at, params in leader.changes if at < step]
        if change:
            changes.append((step, change))
        return TrialRecord(number, dict(leader.params), changes=changes, fork=Fork(leader.number, step, leader.number))

    def _params_of(self, recipe: Recipe, marked_values: dict[str, Any]) -> dict[str, Any]:
        open_values = {key: value for key, value in recipe.values.items() if self._plan.is_open(key)}
        return {RECIPE_PARAM: recipe.name} | open_values | marked_values

    def _marked_values(self, params: dict[str, Any]) -> dict[str, Any]:
        names = {dimension.name for dimension in self._experiment.space}
        return {key: value for key, value in params.items() if key in names}

    def _unmarked_values(self, params: dict[str, Any]) -> dict[str, Any]:
        marked = self._marked_values(params)
        return {key: value for key, value in params.items() if key not in marked}

    def _propose_marked_values(
        self, number: int, started: Sequence[TrialRecord], model: dict[str, Any]
    ) -> dict[str, Any]:
        """Return values of the marked settings that no candidate has had or, if none are found, the model's."""
        if not self._experiment.searched:
            return self._marked_values(model)

        rng = np.random.default_rng([self._experiment.settings.seed, number])
        tried = [self._marked_values(trial.params) for trial in started]
        counted = [trial for trial in started if trial.number >= self._first_counted_trial]
        num_distinct = len({repr(self._marked_values(trial.params)) for trial in counted})
        is_local = num_distinct > _RANDOM_CANDIDATES_PER_MARK * len(self._experiment.searched)
        points = rng.random((_NUM_DRAWS, self._cube.num_axes))
        if is_local:
            nearby = self._cube.to_point(model) + rng.normal(0, _NEIGHBOUR_SPREAD, points.shape)
            points = np.where(np.isnan(nearby), points, nearby)

        # A setting that does not apply has no coordinate, and adds nothing to a distance.
        offsets = self._cube.snap(points)[:, None] - np.array([self._cube.to_point(values) for values in tried])
        gaps = np.nansum(offsets**2, axis=2).min(axis=1)
        if not gaps.any():
            return self._marked_values(model)
        is_far_enough = gaps > 0 if is_local else gaps >= np.quantile(gaps[gaps > 0], _SPREADING_QUANTILE)
        return self._cube.to_params(points[is_far_enough.argmax()])

    def _changes_to_try(self, leader: TrialRecord, step: int) -> Iterator[dict[str, Any]]:
        """Yield each refinement of a setting that the user has left open, if it would change anything."""
        agent = self._experiment.trial_settings(leader.params, leader.changes).at_step(step - 1).agent
        for name, refine in _OFF_POLICY_REFINEMENTS if agent.off_policy else _ON_POLICY_REFINEMENTS:
            present = None if agent.hindsight and name == "n_steps" else getattr(agent, name, None)
            if present is not None and self._plan.is_open(f"agent.{name}") and refine(present) != present:
                yield {f"agent.{name}": refine(present)}
