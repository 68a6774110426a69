"""All that a run does with JAX outside the algorithms: configuring it, and timing its compiler.

Each function imports JAX itself, so that processes that only schedule runs or step environments can import this module
without it.
"""

from functools import cache, partial

import numpy as np

from steeple.errors import InputError
from steeple.policy.custom_features import CustomFeatures
from steeple.training import compile_cache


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
