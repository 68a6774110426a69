"""Writing a file so that nobody ever sees half of it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from steeple.errors import StorageError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write to. It takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, SafetensorError) as error:
        raise StorageError(path, getattr(error, "strerror", None) or error) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def strict_json(data: Any) -> Any:
    """Data that any JSON parser takes: paths, and numbers that are not finite, become text."""
    return json.loads(json.dumps(data, default=str), parse_constant=str)


def json_text(data: Any, indent: int | None = None) -> str:
    """Of `strict_json(data)`."""
    try:
        return json.dumps(data, indent=indent, default=str, allow_nan=False)
    except ValueError:
        return json.dumps(strict_json(data), indent=indent)


def write(path: Path, content: bytes | str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
