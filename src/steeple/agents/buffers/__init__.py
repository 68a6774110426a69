"""Experience replay, in NumPy alone.

`replay` is the buffer, `sum_tree` draws from it by priority, and `shards` spreads it over the actor processes.
`hindsight` replays its steps with the goals that they achieved.
"""
