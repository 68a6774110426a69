"""Taking the search out of a document: each marker becomes a domain, and leaves a default behind."""

import contextlib
import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from steeple.envs.signature import Argument, Signature
from steeple.spec.arguments import convert
from steeple.spec.document import Document, KeyPath, get, put
from steeple.spec.explain import model_at, number_kind, validate
from steeple.spec.settings import Settings, agent_model
from steeple.spec.space import SEARCHABLE, Choice, Dimension, Range, find_markers, read_domain

Signatures = Mapping[KeyPath, Signature]
"""By the path of the `args` that each one takes."""

_OWN_DEFAULT = object()


@dataclass(frozen=True)
class Marked:
    """A search that has been taken out of a document, which leaves `template`."""

    template: dict[Any, Any]
    domains: dict[KeyPath, Range | Choice]
    defaults: dict[KeyPath, Any]

    def check(self, document: Document) -> None:
        """Report each bound or option that its setting does not accept."""
        for path, domain in self.domains.items():
            for value in domain.examples():
                put(data := copy.deepcopy(self.template), path, value)
                validate(data, document)

    def dimensions(self, settings: Settings) -> tuple[Dimension, ...]:
        resolved = settings.plain()
        return tuple(
            Dimension(
                path,
                domain,
                get(resolved, path) if self.defaults[path] is _OWN_DEFAULT else self.defaults[path],
            )
            for path, domain in self.domains.items()
        )


def mark_built_in_space(document: Document) -> None:
    """If nothing is marked, mark the algorithm's usual settings, except those that the user has set."""
    agent = document.data.setdefault("agent", {})
    if isinstance(agent, dict) and not any(find_markers(document.data)) and (model := agent_model(agent)):
        usual = model.searched_by_default
        if all(name in agent for name in usual):
            document.report(
                ("agent",),
                "leaves none of the algorithm's usual settings open, so there is nothing to tune. Mark a value, "
                "as in `learning_rate: {tune: [1e-4, 1e-2], log: true, default: 1e-3}`.",
            )
        agent |= {name: "tune" for name in usual if name not in agent}


def take_markers(document: Document, signatures: Signatures) -> Marked:
    marked = Marked(copy.deepcopy(document.data), {}, {})
    # The algorithm goes first, since it decides which other settings there are.
    for path, marker in sorted(find_markers(document.data), key=lambda found: found[0] != ("agent", "algorithm")):
        try:
            domain, default = _read(path, marker, marked.template, signatures)
            marked.domains[path], marked.defaults[path] = domain, default
        except ValueError as error:
            document.report(path, str(error))
            default = None
        if default is _OWN_DEFAULT:
            del get(marked.template, path[:-1])[path[-1]]
        else:
            put(marked.template, path, default)
    return marked


def _read(path: KeyPath, marker: Any, settled: Any, signatures: Signatures) -> tuple[Range | Choice, Any]:
    if path[0] not in SEARCHABLE or len(path) == 1 or path == ("env", "folder"):
        raise ValueError("cannot be searched. Give it one value; settings under env, agent and policy can be.")
    model = model_at(path[:-1], settled)
    field = model.model_fields.get(str(path[-1])) if model else None
    if model and not field:
        return Choice((None,)), None  # Not a setting at all, which validation will say.
    marker = _spelt_out(marker, getattr(model, "ranges", {}).get(path[-1]))
    if field:
        domain = read_domain(marker, number_kind(field.annotation) or "other")
        default = marker.get("default", domain.middle() if field.is_required() else _OWN_DEFAULT)
        if isinstance(domain, Choice):
            domain = Choice(tuple(_as_read(option, field) for option in domain.options))
        return domain, _as_read(default, field)

    argument = Argument()
    for args, signature in signatures.items():
        if path[: len(args)] == args and path != args:
            name, *inside = path[len(args) :]
            argument = reduce(Argument.part, inside, signature.arguments.get(str(name), argument))
    domain = read_domain(marker, "int" if path[0] == "policy" else argument.kind)
    converted = tuple(convert(value, argument) for value in domain.examples())
    domain = Choice(converted) if isinstance(domain, Choice) else domain
    default = marker.get("default", argument.default if argument.has_default else domain.middle())
    return domain, convert(default, argument)


def _spelt_out(marker: Any, built_in: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """`tune` and `{tune: true, default: x}` stand for the built-in range."""
    if not isinstance(marker, str) and marker.get("tune") is not True:
        return marker  # type: ignore[no-any-return]
    if built_in is None:
        raise ValueError("has no built-in range. Write {tune: [low, high]} or {choose: [a, b]}.")
    extra = {} if isinstance(marker, str) else {key: value for key, value in marker.items() if key != "tune"}
    return {**built_in, **extra}


def _as_read(value: Any, field: FieldInfo) -> Any:
    """A name or number as its setting will hold it, so that `ReLU` and `relu` are the same option."""
    if isinstance(value, str | int | float):
        with contextlib.suppress(ValidationError):
            return TypeAdapter(field.rebuild_annotation()).validate_python(value)
    return value
