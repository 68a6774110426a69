"""Batched simulators, which step many copies of an environment in one call.

- `simulator`: `Simulator`, the one form to which each library's interface is adapted.
- `gymnasium_vector`, `sb3_vec_env`, `env_pool`, `jax_env`: the adapters. `packed_tree` holds a JAX simulator's state.
- `recognition`: telling from a class, a function or a registered id that it makes a batched simulator.
- `registries`: finding the ids of EnvPool and gymnax.
- `opening`: calling the class or function with the right arguments, and choosing the adapter.
- `rows`: taking one copy's part out of batched observations and `info`.
- `simulator_batch`: a simulator as an `EnvBatch`, for training and scoring.
- `one_copy`: a simulator of one copy as an ordinary Gymnasium environment, for everything else.
"""
