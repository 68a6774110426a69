"""What `agent: auto` has chosen and why, as the results of `train` and `tune` hold it, and what `check` foresees."""

from dataclasses import dataclass
from typing import Literal

MoreTime = Literal["likely", "unlikely", "unknown"]


@dataclass(frozen=True)
class AutoPreview:
    """What `agent: auto` would do, as `check` finds it. A *recipe* is one way to train."""

    situation: tuple[str, ...]
    """A sentence for each thing that auto found out about the environment."""
    first_choice: str
    """The name of the recipe that `train` would use."""
    recipes: dict[str, str]
    """By name, what each recipe that `tune` may try suits. The most promising comes first."""
    is_train_adaptive: bool
    """Whether `train` ends when it stops improving, so that `train_seconds` is its time limit and no estimate."""
    is_tune_adaptive: bool
    """The same for `tune` and `tune_seconds`. If not, `tune` searches around one recipe."""


@dataclass(frozen=True)
class AutoSummary:
    """The choice of `agent: auto`. A *recipe* is one way to train: an algorithm with its settings and its network."""

    recipe: str
    """The name of the recipe behind the final policy."""
    reason: str
    """What that recipe suits."""
    situation: tuple[str, ...]
    """A sentence for each thing that auto found out about the environment."""
    tried: tuple[str, ...]
    """The names of all the recipes that were trained, in order."""
    more_time: MoreTime | None = None
    """Whether more time is `likely` or `unlikely` to give a better policy, or `unknown` if it is too early to say.

    It is None if the length of training was not auto's to decide.
    """
