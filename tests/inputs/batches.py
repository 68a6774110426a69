"""Every implementation of `EnvBatch`, each playing the game `Countdown`. A new implementation adds itself here."""

from functools import partial
from pathlib import Path

import numpy as np

from steeple.envs.config import ConstructorCall, EnvConfig, UserCode
from steeple.envs.env_list import EnvList
from steeple.envs.simulators.simulator_batch import SimulatorBatch

from helpers import batched
from inputs.array_batch import ArrayBatch, Countdown

COUNTDOWN = f"{Path(__file__).with_name('array_batch.py')}:CountdownEnv"


def game_seed(first_frame):
    """The game's seed, as far as it matters. A simulator may derive it from the one that it was given."""
    return next(seed for seed in range(15) if np.array_equal(Countdown.observe(0, seed), first_frame))


def countdown_list(num_envs):
    env_config = EnvConfig(UserCode(Path.cwd()), ConstructorCall(COUNTDOWN), max_episode_steps=Countdown.time_limit)
    return EnvList(env_config, num_envs, seed=0)


def simulator_batch(name, args, num_envs, **fields):
    env_config = EnvConfig(UserCode(Path.cwd()), ConstructorCall(batched(name), args), vector=True, **fields)
    return SimulatorBatch(env_config, num_envs)


MODES = ("NextStep", "SameStep", "Disabled")
SIMULATORS = {
    **{f"vector-{mode}": ("ArrayVector", {"mode": mode}) for mode in MODES},
    **{f"sync-{mode}": ("gathered", {"mode": mode}) for mode in MODES},
    "async": ("gathered", {"in_processes": True}),
    "sb3": ("gathered_by_sb3", {}),
    "gymnax": ("JaxGame", {}),
    "gymnax-one-flag": ("JaxGameWithOneFlag", {}),
    "gymnax-step-only": ("JaxGameWithoutStepEnv", {}),
}
"""By name, the class or function of a batched simulator in tests/inputs, and its arguments."""
UNSAVABLE = {"async", "sb3", *(f"sync-{mode}" for mode in MODES)}

BATCHES = {
    **{name: partial(simulator_batch, *simulator) for name, simulator in SIMULATORS.items()},
    "list": countdown_list,
    "arrays": ArrayBatch,
    "next_step_reset": partial(ArrayBatch, resets_on_next_step=True),
    "turns": partial(ArrayBatch, takes_turns=True),
}
"""By name, a function from the number of environments to a batch."""
