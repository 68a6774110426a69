"""A trained policy's file: safetensors arrays, with a JSON description in their metadata. Reading one runs no code.

The description gives the spaces, the network and any wrappers. Its `about` says where the policy came from, such as
the environment and the seed. A policy that only Stable-Baselines3 can run has a *marker* in the file's place, which
points to SB3's own model.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from steeple.common.files import arrays_checksum, expand_home
from steeple.errors import InputError
from steeple.policy.custom_features import FeatureNetwork
from steeple.policy.description import PolicyDescription, describe_architecture, rebuild_policy, stored_arrays
from steeple.policy.policy import Policy
from steeple.policy.wrapped import WrappedPolicy
from steeple.policy.wrappers.pipeline import WrapperPipeline
from steeple.policy.wrappers.user_wrapper import UserWrapperRunner, UserWrapperStep
from steeple.spaces.composite import CompositeSpace

FORMAT = 2
"""The newest version of the file format. It adds wrappers, sampled actions, the action range, thumbnails, and `Dict`
and `Tuple` actions. A file with none of those is written as 1."""
WRAPPING_KEY = "wrapping"
"""The key of the wrappers' description. A run passes the wrappers inside `about`, and the file stores them apart."""

POLICY_FILE = "policy.safetensors"
MODEL_FILE = "model.zip"
"""The name of SB3's own saved model, beside the policy file."""
NORMALIZER_FILE = "vecnormalize.pkl"
"""The name of the normalising statistics that go with SB3's model."""
SB3_PREFIX = "sb3:"
"""Goes before the name of one of Stable-Baselines3's classes, or the path of one of its saved models."""

_METADATA_KEY = "steeple"
_SIGNS_OF_DAMAGE = (SafetensorError, OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError)


def serialize_policy(policy: Policy) -> bytes:
    """Return the contents of a policy's file. The same policy always gives the same bytes."""
    arrays = stored_arrays(policy)
    is_composite = isinstance(policy.actions.leaf, CompositeSpace)
    needs_newest_format = is_composite or policy.actions.action_range or policy.observations.thumbnails
    description = {
        "format": FORMAT if needs_newest_format else _oldest_format(policy.about),
        **describe_architecture(policy),
        **_split_about(policy.about),
    }
    description["checksum"] = arrays_checksum(json.dumps(description, allow_nan=False), arrays)
    return safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(description)})


def serialize_sb3_marker(algorithm: str, why: str, weights: bytes, about: dict[str, Any]) -> bytes:
    """Return the contents of the marker for a policy that only SB3 can run.

    `why` says what keeps it from being converted, and `weights` are the serialised weights of the model.
    """
    description = {"format": _oldest_format(about), "needs_code": algorithm, "model": MODEL_FILE, "why": why}
    description |= _split_about(about)
    arrays = {"weights": np.frombuffer(weights, np.uint8)}
    return safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(description)})


def sb3_model_paths(reference: str) -> list[Path]:
    """Return the zip's path in `sb3:model.zip`, and the statistics' too in `sb3:model.zip,vecnormalize.pkl`."""
    paths = reference.removeprefix(SB3_PREFIX)
    model_stem, separator, statistics = paths.partition(".zip,")
    if not separator:
        return [expand_home(paths)]
    return [expand_home(f"{model_stem}.zip"), expand_home(statistics)]


def read_description(path: Path) -> PolicyDescription:
    """Return the JSON description of a policy file or a marker, without reading its arrays."""
    with _open_policy_file(path) as (_, description):
        return description


def read_wrapping(path: Path) -> WrapperPipeline | None:
    """Return the wrappers that a policy file describes.

    The result is None if there were no wrappers, or if this is an older file, whose policy expects observations that
    have been wrapped already.
    """
    with _open_policy_file(path) as (_, description):
        return WrapperPipeline.from_json(description[WRAPPING_KEY]) if WRAPPING_KEY in description else None


def read_policy(path: str | os.PathLike[str], features: type[FeatureNetwork] | None = None) -> Policy:
    """Return the policy in a file without its wrappers. It expects observations that have been wrapped already.

    A file never causes an import. If the policy has the user's own feature network, pass its class.
    """
    path = expand_home(path)
    with _open_policy_file(path) as (file, description):
        if "model" in description:
            raise InputError(
                f"This policy needs Stable-Baselines3 to act, because {description['why']}. "
                "Loading its model runs the code in it.",
                kind="needs_sb3",
                advice=f"If you trust that, write {SB3_PREFIX}{path.with_name(MODEL_FILE)}",
            )

        array_names = file.keys()
        arrays = {name: file.get_tensor(name) for name in array_names}
        stated_checksum = description.pop("checksum", None)  # Whoever edits a file on purpose takes it out.
        policy = rebuild_policy(description, arrays, features)
        if stated_checksum is not None and stated_checksum != arrays_checksum(json.dumps(description), arrays):
            raise ValueError("its checksum does not match")
        return policy


def read_policy_with_wrappers(
    path: Path,
    features: type[FeatureNetwork] | None,
    runner_for: Callable[[UserWrapperStep], UserWrapperRunner],
    *,
    detect_double_wrapping: bool = True,
) -> Policy | WrappedPolicy:
    """Return the policy in a file together with its wrappers. It expects the unwrapped environment's observations.

    `runner_for` supplies the code of any wrapper of the user's own. With `detect_double_wrapping`, the policy refuses
    observations that seem to have been wrapped already.
    """
    policy = read_policy(path, features)
    pipeline = read_wrapping(path)
    if not (pipeline and pipeline.names):
        return policy

    pipeline.require_usable()
    runnable = pipeline.with_runners(runner_for)
    with _reporting_damage(path):
        if not (runnable.wrapped and runnable.wrapped.action == policy.actions.leaf):
            raise ValueError("its wrappers do not fit its network")
        return WrappedPolicy(policy, runnable, detect_double_wrapping=detect_double_wrapping)


def _oldest_format(about: dict[str, Any]) -> int:
    """Return the oldest format whose readers would make the policy act as it did when it was evaluated."""
    has_wrappers = about.get(WRAPPING_KEY, {}).get("names")
    return FORMAT if has_wrappers or about.get("actions") == "sampled" else 1


def _split_about(about: dict[str, Any]) -> PolicyDescription:
    """Return the description's `about`, with any description of wrappers moved out to a key of its own."""
    entries = {"about": {key: value for key, value in about.items() if key != WRAPPING_KEY}}
    if WRAPPING_KEY in about:
        entries[WRAPPING_KEY] = about[WRAPPING_KEY]
    return entries


@contextmanager
def _open_policy_file(path: Path) -> Iterator[tuple[Any, PolicyDescription]]:
    """Open a policy file and parse its description. What goes wrong inside the block is reported as damage too."""
    if not path.is_file():
        raise InputError(
            f"There is no file at {path}.", kind="policy_not_found", advice=f"Pass the path of a {POLICY_FILE} file."
        )
    if path.suffix.lower() == ".zip":
        raise InputError(
            f"{path} may be an SB3 model, and loading one runs its code.",
            kind="untrusted_sb3_model",
            advice=f"If you trust it, write {SB3_PREFIX}{path}",
        )

    with _reporting_damage(path), safe_open(path, "numpy") as file:
        description = json.loads((file.metadata() or {})[_METADATA_KEY])
        if description["format"] > FORMAT:
            raise InputError(
                f"{path} has policy format {description['format']}, and this Steeple reads up to {FORMAT}.",
                kind="policy_format_too_new",
                advice="Upgrade Steeple to open it.",
            )
        yield file, description


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    """Turn the errors that a damaged file can cause into one that names the file."""
    try:
        yield
    except InputError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        raise InputError(
            f"{path} is not a whole Steeple policy file ({type(error).__name__}: {error}).",
            kind="damaged_policy_file",
            advice="Copy it again from the folder that train or tune wrote.",
        ) from None
