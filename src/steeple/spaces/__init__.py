"""Gymnasium spaces as plain data, and their values as arrays. Nothing here knows about agents.

- `layout`, `composite` and `env_spaces`: the description of a space that a policy file stores.
- `conversion`: from Gymnasium's spaces to that description. It is the only module here that imports Gymnasium.
- `observations`: checking observations, and encoding them as rows of numbers for a network.
- `images`: which parts of an observation are images.
- `actions`: turning a network's output into a member of the action space, and back.
- `action_range`: the part of a wide or unbounded `Box` that a network's output is spread over.
- `masks`: checking action masks.
- `extremes`: observations and masks at the edges of a space, for stress tests.
"""
