"""Taking the user's files to another machine. Each keeps its whole path, under a new root."""

import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from steeple.envs.recipe import Code
from steeple.errors import StorageError


def stage(code: Code, root: Path) -> list[Path]:
    """Copy the files under `root`. Returns the entries of `sys.path` that any of them is imported through."""
    staged = replace(code, root=root)
    links = {entry: entry.resolve() for entry in code.folder.iterdir() if entry.is_symlink()}
    for path in code.files:
        aliases = (link / path.relative_to(target) for link, target in links.items() if path.is_relative_to(target))
        for place in map(staged.moved, (path, *aliases)):
            try:
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, place)
            except OSError as error:
                raise StorageError(path, error.strerror) from None
    entries = (Path(entry).resolve() for entry in sys.path)
    return [entry for entry in entries if any(path.is_relative_to(entry) for path in code.files)]


def arrive(code: Code, search_path: list[Path]) -> Code:
    """The same code, for a process that has been started in a copy of what was staged."""
    here = replace(code, root=Path.cwd())
    sys.path[:0] = [str(here.moved(entry)) for entry in search_path]
    (folder := here.moved(code.folder)).mkdir(parents=True, exist_ok=True)
    fill_in(folder, code.folder)
    return replace(here, folder=folder)


def fill_in(copy: Path, original: Path) -> None:
    """Link to whatever this machine has in the user's folder that was not shipped."""
    with suppress(OSError):
        for entry in original.iterdir():
            if (place := copy / entry.name).is_dir() and not place.is_symlink():
                fill_in(place, entry)
            elif entry.name != "__pycache__":
                with suppress(FileExistsError):
                    place.symlink_to(entry)
