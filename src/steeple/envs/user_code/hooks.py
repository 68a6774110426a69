"""Calling the three hooks of an AgentForge project, so that such a project runs unchanged.

AgentForge is another tuning tool. Its users write one function that builds an SB3 `VecEnv`, one that scores a model,
and optionally one that records a video.

A `reference` names the file with those functions, as `agentforge:file.py`, and `code` says where that file is.
"""

import itertools
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from steeple.envs.config import EnvConfig, UserCode
from steeple.envs.diagnostics.env_checker import EnvCheckReport
from steeple.envs.faults import UNEXPECTED_ARGUMENT, EnvContractError, as_input_error, blame_user_code
from steeple.envs.user_code.locate import locate_in_user_folder
from steeple.envs.user_code.objective import parse_objective_result
from steeple.envs.user_code.signature import ConstructorSignature, arguments_of
from steeple.envs.user_code.variables import expand_variables
from steeple.errors import EnvFault, InputError
from steeple.spaces.conversion import env_spaces_of
from steeple.spaces.env_spaces import EnvSpaces

HOOKS_PREFIX = "agentforge:"
"""An `env.id` that starts with this names the file that has the hooks."""
TRAIN_HOOK = "user_train_environment"
EVALUATE_HOOK = "user_evaluate_policy"
VIDEO_HOOK = "user_record_video"

_NUM_FIXED_ARGUMENTS = 2
"""The training hook takes a seed and a number of environments before the user's own arguments."""


class HookEvaluation(NamedTuple):
    """What the evaluation hook has returned."""

    score: float
    metrics: dict[str, float]
    ignored_names: list[str]
    """The names of the extra results that are not numbers."""


class AgentForgeHooks:
    """The hooks in one file, each called as AgentForge calls it. Everywhere, `args` are its `environment_kwargs`."""

    def __init__(self, reference: str, code: UserCode) -> None:
        self._file = reference.removeprefix(HOOKS_PREFIX)
        self._code = code

    def find(self, name: str) -> Any:
        """Return the hook of that name. Raises `InputError` if the file has none."""
        return locate_in_user_folder(f"{self._file}:{name}", self._code)

    def build_vec_env(self, seed: int, num_envs: int, args: Mapping[str, Any]) -> Any:
        """Call the training hook, and return its `VecEnv`."""
        from stable_baselines3.common.vec_env import VecEnv

        vec_env = self._call(TRAIN_HOOK, seed, num_envs, **self._expand(args))
        if not isinstance(vec_env, VecEnv):
            raise EnvContractError(
                f"{TRAIN_HOOK} returned a {type(vec_env).__name__}.",
                kind="hook_gave_no_vec_env",
                advice="It must return one of SB3's VecEnvs.",
            )
        if vec_env.num_envs != num_envs:
            vec_env.close()
            raise EnvContractError(
                f"{TRAIN_HOOK} was asked for {num_envs} environments and made {vec_env.num_envs}.",
                kind="hook_gave_wrong_num_envs",
                advice="It must make as many as it is asked for.",
            )
        return vec_env

    def evaluate(self, seed: int, model: Any, args: Mapping[str, Any]) -> HookEvaluation:
        """Call the evaluation hook on an SB3 model."""
        result = self._call(EVALUATE_HOOK, seed, model, **self._expand(args))
        ignored_names = []
        if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
            value, extras = result
            ignored_names = [name for name, extra in extras.items() if not _is_number(extra)]
            result = (value, {name: extra for name, extra in extras.items() if name not in ignored_names})

        score, metrics = parse_objective_result(f"The hook {EVALUATE_HOOK}", result)
        return HookEvaluation(score, metrics, ignored_names)

    def record_video(self, seed: int, model_file: Path, folder: Path, args: Mapping[str, Any]) -> None:
        """Call the video hook, which loads the saved model and writes its videos into `folder`."""
        self._call(VIDEO_HOOK, seed, str(model_file), str(folder), self._expand(args))

    def _expand(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Fill in each `${VARIABLE}` in `args`, with the types that the training hook expects."""
        arguments, _ = arguments_of(self.find(TRAIN_HOOK))
        return expand_variables(args, self._code.variables, arguments)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        hook = self.find(name)
        with blame_user_code(f"The hook {name}"):
            return hook(*args, **kwargs)


def read_hooks_signature(reference: str, code: UserCode) -> ConstructorSignature:
    """Return the environment arguments that the hooks take. Raises `InputError` if a required hook is missing."""
    hooks = AgentForgeHooks(reference, code)
    hooks.find(EVALUATE_HOOK)
    arguments, accepts_any_keyword = arguments_of(hooks.find(TRAIN_HOOK))
    env_arguments = dict(itertools.islice(arguments.items(), _NUM_FIXED_ARGUMENTS, None))
    return ConstructorSignature(reference, env_arguments, accepts_any_keyword)


def has_video_hook(reference: str, code: UserCode) -> bool:
    """Return whether the file has the optional hook that records videos."""
    try:
        AgentForgeHooks(reference, code).find(VIDEO_HOOK)
    except InputError:
        return False
    return True


def smoke_test_hooks(config: EnvConfig) -> EnvSpaces | None:
    """Build the hooks' environment once, and return its spaces. Raises `InputError` if it could never be built.

    Any other fault gives None, since another seed or setting may not meet it.
    """
    try:
        with _open_vec_env(config) as vec_env:
            return env_spaces_of(vec_env)
    except EnvFault as fault:
        if isinstance(fault, EnvContractError) or fault.kind == UNEXPECTED_ARGUMENT:
            raise as_input_error(fault) from None
        return None


def check_hooks_env(config: EnvConfig, max_steps: int, max_seconds: float) -> EnvCheckReport:
    """Play the hooks' environment at random, for `steeple check`.

    The `VecEnv` may scale its rewards, so returns are known only if it has a monitor inside it.
    """
    with _open_vec_env(config) as vec_env, blame_user_code(f"The environment of {TRAIN_HOOK}"):
        vec_env.reset()
        vec_env.action_space.seed(0)
        returns = []
        num_steps = 0
        started_at = time.perf_counter()
        while num_steps < max_steps and time.perf_counter() - started_at < max_seconds:
            *_, (info,) = vec_env.step(np.array([vec_env.action_space.sample()]))
            num_steps += 1
            if "episode" in info:
                returns.append(float(info["episode"]["r"]))
        seconds_per_step = (time.perf_counter() - started_at) / num_steps

        spaces = env_spaces_of(vec_env)
        return EnvCheckReport(
            observation=spaces.observation,
            action=spaces.action,
            time_limit=None,
            steps=num_steps,
            seconds_per_step=seconds_per_step,
            returns=returns,
            warnings=[],
        )


def _open_vec_env(config: EnvConfig) -> closing[Any]:
    """Build a `VecEnv` of one environment, for a `with` block that closes it."""
    hooks = AgentForgeHooks(config.env.id, config.code)
    return closing(hooks.build_vec_env(seed=0, num_envs=1, args=config.env.args))


def _is_number(value: Any) -> bool:
    if isinstance(value, int | float):
        return True
    return hasattr(value, "__array__") and np.size(value) == 1 and np.asarray(value).dtype.kind in "biuf"
