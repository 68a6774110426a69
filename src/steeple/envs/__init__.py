"""The user's environment: finding its code, building it, checking it and stepping it.

- `config`: `EnvConfig`, the plain data from which any process can build the environment.
- `build`: building one environment, with its wrappers, from an `EnvConfig`.
- `batch`: `EnvBatch`, the interface through which training and scoring step several copies at once.
- `env_list`: its implementation for ordinary Gymnasium environments. `step_checks` checks what those return, and
  `snapshot` saves and restores them.
- `simulators`: the same for batched simulators, such as vector environments, EnvPool and gymnax.
- `single_env`: the same checks around a single copy, for the experiments in `traits` and `diagnostics`.
- `user_code`: importing the user's classes and functions, reading their signatures, and tracking their files.
- `wrappers`: the wrappers that Steeple itself adds, such as Atari preprocessing and sensor noise.
- `traits`: detecting what the spaces do not show, such as state that two copies share.
- `diagnostics`: playing at random to check an environment, or to compare two versions of it.
- `profile`: finding out what kind of task it is, for `agent: auto`.
- `isolation`: running an environment in a process of its own.
- `action_masks`, `metrics`: reading legal actions and an episode's metrics from what an environment returns.
- `goals`, `vector_reward`: the conventions of goal-conditioned environments, and of those with several rewards.
- `faults`: the errors for what an environment does wrong.
- `seeding`: the global random generators, which many environments draw from.
"""
