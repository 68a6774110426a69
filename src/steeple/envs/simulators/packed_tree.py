"""`PackedTree`: a tree of JAX arrays in fewer arrays, since each one adds microseconds to a call of compiled code."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

_WORD_TYPES = (jnp.float32, jnp.int32, jnp.uint32)
_MAX_PACKED_SIZE = 64
"""A larger array costs more to copy than to pass."""


class _Form(NamedTuple):
    """The shape and the type of a leaf. Every call compares these, which is quicker for a tuple than for JAX's own."""

    shape: tuple[int, ...]
    dtype: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PackedTree:
    """A tree whose small arrays of 32-bit numbers lie side by side, bit for bit."""

    words: jax.Array
    other_leaves: list[jax.Array]
    structure: Any = field(metadata={"static": True})
    forms: tuple[_Form, ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, tree: Any) -> Self:
        """Pack a tree. Its Python numbers get a fixed type, so that a call on the result does not compile again."""
        leaves, structure = jax.tree.flatten(tree)
        arrays = [jnp.asarray(leaf) for leaf in leaves]
        words = [array.ravel().view(jnp.uint32) for array in arrays if _is_packed(array)]
        other_leaves = [array.astype(array.dtype) for array in arrays if not _is_packed(array)]
        forms = tuple(_Form(array.shape, array.dtype) for array in arrays)
        return cls(jnp.concatenate([np.zeros(0, np.uint32), *words]), other_leaves, structure, forms)

    def unpack(self) -> Any:
        """Return the tree."""
        sizes = [math.prod(form.shape) for form in self.forms if _is_packed(form)]
        words = iter(jnp.split(self.words, np.cumsum(sizes)))
        other_leaves = iter(self.other_leaves)
        leaves = [
            next(words).view(form.dtype).reshape(form.shape) if _is_packed(form) else next(other_leaves)
            for form in self.forms
        ]
        return jax.tree.unflatten(self.structure, leaves)


def _is_packed(array: jax.Array | _Form) -> bool:
    return array.dtype in _WORD_TYPES and math.prod(array.shape) <= _MAX_PACKED_SIZE
