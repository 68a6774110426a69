"""The processor time of a gradient step of CrossQ and of SAC, on one core and for several sizes of the critics.

Needs Linux. docs/algorithms/crossq.md has the figures.
"""

import os
import statistics
import time

import gymnasium as gym
import numpy as np
from tables import row, table

from steeple.agents import ALGORITHMS, Context, Rollout
from steeple.policy.inputs import InputLayout
from steeple.policy.network import Network
from steeple.processes.jax_variables import learner_env_vars
from steeple.spaces.conversion import action_leaf
from steeple.training.jax_setup import start_jax

NUM_INPUTS = 11
NUM_ACTIONS = 3
ACTOR_WIDTHS = (64, 64)
CRITIC_WIDTHS = (64, 128, 256)
BATCH_SIZES = (128, 256)
STEPS_PER_UPDATE = 12
STORED_STEPS = 2000
REPEATS = 11


def random_rollout(rng, length):
    """Return the steps of one environment whose episode never ends."""
    never = np.zeros((length, 1), bool)
    return Rollout(
        observation=rng.standard_normal((length, 1, NUM_INPUTS), np.float32),
        choice=np.tanh(rng.standard_normal((length, 1, NUM_ACTIONS), np.float32)),
        log_prob=np.zeros((length, 1)),
        reward=rng.standard_normal((length, 1)),
        terminated=never,
        truncated=never,
        final_observation=np.zeros((0, NUM_INPUTS), np.float32),
        next_observation=np.zeros((1, NUM_INPUTS), np.float32),
    )


def timed_updates(name, critic_width, batch_size):
    """Yield, for one update after another, its milliseconds for each gradient step. The first also compiles."""
    agent = ALGORITHMS[name](batch_size=batch_size, train_freq=STEPS_PER_UPDATE, gradient_steps=-1, learning_starts=0)
    heads = agent.heads(action_leaf(gym.spaces.Box(-1, 1, (NUM_ACTIONS,))))
    network = Network(InputLayout(NUM_INPUTS), ACTOR_WIDTHS, (critic_width, critic_width), "relu", *heads)
    rng = np.random.default_rng(0)
    context = Context(envs=1, total_steps=100_000, step=0, rng=rng)
    state = agent.init(network, network.initial_weights(rng, orthogonal=False, log_std=0), context)
    state.replay.add(random_rollout(rng, STORED_STEPS))
    while True:
        rollout = random_rollout(rng, STEPS_PER_UPDATE)
        started = time.process_time()
        state, _ = agent.update(network, state, rollout, context)
        assert np.isfinite(state.weights).all()
        yield 1000 * (time.process_time() - started) / STEPS_PER_UPDATE


def main():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ.update(learner_env_vars(threads=1, device="cpu"))
    start_jax()

    table("Processor time of a gradient step", "Critics' width", "Batch", "CrossQ, ms", "SAC, ms")
    for width in CRITIC_WIDTHS:
        for batch_size in BATCH_SIZES:
            timers = [timed_updates(name, width, batch_size) for name in ("crossq", "sac")]
            turns = [[next(timer) for timer in timers] for _ in range(1 + REPEATS)]
            row(
                str(width),
                str(batch_size),
                *(f"{statistics.median(times):.2f}" for times in zip(*turns[1:], strict=True)),
            )


if __name__ == "__main__":
    main()
