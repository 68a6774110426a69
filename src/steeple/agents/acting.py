"""The default way to act during training: one forward pass, and a sample from the action distribution.

Everything here is NumPy, so that processes that only step environments need no JAX. Observations are input rows, the
flat arrays that the network reads, and a raw action is the network's choice before it is fitted to the action space.
A policy's *memory* is its GRU's hidden state, which is kept in those rows.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from steeple.agents.protocol import Context, Rollout
from steeple.policy.distributions import Distribution, StateDependent
from steeple.policy.policy import Policy
from steeple.spaces.layout import Array


class BehaviourPolicy:
    """The policy that collects one rollout, together with its exploration.

    A step is only a few small NumPy calls, so two things are done for the whole rollout at once: the noise is drawn at
    the first step, and the log-probabilities are computed after the last.
    """

    def __init__(
        self,
        policy: Policy,
        distribution: Distribution,
        context: Context,
        *,
        length: int,
        num_envs: int,
        rng: np.random.Generator,
    ) -> None:
        self.policy = policy
        """The newest policy, which stays the same throughout the rollout."""
        self.distribution = distribution
        """What actions are drawn from. It differs from the policy's own in a warm-up, or with another epsilon."""
        self.context = context
        """Where the run stood when the rollout began."""
        self._noise = _noise_by_step(distribution, policy.weights["log_std"], length, num_envs, rng)
        self._outputs: list[Array] = []
        self._values: list[Array] = []
        # Keeping the values saves the update a second pass through the CNN. That holds only for images alone, since
        # the update may normalise a vector with newer statistics.
        self._keeps_values = policy.network.critic == "state" and not policy.network.inputs.vector_size

    def sample(self, observation: Array) -> Array:
        """Draw a raw action for each environment, and advance any memory in the `[N, inputs]` rows in place."""
        if self._keeps_values:
            outputs, value = self.policy.forward_with_value(observation)
            self._values.append(value)
        else:
            outputs = self.policy.forward(observation)
        self._outputs.append(outputs)
        return self.distribution.choose(outputs, next(self._noise))

    def log_probs(self, raw_actions: Array) -> Array | None:
        """Return the `[T, N]` log-probabilities of the rollout's actions, or None unless `sample` ran once a step."""
        length, num_envs, action_size = raw_actions.shape
        if len(self._outputs) != length:
            return None

        # NumPy sums over a few columns several times as fast if each column is contiguous.
        outputs = np.asfortranarray(np.concatenate(self._outputs, dtype=np.float32))
        log_std = self.policy.weights["log_std"]
        log_prob, _ = self.distribution.assess(np, outputs, log_std, raw_actions.reshape(-1, action_size))
        return np.asarray(log_prob).reshape(length, num_envs)

    def values(self) -> Array | None:
        """Return the critic's estimate for each call of `sample`, if observations are nothing but images."""
        return np.stack(self._values) if self._values else None


def _noise_by_step(
    distribution: Distribution, log_std: Array, length: int, num_envs: int, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield each step's noise without end, drawing enough for `length` steps at a time."""
    # gSDE explores smoothly by keeping the same noise for several steps.
    steps_per_draw = (distribution.hold or length) if isinstance(distribution, StateDependent) else 1
    shape = (math.ceil(length / steps_per_draw), num_envs)
    while True:
        for noise in distribution.noise(rng, shape, log_std):
            for _ in range(steps_per_draw):
                yield noise


def as_if_collected_by(policy: Policy, distribution: Distribution, rollout: Rollout) -> Rollout:
    """Return the same steps with the log-probabilities and the memories that `policy` would have had at them."""
    inputs = policy.network.inputs
    observation = rollout.observation.copy()
    log_prob = np.empty_like(rollout.log_prob)
    episode_continues = ~(rollout.terminated | rollout.truncated)

    for t, raw_action in enumerate(rollout.choice):
        rows = observation[t].copy()
        outputs = policy.forward(rows)
        log_prob[t], _ = distribution.assess(np, outputs, policy.weights["log_std"], raw_action)

        if inputs.memory_size and t + 1 < len(observation):
            memory = inputs.memories(rows) * episode_continues[t, :, None]
            if rollout.valid is not None:
                memory = np.where(rollout.valid[t, :, None], memory, inputs.memories(observation[t]))
            inputs.memories(observation[t + 1])[:] = memory
    return replace(rollout, observation=observation, log_prob=log_prob, value=None)
