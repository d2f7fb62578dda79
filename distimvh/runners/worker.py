"""The functions that a Dask worker is asked to call."""

import ctypes
import platform
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

from distimvh.cache import CACHE
from distimvh.errors import ClusterError, DistimvhError, InputError
from distimvh.locations import Location
from distimvh.locations.retries import retrying_for
from distimvh.runners.base import T
from distimvh.version import __version__

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# Dask only warns about its own versions, and does not look at these. The number is how many parts must agree.
_PACKAGES = {"numpy": 1, "numba": 2, "zarr": 1, "pyarrow": 1, "distributed": 2}
_RETRY_SHARE = 0.9  # Of the deadline, so that a task reports its storage fault before the driver gives up.
_TRIMMED_SHARE = 0.4  # Of a worker's memory. Past it, each task starts by giving back what earlier ones have freed.
_MALLOC_SETTINGS = {-1: 64 << 20, -3: 32 << 20}  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, as glibc comes to set them.


@cache
def versions() -> dict[str, str]:
    """The versions that a driver and its workers must share, by package."""
    found = {name: ".".join(version(name).split(".")[:parts]) for name, parts in _PACKAGES.items()}
    return {"Python": PYTHON, "distimvh": __version__} | found


def mismatch(found: dict[str, str], expected: dict[str, str]) -> str | None:
    """Describe how a process's versions differ from the driver's. None if the versions agree."""
    different = [f"{key} {found.get(key)} (the driver has {v})" for key, v in expected.items() if found.get(key) != v]
    return f"has {', '.join(different)}; install the same versions everywhere" if different else None


def find_problem(expected: dict[str, str], deadline: float, files: Sequence[tuple[Location, int]]) -> str | None:
    """Describe what stops this worker from doing a job: other versions, or files that differ. None if nothing does."""
    if problem := mismatch(versions(), expected):
        return problem
    remedy = "use storage that every worker can reach, and give the workers their own credentials"
    for location, size in files:
        try:
            with retrying_for(deadline):
                found = location.stat().size
            if found != size:
                return f"sees a different file at {location}; {remedy}"
        except DistimvhError as error:
            return f"cannot reach {location} ({error}); {remedy}"
    return None


def relieve(dask_worker: Any) -> None:
    """Hand a paused worker's unstarted tasks back to the scheduler, and free what memory we hold so that it can resume.

    Dask would leave those tasks with the worker, and cannot spill our cache. The cache stays while any task is running,
    since that task would only load its data again.
    """
    from distributed import Status
    from distributed.worker_state_machine import RescheduleMsg

    if dask_worker.status != Status.paused:
        return
    for task in dask_worker.state.tasks.values():
        if task.state in ("waiting", "ready"):
            dask_worker.batched_send(RescheduleMsg(key=task.key, stimulus_id="distimvh-paused").to_dict())
    if not dask_worker.state.executing_count:
        CACHE.clear()
        _give_back_freed_memory()


@cache
def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


@cache
def _reuse_freed_memory() -> None:
    """Let glibc keep freed arrays for the next allocation, as it does in any other process.

    Dask's nanny switches that off, and every array past 128 KiB then costs a page fault for each of its pages.
    """
    if _has_glibc():
        for parameter, value in _MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)


def _give_back_freed_memory() -> None:
    """Return to the system what glibc and Arrow have kept for reuse. Dask counts that against a worker's limit."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def execute(
    expected: dict[str, str], deadline: float, function: Callable[..., T], packed: Any, *computed: Any
) -> T | DistimvhError:
    """Run one task. An expected failure is returned, since Dask would log a traceback and the arguments for it."""
    from distributed import get_worker

    worker = get_worker()
    if problem := mismatch(versions(), expected):  # A worker may have joined since the job was checked.
        return ClusterError(f"worker {worker.address} {problem}")
    _reuse_freed_memory()
    if limit := worker.memory_manager.memory_limit:
        CACHE.max_bytes = min(CACHE.max_bytes, limit // 4)
        if worker.monitor.get_process_memory() > _TRIMMED_SHARE * limit:
            _give_back_freed_memory()
    try:
        with retrying_for(_RETRY_SHARE * deadline):
            return function(*packed.arguments(computed))
    except DistimvhError as error:
        return (
            error.with_traceback(None)
            if isinstance(error, InputError)
            else type(error)(f"{error} (on worker {worker.address})")
        )
