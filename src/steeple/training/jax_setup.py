"""All that a run does with JAX outside the algorithms: configuring it, and timing its compiler.

Each function imports JAX itself, so that processes that only schedule runs or step environments can import this module
without it.
"""

import os
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from steeple.errors import InputError
from steeple.policy.custom_features import CustomFeatures
from steeple.processes.resources import thread_limit_variables
from steeple.training import compile_cache

_DETERMINISM_FLAG = "--xla_gpu_deterministic_ops"
_MAX_COMPILE_CACHE_BYTES = 2**28


def learner_env_vars(threads: int, device: str = "auto") -> dict[str, str]:
    """Return the environment variables for a learner's process. JAX reads them once, when it is imported."""
    defaults = {
        compile_cache.CACHE_DIR_VARIABLE: str(user_cache_path("steeple") / "compiled"),
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(_MAX_COMPILE_CACHE_BYTES),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        # Otherwise the first worker takes three quarters of a GPU's memory.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # A GPU would multiply in TF32, with 10 bits of mantissa, and so disagree with the NumPy policy that acted.
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    }
    variables = {name: os.environ.get(name, default) for name, default in defaults.items()}

    # The user's own values do not override these.
    variables |= thread_limit_variables(threads)
    variables["PYTHONHASHSEED"] = "0"
    variables["JAX_ENABLE_X64"] = "0"
    variables["XLA_FLAGS"] = _add_determinism_flag(os.environ.get("XLA_FLAGS", ""))
    if device == "cpu":
        variables["JAX_PLATFORMS"] = "cpu"
    return variables


def _add_determinism_flag(flags: str) -> str:
    """Return the user's XLA_FLAGS with deterministic operations switched on, unless they set that flag themselves."""
    if flags.strip() and not flags.lstrip().startswith("-"):  # XLA takes this for the name of a file of flags.
        with suppress(OSError):
            flags = Path(flags).read_text()
    if _DETERMINISM_FLAG in flags:
        return flags
    return f"{flags.strip()} {_DETERMINISM_FLAG}=true".strip()


def start_jax() -> str:
    """Import and configure JAX, and return the name of the device that it computes on. Repeating this is harmless."""
    import jax

    # Every result is needed at once, so a dispatch thread only adds delay. No environment variable sets this.
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # type: ignore[no-untyped-call]
    compile_cache.add_missing_access_times()
    return str(jax.devices()[0].device_kind)


def require_device(device: str) -> None:
    """Raise `InputError` if the setting `runtime.device` asks for a GPU and JAX has none."""
    import jax

    if device == "gpu" and jax.default_backend() != "gpu":
        raise InputError(
            "runtime.device is gpu, but JAX finds none.",
            kind="no_gpu",
            advice='Install a build of JAX for it, as in pip install "jax[cuda13]", or set runtime.device: auto.',
        )


def require_traceable(features: CustomFeatures, input_size: int) -> None:
    """Raise `InputError` if JAX cannot compile the user's own feature extractor, from `policy.features`."""
    import jax

    weights = {name: np.zeros(shape, np.float32) for name, shape in features.shapes}
    inputs = np.zeros((3, input_size), np.float32)
    try:
        jax.eval_shape(partial(features, jax.numpy), weights, inputs)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        first_line = str(error).splitlines()[0].rstrip(".")
        raise InputError(
            f"{features.reference}.apply cannot be compiled: {first_line}.",
            kind="features_not_traceable",
            advice="Call xp wherever NumPy would stand, and use xp.where to choose by a value.",
        ) from None


def take_compile_seconds() -> float:
    """Return the time that JAX has spent on tracing, compiling and loading compiled code since the last call."""
    spans = _compile_spans()
    seconds = sum(end - start for start, end in spans)
    spans.clear()
    return seconds


@cache
def _compile_spans() -> list[tuple[float, float]]:
    """Return the one list to which the start and end of each compilation are appended from the first call on."""
    import jax.monitoring

    spans: list[tuple[float, float]] = []

    def record_span(event: str, start_time: float, end_time: float, **_: object) -> None:
        if not event.startswith("/jax/core/compile/"):
            return
        while spans and spans[-1][0] >= start_time:  # Those lie within this one.
            spans.pop()
        spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(record_span)
    return spans
