"""Searches on a cluster that loses workers, and on one that runs for long."""

import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from distimvh import Index
from tests.faults.outcome import Outcome
from tests.faults.processes import Cluster
from tests.faults.scenario import Scenario, X

DEADLINE = 12


def lost_worker(folder: Path) -> Outcome:
    queries, codes = np.split(np.random.default_rng(0).integers(0, 256, (430_000, 8), np.uint8), [30_000])
    slowest = 0.0
    expected = Index.from_codes(codes, folder / "i").search_codes(queries).rows
    signs = signal.SIGKILL, signal.SIGSTOP
    for sign in signs:
        with Cluster() as cluster:
            index = Index.open(folder / "i", client=cluster.client, deadline=DEADLINE)
            index.search_codes(queries[:100])
            (fault := threading.Timer(0.05, os.kill, (cluster.workers[0].pid, sign))).start()
            started = time.monotonic()
            assert np.array_equal(index.search_codes(queries).rows, expected) and fault.finished.is_set()
            slowest = max(slowest, time.monotonic() - started)
    assert slowest < DEADLINE
    return Outcome(len(signs), f"the exact answer within {slowest:.1f} s, at a deadline of {DEADLINE} s")


def flat_memory(folder: Path, n_searches: int = 1000) -> Outcome:
    path, sizes = Scenario(folder).path, []
    with Cluster() as cluster:
        index = Index.open(path, client=cluster.client)
        for number in range(n_searches):
            index.search(X[number : number + 8], rerank=100, where=f"n>{number}")
            sizes.append(max(psutil.Process(worker.pid).memory_info().rss for worker in cluster.workers) / 2**20)
    early, late = sizes[n_searches // 5], sizes[-1]
    assert late < 1.05 * early
    return Outcome(0, f"{early:.0f} MiB after {n_searches // 5} searches, {late:.0f} MiB after {n_searches:,}")
