"""Acting through compiled code, which beats NumPy once a batch has enough arithmetic to pay for the call.

An *input row* is all that the network sees for one decision. JAX is imported only when it is first needed, since the
processes that only step environments import this module too.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from steeple.policy.network import Network
from steeple.policy.policy import Policy
from steeple.spaces.layout import Array

_MIN_HIDDEN_VALUES = 2**15
"""Compiled code wins once a batch's hidden layers hold this many numbers. benchmarks/batched.py measures it."""


def is_worth_compiling(network: Network, num_envs: int) -> bool:
    """Return whether to act for that many environments in compiled code. No clock is asked, so that runs repeat."""
    return num_envs * (sum(network.policy_widths) + 3 * network.inputs.memory_size) >= _MIN_HIDDEN_VALUES


@dataclass(frozen=True, eq=False, repr=False)
class CompiledPolicy(Policy):
    """A policy whose `forward` is compiled. Each new number of rows compiles it again."""

    @classmethod
    def of(cls, policy: Policy) -> Self:
        """Return the same policy in this form."""
        return cls(**{field.name: getattr(policy, field.name) for field in fields(policy) if field.init})

    def forward(self, rows: Array) -> Any:
        """Normalise input rows and return the network's outputs for them. Any memory in them is advanced in place."""
        normalized = rows if self.normalizer is None else self.normalizer(rows)
        outputs, memory = self._compiled_forward(normalized)
        if memory is not None:
            self.network.inputs.memories(rows)[:] = memory
        return np.asarray(outputs)

    @cached_property
    def _compiled_forward(self) -> Any:
        from steeple.agents.learning.acting import bind_weights

        return bind_weights(self.network, self.weights)
