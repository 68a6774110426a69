"""What makes two experiments the same one, so that stored runs count towards both.

When the user runs a command such as `steeple train` or `tune` again, it continues the stored runs only if the
experiment still has the same *identity*, or differs only by what `revision` allows.

An identity is made of *facts*. Most are a setting's dotted key with its value, and the rest have a short phrase for a
key, such as "the search of agent.gamma". Keys and values are stored, and default folders are named after them, so
neither may change.
"""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from steeple.config.auto.plan import STORED_CHOICE_KEY, AutoPlan
from steeple.config.document import flatten_keys
from steeple.config.experiment import Experiment
from steeple.config.search_space import Choice, Range, baseline_params
from steeple.config.sections.search import METHODS_USING_SETTING
from steeple.config.sections.settings import AUTO, Settings
from steeple.errors import InputError
from steeple.store.legacy_settings import legacy_facts
from steeple.store.resume.neutral_facts import neutralize_facts

_ADJUSTABLE_SETTINGS = (
    "env.folder",
    "evaluate.max_episodes",
    "evaluate.save_videos",
    "runtime.cluster",
    "runtime.max_restarts",
    "runtime.step_timeout",
    "runtime.workers",
    "search.time",
    "search.timeout",
    "search.budget",
    "search.confirm_seeds",
    "search.generations",
    "search.only",
    "search.trials",
    "storage",
    "train.checkpoint_seconds",
    "train.tensorboard",
    "train.wandb",
)
"""These change how much work is done, or where, but no single run's result. So they are no part of an identity."""
_SPARSE_SETTING = re.compile(r"metrics\..+\.sparse")
"""A metric's `sparse` setting, which says that its key is in `info` only when its event happens, is no part of an
identity either. It changes only how the episodes are judged."""
_FILE_PREFIX = "code "
"""The key of a fact that holds the checksum of one of the user's files is this, followed by the file's name."""
SEARCH_PREFIX = "the search of "
"""The key of a fact that holds a searched range or choice is this, followed by the setting's label."""
HELD_SUFFIX = " in every trial"
"""This ends the key of a fact that holds a written default which would otherwise follow a searched value."""
_COMMAND_KEY = "the command"
ALGORITHM_KEY = "agent.algorithm"


@dataclass(frozen=True)
class ExperimentIdentity:
    """The facts that must stay the same for a stored experiment to be continued.

    Values are JSON text, so that NaN equals itself and all come back from a database as they went in. Each method
    compares this identity, of the experiment at hand, with the `stored` one.
    """

    command: str
    chosen: dict[str, str]
    """What the user has decided. A new Steeple that adds a setting adds nothing here."""
    defaults: dict[str, str]
    """The other settings, at the defaults that the experiment began with. A new Steeple or SB3 may have others."""

    @property
    def checksums(self) -> dict[str, str]:
        """The checksums of the user's files, by name."""
        return {
            key.removeprefix(_FILE_PREFIX): value for key, value in self.chosen.items() if key.startswith(_FILE_PREFIX)
        }

    def differences(self, stored: "ExperimentIdentity", *, can_extend: bool) -> list[str]:
        """Return a phrase for each setting that differs, such as "agent.gamma was 0.99, and is now 0.9".

        With `can_extend`, the stored runs can be trained further, so `train.steps` does not count for the command
        `train`. Defaults that differ are named only if nothing else does, since they follow a choice or can be
        inherited.
        """
        changed_choices = self.changed_choices(stored, can_extend=can_extend)
        return changed_choices or self._describe_changes(stored, self._keys_with_changed_default(stored))

    def changed_choices(self, stored: "ExperimentIdentity", *, can_extend: bool) -> list[str]:
        """Return those of the `differences` that the user has made."""
        old = self._setting_facts(stored)
        new = self._setting_facts(self)
        keys = [key for key in old | new if key == _COMMAND_KEY or key in stored.chosen or key in self.chosen]
        if can_extend and self.command == "train":
            keys = [key for key in keys if key != "train.steps"]
        return self._describe_changes(stored, [key for key in keys if old.get(key) != new.get(key)])

    def defaults_to_inherit(self, stored: "ExperimentIdentity") -> dict[str, Any]:
        """Return, by dotted key, the values that `stored` began with for the settings whose default has changed."""
        old = self._setting_facts(stored)
        return {key: json.loads(old[key]) for key in self._keys_with_changed_default(stored)}

    def inherited_defaults(self, stored: "ExperimentIdentity") -> dict[str, str]:
        """Return the settings that look chosen only because they keep a default which `stored` began with."""
        old = self._setting_facts(stored)
        return {key: value for key, value in self.chosen.items() if key not in stored.chosen and old.get(key) == value}

    def with_defaults(self, inherited: dict[str, str]) -> "ExperimentIdentity":
        """Return the identity to store for a continued experiment, in which its `inherited_defaults` stay defaults."""
        chosen = {key: value for key, value in self.chosen.items() if key not in inherited}
        return ExperimentIdentity(self.command, chosen, self.defaults | inherited)

    def _setting_facts(self, identity: "ExperimentIdentity") -> dict[str, str]:
        """Return all facts of `identity` but the checksums, with the values that it ran at for any newer settings."""
        recorded = identity.chosen | identity.defaults
        known_today = self.chosen | self.defaults
        legacy = {key: value for key, value in legacy_facts(recorded).items() if key in known_today}
        facts = {_COMMAND_KEY: identity.command} | legacy | recorded
        return {key: value for key, value in facts.items() if not key.startswith(_FILE_PREFIX)}

    def _keys_with_changed_default(self, stored: "ExperimentIdentity") -> list[str]:
        """Return the settings that are at their default in both identities, but whose default has changed.

        A setting that only one of the two has is left out.
        """
        old = self._setting_facts(stored)
        return [
            key for key, value in self.defaults.items() if key not in stored.chosen and old.get(key, value) != value
        ]

    def _describe_changes(self, stored: "ExperimentIdentity", keys: list[str]) -> list[str]:
        old = self._setting_facts(stored)
        new = self._setting_facts(self)
        return [f"{key} was {old.get(key, 'not set')}, and is now {new.get(key, 'not set')}" for key in keys]


class _SettingFacts(NamedTuple):
    """The settings that matter to a command, split by whether they are at their defaults."""

    chosen: dict[str, str]
    defaults: dict[str, str]


def experiment_identity(experiment: Experiment, command: str) -> ExperimentIdentity:
    """Return the identity of an experiment, as a command such as `train` or `tune` runs it."""
    settings = experiment.settings
    setting_facts = _split_settings(settings, command)
    chosen, defaults = _without_choices_of_auto(setting_facts, experiment.auto) if experiment.auto else setting_facts

    scenario_order = [name for name, scenario in settings.scenarios.items() if scenario.use != "test"]
    if scenario_order:
        chosen["the order of the scenarios"] = json.dumps(scenario_order)
    if settings.constraints:
        chosen["the limits that steer training"] = json.dumps(
            {name: str(bound) for name, bound in settings.constraints.items()}
        )
    if command == "tune":
        chosen |= _search_facts(experiment, defaults)
    if experiment.variants and experiment.ablate:
        chosen |= _variant_facts(experiment, command, chosen)
        # The metric is part of the design, which is fixed before the results are in.
        chosen["ablate.metric"] = json.dumps(experiment.ablate.metric or settings.goal.objective)

    chosen = neutralize_facts(chosen, experiment)
    chosen |= {_FILE_PREFIX + name: checksum for name, checksum in experiment.checksums.items()}
    return ExperimentIdentity(command, chosen, {key: value for key, value in defaults.items() if key not in chosen})


def _split_settings(settings: Settings, command: str) -> _SettingFacts:
    """Return as facts the settings that can change the results of a command."""
    ignored_prefixes = ["evaluate.references"]  # They are played only once the final policy has been chosen.
    if command != "tune":
        ignored_prefixes += ["search.", "train.seeds"]
        if settings.evaluate.keep != "best":  # With `best`, limits on metrics also choose which policy is kept.
            ignored_prefixes.append("require.")

    def matters(key: str) -> bool:
        is_ignored = key.startswith(tuple(ignored_prefixes))
        return not (is_ignored or key in _ADJUSTABLE_SETTINGS or _SPARSE_SETTING.fullmatch(key))

    def to_facts(data: dict[str, Any]) -> dict[str, str]:
        return {key: json.dumps(value) for key, value in flatten_keys(data, keep_empty=True).items() if matters(key)}

    # A scenario is a variation on the conditions. One whose use is `test` is only scored in, after all training and
    # choosing, so it may come and go.
    scenarios = {name: scenario for name, scenario in settings.scenarios.items() if scenario.use != "test"}
    non_default = settings.model_copy(update={"scenarios": scenarios}).to_minimal_dict()
    chosen = to_facts(non_default)
    all_facts = to_facts(Settings.model_validate(non_default).to_dict())
    # Of the policy's settings that are not written for SB3, this alone has Steeple's default and not SB3's.
    all_facts.setdefault("policy.cnn_padding", json.dumps(settings.policy.cnn_padding))
    chosen[ALGORITHM_KEY] = all_facts[ALGORITHM_KEY]  # Its default is `auto`.
    return _SettingFacts(chosen, {key: value for key, value in all_facts.items() if key not in chosen})


def _without_choices_of_auto(facts: _SettingFacts, plan: AutoPlan) -> _SettingFacts:
    """Return the facts of an experiment with `agent: auto`, in which only what the user wrote counts as chosen.

    Auto's own choices rest on timings, which differ from one command to the next. An adaptive plan's are stored with
    its trials. Any other's are kept as one default, which a later command inherits.
    """
    all_facts = facts.chosen | facts.defaults
    chosen = {key: value for key, value in facts.chosen.items() if not plan.may_choose(key)}
    chosen |= {key: value for key, value in all_facts.items() if plan.may_choose(key) and key in plan.fixed_keys}
    defaults = {key: value for key, value in facts.defaults.items() if not plan.may_choose(key)}
    defaults[ALGORITHM_KEY] = json.dumps(AUTO)
    if plan.is_adaptive:
        chosen["whether auto decides the length of training"] = json.dumps(True)
    else:
        defaults[STORED_CHOICE_KEY] = json.dumps(asdict(plan.first_choice))
    return _SettingFacts(chosen, defaults)


def _search_facts(experiment: Experiment, defaults: dict[str, str]) -> dict[str, str]:
    """Return the facts that say what is searched."""
    facts = {
        SEARCH_PREFIX + dimension.label: json.dumps(_search_marker(dimension.domain)) for dimension in experiment.space
    }
    for key in _find_held_defaults(experiment, defaults):
        facts[key + HELD_SUFFIX] = defaults[key]

    search = experiment.settings.search
    if search.method in METHODS_USING_SETTING["population"]:  # Its default follows the budget, which is adjustable.
        facts["search.population"] = json.dumps(search.population_size)
    return facts


def _variant_facts(experiment: Experiment, command: str, baseline_facts: dict[str, str]) -> dict[str, str]:
    """Return the facts that say how each variant of an ablation differs from the unchanged experiment."""
    facts = {}
    for number, variant in enumerate(experiment.variants[1:], start=1):
        if not experiment.auto:  # Auto's values rest on timings, and a later command inherits them.
            chosen, defaults = _split_settings(variant.settings, command)
            for key, value in (chosen | defaults).items():
                if chosen.get(key) != baseline_facts.get(key):
                    facts[f"{key} in variant {number}"] = value
        facts[f"variant {number}"] = json.dumps([variant.name, variant.params])
    return facts


def _search_marker(domain: Range | Choice) -> dict[str, Any]:
    """Return a searched range or choice as an experiment file writes it.

    The bounds' types show whether a range is of whole numbers.
    """
    if isinstance(domain, Choice):
        return {"choose": domain.options}
    marker: dict[str, Any] = {"tune": [domain.low, domain.high]}
    if domain.log:
        marker["log"] = True
    return marker


def _find_held_defaults(experiment: Experiment, defaults: dict[str, str]) -> Iterator[str]:
    """Yield the settings that are written out at their default, and only for that reason do not follow the search.

    `policy.value_width`, for example, follows a searched `policy.width` unless the file gives it.
    """
    space = experiment.space
    searched_keys = {dimension.name for dimension in space}
    written_keys = flatten_keys(experiment.template).keys() - searched_keys
    written_defaults = defaults.keys() & written_keys
    if not written_defaults:
        return

    # A default may follow the algorithm and one other setting together.
    algorithm_dimensions = [dimension for dimension in space if dimension.name == ALGORITHM_KEY]
    algorithm_choices = [
        {dimension: name} for dimension in algorithm_dimensions for name in dimension.domain.representative_values()
    ]
    for dimension, algorithm_choice in itertools.product(space, algorithm_choices or [{}]):
        for value in dimension.domain.representative_values():
            choices = {**algorithm_choice, **dimension.conditions(), dimension: value}
            with suppress(InputError):
                trial_settings = experiment.trial_settings(baseline_params(space, choices))
                yield from sorted(written_defaults & flatten_keys(trial_settings.to_minimal_dict()).keys())
