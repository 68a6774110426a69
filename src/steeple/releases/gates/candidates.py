"""Turns the policy files that the user puts forward into release candidates.

A *candidate* is a trained policy that is to be put through the *gates*: the tests in the simulator that it must pass to
be stored for serving. What is stored is a *version*: the policy file with the user's code that it needs, such as its
*guard*, the safety filter and fallback controller. The *bare* environment is the one inside the training wrappers, and
the *experiment* is the user's file of settings.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from steeple.common.files import expand_home
from steeple.common.formatting import format_count
from steeple.config.document import flatten_keys
from steeple.config.experiment import Experiment
from steeple.config.sections.settings import Settings
from steeple.envs.metrics import InfoMetric
from steeple.envs.traits.lookup import traits_of
from steeple.errors import InputError
from steeple.evaluation.policies.env_option import EnvOption
from steeple.evaluation.policies.saved_policy import resolve_saved_policy
from steeple.evaluation.results.tuning import POINT_LABEL
from steeple.evaluation.scenarios.sources import find_policies_by_label
from steeple.policy.wrappers.pipeline import WrapperPipeline
from steeple.releases.gates.compatibility import spaces_for_callers
from steeple.releases.gates.packaging import PackagedCode, package_code
from steeple.releases.registry.entities import VersionMetadata
from steeple.releases.registry.model_version import (
    FALLBACK_KEY,
    FEATURES_KEY,
    FILTER_KEY,
    WRAPPER_KEY_PREFIX,
    ModelVersion,
)
from steeple.releases.runtime.inference.policy_files import read_servable_description, read_servable_pipeline
from steeple.search.confirmation.pinning import find_task_params, gate_env_settings
from steeple.spaces.env_spaces import EnvSpaces
from steeple.store.redaction import redact_policy_file


class ReleaseCandidate(NamedTuple):
    """A policy that may be released, with the guard and the simulator that it is judged with."""

    path: str
    """The policy file."""
    version: ModelVersion
    """The policy with its guard's code, but as yet without results from the gates."""
    settings: Settings
    """The experiment's settings. Environment settings that were tuned, and leave the task alone, are the policy's."""
    spaces: EnvSpaces
    """The observation and action spaces of the bare environment."""
    training: dict[str, Any]
    """What the policy file says of how it was trained, such as its algorithm and seed."""

    @property
    def spaces_description(self) -> str:
        """The spaces in words, as the model card has them."""
        return f"{self.spaces}, with masks" if self.settings.env.action_mask else str(self.spaces)


def find_candidates(
    experiment: Experiment, sources: Sequence[str], warnings: list[str], point: int | None = None
) -> list[ReleaseCandidate]:
    """Return a candidate for each policy in `sources`, and add to `warnings` what the user should know.

    A source is a policy file or a folder of results. A folder stands for all seeds of the best configuration of its
    hyperparameter search or, if it has none, of the user's own settings. If it has a Pareto front, it stands for that
    front's `point`.
    """
    if experiment.settings.env.uses_hooks:
        raise InputError(
            "AgentForge's hooks score a policy themselves, and gates need episodes.",
            kind="release_needs_environment",
            advice="Name an environment.",
        )

    paths = []
    for source in sources:
        groups = find_policies_by_label(source, warnings)
        paths += _choose_group(source, groups, point)

    builder = _CandidateBuilder(experiment, warnings)
    return [builder.build(path) for path in dict.fromkeys(paths)]


def _choose_group(source: str, groups: dict[str, list[str]], point: int | None) -> list[str]:
    """Return the policies of a front's point or, without a front, the first group: the winner's, if there is one."""
    has_front = POINT_LABEL.format(1) in groups
    if point is None and not (has_front and len(groups) > 1):
        return next(iter(groups.values()))
    if not has_front:
        raise InputError(
            f"{source} has no Pareto front to take a point of.", kind="no_front", advice="Leave --point out."
        )
    if POINT_LABEL.format(point) not in groups:
        raise InputError(
            f"{source} has a front of {format_count(len(groups), 'trade-off')}, and the choice is yours.",
            kind="point_not_named",
            advice=f"Give --point with a number from 1 to {len(groups)}. The folder's report shows them.",
        )
    return groups[POINT_LABEL.format(point)]


class _CandidateBuilder:
    """Builds the candidates of one experiment, and does only once the slow work that they share."""

    def __init__(self, experiment: Experiment, warnings: list[str]) -> None:
        assert experiment.release
        self._experiment = experiment
        self._release = experiment.release
        self._warnings = warnings
        self._trusted = EnvOption.from_experiment(experiment)
        """The code that the experiment names. A policy file may run no other."""
        self._task_keys = find_task_params(experiment)
        """The searched settings that change the task, and so keep the user's own value in the gates."""
        self._packaged: dict[tuple[str | None, ...], PackagedCode] = {}

    def build(self, path: str) -> ReleaseCandidate:
        """Return the candidate for one policy file."""
        description = read_servable_description(path)
        pipeline = read_servable_pipeline(path)
        training = description["about"]

        feature_network = description.get("needs_code")
        self._require_trusted_code(path, feature_network, pipeline)
        code = self._package(feature_network, pipeline)
        about = VersionMetadata(
            release=self._release.model_dump(mode="json", exclude_unset=True),
            code=code.references,
            metrics=[_stored_metric(metric) for metric in self._experiment.settings.info_metrics],
            sampled=self._is_sampled(training),
        )
        version = ModelVersion(redact_policy_file(expand_home(path).read_bytes()), about, code.files)

        spaces = spaces_for_callers(description, pipeline)
        settings = self._gate_settings(path, training)
        settings = self._with_action_mask(path, settings, was_trained_with_masks=description["action_mask"])
        return ReleaseCandidate(path, version, settings, spaces, training)

    def _require_trusted_code(self, path: str, feature_network: str | None, pipeline: WrapperPipeline) -> None:
        """Refuse a policy whose custom network or wrappers are code that the experiment does not name."""
        if feature_network and feature_network not in self._trusted.allowed_code:
            advice = "If you trust that, set policy.features to it in the file."
            raise InputError(f"{path} would run {feature_network}.", kind="untrusted_code", advice=advice)
        for wrapper in pipeline.user_wrapper_references:
            if wrapper not in self._trusted.allowed_code:
                advice = "If you trust that, list it in the file's env.wrappers."
                raise InputError(f"{path} would run {wrapper}.", kind="untrusted_code", advice=advice)

    def _package(self, feature_network: str | None, pipeline: WrapperPipeline) -> PackagedCode:
        """Return the guard's code together with the code that the policy itself needs."""
        cache_key = (feature_network, *pipeline.user_wrapper_references)
        if cache_key not in self._packaged:
            references = {
                FILTER_KEY: self._release.filter,
                FALLBACK_KEY: self._release.fallback,
                FEATURES_KEY: feature_network,
                **{
                    WRAPPER_KEY_PREFIX + wrapper: _as_import_reference(wrapper)
                    for wrapper in pipeline.user_wrapper_references
                },
            }
            present = {key: reference for key, reference in references.items() if reference}
            self._packaged[cache_key] = package_code(present, self._experiment.code.folder)
        return self._packaged[cache_key]

    def _is_sampled(self, training: dict[str, Any]) -> bool:
        """Return whether the version samples its actions: as the experiment says, or else as the policy was scored."""
        evaluate = self._experiment.settings.evaluate
        actions = evaluate.actions if "actions" in evaluate.model_fields_set else training.get("actions")
        return actions == "sampled"

    def _gate_settings(self, path: str, training: dict[str, Any]) -> Settings:
        """Return the experiment's settings with this policy's environment for the gates. Warn if it differs."""
        settings = self._experiment.settings
        scored_env = resolve_saved_policy(path, self._trusted).scoring_settings(training).scoring_env()
        if settings.env.action_mask is None:
            scored_env = scored_env.model_copy(update={"action_mask": None})
        gate_env = gate_env_settings(self._experiment, scored_env, self._task_keys)

        gate_values = flatten_keys(gate_env.model_dump())
        scored_values = flatten_keys(scored_env.model_dump())
        differing = [
            f"env.{key}" for key in gate_values | scored_values if gate_values.get(key) != scored_values.get(key)
        ]
        if differing:
            self._warnings.append(
                f"The policy was scored with another {', '.join(differing)}. The gates use the file's."
            )
        return settings.model_copy(update={"env": gate_env})

    def _with_action_mask(self, path: str, settings: Settings, *, was_trained_with_masks: bool) -> Settings:
        """Unless the experiment sets `env.action_mask`, play a policy with masks if it was trained with them."""
        if settings.env.action_mask is not None:
            return settings
        if was_trained_with_masks:
            return settings.model_copy(update={"env": settings.env.model_copy(update={"action_mask": True})})

        if traits_of(settings.env_config(self._experiment.code, scoring=True)).has_masks:
            raise InputError(
                f"{path} was trained without action masks, and {settings.env.id} says which actions are legal.",
                kind="policy_lacks_masks",
                advice="Train it again or, to allow every action, set env.action_mask: false.",
            )
        return settings


def _stored_metric(metric: InfoMetric) -> list[Any]:
    """Return the fields that define a metric of the steps' `info`, as a version stores them.

    The last field, `is_sparse`, says that the key is in `info` only when its event happens. That field is written only
    where it is set, so that older versions keep their checksums.
    """
    return list(metric) if metric.is_sparse else list(metric[:-1])


def _as_import_reference(wrapper: str) -> str:
    """Return `module:name` for a wrapper, which may also be written with a dot, or by its name in Gymnasium."""
    if ":" in wrapper:
        return wrapper
    module, _, name = wrapper.rpartition(".")
    return f"{module or 'gymnasium.wrappers'}:{name}"
