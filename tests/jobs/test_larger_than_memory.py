"""An index that outgrows the caches gives the same answers, and is read about once a round for all queries."""

import numpy as np
import pytest
from helpers import assert_same
from pyarrow import parquet

from distimvh import DamagedError, Index
from distimvh.cache import CACHE
from distimvh.hashers.nearest.estimator import Nearest
from distimvh.index.kinds.ivf import searcher
from distimvh.index.kinds.ivf.storage import list_files
from distimvh.index.search import batches
from distimvh.jobs import searches, split_index

N, DIM = 20_000, 48
ROWS = (np.random.default_rng(0).normal(size=(N + 2000, DIM)) / (1 + np.arange(DIM))).astype(np.float32)


@pytest.fixture(scope="module", params=[{}, {"n_bits": 4 * DIM}], ids=["leading axes", "four bits"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    np.save(folder / "x.npy", ROWS[:N])
    np.save(folder / "q.npy", ROWS[N:])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Nearest, "_n_axes", 16)
        Index.build(folder / "x.npy", folder / "index", items={"id": range(N), "g": np.arange(N) % 99}, **request.param)
    return folder


@pytest.fixture
def shrink(folder, monkeypatch):
    """Gives a function that makes the cache a quarter of the index. It returns a list of the shares read since."""
    size, read, shares = sum(file.stat().st_size for file in folder.glob("index/cells/*/[0-9]*")), list_files._read, []

    def counted(location, start, stop):
        shares.append((stop - start) / size)
        return read(location, start, stop)

    def shrink():
        CACHE.clear()
        monkeypatch.setattr(CACHE, "max_bytes", size // 4)
        monkeypatch.setattr(list_files, "_read", counted)
        monkeypatch.setattr(searcher, "_SMALL_INDEX_BYTES", 0)
        return shares

    return shrink


def test_streamed_lists_give_the_same_answers(folder, shrink, monkeypatch):
    index, queries = Index.open(folder / "index", n_threads=1), ROWS[N : N + 100]
    options = [{}, {"where": "g<5"}, {"per": "g"}, {"recall": 1}]
    expected, pairs = [index.search(queries, **each) for each in options], index.duplicates(0.3)
    shrink()
    monkeypatch.setattr("distimvh.index.kinds.ivf.lists._STREAMED_BYTES", 200_000)
    for each, hits in zip(options, expected, strict=True):
        assert_same(index.search(queries, **each), hits)
    assert pairs.num_rows and index.duplicates(0.3) == pairs


def test_batches_are_joined(folder, shrink, monkeypatch):
    index = Index.open(folder / "index", n_threads=1)
    expected, shares = index.search(folder / "q.npy", 10, rerank=10), shrink()
    monkeypatch.setattr(batches, "MAX_QUERIES", 125)
    assert_same(index.search(folder / "q.npy", 10, rerank=10), expected)
    assert 0.9 < sum(shares) < 2.1


def test_a_folder_splits_the_index_once_that_moves_less(folder, shrink, monkeypatch, tmp_path):
    index = Index.open(folder / "index", n_threads=1)
    expected, shares = index.search(folder / "q.npy", 10, rerank=10).to_table(), shrink()
    monkeypatch.setattr(searches, "_PIECE_QUERIES", 200)
    monkeypatch.setattr(searcher, "_USUAL_SEATS", 0)
    monkeypatch.setattr(searcher, "_CACHES_PER_SEAT", 4)
    index.search(folder / "q.npy", 10, rerank=10, output=f"{tmp_path}/hits/")
    assert parquet.read_table(tmp_path / "hits") == expected and not (tmp_path / "hits/_work").exists()
    assert 0.9 < sum(shares) < 3


def test_seats_serve_any_search_on_any_runner_and_resume(folder, compute, monkeypatch, tmp_path):
    index, queries = Index.open(folder / "index", **compute), ROWS[N : N + 90]
    monkeypatch.setattr(searches, "_PIECE_QUERIES", 40)
    monkeypatch.setattr(searcher.IvfSearcher, "seats_of_job", lambda *_: 3)
    asks = [(index.search, {"where": "g<50"}), (index.search, {"per": "g"}), (index.within, {"max_distance": 0.5})]
    for number, (ask, options) in enumerate(asks):
        ask(queries, output=f"{tmp_path}/{number}/", **options)
        (tmp_path / f"{number}/part-000001.parquet").unlink()
        ask(queries, output=f"{tmp_path}/{number}/", **options)
        assert parquet.read_table(tmp_path / str(number)) == ask(queries, **options).to_table()


def test_a_changed_file_between_the_stages_is_never_unpickled(folder, monkeypatch, tmp_path):
    monkeypatch.setattr(searcher.IvfSearcher, "seats_of_job", lambda *_: 2)
    read = split_index.read_slice
    monkeypatch.setattr(split_index, "read_slice", lambda *where: read(*where) + b".")
    with pytest.raises(DamagedError, match="not what this job wrote"):
        Index.open(folder / "index").search(ROWS[:5], output=f"{tmp_path}/hits/")
