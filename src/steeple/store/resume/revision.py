"""Recognising a *revision*: a change to what is searched, or to which metrics are measured, and to nothing else.

A revised experiment goes on from its stored runs, although its *identity*, the settings that make it the same
experiment, has changed. To tell a revision from any other change, it is undone, and what is left is compared with the
stored experiment in the usual way. A *fact* is one entry of an identity. The *baseline* has the user's own value of
each searched setting.
"""

import copy
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from steeple.common.formatting import join_words
from steeple.config.document import KeyPath, get_at, has_value_at, set_at, split_key
from steeple.config.experiment import Experiment
from steeple.config.parse.validation import validate_settings
from steeple.config.search_space import SEARCHABLE_SECTIONS
from steeple.config.sections.goals import MetricSettings
from steeple.config.sections.settings import Settings
from steeple.store.db.queries import StoredExperiment
from steeple.store.provenance import sha256_hex
from steeple.store.resume.changes import describe_behaviour_changes, with_own_recordings
from steeple.store.resume.history import EarlierSearch, RevisionHistory, name_in_label
from steeple.store.resume.identity import HELD_SUFFIX, SEARCH_PREFIX, ExperimentIdentity, experiment_identity

REVISABLE_METHODS = ("race", "tpe", "random", "grid")
"""The search methods that can learn from any trials. The others have a state that follows from their own proposals."""
_REVISABLE_COMMANDS = ("train", "tune")
_METRIC_PREFIX = "metrics."


@dataclass(frozen=True)
class Revision:
    """How an experiment differs from a stored one in its search and its metrics, which may be not at all."""

    searched: tuple[str, ...]
    """The dotted keys of the settings whose search has been added, changed or removed."""
    changed_metrics: Mapping[str, Any]
    """By name, the definition of each metric that has been added or removed."""
    undone: Experiment
    """The experiment with the stored baseline and the stored metrics. Only its settings are changed."""
    undone_identity: ExperimentIdentity
    """What the identity would be without the revision. If it differs from the stored one, more has changed."""

    @property
    def is_empty(self) -> bool:
        """Whether the search and the metrics are the stored ones."""
        return not (self.searched or self.changed_metrics)


def find_revision(stored: StoredExperiment, experiment: Experiment, identity: ExperimentIdentity) -> Revision:
    """Return how `experiment`, which has that `identity`, revises the `stored` one.

    A change that cannot be undone is no revision, and so stays among the differences of the identities.
    """
    unrevised = Revision((), {}, experiment, identity)
    if identity.command not in _REVISABLE_COMMANDS or identity.command != stored.identity.command:
        return unrevised

    old_markers = _search_markers(stored.identity)
    new_markers = _search_markers(identity)
    labels = old_markers | new_markers
    changed_labels = [label for label in labels if old_markers.get(label) != new_markers.get(label)]
    old_metrics = _metric_definitions(stored.identity)
    new_metrics = _metric_definitions(identity)
    added = {name: definition for name, definition in new_metrics.items() if name not in old_metrics}
    removed = {name: definition for name, definition in old_metrics.items() if name not in new_metrics}
    if not (changed_labels or added or removed):
        return unrevised

    ever_searched = {name_in_label(label) for label in labels}
    settings: Settings | None = experiment.settings
    if changed_labels:
        settings = _with_stored_baseline(experiment, stored.identity, ever_searched)
    if not settings:
        return unrevised
    metrics = {name: metric for name, metric in settings.metrics.items() if name not in added}
    metrics |= {name: MetricSettings.model_validate(definition) for name, definition in removed.items()}
    undone = replace(experiment, settings=settings.model_copy(update={"metrics": metrics}))

    searched = tuple(dict.fromkeys(map(name_in_label, changed_labels)))
    if searched:
        undone_identity = _with_stored_search(undone, identity, stored.identity, ever_searched)
    else:
        undone_identity = experiment_identity(undone, identity.command)
    return Revision(searched, added | removed, undone, undone_identity)


def find_obstacle(stored: StoredExperiment, experiment: Experiment, revision: Revision) -> str | None:
    """Return a phrase that says why the stored runs cannot serve the revised experiment, if they cannot."""
    settings = experiment.settings
    earlier_metrics = stored.history.partial_metrics
    for name, definition in revision.changed_metrics.items():
        if earlier_metrics.get(name, definition) != definition:
            return f"the metric {name} once had another definition, with which some runs were scored"

    for name in (settings.goal.objective, *settings.require):
        if name in earlier_metrics or name in revision.changed_metrics:
            return f"the metric {name} now judges the policies, and earlier runs were not validated on it"

    if stored.identity.command == "tune" and settings.evaluate.has_several_objectives and not revision.is_empty:
        return "the search or the metrics have changed, and the search for a front cannot go on from another"

    method = settings.search.method
    if stored.identity.command != "tune" or method in REVISABLE_METHODS:
        return None
    if revision.searched:
        return f"the search of {join_words(revision.searched)} has changed, and {method} cannot go on from another"
    if revision.changed_metrics and any(dimension.path[0] == "env" for dimension in experiment.space):
        return f"other metrics may change the environment that trials are scored in, and {method} cannot allow for that"
    return None


def describe_revised_behaviour(stored: StoredExperiment, experiment: Experiment, revision: Revision) -> list[str]:
    """Return what `describe_behaviour_changes` does, for the environment as it is without the revision."""
    return describe_behaviour_changes(stored, with_own_recordings(revision.undone, experiment))


def revised_history(stored: StoredExperiment, identity: ExperimentIdentity, revision: Revision) -> RevisionHistory:
    """Return the history to store after a revision that leads to `identity`.

    A search that the user has gone back to has the budget that it had then, so that going back trains nothing.
    """
    history = replace(stored.history, partial_metrics={**stored.history.partial_metrics, **revision.changed_metrics})
    if not revision.searched:
        return history

    left_behind = EarlierSearch(_search_markers(stored.identity), _search_checksum(stored.identity), history.extension)
    extensions = {search.checksum: search.extension for search in history.earlier_searches}
    extension = extensions.get(_search_checksum(identity))
    return replace(history, earlier_searches=[*history.earlier_searches, left_behind], extension=extension)


def _search_markers(identity: ExperimentIdentity) -> dict[str, Any]:
    """Return the range or the choice of each searched setting as a file writes it, by the setting's label."""
    return {
        key.removeprefix(SEARCH_PREFIX): json.loads(value)
        for key, value in identity.chosen.items()
        if key.startswith(SEARCH_PREFIX)
    }


def _search_checksum(identity: ExperimentIdentity) -> str:
    """Return a checksum of the search, and of the values that the user has chosen in the searchable sections."""
    prefixes = (SEARCH_PREFIX, *(f"{section}." for section in SEARCHABLE_SECTIONS))
    facts = {key: value for key, value in identity.chosen.items() if key.startswith(prefixes)}
    return sha256_hex(json.dumps(facts, sort_keys=True).encode())


def _metric_definitions(identity: ExperimentIdentity) -> dict[str, dict[str, Any]]:
    """Return the settings of each metric that are not at their defaults, by the metric's name."""
    definitions: dict[str, dict[str, Any]] = {}
    for key, value in identity.chosen.items():
        name, _, setting = key.removeprefix(_METRIC_PREFIX).rpartition(".")
        if key.startswith(_METRIC_PREFIX) and name:
            definitions.setdefault(name, {})[setting] = json.loads(value)
    return definitions


def _with_stored_baseline(
    experiment: Experiment, stored: ExperimentIdentity, names: Collection[str]
) -> Settings | None:
    """Return the experiment's settings with the stored baseline's value of each named one, or None if that fails."""
    data = copy.deepcopy(dict(experiment.template))
    try:
        baseline = _searchable_values(stored)
        for path in sorted(map(split_key, names), key=len):
            _copy_value(baseline, data, path)
    except (TypeError, LookupError):  # What surrounds the setting has another shape now.
        return None
    return validate_settings(data)


def _searchable_values(identity: ExperimentIdentity) -> dict[str, Any]:
    """Return the sections that can be searched, as nested data with the baseline's values."""
    data: dict[str, Any] = {}
    for key, value in (identity.defaults | identity.chosen).items():
        path = split_key(key)
        if path[0] in SEARCHABLE_SECTIONS and not key.endswith(HELD_SUFFIX):
            set_at(data, path, json.loads(value))
    return data


def _copy_value(source: Any, target: Any, path: KeyPath) -> None:
    """Give `target` the value that `source` has at `path`, or take its own away if `source` has none."""
    if has_value_at(source, path):
        set_at(target, path, get_at(source, path))
    elif has_value_at(target, path):
        del get_at(target, path[:-1])[path[-1]]


def _with_stored_search(
    undone: Experiment, identity: ExperimentIdentity, stored: ExperimentIdentity, names: Collection[str]
) -> ExperimentIdentity:
    """Return the identity of `undone`, with the stored facts of the search, and of the settings in `names`."""
    unsearched = experiment_identity(replace(undone, space=()), identity.command)
    chosen = {key: value for key, value in unsearched.chosen.items() if key not in names}
    for key, value in stored.chosen.items():
        is_of_search = key in names or key.startswith(SEARCH_PREFIX) or key.endswith(HELD_SUFFIX)
        # A fact that has not changed may come from the search alone, as that of a variable in an option does.
        if is_of_search or identity.chosen.get(key) == value:
            chosen.setdefault(key, value)
    return replace(unsearched, chosen=chosen)
