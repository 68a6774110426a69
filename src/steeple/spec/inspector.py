"""Asking questions of the user's code in a child process, where it cannot hang, crash or pollute ours."""

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from steeple.envs import hooks, probe, user_files
from steeple.envs.faults import describe_loss
from steeple.envs.locate import is_built_in, locate, require
from steeple.envs.recipe import Code, Recipe, fingerprint, live_object, pack, source_text
from steeple.envs.signature import Signature, describe
from steeple.errors import InputError
from steeple.processes.child import Child, Lost
from steeple.processes.resources import thread_limits
from steeple.spaces.layout import Spaces

T = TypeVar("T")
_IMPORT_SECONDS = 300
_TRY_OUT_SECONDS = 20
_LARGEST_COPY = 10 * 2**20


class Inspector:
    """Gathers, as it goes, the objects that workers will need and the files that the code came from."""

    def __init__(self, folder: Path, given: Mapping[str, Any]) -> None:
        self._given = given
        self._objects: dict[str, bytes] = {}
        self._texts: dict[str, bytes] = {}
        self._paths: list[Path] = []
        self.code = Code(folder, self._objects, self._paths)
        self.checksums: dict[str, str] = {}
        """Of each such object and, once `files` has been called, of each file."""
        self.draws = False
        """Whether an environment that it has met can be asked for pictures."""
        self._sources: set[Path] = set()
        self._child = self._new_child()

    def signature(self, reference: str, *, wrapper: bool) -> Signature:
        """Import what `reference` names and read its arguments."""
        if reference.startswith(hooks.PREFIX) and not wrapper:
            return self.ask(hooks.describe_hooks, reference)
        signature = self.ask(describe, reference, wrapper)
        self.draws |= signature.draws and not wrapper
        return signature

    def require(self, reference: str) -> None:
        """Make sure that `reference` names a class or function."""
        self.ask(require, reference)

    def fetch(self, reference: str) -> Any:
        """What `reference` names, imported into this process once a child has come to no harm by it."""
        self.require(reference)
        with contextlib.redirect_stdout(sys.stderr):
            return self._given.get(reference) or locate(reference, self.code)

    def try_out(self, recipe: Recipe, timeout: float, *, strict: bool = False) -> Spaces | None:
        """Refuse an environment that could never train or, if `strict`, that cannot be built. Return its spaces.

        One that is slow or dies is left for a run to record.
        """
        try:
            trial = hooks.try_out if recipe.env.id.startswith(hooks.PREFIX) else partial(probe.try_out, strict=strict)
            spaces = self._child.call(trial, recipe, timeout=min(timeout, _TRY_OUT_SECONDS))
            self._note_sources()
        except Lost:
            self._child = self._new_child()
            return None
        return spaces

    def files(self, values: list[object]) -> dict[str, bytes]:
        """The user's source, the files that it has read and those that `values` name. Large ones are left out."""
        paths = set(self._sources)
        for value in values:
            with contextlib.suppress(OSError, ValueError):
                if isinstance(value, str) and (path := self.code.folder / value).is_file():
                    paths.add(path.resolve())
        files = dict(self._texts)
        for path in sorted(paths):
            with contextlib.suppress(OSError), path.open("rb") as file:
                self.checksums[self._name(path)] = hashlib.file_digest(file, "sha256").hexdigest()
                self._paths.append(path)
                if file.tell() <= _LARGEST_COPY:
                    file.seek(0)
                    files[self._name(path)] = file.read()
        return files

    def _new_child(self) -> Child:
        child = Child(thread_limits(1), imports=(hooks.__name__, probe.__name__))
        child.call(user_files.watch, timeout=_IMPORT_SECONDS)
        return child

    def ask(self, question: Callable[..., T], reference: str, *args: Any) -> T:
        """What `question(reference, code, *args)` returns in the child."""
        try:
            if live := self._given.get(reference) or live_object(reference):
                self._ship(reference, live)
            answer = self._child.call(question, reference, self.code, *args, timeout=_IMPORT_SECONDS)
            self._note_sources()
        except Lost as lost:
            self._child = self._new_child()
            raise InputError(describe_loss(f"The process importing {reference}", lost)) from None
        return answer

    def _ship(self, reference: str, live: Any) -> None:
        packed = pack(reference, live)
        if not self._child.call(is_built_in, reference, packed, timeout=_IMPORT_SECONDS):
            self._objects[reference], self.checksums[reference] = packed, fingerprint(live)
            if text := source_text(live):
                self._texts[re.sub(r"\W+", "_", reference) + ".txt"] = text.encode()

    def _name(self, path: Path) -> str:
        """Relative to the folder, with `_up` for each `..` so that a copy stays where it is put."""
        parts = (
            Path(os.path.relpath(path, self.code.folder)).parts
            if path.drive == self.code.folder.drive
            else path.parts[1:]
        )
        return "/".join("_up" if part == ".." else part for part in parts)

    def _note_sources(self) -> None:
        self._sources.update(self._child.call(user_files.used, self.code.folder, timeout=_IMPORT_SECONDS))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.close()
