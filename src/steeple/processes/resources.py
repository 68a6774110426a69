"""How much of the machine this process may use, and how much it has used."""

import contextlib
import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_WANTED_OPEN_FILES = 8192
_THREAD_POOL_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "PJRT_NPROC",  # XLA's.
)

_added_cpu_seconds: list[float] = []
"""The processor times from `add_cpu_seconds`. They are in a list, so that any thread can add one without a lock."""


def usable_cores(cgroup: Path = _CGROUP) -> int:
    """Return how many cores this process may run on, within its affinity mask and its container's quota."""
    machine_cores = os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine_cores
    cgroup_v2 = _read_numbers(cgroup / "cpu.max")
    match cgroup_v2 or _read_numbers(cgroup / "cpu/cpu.cfs_quota_us", cgroup / "cpu/cpu.cfs_period_us"):
        case [quota, period] if quota > 0:
            return min(cores, math.ceil(quota / period))
    return cores


def usable_memory(cgroup: Path = _CGROUP) -> int:
    """Return the bytes of memory in the machine, or in the container if that has less."""
    limits = _read_numbers(cgroup / "memory.max") or _read_numbers(cgroup / "memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *limits])


def _read_numbers(*files: Path) -> list[int]:
    """Return the numbers in the kernel's control files, or none if a file is absent or says "max"."""
    try:
        return [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []


def allocator_variables() -> dict[str, str]:
    """Return the environment variable that has glibc put large arrays in huge pages, unless the user has set it.

    XLA takes fresh scratch memory for each call. In small pages, touching that costs a sixth of a CNN's update.
    """
    return {"GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")}


def thread_limit_variables(threads: int) -> dict[str, str]:
    """Return the environment variables that give every numerical library's thread pool that size."""
    return dict.fromkeys(_THREAD_POOL_VARIABLES, str(threads))


def thread_limit() -> int:
    """Return the size that `thread_limit_variables` has set for this process's thread pools, or else its cores."""
    limit = os.environ.get(_THREAD_POOL_VARIABLES[0], "")
    return int(limit) if limit.isdecimal() else usable_cores()


def allow_more_open_files() -> None:
    """Raise this process's limit on open files to 8,192, or as far towards that as the system allows."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        has_hard_limit = hard > 0
        allowed = min(_WANTED_OPEN_FILES, hard) if has_hard_limit else _WANTED_OPEN_FILES
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))


def cpu_seconds() -> float:
    """Return the processor time of this process and of its children that have ended."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system + sum(_added_cpu_seconds)


def add_cpu_seconds(seconds: float) -> None:
    """Add a child's processor time to what `cpu_seconds` returns.

    This is for a child that was forked from a forkserver, since the system credits its time to that server.
    """
    _added_cpu_seconds.append(seconds)


def memory_in_use() -> int:
    """Return the resident bytes of this process and of all that it has started."""
    this_process = psutil.Process()
    total = 0
    for process in (this_process, *this_process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def reset_peak_memory() -> None:
    """Start a new high-water mark for `peak_memory`, where the system has a way to."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # Linux's code for resetting the peak resident size.


def peak_memory() -> int:
    """Return the peak resident bytes: since the reset on Linux, since the start on Windows, else the present size."""
    with contextlib.suppress(OSError, IndexError):
        status = Path("/proc/self/status").read_text()
        kibibytes = status.split("VmHWM:")[1].split()[0]
        return int(kibibytes) * 1024
    memory = psutil.Process().memory_info()
    return int(getattr(memory, "peak_wset", memory.rss))
