"""Taking the hyperparameter search out of a parsed experiment file (a `Document`).

A *marker*, such as `{tune: [1, 9]}` or `{choose: [a, b]}`, stands in the place of a value that is to be tuned. Each
becomes a `Dimension` of the search space, whose *domain* is its range or its list of options. The *baseline* is the
trial that has the user's own value, or else the default, for every dimension. A *branch* is a setting that applies only
under one option of a choice.
"""

import copy
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from steeple.agents import Algorithm
from steeple.config.document import Document, KeyPath, get_at, is_within, set_at
from steeple.config.parse.arguments import convert_argument
from steeple.config.parse.branches import ALGORITHM_PATH, Branch
from steeple.config.parse.validation import number_type_name, section_class_at, validate_settings
from steeple.config.search_space import (
    SEARCHABLE_SECTIONS,
    Choice,
    ChoiceCondition,
    Dimension,
    Range,
    find_markers,
    is_marker,
    parse_domain,
    wants_built_in_range,
    with_built_in_range,
)
from steeple.config.sections.settings import Settings, algorithm_class, to_plain_data
from steeple.envs.user_code.signature import ConstructorArgument, ConstructorSignature
from steeple.errors import InputError

SignaturesByPath = Mapping[KeyPath, ConstructorSignature]
"""Constructors' signatures, by the key path of the dict of arguments that each one takes."""

_SETTING_DEFAULT = object()
"""Stands for a baseline value that the user did not give. The setting's own default, which may depend on other
settings, is looked up once the document is known to be valid."""


@dataclass(frozen=True)
class SearchTemplate:
    """A document without its markers, and the dimensions that fill it in."""

    template: dict[Any, Any]
    space: list[Dimension]
    """A choice comes before the dimensions under it. Some defaults are unknown until `resolve_dimensions`."""
    lines: dict[Dimension, int]
    """The line of each dimension that is written under a choice."""

    def fill(self, chosen: Mapping[Dimension, Any] | None = None) -> dict[Any, Any]:
        """Return a copy of the template with the baseline's values, except for those in `chosen`."""
        chosen = chosen or {}
        data = copy.deepcopy(self.template)
        params: dict[str, Any] = {}
        for dimension in self.space:
            if not dimension.applies(params):
                continue
            value = chosen.get(dimension, dimension.default)
            params[dimension.name] = value
            if value is not _SETTING_DEFAULT:
                set_at(data, dimension.path, value)
        return data

    def vary_one_at_a_time(
        self, fixed: Mapping[Dimension, Any] | None = None
    ) -> Iterator[tuple[Dimension, dict[Any, Any]]]:
        """Yield each dimension with the template filled in at each of its bounds or options, keeping `fixed` values."""
        for dimension in self.space:
            for value in dimension.domain.representative_values():
                yield dimension, self.fill({**dimension.conditions(), dimension: value, **(fixed or {})})

    def varied_settings(self, prefix: KeyPath) -> Iterator[tuple[Dimension, Settings]]:
        """Yield each dimension at or below `prefix` with the settings at each of its bounds or options, where valid."""
        for dimension, data in self.vary_one_at_a_time():
            settings = validate_settings(data) if is_within(dimension.path, prefix) else None
            if settings:
                yield dimension, settings

    def check_domains(self, document: Document) -> None:
        """Report each bound or option that its setting does not accept."""
        for dimension, data in self.vary_one_at_a_time():
            if dimension in self.lines:
                document.lines[dimension.path] = self.lines[dimension]
            validate_settings(data, document)

    def restricted_to(self, sections: Container[str]) -> "SearchTemplate":
        """Return the search of only these sections. Every other dimension is fixed at the baseline's value."""
        kept = [dimension for dimension in self.space if dimension.path[0] in sections]
        fixed = [dimension for dimension in self.space if dimension.path[0] not in sections]
        return SearchTemplate(replace(self, space=fixed).fill(), kept, self.lines)

    def resolve_dimensions(self) -> tuple[Dimension, ...]:
        """Return the dimensions with every default known. Call it only if the document has no problems."""
        resolved: dict[Dimension, Dimension] = {}
        for dimension in self.space:
            default = dimension.default
            if default is _SETTING_DEFAULT:
                default = _setting_value(self.fill(dimension.conditions()), dimension.path, dimension.domain)
            when = None
            if dimension.when:
                parent, option = dimension.when
                when = (resolved[parent], option)
            resolved[dimension] = replace(dimension, default=default, when=when)
        return tuple(resolved.values())


def usually_searched(algorithm: type[Algorithm], agent: Mapping[str, Any]) -> list[str]:
    """Return the settings that an algorithm searches by default, as far as they go with an `agent` section."""
    replays_single_steps = bool(agent.get("replay_buffer_class"))
    return [name for name in algorithm.searched_by_default if not (replays_single_steps and name == "n_steps")]


def mark_built_in_space(document: Document) -> None:
    """If the user has marked nothing, mark the settings that the algorithm usually searches, unless they are set."""
    agent = document.data.setdefault("agent", {})
    algorithm = algorithm_class(agent)
    if not isinstance(agent, dict) or not algorithm or any(find_markers(document.data)):
        return

    unset = [name for name in usually_searched(algorithm, agent) if name not in agent]
    if not unset:
        document.report(
            ("agent",),
            "leaves none of the algorithm's usual settings open, so there is nothing to tune.",
            kind="nothing_to_search",
            advice="Mark a value, as in `learning_rate: {tune: [1e-4, 1e-2], log: true, default: 1e-3}`.",
        )
    agent |= dict.fromkeys(unset, "tune")


def take_markers(document: Document, branches: Sequence[Branch], signatures: SignaturesByPath) -> SearchTemplate:
    """Return the search that the document's markers and its conditional settings describe, reporting faulty ones."""
    reader = _MarkerReader(document, signatures, choice_paths={branch.choice_path for branch in branches})
    # The algorithm goes first, since it decides which other settings there are.
    markers = dict(find_markers(document.data))
    for path in sorted(markers, key=lambda path: path != ALGORITHM_PATH):
        reader.add_marker(path, markers[path])
    for branch in branches:
        reader.add_branch(branch)
    return reader.search


class _MarkerReader:
    """Builds a `SearchTemplate`, one marker at a time."""

    def __init__(self, document: Document, signatures: SignaturesByPath, choice_paths: set[KeyPath]) -> None:
        self.search = SearchTemplate(copy.deepcopy(document.data), space=[], lines={})
        self._document = document
        self._signatures = signatures
        self._choice_paths = choice_paths  # The choices that have conditional settings under them.
        # By key path and by the `id` of the branch that holds it, since a path may occur under several options.
        self._dimensions: dict[tuple[KeyPath, int], Dimension] = {}

    def add_marker(self, path: KeyPath, marker: Any) -> None:
        """Add the dimension of an unconditional marker, and leave the baseline's value in its place."""
        template = self.search.template
        dimension = self._add_dimension(path, marker, template)
        if dimension and dimension.default is _SETTING_DEFAULT:
            del get_at(template, path[:-1])[path[-1]]
        else:
            set_at(template, path, dimension.default if dimension else None)

    def add_branch(self, branch: Branch) -> None:
        """Add the dimension of a conditional setting. A plain value becomes a choice with one option."""
        choice = self._dimensions.get((branch.choice_path, id(branch.parent)))
        if not choice:  # The choice's own marker was faulty, which has been reported.
            return
        if branch.line:
            self._document.lines[branch.path] = branch.line

        conditions = choice.conditions_for_option(branch.option)
        same_setting = [dimension for dimension in self.search.space if dimension.path == branch.path]
        if any(_can_hold_together(dimension.conditions(), conditions) for dimension in same_setting):
            cause = f"is searched twice where {choice.name} is chosen."
            self._document.report(branch.path, cause, kind="searched_twice", advice="Keep it in one place.")
            return

        marker = branch.value if is_marker(branch.value) else {"choose": [branch.value], "default": branch.value}
        data = self.search.fill(conditions)
        dimension = self._add_dimension(branch.path, marker, data, when=(choice, branch.option), branch=branch)
        if dimension and branch.line:
            self.search.lines[dimension] = branch.line

    def _add_dimension(
        self,
        path: KeyPath,
        marker: Any,
        data: Any,
        *,
        when: ChoiceCondition | None = None,
        branch: Branch | None = None,
    ) -> Dimension | None:
        """Add and return a marker's dimension, or report why it has none. `data` has the values around the marker."""
        with self._document.reporting_at(path, ValueError):
            domain, default = self._parse_marker(path, marker, data)
            argument = self._argument_at(path) if path[:-1] in self._signatures else None
            dimension = Dimension(path, domain, default, when, argument)
            self.search.space.append(dimension)
            self._dimensions[path, id(branch)] = dimension
            return dimension
        return None

    def _parse_marker(self, path: KeyPath, marker: Any, data: Any) -> tuple[Range | Choice, Any]:
        """Return a marker's domain and the baseline's value."""
        if path[0] not in SEARCHABLE_SECTIONS or len(path) == 1 or path == ("env", "folder"):
            advice = "Give it one value; settings under env, agent and policy can be."
            raise InputError("cannot be searched.", kind="not_searchable", advice=advice)

        section = section_class_at(path[:-1], data)
        if not section:
            return self._parse_argument_marker(path, _expand_built_in_range(marker, built_in=None))
        field = section.model_fields.get(str(path[-1]))
        if not field:
            return Choice((None,)), None  # It is not a setting at all, which validation will say.

        marker = _expand_built_in_range(marker, built_in=getattr(section, "ranges", {}).get(path[-1]))
        domain = parse_domain(marker, number_type_name(field.annotation) or "other")
        implied_default = domain.middle() if field.is_required() else _SETTING_DEFAULT
        default = marker.get("default", implied_default)
        if default is _SETTING_DEFAULT and path in self._choice_paths:  # Its branches need to know the value now.
            default = _setting_value(_without_markers(data, also_without=path), path, domain)
        if isinstance(domain, Choice):
            domain = Choice(tuple(_normalize_option(option, field) for option in domain.options))
        return domain, _normalize_option(default, field)

    def _parse_argument_marker(self, path: KeyPath, marker: Mapping[str, Any]) -> tuple[Range | Choice, Any]:
        """Read a marker that is not for a whole setting, but for a constructor's argument or an item of a list."""
        argument = self._argument_at(path)
        is_layer_width = path[0] == "policy" and path[1] != "action_range"
        domain = parse_domain(marker, "int" if is_layer_width else argument.kind)
        converted = tuple(convert_argument(value, argument) for value in domain.representative_values())
        if isinstance(domain, Choice):
            domain = Choice(converted)
        implied_default = argument.default if argument.has_default else domain.middle()
        default = marker.get("default", implied_default)
        return domain, convert_argument(default, argument)

    def _argument_at(self, path: KeyPath) -> ConstructorArgument:
        """Return what is known of the argument, or the part of one, at `path`."""
        argument = ConstructorArgument()
        for args_path, signature in self._signatures.items():
            if is_within(path, args_path) and path != args_path:
                name, *inner_keys = path[len(args_path) :]
                argument = signature.arguments.get(str(name), argument)
                for key in inner_keys:
                    argument = argument.item(key)
        return argument


def _can_hold_together(first: Mapping[Dimension, Any], second: Mapping[Dimension, Any]) -> bool:
    """Return whether one trial can meet both sets of conditions."""
    return all(second[choice] is option for choice, option in first.items() if choice in second)


def _setting_value(data: Any, path: KeyPath, domain: Range | Choice) -> Any:
    """Return the value that a setting has once `data` is validated, or the domain's middle if `data` is not valid."""
    settings = validate_settings(data)
    if not settings:
        return domain.middle()
    # For SB3, `to_dict` leaves out the policy's defaults.
    complete = settings.to_dict() | {"policy": to_plain_data(settings.policy.model_dump())}
    return get_at(complete, path)


def _without_markers(data: Any, *, also_without: KeyPath) -> Any:
    """Return a copy of the data without the marked settings and the one at `also_without`, so they get defaults."""
    data = copy.deepcopy(data)
    marked_paths = {path for path, _ in find_markers(data)}
    for path in marked_paths | {also_without}:
        section = get_at(data, path[:-1])
        if isinstance(section, dict):
            section.pop(path[-1], None)
    return data


def _expand_built_in_range(marker: Any, built_in: Mapping[str, Any] | None) -> Any:
    """Return the marker with its setting's `built_in` range in the place of a bare `tune`."""
    if not wants_built_in_range(marker):
        return marker
    if built_in is None:
        advice = "Write {tune: [low, high]} or {choose: [a, b]}."
        raise InputError("has no built-in range.", kind="no_built_in_range", advice=advice)
    return with_built_in_range(marker, built_in)


def _normalize_option(value: Any, field: FieldInfo) -> Any:
    """Return a name or a number as its setting will hold it, so that `ReLU` and `relu` are the same option."""
    if isinstance(value, str | int | float):
        with suppress(ValidationError):
            return TypeAdapter(field.rebuild_annotation()).validate_python(value)
    return value
