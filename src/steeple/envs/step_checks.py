"""Checks what an environment's `reset` and `step` return, and explains any failure to the user.

*Loading* is the reading of the experiment file, when Steeple plays the environment briefly to detect its *traits*:
whether it gives action masks, say, or must be *isolated* in a process of its own.
"""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from steeple.envs.action_masks import read_action_mask
from steeple.envs.build import Env
from steeple.envs.config import EnvConfig, EnvTraits
from steeple.envs.faults import (
    RESET_CONTRACT,
    STEP_CONTRACT,
    ApiViolation,
    EnvContractError,
    EnvRuntimeError,
    user_traceback,
)
from steeple.envs.isolation.process import call_in_env_process
from steeple.envs.metrics import UnmeasurableMetric
from steeple.errors import EnvFault, SteepleError
from steeple.spaces.layout import Array, SpaceLeaf
from steeple.spaces.masks import parse_action_masks
from steeple.spaces.observations import SpaceMismatch

_NUMERIC_DTYPE_KINDS = "biuf"
_HOW_TO_UNMASK = "To allow every action, set env.action_mask: false"


def check_reset_result(result: Any) -> None:
    """Raise `ApiViolation` unless `result` is an observation and an info."""
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not (is_pair and (result[1] is None or isinstance(result[1], Mapping))):
        raise ApiViolation(f"it returned {result!r:.100}", kind="bad_reset_result", advice=RESET_CONTRACT)


def check_step_result(result: Any) -> None:
    """Raise `ApiViolation` unless `result` has five values."""
    if not isinstance(result, tuple | list):
        raise ApiViolation(f"it returned {result!r:.100}", kind="bad_step_result", advice=STEP_CONTRACT)
    if len(result) != 5:
        raise ApiViolation(f"it returned {len(result)} values", kind="bad_step_result", advice=STEP_CONTRACT)


def parse_reward(reward: Any) -> float:
    """Return a reward as a float. It may be any real number, or an array that holds one."""
    if isinstance(reward, (float, int, np.floating, numbers.Real)):
        return float(reward)

    value = np.asarray(reward)
    if value.dtype.kind not in _NUMERIC_DTYPE_KINDS:
        raise SpaceMismatch(f"the reward is {reward!r:.100}, but must be a number")
    if value.size != 1:
        raise ApiViolation(
            f"the reward is a vector of shape {value.shape}, and the environment has no such reward_space",
            kind="vector_reward",
            advice="Return one number or, for several objectives, give it a Box of that shape as its reward_space",
        )
    return float(value.item())


def parse_ending_flag(flag: Any, name: str) -> bool:
    """Return `terminated` or `truncated` as a bool. `name` says which of the two it is."""
    if isinstance(flag, (np.bool_, int)):
        return bool(flag)

    value = np.asarray(flag)
    if value.size != 1 or value.dtype.kind not in _NUMERIC_DTYPE_KINDS:
        raise ApiViolation(
            f"`{name}` is {flag!r:.100}, but must be True or False", kind="bad_ending_flag", advice=STEP_CONTRACT
        )
    return bool(value.item())


class ActionMaskChecker:
    """Reads an environment's action masks, and checks that it gives them at every step or at none."""

    def __init__(self, env_config: EnvConfig, traits: EnvTraits, action_leaf: SpaceLeaf) -> None:
        self.mask_size = action_leaf.mask_size if traits.has_masks else 0
        """The flags in one mask, or 0 if masks are not used."""
        self._action_leaf = action_leaf
        self._is_isolated = traits.needs_isolation
        self._is_detected = env_config.action_mask is None
        """Whether the use of masks was found out on loading, and not set by the user."""
        self._was_found_maskless = self._is_detected and env_config.code.traits is not None and not traits.has_masks

    def read(self, env: Env, observation: Any, info: Any, *, has_ended: bool) -> Array:
        """Return the mask that goes with an observation. After an episode's end it may be missing, or allow nothing."""
        mask = self._find_mask(env, observation, info)
        if mask is None and has_ended:
            mask = np.ones(self.mask_size)
        elif mask is None:
            reason = "it gives an action mask at other times" if self._is_detected else "env.action_mask is true"
            raise ApiViolation(
                f'{reason}, but there is no info["action_mask"] and no action_masks() method',
                kind="missing_action_mask",
                advice=f"Give one of them after every reset and step. {_HOW_TO_UNMASK}",
            )

        try:
            return parse_action_masks(mask, self._action_leaf, 1, may_be_empty=has_ended)
        except SpaceMismatch as error:
            if self._is_detected:
                raise ApiViolation(str(error), kind="invalid_action_mask", advice=_HOW_TO_UNMASK) from None
            raise

    def refuse_unexpected(self, env: Env, observation: Any, info: Any) -> None:
        """Raise `ApiViolation` if there is a mask although loading found none. Constructor arguments may add one."""
        if not (self._was_found_maskless and self._action_leaf.choices):
            return
        if self._find_mask(env, observation, info) is not None:
            raise ApiViolation(
                "it gives an action mask, which it did not when the experiment was loaded",
                kind="unexpected_action_mask",
                advice=f"Set env.action_mask: true. {_HOW_TO_UNMASK}",
            )

    def _find_mask(self, env: Env, observation: Any, info: Any) -> Any:
        """Return the mask as the environment gives it, or None if it gives none."""
        if self._is_isolated:  # Looking within the environment's own process takes one message and not several.
            return call_in_env_process(env, read_action_mask, observation, info)
        return read_action_mask(env, observation, info)


def explain_env_failure(error: BaseException, where: str, *, in_reset: bool) -> EnvFault:
    """Return the error to raise for whatever a reset or a step has raised. `where` begins its message."""
    if isinstance(error, ApiViolation):
        return EnvContractError(f"{where}: {error}.", kind=error.kind, advice=f"{error.advice}.")
    if isinstance(error, UnmeasurableMetric):
        return EnvContractError(f"{where}: {error}.", kind="unmeasurable_metric")
    if isinstance(error, SpaceMismatch):
        return EnvFault(f"{where}: {error}.", kind="invalid_env_value")

    # Behind a wrapper, it is the wrapper that trips over the old Gym API. Only Python's own words show that.
    text = str(error)
    if not in_reset and isinstance(error, ValueError) and "values to unpack (expected 5, got 4)" in text:
        return EnvContractError(f"{where}: {STEP_CONTRACT}.\n{user_traceback(error)}", kind="bad_step_result")
    if in_reset and isinstance(error, TypeError) and "reset() got an unexpected keyword" in text:
        return EnvContractError(f"{where}: {text}.", kind="bad_reset_signature", advice=f"{RESET_CONTRACT}.")

    kind = error.kind if isinstance(error, SteepleError) else None  # Such as the loss of an isolated environment.
    return EnvRuntimeError(f"{where}:\n{user_traceback(error)}", kind=kind)
