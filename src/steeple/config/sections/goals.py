"""The `metrics:` and `require:` sections, and the `Goal` that ranks policies by them.

A *metric* is a number that is measured in each scored episode, such as its return. A *requirement* is a bound on a
metric's mean. The *objective* is the metric to maximize or minimize among the policies that meet the requirements.
"""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import PlainValidator, model_validator

from steeple.common.fields import CaseInsensitive, Flag, Real, Section, as_number
from steeple.config.document import problem_from_error
from steeple.errors import InputError

RETURN = "return"
"""The name of the built-in metric that is an episode's undiscounted return."""
OBJECTIVE = "objective"
"""The name of the built-in metric that is whatever the user's objective function returns."""
WEIGHTED_SUM = "weighted_sum"
"""The name of the built-in metric that is the score if there are several objectives: their sum, by `train.weights`."""

_RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISON = re.compile(r"\s*(?P<relation>[<>]=?)\s*(?P<limit>.+?)\s*(?P<percent>%?)\s*")
_SMALLEST_EXCESS = 1e-12
"""Keeps a value that equals a strict limit from counting as meeting it."""


class MetricSettings(Section):
    """A metric of each scored episode, read from `info`. `cost: sum` is short for `cost: {per_episode: sum}`."""

    per_episode: Annotated[Literal["sum", "mean", "max", "last", "any"], CaseInsensitive]
    """How the values of an episode's steps are combined into one. `any` gives 1 if any of them is not 0."""
    info: str | None = None
    """The key in `info`, with dots for nested ones. By default, the metric's name."""
    default: Real | None = None
    """What a step without that key counts as. By default such a step is left out."""
    sparse: Flag = False
    """Set this if the key is in `info` only when its event, such as a collision, happens, so that its absence counts as
    0. Otherwise a key that was never seen may be misspelt, and meets no requirement."""

    @property
    def value_when_absent(self) -> float | None:
        """What a step without the key counts as, which is `default`, or else 0 if the metric is `sparse`.

        A sparse metric's key is in `info` only when its event happens.
        """
        return 0.0 if self.sparse and self.default is None else self.default

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        return {"per_episode": data} if isinstance(data, str) else data


class Bound(NamedTuple):
    """A comparison that a metric has to satisfy, such as `< 0.01`."""

    relation: str
    """One of `<`, `<=`, `>` and `>=`."""
    limit: float

    @classmethod
    def parse(cls, text: Any) -> "Bound":
        """Read a comparison such as "< 0.01" or "≥ 95%"."""
        match = _COMPARISON.fullmatch(str(text).replace("≤", "<=").replace("≥", ">="))
        if not match:
            advice = 'Write a comparison in quotes, as in "< 0.01" or ">= 95%".'
            raise InputError(f"cannot be {text!r}.", kind="invalid_comparison", advice=advice)
        try:
            number = as_number(match["limit"].replace("−", "-"))
        except ValueError as error:
            raise InputError(problem_from_error(error, "has a limit that ")) from None
        return cls(match["relation"], number / 100 if match["percent"] else float(number))

    @property
    def sign(self) -> int:
        """1 for a lower limit, which higher values meet, and -1 for an upper limit."""
        return -1 if "<" in self.relation else 1

    def excess(self, value: float) -> float:
        """Return 0 if `value` meets the bound, or else how far off it is, as a share of the limit unless that is 0."""
        if _RELATIONS[self.relation](value, self.limit):
            return 0.0
        scale = abs(self.limit) or 1
        return max(abs(value - self.limit) / scale, _SMALLEST_EXCESS)

    def __str__(self) -> str:
        return f"{self.relation} {self.limit:.12g}"


def weighted_sum(weights: Mapping[str, float], metrics: Mapping[str, float]) -> float:
    """Return an episode's score under several objectives, given their signed weights."""
    return sum(weight * metrics[name] for name, weight in weights.items())


def score_sign(evaluate: Mapping[str, Any]) -> int:
    """Return 1 if higher scores are better under a stored `evaluate` section, and otherwise -1.

    The weighted sum of several objectives has their signs in it.
    """
    return -1 if evaluate["direction"] == "minimize" and isinstance(evaluate["objective"], str) else 1


def normalize_bound(text: Any) -> str:
    """Return a comparison in its standard spelling, so that "<5%" becomes "< 0.05"."""
    return str(Bound.parse(text))


Requirement = Annotated[str, PlainValidator(normalize_bound, json_schema_input_type=str)]
"""The type of a setting that holds a `Bound` as text."""


@dataclass(frozen=True)
class Goal:
    """Ranks policies by their metrics: first by how nearly they meet the requirements, and then by the objective.

    Each method takes one policy's mean of every metric, by name.
    """

    objective: str
    """The name of the metric to optimize."""
    sign: int
    """1 to maximize the objective, and -1 to minimize it."""
    bounds: Mapping[str, Bound]
    """The requirements, by the name of their metric."""

    def signed_objective(self, metrics: Mapping[str, float]) -> float:
        """Return the objective's value, with the sign that makes higher better."""
        return self.sign * metrics[self.objective]

    def shortfall(self, metrics: Mapping[str, float]) -> float:
        """Return the sum of how far each requirement is missed, which is 0 if all are met."""
        return sum(bound.excess(metrics[name]) for name, bound in self.bounds.items())

    def rank_key(self, metrics: Mapping[str, float]) -> tuple[float, float]:
        """Return a sort key that is higher for a better policy."""
        return -self.shortfall(metrics), self.signed_objective(metrics)

    def describe_misses(self, metrics: Mapping[str, float]) -> list[str]:
        """Return a phrase for each requirement that is not met."""
        return [
            f"{name} is {metrics[name]:.4g} and must be {bound}"
            for name, bound in self.bounds.items()
            if bound.excess(metrics[name])
        ]
