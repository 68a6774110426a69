"""How a learner's JAX is set up, and its cache of compiled code."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest

from steeple.common.jax_trees import from_plain_leaves, to_plain_leaves
from steeple.processes.child import ChildProcess
from steeple.processes.jax_variables import learner_env_vars
from steeple.training.checkpoint import tree_from_bytes, tree_to_bytes

from helpers import write

STEEPLES_FLAG = "--xla_gpu_deterministic_ops=true"
USERS_FLAG = "--xla_force_host_platform_device_count=2"
COMPILING_MODULE = """
import jax, numpy as np
from steeple.training.jax_setup import start_jax
from steeple.training.run_warnings import collect_warnings

def compile_for_sizes(*sizes):
    '''Return how many were found in the cache, and the warnings that a run would show.'''
    jax.clear_caches()
    events = []
    warnings = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    with collect_warnings(warnings):
        start_jax()
        for size in sizes:
            jax.jit(jax.numpy.sin)(np.ones(size))
    return events.count("/jax/compilation_cache/cache_hits"), warnings
"""


@pytest.mark.parametrize(
    ("users_flags", "expected"),
    [
        ("", STEEPLES_FLAG),
        (USERS_FLAG, f"{USERS_FLAG} {STEEPLES_FLAG}"),
        ("flags.txt", f"{USERS_FLAG} {STEEPLES_FLAG}"),
        ("--xla_gpu_deterministic_ops=false", "--xla_gpu_deterministic_ops=false"),
    ],
)
def test_the_users_xla_flags_are_joined_with_steeples(users_flags, expected, monkeypatch):
    write("flags.txt", USERS_FLAG + "\n")
    monkeypatch.setenv("XLA_FLAGS", users_flags)
    assert learner_env_vars(1)["XLA_FLAGS"] == expected


@pytest.mark.slow
def test_a_learner_obeys_those_flags_and_multiplies_in_full_precision(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", USERS_FLAG)
    monkeypatch.delenv("JAX_DEFAULT_MATMUL_PRECISION")
    compiled_product = "__import__('jax').jit(lambda x: x @ x).lower(__import__('numpy').eye(2)).as_text()"

    with ChildProcess(learner_env_vars(1, "cpu")) as child:
        assert child.call(eval, "len(__import__('jax').devices())", {}, timeout=120) == 2
        assert "HIGHEST" in child.call(eval, compiled_product, {}, timeout=120)


@pytest.mark.slow
def test_a_torn_entry_of_the_cache_is_replaced_and_the_others_are_kept(monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", os.fspath(Path("cache").absolute()))
    monkeypatch.syspath_prepend(write("compiling.py", COMPILING_MODULE).parent.absolute())
    with ChildProcess(learner_env_vars(1, "cpu")) as child:

        def count_cache_hits(*sizes):
            call = f"__import__('compiling').compile_for_sizes(*{sizes})"
            hits, warnings = child.call(eval, call, {}, timeout=120)
            assert warnings == []
            return hits

        assert count_cache_hits(1) == 0
        (entry,) = Path("cache").glob("*-cache")
        (access_time,) = Path("cache").glob("*-atime")

        entry.write_bytes(entry.read_bytes()[:100])  # As when a process is killed while it writes.
        access_time.unlink()
        assert count_cache_hits(2, 3, 1) == 0
        assert count_cache_hits(1, 2, 3) == 3

        entry.write_bytes(b"")  # As after a power cut.
        assert count_cache_hits(2, 1, 3) == 2
        assert count_cache_hits(1, 2, 3) == 3


@pytest.mark.slow
def test_an_algorithms_state_may_hold_a_jax_key():
    import jax

    class State(NamedTuple):
        weights: Any
        key: Any

    saved = tree_to_bytes(to_plain_leaves(State(np.ones(2), jax.random.key(7))))
    restored = from_plain_leaves(State(np.zeros(2), jax.random.key(0)), tree_from_bytes(saved))
    assert jax.random.uniform(restored.key) == jax.random.uniform(jax.random.key(7))
