"""Workers that Dask pauses for memory. They are threads, so each is told how much memory it uses."""

import logging
import operator
import time

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster, Worker, get_worker
from distributed.system import MEMORY_LIMIT

from distimvh import ClusterError
from distimvh.cache import CACHE
from distimvh.runners import make_runner

LIMIT = MEMORY_LIMIT  # Under a lower one, the memory of the tests themselves would pause a new worker.


@pytest.fixture
def pair(monkeypatch):
    """The client of two workers. Dask's own stealing is off, since it relieves only a worker with a long queue."""
    monkeypatch.setattr(CACHE, "max_bytes", CACHE.max_bytes)  # The tasks lower it.
    addresses = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    options = {"processes": False, "protocol": "tcp", "scheduler_kwargs": {"dashboard": False}, "memory_limit": LIMIT}
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        LocalCluster(n_workers=0, threads_per_worker=1, silence_logs=logging.CRITICAL, **addresses, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        local.scale(2)
        client.wait_for_workers(2)
        client.run(use_memory, lambda: 0)
        yield client


def use_memory(measure, dask_worker):
    dask_worker.monitor.get_process_memory = measure


def pause(measure):
    """Make this task's worker use `measure()` bytes, and wait until Dask has paused it."""
    use_memory(measure, worker := get_worker())
    while worker.status.name != "paused":
        time.sleep(0.01)


def leak(n_bytes):
    if n_bytes:
        pause(lambda: n_bytes)
    return get_worker().address


def fill_the_cache():
    CACHE.get("ballast", lambda: np.zeros(1))
    use_memory(lambda: LIMIT * ("ballast" in CACHE), get_worker())
    time.sleep(0.3)  # Dask measures every 0.1 s.
    return 1


def test_the_tasks_of_a_paused_worker_run_on_the_other(pair):
    first, *rest = make_runner(pair, deadline=10).run(leak, [(LIMIT,)] + [(0,)] * 8, sticky=[0] * 9)
    assert set(rest) == set(pair.nthreads()) - {first}


def test_workers_that_our_cache_has_paused_resume(pair):
    assert make_runner(pair, deadline=10).run(fill_the_cache, [()] * 3, sticky=[0] * 3) == [1] * 3


def test_one_worker_that_resumes_takes_the_tasks_of_one_that_does_not(pair):
    def pause_both():
        resumes = time.monotonic() + 1.2
        for other in Worker._instances:
            if other.address in addresses:
                use_memory(lambda: LIMIT * (time.monotonic() < resumes), other)
        return leak(LIMIT)

    addresses = set(pair.nthreads())
    tasks = [(pause_both,)] + [(leak, 0)] * 3
    first, *rest = make_runner(pair, deadline=10).run(operator.call, tasks, sticky=[0] * 4)
    assert set(rest) == addresses - {first}


def test_the_error_names_memory_when_every_worker_stays_paused(pair):
    with pytest.raises(ClusterError, match=r"paused every worker for lack of memory.*--memory-limit"):
        make_runner(pair, deadline=3).run(leak, [(LIMIT,)] * 4, sticky=True)
