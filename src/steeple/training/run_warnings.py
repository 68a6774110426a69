"""Collects the warnings that a training run shows its user, both its own and those of Python's `warnings` module."""

import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from steeple.credentials.redaction import redact
from steeple.training import compile_cache

_MAX_PYTHON_WARNINGS = 20
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
"""Gymnasium colours its warnings for a terminal, which would be litter in a record or a report."""

APPROXIMATE_RESUME = "approximate_resume"
"""The kind of the warning that a resumed run has had to begin its unfinished episodes anew."""


@dataclass
class RunWarnings:
    """A run's warnings, and whether the run can still be reproduced exactly. Any thread may add to them."""

    is_exact: bool = True
    """Whether a fresh run of the same settings and seed would end with the same weights."""
    messages: list[str] = field(default_factory=list)
    kinds: dict[str, str] = field(default_factory=dict)
    """By message, a name that is the same for warnings which differ only in a step, a seed or a count."""

    def warn(self, message: str, *, kind: str | None = None) -> None:
        """Add a warning, unless it has been given already."""
        if kind:
            self.kinds[message] = kind
        if message not in self.messages:
            self.messages.append(message)

    def mark_inexact(self, reason: str, *, kind: str | None = None) -> None:
        """Record that the run differs from a fresh one from here on, and warn of why."""
        self.is_exact = False
        self.warn(reason, kind=kind)

    def kind_of(self, message: str) -> str:
        """Return a warning's kind, or the message itself if it was given none."""
        return self.kinds.get(message, message)

    def with_kinds(self) -> list[tuple[str, str]]:
        """Return each message together with its kind, in order."""
        return [(message, self.kind_of(message)) for message in self.messages]

    @contextmanager
    def collect_python_warnings(self) -> Iterator[None]:
        """Add the warnings of Python's `warnings` module within the block, in place of printing them."""

        def collect(message: Any, category: type[Warning], filename: str, line: int, *_: Any) -> None:
            if compile_cache.handle_cache_warning(str(message)) or len(self.messages) >= _MAX_PYTHON_WARNINGS:
                return
            origin = f"{category.__name__} at {filename}:{line}"
            text = _COLOUR_CODE.sub("", str(message))
            self.warn(redact(f"{origin}: {text}"), kind=redact(origin))

        with warnings.catch_warnings():
            ignore_handled_warnings()
            warnings.filterwarnings("always", message=compile_cache.CACHE_WARNING.pattern)  # Each leads to a repair.
            warnings.showwarning = collect  # type: ignore[assignment]
            yield


def collect_warnings(collected: list[str]) -> AbstractContextManager[None]:
    """Return a context in which Python's warnings are appended to `collected`, in place of being printed."""
    return RunWarnings(messages=collected).collect_python_warnings()


def ignore_handled_warnings() -> None:
    """Silence the warnings that need no user: Steeple reports overflows as errors, and a cache is only a cache."""
    warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"steeple\.")
    warnings.filterwarnings("ignore", message=compile_cache.CACHE_WARNING.pattern)
