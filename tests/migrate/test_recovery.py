"""What format 1 did not store is recovered in one pass over its source, also where format 2 has since written."""

import os
import shutil

import numpy as np
import pytest
from format_1 import as_format_2, in_format
from helpers import true_distances

from distimvh import Index, SourceChangedError
from distimvh.cache import CACHE
from distimvh.migrate import proof
from distimvh.sources.base import Source
from distimvh.storage import row_set


@pytest.fixture
def folder(tmp_path, path, hasher, X):
    """Three files with the first 900 rows, from which the index at `path` was built in format 1."""
    (folder := tmp_path / "parts").mkdir()
    for number, rows in enumerate(np.split(X[:900], 3)):
        np.save(folder / f"{number}.npy", rows)
    Index.build(folder, path, hasher, shard_rows=400)
    in_format(1, path)
    CACHE.clear()
    return folder


@pytest.fixture
def rows_read(monkeypatch):
    """The sizes of the blocks that this process reads to recover digests. A block has 100 rows at most."""
    sizes, read_hashes = [], proof.read_hashes

    def counted(source, start, stop):
        sizes.append(stop - start)
        return read_hashes(source, start, stop)

    monkeypatch.setattr(proof, "read_hashes", counted)
    monkeypatch.setattr(Source, "block_rows", 100)
    return sizes


def assert_exact(index, X, rows):
    hits = index.search(X[-3:], 5, rerank=len(X))
    np.testing.assert_array_equal(hits.rows, rows[np.argsort(true_distances(X[rows], X[-3:], "l2"))[:, :5]])


def test_one_pass_yields_digests_parts_and_the_baseline(folder, path, X, rows_read):
    stored = sorted(path.rglob("*"))
    assert_exact(Index.open(path), X, np.arange(900))
    assert sum(rows_read) == 900 and sorted(path.rglob("*")) == stored
    np.save(folder / "3.npy", X[900:1000])
    index = Index.open(path)
    assert index.add(folder) == 100
    assert_exact(index, X, np.arange(1000))
    assert sum(rows_read) == 900
    snapshot = index._handle.snapshot
    assert snapshot.manifest.baseline and [part.n_rows for part in snapshot.batches.first().parts] == [300] * 3


def test_digests_that_the_cache_has_lost_cost_only_their_block(folder, path, X, rows_read):
    assert_exact(index := Index.open(path), X, np.arange(900))
    CACHE.clear()
    assert index.search(rows=[450], k=1, rerank=1).rows.shape == (1, 1)
    assert 900 < sum(rows_read) <= 1100


def test_workers_check_rows_too(folder, path, X, compute):
    assert_exact(index := Index.open(path, **compute), X, np.arange(900))
    np.save(folder / "1.npy", np.nextafter(X[300:600], 9))
    with pytest.raises(SourceChangedError, match=r"1\.npy"):
        assert_exact(index, X, np.arange(900))


def test_one_value_changed_before_opening_is_found_whatever_the_size_and_time(folder, path, X):
    changed, before = X[:300].copy(), (folder / "0.npy").stat()
    changed[123, 4] = np.nextafter(changed[123, 4], 9)
    np.save(folder / "0.npy", changed)
    os.utime(folder / "0.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(SourceChangedError, match="changed since"):
        assert_exact(Index.open(path), X, np.arange(900))


def test_retraining_with_the_same_model_stores_the_digests(folder, path, X, rows_read):
    index = Index.open(path)
    codes = index.get(rows=range(900)).codes
    index.retrain(index.model)
    CACHE.clear()
    assert_exact(Index.open(path), X, np.arange(900))
    assert sum(rows_read) == 900
    np.testing.assert_array_equal(index.get(rows=range(900)).codes, codes)


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize("has_parts", [True, False])
def test_an_index_that_format_2_half_upgraded_takes_every_change(folder, path, X, hasher, has_parts, has_source):
    np.save(more := (folder if has_parts else folder.parent) / "more.npy", X[900:1000])
    index = Index.open(path)
    index.add(folder if has_parts else more)
    index.delete(rows=[7])
    expected = index.search(X[-3:], 5)
    as_format_2(path)
    if not has_source:
        shutil.move(folder, folder := folder.with_name("moved"))
    CACHE.clear()

    index = Index.open(path)
    assert index._handle.manifest.format == 2 and bool(index._handle.snapshot.batches.first().parts) == has_parts
    np.testing.assert_array_equal(index.search(X[-3:], 5).rows, expected.rows)
    np.save(last := folder.with_name("last.npy"), X[1000:1100])
    assert index.add(last) == 100 and index.delete(rows=[8, 950]) == 2
    index.compact(shard_rows=700)
    index.vacuum(0)
    index.verify()
    live = np.delete(np.arange(1100), [7, 8, 950])
    np.testing.assert_array_equal(index.get(rows=live).codes, hasher.encode(X[live]))
    if not has_source:
        with pytest.raises(SourceChangedError, match="rows 0 to"):
            assert_exact(index, X, live)
        index.relink(folder)
    assert_exact(index, X, live)
    index.retrain(n_bits=16)
    assert_exact(Index.open(path), X, live)


def test_one_file_of_tombstones_serves_every_span_until_the_first_write(base, path, hasher, monkeypatch):
    monkeypatch.setattr(row_set, "SPAN_ROWS", 512)
    Index.build(base, path, hasher, shard_rows=400).delete(rows=[1, 1400])
    index, query = in_format(1, path), np.load(base)[0]
    for deleted in ([1, 1400], [1, 600, 1400]):
        index.delete(rows=deleted, missing_ok=True)
        assert np.setdiff1d(np.arange(1500), index.search(query, 1500).rows).tolist() == deleted
        index.verify()
    assert [(piece.span, piece.n_rows) for piece in index._handle.manifest.tombstones] == [(0, 1), (1, 1), (2, 1)]
