"""The `evaluate:` section, which says how a policy is scored, and on which version of the task.

The *task* is the part of the `env:` section that can change an episode's rewards or end, such as its arguments and
wrappers. A search may tune those values, but scores every trial at the user's own, so that an easier task cannot win.
*Validation* episodes choose between policies, and separate *test* episodes judge the chosen one.
"""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PlainValidator, ValidationError

from steeple.common.fields import CaseInsensitive, Count, Flag, Section, as_bool
from steeple.common.suggestions import suggest_name
from steeple.config.document import join_key
from steeple.config.sections.env import TASK_KEYS, EnvSettings
from steeple.config.sections.goals import RETURN
from steeple.config.sections.search import Seed
from steeple.errors import InputError
from steeple.policy.file import SB3_PREFIX

RANDOM_REFERENCE = "random"
CONSTANT_REFERENCE = "constant"
BUILT_IN_REFERENCES = (RANDOM_REFERENCE, CONSTANT_REFERENCE)
"""What every final policy is compared with, beside the user's own `references`: random actions, and the best constant
action."""

MAX_OBJECTIVES = 3

_DIRECTIONS = ("maximize", "minimize")
_DEFAULT_CURVE_EPISODES = 5
_FUNCTION_REFERENCE = re.compile(r".+:\s*[\w<>]+")
"""Matches `file.py:function`, `module:function`, and `module:<lambda>` for a function that was given from Python."""


def matches_searched_name(written: str, dimension_name: str) -> bool:
    """Return whether an entry of `as_searched` refers to the searched setting with that dotted key.

    The entry may be the whole key, the key of something that encloses the setting, or an argument's bare name.
    """
    spellings = (written, f"env.{written}", f"env.args.{written}")
    return any(re.match(rf"{re.escape(spelling)}($|[.\[])", dimension_name) for spelling in spellings)


def names_a_rule(reference: str) -> bool:
    """Return whether a value of `references` names a function, as `file.py:function` does, and not a policy's file."""
    return bool(_FUNCTION_REFERENCE.fullmatch(reference)) and not reference.startswith(SB3_PREFIX)


def _check_references(references: dict[str, str]) -> dict[str, str]:
    """Refuse a reserved name, and a file of code that is given without its function."""
    for name, reference in references.items():
        if name.strip().lower() in BUILT_IN_REFERENCES:
            cause = f"cannot have the name {name!r}, which is reserved: that reference is always scored."
            raise InputError(cause, kind="reserved_reference_name", advice="Give yours another name.")
        if reference.strip().endswith(".py"):
            cause = f"names the file {reference}, but no function in it."
            raise InputError(cause, kind="incomplete_reference", advice=f"Write {reference}:your_function.")
    return {name: reference.strip() for name, reference in references.items()}


def _parse_objective(value: Any) -> str | tuple[str, ...]:
    """Read one objective, or a list of the names of two or three metrics."""
    written = value if isinstance(value, list | tuple) else [value]
    if not (written and all(isinstance(name, str) for name in written)):
        advice = "Give a metric's name, a list of such names, or file.py:function."
        raise InputError(f"cannot be {value!r}.", kind="wrong_type", advice=advice)
    names = tuple(RETURN if name.strip().lower() == RETURN else name.strip() for name in written)
    if len(names) == 1:
        return names[0]

    if len(names) > MAX_OBJECTIVES:
        advice = f"Keep up to {MAX_OBJECTIVES}, and put limits on the others under `require`."
        raise InputError(f"has {len(names)} objectives.", kind="too_many_objectives", advice=advice)
    if len(set(names)) < len(names):
        raise InputError("names an objective twice.", kind="duplicate_objective", advice="Name each once.")
    if any(":" in name for name in names):
        advice = "Put what it measures into `info`, and declare that under `metrics`."
        raise InputError("cannot have a function in a list.", kind="function_among_objectives", advice=advice)
    return names


def _parse_direction(value: Any) -> str | tuple[str, ...]:
    written = value if isinstance(value, list | tuple) and value else [value]
    directions = tuple(str(direction).strip().lower() for direction in written)
    for direction, as_written in zip(directions, written, strict=True):
        if direction not in _DIRECTIONS:
            advice = suggest_name(str(as_written), _DIRECTIONS)
            raise InputError(f"cannot be {as_written!r}.", kind="unknown_option", advice=advice)
    return directions[0] if len(directions) == 1 else directions


_Objective = Annotated[str | tuple[str, ...], PlainValidator(_parse_objective, json_schema_input_type=str | list[str])]
_Direction = Literal["maximize", "minimize"]
_Directions = Annotated[
    str | tuple[str, ...], PlainValidator(_parse_direction, json_schema_input_type=_Direction | list[_Direction])
]


def _check_task_overrides(overrides: dict[str, Any]) -> dict[str, Any]:
    """Refuse an `evaluate.env` that has anything but valid values for the keys of `env` that define the task."""
    for key in overrides:
        if key not in TASK_KEYS:
            raise InputError(f"cannot have {key!r}.", kind="unknown_setting", advice=suggest_name(key, TASK_KEYS))
    try:
        EnvSettings.model_validate({"id": ""} | overrides)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"has a wrong {join_key(first['loc'])}: {first['msg']}.", kind="invalid_value") from None
    return overrides


def _parse_names_or_flag(value: Any) -> bool | tuple[str, ...]:
    """Read `as_searched`, which is one name, a list of names, true or false."""
    if isinstance(value, str):
        return (value.strip(),)
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        return tuple(name.strip() for name in value)
    try:
        return as_bool(value)
    except ValueError:
        advice = "Write true, or a list of names such as [env.args.size]."
        raise InputError(f"cannot be {value!r}.", kind="wrong_type", advice=advice) from None


def _default_curve_episodes(fields: dict[str, Any]) -> int:
    episodes: int = fields["episodes"]
    return episodes if fields["keep"] == "best" else min(_DEFAULT_CURVE_EPISODES, episodes)


class EvaluateSettings(Section):
    """How a policy is scored."""

    episodes: Count = 30
    """Episodes behind a trained policy's validation score, and as many again behind its test score."""
    max_episodes: Count = 10_000
    """The most test episodes that one policy plays in order to prove or disprove the bounds under `require`."""
    every: Count | None = None
    """Steps between the points of the learning curve. By default, a tenth of `train.steps`."""
    keep: Annotated[Literal["auto", "last", "best"], CaseInsensitive] = "auto"
    """Which policy a training ends with: the `last`, the one that did `best` at any point of the learning curve, or
    (`auto`) the last unless an earlier one is clearly better."""
    curve_episodes: Count = Field(default_factory=_default_curve_episodes)
    """Episodes at each point of the learning curve. By default 5, or `episodes` if that is fewer or the best policy
    is kept."""
    actions: Annotated[Literal["greedy", "sampled"], CaseInsensitive] = "greedy"
    """Take the likeliest action (`greedy`), or sample as in training (`sampled`)."""
    objective: _Objective = RETURN
    """The score: an episode's mean undiscounted `return`, a metric's mean, or what `file.py:function` returns. With a
    list of two or three metrics, `tune` finds the best trade-offs between them."""
    objective_args: dict[str, Any] = {}
    """Further arguments of your objective function."""
    objective_wrapped: Flag = False
    """Set this if your objective function takes no `env`, but passes the policy observations that have been through
    `env.wrappers`. Otherwise such a function gets a policy that takes the bare environment's observations."""
    direction: _Directions = "maximize"
    """Which scores count as better, or a list with that for each objective. With one, training still seeks reward."""
    references: Annotated[dict[str, str], AfterValidator(_check_references)] = {}
    """Your own ways to act, by name, which `train` and `tune` compare the final policy with: a rule from observation to
    action as `file.py:function`, a policy file, or `sb3:model.zip`."""
    env_args: dict[str, Any] = {}
    """Environment arguments that are pinned while scoring, whatever training used."""
    as_searched: Annotated[
        bool | tuple[str, ...], PlainValidator(_parse_names_or_flag, json_schema_input_type=bool | str | list[str])
    ] = False
    """Searched values that change the task and are yours to choose, so that each trial is scored with its own: a list
    of their names, or true for all. The others are scored at your own value."""
    env: Annotated[dict[str, Any], AfterValidator(_check_task_overrides)] = {}
    """Values that replace those of the `env` section in scored episodes, though not for your own objective function.
    Without `id`, the `args` and `reset_options` here are merged into those of `env`. A search fills this in, to score
    a trial at your own value of whatever changes the task."""
    max_episode_steps: Count | None = None
    """The time limit while scoring. By default the environment's, or 10,000 if it has none."""
    seed: Seed | None = None
    """The seed of the validation episodes. By default, the experiment's `seed`."""
    save_videos: Flag = False
    """Record a video of the final policy. The report shows it."""

    def is_scored_as_searched(self, name: str) -> bool:
        """Return whether each trial is scored with its own value of the searched setting with that dotted key."""
        if isinstance(self.as_searched, bool):
            return self.as_searched
        return any(matches_searched_name(written, name) for written in self.as_searched)

    @property
    def objective_function(self) -> str | None:
        """The reference to the user's objective function, or None if the objective is the return or a metric."""
        return self.objective if isinstance(self.objective, str) and ":" in self.objective else None

    @property
    def objectives(self) -> dict[str, int]:
        """Each objective, with 1 if it is to be maximized and -1 if it is to be minimized."""
        names = [self.objective] if isinstance(self.objective, str) else self.objective
        directions = [self.direction] * len(names) if isinstance(self.direction, str) else self.direction
        return {name: 1 if direction == "maximize" else -1 for name, direction in zip(names, directions, strict=False)}

    @property
    def has_several_objectives(self) -> bool:
        """Whether `objective` is a list."""
        return not isinstance(self.objective, str)
