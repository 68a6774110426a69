"""Repairs JAX's on-disk cache of compiled code, which JAX itself does not do.

An entry is two files, `FUNCTION-HASH-cache` and then `FUNCTION-HASH-atime`, and neither is written atomically. If the
second is missing, every later write to the cache fails. If the first is cut short, every process compiles that code
anew.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from steeple.processes.jax_variables import CACHE_DIR_VARIABLE

CACHE_WARNING = re.compile(
    r"Error (?P<operation>reading|writing) persistent compilation cache entry for '(?P<function>.*?)'"
)
"""JAX reports a damaged entry in no other way than by a warning with these words."""


def add_missing_access_times() -> None:
    """Give each entry an `atime` file. An empty one counts as long ago, so that entry is evicted first."""
    folder = os.environ.get(CACHE_DIR_VARIABLE)
    if not folder:
        return

    with suppress(OSError):  # There is no cache yet, or this user may not write to it.
        names = set(os.listdir(folder))  # noqa: PTH208  A cache has thousands of files, and a Path for each is slow.
        for name in names:
            time_name = name.removesuffix("-cache") + "-atime"
            if name.endswith("-cache") and time_name not in names:
                Path(folder, time_name).touch()


def handle_cache_warning(warning: str) -> bool:
    """If a warning is JAX's about its cache, remove the cause where possible and return True."""
    match = CACHE_WARNING.match(warning)
    if match is None:
        return False

    if match["operation"] == "reading":
        _remove_last_read_entry(match["function"])
    else:
        add_missing_access_times()
    return True


def _remove_last_read_entry(function: str) -> None:
    """Delete the function's entry with the latest access time, which is the one that JAX has just failed to read.

    JAX goes on to compile the code, and then stores it anew.
    """
    folder = os.environ.get(CACHE_DIR_VARIABLE)
    if not folder:
        return

    with suppress(OSError):
        time_files = list(Path(folder).glob(f"{function}-*-atime"))
        if time_files:
            latest = max(time_files, key=lambda path: int.from_bytes(path.read_bytes(), "little"))
            latest.with_name(latest.name.removesuffix("-atime") + "-cache").unlink()
