"""A graph's matrix is what scikit-learn's own transformer would make of the live rows. A search's has every row."""

import numpy as np
import pytest
from sklearn.manifold import Isomap
from sklearn.neighbors import KNeighborsTransformer, LocalOutlierFactor

from distimvh import Index, InputError, hamming_search

ROWS = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)
K = 10


@pytest.fixture(scope="module", params=["l2", "cosine"])
def graphs(request, tmp_path_factory):
    """Our exact graph after a delete and under a filter, and scikit-learn's of the same rows."""
    items = {"id": range(len(ROWS)), "kind": np.arange(len(ROWS)) % 5}
    index = Index.build(ROWS, tmp_path_factory.mktemp("graph") / "i", items=items, metric=request.param, n_threads=1)
    index.delete(rows=range(0, len(ROWS), 7))
    graph = index.graph(K, where="kind>0", rerank=len(ROWS), recall=1)
    assert graph.query_rows.tolist() == [row for row in range(len(ROWS)) if row % 7 and row % 5]
    theirs = KNeighborsTransformer(n_neighbors=K, metric=request.param).fit_transform(
        ROWS[graph.query_rows].astype(float)
    )
    return graph, theirs


def test_the_matrix_is_that_of_scikit_learn(graphs):
    graph, theirs = graphs
    ours = graph.to_sparse()
    assert ours.shape == theirs.shape
    np.testing.assert_array_equal(ours.indptr, theirs.indptr)
    np.testing.assert_array_equal(ours.indices, theirs.indices)
    np.testing.assert_allclose(ours.data, theirs.data, atol=1e-6)
    np.testing.assert_array_equal(graph.query_rows[ours.indices.reshape(-1, K + 1)[:, 1:]], graph.rows)


@pytest.mark.parametrize(
    ("estimator", "result"), [(LocalOutlierFactor, "negative_outlier_factor_"), (Isomap, "dist_matrix_")]
)
def test_estimators_see_every_neighbour(graphs, estimator, result):
    graph, theirs = graphs
    fitted = [estimator(n_neighbors=K, metric="precomputed").fit(matrix) for matrix in (graph.to_sparse(), theirs)]
    np.testing.assert_allclose(*(getattr(each, result) for each in fitted), atol=1e-5)


@pytest.mark.parametrize(("method", "metric"), [("nearest", "l2"), ("nearest", "cosine"), ("itq", "l2")])
def test_a_default_graph_with_copies_ascends_from_zero(path, method, metric):
    """scikit-learn refuses a negative distance, and warns of a line that is out of order."""
    graph = Index.build(np.r_[ROWS, ROWS[:100]], path, method=method, metric=metric, n_threads=1).graph(K)
    lines = graph.to_sparse().data.reshape(-1, K + 1)
    assert not lines[:, 0].any() and (np.diff(lines) >= 0).all()


def test_codes_that_give_no_distances_make_no_matrix(path):
    index = Index.build(ROWS, path, method="imh-cells", n_threads=1)
    with pytest.raises(InputError, match="rerank="):
        index.graph(K).to_sparse()
    assert index.graph(K, rerank=50).to_sparse().nnz == len(ROWS) * (K + 1)


def test_the_negated_products_of_ip_are_kept_and_scikit_learn_refuses_them(path):
    graph = Index.build(ROWS, path, metric="ip", n_threads=1).graph(K)
    np.testing.assert_array_equal(graph.to_sparse().data.reshape(-1, K + 1)[:, 1:], graph.distances)
    with pytest.raises(ValueError, match="Negative values"):
        LocalOutlierFactor(n_neighbors=K, metric="precomputed").fit(graph.to_sparse())


def test_a_search_has_a_column_for_every_row_number(path):
    index = Index.build(ROWS[:200], path, n_threads=1)
    index.add(ROWS[200:])
    index.delete(rows=[0, 150, 299])
    index.compact()
    live, queries = np.delete(np.arange(300), [0, 150, 299]), ROWS[:20]
    ours = index.search(queries, K + 1, rerank=300, recall=1).to_sparse()
    theirs = KNeighborsTransformer(n_neighbors=K).fit(ROWS[live]).transform(queries)
    assert ours.shape == (20, 300)
    np.testing.assert_array_equal(ours.indptr, theirs.indptr)
    np.testing.assert_array_equal(ours.indices, live[theirs.indices])
    np.testing.assert_allclose(ours.data, theirs.data, atol=1e-6)

    matches = index.within(queries, max_distance=2)
    matrix = matches.to_sparse()
    assert matrix.shape == (20, 300) and len(set(np.diff(matrix.indptr))) > 1
    np.testing.assert_array_equal(matrix.indptr, matches.offsets)
    np.testing.assert_array_equal(matrix.indices, matches.rows)
    np.testing.assert_array_equal(matrix.data, matches.distances)

    assert index.search(rows=[7, 3], k=4).to_sparse().shape == (2, 300)
    assert index.search(ROWS[:0]).to_sparse().shape == (0, 300)
    assert index.within(ROWS[:0], max_distance=1).to_sparse().shape == (0, 300)
    assert index.within(queries + 100, max_distance=1).to_sparse().nnz == 0
    assert [hits.to_sparse().shape for hits in index.iter_search(queries)] == [(20, 300)]


def test_hamming_distances_make_a_matrix_that_shares_nothing_with_the_hits(path):
    codes = np.array([[0b1111], [0b0001], [0b0011], [0b11110000]], np.uint8)
    index = Index.from_codes(codes, path, n_threads=1)
    for hits in hamming_search(codes, codes[2], 2), index.search_codes(codes[2:3], 2), index.within(codes[2:3], 1):
        matrix = hits.to_sparse()
        assert (matrix.shape, matrix.indices.tolist(), matrix.data.tolist()) == ((1, 4), [2, 1], [0, 1])
        matrix.sort_indices()
        assert hits.rows.ravel().tolist() == [2, 1]
