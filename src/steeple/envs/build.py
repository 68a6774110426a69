"""Building one environment from an `EnvConfig`, and looking inside the stack of wrappers that results.

A *creator* is the class or function that makes an environment or a wrapper, and the *bare* environment is the one
inside all wrappers. *Traits* are what Steeple has detected about an environment: that each copy needs a process of its
own, say, or that its resets follow a *cursor* through a fixed list of episodes. Of a batched simulator, which steps
many copies at once, an environment is a batch of one.
"""

import copy
import inspect
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from steeple.envs.config import ConstructorCall, EnvConfig, UserCode
from steeple.envs.faults import EnvContractError, EnvRuntimeError, normalizing_wrapper_error, user_traceback
from steeple.envs.isolation.process import build_isolated
from steeple.envs.simulators.one_copy import OneCopy
from steeple.envs.simulators.opening import NotASimulator, open_simulator
from steeple.envs.simulators.recognition import as_batched, is_simulator_class
from steeple.envs.simulators.simulator import Simulator
from steeple.envs.traits.lookup import traits_of
from steeple.envs.user_code.locate import Creator, creator_of, locate_env, locate_wrapper
from steeple.envs.user_code.packages import ATARI_PACKAGE
from steeple.envs.user_code.signature import arguments_of
from steeple.envs.user_code.variables import VariableValues, expand_variables
from steeple.envs.wrappers import atari
from steeple.envs.wrappers.case_selector import CaseSelector
from steeple.envs.wrappers.mixture import EnvMixture
from steeple.envs.wrappers.reset_options import add_reset_options
from steeple.envs.wrappers.vec_env_adapter import VecWrapperAdapter, is_vec_wrapper
from steeple.errors import EnvFault, SteepleError

Env = gym.Env[Any, Any]

_INNER_LAYERS_ATTRIBUTE = "_steeple_layers"
_SPACE_NAMES = ("observation_space", "action_space")
_SIGNS_OF_A_WRONG_CALL = ("unexpected keyword argument", "got multiple values for", "gymnasium.Env")
"""How the `TypeError`s of Python and Gymnasium read when no seed could help. They have no class of their own."""
_NORMALIZING_WRAPPERS = {gym.wrappers.NormalizeObservation: "observations", gym.wrappers.NormalizeReward: "rewards"}


def build_env(config: EnvConfig, seed: int) -> Env:
    """Build a new environment, which shares no arguments and no spaces with any other. `seed` seeds its spaces.

    If the config has `other_variants`, the same environment with other settings, those take turns an episode each.
    """
    if config.other_variants:
        variants = (replace(config, other_variants=()), *config.other_variants)
        return EnvMixture([build_env(variant, seed) for variant in variants])

    traits = traits_of(config)
    if traits.needs_isolation:
        env = build_isolated(_build_in_this_process, config, seed)
    else:
        env = _build_in_this_process(config, seed)
    if traits.episode_order == "cursor":
        vars(env)["reset"] = CaseSelector(env, traits, config.validation_episodes)
    return env


def build_simulator(config: EnvConfig, num_envs: int) -> Simulator:
    """Build a batched simulator with that many copies, and without the config's wrappers."""
    spec_or_creator = locate_env(config.env.id, config.code)
    with _explaining_build_faults(config):
        return _open_simulator(as_batched(spec_or_creator, vector=True) or spec_or_creator, config, num_envs)


def makes_simulator(reference: str, code: UserCode, config: EnvConfig) -> bool:
    """Return whether what looks like a batched simulator is one. Only a function has to be called to find out."""
    if not inspect.isroutine(locate_env(reference, code)):
        return True
    with suppress(EnvFault), closing(_build_in_this_process(config, seed=0)) as env:
        return simulator_of(env) is not None
    return True  # The fault will be met again, and reported, when the environment is tried.


def apply_wrapper(env: Env, wrapper: Creator, call: ConstructorCall, variables: VariableValues) -> Env:
    """Return `env` inside one wrapper, which may be Gymnasium's kind or one of SB3's `VecEnvWrapper`s."""
    args = _constructor_args(wrapper, call, variables, is_wrapper=True)
    wrapped = VecWrapperAdapter(env, wrapper, args) if is_vec_wrapper(wrapper) else wrapper(env, **args)
    return _require_gym_env(wrapped, call.id)


def layers_of(env: Env) -> list[Env]:
    """Return the layers of `env`: the environment as it was at each point of `build_env`, from bare to finished.

    The Atari preprocessing adds one layer, and so does each entry of `EnvConfig.wrappers`, even one that adds several
    wrappers.
    """
    return [*vars(env).get(_INNER_LAYERS_ATTRIBUTE, ()), env]


def wrappers_of(env: Env) -> list[Env]:
    """Return every `gym.Wrapper` in an environment's stack, outermost first."""
    wrappers: list[Env] = []
    while isinstance(env, gym.Wrapper):
        wrappers.append(env)
        env = env.env
    return wrappers


def time_limit_of(env: Env) -> int | None:
    """Return the tightest `TimeLimit` around an environment, in steps, or None if it has none."""
    limits = [wrapper._max_episode_steps for wrapper in wrappers_of(env) if isinstance(wrapper, gym.wrappers.TimeLimit)]
    return min(limits, default=None)


def simulator_of(env: Env) -> Simulator | None:
    """Return the batched simulator of which an environment is the only copy, or None for an ordinary environment."""
    bare_env = env.unwrapped
    return bare_env.simulator if isinstance(bare_env, OneCopy) else None


def is_atari_env(env: Env) -> bool:
    """Return whether the environment is a game of the Arcade Learning Environment."""
    return env.unwrapped.__class__.__module__.startswith(f"{ATARI_PACKAGE}.")


def _build_in_this_process(config: EnvConfig, seed: int) -> Env:
    spec_or_creator = locate_env(config.env.id, config.code)
    batched = as_batched(spec_or_creator, config.vector, config.env.args)
    wrappers = [locate_wrapper(call.id, config.code) for call in config.wrappers]
    with _explaining_build_faults(config):
        one_copy = _make_one_copy(batched, config) if batched else None
        env = _make_bare_env(spec_or_creator, config) if one_copy is None else one_copy
        env = _add_wrappers(env, wrappers, config)
        _seed_spaces(env, seed)
        _refuse_normalizing_wrappers(env)
        if config.reset_options:
            add_reset_options(env, expand_variables(config.reset_options, config.code.variables))
    return env


def _open_simulator(spec_or_creator: EnvSpec | Creator, config: EnvConfig, num_envs: int) -> Simulator:
    creator = creator_of(spec_or_creator)
    args = _constructor_args(creator, config.env, config.code.variables, is_wrapper=False)
    if isinstance(spec_or_creator, EnvSpec):
        registered_args = copy.deepcopy(spec_or_creator.kwargs)
        return open_simulator(creator, registered_args | args, config, num_envs, spec_or_creator)
    return open_simulator(creator, args, config, num_envs, spec=None)


def _make_one_copy(spec_or_creator: EnvSpec | Creator, config: EnvConfig) -> Env | None:
    """Make a batched simulator with one copy, as an ordinary environment with its time limit.

    Returns None for a function that only looked like a simulator's.
    """
    try:
        simulator = _open_simulator(spec_or_creator, config, num_envs=1)
    except NotASimulator:
        if config.vector:
            raise
        return None
    env = OneCopy(simulator, reads_masks=config.action_mask is not False)
    limits = [limit for limit in (config.max_episode_steps, simulator.time_limit) if limit]
    return gym.wrappers.TimeLimit(env, min(limits)) if limits else env


def _make_bare_env(spec_or_creator: EnvSpec | Creator, config: EnvConfig) -> Env:
    """Make the environment with its time limit. An Atari game gets that later, around its preprocessing."""
    args = _constructor_args(creator_of(spec_or_creator), config.env, config.code.variables, is_wrapper=False)
    max_episode_steps = None if config.atari else config.max_episode_steps
    if not isinstance(spec_or_creator, EnvSpec):
        env = _require_gym_env(spec_or_creator(**args), config.env.id)
        return gym.wrappers.TimeLimit(env, max_episode_steps) if max_episode_steps else env

    kwargs = dict(spec_or_creator.kwargs)
    if config.atari and "frameskip" in kwargs:
        kwargs["frameskip"] = 1
    # The batch checks every step itself, at less cost than Gymnasium's two checking wrappers.
    spec = replace(spec_or_creator, kwargs=kwargs | args, order_enforce=False, disable_env_checker=True)
    return gym.make(spec, max_episode_steps=max_episode_steps)


def _add_wrappers(env: Env, wrappers: list[Creator], config: EnvConfig) -> Env:
    """Apply the Atari preprocessing and the user's wrappers, and keep each layer for `layers_of`."""
    inner_layers = []
    if config.atari and not simulator_of(env):  # A batched simulator preprocesses by itself.
        inner_layers.append(env)
        env = _preprocess_atari(env, config)
    for wrapper, call in zip(wrappers, config.wrappers, strict=True):
        inner_layers.append(env)
        env = apply_wrapper(env, wrapper, call, config.code.variables)

    _require_gym_env(env, config.env.id)
    if inner_layers:
        vars(env)[_INNER_LAYERS_ATTRIBUTE] = inner_layers
    return env


def _preprocess_atari(env: Env, config: EnvConfig) -> Env:
    if not is_atari_env(env):
        raise EnvContractError(f"{config.env.id} is not an Atari game.", kind="not_atari", advice="Remove env.atari.")
    if getattr(env.unwrapped, "_frameskip", 1) != 1:
        raise EnvContractError(
            "env.atari skips frames itself.",
            kind="atari_frameskip",
            advice="Set env.args.frameskip: 1, or leave it out.",
        )
    game = atari.wrap_atari(env, is_training=config.atari == "training")
    return gym.wrappers.TimeLimit(game, config.max_episode_steps or atari.MAX_EPISODE_STEPS)


def _constructor_args(
    creator: Creator, call: ConstructorCall, variables: VariableValues, *, is_wrapper: bool
) -> dict[str, Any]:
    """Copy a call's arguments, with each `${VARIABLE}` filled in, and with tuples where expected: YAML has none."""
    arguments, _ = arguments_of(creator, is_wrapper=is_wrapper)
    args = expand_variables(call.args, variables, arguments)
    for name, argument in arguments.items():
        if argument.kind == "tuple" and isinstance(args.get(name), list):
            args[name] = tuple(args[name])
    return args


def _require_gym_env(env: Any, name: str) -> Env:
    """Return `env` if it is a single Gymnasium environment with both spaces, and otherwise say what it is instead."""
    if hasattr(env, "possible_agents"):
        raise EnvContractError(
            f"{name} has several agents (PettingZoo), and Steeple trains one.",
            kind="multi_agent_env",
            advice="Wrap it in a gymnasium.Env that plays the others.",
        )
    if not isinstance(env, gym.Env):
        if hasattr(env, "num_envs") or is_simulator_class(type(env[0] if isinstance(env, tuple) and env else env)):
            raise EnvContractError(
                f"{name} gave a batched simulator, where a single environment was expected.",
                kind="vector_env",
                advice="Give the function an argument called num_envs, and leave its value to train.envs. If it makes "
                "a JAX environment, set env.vector: true.",
            )
        raise EnvContractError(
            f"{name} gave a {type(env).__name__}, which is not a gymnasium.Env.",
            kind="not_a_gymnasium_env",
            advice="Inherit from gymnasium.Env (not from the old gym.Env).",
        )

    missing_spaces = [space_name for space_name in _SPACE_NAMES if not hasattr(env, space_name)]
    if missing_spaces:
        raise EnvContractError(
            f"{name} has no {' and no '.join(missing_spaces)}.",
            kind="missing_space",
            advice="Set it in __init__ to one of gymnasium.spaces.",
        )
    return env


def _refuse_normalizing_wrappers(env: Env) -> None:
    for wrapper_class, normalized in _NORMALIZING_WRAPPERS.items():
        if any(isinstance(wrapper, wrapper_class) for wrapper in wrappers_of(env)):
            raise normalizing_wrapper_error(wrapper_class.__name__, normalized)


def _seed_spaces(env: Env, seed: int) -> None:
    """Seed the bare environment's spaces, since it may sample from them.

    A space that is declared on the class would be shared by all copies, so each copy first gets its own.
    """
    bare_env = env.unwrapped
    for offset, name in enumerate(_SPACE_NAMES):
        class_space = getattr(type(bare_env), name, None)
        if name not in vars(bare_env) and isinstance(class_space, gym.Space):
            setattr(bare_env, name, copy.deepcopy(class_space))
        space = getattr(bare_env, name, None)
        if isinstance(space, gym.Space):
            space.seed(seed + offset)


@contextmanager
def _explaining_build_faults(config: EnvConfig) -> Iterator[None]:
    try:
        yield
    except SteepleError:
        raise
    except (Exception, SystemExit) as error:
        raise _build_fault(config, error) from None


def _build_fault(config: EnvConfig, error: BaseException) -> EnvFault:
    """Return the error to raise for a failed build. Its class says whether another try could succeed."""
    cause = (
        f"The environment {config.env.id} could not be built with the arguments "
        f"{dict(config.env.args)}:\n{user_traceback(error)}"
    )
    if isinstance(error, TypeError) and any(sign in str(error) for sign in _SIGNS_OF_A_WRONG_CALL):
        return EnvContractError(cause, kind="wrong_constructor_call")
    return EnvRuntimeError(cause, kind="env_build_failed")
