"""A row that a rewritten file holds unchanged keeps its state."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from format_1 import in_format

from distimvh import DamagedError, Index, InputError
from distimvh.index.write import add, dropping, rewrites

UPKEEP = {
    "nothing": lambda index: None,
    "compact": lambda index: (index.compact(), index.vacuum(0), index.verify()),
    "retrain": lambda index: (index.retrain(method="itq", n_bits=16), index.vacuum(0)),
}


class Shop:
    """A folder of tables. Row n has the id "dn" and the n-th vector of X, and its text is "old" unless given."""

    def __init__(self, folder, X):
        self.folder, self.X = folder, X
        folder.mkdir()

    def put(self, name, numbers, texts=None, **columns):
        numbers, texts = list(numbers), texts or {}
        own = {"id": [f"d{n}" for n in numbers], "text": [texts.get(n, "old") for n in numbers]}
        pq.write_table(pa.table(own | {"v": list(self.X[numbers])} | columns), self.folder / f"{name}.parquet")
        return self.folder

    def remove(self, name):
        (self.folder / f"{name}.parquet").unlink()


def texts(index):
    items = index.get(where="text!=none").items
    assert len(set(items["id"].to_pylist())) == len(items) == len(index)
    return {int(name[1:]): text for name, text in zip(items["id"].to_pylist(), items["text"].to_pylist(), strict=True)}


def all_old(numbers, without=()):
    return {n: "old" for n in numbers if n not in without}


@pytest.fixture
def shop(tmp_path, X):
    shop = Shop(tmp_path / "shop", X)
    shop.put("a", range(30)), shop.put("b", range(30, 100))
    return shop


@pytest.fixture
def changed(shop, path):
    """The default index of the shop, in which d0 has been upserted and d5 deleted."""
    index = Index.build(shop.folder, path, n_threads=1)
    index.add(shop.put("c", [0], {0: "new"}), upsert=True)
    index.delete(ids=["d5"])
    return index


@pytest.mark.parametrize("upkeep", UPKEEP)
@pytest.mark.parametrize("options", [{"sync": True, "upsert": True}, {"sync": True}, {"upsert": True}], ids=str)
def test_mending_a_typo_undoes_no_delete_and_no_upsert(changed, shop, X, upkeep, options):
    for turn, order in enumerate((range(30), [100, *range(29, -1, -1)])):
        UPKEEP[upkeep](changed)
        assert changed.add(shop.put("a", order, {29: f"mended {turn}"}), **options) == 28 + turn
        assert texts(changed) == all_old(range(100 + turn), {5}) | {0: "new", 29: f"mended {turn}"}
    assert changed.add(shop.folder, **options) == 0
    hits = changed.search(X[[4, 5, 6]], 1, rerank=200)
    assert (hits.distances[:, 0] == 0).tolist() == [True, False, True]


def test_a_row_that_has_changed_is_new(changed, shop, X):
    vectors = list(np.r_[X[:5], X[500:501], X[6:30]])
    changed.compact()
    changed.add(shop.put("a", range(30), {0: "newer"}, v=vectors), sync=True, upsert=True)
    assert texts(changed) == all_old(range(100)) | {0: "newer"}


def test_a_change_that_is_taken_back_takes_effect(changed, shop):
    changed.add(shop.put("a", range(30), {7: "wrong"}), upsert=True)
    changed.add(shop.put("a", range(30)), upsert=True, sync=True)
    assert texts(changed) == all_old(range(100), {5}) | {0: "new"}


def test_an_id_may_be_in_two_rewritten_files_if_one_row_is_replaced(changed, shop, path, compute):
    shop.put("a", range(30), {1: "mended"}), shop.put("c", [0, 100], {0: "new"})
    index = Index.open(path, **compute)
    index.compact()
    index.add(shop.folder, sync=True)
    assert texts(index) == all_old(range(101), {5}) | {0: "new", 1: "mended"}


def test_a_file_of_deleted_rows_alone_adds_none(changed, shop):
    assert changed.add(shop.put("a", [5, 0]), sync=True) == 0
    changed.compact()
    assert texts(changed) == all_old(range(30, 100)) | {0: "new"}


def test_rows_keep_their_state_in_files_of_new_names(changed, shop):
    """As Spark writes a folder again. Unchanged rows do not count against max_drop."""
    changed.compact()
    shop.remove("a"), shop.remove("b")
    shop.put("x", range(50), {9: "mended"}), shop.put("y", range(50, 100))
    changed.add(shop.folder, sync=True, upsert=True)
    assert texts(changed) == all_old(range(100), {5}) | {0: "new", 9: "mended"}


def test_a_new_file_may_bring_rows_back(changed, shop):
    shop.remove("a")
    changed.add(shop.put("d", [0, 5]), sync=True, upsert=True)
    assert texts(changed) == all_old([0, 5, *range(30, 100)])


def test_a_rewrite_that_loses_most_rows_is_refused(changed, shop):
    with pytest.raises(InputError, match="drop 60 of the 99 rows"):
        changed.add(shop.put("b", range(30, 40)), sync=True)


def test_items_of_any_type_are_recognised_after_the_index_gains_a_column(tmp_path, X, path):
    shop = Shop(tmp_path / "typed", X)
    columns = {
        "seconds": pa.array(range(40), pa.timestamp("s", "Europe/Berlin")),
        "far": [dt.datetime(9999, 12, 31)] * 40,
        "day": [dt.date(2020, 1, 1)] * 40,
        "price": [Decimal("1.50"), None] * 20,
        "score": pa.array([0.1, float("nan")] * 20, pa.float32()),
        "tags": [["é", "b"], []] * 20,
        "meta": [{"at": dt.datetime(2020, 1, 1), "raw": b"\xff"}] * 40,
        "kind": pa.array(["x", "y"] * 20).dictionary_encode(),
    }
    index = Index.build(shop.put("a", range(40), **columns), path, n_threads=1)
    index.delete(ids=["d2", "d3"])
    index.compact()
    index.delete(ids=["d4", "d5"])
    index.add(shop.put("a", range(40), **columns, note=[None] * 39 + ["!"]), sync=True)
    assert texts(index) == all_old(range(40), {2, 3, 4, 5})


def test_a_delete_that_lands_during_a_sync_stands(changed, shop, path, monkeypatch):
    change = add._Addition._change

    def after_a_delete(self, now):
        Index.open(path).delete(ids=["d6"], missing_ok=True)
        return change(self, now)

    monkeypatch.setattr(add._Addition, "_change", after_a_delete)
    changed.add(shop.put("a", range(30), {1: "mended"}), sync=True)
    assert texts(changed) == all_old(range(100), {5, 6}) | {0: "new", 1: "mended"}


@pytest.mark.parametrize("upkeep", ["nothing", "compact"])
@pytest.mark.parametrize("kind", ["vectors", "many vectors", "codes"])
def test_rows_without_ids_keep_their_state(tmp_path, path, X, hasher, monkeypatch, kind, upkeep):
    if kind == "many vectors":
        monkeypatch.setattr(rewrites, "_SAFE_COMPARISONS", 0)
    rows = np.random.default_rng(0).integers(0, 256, (200, 8), np.uint8) if kind == "codes" else X
    np.save(file := tmp_path / "rows.npy", rows[[*range(60), 3]])
    index = Index.from_codes(file, path) if kind == "codes" else Index.build(file, path, hasher)
    index.delete(rows=[0, 17, 60])
    UPKEEP[upkeep](index)
    np.save(file, rows[order := [100, *range(20), *range(21, 60), 3, 101]])
    assert index.add(file, sync=True) == 59
    live = index.search_codes(rows[:1], 100).rows if kind == "codes" else index.search(X[0], 100).rows
    assert [order[row - 61] for row in np.sort(live[0])] == [100, *(n for n in range(1, 60) if n not in (17, 20)), 101]


@pytest.mark.parametrize("items", [None, pa.table({"lang": ["de"] * 200_000})], ids=["no items", "no ids"])
def test_a_digest_that_agrees_by_chance_loses_no_row(tmp_path, path, items):
    """Among so many pairs of a new row and a deleted one, about nine have the same digest."""
    old, new = np.random.default_rng(0).normal(size=(2, 200_000, 2)).astype(np.float32)
    np.save(file := tmp_path / "rows.npy", old)
    index = Index.build(file, path, method="lsh", n_bits=8, items=items, n_threads=1)
    index.delete(rows=np.arange(1, len(old)))
    np.save(file, new)
    assert index.add(file, items=items, sync=True, max_drop=1) == len(new)


@pytest.mark.parametrize("upkeep", ["nothing", "compact"])
def test_rows_of_format_1_keep_their_state(shop, path, hasher, upkeep):
    Index.build(shop.folder, path, hasher, items=shop.folder).delete(ids=["d5"])
    index = in_format(1, path)
    index.add(shop.put("c", [0], {0: "new"}), upsert=True)
    UPKEEP[upkeep](index)
    shop.put("a", range(30), {6: "mended"}), shop.put("c", [0, 100], {0: "new"})
    index.add(shop.folder, sync=True, upsert=True)
    assert texts(index) == all_old(range(101), {5}) | {0: "new", 6: "mended"}


def test_rows_that_an_earlier_release_dropped_are_known_by_their_place(changed, shop, monkeypatch, caplog):
    changed.delete(ids=["d20"])
    with monkeypatch.context() as earlier:
        earlier.setattr(dropping.DroppedRowKeeper, "applied_to", lambda self, manifest, now, rows: manifest)
        changed.compact()
    changed.add(shop.put("a", [*range(20), 100, 101, *range(21, 30)], {6: "mended"}), sync=True, upsert=True)
    assert texts(changed) == all_old(range(102), {5, 20}) | {0: "new", 6: "mended"}
    assert "no fingerprints of 3 rows" in caplog.text and "2 stay deleted" in caplog.text


def test_only_the_latest_version_of_a_file_leaves_fingerprints(changed, shop, path):
    for turn in range(3):
        changed.add(shop.put("a", range(30), {1: str(turn)}), sync=True)
        changed.compact()
    changed.vacuum(0)
    (file,) = path.glob("dropped/*")
    assert file.stat().st_size == 2 * 12
    file.write_bytes(file.read_bytes()[::-1])
    for read in (changed.verify, lambda: changed.add(shop.put("a", range(30)), sync=True)):
        with pytest.raises(DamagedError, match=file.name):
            read()
