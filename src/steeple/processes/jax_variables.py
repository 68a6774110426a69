"""The environment variables that set up JAX in every child, since the user's simulator may be written in it."""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from steeple.processes.resources import allocator_variables, thread_limit_variables

CACHE_DIR_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
_DETERMINISM_FLAG = "--xla_gpu_deterministic_ops"
_MAX_COMPILE_CACHE_BYTES = 2**28


def jax_variables(device: str = "auto") -> dict[str, str]:
    """Return the variables, with the user's own values wherever those do no harm. `device` is `runtime.device`."""
    defaults = {
        CACHE_DIR_VARIABLE: str(user_cache_path("steeple") / "compiled"),
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(_MAX_COMPILE_CACHE_BYTES),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        # Otherwise the first process takes three quarters of a GPU's memory.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # A GPU would multiply in TF32, with 10 bits of mantissa, and so disagree with the NumPy policy that acted.
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    }
    variables = {name: os.environ.get(name, default) for name, default in defaults.items()}
    variables["JAX_ENABLE_X64"] = "0"
    variables["XLA_FLAGS"] = _add_determinism_flag(os.environ.get("XLA_FLAGS", ""))
    if device == "cpu":
        variables["JAX_PLATFORMS"] = "cpu"
    return variables


def learner_env_vars(threads: int, device: str = "auto") -> dict[str, str]:
    """Return the environment variables for a learner's process. JAX reads them once, when it is imported."""
    variables = jax_variables(device) | allocator_variables()

    # The user's own values do not override these.
    variables |= thread_limit_variables(threads)
    variables["PYTHONHASHSEED"] = "0"
    return variables


def _add_determinism_flag(flags: str) -> str:
    """Return the user's XLA_FLAGS with deterministic operations switched on, unless they set that flag themselves."""
    if flags.strip() and not flags.lstrip().startswith("-"):  # XLA takes this for the name of a file of flags.
        with suppress(OSError):
            flags = Path(flags).read_text()
    if _DETERMINISM_FLAG in flags:
        return flags
    return f"{flags.strip()} {_DETERMINISM_FLAG}=true".strip()
