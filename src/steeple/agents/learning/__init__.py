"""The JAX code that the algorithms' learners share.

- `compiled` runs the networks in the forms that compile to the fastest code, and `acting` does so for a large batch of
  environments. `products`, `convolutions` and `winograd` have those forms of single layers.
- `train_state` holds weights with their optimiser's state, and takes gradient steps.
- `packing` puts minibatches into the few large arrays that compiled code is called with.
- `on_policy` and `minibatches` serve PPO, A2C and IMPALA: value estimates and diagnostics, and shuffled minibatches.
- `cloning` fits a policy for those to recorded actions.
- `off_policy` is the replay loop of DQN, SAC, CrossQ and TD3. `twin_critics` is the critics' step of SAC and TD3, and
  `entropy` has the random actions and the temperature of SAC and CrossQ.
"""
