"""Replaying a few short episodes with one constant action, to see what actions of some size do.

The *idle* action is the one that does least, which is usually zero. A *push* is a constant action that lies some
*scale* away from it along a direction. Each is tried both ways, and always on the same seeds, so that any difference
between two scales comes from the action. Any discrete parts of the action are drawn at random, from those seeds too.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from steeple.envs.profile.play import read_features, start_episode
from steeple.envs.seeding import seed_global_generators
from steeple.envs.single_env import SingleEnv
from steeple.errors import EnvFault
from steeple.spaces.actions import ActionCodec
from steeple.spaces.layout import Array, SpaceLeaf

HORIZON = 20
"""The steps after which a push ends, if its episode has not."""
_IDLE_STEPS = 60
_MAX_EPISODES = 20
_SYMMETRY = 0.01


class OutOfTime(Exception):
    """The deadline for pushes has passed."""


class Trace(NamedTuple):
    """The start of one episode under a constant action, up to any fault."""

    rewards: Array
    observations: Array
    """The features after each step."""
    has_failed: bool


def idle_action(leaf: SpaceLeaf) -> Array:
    """Return the point of a `Box` nearest to zero. Bounds that are nearly symmetric about zero give their middle."""
    low, high = np.array(leaf.bounds(), float)
    with np.errstate(all="ignore"):
        middle = low / 2 + high / 2
        is_symmetric = np.isfinite(middle) & (np.abs(middle) < _SYMMETRY * high)
    return np.asarray(np.where(is_symmetric, middle, np.clip(0, low, high)))


def takes_a_first_step(env: SingleEnv) -> bool:
    """Start an episode and take one step, with the idle action if there is one. Returns whether that worked."""
    leaf = env.batch.action_leaf
    try:
        start_episode(env, 0)
        env.step(env.action_with(idle_action(leaf.continuous)) if leaf.continuous else env.random_action())
        env.encode_observation()
    except EnvFault:
        return False
    return True


class Pusher:
    """Plays constant actions, and remembers their traces. It raises `OutOfTime` once `deadline` has passed.

    A huge action may break a simulator for good. `reopen` is then called, to close it and return a new one.
    """

    def __init__(self, env: SingleEnv, reopen: Callable[[], SingleEnv], deadline: float) -> None:
        box = env.batch.action_leaf.continuous
        assert box
        self.idle = idle_action(box)
        self.env = env
        """The copy that is open now."""
        self._reopen = reopen
        self._deadline = deadline
        self._codec = ActionCodec(box, scale=False)
        self._traces: dict[tuple[bytes, int, int], Trace] = {}

    def idle_traces(self) -> list[Trace]:
        """Return the idle action's traces in enough episodes to show how rewards and features vary by themselves."""
        traces: list[Trace] = []
        while len(traces) < _MAX_EPISODES and sum(len(trace.rewards) for trace in traces) < _IDLE_STEPS:
            traces.append(self._trace(self.idle, len(traces), HORIZON))
        return traces

    def push(self, offset: Array, num_episodes: int, horizon: int = HORIZON) -> list[Trace]:
        """Return, for each episode in turn, the traces of the idle action plus `offset` and minus it."""
        actions = (self.idle + offset, self.idle - offset)
        return [self._trace(action, episode, horizon) for episode in range(num_episodes) for action in actions]

    def _trace(self, wanted_action: Array, episode: int, horizon: int) -> Trace:
        action = self._codec.decode(wanted_action[None])[0]  # This keeps it within the declared space.
        key = (action.tobytes(), episode, horizon)
        if key not in self._traces:
            self._traces[key] = self._play(action, episode, horizon)
        return self._traces[key]

    def _play(self, action: Array, episode: int, horizon: int) -> Trace:
        rewards: list[float] = []
        observations = []
        is_done = False
        try:
            self._check_deadline()
            seed_global_generators(episode)
            start_episode(self.env, episode)
            self.env.seed_actions(episode)
            while not is_done and len(rewards) < horizon:
                self._check_deadline()
                reward, is_done, _ = self.env.step(self.env.action_with(action.ravel()))
                observations.append(read_features(self.env))
                rewards.append(reward)
        except EnvFault:
            if not takes_a_first_step(self.env):
                self.env = self._reopen()
            return Trace(np.array(rewards), np.array(observations, float), has_failed=True)
        return Trace(np.array(rewards), np.array(observations, float), has_failed=False)

    def _check_deadline(self) -> None:
        if time.perf_counter() > self._deadline:
            raise OutOfTime
