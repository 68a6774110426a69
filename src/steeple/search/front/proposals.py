"""Choosing the next trial of a search for a Pareto front: the weights of its objectives, and its marked values.

The first trials are the user's own values and each objective alone. Most later ones aim into a *gap* between two
neighbours on the front, with the weights under which both score the same, so that anything better lies between them
(Aneja and Nair, 1979). The rest have random weights, which also try to push the front's ends further out.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from steeple.config.experiment import WEIGHTS_PARAM, Experiment
from steeple.search.unit_cube import UnitCube
from steeple.spaces.layout import Array
from steeple.stats.pareto import pareto_front

_SHARE_IN_GAPS = 0.7
_GAP_JITTER = 0.15
_RANDOM_SPREAD = 1.5
"""The standard deviation of the logarithm of a random weight, in units of its objective's range."""
_SHARE_OF_RANDOM_VALUES = 0.3
_NEIGHBOUR_SPREAD = 0.15


class Outcome(NamedTuple):
    """A trial that has finished."""

    params: dict[str, Any]
    point: Array
    """Its validation mean of each objective, signed so that higher is better."""


def propose_params(experiment: Experiment, number: int, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Return the params of the trial with that number, given the trials that have finished."""
    own_values = experiment.baseline_params
    num_objectives = len(experiment.settings.evaluate.objectives)
    if number == 0:
        return own_values
    if number <= num_objectives:
        return own_values | {WEIGHTS_PARAM: np.eye(num_objectives)[number - 1].tolist()}

    rng = np.random.default_rng([experiment.settings.seed, number])
    points = np.array([outcome.point for outcome in outcomes]).reshape(-1, num_objectives)
    spans = np.ptp(points, axis=0) if len(points) else np.zeros(num_objectives)
    ranges = np.where(spans > 0, spans, np.maximum(np.abs(points).max(axis=0, initial=0), 1))
    front = pareto_front(points)

    weights = rng.lognormal(0, _RANDOM_SPREAD, num_objectives)
    model = int(rng.choice(front)) if front else None
    if len(front) > 1 and rng.random() < _SHARE_IN_GAPS:
        first, second = (front[index] for index in _choose_gap(points[front] / ranges, rng))
        weights = _balance(weights, (points[first] - points[second]) / ranges)
        weights *= rng.lognormal(0, _GAP_JITTER, num_objectives)
        model = int(rng.choice([first, second]))

    weights /= ranges
    rounded = [float(f"{weight:.3g}") for weight in weights / weights.sum()]
    model_params = own_values if model is None else outcomes[model].params
    return _vary_marked_values(experiment, model_params, rng) | {WEIGHTS_PARAM: rounded}


def _choose_gap(front: Array, rng: np.random.Generator) -> tuple[int, int]:
    """Draw two points with no third between them. The chance of a pair grows with its distance."""
    pairs = list(itertools.combinations(range(len(front)), 2))
    distances = np.linalg.norm(front[:, None] - front[None], axis=2)
    neighbours = [(a, b) for a, b in pairs if not (np.maximum(distances[a], distances[b]) < distances[a, b]).any()]
    sizes = np.array([distances[pair] ** 2 for pair in neighbours])
    return neighbours[rng.choice(len(neighbours), p=sizes / sizes.sum())]


def _balance(weights: Array, difference: Array) -> Array:
    """Rescale weights so that two points which differ by `difference`, and do not dominate each other, tie."""
    gains = weights * difference
    totals: Array = np.where(difference > 0, gains[gains > 0].sum(), -gains[gains < 0].sum())
    return np.asarray(weights / totals)


def _vary_marked_values(experiment: Experiment, model: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """Return values of the marked settings: mostly near those of a trial on the front, and otherwise anywhere."""
    if not experiment.searched:
        return experiment.baseline_params
    cube = UnitCube(experiment.space)
    anywhere = rng.random(cube.num_axes)
    if rng.random() < _SHARE_OF_RANDOM_VALUES:
        return cube.to_params(anywhere)
    nearby = cube.to_point(model) + rng.normal(0, _NEIGHBOUR_SPREAD, cube.num_axes)
    return cube.to_params(np.where(np.isnan(nearby), anywhere, nearby.clip(0, 1)))
