"""What holds for every search, whatever the space: bounded batches, and hits that depend on their query alone."""

import numpy as np
import pyarrow as pa
import pytest

from distimvh import Index, InputError, make_hasher, open_vectors
from distimvh.index.search import batches, items
from distimvh.results.hits import join

GROUPS = (np.arange(1500) % 75 == 0).astype(int)  # Twenty rows are in group 1.


@pytest.fixture(scope="module", params=["itq", "imh-cells", "nearest"])
def hasher(X, request):
    return make_hasher(request.param, 192 if request.param == "nearest" else 16, random_state=0).fit(X)


@pytest.fixture
def index(base, path, hasher):
    return Index.build(base, path, hasher, items={"id": np.arange(1500), "group": GROUPS}, shard_rows=400)


@pytest.mark.parametrize("rerank", [None, 100])
def test_hits_do_not_depend_on_the_other_queries(index, rerank):
    outside = np.flatnonzero(GROUPS == 0)[:500]
    alone = index.search(rows=outside, rerank=rerank, where="group=1")
    together = index.search(rows=[*outside, 75], rerank=rerank, where="group=1")
    np.testing.assert_array_equal(together.rows[:-1], alone.rows)
    np.testing.assert_array_equal(together.rows[-1:], index.search(rows=[75], rerank=rerank, where="group=1").rows)
    assert together.query_rows.tolist() == [*outside, 75] and 75 not in together.rows[-1]


@pytest.mark.parametrize("rerank", [None, 100])
def test_every_batch_has_the_width_of_the_narrowest_query(index, monkeypatch, rerank):
    rows = [*range(1, 70), 75]
    expected = index.search(rows=rows, k=30, rerank=rerank, where="group=1")
    monkeypatch.setattr(batches, "MAX_QUERIES", 16 // index._handle.kind.batch_factor)
    pieces = list(index.iter_search(rows=rows, k=30, rerank=rerank, where="group=1"))
    assert [hits.rows.shape for hits in pieces] == [(16, 19)] * 4 + [(6, 19)]
    assert join(pieces).to_table() == expected.to_table()
    assert index.search(rows=rows[:-1], k=30, rerank=rerank, where="group=1").rows.shape == (69, 20)


def test_streaming_gives_the_same_hits_from_one_version(index, X, monkeypatch):
    expected = index.search(X, 3, rerank=20, columns="group").to_table()
    monkeypatch.setattr(batches, "MAX_QUERIES", 400 // index._handle.kind.batch_factor)
    stream = index.iter_search(X, 3, rerank=20, columns="group")
    index.delete(rows=range(700))
    tables = [hits.to_table() for hits in stream]
    assert len(tables) == 4 and pa.concat_tables(tables) == expected
    with pytest.raises(InputError, match="k must"):
        index.iter_search(X, 0)  # Before the first batch is asked for.


def test_long_items_make_smaller_batches(base, path, hasher, Q, monkeypatch):
    texts = ["x" * (1000 if row % 2 else 1) for row in range(1500)]
    index = Index.build(base, path, hasher, items={"id": range(1500), "text": texts})
    expected = index.search(Q, 100, columns="text").to_table()
    monkeypatch.setattr(items, "_PIECE_BYTES", 200_000)
    pieces = list(index.iter_search(Q, 100, columns="text"))
    assert max(hits.items["text"].nbytes for hits in pieces) < 320_000
    assert pa.concat_tables(hits.to_table() for hits in pieces) == expected


def test_a_source_that_is_read_in_another_way_is_not_taken_from_the_cache(tmp_path, path, hasher, X):
    np.savetxt(tmp_path / "x.csv", X[:300], delimiter=",")
    for header in (False, True):
        index = Index.build(open_vectors(tmp_path / "x.csv", header=header), path, hasher, overwrite=True)
        hits = index.search(X[1:50], 1, rerank=300)
        assert hits.rows.ravel().tolist() == list(range(1 - header, 50 - header)) and not hits.distances.any()
