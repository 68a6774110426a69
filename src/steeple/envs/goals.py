"""Goal-conditioned environments, in the form that Gymnasium-Robotics and Stable-Baselines3 give them.

An observation has an `achieved_goal` and a `desired_goal`, and `compute_reward(achieved, desired, info)` says what a
step would have earned with any goal. A *feature vector* is an observation as the network reads it, with categories
one-hot.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from steeple.envs.batch import EnvBatch
from steeple.envs.build import simulator_of
from steeple.envs.faults import blame_user_code
from steeple.envs.isolation.process import call_in_env_process
from steeple.envs.simulators.simulator import layers_of_simulator
from steeple.errors import EnvFault, InputError
from steeple.spaces.layout import Array, SpaceLeaf
from steeple.spaces.observations import ObservationEncoder

_ACHIEVED = "achieved_goal"
_DESIRED = "desired_goal"
_METHOD = "compute_reward"


class EnvGoals:
    """Where the goals are in a batch's feature vectors, and what any pair of them earns.

    Raises `InputError` if the environment has no goals that could be swapped. The batch must stay open.
    """

    def __init__(self, envs: EnvBatch) -> None:
        self._name = envs.name
        self._achieved_leaf, self.achieved = _find_goal(envs, _ACHIEVED)
        self._desired_leaf, self.desired = _find_goal(envs, _DESIRED)
        layouts = [(leaf.shape, leaf.flat_dim) for leaf in (self._achieved_leaf, self._desired_leaf)]
        if layouts[0] != layouts[1]:
            raise _no_goals_error(envs, f"its {_ACHIEVED} and its {_DESIRED} have different spaces")

        env = envs.envs[0]
        call: Callable[..., Any] = call_in_env_process if isinstance(env, gym.Env) else _call_here
        if not call(env, _has_reward_method):
            raise _no_goals_error(envs, f"it has no method {_METHOD}")

        # A function of one pair that is given a batch may return a reward for each element, so the sizes must differ.
        some_goals = _decode(self._achieved_leaf, np.ones((self._achieved_leaf.size + 1, self._achieved_leaf.flat_dim)))
        takes_batches = call(env, _takes_batches, some_goals)
        self._compute = partial(call, env, _rewards_of_batch if takes_batches else _rewards_pair_by_pair)
        with self._blaming_the_method():
            self._compute(some_goals, some_goals)

    def rewards(self, achieved: Array, desired: Array) -> Array:
        """Return the reward for each row of these two parts of feature vectors."""
        with self._blaming_the_method():
            rewards = self._compute(_decode(self._achieved_leaf, achieved), _decode(self._desired_leaf, desired))
        if not np.isfinite(rewards).all():
            raise EnvFault(f"{_METHOD} of {self._name} gave a reward that is not finite.", kind="invalid_env_value")
        return np.asarray(rewards)

    def _blaming_the_method(self) -> AbstractContextManager[None]:
        return blame_user_code(f"{_METHOD} of {self._name}, which hindsight replay calls with an empty info,")


def goal_features(observations: ObservationEncoder) -> Array:
    """Return `[2, size]`: where the achieved goal and the desired goal are in a feature vector."""
    columns = {leaf.path: span for leaf, span in observations.feature_columns().items()}
    return np.array([np.r_[columns[(key,)]] for key in (_ACHIEVED, _DESIRED)])


def _find_goal(envs: EnvBatch, key: str) -> tuple[SpaceLeaf, slice]:
    """Return the leaf of the observation under a key, and its columns in a feature vector."""
    for leaf, columns in envs.observations.feature_columns().items():
        if leaf.path == (key,):
            return leaf, columns
    raise _no_goals_error(envs, f"its observation has no array under {key!r} that is not a picture")


def _no_goals_error(envs: EnvBatch, reason: str) -> InputError:
    return InputError(
        f"Hindsight replay cannot be used with {envs.name}, because {reason}.",
        kind="not_goal_conditioned",
        advice=f"Give it a Dict observation with {_ACHIEVED} and {_DESIRED}, and a method {_METHOD}({_ACHIEVED}, "
        f"{_DESIRED}, info). Or remove agent.replay_buffer_class.",
    )


def _decode(leaf: SpaceLeaf, features: Array) -> Array:
    """Return a batch of one leaf's features as the values that the environment gave."""
    values = features
    if leaf.is_categorical:
        one_hots = np.split(features, np.cumsum(leaf.category_counts())[:-1], axis=1)
        values = np.stack([one_hot.argmax(axis=1) for one_hot in one_hots], axis=1) + leaf.bounds()[0]
    return values.reshape(len(values), *leaf.shape).astype(leaf.dtype)


def _call_here(env: Any, function: Callable[..., Any], *args: Any) -> Any:
    return function(env, *args)


# The functions below run in the environment's process.


def _find_reward_method(env: Any) -> Callable[..., Any] | None:
    """Return the `compute_reward` of an environment, or of a batched simulator or its first copy."""
    if isinstance(env, gym.Env):
        simulator = simulator_of(env)
        if env.has_wrapper_attr(_METHOD) or simulator is None:
            return env.get_wrapper_attr(_METHOD) if env.has_wrapper_attr(_METHOD) else None
        env = simulator.env

    layers = layers_of_simulator(env)
    method = next((getattr(layer, _METHOD) for layer in layers if hasattr(type(layer), _METHOD)), None)
    copies = vars(layers[-1]).get("envs")
    return method or (_find_reward_method(copies[0]) if copies else None)


def _has_reward_method(env: Any) -> bool:
    return _find_reward_method(env) is not None


def _takes_batches(env: Any, goals: Array) -> bool:
    try:
        return _rewards_of_batch(env, goals, goals).size == len(goals)
    except Exception:  # It was written for one pair, or else its error comes again with one.
        return False


def _rewards_of_batch(env: Any, achieved: Array, desired: Array) -> Array:
    compute_reward = _find_reward_method(env)
    assert compute_reward
    return np.asarray(compute_reward(achieved, desired, np.full(len(achieved), {})), float).ravel()


def _rewards_pair_by_pair(env: Any, achieved: Array, desired: Array) -> Array:
    compute_reward = _find_reward_method(env)
    assert compute_reward
    rewards = [compute_reward(*pair, {}) for pair in zip(achieved, desired, strict=True)]
    return np.array(rewards, float).reshape(len(achieved))
