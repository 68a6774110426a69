"""The environment that a learner's process needs. JAX reads these variables once, on import."""

import os
import warnings

from platformdirs import user_cache_path

from steeple.processes.resources import thread_limits


def learner_variables(threads: int) -> dict[str, str]:
    """Fixed thread counts and hashing, for repeatable runs; and a bounded disk cache of compiled code."""
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(user_cache_path("steeple") / "compiled"),
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(2**28),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    fixed = thread_limits(threads) | {"PYTHONHASHSEED": "0", "JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "0"}
    return {name: os.environ.get(name, value) for name, value in cache.items()} | fixed


def quiet_numerics() -> None:
    """Silence what we handle ourselves: overflows are reported as faults, and a cache is only a cache."""
    warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"steeple\.")
    warnings.filterwarnings("ignore", message="Error (reading|writing) persistent compilation cache")
