"""Telling from a class, a function or a registered id that it makes a batched simulator, without calling it.

No optional library is imported for that. `vector` is the setting `env.vector`.
"""

import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from steeple.envs.user_code.packages import ATARI_PACKAGE
from steeple.errors import InputError

NUM_ENVS = "num_envs"
"""The argument by which a simulator is told how many copies to have."""


def as_batched(
    found: EnvSpec | Callable[..., Any], vector: bool | None, given_args: Collection[str] = ()
) -> EnvSpec | Callable[..., Any] | None:
    """Return what makes the batched simulator that an `env.id` stands for, or None for an ordinary environment.

    For a registered id, that is its entry in the registry with the vector entry point in the place of the usual one.
    A function is taken for a simulator's if it has a `num_envs` that is not among the user's `given_args`. Only calling
    it can confirm that.
    """
    if isinstance(found, EnvSpec):
        if not (vector or found.entry_point is None):
            return None
        if found.vector_entry_point is None:
            raise _not_batched_error(f"{found.id} is registered without a vector entry point.")
        return replace(found, entry_point=found.vector_entry_point)  # type: ignore[arg-type]

    env_class = getattr(found, "func", found)  # A `partial` may stand for a class.
    if isinstance(env_class, type) and is_simulator_class(env_class):
        return found
    if isinstance(env_class, type) and issubclass(env_class, gym.Env):
        if vector:
            raise _not_batched_error(f"{env_class.__name__} is a single environment.")
        return None
    if vector is None:
        vector = takes_argument(found, NUM_ENVS) and NUM_ENVS not in given_args
    return found if vector else None


def is_simulator_class(env_class: type) -> bool:
    """Return whether a class is a Gymnasium vector environment, a `VecEnv` of SB3, or in gymnax's form."""
    return issubclass(env_class, VectorEnv) or is_sb3_class(env_class) or is_jax_class(env_class)


def is_sb3_class(env_class: type) -> bool:
    """Return whether a class is a subclass of Stable-Baselines3's `VecEnv`."""
    return any(base.__name__ == "VecEnv" and "stable_baselines3" in base.__module__ for base in env_class.__mro__)


def is_wrapper_class(env_class: type) -> bool:
    """Return whether a class wraps an environment or a simulator, in any of the libraries' ways."""
    wrapper_bases = ("VectorWrapper", "VecEnvWrapper", "GymnaxWrapper")
    return issubclass(env_class, gym.Wrapper) or any(base.__name__ in wrapper_bases for base in env_class.__mro__)


def is_jax_class(env_class: type) -> bool:
    """Return whether a class has gymnax's form, in which `reset` takes a random key and the spaces are methods."""
    if issubclass(env_class, gym.Env | VectorEnv):
        return False
    has_reset = hasattr(env_class, "reset") or hasattr(env_class, "reset_env")
    is_wrapper = any(base.__name__ == "GymnaxWrapper" for base in env_class.__mro__)
    has_params = hasattr(env_class, "default_params") or takes_argument(getattr(env_class, "reset", None), "params")
    return is_wrapper or (has_reset and has_params)


def is_atari_creator(creator: Callable[..., Any]) -> bool:
    """Return whether a class or a function makes Atari games, as those of ale-py and some of EnvPool's do."""
    is_of_ale = str(getattr(creator, "__module__", "")).startswith(f"{ATARI_PACKAGE}.")
    return is_of_ale or getattr(creator, "is_atari", False) is True


def takes_argument(creator: Any, name: str) -> bool:
    """Return whether a class or a function has a parameter of that name, apart from `**kwargs`."""
    with suppress(TypeError, ValueError):  # It is not callable, or is written in C.
        return name in inspect.signature(creator).parameters
    return False


def _not_batched_error(cause: str) -> InputError:
    return InputError(cause, kind="not_a_vector_env", advice="Remove env.vector, and set train.envs for more copies.")
