"""Searches on a cluster that loses workers, and on one that runs for long."""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

from distimvh import Index
from tests.faults.outcome import Outcome
from tests.faults.processes import Cluster
from tests.faults.scenario import Scenario, X

DEADLINE = 12
_SIGNS = signal.SIGKILL, signal.SIGSTOP


def _hamming_search(path: Path) -> Callable[[Index, int], np.ndarray]:
    queries, codes = np.split(np.random.default_rng(0).integers(0, 256, (430_000, 8), np.uint8), [30_000])
    Index.from_codes(codes, path)
    return lambda index, step: index.search_codes(queries[::step]).rows


def _nearest_search(path: Path) -> Callable[[Index, int], np.ndarray]:
    np.save(source := path.with_suffix(".npy"), X)
    Index.build(source, path)
    queries = np.random.default_rng(1).standard_normal((20_000, X.shape[1]), np.float32)
    return lambda index, step: index.search(queries[::step]).rows


def lost_worker(folder: Path, method: str = "nearest", signs: Sequence[signal.Signals] = _SIGNS) -> Outcome:
    """Kill or freeze a worker during a search. Under `nearest` the worker owns a range of the inverted lists."""
    search = (_nearest_search if method == "nearest" else _hamming_search)(folder / "i")
    expected, slowest = search(Index.open(folder / "i"), 1), 0.0
    for sign in signs:
        with Cluster() as cluster, patch("distimvh.index.kinds.ivf.searcher._SMALL_INDEX_BYTES", 0):
            index = Index.open(folder / "i", client=cluster.client, deadline=DEADLINE)
            search(index, 300)
            (fault := threading.Timer(0.05, os.kill, (cluster.workers[0].pid, sign))).start()
            started = time.monotonic()
            assert np.array_equal(search(index, 1), expected) and fault.finished.is_set()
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
