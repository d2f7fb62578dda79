import os
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs

from distimvh import ITQ, Index


@pytest.fixture(scope="session")
def client():
    from distimvh.runners.connect import local_cluster

    with local_cluster(2) as client:
        yield client


@pytest.fixture(params=["one thread", "three threads", "dask"])
def compute(request):
    """The arguments that pick each runner."""
    if request.param == "dask":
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
def hasher(X):
    return ITQ(20, random_state=0).fit(X)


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
