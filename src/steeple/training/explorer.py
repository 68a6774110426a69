"""Collecting experience. This loop is where most of a run's time goes."""

import numpy as np

from steeple.agents.protocol import Rollout
from steeple.envs.batch import EnvBatch
from steeple.policy.inputs import first_frames, push_frame
from steeple.policy.policy import Policy
from steeple.training.seeds import EpisodeSeeds, Stream, Use, generator


class Explorer:
    """Steps a batch of environments with whatever policy it is handed. Episodes run on across rollouts."""

    def __init__(self, envs: EnvBatch, frames: int, seed: int) -> None:
        self.envs, self._frames = envs, frames
        self._rng, self._seeds = generator(seed, Use.EXPLORATION), EpisodeSeeds(seed, Stream.TRAINING)
        self.episodes = 0
        """Episodes begun."""
        self._returns = np.zeros(len(envs.envs))
        for i in range(len(envs.envs)):
            self._reset(i)
        self._stack = first_frames(envs.features(), frames)

    def collect(self, policy: Policy, length: int) -> tuple[Rollout, list[float]]:
        """`length` steps of every environment, and the returns of the episodes that ended in them.

        Observations and rewards are not normalised.
        """
        envs, stack, returns = self.envs, self._stack, self._returns
        copies, distribution = range(len(stack)), policy.network.distribution
        shape = (length, len(stack))
        observation = np.empty((*shape, stack.shape[1]), np.float32)
        reward, terminated, truncated = np.empty(shape), np.zeros(shape, bool), np.zeros(shape, bool)
        noise = policy.noise(self._rng, *shape)
        outputs, choices = np.empty_like(noise), np.empty((*shape, distribution.size), np.float32)
        finals, finished = [], []

        for t in range(length):
            observation[t] = stack
            outputs[t] = output = policy.outputs(stack)
            choices[t] = choice = distribution.greedy(output + noise[t])
            reward[t], ended = envs.step(policy.actions.decode(choice), copies)
            returns += reward[t]
            stack = push_frame(stack, envs.features())
            if ended:
                for i, terminal in ended:
                    if terminal:
                        terminated[t, i] = True
                    else:
                        truncated[t, i] = True
                        finals.append(stack[i].copy())
                    finished.append(float(returns[i]))
                    returns[i] = 0
                    self._reset(i)
                fresh = first_frames(envs.features(), self._frames)
                for i, _ in ended:
                    stack[i] = fresh[i]

        self._stack = stack
        size = reward.size
        log_prob, _ = distribution.assess(
            np, outputs.reshape(size, -1), policy.weights["log_std"], choices.reshape(size, -1)
        )
        final = np.array(finals, np.float32).reshape(len(finals), stack.shape[1])
        rollout = Rollout(
            observation, choices, log_prob.reshape(shape), reward, terminated, truncated, final, stack.copy()
        )
        return rollout, finished

    def _reset(self, i: int) -> None:
        self.envs.reset(i, self._seeds[self.episodes])
        self.episodes += 1
