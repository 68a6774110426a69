"""Collects rollouts from a batch of environments.

- `environments`: builds the batch that a run trains on, or one process's share of it.
- `collector`: the loop that steps the batch and fills a rollout.
- `compiled_policy`: acting through compiled code, for a large batch.
- `invalid_rows`: what happens to the rows in which an environment ignored its action.
- `steering`: turns the steps' metrics into weighted rewards, and into the costs of constraints.
- `sources`: the interface from which the training loop gets its rollouts, and its implementation for one process.
"""
