import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import flip_bit, run, true_distances

from distimvh import Index, InputError, compare, evaluate, make_hasher, train

GROUPS = np.arange(1500) % 100


@pytest.fixture(scope="module", params=[40, 128])
def hasher(X, request):
    return make_hasher("imh-cells", request.param, n_anchors=70, random_state=0).fit(X)


@pytest.fixture
def index(base, path, hasher):
    return Index.build(base, path, hasher, items={"id": np.arange(1500), "group": GROUPS}, shard_rows=400)


def slow_search(index, query, k, probes, eligible):
    """The documented estimate, in float64: rows, estimates and Hamming distances."""
    e, stored = index.model._encoder(None), index.get(rows=np.flatnonzero(eligible))
    offsets = query.astype(float) - e.mean - e.anchors
    cells = [cell for cell in np.argsort(np.square(offsets).sum(axis=1)) if cell in stored.cells]
    cells = cells[: max(probes, 1 + np.searchsorted(np.cumsum(np.bincount(stored.cells)[cells]), k))]
    y = (offsets @ e.weights)[stored.cells]
    spread = np.sqrt(np.square(y).mean(axis=1, keepdims=True))
    b, levels = (
        2.0 * np.unpackbits(stored.codes, axis=1, count=e.n_bits) - 1,
        np.sign(y) * (1 + 2 * (abs(y) > 0.98 * spread)),
    )
    estimates = (
        np.square(offsets).sum(axis=1)[stored.cells]
        + stored.norms**2
        - 2 * stored.norms * (b * levels * spread / 1.785).sum(axis=1)
    )
    order = [i for i in np.argsort(estimates, kind="stable") if stored.cells[i] in cells][:k]
    return stored.rows[order], (b != np.sign(y)).sum(axis=1)[order]


def test_a_row_is_stored_as_its_nearest_anchor_and_its_residual(index, X):
    e, stored = index.model._encoder(None), index.get(rows=range(1500))
    distances = true_distances(e.anchors, X - e.mean, "l2")
    np.testing.assert_array_equal(stored.cells, distances.argmin(axis=1))
    np.testing.assert_allclose(stored.norms, distances.min(axis=1), atol=1e-5)
    assert (
        np.mean(np.unpackbits(stored.codes, axis=1) == ((X - e.mean - e.anchors[stored.cells]) @ e.weights > 0)) > 0.995
    )


@pytest.mark.parametrize(
    ("k", "probes", "where"), [(10, 3, None), (200, 1, None), (5, 999, None), (12, 2, "group=7"), (99, 2, "group=7")]
)
def test_rows_are_ranked_by_the_documented_estimate(index, Q, k, probes, where):
    hits = index.search(Q[:20], k, probes=probes, where=where)
    rows, hamming = np.array(
        [slow_search(index, q, k, probes, GROUPS == 7 if where else GROUPS >= 0) for q in Q[:20]]
    ).swapaxes(0, 1)
    same = hits.rows == rows
    assert same.mean() > 0.99 and (hits.hamming == hamming)[same].all()  # Rounding may swap near ties.


def test_one_answer_for_any_sharding_and_runner(tmp_path, index, X, Q, hasher, compute):
    other = Index.build(np.vstack([X, X]), tmp_path / "other", hasher, shard_rows=170, **compute)
    twice = other.search(Q, 1000, probes=70).rows
    np.testing.assert_array_equal(twice[:, :10], other.search(Q, 10, probes=70).rows)
    assert (twice[:, :20:2] + 1500 == twice[:, 1:20:2]).mean() > 0.99  # Ties go to the lower row.
    other.delete(rows=range(1500, 3000))
    for queries, rerank in [(Q, None), (Q[:2], None), (Q, 40), (Q[:2], 40)]:
        ours, theirs = (i.search(queries, 7, probes=2, rerank=rerank) for i in (index, other))
        assert ours.to_table().drop(["id"]) == theirs.to_table()


def test_fewer_hits_are_a_prefix_of_more_while_the_probed_cells_hold_them(index, Q):
    sizes = np.bincount(index.get(rows=range(1500)).cells, minlength=70)
    e = index.model._encoder(None)
    probed = true_distances(e.anchors, Q - e.mean, "l2").argsort(axis=1)[:, :8]  # The default for 70 cells.
    few, held = index.search(Q, 10).rows, sizes[probed].sum(axis=1)
    np.testing.assert_array_equal(index.search(Q, held.min()).rows[:, :10], few)
    assert (index.search(Q, 1500).rows[:, :10] != few).any()  # More cells were visited, and held better rows.


def test_it_is_a_full_member(tmp_path, index, path, X, Q):
    np.save(tmp_path / "q.npy", Q)
    index.add(tmp_path / "q.npy", items={"id": np.arange(70), "group": np.zeros(70, int)}, upsert=True)
    before = index.search(Q, 5, rerank=50).to_table()
    index.compact(shard_rows=600)
    index.vacuum(0)
    flip_bit(next(path.glob("segments/*/norms/c/1")))
    assert len(index.verify(repair=True).repaired) == 1 and index.search(Q, 5, rerank=50).to_table() == before
    assert before["id"].to_pylist()[::5] == [str(n) for n in range(70)]
    assert index.search(ids=["0"], k=3, rerank=50).rows.tolist() == [before["row"].to_pylist()[1:4]]
    scores = evaluate(index, X[100:200] + 0.3, k=10, rerank=100, probes=20)
    assert scores.recall_at[10] > 0.95 and scores.map is None and scores.recall_by_radius is None
    run("export", path, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").column_names == ["row", "id", "code", "cell", "norm", "group"]
    assert len(run("search", path, tmp_path / "q.npy", "--probes", 2).stdout.splitlines()) == 701
    assert index.search(Q, where="group=999", rerank=20).rows.shape == (70, 0)


def test_what_needs_one_hamming_space_refuses(tmp_path, index, hasher, Q):
    codes = index.get(rows=[0]).codes
    for call in (
        lambda: index.within(Q, 2),
        lambda: index.search_codes(codes),
        lambda: index.export(tmp_path / "c.npy"),
        lambda: hasher.score(Q),
    ):
        with pytest.raises(InputError, match="only within one cell"):
            call()


@pytest.mark.parametrize("shape", ["fewer rows than anchors", "one huge cell"])
def test_lopsided_cells(path, X, Q, shape):
    corpus = X[:30] if shape == "fewer rows than anchors" else X / 100 + 50
    index = Index.build(corpus, path, train(X[:30], "imh-cells", n_anchors=100))
    assert index.n_bits == 64 and (len(corpus) == 30 or len(set(index.get(rows=range(1500)).cells)) == 1)
    np.testing.assert_array_equal(
        index.search(Q, 3, probes=1, rerank=1500).rows, true_distances(corpus, Q, "l2").argsort()[:, :3]
    )


def test_anchors_follow_the_corpus_and_compare_includes_it(X):
    assert train(np.tile(X, (2, 1)) + np.arange(3000)[:, None], "imh-cells", sample=2000)._encoder(None).n_cells == 110
    cells, _ = compare(X, methods="imh-cells", n_bits=64, seeds=[0, 1]).summary()
    assert cells["map"] is None and cells["recall_at_100"] > 0.8
