"""The settings that `agent: auto` must take over from the policy that `train.init_from` names.

Weights can only be trained further in a network of the same *form*: with the same layers, on observations that are
prepared in the same way.
"""

from pathlib import Path
from typing import Any

from steeple.agents import ALGORITHMS
from steeple.config.sections.settings import DEFAULT_ALGORITHM, to_plain_data
from steeple.errors import InputError
from steeple.policy.file import read_policy
from steeple.policy.policy import Policy


def form_of_policy(path: Path) -> dict[str, Any]:
    """Return, by dotted key, the algorithm and the form of the policy in a file.

    If that cannot be read here, as SB3's own files cannot, the form is taken to be that of SB3's defaults. A training
    says what differs if it is not.
    """
    try:
        policy = read_policy(path)
    except InputError:
        return {"agent.algorithm": DEFAULT_ALGORITHM}

    network = policy.network
    algorithm = policy.about.get("algorithm")
    values: dict[str, Any] = {
        "agent.algorithm": algorithm if algorithm in ALGORITHMS else DEFAULT_ALGORITHM,
        "env.frame_stack": network.inputs.num_frames,
        "env.normalize": _normalize_setting(policy),
        "env.reward_offset": policy.about.get("reward_offset", 0.0),
        "policy.width": list(network.policy_widths),
        "policy.value_width": list(network.value_widths),
        "policy.activation": network.activation,
        "policy.cnn": bool(network.inputs.images),
        "policy.cnn_features": network.image_features,
        "policy.thumbnail": policy.observations.reading.thumbnail,
        "policy.cnn_pooling": network.pooling,
        "policy.frame_differences": network.differences,
        "policy.scale_actions": policy.actions.scale,
        "policy.action_range": to_plain_data(policy.actions.action_range),
    }
    if network.inputs.memory_size:
        values |= {"policy.memory": "gru", "policy.memory_size": network.inputs.memory_size}
    return values


def _normalize_setting(policy: Policy) -> bool | str:
    """Return the `env.normalize` that a policy was trained with."""
    scales_rewards = policy.value_scale != 1
    if policy.normalizer:
        return True if scales_rewards else "observations"
    return "rewards" if scales_rewards else False
