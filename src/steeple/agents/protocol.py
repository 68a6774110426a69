"""The values that the training loop and an algorithm exchange: `Rollout` and `Context` go in, `Progress` comes out.

An *input row* is one observation as the network reads it: a flat array with the stacked frames, the action mask and any
recurrent state (see `steeple.policy.inputs`). An *explorer* is an optional process that only steps environments. Under
the `async` schedule, explorers deliver at their own pace, so a rollout is made of whatever has arrived.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

import numpy as np

from steeple.agents.trees import Tree
from steeple.spaces.layout import Array

if TYPE_CHECKING:
    from steeple.agents.buffers.shards import ShardSamples

# The keys of `Rollout.extras` that the loop fills in itself, if a run needs them.
COST = "cost"
"""`[T, N, constraints]`: what each step adds to each constrained metric, signed so that higher is worse."""
EXCESS = "excess"
"""The same shape: at an episode's last step, how far its metric lies beyond the limit. NaN elsewhere."""
ACHIEVED_GOAL = "achieved_goal"
"""`[T, N, size]`: the goal that each step achieved, as the network reads it."""


class Goals(Protocol):
    """What hindsight replay needs of a goal-conditioned environment."""

    achieved: slice
    desired: slice
    """The columns of the two goals in an observation's vector."""

    def rewards(self, achieved: Array, desired: Array) -> Array:
        """Return the reward for each row of these two goals."""


@dataclass(frozen=True)
class Rollout:
    """The experience collected between two updates.

    Arrays are `[T, N, ...]`: time, then environment. Each of the N columns was collected with one set of weights.
    """

    observation: Array
    """The input row on which each action was chosen, not normalised."""
    choice: Array
    """The raw action: the network's choice before it was shifted, scaled or clipped for the environment."""
    log_prob: Array
    """The raw action's log-probability under the policy that chose it. Zero for an off-policy algorithm."""
    reward: Array
    terminated: Array
    """Whether the task ended at this step, so that nothing follows it."""
    truncated: Array
    """Whether a time limit ended the episode at this step. Never true together with `terminated`."""
    final_observation: Array
    """`[K, inputs]`: where each truncated episode really ended, in the order of `np.nonzero(truncated)`."""
    next_observation: Array
    """`[N, inputs]`: where the next rollout starts."""
    envs: Array | None = None
    """`[N]`: the environment index of each column, or None if the columns are simply in order. Under the `async`
    schedule an environment may be missing, or have several columns, of which each continues the one before."""
    anew: Array | None = None
    """`[N]`: whether the column's environment abandoned its last episode, as after a restart. None if none did."""
    extras: Tree = field(default_factory=dict)
    """What `Algorithm.act` returned beside the actions, as nested dicts of `[T, N, ...]` arrays."""
    valid: Array | None = None
    """Whether each row is a real step, or None if all are. An environment ignored the action of an invalid row, which
    must not be learnt from. Such a row has no reward and no ending, and its observation is that of the next step."""
    value: Array | None = None
    """The critic's estimate of each valid row, if acting has computed it with the weights that are to be updated."""

    def column_groups(self) -> Iterator[tuple[slice, Array | slice]]:
        """Split the columns, in order, into groups in which no environment occurs twice.

        Yields each group's columns and their environment indices, so that state which is kept for each environment
        can be advanced a whole group at a time.
        """
        if self.envs is None:
            yield slice(None), slice(None)
            return

        start = 0
        envs_in_group: set[int] = set()
        for column, env_index in enumerate(self.envs.tolist()):
            if env_index in envs_in_group:
                yield slice(start, column), self.envs[start:column]
                start = column
                envs_in_group = set()
            envs_in_group.add(env_index)
        yield slice(start, None), self.envs[start:]


def _identity(values: Array) -> Array:
    return values


@dataclass(frozen=True)
class Context:
    """What an algorithm is told about the run that it is part of."""

    envs: int
    """The number of environments."""
    total_steps: int
    """The environment steps that the whole run will take."""
    step: int
    """The environment steps taken before the current rollout."""
    rng: np.random.Generator
    """The generator to learn with. It is checkpointed, so drawing from it keeps a resume exact."""
    normalize: Callable[[Array], Array] = _identity
    """Normalises input rows as this update should see them. Rollouts come raw, so that they can be replayed later."""
    scale_reward: Callable[[Array], Array] = _identity
    """Normalises rewards, if `env.normalize` asks for that."""
    is_logged: bool = True
    """Whether anyone will see this update's metrics. If not, costly ones can be left out."""
    shard_samples: "ShardSamples | None" = None
    """If each explorer holds a piece (shard) of the replay buffer, their samples, which stand in for the buffer."""
    is_fine_tuning: bool = False
    """Whether the run's first weights are those of a trained policy, from `train.init_from`."""
    holds_actor: bool = False
    """Whether only the critic is to learn from this update, so that it can catch up with a cloned policy."""
    constraints: tuple[str, ...] = ()
    """The names of the metrics whose limits the run is to keep."""
    overshoot: Callable[[Array], Array] | None = None
    """Gives how far each of `[rows, size]` raw actions lies beyond the bounds that it is clipped to."""
    goals: Goals | None = None
    """The environment's goals, if the run replays in hindsight."""

    @property
    def remaining(self) -> float:
        """The share of the run that is left, which falls from 1 to 0."""
        return 1 - self.step / self.total_steps

    def normalized(self, rollout: Rollout) -> Rollout:
        """Return the rollout with `env.normalize` applied to its observations and rewards."""
        observation = self.normalize(rollout.observation)
        reward = self.scale_reward(rollout.reward)
        if observation is rollout.observation and reward is rollout.reward:  # Nothing is normalised.
            return rollout
        return replace(
            rollout,
            observation=observation,
            reward=reward,
            final_observation=self.normalize(rollout.final_observation),
            next_observation=self.normalize(rollout.next_observation),
        )


@dataclass(frozen=True)
class Progress:
    """What one update did. A metric that is not finite ends the run as diverged."""

    gradient_updates: int
    metrics: dict[str, float]
