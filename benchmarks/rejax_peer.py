"""One training with Rejax's PPO, which compiles the environment, acting and learning into one loop.

Usage: as peer.py, in the virtual environment of benchmarks/rejax.txt. It does no scoring.
"""

import json
import sys
import time

import jax
import jax.numpy as jnp
from cases import CASES
from gymnax.environments.classic_control.cartpole import CartPole
from rejax import PPO

NUM_MARKS = 8


class CartPoleWithOneFlag(CartPole):
    """gymnax's CartPole with the `step` that Rejax expects."""

    def step(self, key, state, action, params=None):
        observation, state, reward, terminated, truncated, info = super().step(key, state, action, params)
        return observation, state, reward, terminated | truncated, info


def main(_library, name, steps, seed, _episodes):
    case = CASES[name]
    agent = case.agent
    rollout_steps = case.envs * agent["n_steps"]
    steps_per_mark = int(steps) // NUM_MARKS
    assert steps_per_mark % rollout_steps == 0
    ppo = PPO.create(
        env=CartPoleWithOneFlag(),
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": case.widths},
        num_envs=case.envs,
        num_steps=agent["n_steps"],
        num_minibatches=rollout_steps // agent["batch_size"],
        num_epochs=agent["n_epochs"],
        ent_coef=agent["ent_coef"],
        max_grad_norm=0.5,
        total_timesteps=steps_per_mark,
        eval_freq=steps_per_mark,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: ())

    @jax.jit
    def initial_state(key):
        """Its types are made those that training returns, so that the loop is compiled only once."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), ppo.init_state(key))

    train = jax.jit(lambda state: ppo.train(train_state=state)[0])
    state = initial_state(jax.random.PRNGKey(int(seed)))
    marks = []
    for mark in range(1, NUM_MARKS + 1):
        state = jax.block_until_ready(train(state))
        marks.append((mark * steps_per_mark, time.perf_counter()))
    print(json.dumps({"marks": marks, "score": None}))


if __name__ == "__main__":
    main(*sys.argv[1:])
