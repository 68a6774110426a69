"""Calling the class or function that makes a batched simulator, its *creator*, and adapting what that returns."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from steeple.envs.config import EnvConfig
from steeple.envs.faults import EnvContractError
from steeple.envs.simulators.env_pool import EnvPool
from steeple.envs.simulators.gymnasium_vector import GymnasiumVector, refuse_normalizing_wrappers
from steeple.envs.simulators.recognition import NUM_ENVS, is_atari_creator, is_jax_class, is_sb3_class, takes_argument
from steeple.envs.simulators.registries import EnvPoolTask
from steeple.envs.simulators.simulator import Simulator, layers_of_simulator
from steeple.envs.user_code.signature import arguments_of
from steeple.processes.resources import thread_limit

_TIME_LIMIT = "max_episode_steps"
_ATARI_TIME_LIMIT = "max_num_frames_per_episode"


class NotASimulator(EnvContractError):
    """A creator that was taken for a batched simulator's has made an ordinary environment."""

    kind = "not_a_vector_env"


def open_simulator(
    creator: Callable[..., Any], args: dict[str, Any], config: EnvConfig, num_envs: int, spec: EnvSpec | None
) -> Simulator:
    """Make `num_envs` copies with the user's `args`. `spec` is the creator's entry in Gymnasium's registry, if any."""
    name = config.env.id
    if NUM_ENVS in args:
        raise EnvContractError(
            f"Steeple decides on the {NUM_ENVS} of {name} itself, since it trains and scores on different batches.",
            kind="num_envs_given",
            advice=f"Remove env.args.{NUM_ENVS}, and set train.envs.",
        )
    args = _library_args(creator, config, num_envs) | args
    if isinstance(creator, type) and is_jax_class(creator):
        return _open_jax_class(creator, args, config, num_envs)

    limit = config.max_episode_steps or (spec.max_episode_steps if spec else None)
    takes_limit = isinstance(creator, EnvPoolTask) or takes_argument(creator, _TIME_LIMIT)
    if limit and takes_limit:
        own_limit = args.get(_TIME_LIMIT) or limit
        args[_TIME_LIMIT] = min(own_limit, config.max_episode_steps or own_limit)
    arguments, accepts_any_keyword = arguments_of(creator)
    if NUM_ENVS in arguments or (accepts_any_keyword and (spec or isinstance(creator, type))):
        args = {NUM_ENVS: num_envs} | args

    env = creator(**args)
    try:
        simulator = _adapt(env, config, num_envs)
        _check_rewards_are_the_tasks_own(simulator, creator, config)
    except BaseException:
        with suppress(Exception):  # The first fault matters more.
            env.close()
        raise
    simulator.time_limit = simulator.time_limit or args.get(_TIME_LIMIT) or limit
    if is_atari_creator(creator) and _ATARI_TIME_LIMIT in arguments:
        frames, frames_per_step = (args.get(key, arguments[key].default) for key in (_ATARI_TIME_LIMIT, "frameskip"))
        simulator.time_limit = math.ceil(frames / frames_per_step)
    return simulator


def _library_args(creator: Callable[..., Any], config: EnvConfig, num_envs: int) -> dict[str, Any]:
    """Return the arguments in which Steeple's defaults differ from those of EnvPool and of ale-py.

    Both would start a thread for each core in every worker, and ale-py would clip the rewards that are scored.
    """
    if is_atari_creator(creator):
        return {"num_threads": min(thread_limit(), num_envs)} | _atari_args(creator, config)
    if config.atari:
        raise EnvContractError(
            f"env.atari cannot set up {config.env.id}, which is no Atari id of ale-py or of EnvPool.",
            kind="not_atari",
            advice="Remove env.atari.",
        )
    return {"num_threads": min(thread_limit(), num_envs)} if isinstance(creator, EnvPoolTask) else {}


def _atari_args(creator: Callable[..., Any], config: EnvConfig) -> dict[str, Any]:
    """Return the arguments that set up the preprocessing, and refuse those of the user's that would spoil it."""
    is_pool = isinstance(creator, EnvPoolTask)
    is_training = config.atari == "training"
    args: dict[str, Any] = {"reward_clip" if is_pool else "reward_clipping": is_training}
    if config.atari:
        args["stack_num"] = 1
    if config.atari and is_pool:  # ale-py would restart the whole game at a lost life, so it trains on whole games.
        # FIRE would be pressed for the agent at each life in training, but only at the first in a scored game.
        args |= {"episodic_life": is_training, "use_fire_reset": False}

    for name in sorted(config.env.args.keys() & args.keys()) if config.atari else ():
        advice = f"Remove env.args.{name}. Frames are stacked by env.frame_stack."
        raise EnvContractError(f"env.atari sets {name} itself.", kind="atari_argument_given", advice=advice)
    for name in ("life_loss_info", "batch_size"):
        if config.env.args.get(name):
            cause = f"With {name}, {config.env.id} does not step as a vector environment must."
            raise EnvContractError(cause, kind="atari_argument_given", advice=f"Remove env.args.{name}.")
    return args


def _check_rewards_are_the_tasks_own(simulator: Simulator, creator: Callable[..., Any], config: EnvConfig) -> None:
    """Look for what the user's function may have put between the task's rewards and the scores."""
    *wrappers, bare = layers_of_simulator(simulator.env)
    if wrappers and config.original_return == "always":
        raise EnvContractError(
            f"{config.env.id} has wrappers of its own, so the return from before them is not known.",
            kind="unmeasurable_metric",
            advice="Use return, or put the original reward in `info` and declare a metric for it.",
        )
    is_own_atari = is_atari_creator(type(bare)) and not is_atari_creator(creator)
    if is_own_atari and (not bare.spec or bare.spec.kwargs.get("reward_clipping", True)):
        message = "AtariVectorEnv clips its rewards, and so the scores, unless it is given reward_clipping=False."
        warnings.warn(message, stacklevel=1)


def _open_jax_class(env_class: type, args: dict[str, Any], config: EnvConfig, num_envs: int) -> Simulator:
    """Give a class in gymnax's form the arguments that it takes, and make the others its parameters."""
    args.pop("render_mode", None)  # It draws whenever it is asked to.
    arguments, _ = arguments_of(env_class)
    changed_params = {name: value for name, value in args.items() if name not in arguments}
    env = env_class(**{name: value for name, value in args.items() if name in arguments})
    return _open_jax_env(env, getattr(env, "default_params", None), changed_params, config, num_envs)


def _open_jax_env(env: Any, params: Any, changes: dict[str, Any], config: EnvConfig, num_envs: int) -> Simulator:
    from steeple.envs.simulators.jax_env import TIME_LIMIT_PARAM, JaxEnv, param_values, with_param_values

    own_limit = param_values(params).get(TIME_LIMIT_PARAM)
    if config.max_episode_steps and own_limit is not None:
        limit = float(config.max_episode_steps) if isinstance(own_limit, float) else config.max_episode_steps
        changes = {TIME_LIMIT_PARAM: limit} | changes
    return JaxEnv(env, with_param_values(params, changes), num_envs, config.env.id)


def _adapt(env: Any, config: EnvConfig, num_envs: int) -> Simulator:
    """Return the adapter for what a creator has returned."""
    name = config.env.id
    if isinstance(env, tuple) and len(env) == 2 and is_jax_class(type(env[0])):  # As `gymnax.make` returns them.
        return _open_jax_env(env[0], env[1], {}, config, num_envs)
    if is_jax_class(type(env)):
        return _open_jax_env(env, getattr(env, "default_params", None), {}, config, num_envs)

    simulator: Simulator
    if isinstance(env, VectorEnv):
        refuse_normalizing_wrappers(env)
        simulator = EnvPool(env, name) if hasattr(type(env.unwrapped), "all_env_ids") else GymnasiumVector(env, name)
    elif is_sb3_class(type(env)):
        from steeple.envs.simulators.sb3_vec_env import SB3VecEnv

        simulator = SB3VecEnv(env)
    elif isinstance(env, gym.Env):
        raise NotASimulator(f"{name} gave a single environment.", advice="Remove env.vector.")
    else:
        cause = f"{name} gave a {type(env).__name__}, where a batched simulator was expected."
        raise EnvContractError(cause, kind="not_a_vector_env", advice="Inherit from gymnasium.vector.VectorEnv.")

    if simulator.num_envs != num_envs:
        raise EnvContractError(
            f"{name} made {simulator.num_envs} copies, where {num_envs} were needed.",
            kind="wrong_num_envs",
            advice=f"Give it an argument called {NUM_ENVS}, and make that many.",
        )
    return simulator
