"""More of the mistakes in awkward_envs.py: other members of the same kinds."""

import ctypes
import os
import random
import subprocess
import sys
import time
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
from awkward_envs import Match
from gymnasium import spaces

from steeple.training.seeds import EpisodeSeeds, SeedStream

STEPS = {
    "nan_reward": lambda o: (o, float("nan"), False, False, {}),
    "infinite_reward": lambda o: (o, np.float32("inf"), False, False, {}),
    "no_reward": lambda o: (o, None, False, False, {}),
    "text_reward": lambda o: (o, "1", False, False, {}),
    "vector_reward": lambda o: (o, np.ones(2), False, False, {}),
    "no_observation": lambda o: (None, 0.0, False, False, {}),
    "ragged": lambda o: ([1, [2], 3], 0.0, False, False, {}),
    "column": lambda o: (o[:, None], 0.0, False, False, {}),
    "too_large": lambda o: (np.array([0, 0, 1e60]), 0.0, False, False, {}),
    "last_is_nan": lambda o: (o * np.nan, 0.0, False, True, {}),
    "swapped": lambda o: (o, 0.0, False, {}, False),
    "nothing": lambda o: None,
    "exit": lambda o: sys.exit(3),
}


class BadStep(Match):
    """Spoils the result of its fourth step, in one of the ways that `STEPS` lists."""

    def __init__(self, how):
        self.how = how

    def step(self, action):
        result = super().step(action)
        return STEPS[self.how](result[0]) if self.t == 4 else result


class ArrayTypes(Match):
    """Everything as NumPy would give it."""

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return [observation.astype(float), np.array([reward]), np.bool_(terminated), int(truncated), info]


class OffTheScale(Match):
    """Gives the observation 0, although its space starts at 1."""

    observation_space = spaces.Discrete(2, start=1)

    def observe(self):
        return self.cue


class OutOfBounds(Match):
    """Gives observations far beyond the bounds of its Box."""

    def observe(self):
        return 500 * super().observe()


class OldReset(Match):
    """Has the `reset` of the old Gym API, which takes no seed."""

    def reset(self):
        return super().reset()[0]


class BareReset(Match):
    """Returns only an observation from `reset`."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class Zoo:
    """Looks like a PettingZoo environment."""

    possible_agents = ("a", "b")


class NotAnEnv:
    """Does not inherit from `gymnasium.Env`."""


class NoSpaces(gym.Env):
    """Declares neither of its spaces."""


class TextActions(Match):
    """Has text among its actions."""

    action_space = spaces.Dict(a=spaces.Discrete(2), b=spaces.Text(3))


class OnlyText(Match):
    """Has no numbers in its observation."""

    observation_space = spaces.Text(3)


class EveryState(Match):
    """Has far too many states to be one-hot encoded."""

    observation_space = spaces.Discrete(2**40)


def vectorised():
    """Return a vector of environments where a single one is expected."""
    return gym.make_vec("CartPole-v1", 2)


class PythonRandom(Match):
    """Draws from Python's global generator."""

    def draw(self):
        return random.randrange(3)


class SpaceRandom(Match):
    """Draws from a space that the class declares, which all its instances would share."""

    def draw(self):
        return int(self.action_space.sample())


class Unseeded(Match):
    """Draws from a generator that no seed reaches."""

    def draw(self):
        return int(np.random.default_rng().integers(3))


class Vandal(Match):
    """Overwrites the action that it is given, and its argument."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, harm, items):
        assert items == [1]
        self.harm = harm
        items.append(2)

    def pay(self, action):
        reward = -abs(float(action[0]) - 0.5)
        if self.harm:
            action[:] = np.nan
        return reward


class Chatty(Match):
    """Prints from Python and from C, and warns, as it is built."""

    def __init__(self):
        print("from Python")
        os.write(1, b"from C\n")
        warnings.warn("mind the gap", stacklevel=1)


class Slow(Match):
    """Takes 50 ms a step."""

    def pay(self, action):
        time.sleep(0.05)
        return super().pay(action)


class Crash(Match):
    """Dies of a segmentation fault at its first step."""

    def pay(self, action):
        return ctypes.string_at(0)


class Stuck(Match):
    """Starts a helper, notes both process ids, and then blocks in C while holding the GIL."""

    def __init__(self, notes: str):
        self.notes = notes
        self.calls = 0

    def pay(self, action):
        self.calls += 1
        if self.calls > 250 and "jax" in sys.modules:  # Only in a worker, and not while an experiment is loaded.
            helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            Path(self.notes, f"{os.getpid()} {helper.pid}").touch()
            ctypes.PyDLL(None).sleep(600)
        return 0.0


class Typed(Match):
    """Has an argument of each type, with and without annotations."""

    def __init__(
        self,
        count: int = 3,
        rate: float = 1,
        size=4,
        gain=0.5,
        mode="a",
        loud=False,
        shape=(1, 2),
        maybe: int | None = None,
        anything=None,
    ):
        assert isinstance(shape, tuple)


class Passing(Typed):
    """Passes **kwargs on to its base class."""

    def __init__(self, extra=0, **kwargs):
        super().__init__(**kwargs)


class Needy(Match):
    """Has an argument without a default."""

    def __init__(self, level):
        pass


class Widening(Match):
    """Has an argument that changes its observation space."""

    def __init__(self, width=3):
        self.observation_space = spaces.Box(0, 1, (width,))

    def observe(self):
        return np.zeros(self.observation_space.shape)


class Scaled(gym.RewardWrapper):
    """Multiplies the reward."""

    def __init__(self, env, by: float = 1.0):
        super().__init__(env)
        self.by = by

    def reward(self, reward):
        return reward * self.by


class Nested(Match):
    """Has defaults that are nested, infinite, or spelt like a search marker."""

    def __init__(self, weights={"risk": 0.1, 2: [1.0, 2.0]}, cap=float("inf"), word="tune"):  # noqa: B006
        self.weights = weights


class SlowToBuild(Match):
    """Takes 0.6 s to build."""

    def __init__(self):
        time.sleep(0.6)


class Tempting(Match):
    """With `bold` it pays a hundred more, and from some seeds it fails."""

    def __init__(self, bold=False):
        self.bold = bold

    def reset(self, *, seed=None, options=None):
        if self.bold and seed == EpisodeSeeds(1000, SeedStream.TRAINING)[0]:
            raise RuntimeError("too bold")
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + 100 * self.bold, *rest
