"""Tune a reinforcement-learning agent on a Gymnasium environment, and confirm the winner."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from steeple.version import __version__ as __version__

if TYPE_CHECKING:
    from steeple.api import check, import_file, init, train, tune, tune_each, watch
    from steeple.errors import InputError, NotMet, RunFailed
    from steeple.loading import load_policy

__all__ = [
    "InputError",
    "NotMet",
    "RunFailed",
    "check",
    "import_file",
    "init",
    "load_policy",
    "train",
    "tune",
    "tune_each",
    "watch",
]

# Imported on first use, so that `steeple --help` and `load_policy` do not pay for the rest.
_HOMES = {"InputError": "errors", "NotMet": "errors", "RunFailed": "errors", "load_policy": "loading"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'steeple' has no attribute {name!r}")
    return getattr(import_module(f"steeple.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
