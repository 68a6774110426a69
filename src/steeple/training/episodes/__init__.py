"""Runs whole episodes of a frozen policy, for scores and videos.

- `results`: the records of a scored episode and of a set of them.
- `runner`: the loop that runs one episode for each of a list of seeds.
- `players`: what chooses the actions in that loop.
- `choosers`: other ways to act than a run's own policy: chance, a constant, a rule or an older policy.
- `chooser_players`: connects those to an environment, through its wrappers if need be. `action_domain` draws actions.
- `scorers`: scores a run's policies on environments that are kept for that.
- `video`: records episodes as MP4 or GIF.
"""
