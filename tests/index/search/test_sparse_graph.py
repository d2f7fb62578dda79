"""A graph's matrix is what scikit-learn's own transformer would make of the live rows."""

import numpy as np
import pytest
from sklearn.manifold import Isomap
from sklearn.neighbors import KNeighborsTransformer, LocalOutlierFactor

from distimvh import Index, InputError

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
