"""Showing an adaptive cluster the tasks that have yet to be submitted.

Dask sizes a cluster by the tasks that its scheduler knows, times their measured duration, and a job submits only a few
tasks at a time. So each task that is held back has an empty stand-in. A stand-in has the name of the real tasks, and
with it their duration. It asks for a resource that no worker has, and so never runs.
"""

import os
from typing import Any

_MAX_STAND_INS = 1000  # With tasks of a second, Dask's defaults then ask for 200 more threads.
_NO_WORKER_HAS = {"distimvh-backlog": 1}


def task_key(name: str) -> str:
    """Return a new key for a task. Dask keeps one mean duration for all the keys of a `name`."""
    return f"{name}-{os.urandom(16).hex()}"


class Backlog:
    """The stand-ins for `n_tasks` tasks called `name`."""

    def __init__(self, client: Any, name: str, n_tasks: int) -> None:
        keys = [task_key(name) for _ in range(min(n_tasks, _MAX_STAND_INS))]
        self._stand_ins = client.map(int, range(len(keys)), key=keys, resources=_NO_WORKER_HAS)

    def shrink_to(self, n_tasks: int) -> None:
        """Withdraw all but `n_tasks` of the stand-ins."""
        while len(self._stand_ins) > n_tasks:
            self._stand_ins.pop().release()
