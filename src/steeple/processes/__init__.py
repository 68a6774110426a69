"""Starting, watching and ending child processes. Knows nothing of agents."""
