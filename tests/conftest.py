import os
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs
from index_kinds import fit

from distimvh import Index
from distimvh.locations.local import LocalPath

# Dask's defaults wake every process 50 times a second, which costs an idle cluster a tenth of a core.
QUIET_CLUSTER = {
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.worker.memory.monitor-interval": "5s",
    "distributed.scheduler.active-memory-manager.interval": "30s",
}


@pytest.fixture(scope="session", autouse=True)
def unsynced_writes():
    """No test cuts the power, and waiting for the disk takes half the time of a small write."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)  # It too refuses a closed descriptor.
        yield


@pytest.fixture(scope="session")
def client():
    import dask

    from distimvh.runners.connect import local_cluster

    with ExitStack() as stack:
        with dask.config.set(QUIET_CLUSTER):
            client = stack.enter_context(local_cluster(2))
        yield client


@pytest.fixture
def owned_lists(monkeypatch):
    """Makes each worker of a cluster own a range of the inverted lists, as it does for a large index."""
    monkeypatch.setattr("distimvh.index.kinds.ivf.searcher._SMALL_INDEX_BYTES", 0)


@pytest.fixture(params=["one thread", "three threads", "dask"])
def compute(request):
    """The arguments that pick each runner."""
    if request.param == "dask":
        request.getfixturevalue("owned_lists")
        return {"client": request.getfixturevalue("client")}
    return {"n_threads": 1 if request.param == "one thread" else 3}


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("DISTIMVH_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set DISTIMVH_DATA to the folder of public data sets; see docs/benchmarks.md")
    return Path(folder)


@pytest.fixture(scope="session")
def X():
    vectors = blobs(1500, 24)[0]
    vectors.flags.writeable = False
    return vectors


@pytest.fixture(scope="session")
def Q():
    return blobs(1570, 24)[0][1500:]


@pytest.fixture(scope="session")
def fitted(X):
    """`fitted(kind, fewer_bits=0)` gives a hasher for X, which is trained once."""
    return cache(lambda kind, fewer_bits=0: fit(kind, X, fewer_bits))


@pytest.fixture(scope="session")
def hasher(request, fitted):
    """ITQ, whose answers brute force can repeat, unless a mark of index_kinds.py names the kind."""
    return fitted(getattr(request, "param", "itq"))


@pytest.fixture
def any_lengths(monkeypatch):
    """Lets Hamming codes be built under ip from rows of unequal lengths, as earlier releases did."""
    monkeypatch.setattr("distimvh.index.kinds.Kind.check_row_length", lambda self, source: None)


@pytest.fixture
def base(tmp_path, X):
    np.save(tmp_path / "base.npy", X)
    return tmp_path / "base.npy"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.idx"


@pytest.fixture
def index(base, path, hasher):
    return Index.build(base, path, hasher, shard_rows=400)


@pytest.fixture
def overtaken(monkeypatch):
    """Within it, each try at a commit first lets the next rival commit."""

    @contextmanager
    def by(*rivals):
        waiting, create = list(rivals), LocalPath.create

        def create_later(self, data):
            if waiting and self.parent.name == "manifests":
                with monkeypatch.context() as patch:
                    patch.setattr(LocalPath, "create", create)
                    waiting.pop(0)()
            return create(self, data)

        with monkeypatch.context() as patch:
            patch.setattr(LocalPath, "create", create_later)
            yield
        assert not waiting

    return by
