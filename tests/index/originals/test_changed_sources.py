"""The vectors that a search measures are the ones that were indexed, or it fails."""

import gc
import os
import shutil
import weakref

import numpy as np
import pytest
from format_1 import in_format
from helpers import run, true_distances
from index_kinds import cases, each_kind

from distimvh import ExistsError, Index, InputError, SourceChangedError, convert, open_vectors
from distimvh.cache import CACHE
from distimvh.index.search import batches
from distimvh.index.write import build, encode
from distimvh.sources.base import Source
from distimvh.sources.vectors import as_vectors
from tests.faults.s3 import bucket
from tests.faults.sources import forge, save

kinds_and_formats = cases("hasher, number", ("itq", 1), ("imh-cells", 2), ("nearest", 2))


def assert_measures(index, X, Q):
    """With every row a candidate, the hits are the true neighbours."""
    hits, truth = index.search(Q[:5], 4, rerank=len(X)), true_distances(X, Q[:5], "l2")
    np.testing.assert_array_equal(hits.rows, np.argsort(truth, axis=1, kind="stable")[:, :4])
    np.testing.assert_allclose(hits.distances, np.sort(truth, axis=1)[:, :4], rtol=1e-5)


def assert_refuses(index, Q, name):
    with pytest.raises(SourceChangedError, match=name):
        index.search(Q[:5], 4, rerank=len(index))


def save_parts(folder, X, n_parts):
    for number, part in enumerate(np.split(X, n_parts)):
        save(f"{folder}/part-{number}.npy", part)
    return folder


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "MAX_QUERIES", 10)


@cases(
    "hasher, number, compute",
    ("itq", 1, "dask"),
    ("itq", 2, "three threads"),
    ("imh-cells", 2, "one thread"),
    ("nearest", 2, "dask"),
)
def test_a_file_of_the_same_size_and_time_is_not_measured(index, base, path, X, Q, number, compute):
    warm = in_format(number, path, **compute)
    assert_measures(warm, X, Q)
    forge(base, X[::-1])
    assert_refuses(Index.open(path, **compute), Q, "base.npy")
    forge(base, X)
    assert_measures(warm, X, Q)


@each_kind
def test_one_changed_value_is_found_in_the_row_that_has_it(index, base, X, Q):
    changed = X.copy()
    changed[1234, 5] = np.nextafter(changed[1234, 5], 9)
    forge(base, changed)
    assert_refuses(index, Q, "row 1,234 has changed")
    with pytest.raises(SourceChangedError, match="row 1,234"):
        index.search(rows=[1234], k=1, rerank=1)
    assert index.search(X[7], 1, rerank=3).rows.tolist() == [[7]]


@kinds_and_formats
@pytest.mark.parametrize("whole_folder", [False, True])
def test_an_add_of_the_same_size_and_time_gives_todays_rows(tmp_path, path, hasher, X, number, whole_folder):
    today = save_parts(tmp_path / "inbox", X[:100], 1) / "part-0.npy"
    source = today.parent if whole_folder else today
    Index.build(source, path, hasher)
    index = in_format(number, path)
    for day in (1, 2):
        forge(today, X[100 * day :][:100])
        assert [index.add(source), index.add(source)] == [100, 0]
    np.testing.assert_array_equal(index.get(rows=range(300)).codes, hasher.encode(X[:300]))


@kinds_and_formats
def test_a_build_of_the_same_size_and_time_is_another_build(index, base, path, hasher, X, Q, number):
    in_format(number, path)
    forge(base, X[::-1])
    with pytest.raises(ExistsError):
        Index.build(base, path, hasher, shard_rows=400)
    rebuilt = Index.build(base, path, hasher, shard_rows=400, overwrite=True)
    np.testing.assert_array_equal(rebuilt.get(rows=range(len(X))).codes, hasher.encode(X[::-1]))
    assert_measures(rebuilt, X[::-1], Q)


@pytest.mark.parametrize("is_changed", [False, True])
@each_kind
def test_a_receipt_is_reused_only_for_the_same_content(base, path, hasher, X, Q, monkeypatch, is_changed):
    monkeypatch.setattr(Source, "version", Source.stamp)  # As on a file system that shows no change at all.
    with monkeypatch.context() as patch:
        patch.setattr(build, "_built", lambda *args: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            Index.build(base, path, hasher, shard_rows=400)
    now = np.r_[X[:-1], X[:1]] if is_changed else X
    forge(base, now)
    index = Index.build(base, path, hasher, shard_rows=400)
    assert index._outcome.shards_reused == (0 if is_changed else 4)
    np.testing.assert_array_equal(index.get(rows=range(len(X))).codes, hasher.encode(now))
    assert_measures(index, now, Q)


@each_kind
def test_a_file_rewritten_during_a_build_is_not_committed(base, path, hasher, X, monkeypatch):
    produce = encode.SourceEncoder.produce

    def produce_and_rewrite(self, number, *inputs):
        if number == 2:
            forge(base, X[::-1])
        return produce(self, number, *inputs)

    monkeypatch.setattr(encode.SourceEncoder, "produce", produce_and_rewrite)
    with pytest.raises(SourceChangedError, match=r"base\.npy changed while"):
        Index.build(base, path, hasher, shard_rows=400, n_threads=1)
    assert not path.exists()


@pytest.mark.parametrize("rewrite", [lambda X: np.r_[X, X], lambda X: X.view(np.int32)], ids=["longer", "other type"])
def test_a_file_rewritten_after_it_was_opened_is_not_read_by_its_old_header(base, path, hasher, X, rewrite):
    opened = open_vectors(base)
    save(base, rewrite(X))
    with pytest.raises(SourceChangedError, match=r"base\.npy changed"):
        Index.build(opened, path, hasher)


@kinds_and_formats
def test_a_renamed_part_is_never_taken_for_its_neighbour(tmp_path, path, hasher, X, Q, number):
    folder = save_parts(tmp_path / "parts", X, 3)
    for file in folder.iterdir():
        os.utime(file, (1, 1))
    Index.build(folder, path, hasher)
    in_format(number, path)
    (folder / "part-0.npy").rename(folder / "part-9.npy")
    assert_refuses(Index.open(path), Q, "part")
    assert Index.open(path).add(folder) == 0
    assert_measures(Index.open(path), X, Q)


@each_kind
def test_swapped_parts_are_refused_until_they_are_linked_again(tmp_path, path, hasher, X, Q):
    index = Index.build(folder := save_parts(tmp_path / "parts", X, 2), path, hasher)
    save_parts(folder, np.roll(X, 750, axis=0), 2)
    assert_refuses(index, Q, "relink")
    index.relink(folder)
    assert_measures(index, X, Q)


@kinds_and_formats
def test_a_refilled_buffer_keeps_each_filling_and_is_not_pinned(base, path, hasher, X, Q, number):
    save(base, X[:500])
    Index.build(base, path, hasher)
    index, buffer = in_format(number, path), np.empty((500, X.shape[1]), np.float32)
    for start in (500, 1000):
        buffer[:] = X[start : start + 500]
        assert index.add(buffer) == 500
    buffer[:] = 0
    assert_measures(index, X, Q)
    watched = weakref.ref(buffer)
    del buffer
    gc.collect()
    assert watched() is None
    assert_measures(index, X, Q)


@each_kind
def test_an_array_may_be_shuffled_after_its_build(path, hasher, X, Q):
    index = Index.build(array := X.copy(), path, hasher)
    np.random.default_rng(0).shuffle(array)
    assert_measures(index, X, Q)


@kinds_and_formats
def test_a_shuffled_array_that_was_not_copied_is_refused_until_a_file_is_linked(base, path, hasher, X, Q, number):
    Index.build(X, path, hasher)
    index = in_format(number, path, sources=(array := X.copy()))
    assert_measures(index, X, Q)
    np.random.default_rng(0).shuffle(array)
    assert_refuses(index, Q, "has changed")
    index.relink(base)
    assert_measures(index, X, Q)


@kinds_and_formats
@pytest.mark.parametrize("change", [lambda X: X[::-1], lambda X: np.nextafter(X, 9)], ids=["reversed", "same codes"])
def test_an_object_replaced_under_an_open_handle(path, hasher, X, Q, number, change):
    with bucket():
        save("s3://bucket/base.npy", X)
        Index.build("s3://bucket/base.npy", path, hasher)
        assert_measures(index := in_format(number, path), X, Q)
        save("s3://bucket/base.npy", change(X))
        CACHE.clear()
        assert_refuses(index, Q, "base.npy")
        save("s3://bucket/base.npy", X)
        assert_measures(index, X, Q)


@kinds_and_formats
def test_the_last_of_300_parts_replaced_or_touched_under_an_open_handle(tmp_path, path, hasher, X, Q, number):
    Index.build(folder := save_parts(tmp_path / "parts", X, 300), path, hasher)
    assert_measures(index := in_format(number, path), X, Q)
    os.utime(folder / "part-299.npy", (1, 1))
    assert_measures(index, X, Q)
    forge(folder / "part-299.npy", np.nextafter(X[-5:], 9))
    assert_refuses(index, Q, "part")
    save(folder / "part-299.npy", X[-5:])
    assert_measures(index, X, Q)


@kinds_and_formats
@pytest.mark.parametrize(
    "harm",
    [lambda file, X: forge(file, X[::-1]), lambda file, X: os.truncate(file, 5000), lambda file, X: file.unlink()],
    ids=["rewritten", "truncated", "removed"],
)
def test_a_mapped_file_changed_during_a_streamed_search(base, path, hasher, X, Q, number, harm, small_batches):
    save(base, X := np.r_[X, X + 1])  # Large enough to be mapped.
    Index.build(base, path, hasher)
    stream = in_format(number, path, n_threads=1).iter_search(Q, 3, rerank=50)
    first = next(stream)
    np.testing.assert_allclose(
        first.distances, np.take_along_axis(true_distances(X, Q[: len(first.rows)], "l2"), first.rows, 1), 1e-5
    )
    harm(base, X)
    with pytest.raises(SourceChangedError, match=r"base\.npy"):
        list(stream)


@kinds_and_formats
def test_a_file_touched_during_a_streamed_search_goes_on_serving(index, base, path, Q, number, small_batches):
    expected = index.search(Q, 3, rerank=50)
    stream = in_format(number, path, n_threads=1).iter_search(Q, 3, rerank=50)
    first = next(stream)
    os.utime(base, (1, 1))
    np.testing.assert_array_equal(np.vstack([hits.distances for hits in (first, *stream)]), expected.distances)


@pytest.mark.parametrize("is_truncated", [False, True])
def test_a_query_file_changed_during_a_streamed_search(index, tmp_path, path, Q, monkeypatch, is_truncated):
    monkeypatch.setattr(Source, "block_rows", 10)
    save(file := tmp_path / "queries.npy", Q)
    stream = Index.open(path, n_threads=1).iter_search(file, 3)
    next(stream)
    os.truncate(file, 2000) if is_truncated else forge(file, Q[::-1])
    with pytest.raises((SourceChangedError, InputError), match=r"queries\.npy"):
        list(stream)


@kinds_and_formats
@pytest.mark.parametrize("name", ["hits.csv", "hits.parquet"])
def test_a_failed_search_leaves_no_output_file(index, base, path, X, Q, number, name, small_batches, monkeypatch):
    in_format(number, path)
    save(queries := path.with_name("queries.npy"), Q)
    iterate = batches.SourceBatches.__iter__

    def iterate_and_rewrite(self):
        for batch in iterate(self):
            yield batch
            forge(base, X[::-1])

    monkeypatch.setattr(batches.SourceBatches, "__iter__", iterate_and_rewrite)
    before = sorted(path.parent.iterdir())
    result = run("search", path, queries, "--rerank", 50, "--threads", 1, "-o", path.with_name(name), code=1)
    assert "base.npy" in result.output and sorted(path.parent.iterdir()) == before


@kinds_and_formats
@pytest.mark.parametrize("n_parts", [0, 3], ids=["file", "folder"])
def test_a_touched_or_copied_source_simply_works(tmp_path, base, path, hasher, X, Q, number, n_parts):
    source = save_parts(tmp_path / "parts", X, n_parts) if n_parts else base
    Index.build(source, path, hasher)
    assert_measures(index := in_format(number, path), X, Q)
    for file in sorted(source.iterdir(), reverse=True) if n_parts else [source]:
        shutil.copyfile(file, tmp_path / "copy")
        os.replace(tmp_path / "copy", file)
    assert_measures(index, X, Q)
    assert_measures(Index.open(path), X, Q)
    assert not Index.build(source, path, hasher)._outcome.changed
    assert index.add(source) == 0 and len(index) == len(X)
    assert_measures(index, X, Q)


@kinds_and_formats
def test_the_same_values_in_another_type_simply_work(index, base, path, X, Q, number):
    assert_measures(index := in_format(number, path), X, Q)
    save(base, X.astype(np.float64))
    assert_measures(index, X, Q)


def test_convert_is_done_only_for_the_same_content(tmp_path, base, X):
    output = tmp_path / "base.zarr"
    assert [convert(base, output), convert(base, output)] == [True, False]
    os.utime(base, (1, 1))
    assert not convert(base, output)
    forge(base, X[::-1])
    with pytest.raises(ExistsError):
        convert(base, output)
    assert convert(base, output, overwrite=True)
    np.testing.assert_array_equal(as_vectors(output).load(), X[::-1])
