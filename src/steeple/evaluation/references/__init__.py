"""Answering "is the policy any good?" by comparing it with *references*, which are other ways to act.

Those are `random` actions, the best `constant` action, and the user's own rules and older policies.

- `comparison`: the entry points, which try the user's references before training and compare with all after it.
- `dispatch`: has references played in child processes, within a time limit.
- `playing`: what such a child does, which is to play one reference's episodes.
- `older_policies`: loads a policy file as a reference. `steeple.training.episodes` has the other choosers.
- `constant_search`: finding the best constant action.
- `memo`: keeps the episodes of `random` and `constant` in the folder of results, for the next command.
- `pairing`: the paired difference from the policy, and what it shows.
- `verdict` and `causes`: that in words, and the likely reasons why a policy is no better than a reference.
"""
