"""Looking at an environment by experiment, so that `agent: auto` can choose how to learn it. It needs only NumPy.

- `profile`: `EnvProfile`, the answers.
- `probe`: `profile_env`, which finds them.
- `play`: the recording of random play that most answers rest on.
- `timing`: what a step costs, and how much of that is waiting. `batch_cost` times a batched simulator.
- `sparsity`: whether random play gets any feedback on its progress.
- `memory`: signs of hidden state. It predicts from the summaries in `history`, with the models in `regression`.
- `action_range`: the useful part of a `Box` whose bounds only mean "no limit". `pushes` plays its experiments.
"""
