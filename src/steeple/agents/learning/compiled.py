"""Running a `Network` under JAX, in the forms that XLA compiles to the fastest code.

The functions take *input rows*: `[rows, inputs]` arrays with everything that a decision depends on. `xp` is the array
module that a network's layers compute with, and the *memory* is the hidden state of its GRU.
"""

from typing import Any

import jax
import jax.numpy as jnp

from steeple.agents.learning.convolutions import fastest_convolve
from steeple.agents.learning.products import fast_jnp
from steeple.policy.layers import Weights, gru
from steeple.policy.network import Features, Network


def encode_rows(network: Network, weights: Weights, rows: Any) -> Features:
    """Run the layers before the memory, such as a CNN, with the convolutions that are fastest on this device."""
    xp = jnp if network.custom else fast_jnp  # The user's layers may multiply other arrays than matrices.
    return network.encode(xp, weights, network.inputs.split(rows), fastest_convolve)


def encode_sequences(network: Network, weights: Weights, rows: Any, is_restart: Any, length: int) -> Features:
    """Return the features of rows that form sequences of `length` steps each, with the memory unrolled along them.

    The first row of a sequence, and any row where `is_restart` is 1, starts from the memory that is stored in it.
    """
    features = encode_rows(network, weights, rows)
    if not network.inputs.memory_size:
        return features

    def time_major(values: Any) -> Any:
        return values.reshape(-1, length, values.shape[1]).swapaxes(0, 1)

    def advance(memory: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        values, stored_memory, restarts = step
        memory = gru(jnp, weights, values, jnp.where(restarts > 0, stored_memory, memory))
        return memory, memory

    stored_memories = time_major(features.memory)
    steps = (time_major(features.values), stored_memories, time_major(is_restart[:, None]))
    _, memories = jax.lax.scan(advance, stored_memories[0], steps)
    return features.with_memory(jnp, memories.swapaxes(0, 1).reshape(len(rows), -1))
