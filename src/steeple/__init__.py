"""Tune a reinforcement-learning agent on a Gymnasium environment, and confirm the winner."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from steeple.version import __version__ as __version__

if TYPE_CHECKING:
    from steeple.api.comparing import compare as compare
    from steeple.api.records import export as export
    from steeple.api.records import list_runs as list_runs
    from steeple.api.records import reproduce as reproduce
    from steeple.api.releasing import approve as approve
    from steeple.api.releasing import list_releases as list_releases
    from steeple.api.releasing import release as release
    from steeple.api.releasing import replay_incident as replay_incident
    from steeple.api.releasing import rollback as rollback
    from steeple.api.reporting import write_report as write_report
    from steeple.api.service import deploy as deploy
    from steeple.api.service import serve as serve
    from steeple.api.testing import evaluate as evaluate
    from steeple.api.working import ablate as ablate
    from steeple.api.working import check as check
    from steeple.api.working import import_file as import_file
    from steeple.api.working import init as init
    from steeple.api.working import train as train
    from steeple.api.working import tune as tune
    from steeple.api.working import tune_each as tune_each
    from steeple.api.working import watch as watch
    from steeple.errors import InputError as InputError
    from steeple.errors import NoAction as NoAction
    from steeple.errors import NotMet as NotMet
    from steeple.errors import RunFailed as RunFailed
    from steeple.errors import SteepleError as SteepleError
    from steeple.loading import load_policy as load_policy
    from steeple.risk import HighRisk as HighRisk
    from steeple.web.start import ui as ui

# Imported on first use, so that `steeple --help` and `load_policy` do not pay for the rest.
_MODULES = {
    "api.comparing": ("compare",),
    "api.records": ("export", "list_runs", "reproduce"),
    "api.releasing": ("approve", "list_releases", "release", "replay_incident", "rollback"),
    "api.reporting": ("write_report",),
    "api.service": ("deploy", "serve"),
    "api.testing": ("evaluate",),
    "api.working": ("ablate", "check", "import_file", "init", "train", "tune", "tune_each", "watch"),
    "errors": ("InputError", "NoAction", "NotMet", "RunFailed", "SteepleError"),
    "loading": ("load_policy",),
    "risk": ("HighRisk",),
    "web.start": ("ui",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "stats":
        return import_module("steeple.stats")
    if name not in _HOMES:
        raise AttributeError(f"module 'steeple' has no attribute {name!r}")
    return getattr(import_module(f"steeple.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
