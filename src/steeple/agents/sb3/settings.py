"""The `agent:` section for one of Stable-Baselines3's classes, made from the arguments of its constructor.

Where Steeple has a *similar* built-in algorithm, such as PPO for SB3's TRPO, the section borrows that algorithm's
checks of values, and its ranges for a hyperparameter search. The section is the part of an experiment file that holds
the hyperparameters.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, PlainValidator, create_model

from steeple.agents import ALGORITHMS, Algorithm
from steeple.agents.algorithm import Schedule, SearchRanges
from steeple.agents.sb3.catalog import SB3ClassInfo
from steeple.common.fields import CaseInsensitive, Flag, Integer, NonNegative, Real, Section, as_integer
from steeple.common.suggestions import suggest_name
from steeple.errors import InputError

_KeyPath = tuple[str | int, ...]

_SIMILAR_ALGORITHMS = {
    "MaskablePPO": "ppo",
    "RecurrentPPO": "ppo",
    "TRPO": "ppo",
    "QRDQN": "dqn",
    "TQC": "sac",
    "CrossQ": "sac",
}
"""The algorithm whose search ranges an SB3 class takes, where that is not the one of the same name.

SB3's CrossQ keeps SAC's, under which stored searches began.
"""
_FALLBACK_RANGES: SearchRanges = {"learning_rate": {"tune": [0.002, 0.2], "log": True}}
_TYPES_BY_ANNOTATION = {"int": Integer, "float": Real, "bool": Flag, "str": str}
_SCHEDULE_ANNOTATION = "Callable[[float], float]"
_NORMALIZE_ARGS = ("clip_obs", "clip_reward", "epsilon", "gamma", "norm_obs_keys")


def _parse_train_freq(value: Any) -> int | tuple[int, str]:
    """Accept a number of steps, or SB3's pair of a number and its unit."""
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    count, unit = value if is_pair else (value, "step")
    if unit not in ("step", "episode") or as_integer(count) < 1:
        raise InputError(
            f"cannot be {value!r}.",
            kind="invalid_train_freq",
            advice="Write a number of steps from 1 up, or [1, episode].",
        )
    return as_integer(count) if unit == "step" else (as_integer(count), unit)


def _check_normalize_args(args: dict[str, Any]) -> dict[str, Any]:
    """Refuse any argument of `VecNormalize` that a user cannot set."""
    for name in args:
        if name not in _NORMALIZE_ARGS:
            raise InputError(
                f"cannot have {name!r}.", kind="unknown_argument", advice=suggest_name(name, _NORMALIZE_ARGS)
            )
    return args


class CallbackSettings(Section):
    """One of SB3's callbacks: its class, and the arguments of its constructor."""

    id: str
    args: dict[str, Any] = {}


class SB3Settings(Algorithm):
    """The settings that all of SB3's algorithms have. `create_sb3_settings_class` makes a subclass for each one."""

    description: ClassVar[SB3ClassInfo]
    """What the constructor of SB3's class accepts."""

    policy: str | None = None
    """A policy class. By default, the one that suits the observations."""
    callbacks: tuple[CallbackSettings, ...] = ()
    normalize_args: Annotated[dict[str, Any], AfterValidator(_check_normalize_args)] = {}
    """Further arguments of `VecNormalize`."""

    @property
    def has_regular_updates(self) -> bool:
        """Whether updates come at steps that are known beforehand, and not at the ends of episodes."""
        trains_by_episodes = isinstance(getattr(self, "train_freq", 1), tuple)
        return self.description.name != "ARS" and not trains_by_episodes

    @property
    def rollout_length(self) -> int:
        """The steps that each environment takes between two updates, or 1 if that varies."""
        return int(getattr(self, "train_freq", self.n_steps)) if self.has_regular_updates else 1

    @property
    def has_schedule(self) -> bool:
        """Whether a setting, or DQN's epsilon, depends on how many steps are left."""
        return super().has_schedule or hasattr(self, "exploration_fraction")

    @property
    def critic_key(self) -> str | None:
        """The key under which SB3's `net_arch` has the critic's layers, or None if there is no separate critic."""
        if hasattr(self, "gae_lambda"):
            return "vf"
        if self.off_policy and "Box" in self.actions:
            return "qf"
        return None

    @property
    def policy_arguments(self) -> tuple[str, ...] | None:
        """The keys that `policy_kwargs` can have, or None if the policy class is the user's own."""
        policies = self.description.policies
        return policies.get(self.policy) if self.policy else next(iter(policies.values()))


def find_class_references(data: Any, path: _KeyPath = ()) -> Iterator[tuple[_KeyPath, str]]:
    """Yield each place in an `agent:` section at which text stands for a class, together with that text."""
    if not isinstance(data, Mapping):
        return
    for key, value in data.items():
        if isinstance(value, str) and (key == "activation_fn" or str(key).endswith("_class")):
            yield (*path, key), value
        yield from find_class_references(value, (*path, key))


def create_sb3_settings_class(description: SB3ClassInfo) -> type[SB3Settings]:
    """Make the settings class for one of SB3's algorithms."""
    similar = ALGORITHMS.get(_SIMILAR_ALGORITHMS.get(description.name, description.name.lower()))
    fields = _field_definitions(description, similar)
    settings_class = create_model(description.name, __base__=SB3Settings, **fields)
    settings_class.description = description
    settings_class.off_policy = description.off_policy

    ranges = similar.ranges if similar else _FALLBACK_RANGES
    searched_by_default = similar.searched_by_default if similar else tuple(ranges)
    settings_class.ranges = {name: values for name, values in ranges.items() if name in fields}
    settings_class.searched_by_default = tuple(name for name in searched_by_default if name in fields)

    action_kinds = similar.actions if similar else ("Box", "Discrete")
    settings_class.actions = tuple(kind for kind in action_kinds if kind not in ("Dict", "Tuple"))
    if description.name == "MaskablePPO":
        settings_class.actions = ("Discrete", "MultiDiscrete")
    settings_class.policy_defaults = similar.policy_defaults if similar else {"activation": "relu"}
    settings_class.fixed_at_start = _settings_fixed_at_start(settings_class, similar)
    return settings_class


def _settings_fixed_at_start(settings_class: type[SB3Settings], similar: type[Algorithm] | None) -> tuple[str, ...]:
    """Return the settings that SB3 builds into the model or its replay buffer, which cannot change later in a run."""
    fixed = list((similar or Algorithm).fixed_at_start)
    for name in settings_class.model_fields:
        if name == "policy" or name.endswith(("_kwargs", "_class", "_args")):
            fixed.append(name)
    if settings_class.off_policy:
        fixed += ["n_steps", "optimize_memory_usage"]
    return (*fixed, "use_sde")


def _field_definitions(description: SB3ClassInfo, similar: type[Algorithm] | None) -> dict[str, Any]:
    """Return each setting's type and default, as pydantic's `create_model` takes them."""
    fields: dict[str, Any] = {}
    for name, (annotation, default) in description.arguments.items():
        fields[name] = (_field_type(name, annotation, default, similar), default)
        if _SCHEDULE_ANNOTATION in annotation:
            fields[f"{name}_schedule"] = (Schedule, "constant")
    if "action_noise" in fields:
        fields["action_noise_type"] = (Annotated[Literal["normal", "ornstein-uhlenbeck"], CaseInsensitive], "normal")

    # Every `Algorithm` inherits `gamma` and `n_steps`, which some of SB3's classes do not take.
    for name, inherited in Algorithm.model_fields.items():
        if name not in fields and name != "algorithm":
            fields[name] = (_refusing_type(description.name), Field(inherited.default, exclude=True))
    return fields


def _field_type(name: str, annotation: str, default: Any, similar: type[Algorithm] | None) -> Any:
    """Return the type that validates one argument, given the text of SB3's annotation for it."""
    if name == "train_freq":
        return Annotated[int | tuple[int, str], PlainValidator(_parse_train_freq)]
    if name == "action_noise":
        return NonNegative | None
    if name.endswith("_kwargs"):
        return dict[str, Any] | None

    if similar and name in similar.model_fields:
        field_type = similar.model_fields[name].rebuild_annotation()
    else:
        known_types = (_TYPES_BY_ANNOTATION[part] for part in annotation.split(" | ") if part in _TYPES_BY_ANNOTATION)
        field_type = next(known_types, Any)

    if default is None and field_type is not Any:
        return field_type | None
    return field_type


def _refusing_type(class_name: str) -> Any:
    """Return a type that accepts no value at all."""

    def refuse(value: Any) -> Any:
        raise InputError(f"is not a setting of {class_name}.", kind="not_supported_by_sb3", advice="Remove it.")

    return Annotated[Any, PlainValidator(refuse)]
