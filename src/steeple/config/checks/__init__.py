"""Which settings of an experiment may go together, and whether they fit the user's code. It all runs before training.

- `pipeline`: runs every check on one experiment, in order.
- `inspector`, `references`, `env_traits`: import and try the user's code, in child processes.
- `reference_policies`: the rules and older policies that the trained policy will be compared with.
- `compatibility`, `sb3_compatibility`, `release`: settings that are each legal, but not together.
- `goals`: the metrics, the requirements and the objectives.
- `unused_settings`, `advisories`: settings that have no effect, or probably not the one that the user wants.
- `variants`: the same checks for each variant of an ablation.
"""
