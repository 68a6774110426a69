"""Loads the earlier policy that `train.init_from` names, and checks that the run can go on training it.

That setting is the path of a policy file, or `sb3:PATH` for a model of Stable-Baselines3. A policy's *form* is its
architecture and its spaces. In messages, *there* is the earlier training and *here* is this one.
"""

from dataclasses import replace
from typing import Any

from steeple.config.parse.yaml_text import parse_yaml
from steeple.config.sections.settings import Settings
from steeple.envs.batch import EnvBatch
from steeple.envs.config import UserCode
from steeple.errors import InputError
from steeple.policy.file import SB3_PREFIX, read_policy, read_wrapping
from steeple.policy.network import Network, widen_weights_for_padding
from steeple.policy.policy import Policy
from steeple.spaces.action_range import action_range_ends
from steeple.spaces.actions import ActionCodec
from steeple.spaces.env_spaces import EnvSpaces
from steeple.training.wrappers.analysis import ATARI_WRAPPER_NAME

_FEATURE_NETWORK_ERRORS = ("feature_network_missing", "feature_network_unexpected")
"""The kinds of error whose advice is meant for callers of `load_policy`."""


def load_policy_to_fine_tune(settings: Settings, code: UserCode, envs: EnvBatch, template: Policy) -> Policy:
    """Return the earlier policy in the form of `template`, the run's own policy without weights.

    Raises `InputError` if its weights would mean something else in this run.
    """
    reference = str(settings.train.init_from)
    earlier = _read_earlier_policy(reference, code, envs, template.network)
    if not reference.startswith(SB3_PREFIX):
        _require_same_wrappers(settings, code, earlier, template)
    if earlier.value_scale != 1 and not settings.env.normalizes("rewards"):
        raise InputError(
            "The critic of train.init_from learnt from normalised rewards.",
            kind="init_from_reward_scale",
            advice="Set env.normalize as it was there.",
        )
    earlier_offset = earlier.about.get("reward_offset", 0)
    if bool(earlier_offset) != bool(settings.env.reward_offset):
        raise InputError(
            f"The critic of train.init_from learnt from rewards with an offset of {earlier_offset}.",
            kind="init_from_reward_offset",
            advice="Set env.reward_offset as it was there.",
        )

    earlier = _add_padding_if_needed(earlier, template.network)
    _require_same_form(settings, earlier, template)
    return replace(
        earlier,
        observations=template.observations,
        actions=template.actions,
        network=template.network,
        about={"steps": earlier.about.get("steps", 0)},  # Its normalising statistics weigh as much as those steps.
    )


def _read_earlier_policy(reference: str, code: UserCode, envs: EnvBatch, network: Network) -> Policy:
    try:
        if reference.startswith(SB3_PREFIX):
            return _read_sb3_policy(reference, code, envs)
        return read_policy(code.folder / reference, network.custom.network_class if network.custom else None)
    except InputError as error:
        advice = error.advice
        if error.kind in _FEATURE_NETWORK_ERRORS:
            advice = "policy.features must be the same as it was there."
        raise InputError(f"train.init_from cannot be used. {error.cause}", kind=error.kind, advice=advice) from None


def _read_sb3_policy(reference: str, code: UserCode, envs: EnvBatch) -> Policy:
    # These import PyTorch.
    from steeple.training.sb3.archive import read_sb3_model
    from steeple.training.sb3.conversion import convert_sb3_policy

    model = read_sb3_model(reference, code.folder)
    return convert_sb3_policy(model.adapted_to(envs.observation_space))


def _require_same_wrappers(settings: Settings, code: UserCode, earlier: Policy, template: Policy) -> None:
    """Raise `InputError` if the earlier policy was trained within other wrappers than this run has.

    Weights mean nothing for observations or actions in other units, even if the shapes agree.
    """
    wrappers_here = [wrapper.id for wrapper in settings.env.wrappers]
    if settings.env.atari:
        wrappers_here.insert(0, ATARI_WRAPPER_NAME)
    pipeline = read_wrapping(code.folder / str(settings.train.init_from))
    wrappers_there = pipeline.names if pipeline else ()

    class_names_here = {_class_name(wrapper) for wrapper in wrappers_here}
    missing = [wrapper for wrapper in wrappers_there if _class_name(wrapper) not in class_names_here]
    if missing:
        raise InputError(
            f"train.init_from was trained within {', '.join(missing)}.",
            kind="init_from_missing_wrappers",
            advice="Give env the same wrappers here.",
        )

    was_unwrapped = not wrappers_there if pipeline else _was_scored_without_wrappers(earlier)
    if wrappers_here and was_unwrapped and earlier.observations.leaves != template.observations.leaves:
        raise InputError(
            "train.init_from was trained on the bare environment's observations, and here they come from "
            f"{', '.join(wrappers_here)}.",
            kind="init_from_extra_wrappers",
            advice="Leave out the wrappers that change them.",
        )


def _class_name(reference: str) -> str:
    """Return a wrapper's name without its file, which may be reached by another path from here."""
    return reference.rpartition(":")[2]


def _was_scored_without_wrappers(policy: Policy) -> bool:
    """Return whether a policy's file has the `env` section that it was scored on, and that names no wrappers."""
    env_yaml = policy.about.get("scored_on")
    if env_yaml is None:
        return False
    env_section = parse_yaml(env_yaml)
    return not (env_section.get("wrappers") or env_section.get("atari"))


def _add_padding_if_needed(earlier: Policy, network: Network) -> Policy:
    """Widen a CNN that left the edge of the image out, if the run's pads it. It then acts as it did before."""
    has_same_images = earlier.network.inputs.images == network.inputs.images
    if not (network.padding and not earlier.network.padding and has_same_images):
        return earlier
    weights = widen_weights_for_padding(earlier.network, earlier.weights)
    return replace(earlier, network=replace(earlier.network, padding=True), weights=weights)


def _require_same_form(settings: Settings, earlier: Policy, template: Policy) -> None:
    """Raise `InputError`, naming each difference, unless the two policies can exchange weights."""
    there = _describe_form(earlier, is_normalized=earlier.normalizer is not None)
    here = _describe_form(template, is_normalized=settings.env.normalizes("observations"))
    differences = [f"{key} is {there[key]} there and {here[key]} here" for key in here if there[key] != here[key]]

    earlier_spaces = EnvSpaces(earlier.observations.leaves, earlier.actions.leaf)
    spaces = EnvSpaces(template.observations.leaves, template.actions.leaf)
    if not earlier_spaces.has_same_meaning_as(spaces):
        differences.insert(0, f"the pair of spaces is {earlier_spaces} there and {spaces} here")
    if differences:
        raise InputError(
            f"train.init_from must be a policy of the same form, but {'; '.join(differences)}.",
            kind="init_from_other_form",
        )


def _describe_form(policy: Policy, *, is_normalized: bool) -> dict[str, Any]:
    """Return what two policies must share, beside their spaces, to exchange weights. The keys are for the user."""
    network = policy.network
    return {
        "env.frame_stack": network.inputs.num_frames,
        "env.action_mask": bool(network.inputs.mask_size),
        "the normalising of observations": is_normalized,
        "the algorithm's kind": f"{type(network.distribution).__name__}, {network.critics} {network.critic} critic(s)",
        "policy.width": list(network.policy_widths),
        "policy.value_width": list(network.value_widths),
        "policy.activation": network.activation,
        "policy.thumbnail": policy.observations.reading.thumbnail if policy.observations.thumbnails else "not used",
        "policy.cnn_padding": network.padding,
        "policy.cnn_pooling": network.pooling,
        "policy.frame_differences": network.differences,
        "policy.memory_size": network.inputs.memory_size,
        "policy.scale_actions": policy.actions.scale and bool(policy.actions.leaf.continuous),
        "policy.action_range": _describe_action_range(policy.actions),
        "the number of weights": network.size,
    }


def _describe_action_range(actions: ActionCodec) -> str:
    """Return the action range as a file would give it, in the same words however it was written."""
    if not actions.action_range:
        return "not set"
    ends = action_range_ends(actions.action_range, actions.leaf)
    return str([end[0].item() if (end == end[0]).all() else end.tolist() for end in ends])
