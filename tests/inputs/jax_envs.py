"""The games of `array_batch` as JAX environments, in each of the forms that gymnax has had."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from array_batch import ACTION_SPACE, OBSERVATION_SPACE, Countdown, Promotion
from flax import struct
from gymnax.environments import environment, spaces

GAMES = {"Countdown": Countdown, "Promotion": Promotion}


@struct.dataclass
class State(environment.EnvState):
    seed: int


@struct.dataclass
class Params(environment.EnvParams):
    wage: float = 1.0


class Rules:
    """What all the forms share."""

    def __init__(self, game="Countdown"):
        self.rules = GAMES[game]

    def begin(self, key):
        state = State(time=0, seed=jax.random.randint(key, (), 0, 15))
        return self.look(state), state

    def advance(self, state, action, params):
        reward = params.wage * self.rules.pay(state.time, state.seed, action)
        state = state.replace(time=state.time + 1)
        info = {"hit": reward, "copy": {"age": state.time}}
        return self.look(state), state, reward, self.rules.is_over(state.time, state.seed), info

    def look(self, state):
        age, seed = state.time, state.seed
        numbers = [age, (age + seed) % 3, seed % 5] if self.rules is Countdown else [jnp.minimum(age, 1), 0, 0]
        return jnp.array(numbers, jnp.float32)


class JaxGame(Rules, environment.Environment):
    """A subclass of gymnax's own base class."""

    @property
    def default_params(self):
        return Params(max_steps_in_episode=self.rules.time_limit)

    def reset_env(self, key, params):
        return self.begin(key)

    def step_env(self, key, state, action, params):
        return self.advance(state, action, params)

    def observation_space(self, params):
        return spaces.Box(-10, 10, (3,))

    def action_space(self, params):
        return spaces.Discrete(3)


class PlainParams(NamedTuple):
    max_steps_in_episode: int
    wage: float = 1.0


class OneFlag(Rules):
    """Has no base class from gymnax, and a `done` that covers the time limit too."""

    @property
    def default_params(self):
        return PlainParams(self.rules.time_limit)

    def reset(self, key, params):
        return self.begin(key)

    def advance(self, state, action, params):
        observation, state, reward, is_over, info = super().advance(state, action, params)
        return observation, state, reward, is_over | (state.time >= params.max_steps_in_episode), info

    def observation_space(self, params):
        return OBSERVATION_SPACE

    def action_space(self, params):
        return ACTION_SPACE


class JaxGameWithOneFlag(OneFlag):
    def step_env(self, key, state, action, params):
        return self.advance(state, action, params)


class JaxGameWithoutStepEnv(OneFlag):
    """Its `step` resets by itself, and returns the next episode's first observation."""

    def step(self, key, state, action, params):
        observation, state, reward, done, info = self.advance(state, action, params)
        observation, state = jax.tree.map(lambda *both: jnp.where(done, *both), self.begin(key), (observation, state))
        return observation, state, reward, done, info


class JaxDrift(JaxGameWithOneFlag):
    """Its reset gives a whole number where its steps give fractions."""

    def step_env(self, key, state, action, params):
        observation, state, *outcome = super().step_env(key, state, action, params)
        return observation, state.replace(seed=state.seed + 0.5), *outcome
