"""Taking the user's files to another machine. Each keeps its whole path, under a new root."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

from steeple.envs.recipe import Code
from steeple.errors import StorageError


def stage(code: Code, root: Path) -> list[Path]:
    """Copy the files under `root`. Returns the entries of `sys.path` that any of them is imported through."""
    staged = replace(code, root=root)
    for path in code.files:
        try:
            staged.moved(path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, staged.moved(path))
        except OSError as error:
            raise StorageError(path, error.strerror) from None
    entries = (Path(entry).resolve() for entry in sys.path)
    return [entry for entry in entries if any(path.is_relative_to(entry) for path in code.files)]


def arrive(code: Code, search_path: list[Path]) -> Code:
    """The same code, for a process that has been started in a copy of what was staged."""
    here = replace(code, root=Path.cwd())
    sys.path[:0] = [str(here.moved(entry)) for entry in search_path]
    (folder := here.moved(code.folder)).mkdir(parents=True, exist_ok=True)
    return replace(here, folder=folder)
