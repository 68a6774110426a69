"""Reading whatever the user passed (a file, a dict or an environment's class) into one `Document`, with overrides.

A `Document` is the experiment's settings as plain data, with their line numbers and problems. An *override* is a value
that replaces the file's, as `--set agent.gamma=0.9` does. *Shorthand* is a section that is written as one value, as in
`env: CartPole-v1`. A *reference* is a text such as `file.py:Name` that stands for code. AgentForge and the Zoo (RL
Baselines3 Zoo) are other tuning tools, with file formats of their own.
"""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from steeple.common.files import expand_home
from steeple.config.document import (
    OVERRIDE_SOURCE,
    Document,
    DocumentWarning,
    KeyPath,
    child_items,
    join_key,
    split_key,
)
from steeple.config.parse.agentforge import is_agentforge_file, translate_agentforge
from steeple.config.parse.env_source import env_named_by
from steeple.config.parse.validation import SECTION_NAMES
from steeple.config.parse.yaml_text import MAX_YAML_DEPTH, dump_yaml, parse_yaml, read_yaml_text
from steeple.config.sections.settings import SHORTHAND_KEYS, resolve_shorthand_path
from steeple.envs.user_code.live_objects import reference_to
from steeple.errors import InputError, Problem
from steeple.policy.file import SB3_PREFIX

FILE_FORMAT = 1
"""The newest value of an experiment file's `format:` that can be read."""
ExperimentSource = str | os.PathLike[str] | Mapping[str, Any] | Callable[..., Any]
"""The path of an experiment file, the same data as a dict, or just an environment: its id, its class or a function."""
Overrides = Mapping[str, Any] | Sequence[str]
"""Values by dotted key, or a list of `key=value` with each value in YAML."""
SearchedSections = str | Sequence[str]
"""The sections to tune, as `search.only` takes them, such as "agent+env" or ["agent", "env"]."""

_ALGORITHM_PATHS = (("agent",), ("agent", "algorithm"))
_PATHS_THAT_TAKE_CODE = (
    *_ALGORITHM_PATHS,
    ("policy", "features"),
    ("train", "callback"),
    ("train", "demonstrations"),
    ("evaluate", "objective"),
    ("evaluate", "references"),
    ("search", "method"),
)
_SB3_PACKAGES = ("stable_baselines3.", "sb3_contrib.")


@dataclass
class RawExperiment:
    """An experiment that has been read, but not checked."""

    document: Document
    folder: Path
    """The file's folder, or the working directory if there is no file."""
    name: str | None = None
    text: str | None = None
    """The text of the file or, for an environment that was given by name, of a file that says the same."""
    objects: dict[str, Any] = field(default_factory=dict)
    """Classes and functions given from Python, by the reference that stands for each in the document."""
    task: str | None = None
    """The experiment's name under `tasks:`, if its file lists several experiments there."""


def read_source(source: ExperimentSource, overrides: Overrides, only: SearchedSections | None = None) -> RawExperiment:
    """Read an experiment, expand its shorthand and apply the overrides. `only` overrides `search.only`."""
    if isinstance(source, str | os.PathLike):
        env_id = env_named_by(source)
        raw = _experiment_of_env(env_id) if env_id else _read_file(source)
    else:
        raw = RawExperiment(Document(), Path.cwd())
        raw.document.data = _python_to_plain(source if isinstance(source, Mapping) else {"env": source}, (), raw)

    document = raw.document
    if document.data is None:
        document.data = {}
    if not isinstance(document.data, dict):
        cause = "must hold lines of the form `key: value`, such as `env: CartPole-v1`."
        raise document.error_at((), cause, kind="not_a_mapping")
    _take_format(document)
    expand_shorthand(document.data)

    if isinstance(overrides, Mapping):
        for key, value in overrides.items():
            _apply_override(document, key, _python_to_plain(value, split_key(key), raw))
    else:
        assignments = [overrides] if isinstance(overrides, str) else overrides
        for assignment in assignments:
            _apply_assignment(document, assignment)
    if only is not None:
        _apply_override(document, "search.only", _python_to_plain(only, ("search", "only"), raw))
    return raw


def with_override(overrides: Overrides, key: str, value: Any) -> Overrides:
    """Return the overrides, in the form that they have, with one more unless its value is None."""
    if value is None:
        return overrides
    if isinstance(overrides, Mapping) and overrides:
        return {**overrides, key: value}
    assignments = [overrides] if isinstance(overrides, str) else list(overrides)
    return [*assignments, f"{key}={json.dumps(str(value))}"]


def expand_shorthand(data: dict[Any, Any]) -> None:
    """Write out an experiment's shorthand in place.

    `env: X` becomes `env: {id: X}`, and likewise for `agent`, each wrapper and each task. An empty section
    becomes `{}`.
    """
    for section, key in SHORTHAND_KEYS.items():
        if isinstance(data.get(section), str):
            data[section] = {key: data[section]}
    for section in (*SECTION_NAMES, "metrics", "require", "scenarios"):
        if section in data and data[section] is None:
            data[section] = {}

    tasks = data.get("tasks", {})
    for name, task in child_items(tasks):
        if isinstance(task, str):
            tasks[name] = {"env": task}
        if isinstance(tasks[name], dict):
            expand_shorthand(tasks[name])

    if isinstance(data.get("env"), dict):
        _expand_env_shorthand(data["env"])


def is_zoo_file(data: Any) -> bool:
    """Return whether parsed YAML is an RL Baselines3 Zoo file, which has an entry for each environment."""
    if not isinstance(data, dict) or "env" in data:
        return False
    return any(isinstance(entry, dict) and "n_timesteps" in entry for entry in data.values())


def _expand_env_shorthand(env: dict[Any, Any]) -> None:
    if isinstance(env.get("wrappers"), str):
        env["wrappers"] = [env["wrappers"]]
    if isinstance(env.get("wrappers"), list):
        env["wrappers"] = [{"id": wrapper} if isinstance(wrapper, str) else wrapper for wrapper in env["wrappers"]]

    wrappers = [wrapper for _, wrapper in child_items(env.get("wrappers"))]
    for section in (env, *wrappers):
        if isinstance(section, dict) and section.get("args") is None:  # An empty `args:` line means no arguments.
            section.pop("args", None)


def _experiment_of_env(env_id: str) -> RawExperiment:
    document = Document()
    document.data = {"env": env_id}
    return RawExperiment(document, Path.cwd(), text=dump_yaml(document.data))


def _read_file(source: str | os.PathLike[str]) -> RawExperiment:
    """Read an experiment file, or translate an AgentForge file. A Zoo file is refused, since it needs an import."""
    path = expand_home(source)
    text = read_yaml_text(path)
    folder = path.resolve().parent
    document = Document(file=str(path))
    document.data = parse_yaml(text, document)
    if is_agentforge_file(document.data):
        translation = translate_agentforge(document, folder)
        document = translation.to_document()
        document.warnings += map(DocumentWarning, translation.notes)
    elif is_zoo_file(document.data):
        advice = f"Convert an entry with: steeple import {document.file} --env ID"
        raise InputError("This is a Zoo file.", kind="zoo_file", advice=advice)
    return RawExperiment(document, folder, name=path.stem, text=text)


def _take_format(document: Document) -> None:
    """Remove and check `format:`. This comes first, since a newer file's other problems would mislead."""
    stated = document.data.pop("format", FILE_FORMAT)
    if type(stated) is not int or stated < 1:
        cause = f"must be a whole number, and is {FILE_FORMAT} for this Steeple."
        document.report(("format",), cause, kind="invalid_format", advice="Or remove the line.")
    elif stated > FILE_FORMAT:
        cause = f"is {stated}, and this Steeple reads up to {FILE_FORMAT}."
        raise document.error_at(("format",), cause, kind="newer_format", advice="Upgrade Steeple to open it.")


def _apply_assignment(document: Document, assignment: str) -> None:
    """Apply an override of the form `key=value`."""
    key, equals_sign, text = assignment.partition("=")
    if not (equals_sign and key.strip()):
        advice = "Write, for example, agent.gamma=0.98."
        cause = "is not of the form key=value."
        document.problems.append(Problem(cause, assignment, OVERRIDE_SOURCE, kind="invalid_override", advice=advice))
        return
    path = split_key(key)
    document.overridden.add(path)  # Before the value is parsed, so that its problems point to the override.
    _apply_override(document, key, parse_yaml(text, document, path))


def _apply_override(document: Document, key: str, value: Any) -> None:
    path = resolve_shorthand_path(split_key(key), value)
    document.overridden.add(path)
    document.set_value(path, value)
    expand_shorthand(document.data)


def _python_to_plain(value: Any, path: KeyPath, raw: RawExperiment) -> Any:
    """Return a Python value as what a file could hold, so that every setting can be recorded and written out."""
    if len(path) > MAX_YAML_DEPTH:
        cause = f"is nested over {MAX_YAML_DEPTH} levels deep."
        raise raw.document.error_at(path[:3], cause, kind="nested_too_deeply", advice="Flatten it.")

    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
        return {key: _python_to_plain(item, (*path, key), raw) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_python_to_plain(item, (*path, index), raw) for index, item in enumerate(value)]
    if isinstance(value, PurePath):
        return str(value)
    if value is None or type(value) in (bool, int, str) or isinstance(value, float):
        return value

    setting = _setting_meant_by(path)
    if setting in _ALGORITHM_PATHS and getattr(value, "__module__", "").startswith(_SB3_PACKAGES):
        return SB3_PREFIX + getattr(value, "__name__", type(value).__name__)
    if callable(value) and _takes_code(setting):
        return _register_object(value, raw.objects)
    _report_unrecordable(value, path, raw.document)
    return None


def _setting_meant_by(path: KeyPath) -> KeyPath:
    """Return the setting that a key path stands for. That is another path only under `tasks` and `ablate`."""
    match path:
        case ("tasks", _, *rest):
            return _setting_meant_by(tuple(rest)) or ("env",)
        case ("ablate", "changes", name, *rest):
            is_shorthand = "." in str(name)
            return split_key(join_key((name, *rest) if is_shorthand else tuple(rest)))
    return path


def _takes_code(setting: KeyPath) -> bool:
    """Return whether a setting may be given a class or a function."""
    is_env_or_wrapper = setting[:1] == ("env",) and "args" not in setting
    is_sb3_class_argument = setting[:1] == ("agent",) and str(setting[-1]).endswith(("activation_fn", "_class"))
    return is_env_or_wrapper or is_sb3_class_argument or setting[:2] in _PATHS_THAT_TAKE_CODE


def _register_object(value: Callable[..., Any], objects: dict[str, Any]) -> str:
    """Add a class or a function to `objects`, and return the reference that stands for it."""
    reference = reference_to(value)
    while objects.setdefault(reference, value) is not value:  # Two lambdas, for example, have the same name.
        reference += "_"
    return reference


def _report_unrecordable(value: Any, path: KeyPath, document: Document) -> None:
    """Report a Python object that no experiment file could hold, with what to give in its place."""
    if path[:1] == ("env",):
        advice = "Give the environment as its class, or as a function that builds it with this object."
    elif callable(value) and path in (("release", "filter"), ("release", "fallback")):
        name = getattr(value, "__name__", "")
        reference = f"file.py:{name}" if name.isidentifier() else "file.py:name"
        advice = f"A server must be able to import it: put it in a file, and write {reference}."
    else:
        advice = "Give a number, text, true, false, or a list or dict of those."
    cause = f"is a {type(value).__name__}, which cannot be recorded or sent to workers."
    document.report(("env", "id") if path == ("env",) else path, cause, kind="unrecordable_value", advice=advice)
