"""`AutoPlan`, what `agent: auto` has decided for an experiment, and `Recipe`, one of the things that it may train.

A *dotted key* names a setting, as `agent.gamma` does. A *marked* setting is one that the user has asked to be searched.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from steeple.config.auto.situation import Situation
from steeple.config.document import get_at, set_at, split_key

DEFAULT_SECONDS = 600.0
"""The time that auto takes at most, if the user gives none."""
RECIPE_PARAM = "recipe"
"""The entry of a trial's `params` that has the name of its recipe."""
STORED_CHOICE_KEY = "the first choice of auto"
"""The name under which a folder of results keeps that recipe among its defaults, so that it goes on with the same."""

_OPEN_SECTIONS = ("agent.", "policy.")
_OTHER_OPEN_KEYS = (
    "env.normalize",
    "env.reward_offset",
    "env.frame_stack",
    "train.envs",
    "runtime.explorers",
    "train.demonstrations",
    "train.demonstration_episodes",
    "train.critic_warmup_steps",
)
_TIMED_KEYS = ("train.steps", "evaluate.every", "evaluate.episodes", "evaluate.curve_episodes", "runtime.evaluators")
"""The settings that follow from the time that there is, if auto decides on the length of training."""


@dataclass(frozen=True)
class Recipe:
    """One way to train an agent."""

    name: str
    reason: str
    """A sentence on what it suits."""
    values: Mapping[str, Any]
    """By dotted key, its value of each setting that the user has left open or has marked."""
    defining_key: str | None = None
    """If it is a variation on another recipe, the setting that the variation is about."""
    updates_per_step: float | None = None
    """If it learns from a replay buffer, about how many gradient steps follow each step of the environment."""

    @property
    def algorithm(self) -> str:
        """The name of the algorithm that it trains."""
        return str(self.values["agent.algorithm"])


@dataclass(frozen=True)
class AutoPlan:
    """The recipes for one experiment, and what they rest on."""

    situation: Situation
    recipes: tuple[Recipe, ...]
    """The most promising first. The experiment's own `settings` are those of the first."""
    fixed_keys: frozenset[str]
    """The settings to which the user has given a value, or a marker with a `default`."""
    marked_keys: frozenset[str]
    is_adaptive: bool
    """Whether auto decides as it goes what to train, and for how long. If not, its first choice is trained or searched
    around just as a named algorithm is."""
    is_implied: bool
    """Whether the file has no `agent` section at all."""
    seeks_front: bool = False
    """Whether it is for a search with several objectives. That has trainings of one length, which auto may choose."""

    @property
    def first_choice(self) -> Recipe:
        """The recipe that `train` uses."""
        return self.recipes[0]

    @property
    def sets_own_time(self) -> bool:
        """Whether the command gets `DEFAULT_SECONDS` if the user gives it no time."""
        return self.is_adaptive or (self.seeks_front and self.is_open("train.steps"))

    def may_choose(self, key: str) -> bool:
        """Return whether a setting is of the kind that auto decides, unless the user does."""
        is_timed = key in _TIMED_KEYS if self.is_adaptive else self.seeks_front and key == "train.steps"
        return key.startswith(_OPEN_SECTIONS) or key in _OTHER_OPEN_KEYS or is_timed

    def is_open(self, key: str) -> bool:
        """Return whether the user has neither given nor marked a setting."""
        return key not in self.fixed_keys and key not in self.marked_keys

    def switch_recipe(self, data: dict[str, Any], params: Mapping[str, Any]) -> None:
        """Replace the first choice in an experiment's unchecked `data` with the values in a trial's `params`."""
        for key in filter(self.is_open, self.first_choice.values):
            *section_path, name = split_key(key)
            del get_at(data, tuple(section_path))[name]
        for key, value in params.items():
            if key != RECIPE_PARAM and self.is_open(key):
                set_at(data, split_key(key), value)
