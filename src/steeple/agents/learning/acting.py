"""The policy's forward pass as compiled code, for acting in a large batch.

An *input row* is one observation as the network reads it, and `blocks` are its weights as a short list of flat arrays.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from steeple.agents.learning.compiled import encode_rows, fast_jit
from steeple.agents.learning.train_state import Blocks, split_into_blocks, weights_by_name
from steeple.policy.layers import Weights
from steeple.policy.network import Network
from steeple.spaces.layout import Array


def bind_weights(network: Network, weights: Weights) -> Callable[[Array], tuple[Any, Any]]:
    """Return the function from normalised input rows to the policy's outputs and its next memory, if it has one."""
    blocks = jax.device_put(split_into_blocks(network, network.flatten(np, weights)))
    return partial(_outputs_and_memory, network, blocks)


@partial(fast_jit, static_argnums=0)
def _outputs_and_memory(network: Network, blocks: Blocks, rows: jax.Array) -> tuple[Any, Any]:
    weights = weights_by_name(network, blocks)
    features = network.advance_memory(jnp, weights, encode_rows(network, weights, rows))
    return network.outputs(jnp, weights, features), features.memory
