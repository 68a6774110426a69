"""What makes two experiments the same one, so that stored runs count towards both."""

import itertools
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from steeple.errors import InputError
from steeple.spec.document import flatten
from steeple.spec.experiment import Experiment
from steeple.spec.searching import USED_BY
from steeple.spec.settings import Settings
from steeple.spec.space import Choice, Range, own_params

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
_NOT_OF_TRAINING = ("search.", "train.seeds")
_CODE = "code "


@dataclass(frozen=True)
class Identity:
    """Values are JSON text, so that NaN equals itself and all come back from a database as they went in."""

    command: str
    chosen: dict[str, str]
    """What the user has decided. A release that adds a setting adds nothing here."""
    defaults: dict[str, str]
    """The other settings, whose defaults may yet change with a version of SB3, say."""

    def differences(self, old: "Identity", *, extendable: bool) -> list[str]:
        """A default that only one of them knows is none. Nor, if the runs are `extendable`, is a `train`'s length."""
        before, now = ({"the command": each.command} | each.chosen | each.defaults for each in (old, self))
        chosen, free = old.chosen | self.chosen, ["train.steps"] * (extendable and self.command == "train")
        return [
            f"{key} has changed"
            if key.startswith(_CODE)
            else f"{key} was {before.get(key, 'not set')}, and is now {now.get(key, 'not set')}"
            for key in before | now
            if before.get(key) != now.get(key) and key not in free and (key in chosen or (key in before and key in now))
        ]


def identity(experiment: Experiment, command: str) -> Identity:
    settings = experiment.settings
    chosen, defaults = _facts(settings, command)
    if used := [name for name, each in settings.scenarios.items() if each.use != "test"]:
        chosen["the order of the scenarios"] = json.dumps(used)
    if command == "tune":
        chosen |= {f"the search of {each.label}": json.dumps(_marker(each.domain)) for each in experiment.space}
        chosen |= {f"{key} in every trial": defaults[key] for key in _held(experiment, defaults)}
        if settings.search.method in USED_BY["population"]:  # It may follow the budget, which is adjustable.
            chosen["search.population"] = json.dumps(settings.search.members)
    if experiment.variants and (ablate := experiment.ablate):
        for i, variant in enumerate(experiment.variants[1:], 1):
            own, usual = _facts(variant.settings, command)
            moved = (key for key in own | usual if own.get(key) != chosen.get(key))
            chosen |= {f"{key} in variant {i}": (usual | own)[key] for key in moved}
            chosen[f"variant {i}"] = json.dumps([variant.name, variant.params])
        # It is named before the results are in.
        chosen["ablate.metric"] = json.dumps(ablate.metric or settings.goal.objective)
    chosen |= {_CODE + name: checksum for name, checksum in experiment.checksums.items()}
    return Identity(command, chosen, {key: value for key, value in defaults.items() if key not in chosen})


def _facts(settings: Settings, command: str) -> tuple[dict[str, str], dict[str, str]]:
    """The settings that matter to this command: those that are not at their defaults, and those that are."""
    # Test scenarios decide nothing, so they may come and go.
    used = {name: each for name, each in settings.scenarios.items() if each.use != "test"}
    changed = settings.model_copy(update={"scenarios": used}).changed()
    # Requirements also choose which policy is the best.
    idle = () if command == "tune" else _NOT_OF_TRAINING + ("require.",) * (settings.evaluate.keep != "best")
    chosen, every = (
        {
            key: json.dumps(value)
            for key, value in flatten(data, keep_empty=True).items()
            if key not in _ADJUSTABLE and not key.startswith(idle)
        }
        for data in (changed, Settings.model_validate(changed).plain())
    )
    return chosen, {key: value for key, value in every.items() if key not in chosen}


def _marker(domain: Range | Choice) -> dict[str, Any]:
    """As a file has it. The bounds show whether a range is of whole numbers."""
    if isinstance(domain, Choice):
        return {"choose": domain.options}
    return {"tune": [domain.low, domain.high]} | ({"log": True} if domain.log else {})


def _held(experiment: Experiment, defaults: dict[str, str]) -> Iterator[str]:
    """Defaults that are written out, and for that reason do not follow a searched value, as `value_width` would."""
    space = experiment.space
    written = defaults.keys() & flatten(experiment.template).keys() - {each.name for each in space}
    # A default may follow the algorithm and one other setting together.
    algorithms = [{each: name} for each in space if each.name == "agent.algorithm" for name in each.domain.examples()]
    for each, algorithm in itertools.product(space if written else (), algorithms or [{}]):
        for value in each.domain.examples():
            with suppress(InputError):
                trial = experiment.with_params(own_params(space, {**algorithm, **each.conditions(), each: value}))
                yield from sorted(written & flatten(trial.changed()).keys())
