"""Re-ranking queries of another view, against the product of `Model.embed` for every pair."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from format_1 import in_format
from helpers import assert_same, blobs, hamming, true_distances

from distimvh import Index, InputError, SourceChangedError, make_hasher
from distimvh.encoding.encoder import Encoder
from distimvh.index.search import across_views, batches
from distimvh.sources.base import Source

IMAGE, TEXT = blobs(600, 20)[0], blobs(600, 8, seed=1, spread=0.4)[0]
IMAGE[300:320] = IMAGE[:20]  # Equal scores, which the row number orders.
ASKED, ROWS = TEXT[:40], np.arange(600)
ITEMS = pa.table({"id": ROWS.astype(str), "doc": ROWS // 7})


@pytest.fixture(scope="module")
def model():
    return make_hasher("cca-itq", 12, random_state=0).fit({"image": IMAGE, "text": TEXT}).model_


@pytest.fixture
def images(tmp_path):
    np.save(tmp_path / "images.npy", IMAGE)
    return tmp_path / "images.npy"


@pytest.fixture
def index(images, path, model):
    return Index.build(images, path, model, view="image", items=ITEMS, shard_rows=250)


def all_distances(model):
    asked, stored = model.embed(ASKED, "text").astype(np.float64), model.embed(IMAGE, "image").astype(np.float64)
    return -(asked[:, None] * stored).sum(axis=2)


def assert_reranked(hits, model, k, depth, eligible=ROWS):
    bits, distances = hamming(model.encode(IMAGE, "image"), model.encode(ASKED, "text")), all_distances(model)
    candidates = np.sort(eligible[np.argsort(bits[:, eligible], axis=1, kind="stable")[:, :depth]], axis=1)
    order = np.argsort(np.take_along_axis(distances, candidates, 1), axis=1, kind="stable")[:, :k]
    rows = np.take_along_axis(candidates, order, 1)
    np.testing.assert_array_equal(hits.rows, rows)
    np.testing.assert_allclose(hits.distances, np.take_along_axis(distances, rows, 1), atol=1e-12)
    np.testing.assert_array_equal(hits.hamming, np.take_along_axis(bits, rows, 1))


def test_every_runner_orders_by_the_product_of_real_values(tmp_path, index, path, model, compute):
    opened = Index.open(path, **compute)
    hits = opened.search(ASKED, 10, view="text", rerank=50)
    assert_reranked(hits, model, 10, 50)
    assert_same(hits, index.search(ASKED, 10, view="text", rerank=50))
    assert_reranked(opened.search(ASKED, 600, view="text", rerank=10**6), model, 600, 600)
    opened.search(ASKED, 10, view="text", rerank=50, output=f"{tmp_path}/hits/")
    np.testing.assert_array_equal(pq.read_table(tmp_path / "hits")["distance"], hits.distances.ravel())


def test_filters_deletions_and_several_sources(tmp_path, path, model):
    pq.write_table(pa.table({"vector": list(IMAGE[:350])}), tmp_path / "first.parquet", row_group_size=100)
    index = Index.build(tmp_path / "first.parquet", path, model, view="image", items=ITEMS[:350])
    index.add(IMAGE[350:], items=ITEMS[350:])
    index.delete(rows=ROWS[::3])
    eligible = ROWS[(ROWS % 3 > 0) & (ROWS // 7 > 20)]
    assert_reranked(index.search(ASKED, 10, view="text", rerank=50, where="doc>20"), model, 10, 50, eligible)
    assert index.search(ASKED, 10, view="text", rerank=50, where="doc>999").distances.shape == (40, 0)
    assert index.search(ASKED[:0], 10, view="text", rerank=50).distances.shape == (0, 10)


def test_each_group_is_ranked_by_its_best_row(index, model):
    hits = index.search(ASKED, 5, view="text", rerank=600, per="doc")
    for found, distances in zip(hits.rows, all_distances(model), strict=True):
        order = np.argsort(distances, kind="stable")
        np.testing.assert_array_equal(found, order[np.sort(np.unique(order // 7, return_index=True)[1])][:5])


def test_batches_pieces_and_lone_fetches_change_nothing(index, monkeypatch):
    whole = index.search(ASKED, 10, view="text", rerank=50)
    monkeypatch.setattr(batches, "_BATCH_VALUES", 50 * 7)
    monkeypatch.setattr(across_views, "_PIECE_VALUES", 20 * 33)
    streamed = list(index.iter_search(ASKED, 10, view="text", rerank=50))
    assert len(streamed) == 6
    np.testing.assert_array_equal(np.vstack([hits.distances for hits in streamed]), whole.distances)
    monkeypatch.setattr("distimvh.index.originals.vectors.SourceBlock.takes_singly", lambda block, rows: True)
    assert_same(index.search(ASKED, 10, view="text", rerank=50), whole)


def test_a_row_is_embedded_once_for_all_queries(index, path, monkeypatch):
    embed, n_rows = Encoder.embed, []

    def counting(encoder: Encoder, source: Source):
        n_rows.append(len(source))
        return embed(encoder, source)

    monkeypatch.setattr(Encoder, "embed", counting)
    Index.open(path, n_threads=3).search(ASKED, 10, view="text", rerank=600)
    assert sum(n_rows) == len(IMAGE) + len(ASKED)


@pytest.mark.parametrize("number", [1, 2])
def test_both_formats_rerank_and_notice_a_changed_row(images, path, model, number):
    Index.build(images, path, model, view="image")
    index = in_format(number, path)
    hits = index.search(ASKED, 10, view="text", rerank=50)
    assert_reranked(hits, model, 10, 50)
    changed = IMAGE.copy()
    changed[hits.rows[0, 0], 3] += 0.001
    np.save(images, changed)
    with pytest.raises(SourceChangedError, match=r"images\.npy"):
        index.search(ASKED, 10, view="text", rerank=50)


def test_the_index_s_own_view_keeps_exact_distances(index):
    hits = index.search(IMAGE[:5] + 1, 3, view="image", rerank=600)
    np.testing.assert_allclose(hits.distances, np.sort(true_distances(IMAGE, IMAGE[:5] + 1, "l2"))[:, :3])


def test_what_cannot_cross_views_is_refused(index):
    with pytest.raises(InputError, match="stored rows are of the index's view 'image'"):
        index.search(rows=[0], view="text", rerank=50)
    with pytest.raises(InputError, match="no view 'sound'"):
        index.search(ASKED, view="sound", rerank=50)
    with pytest.raises(InputError, match="use --radius"):
        index.within(ASKED, max_distance=1.0, view="text")
