import numpy as np
import pytest
from helpers import assert_hits, brute_force, true_distances
from index_kinds import cases

from distimvh import Index, InputError, SourceChangedError, convert


@cases("shard_rows, compute", (97, "three threads"), (97, "dask"), (750, "one thread"), (5000, "dask"))
def test_one_answer_for_any_sharding_and_runner(base, path, X, Q, hasher, compute, shard_rows):
    index = Index.build(base, path, hasher, shard_rows=shard_rows, **compute)
    for queries, k in [(Q, 10), (Q[:3], 1), (Q[:3], 1000), (Q, 9999)]:
        assert_hits(index.search(queries, k), brute_force(hasher.encode(X), hasher.encode(queries), k))


def test_identical_codes_and_padding(path, X, hasher, compute):
    zero_code = X.mean(axis=0, dtype=np.float64).astype(np.float32)
    assert not hasher.encode(zero_code).any()
    index = Index.build(np.tile(zero_code, (130, 1)), path, hasher, shard_rows=100, **compute)
    assert index.search(zero_code, 500).rows.tolist() == [list(range(130))]


@pytest.mark.usefixtures("any_lengths")
@pytest.mark.filterwarnings("ignore::distimvh.index.kinds.lengths.LengthWarning")
@cases(
    "metric, compress, compute",
    ("l2", False, "one thread"),
    ("l2", True, "dask"),
    ("cosine", False, "three threads"),
    ("cosine", True, "one thread"),
    ("ip", False, "dask"),
    ("ip", True, "three threads"),
)
def test_rerank_orders_the_hamming_top_by_distance_and_row(tmp_path, path, X, Q, hasher, compute, metric, compress):
    X, Q = np.vstack([X, X[:700], np.zeros((2, 24), "f4")]), np.vstack([Q, np.zeros((1, 24), "f4")])
    convert(X, tmp_path / "x.zarr", compress=compress)
    index = Index.build(tmp_path / "x.zarr", path, hasher, metric=metric, shard_rows=600, **compute)
    for queries in (Q, Q[-2:]):
        hits = index.search(queries, 7, rerank=300)
        rows, hamming = brute_force(hasher.encode(X), hasher.encode(queries), 300)
        distances = np.take_along_axis(true_distances(X, queries, metric), rows, axis=1)
        order = np.lexsort((rows, distances.round(10)), axis=1)[:, :7]
        assert_hits(hits, [np.take_along_axis(a, order, axis=1) for a in (rows, hamming)])
        np.testing.assert_allclose(hits.distances, np.take_along_axis(distances, order, axis=1), atol=1e-10)


def test_a_changed_or_missing_source_is_never_used(index, base, path, X, Q):
    expected = index.search(Q, rerank=40)
    np.save(base, X[::-1])
    with pytest.raises(SourceChangedError, match=r"base\.npy"):
        index.search(Q, rerank=40)
    base.unlink()
    with pytest.raises(SourceChangedError, match="gone"):
        Index.open(path, sources=X + 1).search(Q, rerank=40)
    np.testing.assert_array_equal(Index.open(path, sources=X).search(Q, rerank=40).distances, expected.distances)


def test_many_queries_and_none(index, X, hasher):
    queries = np.tile(X, (6, 1))
    hits = index.search(queries, 2)
    np.testing.assert_array_equal(hits.rows, np.tile(index.search(X, 2).rows, (6, 1)))
    assert hits.to_table().slice(17999).to_pylist()[0]["query"] == 8999
    assert index.search(X[:0], 3, rerank=5).distances.shape == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"k": 0}, "k must"), ({"k": 2.5}, "k must"), ({"rerank": 3}, "at least k"), ({"view": "text"}, "no view 'text'")],
)
def test_bad_arguments(index, Q, arguments, message):
    with pytest.raises(InputError, match=message):
        index.search(Q, **arguments)
