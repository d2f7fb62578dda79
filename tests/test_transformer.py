"""`NeighborsTransformer` does what scikit-learn's `KNeighborsTransformer` does, with an index and without."""

import gc
import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
from helpers import python
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.manifold import TSNE
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from distimvh import InputError, NeighborsTransformer
from distimvh.locations import memory
from distimvh.neighbors.finders import Indexed

K = 10
X, LABELS = make_blobs(2200, 12, centers=8, random_state=0)  # Enough rows for an index.
SMALL, QUERIES = X[:150], X[-40:] + 0.1


def lines(graph):
    return graph.indices.reshape(graph.shape[0], -1), graph.data.reshape(graph.shape[0], -1)


def checked_recall(graph, queries, rows, metric):
    """The recall of some lines, with ties counted, after checking that their distances are exact and ascend."""
    found, distances = (values[:300] for values in lines(graph))
    true = cdist(queries[:300], rows, metric)
    noise = 1e-15 if metric == "cosine" else 0
    np.testing.assert_allclose(distances, np.take_along_axis(true, found, 1), rtol=1e-9, atol=noise)
    assert (np.diff(distances) >= 0).all() and (np.diff(np.sort(found)) > 0).all()
    return (distances <= np.sort(true)[:, [found.shape[1] - 1]] * (1 + 1e-9) + noise).mean()


def check_own_graph(transformer, rows):
    graph = transformer.fit_transform(rows)
    found, distances = lines(graph)
    assert found[:, 0].tolist() == list(range(len(rows))) and not distances[:, 0].any()
    assert checked_recall(graph, rows, rows, transformer.metric) >= 0.95
    return distances


@pytest.fixture
def always_indexed(monkeypatch):
    """Among so few rows, a family of near copies would count as a large cluster, and rule the index out."""
    monkeypatch.setattr("distimvh.neighbors.finders._TIGHT", 0)


@pytest.fixture(scope="module")
def fitted():
    return NeighborsTransformer(K, metric="euclidean").fit(X.astype(np.float32))


@pytest.mark.parametrize("index_from", [2000, 1])
def test_the_estimator_checks_pass(monkeypatch, index_from):
    monkeypatch.setattr("distimvh.neighbors.finders._INDEX_FROM_ROWS", index_from)
    check_estimator(NeighborsTransformer(5, n_jobs=1), on_skip=None)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("metric", ["cosine", "euclidean", "l2", "minkowski", "sqeuclidean"])
def test_few_rows_give_the_graph_of_scikit_learn(metric, mode):
    ours, theirs = (
        kind(n_neighbors=K, metric=metric, mode=mode) for kind in (NeighborsTransformer, KNeighborsTransformer)
    )
    for call in (
        lambda each: each.fit_transform(SMALL),
        lambda each: each.transform(QUERIES),
        lambda each: each.kneighbors_graph(n_neighbors=3, mode=mode),
    ):
        graph, expected = call(ours), call(theirs)
        assert (type(graph), graph.shape, graph.dtype) == (type(expected), expected.shape, expected.dtype)
        np.testing.assert_array_equal(graph.indptr, expected.indptr)
        np.testing.assert_array_equal(graph.indices, expected.indices)
        np.testing.assert_allclose(graph.data, expected.data, atol=1e-6)


def hard_rows(case):
    rng = np.random.default_rng(0)
    crowds = np.repeat(X[:110], 20, axis=0)
    return {
        "float32": X.astype(np.float32),
        "bytes": np.clip(8 * X + 128, 0, 255).astype(np.uint8),
        "offset": X + 1e9,
        "tiny values": X * 1e-60,
        "huge values": X * 1e60,
        "one column": X[:, :1],
        "far apart": (X + 1e5 * np.isin(LABELS, [0, 1])[:, None]).astype(np.float32),
        "copies": crowds,
        "all alike": np.ones_like(X),
        "near copies": (crowds + 1e-4 * rng.normal(size=X.shape)).astype(np.float32),
        "nearer than float32": crowds + 1e-10 * rng.normal(size=X.shape),
        "few, nearer than float32": np.hstack([crowds, crowds])[:400] + 1e-10 * rng.normal(size=(400, 24)),
    }[case]


@pytest.mark.parametrize(
    ("case", "metric"),
    [(case, "cosine") for case in ("float32", "tiny values", "copies", "near copies")]
    + [(case, "euclidean") for case in ("float32", "bytes", "offset", "tiny values", "huge values", "one column")]
    + [(case, "euclidean") for case in ("copies", "all alike", "near copies", "nearer than float32")]
    + [(case, "euclidean") for case in ("few, nearer than float32", "far apart")],
)
def test_distances_are_exact_and_each_row_comes_first(case, metric):
    rows = hard_rows(case)
    distances = check_own_graph(NeighborsTransformer(K, metric=metric), rows)
    assert case != "copies" or not distances.any()


@pytest.mark.usefixtures("always_indexed")
@pytest.mark.parametrize(
    ("case", "metric"), [("near copies", "cosine"), ("near copies", "euclidean"), ("nearer than float32", "euclidean")]
)
def test_the_index_too_is_right_among_near_copies(case, metric):
    check_own_graph(NeighborsTransformer(K, metric=metric), hard_rows(case))


def test_new_queries_and_the_fitted_rows_as_queries(fitted):
    rows = X.astype(np.float32)
    assert checked_recall(fitted.transform(QUERIES), QUERIES, rows, "euclidean") >= 0.95
    distances, found = fitted.kneighbors()
    assert found.shape == (len(X), K) and distances.all()
    np.testing.assert_array_equal(fitted.kneighbors(rows, K + 1, return_distance=False)[:, 0], np.arange(len(X)))


@pytest.mark.parametrize("n_rows", [150, len(X)])
def test_a_row_of_zeros_is_at_cosine_distance_one(n_rows):
    rows = np.vstack([np.zeros((2, 12)), X[:n_rows]])
    for dtype in np.float32, np.float64:
        found, distances = lines(NeighborsTransformer(3).fit_transform(rows.astype(dtype)))
        assert distances[:2].tolist() == [[0, 1, 1, 1]] * 2 and found[2:].min() == 2


def test_the_fewest_rows():
    assert NeighborsTransformer(1, mode="connectivity").fit_transform([[1, 2]]).toarray().tolist() == [[1]]
    pair = NeighborsTransformer(1, metric="euclidean")
    assert pair.fit_transform([[0, 0], [3, 4]]).toarray().tolist() == [[0, 5], [5, 0]]
    with pytest.raises(InputError, match="n_neighbors < n_samples_fit, but n_neighbors = 2, n_samples_fit = 2"):
        pair.kneighbors(n_neighbors=2)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("n_columns", [40, 20_000])
def test_sparse_rows_and_queries_give_what_dense_ones_give(n_columns, metric):
    rows = sparse.random_array((60, n_columns), density=0.4 if n_columns == 40 else 0.02, rng=0)
    expected = NeighborsTransformer(K, metric=metric).fit_transform(rows.toarray())
    transformer = NeighborsTransformer(K, metric=metric)
    for graph in transformer.fit_transform(rows), transformer.transform(rows.toarray()):
        np.testing.assert_array_equal(graph.indices, expected.indices)
        np.testing.assert_allclose(graph.data, expected.data, atol=1e-12)


def test_feature_names():
    frame = pd.DataFrame(SMALL[:, :2], columns=["a", "b"])
    transformer = NeighborsTransformer().fit(frame)
    assert transformer.feature_names_in_.tolist() == ["a", "b"]
    assert transformer.get_feature_names_out().tolist() == [f"neighborstransformer{row}" for row in range(150)]
    with pytest.raises(ValueError, match="same order"):
        transformer.transform(frame[["b", "a"]])


@pytest.mark.parametrize(
    ("name", "value"), [("metric", "manhattan"), ("mode", "ones"), ("n_neighbors", 0), ("recall", 2), ("n_jobs", 0)]
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(InputError, match=f"{name}.*{value}"):
        NeighborsTransformer(**{name: value}).fit(SMALL)


def test_it_owns_its_rows_writes_no_file_and_frees_its_index(fitted, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    monkeypatch.chdir(tmp_path)
    rows = X.astype(np.float32)
    transformer = clone(fitted).set_params(n_jobs=-1).fit(rows)
    rows[:] = 0
    np.testing.assert_array_equal(transformer.kneighbors(QUERIES), fitted.kneighbors(QUERIES))
    assert not list(tmp_path.iterdir())
    root = transformer._finder.store.root.url
    del transformer
    gc.collect()
    assert root not in memory._stores


@pytest.mark.usefixtures("always_indexed")
def test_a_pickle_answers_alike_in_another_process(tmp_path):
    transformer = NeighborsTransformer(K).fit(np.repeat(X[:110], 20, axis=0) + 1e-4 * X)  # Crowds need the source.
    assert isinstance(transformer._finder, Indexed)
    (tmp_path / "in").write_bytes(pickle.dumps((transformer, X[:55])))
    expected = transformer.kneighbors(X[:55])
    del transformer
    code = "import pickle, sys, numpy\nfitted, Q = pickle.load(open(sys.argv[1], 'rb'))\n"
    python(code + "numpy.save(sys.argv[2], fitted.kneighbors(Q))", tmp_path / "in", tmp_path / "out.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)


def test_a_classifier_in_a_pipeline(fitted):
    pipeline = make_pipeline(clone(fitted), KNeighborsClassifier(K, metric="precomputed"))
    assert pipeline.fit(X[:2100], LABELS[:2100]).score(X[2100:], LABELS[2100:]) == 1


def test_dbscan_finds_the_clusters_that_it_finds_alone():
    """Chains whose steps lie a millionth below or above eps."""
    steps = np.where(np.arange(len(X)) % 20, 1 - 1e-6, 1 + 1e-6)
    rows = np.cumsum(steps)[:, None] * [0.6, 0.8]
    pipeline = make_pipeline(
        NeighborsTransformer(K, metric="euclidean"), DBSCAN(1, min_samples=2, metric="precomputed")
    )
    assert pipeline.fit_predict(rows).tolist() == DBSCAN(1, min_samples=2).fit_predict(rows).tolist()
    assert pipeline[-1].labels_.max() + 1 == len(X) // 20


def test_tsne_keeps_the_clusters_apart():
    tsne = TSNE(perplexity=5, metric="precomputed", init="random", max_iter=300, random_state=0)
    points = make_pipeline(NeighborsTransformer(16, metric="euclidean"), tsne).fit_transform(SMALL)
    assert KNeighborsClassifier(3).fit(points, LABELS[:150]).score(points, LABELS[:150]) > 0.95


@pytest.mark.parametrize("k", [1, 5])
def test_the_recall_holds_without_counting_a_row_as_its_own_neighbour(k):
    rows = np.random.default_rng(0).normal(size=(4000, 96)).astype(np.float32)
    distances, _ = NeighborsTransformer(k, metric="euclidean").fit(rows).kneighbors(rows[:600], k + 1)
    kth = np.partition(cdist(rows[:600], rows), k)[:, [k]]
    assert (distances[:, 1:] <= kth * (1 + 1e-9)).mean() >= 0.95
