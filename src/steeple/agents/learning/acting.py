"""The policy's forward pass as compiled code, for acting in a large batch.

An *input row* is one observation as the network reads it, and `blocks` are its weights as a short list of flat arrays.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from steeple.agents.learning.compiled import encode_rows
from steeple.agents.learning.train_state import Blocks, split_into_blocks, weights_by_name
from steeple.common.fast_jit import fast_jit
from steeple.policy.layers import Weights
from steeple.policy.network import Network
from steeple.spaces.layout import Array


class ForwardPass(NamedTuple):
    """What the network makes of a batch of input rows."""

    outputs: Any
    value: Any
    """The critic's estimates, if they were asked for."""
    memory: Any
    """The next memory, if the policy has one."""


def bind_weights(network: Network, weights: Weights) -> Callable[[Array, bool], ForwardPass]:
    """Return the function that runs the network on normalised input rows, with or without its critic."""
    blocks = jax.device_put(split_into_blocks(network, network.flatten(np, weights)))
    return partial(_compiled_forward_pass(network), blocks)


@cache
def _compiled_forward_pass(network: Network) -> Callable[[Blocks, Array, bool], ForwardPass]:
    """Compile for one network, since hashing it at each call would add a tenth to a small batch's time."""
    return fast_jit(partial(_forward_pass, network), static_argnums=2)


def _forward_pass(network: Network, blocks: Blocks, rows: jax.Array, with_value: bool) -> ForwardPass:
    weights = weights_by_name(network, blocks)
    features = network.advance_memory(jnp, weights, encode_rows(network, weights, rows))
    value = network.value(jnp, weights, features) if with_value else None
    return ForwardPass(network.outputs(jnp, weights, features), value, features.memory)
