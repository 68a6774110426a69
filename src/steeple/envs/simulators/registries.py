"""Finding the ids of the libraries that have registries of their own: `envpool:ID` and `gymnax:ID`."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from steeple.common.extras import require_extra
from steeple.common.suggestions import suggest_name
from steeple.envs.user_code.importing import explaining_import_errors
from steeple.errors import InputError

LIBRARIES = ("envpool", "gymnax")
GYMNAX_PREFIX = "gymnax:"
GYMNAX_IMPORTS = ("steeple.envs.build", "flax", "matplotlib.pyplot", "scipy.stats")
"""What a forkserver imports for every process that opens one of gymnax's environments, whether to check it or to train.

These take two seconds, which are then paid once. The rest of gymnax starts threads, and so cannot come before a fork.
"""

_SETTINGS_OF_THE_POOL = (
    "base_path",
    "batch_size",
    "env_seed",
    "gym_reset_return_info",
    "max_episode_steps",
    "max_num_players",
    "num_threads",
    "reward_threshold",
    "seed",
    "thread_affinity_offset",
)
"""The entries of EnvPool's configuration that are no arguments of the task, and so are not listed for the user."""


class EnvPoolTask:
    """Makes pools of one of EnvPool's tasks. Its signature lists the task's own arguments."""

    def __init__(self, task_id: str, defaults: dict[str, Any]) -> None:
        self._task_id = task_id
        self.is_atari = "reward_clip" in defaults
        parameters = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in defaults.items()
            if name not in _SETTINGS_OF_THE_POOL
        ]
        self.__signature__ = inspect.Signature([*parameters, inspect.Parameter("args", inspect.Parameter.VAR_KEYWORD)])

    def __call__(self, **args: Any) -> Any:
        import envpool

        return envpool.make(self._task_id, env_type="gymnasium", **args)


def locate_in_library(library: str, env_id: str) -> Callable[..., Any]:
    """Return what makes the simulator that one of the `LIBRARIES` has registered under an id."""
    require_extra(f"{library}:{env_id}", library)
    with explaining_import_errors(library):
        if library == "envpool":
            import envpool

            _require_registered(library, env_id, envpool.list_all_envs())
            return EnvPoolTask(env_id, envpool.make_spec(env_id).config._asdict())

        import gymnax

        _require_registered(library, env_id, gymnax.registered_envs)
        env, _params = gymnax.make(env_id)
        return type(env)


def _require_registered(library: str, env_id: str, known_ids: Iterable[str]) -> None:
    if env_id not in known_ids:
        cause = f"{library} has no environment {env_id!r}."
        raise InputError(cause, kind="unknown_env", advice=suggest_name(env_id, sorted(known_ids)))
