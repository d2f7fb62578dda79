"""An index with leading axes gives the answers of whole codes: for any query, job, runner and change."""

import numpy as np
import pytest
from helpers import assert_same, recall, true_distances

from distimvh import DamagedError, Index, load_model, train
from distimvh.encoding.leading_quantiser import LeadingQuantiser
from distimvh.hashers.nearest.estimator import Nearest
from distimvh.index.kinds.ivf import lists, searcher, shortlists
from distimvh.kernels.ivf import shortlist

N, DIM = 5000, 70
_SPECTRUM = 1 / (1 + np.arange(DIM) / 3)
_TURN = np.linalg.qr(np.random.default_rng(1).normal(size=(DIM, DIM)))[0]


def draw(n, seed, spectrum=_SPECTRUM):
    return (np.random.default_rng(seed).normal(size=(n, DIM)) * spectrum @ _TURN + 0.1).astype(np.float32)


X, Q = draw(N, 0), draw(200, 1)
ITEMS = {"id": range(N), "n": np.arange(N), "group": np.arange(N) % 500}


@pytest.fixture(autouse=True)
def sixteen_axes(monkeypatch):
    """So few rows would otherwise be scanned in one stage."""
    monkeypatch.setattr(Nearest, "_n_axes", 16)


@pytest.fixture
def index(tmp_path, path):
    np.save(tmp_path / "x.npy", X)
    return Index.build(tmp_path / "x.npy", path, items=ITEMS, shard_rows=1300, n_threads=1)


def test_the_data_chooses_the_axes_and_given_bits_rule_them_out(monkeypatch):
    monkeypatch.setattr(Nearest, "_n_axes", None)
    monkeypatch.setattr(Nearest, "_corpus_rows", 10**6)
    rows = draw(3000, 0, _SPECTRUM**2)

    def quantiser(rows, **options):
        return Nearest(n_anchors=20, random_state=0, **options).fit(rows).model_._encoder(None)

    assert quantiser(rows).n_axes <= 32
    far_apart = rows + np.float32(300) * (np.arange(3000) % 2)[:, None]
    for plain in (quantiser(draw(3000, 0, 1)), quantiser(far_apart), quantiser(rows, n_bits=8 * DIM)):
        assert not isinstance(plain, LeadingQuantiser)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_any_queries_get_their_neighbours_and_distances(path, metric):
    Index.build(X, path, metric=metric)
    index, off_the_axes = Index.open(path), draw(200, 2, np.arange(DIM) >= 16)
    along_one_axis = X[:200] + np.float32(0.05) * _TURN[0].astype(np.float32)
    for queries in (Q, off_the_axes, along_one_axis, draw(200, 3, 5 * (np.arange(DIM) == 17))):
        truth = true_distances(X, queries, metric)
        for k in (1, 10, 100):
            hits = index.search(queries, k)
            assert recall(hits, X, queries, metric) > 0.93
        np.testing.assert_allclose(hits.distances, np.take_along_axis(truth, hits.rows, 1), 0.08, 0.005)


def test_at_full_recall_the_first_stage_loses_nothing(index):
    everything = index.search(Q, N, recall=1)
    assert np.mean(index.search(Q, 10, recall=1, rerank=10).rows[:, :, None] == everything.rows[:, None, :10]) == 0.1


def test_one_answer_on_any_runner_and_in_any_batch(index, path, compute, monkeypatch):
    searches = [{}, {"k": 300}, {"where": "n<400"}, {"per": "group"}, {"rerank": 30}]
    expected, near = [index.search(Q, **options) for options in searches], index.within(Q, max_distance=1.3)
    monkeypatch.setattr(searcher, "_SMALL_INDEX_BYTES", 0)
    monkeypatch.setattr(lists, "_CACHE_BYTES", 100_000)
    other = Index.open(path, **compute)
    for options, hits in zip(searches, expected, strict=True):
        assert_same(other.search(Q, **options), hits)
        assert np.array_equal(other.search(Q[7], **options).distances[0], hits.distances[7])
    assert_same(other.within(Q, max_distance=1.3), near)


def test_a_full_log_and_pruned_shortlists_change_no_answer(index, monkeypatch):
    expected = index.search(Q, 300)
    monkeypatch.setattr(shortlists, "_PRUNED_FROM", 100)
    monkeypatch.setattr(shortlists, "_PRUNED_FROM_EACH", 0)
    monkeypatch.setattr(shortlist._by_thread, "arrays", np.empty((2, 135_000, 2), np.int64))
    assert_same(index.search(Q, 300), expected)


def test_a_row_finds_itself_first_however_long_its_tail(path):
    rows = draw(3000, 0, 1) * np.random.default_rng(0).uniform(0.2, 1, (3000, 1)).astype(np.float32)
    assert np.array_equal(Index.build(rows, path).search(rows, 1).rows[:, 0], np.arange(3000))


@pytest.mark.parametrize(("metric", "n_axes"), [("l2", 16), ("l2", 0), ("ip", 0)])
def test_centroids_in_two_levels(path, tmp_path, monkeypatch, metric, n_axes):
    for name, value in {"_TWO_LEVELS_FROM": 200, "_CHILDREN": 8, "TRIED_ROWS": 500, "_OPENED_SHARE": 0.6}.items():
        monkeypatch.setattr(f"distimvh.hashers.nearest.kmeans.{name}", value)
    monkeypatch.setattr("distimvh.encoding.centroids._FEWEST_PARENTS_PER_OPENED", 0)
    monkeypatch.setattr(Nearest, "_n_axes", n_axes)
    Index.build(rows := np.vstack([X, X[:100]]), path, metric=metric, n_anchors=300)
    index = Index.open(path)
    assert 2 <= index.model._encoder(None).parents_opened[0] < 23
    for queries in (Q, draw(200, 2, 0.2)):
        assert recall(index.search(queries), rows, queries, metric) > 0.93
    if metric == "l2":
        assert index.duplicates(0.01).num_rows == 100


def test_filters_groups_joins_and_the_graph(index):
    truth = true_distances(X, Q, "l2")
    for stop in (3000, 400, 20):
        assert recall(index.search(Q, where=f"n<{stop}"), X, Q, live=np.arange(N) < stop) > 0.93
    best_groups = truth.reshape(len(Q), -1, 500).min(axis=1).argsort(axis=1)[:, :10]
    assert np.mean(list(map(np.isin, index.search(Q, per="group").rows % 500, best_groups))) > 0.93
    for limit in np.quantile(truth, [0.001, 0.05]):
        assert 0.97 < len(index.within(Q, max_distance=limit).rows) / np.count_nonzero(truth <= limit) <= 1
    nearest = true_distances(X, X[:200], "l2").argsort(axis=1)[:, 1:6]
    assert np.mean(list(map(np.isin, index.graph(5).rows[:200], nearest))) > 0.93


def test_copies_and_crowds(path):
    rng = np.random.default_rng(0)
    crowd = X[0] + rng.normal(0, 1e-4, (1500, DIM)).astype(np.float32)
    rows = np.vstack([X[:3000], crowd, np.tile(X[1], (1500, 1)), X[2:300], crowd[:200]])
    index = Index.build(rows, path)
    assert index.duplicates(0.0).num_rows == 1500 + 298 + 200
    assert index.duplicates(0.01).num_rows == len(rows) - 3000
    assert recall(index.search(crowd[:50] + np.float32(1e-4), 5), rows, crowd[:50] + np.float32(1e-4)) > 0.93
    assert index.search(np.tile(X[1], (40, 1)), 3).rows.tolist() == [[1, 4500, 4501]] * 40
    assert len(Index.open(path).within(X[2:300], max_distance=0).rows) == 2 * 298


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("kind", ["huge outliers", "zero rows", "low rank", "far clusters"])
def test_awkward_rows(path, metric, kind):
    rows, queries = X[:2000].copy(), Q.copy()
    if kind == "huge outliers":
        rows[::400] *= 1e12
    elif kind == "zero rows":
        rows[::3], queries[::9] = 0, 0
    elif kind == "low rank":
        rows, queries = (draw(n, n, np.arange(DIM) < 5) for n in (2000, 200))
    else:
        rows, queries = (each + np.float32(300) * (np.arange(len(each)) % 2)[:, None] for each in (rows, queries))
    assert recall(Index.build(rows, path, metric=metric).search(queries), rows, queries, metric) > 0.93


def test_changes_and_repair(index, path):
    drifted, queries = np.split(draw(2200, 5, _SPECTRUM[::-1]), [2000])
    index.add(drifted, items={"id": range(N, N + 2000), "n": range(2000), "group": range(2000)})
    index.delete(rows=range(0, N, 3))
    rows, asked = np.vstack([X, drifted]), np.vstack([Q, queries])
    live = (np.arange(N + 2000) % 3 > 0) | (np.arange(N + 2000) >= N)
    expected = index.search(asked)
    assert recall(expected, rows, asked, live=live) > 0.93
    index.compact()
    index.vacuum(0)
    assert_same(index.search(asked), expected)
    assert np.array_equal(index.get(rows=[1, N]).codes, index.model.encode(rows[[1, N]]))
    next(path.glob("cells/*/0")).unlink()
    assert index.verify(repair=True).repaired
    index.retrain(seed=1)
    assert isinstance(index.model._encoder(None), LeadingQuantiser)


def test_a_model_is_saved_in_format_3_and_its_shapes_are_checked(tmp_path):
    (model := train(X, "nearest")).save(tmp_path / "m.npz")
    assert np.array_equal(load_model(tmp_path / "m.npz").encode(Q), model.encode(Q))
    with np.load(tmp_path / "m.npz") as saved:
        assert b'"format": 3' in saved["distimvh_model"].tobytes()
        np.savez(tmp_path / "cut.npz", **dict(saved) | {"0/axes": saved["0/axes"][:, :8]})
    with pytest.raises(DamagedError, match="leading"):
        load_model(tmp_path / "cut.npz")
