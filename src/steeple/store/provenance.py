"""Where and with what a result was made, and what makes two experiments the same one."""

import contextlib
import hashlib
import importlib.metadata
import json
import platform
import re
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from steeple.processes.resources import usable_cores, usable_memory
from steeple.spec.document import flatten
from steeple.spec.experiment import Experiment
from steeple.spec.settings import Settings

# These change how much work is done, or where, but no single run's result.
_ADJUSTABLE = (
    "env.folder",
    "evaluate.save_videos",
    "runtime.cluster",
    "runtime.max_restarts",
    "runtime.step_timeout",
    "runtime.workers",
    "search.timeout",
    "search.budget",
    "search.confirm_seeds",
    "search.generations",
    "search.only",
    "search.trials",
    "storage",
    "train.checkpoint_seconds",
    "train.tensorboard",
)
_NOT_OF_TRAINING = ("search.", "require.", "train.seeds")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def identity(experiment: Experiment, command: str) -> dict[str, Any]:
    """What must be equal for stored runs to count towards this experiment."""
    settings = experiment.settings
    facts = _facts(settings)
    if command == "tune":
        facts |= {f"the search of {each.label}": repr(each.domain) for each in experiment.space}
        facts["search.population"] = settings.search.members
    else:
        facts = {key: value for key, value in facts.items() if not key.startswith(_NOT_OF_TRAINING)}
    if experiment.variants and (ablate := experiment.ablate):
        facts |= {f"variant {i}": [each.name, each.params] for i, each in enumerate(experiment.variants)}
        facts["ablate.metric"] = ablate.metric or settings.goal.objective  # It is named before the results are in.
    facts |= {f"code {name}": checksum for name, checksum in experiment.checksums.items()}
    # As text, so that NaN equals itself and keys come back from the database as they went in.
    return {"the command": command} | {key: json.dumps(value) for key, value in facts.items()}


def _facts(settings: Settings) -> dict[str, Any]:
    """Test scenarios decide nothing, so they may come and go. The order of the others matters."""
    used = [[name, str(each), each.use] for name, each in settings.scenarios.items() if each.use != "test"]
    flat = flatten(settings.plain() | {"scenarios": used or {}})
    return {key: value for key, value in flat.items() if key not in _ADJUSTABLE}


def continues(old: dict[str, Any], new: dict[str, Any], may_end: bool) -> bool:
    """Whether `new` is the identity `old` or, if its runs `may_end` there, the same `train` with other steps."""
    steps = "train.steps"
    return old == (new | {steps: old[steps]} if may_end and old["the command"] == "train" else new)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def provenance(experiment: Experiment, command: str) -> dict[str, Any]:
    packages = {each.name: each.version for each in importlib.metadata.distributions() if each.name}
    return {
        "command": command,
        "started": now(),
        "folder": str(experiment.code.folder),
        "revision": _revision(experiment.code.folder),
        "files": dict(experiment.checksums),
        "python": platform.python_version(),
        "packages": dict(sorted(packages.items(), key=lambda item: item[0].lower())),
        "machine": {
            "host": platform.node(),
            "system": platform.platform(),
            "processor": _processor(),
            "cores": usable_cores(),
            "memory": usable_memory(),
        },
    }


def _revision(folder: Path) -> dict[str, Any] | None:
    """The commit that the user's folder is at, and whether tracked files differ from it."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        described = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    commit, _, dirty = described.stdout.strip().partition("-")
    return {"commit": commit, "dirty": bool(dirty)}


def _processor() -> str:
    with contextlib.suppress(OSError, IndexError):
        return str(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0])
    return platform.processor() or platform.machine()
