"""A cluster that has no workers until it is given a task."""

import logging
import os
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker
from helpers import assert_same, summary

from distimvh import Index
from distimvh.runners import make_runner, watch
from tests.faults.processes import wait_for


@pytest.fixture(scope="module")
def adaptive():
    """Its workers are threads, which start at once, and it retires an idle one within a tenth of a second."""
    addresses = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    options = {"processes": False, "protocol": "tcp", "scheduler_kwargs": {"dashboard": False}, "memory_limit": 0}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, silence_logs=logging.CRITICAL, **addresses, **options) as local,
        Client(local, set_as_default=False) as client,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(watch, "_HOLD_SECONDS", 0.3)
        local.adapt(minimum=0, maximum=2, interval="50ms", wait_count=2)
        yield client


def test_build_search_and_duplicates_equal_the_local_run(tmp_path, adaptive, X, Q):
    np.save(source := tmp_path / "base.npy", np.vstack([X, X[:20]]))
    local = Index.build(source, tmp_path / "local", shard_rows=400)

    def opened_with_no_workers():
        wait_for(lambda: not adaptive.nthreads())
        return Index.open(tmp_path / "remote", client=adaptive, deadline=60)

    summary("build", source, tmp_path / "remote", "--shard-rows", 400, "--scheduler", adaptive.scheduler.address)
    rows = range(len(local))
    np.testing.assert_array_equal(Index.open(tmp_path / "remote").get(rows=rows).codes, local.get(rows=rows).codes)
    assert_same(opened_with_no_workers().search(Q), local.search(Q))
    duplicates = opened_with_no_workers().duplicates(max_distance=0.01)
    assert len(duplicates) == 20 and duplicates == local.duplicates(max_distance=0.01)


def test_a_cluster_grows_for_short_tasks_and_shrinks_after_them(adaptive):
    """The job would take one worker 20 s, and its three submitted tasks far less than Dask's target of 5 s."""
    workers = set()

    def address_after_a_nap():
        time.sleep(0.1)
        return get_worker().address

    class Grown(Exception):
        pass

    def stop_at_two_workers(number, address):
        workers.add(address)
        if len(workers) == 2:
            raise Grown

    wait_for(lambda: not adaptive.nthreads())
    with pytest.raises(Grown):
        make_runner(adaptive).run(address_after_a_nap, [()] * 200, done=stop_at_two_workers)
    wait_for(lambda: not adaptive.cluster.scheduler.tasks and not adaptive.nthreads())


def test_the_worker_is_kept_between_the_steps_of_a_job(adaptive, monkeypatch):
    wait_for(lambda: not adaptive.nthreads())
    monkeypatch.setattr(watch, "_HOLD_SECONDS", 60)
    runner = make_runner(adaptive, deadline=60)
    assert runner.run(os.getpid, [()]) == [os.getpid()]
    workers = adaptive.nthreads()
    time.sleep(0.5)  # Several times what the cluster takes to retire an idle worker.
    assert len(workers) == 1 and adaptive.nthreads() == workers
