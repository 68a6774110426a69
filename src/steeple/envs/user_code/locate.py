"""Resolving a *reference*, such as `CartPole-v1` or `forager.py:Forager`, to the class or function that it names.

This imports the user's code. All but `locate_callable` also change the working directory to the user's folder, and so
are for child processes only.

`code` gives that folder, and the pickles of any classes that exist only in the parent process, as in a notebook.
"""

import importlib.metadata
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, load_env_creator, parse_env_id

from steeple.common.extras import describe_missing_extra
from steeple.common.formatting import join_words
from steeple.common.suggestions import nearest_name, suggest_name
from steeple.envs.config import UserCode
from steeple.envs.simulators.recognition import is_simulator_class, is_wrapper_class
from steeple.envs.simulators.registries import LIBRARIES, locate_in_library
from steeple.envs.user_code.importing import (
    explaining_import_errors,
    find_module_file,
    import_location,
    is_within_package,
)
from steeple.envs.user_code.packages import ATARI_PACKAGE, registering_package
from steeple.errors import InputError

Creator = Callable[..., Any]
"""A class or function that makes an environment or a wrapper."""

_REFERENCE_FORMS = "Write a Gymnasium id, module:id, module:Class or file.py:Class."


def locate_env(reference: str, code: UserCode) -> EnvSpec | Creator:
    """Return the entry of Gymnasium's registry, the class or the function that a reference to an environment names."""
    _enter_folder(code.folder)
    if reference in code.pickled_objects:
        return cast(EnvSpec | Creator, _unpickle_object(reference, code))

    location, name = _split_reference(reference)
    if location in LIBRARIES:
        return locate_in_library(location, name)
    if location:
        return _locate_env_in_module(location, name, code)
    spec = _find_spec(name)
    if not spec:
        raise _unknown_id_error(name)
    return spec


def name_only_env_in_file(file: str, code: UserCode) -> str:
    """Return the reference to the one environment class that a Python file defines, or else to its one simulator."""
    _enter_folder(code.folder)
    module = import_location(file, code)
    names = [name for name in _env_class_names(module) if name in _names_defined_in(module)]
    classes = {name: getattr(module, name) for name in names if not name.startswith("_")}
    classes = {name: found for name, found in classes.items() if not is_wrapper_class(found)}
    ordinary = [name for name, found in classes.items() if issubclass(found, gym.Env)]
    references = [f"{file}:{name}" for name in ordinary or classes]
    if len(references) == 1:
        return references[0]
    if references:
        cause = f"{file} has {len(references)} environments."
        raise InputError(cause, kind="ambiguous_env", advice=f"Write {join_words(references, 'or')}.")
    advice = f"Write {file}:NAME, with the name of a class, of a function, or of an id that the file registers."
    raise InputError(f"{file} defines no subclass of gymnasium.Env.", kind="unknown_env", advice=advice)


def locate_wrapper(reference: str, code: UserCode) -> Creator:
    """Return the wrapper that a reference names. It may be a dotted path, or a bare name from `gymnasium.wrappers`."""
    location, name = _split_reference(reference)
    if reference in code.pickled_objects:
        return creator_of(locate_env(reference, code))
    if not location:
        location, _, name = reference.rpartition(".")
    location = location or "gymnasium.wrappers"

    _enter_folder(code.folder)
    module = import_location(location, code)
    wrapper = _find_callable(module, name)
    if wrapper is None:
        raise InputError(
            f"{location} has no wrapper called {name!r}.",
            kind="unknown_wrapper",
            advice=suggest_name(name, _subclass_names(module, gym.Wrapper)),
        )
    return wrapper


def locate_callable(reference: str, code: UserCode) -> Any:
    """Return the class or function that `module:name` or `file.py:name` names, leaving the working directory alone."""
    if reference in code.pickled_objects:
        return _unpickle_object(reference, code)

    location, name = _split_reference(reference)
    if not location:
        raise InputError(
            f"{reference!r} does not say where it is.",
            kind="incomplete_reference",
            advice=f"Write file.py:{reference} or module:{reference}.",
        )
    if str(code.folder) not in sys.path:
        sys.path.append(str(code.folder))

    module = import_location(location, code)
    found = _find_callable(module, name)
    if found is None:
        raise InputError(
            f"{location} has no class or function called {name!r}.",
            kind="unknown_callable",
            advice=suggest_name(name, _names_defined_in(module)),
        )
    return found


def locate_in_user_folder(reference: str, code: UserCode) -> Any:
    """Make the user's folder the working directory, and then do as `locate_callable` does."""
    _enter_folder(code.folder)
    return locate_callable(reference, code)


def check_reference(reference: str, code: UserCode) -> None:
    """Raise `InputError` if the reference names nothing. What it finds is not returned, since it may not pickle."""
    locate_in_user_folder(reference, code)


def creator_of(spec_or_creator: EnvSpec | Creator) -> Creator:
    """Return the class or function behind what `locate_env` returned."""
    if not isinstance(spec_or_creator, EnvSpec):
        return spec_or_creator
    if callable(spec_or_creator.entry_point):
        return spec_or_creator.entry_point
    with explaining_import_errors(spec_or_creator.id):
        return load_env_creator(str(spec_or_creator.entry_point))


def is_built_in_spec(reference: str, pickled_spec: bytes) -> bool:
    """Return whether an entry from the parent's Gymnasium registry is one that this fresh process has as well."""
    try:
        return reference in gym.registry and pickle.loads(pickled_spec) == gym.registry[reference]
    except Exception:
        return False


def _enter_folder(folder: Path) -> None:
    """Make the user's folder the working directory, and the first place that `import` looks in."""
    if not folder.is_dir():
        raise InputError(
            f"The folder {folder} does not exist.",
            kind="missing_folder",
            advice="Set env.folder to where the code now is.",
        )
    if Path.cwd() != folder or sys.path[0] != str(folder):
        sys.path[:] = dict.fromkeys([str(folder), *sys.path, str(Path.cwd())])
    os.chdir(folder)


def _split_reference(reference: str) -> tuple[str, str]:
    """Split `location:name`. The location is a module or a file, and is empty if there is no colon."""
    location, _, name = reference.rpartition(":")
    if name.endswith(".py"):
        raise InputError(
            f"{reference} names a file but no class in it.",
            kind="incomplete_reference",
            advice=f"Write {reference}:YourClass.",
        )
    return location.strip(), name.strip()


def _unpickle_object(reference: str, code: UserCode) -> Any:
    """Unpickle an object that the calling process has sent along, such as a class from a notebook."""
    with explaining_import_errors(reference):
        return pickle.loads(code.pickled_objects[reference])


def _locate_env_in_module(location: str, name: str, code: UserCode) -> EnvSpec | Creator:
    """Import a module or file, and return its class or function of that name, or else the id that it registers."""
    ids_before = set(gym.registry)
    module = import_location(location, code)
    creator = _find_callable(module, name)
    if creator is not None:
        return creator

    if not _find_spec(name):
        _run_registration_plugins(location)
    spec = _find_spec(name)
    if spec:
        return spec

    candidates = sorted([*_env_class_names(module), *(set(gym.registry) - ids_before)])
    if candidates:
        advice = suggest_name(name, candidates)
    else:
        advice = (
            "Importing it registers none. If a call does, write a file such as register.py that makes that call, "
            f"and name register.py:{name}."
        )
    raise InputError(f"{location} has no environment called {name!r}.", kind="unknown_env", advice=advice)


def _find_spec(env_id: str) -> EnvSpec | None:
    """Look an id up in Gymnasium's registry, in any case of letters. Without a version, the latest is taken."""
    if env_id in gym.registry:
        return gym.registry[env_id]

    matches = []
    for spec in gym.registry.values():
        full_id = spec.id.lower()
        unversioned_id = full_id.rpartition("-v")[0]
        if env_id.lower() in (full_id, unversioned_id):
            matches.append(spec)
    return max(matches, key=lambda spec: spec.version or 0, default=None)


def _run_registration_plugins(package: str) -> None:
    """Run a package's `gymnasium.envs` entry points. Gymnasium did so until version 1.0, and some still rely on it."""
    for plugin in importlib.metadata.entry_points(group="gymnasium.envs"):
        if is_within_package(plugin.module, package):
            with explaining_import_errors(plugin.value):
                register = plugin.load()
                if callable(register):
                    register()


def _unknown_id_error(env_id: str) -> InputError:
    package = registering_package(env_id)
    if package:
        advice = f"Write {package}:{env_id}, since that package registers it."
        if package == ATARI_PACKAGE:
            how_to_install = describe_missing_extra("atari")
            if how_to_install:
                advice += f" It {how_to_install}"
        elif not find_module_file(package):
            advice += " It must be installed."
        return InputError(f"Gymnasium has no environment {env_id!r} by itself.", kind="unknown_env", advice=advice)

    try:
        namespace, name, _ = parse_env_id(env_id)
    except gym.error.Error:
        return InputError(f"{env_id!r} is not an environment.", kind="unknown_env", advice=_REFERENCE_FORMS)

    latest_version = find_highest_version(namespace, name)
    if latest_version is None:
        similar_id = nearest_name(env_id, gym.registry)
    else:
        similar_id = f"{env_id.rpartition('-v')[0]}-v{latest_version}"
    hint = f"Did you mean {similar_id!r}?" if similar_id else _REFERENCE_FORMS
    return InputError(
        f"Gymnasium has no environment {env_id!r}.",
        kind="unknown_env",
        advice=f"{hint} If a package registers it, write package:{env_id}.",
    )


def _find_callable(module: ModuleType, name: str) -> Creator | None:
    with explaining_import_errors(name):  # A module's `__getattr__` may import it only now.
        member = getattr(module, name, None)
    return member if callable(member) else None


def _env_class_names(module: ModuleType) -> list[str]:
    """Return the names of a module's environments and batched simulators."""
    classes = {name: member for name, member in vars(module).items() if isinstance(member, type)}
    return [name for name, member in classes.items() if issubclass(member, gym.Env) or is_simulator_class(member)]


def _subclass_names(module: ModuleType, base: type) -> list[str]:
    return [name for name, member in vars(module).items() if isinstance(member, type) and issubclass(member, base)]


def _names_defined_in(module: ModuleType) -> list[str]:
    """Return the names of a module's classes and functions, without those that it imports from elsewhere."""
    members = vars(module).items()
    return [name for name, member in members if is_within_package(getattr(member, "__module__", ""), module.__name__)]
