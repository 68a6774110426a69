"""`steeple tune` with two or three objectives, whose result is a Pareto front.

- `proposals` chooses each trial's weights and searched values, where the front so far has its widest gaps.
- `search` trains those trials, and `conclusion` confirms the points and writes their files.
"""
