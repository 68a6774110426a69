"""Reading which arguments an environment or a wrapper takes, with their types and defaults, without building it.

Steeple checks the arguments in an experiment file against these. A *reference* is the text that names an environment or
a wrapper, such as `CartPole-v1` or `file.py:Class`. The *creator* is the class or function behind that text, which is
called to build one. `code` says where the user's files are.
"""

import inspect
import math
import re
import types
import typing
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from gymnasium.envs.registration import EnvSpec

from steeple.credentials.redaction import redact_data
from steeple.envs.config import UserCode
from steeple.envs.simulators.recognition import NUM_ENVS, as_batched, is_atari_creator, is_jax_class
from steeple.envs.user_code.locate import Creator, creator_of, locate_env, locate_wrapper

ArgumentKind = Literal["int", "float", "bool", "str", "tuple"]
_KIND_BY_TYPE: dict[Any, ArgumentKind] = {int: "int", float: "float", bool: "bool", str: "str", tuple: "tuple"}
_MAX_HELP_LENGTH = 200


@dataclass(frozen=True)
class ConstructorArgument:
    """What is known about one keyword argument of a constructor. With no fields given, nothing is."""

    kind: ArgumentKind | None = None
    """The type of value that the argument takes, or None if that is unknown or is no `ArgumentKind`."""
    is_annotated: bool = False
    """Whether `kind` comes from a type annotation. Otherwise it is only the type of the default."""
    is_required: bool = False
    has_default: bool = False
    """Whether there is a default that a YAML file could state."""
    default: Any = None
    help: str = ""
    """The argument's description in the docstring of the constructor or of its class."""
    is_inherited: bool = False
    """Whether only a base class lists the argument. The subclass may set it itself, or pass **kwargs elsewhere."""

    def item(self, key: str | int) -> "ConstructorArgument":
        """Describe one item of an argument that is a list or a mapping, as far as its default tells."""
        if type(self.default) not in (list, dict):
            return ConstructorArgument()
        try:
            return _with_default(ConstructorArgument(), self.default[key])
        except (LookupError, TypeError):
            return ConstructorArgument()


@dataclass(frozen=True)
class ConstructorSignature:
    """The keyword arguments that the constructor of an environment or a wrapper takes."""

    id: str
    """The text that names the environment or wrapper. A Gymnasium id is given in full, as in `CartPole-v1`."""
    arguments: dict[str, ConstructorArgument]
    accepts_any_keyword: bool
    """Whether the constructor may also take names that `arguments` does not list."""
    is_atari: bool = False
    """Whether the environment is an Atari game whose observations are pictures."""
    is_batched: bool = False
    """Whether it looks like a batched simulator, which steps many copies. Its `num_envs` is not among `arguments`."""

    @property
    def can_render(self) -> bool:
        """Whether the environment can be given a `render_mode`."""
        return self.accepts_any_keyword or "render_mode" in self.arguments


def read_signature(
    reference: str, code: UserCode, *, is_wrapper: bool, vector: bool | None = None
) -> ConstructorSignature:
    """Import the environment or wrapper that text such as `file.py:Class` names, and return its signature.

    `vector` is the setting `env.vector`.
    """
    spec_or_creator = locate_wrapper(reference, code) if is_wrapper else locate_env(reference, code)
    batched = None if is_wrapper else as_batched(spec_or_creator, vector)
    creator = creator_of(batched or spec_or_creator)
    arguments, accepts_any_keyword = arguments_of(creator, is_wrapper=is_wrapper)
    if batched:
        arguments.pop(NUM_ENVS, None)
    if batched and "max_episode_steps" in arguments:  # Steeple passes the time limit, if there is one.
        arguments["max_episode_steps"] = replace(arguments["max_episode_steps"], is_required=False)
    if batched and isinstance(creator, type) and is_jax_class(creator):
        arguments, accepts_any_keyword = _with_jax_params(creator, arguments)

    if isinstance(spec_or_creator, EnvSpec):
        location, colon, _ = reference.rpartition(":")
        reference = f"{location}{colon}{spec_or_creator.id}"
        for name, value in spec_or_creator.kwargs.items():
            argument = _with_default(arguments.get(name, ConstructorArgument()), value)
            arguments[name] = replace(argument, is_inherited=False)

    constructor = getattr(creator, "__init__", creator)
    docstrings = f"{constructor.__doc__ or ''}\n{creator.__doc__ or ''}"
    for name, argument in arguments.items():
        arguments[name] = replace(_without_credential(name, argument), help=_find_help(name, docstrings))

    observes_ram = arguments.get("obs_type", ConstructorArgument()).default == "ram"
    is_atari = is_atari_creator(creator) and not observes_ram
    return ConstructorSignature(reference, arguments, accepts_any_keyword, is_atari, is_batched=batched is not None)


def arguments_of(creator: Creator, *, is_wrapper: bool = False) -> tuple[dict[str, ConstructorArgument], bool]:
    """Return a callable's keyword arguments by name, and whether it may take others too.

    Where a constructor has **kwargs, the arguments of its base classes are included. A wrapper's first argument, which
    is the environment, is left out.
    """
    arguments: dict[str, ConstructorArgument] = {}
    names_in_subclasses: set[str] = set()
    for depth, (constructor, parameters) in enumerate(_constructor_chain(creator)):
        is_inherited = depth > 0
        candidates = parameters[1:] if is_wrapper else parameters
        for parameter in candidates:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                continue
            argument = _describe_parameter(parameter, is_inherited=is_inherited)
            if parameter.name in names_in_subclasses:  # The subclass may well give it another default.
                argument = replace(argument, has_default=False, default=None)
            arguments.setdefault(parameter.name, argument)
        names_in_subclasses |= _string_constants(constructor)

        has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        if not has_kwargs:
            # A subclass may have taken names out of **kwargs before it passed the rest on.
            return arguments, is_inherited
    return arguments, True


def _with_jax_params(
    env_class: type, arguments: dict[str, ConstructorArgument]
) -> tuple[dict[str, ConstructorArgument], bool]:
    """Add the parameters of an environment in gymnax's form to its arguments, and say whether it may have others.

    Only an instance knows them, so they stay unknown if there cannot be one without arguments.
    """
    from steeple.envs.simulators.jax_env import TIME_LIMIT_PARAM, param_values

    with suppress(Exception):
        defaults = param_values(getattr(env_class(), "default_params", None))
        defaults.pop(TIME_LIMIT_PARAM, None)  # That is `env.max_episode_steps`.
        params = {name: _with_default(ConstructorArgument(), default) for name, default in defaults.items()}
        drawing = {"render_mode": ConstructorArgument()} if hasattr(env_class, "render") else {}
        return params | drawing | arguments, False
    return arguments, True


def _constructor_chain(creator: Creator) -> Iterator[tuple[Creator, list[inspect.Parameter]]]:
    """Yield the class or function with its parameters, and then each base class that **kwargs could be passed to."""
    classes_with_init = [base for base in getattr(creator, "__mro__", ())[:-1] if "__init__" in vars(base)]
    for constructor in [creator, *classes_with_init[1:]]:
        try:
            signature = inspect.signature(constructor, eval_str=True)
        except Exception:  # An annotation names something that only a type checker imports.
            try:
                signature = inspect.signature(constructor)
            except ValueError:  # It is written in C.
                return
        yield constructor, list(signature.parameters.values())


def _string_constants(creator: Creator) -> set[str]:
    """Return the strings and keywords in a constructor's code, as in `base(size=5)` or `kwargs.setdefault("size")`."""
    constructor = inspect.unwrap(getattr(creator, "__init__", creator))
    code = getattr(constructor, "__code__", None)
    if not code:
        return set()

    strings: set[str] = set()
    for constant in code.co_consts:
        values = constant if isinstance(constant, tuple) else (constant,)  # A call's keywords are one tuple.
        strings.update(value for value in values if isinstance(value, str))
    return strings


def _describe_parameter(parameter: inspect.Parameter, *, is_inherited: bool) -> ConstructorArgument:
    """Describe a parameter. A base class's never counts as required, since the subclass may supply it."""
    kind = _annotated_kind(parameter.annotation)
    argument = ConstructorArgument(
        kind, is_annotated=kind is not None, is_required=not is_inherited, is_inherited=is_inherited
    )
    if parameter.default is parameter.empty:
        return argument
    return _with_default(argument, parameter.default)


def _with_default(argument: ConstructorArgument, value: Any) -> ConstructorArgument:
    """Return the argument as optional, with `value` as its default if a YAML file could state that."""
    if isinstance(value, np.generic):
        value = value.item()
    kind = argument.kind if argument.is_annotated else _KIND_BY_TYPE.get(type(value))
    if not _fits_in_yaml(value):
        return replace(argument, kind=kind, is_required=False, has_default=False, default=None)

    default = list(value) if isinstance(value, tuple) else value
    return replace(argument, kind=kind, is_required=False, has_default=True, default=default)


def _fits_in_yaml(value: Any) -> bool:
    """Return whether a value would reach the constructor unchanged from a YAML file. A nested tuple would not."""
    if type(value) in (list, tuple):
        return all(_fits_in_yaml(item) and type(item) is not tuple for item in value)
    if type(value) is dict:
        return all(type(key) in (int, str) for key in value) and _fits_in_yaml(list(value.values()))
    if type(value) is float:
        return not math.isnan(value)
    return value is None or type(value) in (int, bool, str)


def _annotated_kind(annotation: Any) -> ArgumentKind | None:
    """Return the kind of value that a type annotation asks for, ignoring `| None`."""
    if isinstance(annotation, str):
        name = annotation.removesuffix(" | None")
        return next((kind for kind in _KIND_BY_TYPE.values() if kind == name), None)

    origin = typing.get_origin(annotation)
    type_args = typing.get_args(annotation)
    if origin is typing.Annotated:
        return _annotated_kind(type_args[0])
    if origin in (typing.Union, types.UnionType):
        kinds = {_annotated_kind(option) for option in type_args if option is not type(None)}
        if kinds == {"int", "float"}:
            return "float"
        return kinds.pop() if len(kinds) == 1 else None
    # An annotation may be unhashable, so it cannot be looked up as a key.
    return next((kind for known_type, kind in _KIND_BY_TYPE.items() if known_type is (origin or annotation)), None)


def _without_credential(name: str, argument: ConstructorArgument) -> ConstructorArgument:
    """Drop a default that holds a credential, such as an API key, so that it is never shown or written."""
    default = argument.default
    if isinstance(default, str | dict | list | tuple) and redact_data(default, name) != default:
        return replace(argument, has_default=False, default=None)
    return argument


def _find_help(name: str, docstrings: str) -> str:
    """Return the first sentence about an argument, in Google's or Sphinx's style, or in a Markdown list or table."""
    escaped_name = re.escape(name)
    line_start = r"(?m)^[ \t*|-]*(?::param (?:\w+ )?)?"
    quoted_name = rf"`+{escaped_name}(?:=[^`]*)?`+"
    bare_name = rf"{escaped_name}(?= ?[:(])"
    type_and_separator = r"(?: *\([^)]*\))?[ :|-]*"
    match = re.search(rf"{line_start}(?:{quoted_name}|{bare_name}){type_and_separator}(\w.*|[*`].*)", docstrings)
    if not match:
        return ""

    last_cell = match[1].rstrip(" |").rpartition("|")[2].strip()
    sentence = re.split(r"(?<=[a-z)]\.) ", last_cell)[0]
    return sentence[:1].upper() + sentence[1:_MAX_HELP_LENGTH]
