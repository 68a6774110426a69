"""Hyperparameter search: choosing what to train next, and checking the best configuration on fresh seeds.

- `tuning`: the whole of `steeple tune`. Start here.
- `loop`: spends the budget, by asking a method for stretches of training and telling it the results.
- `runner`: has those trained, and plans what a time limit must leave for the confirmation.
- `best_so_far`: keeps a usable policy in the folder meanwhile.
- `auto/`: the search of `agent: auto`, which takes the place of `loop` and the methods.
- `front/`: the search with several objectives, which does so too.
- `methods/`: the search methods. `unit_cube`: the search space as they see it.
- `reuse/`: going on from earlier trials after the search has been changed.
- `confirmation/`: training the winner and the user's own values again on unseen seeds, and judging them.
- `multi_search`: several searches of one file, and their comparison.
"""
