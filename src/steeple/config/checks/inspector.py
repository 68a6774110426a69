"""Importing and trying the user's code in a child process, where it cannot hang, crash or pollute this one.

That code is the environment, the wrappers and whatever else an experiment file names. It is tried before any training.
The files that it uses are noted meanwhile, so that they can be copied and checksummed with the results, and sent to the
*workers*, which are the processes that train.

A *reference* is how an experiment names code: a Gymnasium id, `module:Name` or `file.py:Name`. A *live object* is a
class or a function that was passed in from Python, and may have no file. A *private* file is one that may hold
credentials, and so is never copied.
"""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from steeple.common.files import expand_home
from steeple.config.footprint import Footprint, may_hold_credentials, recorded_env_configs, stored_file_name
from steeple.config.sections.settings import Settings
from steeple.envs.config import EnvConfig, UserCode
from steeple.envs.diagnostics import env_checker
from steeple.envs.diagnostics.behaviour import BehaviourRecording, record_behaviour
from steeple.envs.diagnostics.env_checker import smoke_test_env
from steeple.envs.faults import describe_lost_process
from steeple.envs.simulators.registries import GYMNAX_IMPORTS, GYMNAX_PREFIX
from steeple.envs.traits.lookup import traits_of
from steeple.envs.user_code import hooks
from steeple.envs.user_code.checksums import object_checksum, open_content, semantic_checksum
from steeple.envs.user_code.file_tracking import UsedFiles, collect_used_files, start_tracking_files
from steeple.envs.user_code.hooks import HOOKS_PREFIX, read_hooks_signature, smoke_test_hooks
from steeple.envs.user_code.live_objects import (
    find_live_object,
    live_object_fingerprint,
    live_object_source,
    pickle_live_object,
)
from steeple.envs.user_code.locate import check_reference, is_built_in_spec, locate_callable
from steeple.envs.user_code.signature import ConstructorSignature, read_signature
from steeple.envs.user_code.variables import Variables
from steeple.errors import InputError
from steeple.processes.child import ChildProcess, ProcessLost
from steeple.processes.jax_variables import learner_env_vars
from steeple.processes.resources import thread_limit_variables
from steeple.spaces.env_spaces import EnvSpaces

ResultT = TypeVar("ResultT")
PRELOADED_MODULES = (hooks.__name__, env_checker.__name__)
"""What a child that tries the user's code imports first. Children with the same list share one forkserver."""
_IMPORT_SECONDS = 300
_SMOKE_TEST_SECONDS = 20
_MAX_COPY_BYTES = 10 * 2**20


class CodeInspector:
    """A child process that answers questions about the user's code. Use it as a context manager.

    As it goes, it gathers the objects that workers will need, and the files that the code uses. `folder` is what
    references are relative to. `objects` has the classes and functions that were given from Python, by reference.
    `variables` has the values of the `${VARIABLE}`s in the code's arguments. `env_id` is the environment as the
    user has written it, and tells what is worth importing beforehand.
    """

    def __init__(
        self, folder: Path, objects: Mapping[str, Any], variables: Variables | None = None, env_id: str = ""
    ) -> None:
        self._uses_gymnax = env_id.startswith(GYMNAX_PREFIX)
        self._live_objects = objects
        self._pickled_objects: dict[str, bytes] = {}
        self._object_sources: dict[str, bytes] = {}
        self._object_checksums: dict[str, str] = {}
        self._needed_files: list[Path] = []  # What a worker needs in order to build the environment.
        self._private_files: set[Path] = set()
        self._used = UsedFiles.empty()
        self._first_opened_by_env: list[tuple[EnvConfig, set[Path]]] = []  # One entry for each smoke test.
        self.env_hung_or_died = False
        """Whether a smoke test has been too slow, or has lost its process."""

        variables = Variables() if variables is None else variables
        self.code = UserCode(folder, self._pickled_objects, self._needed_files, traits={}, variables=variables)
        """Where workers find the user's code. It fills in as the inspector goes."""
        self.checksums: dict[str, str] = {}
        """The checksum of each object from Python and, after `collect_files`, of each file that is not private."""
        self.can_render = False
        """Whether any environment whose signature has been read can be asked for pictures."""
        self.oversized_files: list[str] = []
        """The names of the files that `collect_files` has left out for their size."""
        self.used_elsewhere = UsedFiles.empty()
        """The files that the user's code has used in other processes. `collect_files` counts them too."""
        self._child = self._new_child()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.close()

    def call_in_child(self, function: Callable[..., ResultT], reference: str, *args: Any) -> ResultT:
        """Return what `function(reference, code, *args)` returns in the child. A hang or a crash is an `InputError`."""
        try:
            live_object = self._live_objects.get(reference) or find_live_object(reference)
            if live_object:
                self._add_live_object(reference, live_object)
            result = self._child.call(function, reference, self.code, *args, timeout=_IMPORT_SECONDS)
            self._collect_used_files()
        except ProcessLost as lost:
            self._child = self._new_child()
            cause = describe_lost_process(f"The process importing {reference}", lost)
            raise InputError(cause, kind="import_hung_or_died") from None
        return result

    def call_on_env(self, function: Callable[[EnvConfig], ResultT], env: EnvConfig) -> ResultT:
        """Return what `function(env)` returns in the child. Raises `ProcessLost` if it takes long or crashes."""
        try:
            return self._child.call(function, env, timeout=_SMOKE_TEST_SECONDS)
        except ProcessLost:
            self._child = self._new_child()
            raise

    def read_env_signature(self, reference: str, vector: bool | None = None) -> ConstructorSignature:
        """Import an environment, or a file of hooks, and return the arguments that it takes.

        Hooks are the functions that build the environment in a project for AgentForge, another tuning tool. `vector` is
        the setting `env.vector`.
        """
        if reference.startswith(HOOKS_PREFIX):
            return self.call_in_child(read_hooks_signature, reference)
        signature = self.call_in_child(partial(read_signature, is_wrapper=False, vector=vector), reference)
        self.can_render |= signature.can_render
        return signature

    def read_wrapper_signature(self, reference: str) -> ConstructorSignature:
        """Import a wrapper, and return the arguments that it takes after the environment."""
        return self.call_in_child(partial(read_signature, is_wrapper=True), reference)

    def require_callable(self, reference: str) -> None:
        """Raise `InputError` unless `reference` names a class or a function."""
        self.call_in_child(check_reference, reference)

    def import_here(self, reference: str) -> Any:
        """Import what `reference` names into this process, once the child has come to no harm by importing it."""
        self.require_callable(reference)
        with redirect_stdout(sys.stderr):  # Standard output is for results alone.
            return self._live_objects.get(reference) or locate_callable(reference, self.code)

    def smoke_test(self, env: EnvConfig, timeout: float, *, strict: bool = False) -> EnvSpaces | None:
        """Build and step an environment, and return its spaces.

        Raises `InputError` if it could never train or, if `strict`, if it cannot be built. Returns None if it is too
        slow or its process dies, since a training run will record that failure properly.
        """
        uses_hooks = env.env.id.startswith(HOOKS_PREFIX)
        if not uses_hooks and traits_of(env).needs_isolation:
            # The environment needs a process to itself, so it gets a fresh child. It runs directly in that child, and
            # not in a subprocess of it, where the files that it opens would not be seen.
            self._child.close()
            self._child = self._new_child()
            env = replace(env, isolate=False)

        test = smoke_test_hooks if uses_hooks else partial(smoke_test_env, strict=strict)
        try:
            spaces = self._child.call(test, env, timeout=min(timeout, _SMOKE_TEST_SECONDS))
            opened_before = self._opened_files()
            self._collect_used_files()
        except ProcessLost:
            self._child = self._new_child()
            self.env_hung_or_died = True
            return None
        self._first_opened_by_env.append((env, self._opened_files() - opened_before))
        return spaces

    def collect_files(self, possible_names: Iterable[str]) -> dict[str, bytes]:
        """Return copies of the user's source, of the files that it has used in its folder, and of named files.

        `possible_names` are the strings that the experiment passes to the user's code, of which any may be a path.
        Files that are large or may hold credentials are left out. This also completes `checksums` and `code`.
        """
        folder = self.code.folder
        used = self._used
        used.update(self.used_elsewhere)
        named = set(self._existing_files(possible_names)) - used.written
        used.touched.update(named - used.read)

        copies = dict(self._object_sources)
        for path in sorted(used.modules | (self._opened_files() - used.written)):
            name = stored_file_name(path, folder)
            is_module = path in used.modules
            is_module_or_named = is_module or path in named
            is_in_folder = path.is_relative_to(folder)
            if is_module_or_named or (is_in_folder and path in used.read and not name.startswith(".")):
                self._needed_files.append(path)

            if not is_module and may_hold_credentials(path, folder):
                self._private_files.add(path)
                continue
            content = self._checksum_and_read(path, name, wants_content=is_module_or_named or is_in_folder)
            if content is not None:
                copies[name] = content
        return copies

    def footprint(self, settings: Settings) -> Footprint:
        """Return checksums of the user's files, and a recording of a few episodes. Call it after `collect_files`.

        They are stored with the results, so that a rerun can tell whether the code has changed since. No episodes are
        recorded if a smoke test has already been too slow or has died.
        """
        folder = self.code.folder
        used = self._used
        checksums = self.checksums | self._object_checksums
        for path in used.modules | used.patterns | self._private_files:
            checksum = semantic_checksum(path)
            if checksum:
                checksums[stored_file_name(path, folder)] = checksum
        for path in self._files_of_test_scenarios(settings):
            checksums.pop(stored_file_name(path, folder), None)

        envs = [] if self.env_hung_or_died else recorded_env_configs(settings, self.code)
        recordings = [self._record_behaviour(env, settings.search.timeout) for env in envs]
        return Footprint(
            checksums=checksums,
            touched=sorted(stored_file_name(path, folder) for path in used.touched),
            written=sorted(stored_file_name(path, folder) for path in used.written),
            recordings=recordings,
        )

    def _new_child(self) -> ChildProcess:
        if self._uses_gymnax:  # With a worker's variables, it shares the workers' forkserver.
            child = ChildProcess(learner_env_vars(threads=1), imports=GYMNAX_IMPORTS)
        else:
            child = ChildProcess(thread_limit_variables(1), imports=PRELOADED_MODULES)
        child.call(start_tracking_files, timeout=_IMPORT_SECONDS)
        return child

    def _add_live_object(self, reference: str, live_object: Any) -> None:
        """Pickle a live object for the workers and record its checksums, unless a fresh process already has it."""
        pickled = pickle_live_object(reference, live_object)
        if self._child.call(is_built_in_spec, reference, pickled, timeout=_IMPORT_SECONDS):
            return
        self._pickled_objects[reference] = pickled
        self.checksums[reference] = live_object_fingerprint(live_object)
        self._object_checksums[reference] = object_checksum(live_object)
        source = live_object_source(live_object)
        if source:
            self._object_sources[re.sub(r"\W+", "_", reference) + ".txt"] = source.encode()

    def _collect_used_files(self) -> None:
        """Ask the child which files the user's code has used so far, and remember them."""
        self._used.update(self._child.call(collect_used_files, self.code.folder, timeout=_IMPORT_SECONDS))

    def _opened_files(self) -> set[Path]:
        return self._used.read | self._used.touched

    def _existing_files(self, possible_names: Iterable[str]) -> Iterator[Path]:
        for name in possible_names:
            with suppress(OSError, ValueError):  # Most texts are no path at all.
                path = self.code.folder / expand_home(name)
                if path.is_file():
                    yield path.resolve()

    def _checksum_and_read(self, path: Path, name: str, *, wants_content: bool) -> bytes | None:
        """Record a file's checksum. Return its content if that is wanted, can be read and is small enough."""
        with suppress(OSError), open_content(path) as file:
            self.checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()
            if not wants_content:
                return None
            if file.seek(0, os.SEEK_END) > _MAX_COPY_BYTES:
                self.oversized_files.append(name)
                return None
            file.seek(0)
            return file.read()
        return None

    def _files_of_test_scenarios(self, settings: Settings) -> Iterator[Path]:
        """Yield the files that only test scenarios use. They may change, as no stored result depends on them.

        A *test scenario* is a variation of the environment that a finished policy is scored in, but that has no part in
        training it or in choosing it.
        """
        if any(scenario.use != "test" for scenario in settings.scenarios.values()):
            return
        test_envs = [settings.in_scenario(name).env_config(self.code, scoring=True) for name in settings.scenarios]
        for env, paths in self._first_opened_by_env:
            if env in test_envs and env not in recorded_env_configs(settings, self.code):
                yield from paths

    def _record_behaviour(self, env: EnvConfig, timeout: float) -> BehaviourRecording:
        """Return a recording of a few seeded episodes, or an empty one if the environment hangs or dies."""
        try:
            return self._child.call(record_behaviour, env, timeout=min(timeout, _SMOKE_TEST_SECONDS))
        except ProcessLost:
            self._child = self._new_child()
            return []
