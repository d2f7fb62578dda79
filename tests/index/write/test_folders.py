"""Folders that grow, are refilled, and are followed with a sync."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from format_1 import in_format
from helpers import run, summary, true_distances
from index_kinds import cases

from distimvh import ITQ, Index, InputError, SourceChangedError
from distimvh.index.write import encode
from distimvh.storage import ledger

SIZE = 20


class Inbox:
    """Piece n is the n-th twenty rows of X."""

    def __init__(self, folder, X, hasher):
        self.folder, self.X, self.hasher = folder, X, hasher
        folder.mkdir()

    def put(self, **pieces):
        for name, piece in pieces.items():
            np.save(self.folder / f"{name}.npy", self.X[SIZE * piece :][:SIZE])
        return self.folder

    def remove(self, *names):
        for name in names:
            (self.folder / f"{name}.npy").unlink()

    def assert_holds(self, index, pieces, *, measured=True):
        vectors = np.vstack([self.X[SIZE * piece :][:SIZE] for piece in pieces])
        rows = np.sort(index.search(self.X[0], 10**4).rows[0])
        np.testing.assert_array_equal(index.get(rows=rows).codes, self.hasher.encode(vectors))
        if measured:
            hits = index.search(self.X[-1], 10**4, rerank=10**4)
            np.testing.assert_allclose(hits.distances, np.sort(true_distances(vectors, self.X[-1:], "l2")), 1e-5)


@pytest.fixture(autouse=True)
def paged_ledgers(monkeypatch):
    """An entry in a page is seen only by a search that asks for it."""
    monkeypatch.setattr(ledger, "_LATEST_BYTES", 0)


@pytest.fixture
def inbox(tmp_path, X, hasher):
    return Inbox(tmp_path / "inbox", X, hasher)


kinds_and_formats = cases("hasher, number", ("itq", 1), ("imh-cells", 2), ("nearest", 2))


@pytest.fixture
def built(inbox, path, hasher, number):
    Index.build(inbox.put(b=0, d=1, f=2), path, hasher)
    return in_format(number, path)


def ids(*pieces):
    return [str(n) for piece in pieces for n in range(SIZE * piece, SIZE * piece + SIZE)]


@cases("hasher, number, compute", ("itq", 1, "dask"), ("imh-cells", 2, "one thread"), ("nearest", 2, "three threads"))
def test_a_new_file_disturbs_nothing_and_is_added_alone(built, inbox, path, compute):
    inbox.put(a=3, e=4)
    inbox.assert_holds(index := Index.open(path, **compute), [0, 1, 2])
    os.utime(inbox.folder / "d.npy")
    inbox.assert_holds(index, [0, 1, 2])
    assert [index.add(inbox.folder), index.add(inbox.folder)] == [2 * SIZE, 0]
    inbox.assert_holds(index, [0, 1, 2, 3, 4])


@kinds_and_formats
def test_known_files_are_not_read_again(built, inbox, monkeypatch):
    built.add(inbox.put(g=3))
    read, checksums = [], encode.Stretch.checksums
    monkeypatch.setattr(encode.Stretch, "checksums", lambda self, rows: read.append(len(rows)) or checksums(self, rows))
    assert built.add(inbox.put(h=4)) == SIZE == sum(read)


@kinds_and_formats
def test_a_refilled_inbox_is_appended_and_a_sync_drops_what_has_gone(built, inbox):
    inbox.remove("b")
    assert built.add(inbox.put(d=3, g=4)) == 2 * SIZE
    inbox.assert_holds(built, [0, 1, 2, 3, 4], measured=False)
    with pytest.raises(SourceChangedError, match="rows 0 to"):
        built.search(inbox.X[0], 1, rerank=100)
    assert built.add(inbox.folder, sync=True) == 0
    inbox.assert_holds(built, [2, 3, 4])


@kinds_and_formats
def test_a_sync_adds_and_drops_in_one_commit_and_spares_other_sources(built, inbox, X):
    np.save(neighbour := inbox.folder.with_name("inbox-2.npy"), X[5 * SIZE : 6 * SIZE])
    built.add(neighbour)
    neighbour.unlink()
    version = built.version
    assert built.add(inbox.put(d=3), sync=True) == SIZE
    assert built.version == version + 1
    inbox.assert_holds(built, [0, 2, 5, 3], measured=False)


@kinds_and_formats
def test_a_sync_that_would_drop_too_much_changes_nothing(built, inbox, path):
    inbox.remove("b", "d")
    before = sorted(path.rglob("*"))
    with pytest.raises(InputError, match=r"drop 40 of the 60 rows.*--max-drop"):
        built.add(inbox.put(g=3), sync=True)
    assert sorted(path.rglob("*")) == before
    built.add(inbox.folder, sync=True, max_drop=0.7)
    inbox.assert_holds(built, [2, 3])


@kinds_and_formats
def test_deleted_rows_do_not_come_back_with_their_folder(built, inbox):
    built.delete(rows=range(SIZE, 2 * SIZE))
    built.compact()
    assert built.add(inbox.put(d=1, g=3)) == SIZE
    (inbox.folder / "d.npy").rename(inbox.folder / "x.npy")
    assert built.add(inbox.folder, sync=True) == 0
    inbox.assert_holds(built, [0, 2, 3])


@kinds_and_formats
def test_an_empty_inbox_has_no_new_rows(built, inbox, path, tmp_path):
    shutil.move(inbox.folder, tmp_path / "aside")
    inbox.folder.mkdir()
    assert "no new rows; version 1 " in run("add", path, inbox.folder).stdout
    assert "--max-drop" in run("add", path, inbox.folder, "--sync", code=1).output
    assert summary("add", path, inbox.folder, "--sync", "--max-drop", 1)["total_rows"] == 0


@pytest.mark.parametrize("kind", ["ids", "codes"])
def test_an_empty_inbox_has_no_new_rows_for_any_index(inbox, path, hasher, X, kind):
    if kind == "ids":
        Index.build(X[:SIZE], path, hasher, items=ids(0))
    else:
        Index.from_codes(hasher.encode(X), path, n_bits=20)
    assert "no new rows" in run("add", path, inbox.folder).stdout
    assert "no new rows" in run("add", path, inbox.folder, "--sync").stdout


@kinds_and_formats
def test_a_separate_table_covers_the_whole_folder(inbox, path, hasher, number):
    Index.build(inbox.put(b=0, d=1), path, hasher, items=ids(0, 1))
    index = in_format(number, path)
    with pytest.raises(InputError, match="60"):
        index.add(inbox.put(c=2), items=ids(2))
    assert index.add(inbox.folder, items=ids(0, 2, 1)) == SIZE
    assert index.get(ids=ids(0, 1, 2)).rows.tolist() == list(range(3 * SIZE))


@pytest.mark.parametrize("changed", ["items", "vectors"])
@kinds_and_formats
def test_an_upsert_that_is_taken_back_takes_effect(inbox, path, hasher, number, changed):
    Index.build(inbox.put(a=0), path, hasher, items={"id": ids(0), "day": [0] * SIZE})
    index = in_format(number, path)
    assert index.add(inbox.folder, items={"id": ids(0), "day": [0] * SIZE}) == 0
    for turn in (1, 0, 1, 0):
        piece, day = (turn, 0) if changed == "vectors" else (0, turn)
        folder = inbox.put(a=piece) if changed == "vectors" else inbox.folder
        assert [index.add(folder, items={"id": ids(0), "day": [day] * SIZE}, upsert=True) for _ in "12"] == [SIZE, 0]
        assert len(index.get(where=f"day={day}").rows) == SIZE
        inbox.assert_holds(index, [piece])


@kinds_and_formats
def test_tables_bring_their_own_items(tmp_path, path, hasher, X, number):
    def put(name, piece, first_id):
        vectors = pa.FixedSizeListArray.from_arrays(X[SIZE * piece :][:SIZE].ravel(), X.shape[1])
        pq.write_table(pa.table({"id": ids(first_id), "vector": vectors}), folder / f"{name}.parquet")

    (folder := tmp_path / "tables").mkdir()
    put("a", 0, 0), put("b", 1, 1)
    Index.build(folder, path, hasher, items=folder)
    index = in_format(number, path)
    put("a", 2, 0), put("c", 3, 3)
    with pytest.raises(InputError, match="--upsert"):
        index.add(folder)
    assert index.add(folder, sync=True) == 2 * SIZE
    np.testing.assert_array_equal(index.get(ids=ids(1, 0, 3)).codes, hasher.encode(X[SIZE : 4 * SIZE]))


@pytest.mark.parametrize("has_ids", [False, True])
@pytest.mark.parametrize("is_linked", [False, True])
@kinds_and_formats
def test_a_folder_that_holds_an_earlier_array_goes_on_growing(inbox, path, hasher, X, number, has_ids, is_linked):
    def items(*pieces):
        return ids(*pieces) if has_ids else None

    Index.build(X[: 2 * SIZE], path, hasher, items=items(0, 1))
    index = in_format(number, path)
    inbox.put(a=0, b=1)
    if is_linked:
        index.relink(inbox.folder)
    else:
        assert index.add(inbox.folder, items=items(0, 1)) == 0
    assert index.add(inbox.put(c=2), items=items(0, 1, 2)) == SIZE
    inbox.assert_holds(Index.open(path), [0, 1, 2])


@kinds_and_formats
def test_a_moved_folder_is_followed(built, inbox, tmp_path):
    built.add(inbox.put(g=3))
    inbox.folder = inbox.folder.rename(tmp_path / "moved")
    assert built.add(inbox.put(h=4), sync=True) == SIZE
    inbox.assert_holds(built, [0, 1, 2, 3, 4])


@kinds_and_formats
def test_a_moved_folder_that_has_grown_is_linked_again(built, inbox, tmp_path):
    inbox.folder = inbox.folder.rename(tmp_path / "moved")
    built.relink(inbox.put(h=3))
    assert built.add(inbox.folder) == SIZE
    inbox.assert_holds(built, [0, 1, 2, 3])


@kinds_and_formats
def test_a_moved_folder_is_not_added_twice(built, inbox, tmp_path):
    inbox.folder = inbox.folder.rename(tmp_path / "moved")
    assert built.add(inbox.folder) == 0
    assert built.add(inbox.put(h=3)) == SIZE
    inbox.assert_holds(built, [0, 1, 2, 3])


@kinds_and_formats
def test_a_folder_still_grows_after_a_retraining(built, inbox, X):
    inbox.hasher = ITQ(16, random_state=1).fit(X)
    inbox.put(a=3)
    built.retrain(inbox.hasher)
    os.utime(inbox.folder / "d.npy")
    assert built.add(inbox.folder) == SIZE
    inbox.assert_holds(built, [0, 1, 2, 3])


@kinds_and_formats
def test_the_command_line_says_what_a_sync_did(built, inbox, path):
    assert "added 20 rows and dropped 20;" in run("add", path, inbox.put(d=3), "--sync").stdout
    assert "already added" in run("add", path, inbox.folder, "--sync").stdout
    run("add", path, inbox.folder, "--sync", "--max-drop", 2, code=2)
    with pytest.raises(InputError, match="give a folder"):
        built.add(inbox.X, sync=True)
