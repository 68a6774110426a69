"""Lets a trained policy act on the bare environment while that stays inside its training wrappers.

The *bare* environment is the one without those wrappers. The policy meets it in service, so the *gates*, the tests
before a release, have to put the policy there too. The wrappers stay on around it, because they define the rewards and
the ends of episodes that the policy was trained and scored on. A *tap* intercepts the bare environment's `reset` and
`step`, and a *scenario* is a set of test conditions, such as added noise.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from steeple.envs.build import Env, apply_wrapper, layers_of
from steeple.envs.config import ConstructorCall, EnvConfig
from steeple.envs.env_list import EnvList
from steeple.envs.user_code.locate import locate_wrapper
from steeple.envs.wrappers.bare_env_tap import BareEnvTap, OriginalMethods
from steeple.envs.wrappers.disturbances import DisturbanceWrapper
from steeple.errors import InputError
from steeple.policy.policy import Policy
from steeple.policy.wrapped import WrappedPolicy
from steeple.policy.wrappers.observation_steps import Rescale
from steeple.policy.wrappers.pipeline import WrapperPipeline
from steeple.spaces.conversion import action_leaf, gym_space_of, observation_leaves
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.observations import ObservationEncoder
from steeple.training.wrappers.tracing import PatchableEnvBatch, patched_methods
from steeple.training.wrappers.translation import DISTURBANCE_WRAPPERS


@contextmanager
def tap_bare_env(
    env_config: EnvConfig, pipeline: WrapperPipeline, policy: Policy | WrappedPolicy
) -> Iterator[tuple[EnvList, BareEnvTap]]:
    """Yield the wrapped environment as a batch of one, and a tap on the bare environment inside it.

    `pipeline` describes what the wrappers do. A scenario's disturbances, such as noise and delay, are moved inside the
    tap, so that they reach the policy and its safety filter as the real world's would.
    """
    outer_wrappers = []
    disturbances: list[tuple[Any, ConstructorCall]] = []
    for call in env_config.wrappers:
        wrapper_class = locate_wrapper(call.id, env_config.code)
        if wrapper_class not in DISTURBANCE_WRAPPERS:
            outer_wrappers.append(call)
        elif wrapper_class is DisturbanceWrapper:
            disturbances.append((wrapper_class, _with_noise_in_bare_units(call, pipeline)))
        else:
            disturbances.append((wrapper_class, call))

    with PatchableEnvBatch(replace(env_config, wrappers=tuple(outer_wrappers))) as envs:
        bare_env = layers_of(envs.envs[0])[0]
        inner_env: Env = OriginalMethods(bare_env)
        if pipeline.bare and pipeline.bare.observation != observation_leaves(bare_env.observation_space)[0]:
            # A wrapper has written its own space over that of the environment.
            inner_env.observation_space = gym_space_of({leaf.path: leaf for leaf in pipeline.bare.observation})
        _require_matching_spaces(policy, inner_env, envs.name)

        for wrapper_class, call in disturbances:
            inner_env = apply_wrapper(inner_env, wrapper_class, call, env_config.code.variables)
        tap = BareEnvTap(inner_env)
        with patched_methods(bare_env, reset=tap.reset, step=tap.step):
            yield envs, tap


def _require_matching_spaces(policy: Policy | WrappedPolicy, env: Env, env_name: str) -> None:
    leaves = observation_leaves(env.observation_space)[0]
    env_observations = ObservationEncoder(leaves, policy.observations.reading)
    env_spaces = EnvSpaces(env_observations.leaves, action_leaf(env.action_space))
    policy_spaces = EnvSpaces(policy.observations.leaves, policy.actions.leaf)
    if not policy_spaces.is_compatible_with(env_spaces):
        raise InputError(
            f"The policy has {policy_spaces}, but {env_name} has {env_spaces} without its wrappers.",
            kind="policy_spaces_mismatch",
        )


def _with_noise_in_bare_units(call: ConstructorCall, pipeline: WrapperPipeline) -> ConstructorCall:
    """Convert a scenario's `observation_noise` from the units of the wrapped observation to those of the bare one."""
    if "observation_noise" not in call.args:
        return call

    noise = np.asarray(call.args["observation_noise"], float)
    for step in pipeline.steps:
        if isinstance(step, Rescale):
            gain = np.abs(np.squeeze(step.gain))
            noise = noise / (gain if noise.shape in ((), gain.shape) else gain.min())

    bare_shapes = [leaf.shape for leaf in pipeline.bare.observation] if pipeline.bare else []
    if noise.ndim and bare_shapes != [noise.shape]:
        noise = noise.max()  # The values no longer line up, and a gate must not get easier.
    return ConstructorCall(call.id, {**call.args, "observation_noise": noise.tolist()})
