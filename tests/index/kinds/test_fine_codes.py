"""Hits of `imh` and `imvh` go by (Hamming distance, fine distance, row), in every kind of search."""

import numpy as np
import pytest

from distimvh import IMH, IMVH, DamagedError, Index, InputError, load_model, make_hasher, train
from distimvh.sources.memory import ArraySource

ROWS = np.arange(1500)


@pytest.fixture(scope="module")
def model(X):
    return IMH(20, n_anchors=20, random_state=0).fit(X).model_


@pytest.fixture
def index(base, path, model, monkeypatch):
    monkeypatch.setattr("distimvh.index.kinds.buckets.blocks._BLOCK_ROWS", 800)
    return Index.build(base, path, model, items={"id": ROWS, "n": ROWS, "doc": ROWS % 37}, shard_rows=400)


def distances(asked, stored):
    return np.bitwise_count(asked[:, None] ^ stored).sum(axis=2, dtype=np.int64)


def ranking(model, Q, X, rows=ROWS, views=(None, None)):
    """All of `rows` in each query's order, by a full sort."""
    first, fine = (
        distances(*(encoder(view).encode(ArraySource(V, "rows")) for V, view in zip((Q, X[rows]), views, strict=True)))
        for encoder in (model._encoder, model._fine_encoder)
    )
    return rows[np.lexsort((fine, first))]


def test_the_order_is_the_same_on_any_runner(index, path, model, X, Q, compute):
    opened, expected = Index.open(path, **compute), ranking(model, Q, X)
    first = distances(model.encode(Q), model.encode(X))
    assert (expected[:, :10] != np.argsort(first, kind="stable")[:, :10]).mean() > 0.5
    for n_queries, k in ((70, 10), (1, 10), (3, 1500)):
        hits = opened.search(Q[:n_queries], k)
        np.testing.assert_array_equal(hits.rows, expected[:n_queries, :k])
        np.testing.assert_array_equal(hits.hamming, np.sort(first)[:n_queries, :k])


@pytest.mark.parametrize("least", [0, 700, 1480])
def test_filters_and_groups_keep_the_order(index, model, X, Q, least):
    expected = ranking(model, Q, X, ROWS[least:])
    np.testing.assert_array_equal(index.search(Q, 10, where=f"n>={least}").rows, expected[:, :10])
    firsts = [line[np.sort(np.unique(line % 37, return_index=True)[1])[:10]] for line in expected]
    hits = index.search(Q, 10, where=f"n>={least}", per="doc")
    np.testing.assert_array_equal(hits.rows, firsts)
    first = distances(model.encode(Q), model.encode(X))
    np.testing.assert_array_equal(hits.hamming, np.take_along_axis(first, hits.rows, axis=1))


def test_the_order_chooses_the_candidates_to_rerank(index, model, X, Q):
    np.testing.assert_array_equal(np.sort(index.search(Q, 9, rerank=9).rows), np.sort(ranking(model, Q, X)[:, :9]))


def test_stored_rows_bring_their_fine_codes(index, base, model, X):
    base.unlink()
    others = np.array([line[line != row][:5] for row, line in enumerate(ranking(model, X, X))])
    np.testing.assert_array_equal(index.graph(5).rows, others)
    np.testing.assert_array_equal(index.search(rows=[1400, 3], k=5).rows, others[[1400, 3]])


def test_codes_lookups_and_exports_know_only_the_first_code(index, model, X, Q, tmp_path):
    first = distances(model.encode(Q), model.encode(X))
    np.testing.assert_array_equal(index.search_codes(model.encode(Q), 200).rows, first.argsort(kind="stable")[:, :200])
    np.testing.assert_array_equal(index.within(Q, radius=0).rows, np.nonzero(first == 0)[1])
    index.export(tmp_path / "codes.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "codes.npy"), model.encode(X))


def test_the_order_outlasts_adds_deletes_and_compaction(index, model, X, Q):
    every, live = np.vstack([X, Q]), np.arange(1570)[np.arange(1570) % 3 > 0]
    index.search(Q, 10)
    index.add(Q, items={"id": np.arange(1500, 1570), "n": np.arange(70), "doc": np.arange(70)})
    index.delete(rows=np.arange(0, 1570, 3))
    for change in (index.verify, index.compact, lambda: index.vacuum(0), index.verify):
        change()
        np.testing.assert_array_equal(index.search(Q, 10).rows, ranking(model, Q, every, live)[:, :10])
    assert index._handle.manifest.stored_rows == len(live)


def test_lost_fine_codes_are_noticed_and_repaired(index, path, Q):
    (chunk,) = path.glob("segments/*/fine/c/1/0")
    content = chunk.read_bytes()
    chunk.unlink()
    with pytest.raises(DamagedError, match="fine/c/1/0"):
        index.search(Q, 10)
    index.verify(repair=True)
    assert chunk.read_bytes() == content


def test_retraining_gives_an_index_fine_codes(base, path, X, Q):
    plain = train(X, "imh", 20, n_anchors=20, fine_bits=0)
    del plain.params["fine_bits"]  # As in a model from before there were any.
    index = Index.build(base, path, plain)
    by_row = distances(plain.encode(Q), plain.encode(X)).argsort(kind="stable")
    np.testing.assert_array_equal(index.search(Q, 10).rows, by_row[:, :10])
    index.retrain()
    np.testing.assert_array_equal(index.model.encode(X), plain.encode(X))
    np.testing.assert_array_equal(index.search(Q, 10).rows, ranking(index.model, Q, X)[:, :10])


def test_across_views_the_fine_code_finds_partners(path, tmp_path, X):
    views, labels = {"a": X[:400], "b": X[:400, ::-1] + 1}, X[:400, 0] > np.median(X[:, 0])
    plain, fine = (IMVH(8, features="linear", fine_bits=n, random_state=0).fit(views, labels) for n in (0, 100))
    np.testing.assert_array_equal(fine.embed(X, "a"), plain.embed(X, "a"))
    fine.save(tmp_path / "model.npz")
    asked, found = X[400:500, ::-1] + 1, []
    for model in (plain.model_, load_model(tmp_path / "model.npz")):
        hits = Index.build(X, path, model, view="a", overwrite=True).search(asked, 10, view="b")
        found.append((hits.rows == np.arange(400, 500)[:, None]).any(axis=1).mean())
    np.testing.assert_array_equal(hits.rows, ranking(fine.model_, asked, X, views=("b", "a"))[:, :10])
    assert found[1] > found[0] + 0.2


def test_only_our_settings_have_fine_codes():
    lengths = {name: make_hasher(name)._fine_bits() for name in ("imh", "imvh", "imh-le", "imh-tsne", "imvh-paper")}
    assert lengths == {"imh": 256, "imvh": 256, "imh-le": 0, "imh-tsne": 0, "imvh-paper": 0}


@pytest.mark.parametrize("fine_bits", [-1, 257, 1.5, True])
def test_other_lengths_are_refused(X, fine_bits):
    with pytest.raises(InputError, match="fine_bits must be a whole number from 0 to 256"):
        IMH(fine_bits=fine_bits).fit(X)
