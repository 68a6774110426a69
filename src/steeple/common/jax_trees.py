"""Turning a JAX tree into the plain arrays that a checkpoint can hold, and back.

Each function imports JAX itself, so that processes which have no need of it can import this module.
"""

from typing import Any


def to_plain_leaves(tree: Any) -> list[Any]:
    """Return the leaves of a tree. JAX's random keys become plain arrays."""
    import jax

    return [jax.random.key_data(leaf) if _is_random_key(leaf) else leaf for leaf in jax.tree.leaves(tree)]


def from_plain_leaves(template: Any, leaves: list[Any]) -> Any:
    """Return a tree with the structure of `template` and the `leaves` from `to_plain_leaves`."""
    import jax

    template_leaves, structure = jax.tree.flatten(template)
    restored = []
    for template_leaf, leaf in zip(template_leaves, leaves, strict=True):
        if _is_random_key(template_leaf):
            leaf = jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(template_leaf))
        restored.append(leaf)
    return jax.tree.unflatten(structure, restored)


def _is_random_key(leaf: Any) -> bool:
    import jax

    return isinstance(leaf, jax.Array) and jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)
