"""The `env:` section, which names the environment, its arguments and its wrappers."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import PlainValidator

from steeple.common.fields import Count, Flag, Real, Section, as_integer
from steeple.common.suggestions import suggest_name
from steeple.envs.user_code.hooks import HOOKS_PREFIX
from steeple.errors import InputError

TASK_KEYS = ("id", "vector", "args", "reset_options", "max_episode_steps", "wrappers")
"""The keys of `env` that define the task, since they can change an episode's rewards or how it ends."""

_Cases = int | Literal[False] | None
_Normalize = bool | Literal["observations", "rewards"]


def _parse_normalize(value: Any) -> bool | str:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value.lower() in ("observations", "rewards"):
        return value.lower()
    advice = suggest_name(value, ["true", "false", "observations", "rewards"])
    raise InputError(f"cannot be {value!r}.", kind="unknown_option", advice=advice)


def _parse_cases(value: Any) -> int | None:
    if value is None or value is False:
        return value
    if value is True or as_integer(value) < 1:
        raise InputError(
            f"cannot be {str(value).lower()}.",
            kind="invalid_case_count",
            advice="Give the number of cases, or false if there is no list.",
        )
    return as_integer(value)


class WrapperSettings(Section):
    """A Gymnasium wrapper to put around the environment."""

    id: str
    """A name in `gymnasium.wrappers`, `module:Class` or `file.py:Class`."""
    args: dict[str, Any] = {}
    """The wrapper's arguments, other than the environment."""


class EnvSettings(Section):
    """The environment, and how its observations and rewards are prepared."""

    # The built-in search ranges, for a setting whose value is just `tune`.
    ranges: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "frame_stack": {"tune": [1, 4]},
        "normalize": {"choose": [False, True]},
    }

    id: str
    """A Gymnasium id, `module:id`, `module:Class` or `file.py:Class`. A function can stand for a class. EnvPool's
    and gymnax's ids are written `envpool:ID` and `gymnax:ID`."""
    vector: Flag | None = None
    """Step all copies in one call of a batched simulator. For a registered id, true takes its vector entry point. By
    default, true for a batched simulator's class, and for a function that takes `num_envs`."""
    args: dict[str, Any] = {}
    """The arguments of the environment's constructor."""
    reset_options: dict[str, Any] = {}
    """What every `reset` is given as its `options`."""
    folder: str | None = None
    """What paths are relative to, and the environment's working directory. By default, this file's folder."""
    max_episode_steps: Count | None = None
    """Cut episodes off at this length. By default, the registered limit if there is one."""
    atari: Flag = False
    """Apply the usual Atari preprocessing. Scores stay those of whole games."""
    wrappers: tuple[WrapperSettings, ...] = ()
    """The wrappers to put around the environment, innermost first."""
    frame_stack: Count = 1
    """How many of the latest observations the policy sees."""
    normalize: Annotated[_Normalize, PlainValidator(_parse_normalize, json_schema_input_type=_Normalize)] = False
    """Rescale `observations`, `rewards` or both (`true`) for learning. Scores keep their own units."""
    reward_offset: Real = 0.0
    """A constant part of every reward, which is left out for learning. Scores keep it, and ending an episode early is
    worth what it was."""

    action_mask: Flag | None = None
    """Take only the actions that `info["action_mask"]` or an `action_masks()` method allows. By default, true if the
    environment has either."""
    isolate: Flag | None = None
    """Give each copy of the environment a process of its own. By default, true if copies are found to disturb each
    other."""
    cases: Annotated[_Cases, PlainValidator(_parse_cases, json_schema_input_type=_Cases)] = None
    """For an environment that takes its next case, such as a recorded day, from a list at each reset, whatever the
    seed: the list's length. False if it has none. By default, found by trying it."""
    reseed: Flag | None = None
    """Give every training episode a seed, which exact resumption needs. By default true, except for Atari and for
    a batched simulator."""

    @property
    def uses_hooks(self) -> bool:
        """Whether functions (hooks) written for AgentForge, another tuning tool, build and score the environment."""
        return self.id.startswith(HOOKS_PREFIX)

    def normalizes(self, what: Literal["observations", "rewards"]) -> bool:
        """Return whether the `normalize` setting covers observations, or rewards."""
        return self.normalize in (True, what)
