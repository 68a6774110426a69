"""Starting a run from what the user has: `train.demonstrations`.

- `steps` has `Demonstrations`, the one form that every source is read into, and checks it against the spaces.
- `playing` records a rule or a policy, `tables` reads a table, and `minari_dataset` a Minari dataset.
- `starting` chooses among those, and makes the run's first policy a clone of the result.
"""
