"""Which of the user's files a process has used. A result holds only for as long as they stay the same."""

import os
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any

_opened: dict[str, bool] = {}
"""By path, whether the file has only been read."""


def watch() -> None:
    """Note from now on what Python opens. What a library opens from C goes unseen."""

    def note(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int):
            path = os.path.abspath(os.fsdecode(args[0]))  # noqa: PTH100
            _opened[path] = _opened.get(path, True) and not args[2] & (os.O_WRONLY | os.O_RDWR)

    sys.addaudithook(note)


def used(folder: Path) -> list[Path]:
    """The source of each module imported and each file read within `folder`, but for what is installed."""
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    roots = tuple(f"{path.resolve()}{os.sep}" for path in (*map(Path, installed), Path(__file__).parents[1]))
    # Nearly all are installed, and are sorted out while they are text, since a `Path` is slow.
    names = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    modules = {Path(n) for n in names if isinstance(n, str) and n.endswith(".py") and not n.startswith(roots)}
    read = {Path(name) for name, only_read in list(_opened.items()) if only_read and not name.startswith(roots)}
    data = {path for path in read if path.is_relative_to(folder) and not _is_incidental(path.relative_to(folder))}
    paths = {each.resolve() for each in modules | data if "site-packages" not in each.parts}
    return sorted(path for path in paths if path.is_file() and not str(path).startswith(roots))


def _is_incidental(path: Path) -> bool:
    """Caches, hidden folders, and the system's own files if the folder is the root."""
    return path.parts[:1] in (("proc",), ("sys",)) or any(part.startswith((".", "__pycache__")) for part in path.parts)
