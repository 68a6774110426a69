"""Building the web page's form for an experiment file, with a row for each setting and each environment argument.

A *marker* is what the file has in the place of a searched value: `tune`, `{tune: [low, high]}` or `{choose: [a, b]}`.
"""

import typing
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from steeple.agents import ALGORITHMS
from steeple.common.fields import Section, help_text, is_number
from steeple.config.auto.plan import DEFAULT_SECONDS
from steeple.config.auto.resolve import wants_auto
from steeple.config.document import KeyPath, get_at
from steeple.config.parse.branches import ALGORITHM_PATH
from steeple.config.parse.validation import number_type_name, section_class_at, validate_settings
from steeple.config.search_space import SEARCHABLE_SECTIONS, is_marker, wants_built_in_range, with_built_in_range
from steeple.config.sections.search import METHODS
from steeple.config.sections.settings import AUTO, DEFAULT_ALGORITHM, Settings
from steeple.config.starter import range_around
from steeple.envs.user_code.signature import ConstructorArgument, ConstructorSignature
from steeple.web.editor.rows import FormRow, RowInputs, format_as_typed, format_choices, parse_typed

_COMMON_KEYS = {"algorithm", "normalize", "max_episode_steps", "layers", "width", "activation"}
"""The settings whose rows are always shown, and never hidden under "more settings"."""
_COMMON_BUDGET_PATHS = (("search", "budget"), ("train", "steps"), ("search", "confirm_seeds"))
_BUDGET_PATHS = (*_COMMON_BUDGET_PATHS, ("search", "method"), ("seed",))
_AUTO_BUDGET_PATHS = (("search", "time"), ("train", "steps"), ("search", "confirm_seeds"), ("seed",))
_USUAL_SEARCH_PATHS = (("search", "budget"), ("search", "method"))
"""Under `agent: auto`, a value for one of these asks for a usual search, so it has a row only if the file gives it."""
_CHOSEN_BY_AUTO = (
    ("agent",),
    ("policy",),
    ("env", "normalize"),
    ("env", "reward_offset"),
    ("env", "frame_stack"),
    ("train", "steps"),
)
"""The sections and the settings of the form whose defaults do not apply under `agent: auto`."""
_AGENT_KEYS_OF_AUTO = ("algorithm", "gamma")
"""Any other key of `agent` would narrow auto's choice to one algorithm, so it has a row only if the file gives it."""
_BOOLEANS = ("false", "true")
_OPTIONS_BY_PATH: dict[KeyPath, tuple[str, ...]] = {
    ALGORITHM_PATH: (AUTO, *ALGORITHMS),
    ("search", "method"): METHODS,
    ("env", "normalize"): (*_BOOLEANS, "observations", "rewards"),
}
"""The menus of the settings whose options cannot be read from their types."""
_ALGORITHM_HELP = (
    "The way of learning. `auto` chooses it for you, and `ppo` suits most tasks. The YAML takes others too."
)
_TYPE_NAMES = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text", "tuple": "a list"}


@dataclass(frozen=True)
class FormGroup:
    """Rows under one heading."""

    name: str
    title: str
    help: str
    rows: list[FormRow]


def build_form(data: dict[Any, Any], signature: ConstructorSignature | None) -> list[FormGroup]:
    """Return the form for a parsed experiment file. `signature` is its environment's constructor's, if known.

    Short forms such as `env: CartPole-v1` must have been expanded in `data`.
    """
    defaults = _default_settings(data)
    default_values = defaults.to_dict()

    is_auto = wants_auto(data)
    # Auto has no settings of its own, so the rows take their types and their help from PPO's.
    typed_data = data | {"agent": {"algorithm": DEFAULT_ALGORITHM}} if is_auto else data

    def setting_row(path: KeyPath) -> FormRow:
        section = section_class_at(path[:-1], typed_data)
        assert section
        default = get_at(default_values, path)
        row = _setting_row(path, section, get_at(data, path), default, defaults.agent.searched_by_default)
        return _under_auto(row, data) if is_auto else row

    def section_rows(name: str, *, without: Container[str] = ()) -> list[FormRow]:
        section = section_class_at((name,), typed_data)
        keys = list(section.model_fields) if section else []
        if is_auto and name == "agent":
            keys = [key for key in keys if key in _AGENT_KEYS_OF_AUTO or get_at(data, (name, key)) is not None]
        return [setting_row((name, key)) for key in keys if key not in without]

    env_rows = _argument_rows(data, signature) + section_rows("env", without=("id", "args", "folder"))
    budget_paths: Sequence[KeyPath] = _BUDGET_PATHS
    if is_auto:
        budget_paths = [*_AUTO_BUDGET_PATHS, *(path for path in _USUAL_SEARCH_PATHS if get_at(data, path) is not None)]
    budget_rows = [setting_row(path) for path in budget_paths]
    return [
        FormGroup("budget", "Budget", "How long to search, and how to confirm the winner.", budget_rows),
        FormGroup("env", "Environment", "The world that the agent acts in.", env_rows),
        FormGroup("agent", "Agent", "How it learns from what happens.", section_rows("agent")),
        FormGroup("policy", "Policy", "The network that turns what it sees into what it does.", section_rows("policy")),
    ]


def _under_auto(row: FormRow, data: dict[Any, Any]) -> FormRow:
    """Return a row with the default that applies under `agent: auto`."""
    if row.path == ALGORITHM_PATH:  # Once there is an `agent` section, leaving this out means PPO.
        return replace(row, default=DEFAULT_ALGORITHM if "agent" in data else AUTO)
    if row.path == ("search", "time"):
        return replace(row, default=f"{DEFAULT_SECONDS / 60:g}m", is_common=True)
    is_chosen = row.path in _CHOSEN_BY_AUTO or row.path[:1] in _CHOSEN_BY_AUTO
    return replace(row, default=AUTO) if is_chosen else row


def _default_settings(data: dict[Any, Any]) -> Settings:
    """Return the settings of an experiment that gives nothing but this one's algorithm, if that is built in."""
    name = get_at(data, ALGORITHM_PATH)
    is_built_in = isinstance(name, str) and name.lower() in ALGORITHMS
    settings = validate_settings({"env": {"id": ""}, "agent": {"algorithm": name} if is_built_in else {}})
    assert settings
    return settings


def _setting_row(
    path: KeyPath, section: type[Section], written: Any, default: Any, usually_searched: Container[str]
) -> FormRow:
    """Return the row of one of Steeple's own settings. `usually_searched` are the algorithm's usual keys to tune."""
    key = str(path[-1])
    annotation = section.model_fields[key].annotation
    is_numeric = bool(number_type_name(annotation))
    options = _OPTIONS_BY_PATH.get(path) or (() if is_numeric else _options_of_type(annotation))

    suggested = getattr(section, "ranges", {}).get(key)
    if path[0] not in SEARCHABLE_SECTIONS or path == ALGORITHM_PATH:
        suggested = None
    elif not suggested and options:
        suggested = {"choose": list(map(parse_typed, options))}
    elif not suggested and is_numeric:
        suggested = _marker_around(default)

    help_lines = _ALGORITHM_HELP if path == ALGORITHM_PATH else help_text(section, key)
    return _make_row(
        path,
        help=" ".join(help_lines.split()),
        default=default,
        options=options,
        suggested_marker=suggested,
        written=written,
        is_common=key in _COMMON_KEYS or key in usually_searched or path in _COMMON_BUDGET_PATHS or written is not None,
    )


def _argument_rows(data: dict[Any, Any], signature: ConstructorSignature | None) -> list[FormRow]:
    """Return a row for each argument that the file gives, or that the environment's constructor takes."""
    written = get_at(data, ("env", "args"))
    if not isinstance(written, dict):
        written = {}
    arguments = dict.fromkeys(written, ConstructorArgument())
    if signature:
        arguments |= signature.arguments
    arguments.pop("render_mode", None)
    return [_argument_row(name, argument, written.get(name)) for name, argument in arguments.items()]


def _argument_row(name: str, argument: ConstructorArgument, written: Any) -> FormRow:
    """Return the row of one argument of the environment, which has the value `written` in the file."""
    if argument.kind in ("int", "float"):
        suggested = _marker_around(argument.default)
    elif argument.kind == "bool":
        suggested = {"choose": [False, True]}
    else:
        suggested = {"choose": [argument.default] if argument.has_default else []}

    type_name = f", {_TYPE_NAMES[argument.kind]}" if argument.kind else ""
    description = argument.help or f"An argument of this environment{type_name}."
    return _make_row(
        ("env", "args", name),
        help=f"{description} It needs a value." if argument.is_required else description,
        default=argument.default,
        options=_BOOLEANS if argument.kind == "bool" else (),
        suggested_marker=suggested,
        written=written,
        is_common=True,
    )


def _make_row(
    path: KeyPath,
    *,
    help: str,
    default: Any,
    options: tuple[str, ...],
    suggested_marker: Mapping[str, Any] | None,
    written: Any,
    is_common: bool,
) -> FormRow:
    """Return the row of a setting that has the value `written` in the file.

    `suggested_marker` fills the search's inputs until the file has a marker. It is None if nothing may be searched.
    """
    marker: Any = suggested_marker
    is_tuned = False
    if suggested_marker and is_marker(written):
        is_tuned = True
        marker = with_built_in_range(written, suggested_marker) if wants_built_in_range(written) else written

    search_kind = _search_kind_of(marker)
    if search_kind:
        inputs = _search_inputs(marker, value=marker.get("default") if is_tuned else written, is_tuned=is_tuned)
    else:  # Whatever the inputs cannot hold stays as it is written.
        inputs = RowInputs(value=format_as_typed(written))

    if options:
        # The menu also gets any other value that the file has. The choices are put in the order of their checkboxes.
        values_in_file = [*inputs.choices, inputs.value] if inputs.value else inputs.choices
        options = tuple(dict.fromkeys([*options, *values_in_file]))
        inputs = replace(inputs, choices=tuple(option for option in options if option in inputs.choices))
    return FormRow(
        path=path,
        help=help,
        default=format_as_typed(default),
        options=options,
        search_kind=search_kind,
        inputs=inputs,
        is_common=is_common,
    )


def _search_kind_of(marker: Any) -> Literal["range", "choices"] | None:
    """Return which inputs can hold a marker completely, or None if neither kind can."""
    bounds = get_at(marker, ("tune",))
    if isinstance(bounds, list) and len(bounds) == 2 and marker.keys() <= {"tune", "log", "default"}:
        return "range"
    if isinstance(get_at(marker, ("choose",)), list) and marker.keys() <= {"choose", "default"}:
        return "choices"
    return None


def _search_inputs(marker: Mapping[str, Any], *, value: Any, is_tuned: bool) -> RowInputs:
    """Return a row's inputs, with the marker's range or choices filled in."""
    inputs = RowInputs(value=format_as_typed(value), tuned=is_tuned)
    if "choose" in marker:
        return replace(inputs, choices=format_choices(marker["choose"]))
    low, high = marker["tune"]
    return replace(inputs, low=format_as_typed(low), high=format_as_typed(high), log=marker.get("log") is True)


def _options_of_type(annotation: Any) -> tuple[str, ...]:
    """Return the values of the first `Literal` or `bool` within a type."""
    if annotation is bool:
        return _BOOLEANS
    if typing.get_origin(annotation) is Literal:
        return tuple(map(format_as_typed, typing.get_args(annotation)))
    inner_options = map(_options_of_type, typing.get_args(annotation))
    return next(filter(None, inner_options), ())


def _marker_around(default: Any) -> dict[str, Any]:
    """Return a range around a default, or one with empty bounds if the default gives no scale."""
    if not is_number(default) or not default:
        return {"tune": [None, None]}
    return {"tune": range_around(default, is_integer=isinstance(default, int))}
