"""Opening a trained policy. This imports no more than the policy needs."""

import os
from pathlib import Path
from typing import Any

from steeple.errors import InputError
from steeple.extras import lacking
from steeple.policy.custom import FeatureNetwork
from steeple.policy.file import SB3, read_policy


def load_policy(path: str | os.PathLike[str], features: type[FeatureNetwork] | None = None) -> Any:
    """Open a policy file written by `train` or `tune`, as a `Policy`. That runs no code.

    If the policy has your own feature network, pass its class. `"sb3:model.zip"` opens a model of
    Stable-Baselines3, which does run the code in it. That has the same `predict`, and SB3's object as `model`.
    """
    if path is None:
        raise InputError("There is no policy to load: the run that would have made it did not finish. See its error.")
    if not (reference := os.fspath(path)).startswith(SB3):
        return read_policy(path, features)
    if problem := lacking("sb3", "stable_baselines3"):
        raise InputError(f"{reference} {problem}")
    if features:
        raise InputError("An SB3 model imports its own feature network. Leave features= out.")
    from steeple.training.sb3.archive import read_model

    return read_model(reference, Path.cwd())
