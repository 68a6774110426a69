"""The policy file: safetensors arrays with a JSON description. Reading one runs no code."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from steeple.errors import InputError
from steeple.policy.distributions import distribution_for
from steeple.policy.inputs import Normalizer
from steeple.policy.network import ACTIVATIONS, Network
from steeple.policy.policy import Policy
from steeple.spaces.actions import Actions
from steeple.spaces.layout import Array, Leaf
from steeple.spaces.observations import Observations

FORMAT = 1


def policy_bytes(policy: Policy) -> bytes:
    """The contents of the policy's file. The same policy always gives the same bytes."""
    arrays = dict(policy.weights)
    if policy.normalizer:
        arrays |= {"normalizer.mean": policy.normalizer.mean, "normalizer.scale": policy.normalizer.scale}
    description = {
        "format": FORMAT,
        "observation": [leaf.to_json() for leaf in policy.observations.leaves],
        "action": policy.actions.leaf.to_json(),
        "scale_actions": policy.actions.scale,
        "frames": policy.frames,
        "policy_widths": policy.network.policy_widths,
        "value_widths": policy.network.value_widths,
        "activation": policy.network.activation,
        "value_scale": policy.value_scale,
        "about": policy.about,
    }
    return safetensors.numpy.save(arrays, {"steeple": json.dumps(description, allow_nan=False)})


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Open a policy file written by `train` or `tune`."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file at {path}. Pass the path of a policy.safetensors file.")
    try:
        with safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {})["steeple"])
            if description["format"] > FORMAT:
                raise InputError(
                    f"{path} has policy format {description['format']}, and this Steeple reads up to "
                    f"{FORMAT}. Upgrade Steeple to open it."
                )
            return _assemble(description, {name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except InputError:
        raise
    except (SafetensorError, OSError, ValueError, LookupError, TypeError, OverflowError) as error:
        raise InputError(
            f"{path} is not a whole Steeple policy file ({type(error).__name__}: {error}). "
            "Copy it again from the folder that train or tune wrote."
        ) from None


def _assemble(description: dict[str, Any], arrays: dict[str, Array]) -> Policy:
    leaves = tuple(map(Leaf.from_json, description["observation"]))
    action, frames = Leaf.from_json(description["action"]), description["frames"]
    # Sizes are held against the arrays before anything of that size is allocated.
    stored = sum(array.size for array in arrays.values())
    if any(leaf.size > stored or (leaf.categorical and leaf.counts().max() > stored) for leaf in (*leaves, action)):
        raise ValueError("its spaces are larger than its weights")
    observations = Observations(leaves)
    network = Network(
        observations.size * frames,
        tuple(description["policy_widths"]),
        tuple(description["value_widths"]),
        description["activation"],
        distribution_for(action),
    )
    if network.activation not in ACTIVATIONS:
        raise ValueError(f"unknown activation {network.activation!r}")
    shapes, normalizer = network.shapes, None
    if "normalizer.mean" in arrays:
        shapes = shapes | dict.fromkeys(("normalizer.mean", "normalizer.scale"), (network.inputs,))
        normalizer = Normalizer(arrays["normalizer.mean"], arrays["normalizer.scale"])
    for name, shape in shapes.items():
        if arrays[name].shape != shape or not np.isfinite(arrays[name]).all():
            raise ValueError(f"{name} should be finite and of shape {shape}")
    return Policy(
        observations,
        Actions(action, description["scale_actions"]),
        network,
        {name: arrays[name] for name in network.shapes},
        frames,
        normalizer,
        float(description["value_scale"]),
        description["about"],
    )
