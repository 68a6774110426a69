"""Making the variants of an ablation, and checking each of them as fully as the baseline.

The *baseline* is the experiment as it is written, and a *variant* is the baseline with one or more changes made. A
*change* is an entry of `ablate.changes`, which gives some settings other values. The `Document` is the parsed
experiment file, and collects the problems.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from steeple.common.suggestions import suggest_name
from steeple.config.checks.advisories import pinning_advice, training_warnings
from steeple.config.checks.inspector import CodeInspector
from steeple.config.checks.pipeline import run_checks
from steeple.config.document import Document, DocumentWarning, KeyPath, get_at, is_within, join_key, split_key
from steeple.config.parse.ablation import CHANGES_PATH, AblationChange, Variant, combine_changes
from steeple.config.parse.branches import ALGORITHM_PATH
from steeple.config.parse.source import expand_shorthand
from steeple.config.sections.ablate import AblateSettings
from steeple.config.sections.settings import DEFAULT_ALGORITHM, Settings, algorithm_name
from steeple.errors import InputError
from steeple.policy.file import SB3_PREFIX

_THUMBNAIL_PATH: KeyPath = ("policy", "thumbnail")
_PATHS_THAT_SB3_LACKS = (_THUMBNAIL_PATH, ("policy", "action_range"), ("env", "reward_offset"))


@dataclass(frozen=True)
class VariantChecker:
    """Applies an ablation's changes to a checked baseline. Problems and warnings go to `document`."""

    baseline: Settings
    baseline_data: dict[Any, Any]
    """The baseline as the user wrote it, without defaults, so that derived defaults follow each change."""
    document: Document
    inspector: CodeInspector
    algorithm_keys: Sequence[str] = ()
    """The dotted keys of the values that `agent: auto` gave to the baseline, and which suit only its algorithm."""

    def check_all(self, section: AblateSettings, changes: list[AblationChange]) -> tuple[Variant, ...]:
        """Return every variant, with the baseline first, or raise an `InputError` that lists their problems."""
        metric = section.metric or self.baseline.goal.objective
        known = self.baseline.metric_names
        if metric not in known and not self.baseline.has_custom_scoring:
            advice = f"{suggest_name(metric, known)} Others go under `metrics`."
            self.document.report(("ablate", "metric"), "is not a metric.", kind="unknown_metric", advice=advice)

        variants = [Variant((), {}, self.baseline)]
        for combined in combine_changes(section, changes):
            if len(combined) > 1:
                self.document.raise_problems()  # A faulty change would be reported again in every combination.
            try:
                variants.append(self._check_variant(combined))
            except InputError as error:
                self.document.problems += error.problems
        self.document.raise_problems()

        self.document.warnings += map(DocumentWarning, self._design_warnings(section, changes, metric))
        return tuple(variants)

    def _check_variant(self, changes: Sequence[AblationChange]) -> Variant:
        """Return the baseline with these changes made, or raise `InputError` if it is faulty or cannot be compared."""
        values = {path: value for change in changes for path, value in change.values.items()}
        change_path = (*CHANGES_PATH, changes[-1].key)
        variant_document = self._changed_document(values, change_path)
        search, settings = run_checks(variant_document, self.inspector, searching=False)

        is_single_change = len(changes) == 1
        if is_single_change and settings.to_dict() == self.baseline.to_dict():
            cause = "changes nothing: the baseline has those values."
            raise self.document.error_at(change_path, cause, kind="change_without_effect", advice="Give others.")
        if settings.train.total_steps != self.baseline.train.total_steps:
            raise self.document.error_at(
                change_path,
                f"would train for {settings.train.total_steps:,} steps, "
                f"and the baseline for {self.baseline.train.total_steps:,}.",
                kind="unequal_training_steps",
                advice="Make train.steps a multiple of every train.envs.",
            )

        if is_single_change:  # A combination would only repeat the warnings of its parts.
            self.document.warnings += [warning for warning in variant_document.warnings if warning.path in values]
            self._warn_of_new_training_issues(changes[0].name, settings, search.fill())
        params = {join_key(path): value for path, value in values.items()}
        return Variant(tuple(change.name for change in changes), params, settings)

    def _changed_document(self, values: Mapping[KeyPath, Any], change_path: KeyPath) -> Document:
        """Return the baseline with those values, as a document whose problems all point to the change's line."""
        data = copy.deepcopy(self.baseline_data)
        document = Document(data, self.document.file, dict(self.document.lines), origins={(): change_path})
        for section_name, name in self._choices_of_auto_to_drop(values):
            data[section_name].pop(name, None)
        for path, value in values.items():
            section = get_at(data, path[:-1])
            # Null restores a setting's default. To an environment's argument it is a value like any other.
            restores_default = value is None and not is_within(path, ("env", "args"))
            if restores_default and isinstance(section, dict):
                section.pop(path[-1], None)
            else:
                document.set_value(path, copy.deepcopy(value))
        expand_shorthand(data)
        return document

    def _choices_of_auto_to_drop(self, values: Mapping[KeyPath, Any]) -> list[KeyPath]:
        """Return the paths of the values that `agent: auto` gave to the baseline, and that do not suit a change."""
        unsuited = [_THUMBNAIL_PATH] if values.get(("policy", "cnn")) else []
        if algorithm_name({"algorithm": values.get(ALGORITHM_PATH)}).startswith(SB3_PREFIX):
            unsuited += _PATHS_THAT_SB3_LACKS
        paths = [path for path in unsuited if path in self.document.inherited]
        if self._leaves_algorithm_of_auto(values):
            paths += map(split_key, self.algorithm_keys)
        return paths

    def _leaves_algorithm_of_auto(self, values: Mapping[KeyPath, Any]) -> bool:
        """Return whether these values name another algorithm than the one that `agent: auto` has chosen."""
        if not self.algorithm_keys or ALGORITHM_PATH not in values:
            return False
        changed_agent = {"algorithm": values[ALGORITHM_PATH] or DEFAULT_ALGORITHM}
        return algorithm_name(changed_agent) != algorithm_name(self.baseline_data["agent"])

    def _warn_of_new_training_issues(self, name: str, settings: Settings, data: dict[Any, Any]) -> None:
        """Add the warnings about a variant's training to the document, unless the baseline has the same ones."""
        baseline_warnings = set(training_warnings(self.baseline, self.baseline_data))
        for text in sorted(set(training_warnings(settings, data)) - baseline_warnings):
            self.document.warnings.append(DocumentWarning(f"In the variant {name}: {text}"))

    def _design_warnings(self, section: AblateSettings, changes: list[AblationChange], metric: str) -> Iterator[str]:
        """Yield the reasons why the measured effects may mislead."""
        for change in changes:
            if self._leaves_algorithm_of_auto(change.values):
                yield (
                    f"The change {change.name} has its algorithm's defaults, and the baseline has the values that auto "
                    "chose, so its effect is not only that of the algorithm. Name the baseline's algorithm under "
                    "`agent` to compare defaults with defaults."
                )
            for path in change.values:
                advice = pinning_advice(self.baseline, path, metric)
                if advice:
                    yield (
                        f"The change {change.name} is scored with its own {join_key(path)}, so its effect may only be "
                        f"that of an easier task or an inflated reward. {advice}"
                    )
        if section.seeds == 1:
            yield "One seed gives no interval and no verdict. Set ablate.seeds to 5 or more."
