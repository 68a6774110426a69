"""Starting, monitoring and ending child processes, on this machine or on a Ray cluster. Knows nothing of agents.

- `child`: `ChildProcess`, a Python process that calls functions for its parent. `child_main` is what it runs.
- `forkserver`, `forkserver_main`: starting children quickly, by forking a process that has done the slow imports.
- `heartbeat`: killing a child that has stopped reporting.
- `output`: showing what a child prints.
- `cluster`, `remote_child`, `address`: the same on other machines, through Ray.
- `jax_variables`: how JAX is set up in a child.
- `resources`: cores, memory and CPU time.
"""
