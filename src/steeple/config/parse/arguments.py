"""Checking the arguments in an experiment file against the constructor that will get them, and converting them.

The constructor is an environment's or a wrapper's. The `Document` is the parsed file, and collects the problems.
"""

import math
import re
from typing import Any

from steeple.common.fields import as_bool, as_integer, as_number, is_number, parse_number, refuse_thousands_point
from steeple.common.suggestions import nearest_name, suggest_name
from steeple.config.document import Document, KeyPath, child_items, get_at
from steeple.envs.simulators.recognition import NUM_ENVS
from steeple.envs.user_code.signature import ConstructorArgument, ConstructorSignature
from steeple.envs.user_code.variables import variable_names_in
from steeple.errors import InputError, Problem

_MISTYPED_NUMBER = re.compile(r"[-+]?[0-9][0-9,.' ]*%?")
"""Matches text that can only be meant as a number, such as `0,5`, `1 000` or `5%`."""
_YES_OR_NO = ("yes", "no", "y", "n", "on", "off", "true", "false")
_MARKER_KEYS = ("tune", "choose")


def check_argument_names(
    document: Document, path: KeyPath, signature: ConstructorSignature, *, must_be_complete: bool
) -> None:
    """Report the arguments at `path` that the constructor does not take and, if `must_be_complete`, those it lacks."""
    args = get_at(document.data, path) or {}
    if not isinstance(args, dict):
        return

    for name in args.keys() - signature.arguments.keys():
        if name == NUM_ENVS and signature.is_batched:  # Building it will tell whether that is the user's to give.
            continue
        if not signature.accepts_any_keyword:
            document.add_problem((*path, name), unknown_argument_problem(name, signature))
            continue
        similar = nearest_name(name, signature.arguments)
        if similar:
            document.warn((*path, name), f"reaches {signature.id} only through **kwargs. Did you mean {similar!r}?")

    missing = [name for name, argument in signature.arguments.items() if argument.is_required and name not in args]
    if must_be_complete and missing:
        cause = f"lacks {', '.join(missing)}, which {signature.id} requires."
        document.report(path, cause, kind="missing_argument", advice="Give each a value.")


def unknown_argument_problem(name: Any, signature: ConstructorSignature) -> Problem:
    """Return the problem with an argument that the constructor does not take."""
    if name in signature.arguments and signature.arguments[name].is_inherited:
        cause = f"is an argument of a base class, but {signature.id} does not take it."
        return Problem(cause, kind="unknown_argument", advice="Remove this line.")

    if name == "max_episode_steps":
        advice = "Did you mean 'env.max_episode_steps'?"
    elif signature.arguments:
        advice = suggest_name(name, signature.arguments)
    elif signature.accepts_any_keyword:  # Its `**kwargs` were passed on to something that refused this one.
        advice = "Correct its name, or remove it."
    else:
        advice = "It takes none."
    return Problem(f"is not an argument of {signature.id}.", kind="unknown_argument", advice=advice)


def convert_arguments(document: Document, args: Any, path: KeyPath, signature: ConstructorSignature) -> None:
    """Convert each value of `args` in place to its argument's type, and report those that cannot be under `path`."""
    for name, value in child_items(args):
        with document.reporting_at((*path, name), ValueError):
            args[name] = convert_argument(value, signature.arguments.get(str(name), ConstructorArgument()))


def convert_argument(value: Any, argument: ConstructorArgument) -> Any:
    """Return `value` as the type that the constructor expects, or raise `ValueError`.

    An annotation settles the type. A default only hints at it, so then a value of quite another type is let through.
    """
    has_variable = isinstance(value, str) and bool(variable_names_in(value))  # It is converted when it is filled in.
    if value is None or has_variable:
        return value
    if isinstance(value, dict) and (argument.kind or len(value) == 1):
        _refuse_marker(value)

    if argument.kind in ("int", "float"):
        return _convert_number(value, argument)
    if argument.kind == "bool" and isinstance(value, str) and (argument.is_annotated or value.lower() in _YES_OR_NO):
        return as_bool(value)
    if argument.kind == "str" and argument.is_annotated and not isinstance(value, str):
        raise InputError(f"must be text, not {value!r}.", kind="wrong_type", advice="Put it in quotes.")
    if argument.kind is None:
        refuse_thousands_point(value)
    return value


def _refuse_marker(value: dict[Any, Any]) -> None:
    """Refuse a search marker such as `{tune: [1, 9]}`. One is still here only if it is misspelt or misplaced."""
    for key, item in value.items():
        if not isinstance(item, list):
            continue
        if key in _MARKER_KEYS:
            raise InputError("cannot be searched here.", kind="not_searchable", advice="Give one value.")
        similar = nearest_name(key, _MARKER_KEYS)
        if similar:
            raise InputError(f"has the key {key!r}.", kind="unknown_marker_key", advice=f"Did you mean {similar!r}?")


def _convert_number(value: Any, argument: ConstructorArgument) -> Any:
    if isinstance(value, float) and math.isinf(value):
        return value
    if not (argument.is_annotated or _is_meant_as_number(value)):
        return value
    number = as_number(value)
    if argument.kind == "int" and (argument.is_annotated or number == int(number)):
        return as_integer(number)
    return float(number)


def _is_meant_as_number(value: Any) -> bool:
    if isinstance(value, str):
        return parse_number(value) is not None or bool(_MISTYPED_NUMBER.fullmatch(value))
    return is_number(value)
