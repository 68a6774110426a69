"""Small helpers that know nothing about reinforcement learning.

`fields` has the value types of settings, `files` writes files safely, and `extras` checks for optional packages.
`formatting`, `table`, `templating` and `suggestions` make text for people to read. `result` has the base class of
what the public functions return, `notebook` shows one in a notebook, and `timestamps` spells the present time.
`sheets` reads tables as people save them. `deadline` keeps a time limit. `fast_jit` and `jax_trees` are for JAX.
"""
