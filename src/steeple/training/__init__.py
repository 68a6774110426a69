"""One run (a training from one seed): collecting experience, learning from it, scoring the policy, and checkpointing.

- `run`: what every run has, whichever library learns. `engines` chooses between `loop` (Steeple's own) and `sb3`.
- `loop`: the training loop of Steeple's own algorithms.
- `initialization`: a run's first policy. `demonstrations` makes that a clone of the user's rule or recordings.
- `collection`: rollouts from a batch of environments.
- `distributed`: collecting rollouts and scoring policies in processes of their own.
- `episodes`: whole episodes of a frozen policy, for scores and videos.
- `metrics`: the training log, a run's speed, and an estimate of its cost.
- `wrappers`: works out what the environment's wrappers do, so that the policy file can include them.
- `normalization`, `spreads`: running statistics of observations and rewards, and the divisors that follow from them.
- `policy_selection`, `pruning`: which of its policies a run ends with, and when it stops early.
- `pace`: how fast a run has gone, and when it must pause to keep to a time limit.
- `checkpoint`, `resume`: the checkpoint files, and advancing a run from the latest one.
- `callback`, `run_warnings`, `seeds`: the user's callback, a run's warnings, and its seeds.
- `jax_setup`, `compile_cache`: all that touches JAX outside the algorithms.
"""
