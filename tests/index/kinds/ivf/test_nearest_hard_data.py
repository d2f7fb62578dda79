"""The default recall holds for queries unlike the rows, and where the codes alone cannot order the hits."""

import numpy as np
import pytest
from helpers import assert_same, recall, true_distances
from nearest_data import METRICS

from distimvh import Index, SourceChangedError
from distimvh.index.originals.vectors import StoredVectors

FLOOR = 0.93
_MIXING = np.random.default_rng(1).normal(size=(16, 32)) / 4


def draw(rng, n):
    return (rng.normal(size=(n, 16)) @ _MIXING).astype(np.float32)


def shaken(rng, rows, size):
    return (rows + size * rng.normal(size=rows.shape)).astype(np.float32)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def build(tmp_path):
    def build(rows, **options):
        np.save(tmp_path / "x.npy", rows)
        return Index.build(tmp_path / "x.npy", tmp_path / "index", **options)

    return build


@pytest.fixture
def reads(monkeypatch):
    """An entry for each time that rows are looked up in the source."""
    calls, blocks = [], StoredVectors.blocks
    monkeypatch.setattr(StoredVectors, "blocks", lambda self, rows: calls.append(len(rows)) or blocks(self, rows))
    return calls


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("n_copies", "noise"), [(12, 0.15), (2, 0), (2, 0.002), (8, 0.005)])
def test_new_queries_among_rows_in_families(rng, build, metric, n_copies, noise):
    rows, queries = shaken(rng, np.repeat(draw(rng, 7200 // n_copies), n_copies, axis=0), noise), draw(rng, 400)
    index = build(rows, metric=metric)
    for k in (1, 3, 10):
        assert recall(index.search(queries, k), rows, queries, metric) > FLOOR


@pytest.mark.parametrize("metric", METRICS)
def test_queries_whose_own_cluster_is_filtered_out_or_deleted(rng, build, metric):
    centres, kinds = rng.normal(size=(60, 32)), rng.integers(60, size=7000)
    rows, queries = shaken(rng, centres[kinds], 0.8), shaken(rng, centres[rng.integers(15, size=200)], 0.8)
    index = build(rows, metric=metric, items={"id": range(7000), "kind": kinds})
    for options in ({}, {"rerank": 40}, {"k": 1}):
        assert recall(index.search(queries, where="kind>=15", **options), rows, queries, metric, kinds >= 15) > FLOOR
    index.delete(where="kind<15")
    assert recall(index.search(queries), rows, queries, metric, kinds >= 15) > FLOOR


def fine_families(rng, n_families):
    rows = shaken(rng, np.repeat(rng.normal(size=(n_families, 32)), 8, axis=0), 0.005)
    return rows, shaken(rng, rows[:200], 0.005)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n_families", [30, 300])
def test_rows_finer_than_the_codes_are_measured_unasked(rng, build, caplog, metric, n_families):
    rows, queries = fine_families(rng, n_families)
    items = {"id": range(len(rows)), "pair": np.arange(len(rows)) // 2}
    index, truth = build(rows, metric=metric, items=items), true_distances(rows, queries, metric)
    assert recall(index.search(queries, 3), rows, queries, metric) > 0.98
    best_pairs = truth.reshape(len(queries), -1, 2).min(axis=2).argsort(axis=1)[:, :2]
    assert np.mean(index.search(queries, 2, per="pair").rows // 2 == best_pairs) > FLOOR
    others = true_distances(rows, rows[:200], metric) + np.diag(np.full(len(rows), np.inf))[:200]
    assert np.mean(index.graph(1).rows[:200, 0] == others.argmin(axis=1)) > FLOOR and not caplog.text


def test_a_crowd_too_rare_for_the_calibration_is_measured_too(rng, build):
    rows = draw(rng, 8000)
    rows[:40] = shaken(rng, np.tile(rows[0], (40, 1)), 0.003)
    index = build(rows)
    for queries in (shaken(rng, np.tile(rows[0], (100, 1)), size) for size in (0.003, 0.3)):
        assert recall(index.search(queries, 5), rows, queries) > FLOOR


@pytest.mark.parametrize("every", [2, 10])
def test_clusters_too_tight_and_far_for_the_centroids_to_divide(rng, build, every):
    rows = (rng.normal(0, 6, (8, 12))[rng.integers(8, size=2200)] + rng.normal(size=(2200, 12))).astype(np.float32)
    rows[::every] += 1e5
    queries = rows[: 100 * every : every] + np.float32(0.5)
    assert recall(build(rows).search(queries, 16), rows, queries) > FLOOR


def test_the_answer_is_the_same_alone_and_on_any_runner(rng, path, compute):
    rows, queries = fine_families(rng, 100)
    expected = Index.build(rows, path, n_threads=1)
    index, hits = Index.open(path, sources=rows, **compute), expected.search(queries, 3)
    assert_same(index.search(queries, 3), hits)
    assert_same(index.graph(3), expected.graph(3))
    assert np.array_equal(index.search(queries[7], 3).distances[0], hits.distances[7])


@pytest.mark.parametrize("loss", ["gone", "changed"])
def test_without_the_source_the_codes_answer_with_a_warning(rng, tmp_path, build, caplog, compute, loss):
    rows, queries = fine_families(rng, 100)
    build(rows)
    (tmp_path / "x.npy").unlink()
    if loss == "changed":
        np.save(tmp_path / "x.npy", -rows)
    for search in (lambda index: index.search(queries, 3), lambda index: index.graph(3)):
        caplog.clear()
        hits = search(Index.open(tmp_path / "index", **compute))
        assert (hits.rows[:200] // 8 == np.arange(200)[:, None] // 8).all() and "too close" in caplog.text
    with pytest.raises(SourceChangedError):
        Index.open(tmp_path / "index").search(queries, 3, rerank=20)


@pytest.mark.parametrize("kind", ["small", "large", "exact copies", "ties"])
def test_ordinary_rows_and_ties_read_no_source(rng, build, reads, caplog, kind):
    rows, queries = draw(rng, 300 if kind == "small" else 5000), draw(rng, 200)
    if kind == "exact copies":
        rows = np.repeat(rows[:250], 20, axis=0)
    if kind == "ties":
        rows, queries = np.split((rng.random((3200, 256)) < 1.2 / np.arange(1, 257) ** 0.9).astype("f4"), [3000])
    index = build(rows)
    reads.clear()
    for k in (1, 10, 100):
        assert recall(index.search(queries, k), rows, queries) > FLOOR
    assert not reads and not caplog.text


def test_a_join_by_the_inner_product_finds_rare_pairs(rng, build):
    rows = rng.normal(size=(4500, 48))
    rows, queries = np.split((rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32), [4000])
    index, n_pairs = build(rows, metric="ip"), np.count_nonzero(queries @ rows.T >= 0.5)
    found = {target: len(index.within(queries, max_distance=-0.5, recall=target).rows) for target in (0.7, None, 1)}
    assert 0.7 * n_pairs < found[0.7] < found[None] and 0.97 * n_pairs < found[None] <= found[1] == n_pairs


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_a_join_without_the_source_allows_for_the_estimates(rng, path, metric):
    rows = draw(rng, 4000)
    Index.build(rows, path, metric=metric)
    copies = Index.open(path).within(rows[:500], max_distance=0)
    assert copies.rows.tolist() == list(range(500)) and not copies.distances.any()
    queries = draw(rng, 200)
    distances = true_distances(rows, queries, metric)
    found = Index.open(path).within(queries, max_distance=(limit := np.quantile(distances, 0.003)))
    n_right = np.count_nonzero(distances[np.repeat(range(200), np.diff(found.offsets)), found.rows] <= limit)
    assert n_right > 0.97 * np.count_nonzero(distances <= limit) and n_right > 0.9 * len(found.rows)
