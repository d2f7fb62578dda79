import itertools

import numpy as np
import pytest
from helpers import blobs, hamming, run, summary, true_distances
from index_kinds import cases

from distimvh import Index, InputError, evaluate, make_hasher
from distimvh.index.search.exact import true_neighbors
from distimvh.metrics.ranking import average_precision, found_in_top
from distimvh.sources.vectors import as_vectors


def counts_of(n, p):
    return np.array([np.column_stack([np.subtract(n, p), p])])


@pytest.mark.parametrize(
    ("n", "p"), [([2, 3, 1], [1, 2, 0]), ([4], [2]), ([1, 0, 4, 2], [0, 0, 3, 1]), ([1, 1, 5], [1, 0, 5])]
)
def test_scores_are_means_over_all_orders_of_ties(n, p):
    levels = [itertools.permutations([1] * good + [0] * (size - good)) for size, good in zip(n, p, strict=True)]
    orders = np.array([sum(order, ()) for order in itertools.product(*levels)])
    found = orders.cumsum(axis=1)
    expected = (orders * found / np.arange(1, sum(n) + 1)).sum(axis=1).mean() / sum(p)
    assert average_precision(counts_of(n, p))[0] == pytest.approx(expected, abs=1e-12)
    assert [found_in_top(counts_of(n, p), k + 1)[0] for k in range(sum(n))] == pytest.approx(found.mean(axis=0))


def assert_scores(scores, distances, relevant):
    useful = relevant.any(axis=1)
    assert scores.n_without_relevant == (~useful).sum()
    distances, relevant = distances[useful], relevant[useful]
    counts = np.array(
        [np.bincount(2 * d + r, minlength=42).reshape(21, 2) for d, r in zip(distances, relevant, strict=True)]
    )
    assert scores.map == pytest.approx(average_precision(counts).mean())
    assert scores.recall_at[100] == pytest.approx((found_in_top(counts, 100) / relevant.sum(axis=1)).mean())
    for radius in (0, 3, 20):
        near = distances <= radius
        found = (near & relevant).sum(axis=1)
        assert scores.precision_by_radius[radius] == pytest.approx((found / np.maximum(near.sum(axis=1), 1)).mean())
        assert scores.recall_by_radius[radius] == pytest.approx((found / relevant.sum(axis=1)).mean())


def test_label_scores_in_every_form(index, path, X, Q, hasher, compute):
    rng, distances = np.random.default_rng(0), hamming(hasher.encode(X), hasher.encode(Q))
    rows, asked = rng.random((len(X), 70)) < 0.03, rng.random((len(Q), 70)) < 0.03
    assert_scores(evaluate(path, Q, labels=rows, query_labels=asked, **compute), distances, asked @ rows.T)
    lists = [[[f"tag {i}" for i in np.flatnonzero(row)] for row in matrix] for matrix in (rows, asked)]
    assert_scores(evaluate(index, Q, labels=lists[0], query_labels=lists[1]), distances, asked @ rows.T)
    rows, asked = rng.integers(2, 9, len(X)), rng.integers(0, 5, len(Q))
    assert_scores(
        evaluate(index, Q, labels=rows * 1.0, query_labels=asked.astype(str)), distances, asked[:, None] == rows
    )


@pytest.mark.usefixtures("any_lengths")
@pytest.mark.filterwarnings("ignore::distimvh.index.kinds.lengths.LengthWarning")
@cases("metric, compute", ("l2", "dask"), ("cosine", "three threads"), ("ip", "one thread"))
def test_true_neighbours_are_exact(tmp_path, path, X, Q, hasher, compute, metric):
    X, Q = (
        np.vstack([X, X, 2 * X, 3 * X, 0 * X[:2]]) + np.float32(300),
        Q + np.float32(300),
    )  # Defeats float32 products.
    np.save(tmp_path / "x.npy", X)
    index = Index.build(tmp_path / "x.npy", path, hasher, metric=metric, **compute)
    truth = true_neighbors(index._handle, as_vectors(Q), 7)
    np.testing.assert_array_equal(truth, index.search(Q, 7, rerank=len(X)).rows)
    distances = true_distances(X, Q, metric)
    np.testing.assert_allclose(np.take_along_axis(distances, truth, 1), np.sort(distances)[:, :7], atol=1e-12)


def test_neighbour_scores_from_a_file_or_computed(tmp_path, index, path, X, Q, hasher):
    truth = np.argsort(true_distances(X, Q, "l2"), axis=1)[:, :30]
    relevant = np.zeros((len(Q), len(X)), bool)
    np.put_along_axis(relevant, truth[:, :10], True, axis=1)
    assert_scores(evaluate(index, Q), hamming(hasher.encode(X), hasher.encode(Q)), relevant)
    np.savez(tmp_path / "q.npz", Q=Q, truth=truth)
    command = "evaluate", path, f"{tmp_path}/q.npz:Q", "--truth", f"{tmp_path}/q.npz:truth", "--rerank", 60
    expected = np.take_along_axis(relevant, index.search(Q, 10, rerank=60).rows, 1).mean()
    assert summary(*command)["recall_at"]["10"] == pytest.approx(expected)
    assert "first 10 listed neighbours" in run(*command).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": np.ones(1500)}, "query-labels"),
        ({"labels": np.ones(9), "query_labels": np.ones(70)}, "has 9 rows"),
        ({"labels": np.ones(1500), "query_labels": np.zeros(70)}, "no query has a relevant row"),
        ({"labels": np.ones((1500, 3)), "query_labels": np.ones(70)}, "differ in form"),
        ({"truth": np.full((70, 3), 1500)}, "lists row 1,500"),
    ],
)
def test_bad_truth(index, Q, arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(index, Q, **arguments)


def test_recall_with_ties_counts_any_row_as_near_as_the_last_true_neighbour(path):
    rng = np.random.default_rng(0)
    codes, queries = rng.random((2000, 64)) > 0.5, rng.random((20, 64)) > 0.5
    truth = (queries[:, None] != codes).sum(axis=2).argsort(axis=1, kind="stable")[:, :100]
    index = Index.from_codes(codes, path)
    scores = evaluate(index, queries, truth=truth, k=[5, 10])
    assert scores.recall_with_ties_at == {5: 0.5, 10: 1.0}
    assert 0.7 < scores.recall_at[10] < 0.95
    with pytest.raises(InputError, match="give --truth"):
        evaluate(index, queries)


def test_recall_with_ties_forgives_copies_but_not_misses(path, X, Q, hasher):
    index = Index.build(np.vstack([X, X]), path, hasher)
    later_copies = np.square(Q[:, None] - X).sum(axis=2).argmin(axis=1)[:, None] + len(X)
    exact = evaluate(index, Q, truth=later_copies, k=1, rerank=len(index))
    assert (exact.recall_at, exact.recall_with_ties_at) == ({1: 0.0}, {1: 1.0})
    assert evaluate(index, Q, truth=later_copies, k=1, rerank=1).recall_with_ties_at[1] < 0.5


def test_the_command_leaves_out_scores_that_do_not_apply(base, path, Q, tmp_path):
    Index.build(base, path)
    np.save(tmp_path / "q.npy", Q)
    lines = run("evaluate", path, tmp_path / "q.npy", "-k", 10).stdout.splitlines()
    assert lines[0].startswith("protocol:") and lines[-4] == "at k:"


@pytest.mark.parametrize("method", ["nearest", "imh", "itq", "imh-cells"])
def test_precision_at_10_is_that_of_the_hits_that_a_search_returns(path, method):
    X, labels = blobs(700, 12, spread=3)
    index = Index.build(X[50:], path, make_hasher(method, 24, random_state=0).fit(X[50:]))
    known = {"labels": labels[50:], "query_labels": labels[:50]}
    for rerank in (None, 30):
        expected = np.mean(labels[50:][index.search(X[:50], 10, rerank=rerank).rows] == labels[:50, None])
        assert evaluate(index, X[:50], k=1, rerank=rerank, **known).search_precision_at_10 == pytest.approx(expected)
        assert expected < 1
    assert evaluate(index, X[:50], rerank=5, **known).search_precision_at_10 is None


def test_each_score_of_nearest_is_that_of_a_search_for_its_own_k(path):
    rows, queries = np.split(np.random.default_rng(0).standard_normal((3100, 16)), [3000])
    index, truth = Index.build(rows, path), true_distances(rows, queries, "l2").argsort(axis=1)[:, :10]
    found = (index.search(queries, 10).rows[:, :, None] == truth[:, None]).any(axis=1).mean()
    scores = evaluate(index, queries)
    assert scores.recall_at[10] == pytest.approx(found) and found < 0.99 < scores.recall_at[1000]
