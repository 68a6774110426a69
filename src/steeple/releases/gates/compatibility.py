"""Checks that the programs which call a served policy could change over to a new one without changing their code.

A *model* is the name under which trained policies are released, each as a *version*. The *champion* is the version that
serves now, and the *candidate* is the new one. The two need the same spaces, and must expect their callers on the same
side of the environment's wrappers. A policy normally includes its wrappers, and takes the observations of the *bare*
environment, inside them. One from an older policy file, which holds no wrappers, takes what the wrappers return.
"""

from typing import NamedTuple

from steeple.errors import InputError
from steeple.evaluation.policies.saved_policy import parse_scored_env
from steeple.policy.description import PolicyDescription
from steeple.policy.file import read_description, read_wrapping
from steeple.policy.wrappers.pipeline import WrapperPipeline
from steeple.releases.registry.model_version import ModelVersion
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.observations import ObservationEncoder
from steeple.training.wrappers.analysis import ATARI_WRAPPER_NAME
from steeple.training.wrappers.translation import is_neutral_reference


class _WrapperSplit(NamedTuple):
    """Who applies the wrappers that a version was trained within."""

    by_caller: list[str]
    """Those that its callers must apply, apart from any whose names show that they change nothing."""
    included: WrapperPipeline
    """Those that its policy file includes."""


class _Interface(NamedTuple):
    """What a version's callers exchange with it."""

    spaces: EnvSpaces
    takes_masks: bool


def spaces_for_callers(description: PolicyDescription, pipeline: WrapperPipeline | None) -> EnvSpaces:
    """Return the spaces in which a policy file is called: the bare environment's, if it includes wrappers."""
    if pipeline and pipeline.bare:
        return EnvSpaces(ObservationEncoder(pipeline.bare.observation).leaves, pipeline.bare.action)
    return EnvSpaces.from_json(description)


def find_caller_wrappers(version: ModelVersion) -> list[str]:
    """Return the wrappers that a version was trained within and leaves to its callers."""
    return _split_wrappers(version).by_caller


def require_interchangeable(model: str, champion: ModelVersion, candidate: ModelVersion, candidate_spaces: str) -> None:
    """Refuse a candidate that the champion's callers would give the wrong observations, or misread the actions of.

    `candidate_spaces` describes its spaces as a model card does.
    """
    _require_same_wrapper_side(model, champion, candidate)

    expected = _interface_of(champion)
    offered = _interface_of(candidate)
    if expected.takes_masks != offered.takes_masks or not expected.spaces.has_same_meaning_as(offered.spaces):
        champion_spaces = champion.about["card"]["contract"]["spaces"]
        raise InputError(
            f"{model} has {champion_spaces}, and this policy has {candidate_spaces}.",
            kind="incompatible_spaces",
            advice="Its callers could not change over, so release it under another --name.",
        )


def _interface_of(version: ModelVersion) -> _Interface:
    with version.policy_on_disk() as path:
        description = read_description(path)
        spaces = spaces_for_callers(description, read_wrapping(path))
    return _Interface(spaces, takes_masks=description["action_mask"])


def _require_same_wrapper_side(model: str, champion: ModelVersion, candidate: ModelVersion) -> None:
    """Refuse the pair if only one of the two leaves wrappers to its callers, unless those change nothing."""
    champion_split = _split_wrappers(champion)
    candidate_split = _split_wrappers(candidate)
    if champion_split.by_caller and not candidate_split.by_caller:
        _require_neutral_wrappers(model, champion_split.by_caller, "this policy", candidate_split.included)
    elif candidate_split.by_caller and not champion_split.by_caller:
        _require_neutral_wrappers("this policy", candidate_split.by_caller, model, champion_split.included)


def _require_neutral_wrappers(
    outer_name: str, caller_wrappers: list[str], bare_name: str, included: WrapperPipeline
) -> None:
    """Refuse wrappers that one version's callers apply, unless the other version found that they change nothing.

    The error calls the first version `outer_name`, and the other, whose wrappers are `included`, `bare_name`.
    """
    changing = [wrapper for wrapper in caller_wrappers if wrapper not in included.neutral]
    if changing:
        raise InputError(
            f"The callers of {outer_name} apply {', '.join(changing)} themselves, and {bare_name} acts on the bare "
            "environment.",
            kind="incompatible_wrappers",
            advice="Callers could not change over, so release it under another --name.",
        )


def _split_wrappers(version: ModelVersion) -> _WrapperSplit:
    with version.policy_on_disk() as path:
        included = read_wrapping(path)
        if included:
            return _WrapperSplit(by_caller=[], included=included)
        scored_env = parse_scored_env(read_description(path)["about"].get("scored_on"))

    by_caller = []
    if scored_env:
        by_caller = [wrapper.id for wrapper in scored_env.wrappers if not is_neutral_reference(wrapper.id)]
        if scored_env.atari:
            by_caller.insert(0, ATARI_WRAPPER_NAME)
    return _WrapperSplit(by_caller, included=WrapperPipeline())
