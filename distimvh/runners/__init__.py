"""Where tasks run: threads in this process, or a Dask cluster, behind one small interface."""

from typing import Any

from distimvh.errors import InputError
from distimvh.locations.retries import DEFAULT_DEADLINE
from distimvh.runners.base import Runner
from distimvh.runners.threads import ThreadRunner

__all__ = ["IN_THIS_THREAD", "Runner", "ThreadRunner", "make_runner"]

IN_THIS_THREAD = ThreadRunner(1)  # For work within a task.


def make_runner(client: Any = None, n_threads: int | None = None, deadline: float | None = None) -> Runner:
    """Return a runner on the Dask cluster of `client` or, if `client` is None, on threads."""
    if client is None:
        return ThreadRunner(n_threads, deadline)
    if n_threads is not None:
        raise InputError("pass client= or n_threads=, not both")
    from distimvh.runners.cluster import DaskRunner

    return DaskRunner(client, DEFAULT_DEADLINE if deadline is None else deadline)
