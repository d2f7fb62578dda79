"""A cluster answers as one thread does, whether its workers share the queries or each own a range of the lists."""

import numpy as np
import pytest
from helpers import blobs

from distimvh import Index
from distimvh.runners.cluster import DaskRunner

_rng = np.random.default_rng(0)
_ordinary = blobs(2480, 20, n_classes=30, spread=0.8)[0]
_families = np.repeat(_ordinary[:100], 8, axis=0) + _rng.normal(0, 0.002, (800, 20)).astype(np.float32)
X, Q = np.vstack([_families, _ordinary[100:2400]]), _ordinary[2400:]
CLOSE_CALLS = _families[::10] + _rng.normal(0, 0.002, (80, 20)).astype(np.float32)  # The codes cannot order their hits.
LIMITS = {"l2": 4.5, "cosine": 0.25, "ip": -25}

SEARCHES = {
    "plain": lambda index, limit: index.search(Q),
    "one query": lambda index, limit: index.search(Q[0], 200),
    "re-ranked": lambda index, limit: index.search(Q, 3, rerank=40),
    "by rows": lambda index, limit: index.search(rows=[1, 2000]),
    "a wide filter": lambda index, limit: index.search(Q, where="group>100", columns="group"),
    "a narrow filter": lambda index, limit: index.search(Q, where="group=3"),
    "a filter that no row passes": lambda index, limit: index.search(Q, where="group<0"),
    "per group": lambda index, limit: index.search(Q, per="group", where="group>100"),
    "per group, by rows": lambda index, limit: index.search(rows=[1, 2000], per="group", rerank=30),
    "close calls": lambda index, limit: index.search(CLOSE_CALLS, 3),
    "close calls per group": lambda index, limit: index.search(CLOSE_CALLS, 3, per="group"),
    "a join": lambda index, limit: index.within(Q, max_distance=limit),
    "a filtered join": lambda index, limit: index.within(Q, max_distance=limit, where="group<200"),
}


@pytest.fixture(scope="module", params=LIMITS)
def built(request, tmp_path_factory):
    """The path of an index with added and deleted rows, and the distance of a join under its metric."""
    folder, numbers = tmp_path_factory.mktemp("cluster"), np.arange(len(X))
    np.save(folder / "old.npy", X[:2900])
    np.save(folder / "new.npy", X[2900:])
    old, new = ({"id": some, "group": some % 400} for some in np.split(numbers, [2900]))
    index = Index.build(folder / "old.npy", folder / "index", metric=request.param, items=old, shard_rows=1000)
    index.add(folder / "new.npy", items=new)
    index.delete(rows=numbers[5::11])
    return folder / "index", LIMITS[request.param]


@pytest.fixture
def seats(monkeypatch):
    """The seats to which tasks were sent as to the owners of data."""
    found, run = set(), DaskRunner.run

    def watched(self, function, tasks, **options):
        if not isinstance(sticky := options.get("sticky", False), bool):
            found.update(sticky)
        return run(self, function, tasks, **options)

    monkeypatch.setattr(DaskRunner, "run", watched)
    return found


def assert_answers_as_one_thread(built, client, name):
    path, limit = built
    found, expected = (SEARCHES[name](Index.open(path, **on), limit) for on in ({"client": client}, {"n_threads": 1}))
    assert found.to_table() == expected.to_table(), name
    assert bool(found.rows.size) == ("no row" not in name)


@pytest.mark.usefixtures("owned_lists")
@pytest.mark.parametrize("name", SEARCHES)
def test_workers_that_own_lists(built, client, seats, name):
    assert_answers_as_one_thread(built, client, name)
    assert len(seats) >= {"a filter that no row passes": 0, "a narrow filter": 1}.get(name, 2)


@pytest.mark.parametrize("name", ["plain", "per group", "close calls", "a filtered join"])
def test_workers_that_share_the_queries(built, client, name):
    assert_answers_as_one_thread(built, client, name)
