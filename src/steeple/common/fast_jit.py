"""`jax.jit` with the compiler's options that are fastest on a CPU."""

from functools import partial

import jax

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Operations then run one after another, and reuse memory that is still in the cache.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}

fast_jit = partial(jax.jit, compiler_options=_CPU_OPTIONS)
