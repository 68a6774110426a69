"""Bringing environments back to where a checkpoint left them, without pickling them.

Box2D and MuJoCo pickle as fresh simulators, without a word. So an episode is replayed from its seed and
its actions, unless the environment has `get_state` and `set_state` of its own.
"""

from typing import Any

import gymnasium as gym
import numpy as np

from steeple.envs.batch import EnvBatch
from steeple.envs.build import Env, wrappers_of
from steeple.envs.faults import users_code
from steeple.spaces.layout import Array


def snapshot(envs: EnvBatch) -> dict[str, Any]:
    with users_code(f"get_state of {envs.name}"):
        own = [
            (env.get_wrapper_attr("get_state")(), env.unwrapped.np_random) if _keeps_state(env) else None
            for env in envs.envs
        ]
    return {"clock": envs.clock, "started": [*envs.started], "seeds": [*envs.seeds], "raw": envs.raw, "own": own}


def restore(envs: EnvBatch, saved: dict[str, Any], actions: Array, reseeded: bool) -> list[int]:
    """Restore every copy, given the latest `[steps, copies, ...]` actions. Returns those that could not be."""
    lost, envs.clock = [], saved["clock"]
    for i, (env, own) in enumerate(zip(envs.envs, saved["own"], strict=True)):
        length = saved["clock"] - saved["started"][i]
        envs.reset(i, saved["seeds"][i])
        limits = [wrapper for wrapper in wrappers_of(env) if isinstance(wrapper, gym.wrappers.TimeLimit)]
        exact = False
        # An environment's own state does not cover wrappers that remember, so those still need the replay.
        if reseeded and length <= len(actions) and (own is None or len(limits) < len(wrappers_of(env))):
            unbroken = not any(envs.step(row, [i])[1] for row in actions[len(actions) - length :])
            exact = unbroken and np.array_equal(envs.raw[i], saved["raw"][i])
        if own is not None:
            with users_code(f"set_state of {envs.name}"):
                env.get_wrapper_attr("set_state")(own[0])
            env.unwrapped.np_random, envs.raw[i] = own[1], saved["raw"][i]
            for limit in limits:
                limit._elapsed_steps = length
        elif not exact:
            lost.append(i)
    envs.clock, envs.started[:] = saved["clock"], saved["started"]
    return lost


def _keeps_state(env: Env) -> bool:
    return env.has_wrapper_attr("get_state") and env.has_wrapper_attr("set_state")
