"""Acting through compiled code, which beats NumPy once a batch has enough arithmetic to pay for the call.

An *input row* is all that the network sees for one decision. JAX is imported only when it is first needed, since the
processes that only step environments import this module too.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from steeple.policy.network import Network
from steeple.policy.policy import Policy
from steeple.spaces.layout import Array

if TYPE_CHECKING:
    from steeple.agents.learning.acting import ForwardPass

_MIN_IMAGES = 32
_MIN_PIXEL_VALUES = 2**16
_MIN_HIDDEN_VALUES = 2**14
"""Compiled code wins once a batch has so many images, or so many numbers in its images or in its hidden layers."""


def is_worth_compiling(network: Network, num_envs: int) -> bool:
    """Return whether to act for that many environments in compiled code. No clock is asked, so that runs repeat."""
    inputs = network.inputs
    pixel_values = num_envs * inputs.num_frames * sum(image.size for image in inputs.images)
    hidden_values = num_envs * (sum(network.policy_widths) + 3 * inputs.memory_size)
    has_many_images = bool(inputs.images) and num_envs >= _MIN_IMAGES
    return has_many_images or pixel_values >= _MIN_PIXEL_VALUES or hidden_values >= _MIN_HIDDEN_VALUES


@dataclass(frozen=True, eq=False, repr=False)
class CompiledPolicy(Policy):
    """A policy whose `forward` is compiled. Each new number of rows compiles it again."""

    @classmethod
    def of(cls, policy: Policy) -> Self:
        """Return the same policy in this form."""
        return cls(**{field.name: getattr(policy, field.name) for field in fields(policy) if field.init})

    def forward(self, rows: Array) -> Any:
        """Normalise input rows and return the network's outputs for them. Any memory in them is advanced in place."""
        return np.asarray(self._run(rows, with_value=False).outputs)

    def forward_with_value(self, rows: Array) -> tuple[Array, Array]:
        """Do as `forward` does, and also return the critic's estimates."""
        result = self._run(rows, with_value=True)
        return np.asarray(result.outputs), np.asarray(result.value)

    def _run(self, rows: Array, *, with_value: bool) -> "ForwardPass":
        normalized = rows if self.normalizer is None else self.normalizer(rows)
        result = self._forward_pass(normalized, with_value)
        if result.memory is not None:
            self.network.inputs.memories(rows)[:] = result.memory
        return result

    @cached_property
    def _forward_pass(self) -> Callable[[Array, bool], "ForwardPass"]:
        from steeple.agents.learning.acting import bind_weights

        return bind_weights(self.network, self.weights)
