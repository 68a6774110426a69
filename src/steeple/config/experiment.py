"""`Experiment`, the checked and frozen result of loading an experiment file.

The *baseline* is the trial that has the user's own value for every searched setting. The *task* is what the agent is
asked to do, as the environment's id, arguments, time limit and wrappers define it. A *suite* is a file with several
experiments under `tasks:`. A *variant* is the baseline with some of an ablation's changes made. A *dotted key* names a
setting, as `agent.gamma` does.
"""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from steeple.config.auto.plan import RECIPE_PARAM, AutoPlan
from steeple.config.checks.compatibility import find_incompatibilities
from steeple.config.document import Document, set_at
from steeple.config.footprint import Footprint
from steeple.config.parse.ablation import Variant
from steeple.config.parse.validation import validate_settings
from steeple.config.search_space import Dimension, Params, baseline_params
from steeple.config.sections.ablate import AblateSettings
from steeple.config.sections.env import TASK_KEYS, EnvSettings
from steeple.config.sections.release import ReleaseSettings
from steeple.config.sections.settings import Settings, to_plain_data
from steeple.envs.config import UserCode
from steeple.envs.user_code.variables import SECRET_PREFIX, expand_variables

if TYPE_CHECKING:  # A worker has no use for SQLAlchemy, which is slow to import.
    from sqlalchemy import URL

ParamSchedule = Sequence[tuple[int, Params]]
"""Environment steps, each with the searched values of the agent that hold from that step on."""
WEIGHTS_PARAM = "train.weights"
"""The entry of a trial's `params` that has its weights, in a search with several objectives."""

_MERGED_TASK_KEYS = ("args", "reset_options")
"""The keys of `evaluate.env` whose entries are merged into those of `env`, instead of replacing them."""


@dataclass(frozen=True)
class ExperimentOrigin:
    """Where an experiment was loaded from, which is enough to run the same command again."""

    file: str
    overrides: list[str]
    """As `key=value`, the way that `--set` takes them."""
    folder: str
    """The folder of the user's code."""
    in_suite: bool


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Everything that the user asked for, checked: the baseline's settings, the search space and the user's code."""

    name: str
    settings: Settings
    """The baseline's settings, which have the user's own value for everything that is searched."""
    space: tuple[Dimension, ...]
    """The search space, with one dimension for each searched setting."""
    template: Mapping[str, Any]
    """What the user wrote, without the search markers such as `{tune: [1, 9]}`. Each trial fills in its own values, so
    that a default which depends on a searched value follows it."""
    code: UserCode
    """Where to find the user's environment and other code, in any process."""
    text: str | None
    """The text of the experiment file without its credentials, if there was a file."""
    files: Mapping[str, bytes]
    """The user's code, and the small files that it reads or that its arguments name, by relative path."""
    checksums: Mapping[str, str]
    """Checksums of `files`, of files too large to copy, and of code that has no file, such as a notebook's class."""
    warnings: tuple[str, ...]
    unused_setting_warnings: Mapping[str, str] = field(default_factory=dict)
    """The `warnings` that say that a setting has no effect, by the setting's dotted key."""
    can_render: bool
    """Whether the environment can be asked for pictures."""
    storage: "URL | None" = None
    """The database for the records of the trainings, with its password, which no other field has."""
    task: str | None = None
    """The experiment's name under `tasks:`, if it is part of a suite."""
    ablate: AblateSettings | None = None
    variants: tuple[Variant, ...] = ()
    """The variants to train, with the baseline first, if the experiment was loaded for an ablation."""
    release: ReleaseSettings | None = None
    """The `release:` section, which says how the trained policy is deployed."""
    origin: ExperimentOrigin | None = None
    """None if the experiment was given from Python, or if a `--set` value has a credential in it."""
    pinned: frozenset[str] = frozenset()
    """The dotted keys of the searched settings that change the task. Every trial is scored at the baseline's value."""
    footprint: Footprint = field(default_factory=Footprint)
    """Checksums of the user's files and a recording of a few episodes, which show whether stored results still hold."""
    folder_note: str | None = None
    """Why the experiment begins a new default folder, if there is one that the user may expect it to go on in."""
    auto: AutoPlan | None = None
    """What `agent: auto` has decided, if the file leaves the agent to it. `settings` then has its first choice."""
    inherits_algorithm: bool = False
    """Whether the file has no `agent`, and keeps the algorithm that an older Steeple gave it in place of auto."""

    @property
    def is_adaptive(self) -> bool:
        """Whether `agent: auto` decides as it goes what to train, and for how long."""
        return self.auto is not None and self.auto.is_adaptive

    @property
    def searched(self) -> list[Dimension]:
        """The dimensions that vary. `space` also has one for each fixed value that is written under a choice."""
        return [
            dimension
            for dimension in self.space
            if not dimension.when or dimension.domain.representative_values() != (dimension.default,)
        ]

    @property
    def baseline_params(self) -> dict[str, Any]:
        """The user's own value of each searched setting, by dotted key."""
        return baseline_params(self.space)

    def params_from_json(self, stored: Params) -> dict[str, Any]:
        """Return a stored trial's values as they were before JSON, which turns the keys of a dict into text."""
        params = dict(stored)
        for dimension in self.space:
            stored_value = stored.get(dimension.name)
            for option in (dimension.default, *dimension.domain.representative_values()):
                if self._was_stored_as(option, stored_value):
                    params[dimension.name] = option
        return params

    def trial_settings(self, params: Params, changes: ParamSchedule = ()) -> Settings:
        """Return the settings of the trial with those searched values, and with `changes` as its `train.changes`.

        `changes` is a schedule of the agent's settings, such as PBT finds. Raises `InputError` if values that are each
        legal do not go together.
        """
        if self.variants:
            return next(variant.settings for variant in self.variants if variant.params == params)

        data = self._fill_template(params)
        task_overrides = self._pinned_task_overrides(params)
        if task_overrides:
            data.setdefault("evaluate", {})["env"] = task_overrides | self.settings.evaluate.env
        if changes:
            set_at(data, ("train", "changes"), [_scheduled_change(step, new_params) for step, new_params in changes])

        document = Document()
        settings = validate_settings(data, document)
        if settings:
            document.add_problems(find_incompatibilities(settings, None))
        document.raise_problems()
        assert settings
        return settings

    def _was_stored_as(self, option: Any, stored_value: Any) -> bool:
        """Return whether `stored_value` is what storing `option` gave, in the cases where storing changes a value."""
        if isinstance(option, dict | list) and json.dumps(option) == json.dumps(stored_value):
            return True
        if SECRET_PREFIX not in str(option):
            return False
        # Folders of format 1 stored the credential itself, and not the variable that stands for it.
        return bool(stored_value == expand_variables({"": option}, self.code.variables)[""])

    def _fill_template(self, params: Params) -> dict[str, Any]:
        """Return a copy of `template` with a trial's searched values in their places."""
        data = copy.deepcopy(dict(self.template))
        if self.auto and RECIPE_PARAM in params:
            self.auto.switch_recipe(data, params)
        for dimension in self.space:
            if dimension.applies(params):
                set_at(data, dimension.path, params[dimension.name])
        if WEIGHTS_PARAM in params:
            set_at(data, ("train", "weights"), params[WEIGHTS_PARAM])
        return data

    def _pinned_task_overrides(self, params: Params) -> dict[str, Any]:
        """Return the `evaluate.env` that scores a trial at the baseline's value of everything that is `pinned`."""
        if not self.pinned:
            return {}
        unpinned = {
            dimension: params[dimension.name]
            for dimension in self.space
            if dimension.applies(params) and dimension.name not in self.pinned
        }
        training_env = self._fill_template(params)["env"]
        scoring_env = self._fill_template(baseline_params(self.space, unpinned))["env"]
        return _shortest_task_overrides(training_env, scoring_env)


def _scheduled_change(step: int, params: Params) -> dict[str, Any]:
    """Return one entry of `train.changes`."""
    return {"step": step, "agent": {name.removeprefix("agent."): value for name, value in params.items()}}


def _task_of(env: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of an unchecked `env` section that define the task, with defaults for those that it lacks."""
    return {key: to_plain_data(env.get(key, EnvSettings.model_fields[key].default)) for key in TASK_KEYS}


def _shortest_task_overrides(training_env: Mapping[str, Any], scoring_env: Mapping[str, Any]) -> dict[str, Any]:
    """Return the shortest `evaluate.env` that turns the training `env` section into the scoring one."""
    training = _task_of(training_env)
    scoring = _task_of(scoring_env)
    # A merge cannot remove an entry. Giving `id` turns the merging off.
    removes_an_entry = any(training[key].keys() - scoring[key].keys() for key in _MERGED_TASK_KEYS)
    if training["id"] != scoring["id"] or removes_an_entry:
        return scoring

    overrides = {key: value for key, value in scoring.items() if value != training[key]}
    for key in overrides.keys() & _MERGED_TASK_KEYS:
        unchanged = training[key].items()
        overrides[key] = {name: value for name, value in scoring[key].items() if (name, value) not in unchanged}
    return overrides
