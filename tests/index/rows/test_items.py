import csv
import io
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import assert_hits, brute_force, flip_bit, run, summary, true_distances

from distimvh import DamagedError, Index, InputError, SourceChangedError, evaluate
from distimvh.storage import id_table

IDS = ["007", "7", " 7", "=1+1", 'a,"b"\nc', "naïve ✓", "NA", *(f"item-{n}" for n in range(7, 1500))]
YEARS = 2000 + np.arange(1500) % 25
ITEMS = pa.table({"id": IDS, "year": YEARS, "kind": ["cat", "dog", None] * 500, "day": [date(y, 1, 1) for y in YEARS]})


@pytest.fixture
def index(base, path, hasher):
    return Index.build(base, path, hasher, items=ITEMS, shard_rows=400)


def test_the_whole_life_of_an_index_on_every_runner(tmp_path, base, path, X, Q, hasher, compute):
    index = Index.build(base, path, hasher, items=ITEMS.to_pandas(), shard_rows=400, **compute)
    np.save(tmp_path / "more.npy", Q[20:])
    index.add(tmp_path / "more.npy", items=ITEMS.slice(100, 50), upsert=True)
    index.delete(ids=IDS[1000:1400])
    rows = np.r_[:100, 150:1000, 1400:1550]
    origin, vectors = np.r_[:1500, 100:150], np.vstack([X, Q[20:]])
    for _ in range(2):
        recent = rows[YEARS[origin[rows]] > 2020]
        hits = index.search(Q, 9, where="year>2020", columns=["kind", "day"])
        assert_hits(hits, brute_force(hasher.encode(vectors[recent]), hasher.encode(Q), 9, recent))
        assert (
            hits.to_table().select(["id", "kind", "day"]).to_pylist()
            == ITEMS.take(origin[hits.rows.ravel()]).drop(["year"]).to_pylist()
        )
        nearest = rows[true_distances(vectors[rows], Q, "l2").argsort(axis=1)[:, :3]]
        np.testing.assert_array_equal(index.search(Q, 3, rerank=2000).rows, nearest)
        assert evaluate(index, Q, k=10, rerank=2000).recall_at == {10: 1.0}
        index.compact(shard_rows=300)


@pytest.mark.parametrize(
    ("where", "mask"),
    [
        (["year>=2003", "YEAR < 2005"], (YEARS >= 2003) & (YEARS < 2005)),
        ("kind!=cat", np.arange(1500) % 3 == 1),
        ("year<2000.5", YEARS == 2000),
        ("day>2022-06-01", YEARS > 2022),
        ("id=007", np.arange(1500) == 0),
        ("kind=bird", YEARS < 0),
        (pc.field("kind").is_null() | (pc.field("year") != 2002), (np.arange(1500) % 3 == 2) | (YEARS != 2002)),
    ],
    ids=str,
)
def test_filters_apply_before_ranking(index, X, Q, hasher, where, mask):
    assert_hits(
        index.search(Q, 30, where=where), brute_force(hasher.encode(X[mask]), hasher.encode(Q), 30, mask.nonzero()[0])
    )
    assert index.search(Q, 3, where=where, rerank=9).rows.shape[1] == min(3, mask.sum())


def test_get_and_more_like_this(index, X, hasher):
    records = index.get(ids=["7", "007", 'a,"b"\nc'])
    assert records.rows.tolist() == [1, 0, 4] and records.items["year"].to_pylist() == [2001, 2000, 2004]
    np.testing.assert_array_equal(index.get(rows=[1, 0, 4]).codes, hasher.encode(X[[1, 0, 4]]))
    for row in (1, 1400):
        others = np.delete(np.arange(1500), row)
        for k in (5, 9999):
            assert_hits(
                index.search(ids=IDS[row], k=k), brute_force(hasher.encode(X[others]), hasher.encode(X[row]), k, others)
            )
        assert index.search(rows=[row], k=1, rerank=1500).rows == true_distances(X, X[[row]], "l2").argsort()[0, 1]
        assert set(index.within(X[row], 4).rows) - set(index.within(rows=row, radius=4).rows) == {row}


def test_ids_are_compared_and_not_only_their_hashes(monkeypatch, base, path, hasher, Q):
    monkeypatch.setattr(id_table, "xxh3_64_intdigest", len)
    index = Index.build(base, path, hasher, items=IDS)
    assert index.add(Q[:1], items=["008"]) == 1 and index.get(ids=["008", "007"]).rows.tolist() == [1500, 0]


def test_a_search_reads_only_its_hits_ids_and_checks_those(base, path, hasher, X):
    index = Index.build(base, path, hasher, items=[f"{n:0200}" for n in range(1500)])
    (file,) = path.glob("segments/*/ids/0")
    flip_bit(file, at=file.read_bytes().index(b"701") - 300)
    assert index.search(X[3], 1).ids[0, 0] == f"{3:0200}"
    with pytest.raises(DamagedError, match="ids/0"):
        index.get(rows=[700])


def one(**changes):
    return {"id": ["new"], "year": [1], "kind": ["cat"], "day": [date.min]} | changes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda i, Q: i.add(Q[:2], items=one()), "has 1 rows, but the array has 2"),
        (lambda i, Q: i.add(Q[:2], items=ITEMS.take([9, 9]), upsert=True), "'item-9' is repeated"),
        (lambda i, Q: i.add(Q[:1], items=one(id=[""])), "empty id"),
        (lambda i, Q: i.add(Q[:1], items=one(id=[1.5])), "text or whole numbers"),
        (lambda i, Q: i.add(Q[:1], items=one(id=["007"])), "'007'.*--upsert"),
        (lambda i, Q: i.add(Q[:1], items=one(year=["007"])), "'year' must hold int64"),
        (lambda i, Q: i.add(Q[:1], items={"id": ["new"], "colour": ["red"]}), "the index has id, year"),
        (lambda i, Q: i.add(Q[:1]), "all rows or on none"),
        (lambda i, Q: i.add(Q[:1] * np.nan, items=one()), "NaN"),
        (lambda i, Q: i.delete(ids=["7", "8"]), "no id '8'.*--missing-ok"),
        (lambda i, Q: i.delete(rows=[3, -1]), "no row -1"),
        (lambda i, Q: i.get(rows=[1500]), "no row 1500"),
        (lambda i, Q: i.search(Q, columns="colour"), "no column 'colour'"),
        (lambda i, Q: i.search(Q, where="year=recent"), "'recent' is not one"),
        (lambda i, Q: i.search(Q, where=pc.field("colour") == 1), "colour.*the columns are"),
        (lambda i, Q: i.search(Q, where=pc.field("id") == 7), "cannot be applied"),
        (lambda i, Q: i.search(Q, where=pc.field("year")), "not true or false"),
        (lambda i, Q: i.search(Q, where="id>5"), "holds text, such as '007'"),
        (lambda i, Q: i.vacuum("7"), "a number and a unit"),
    ],
)
def test_mistakes_leave_the_index_as_it_was(index, Q, call, message):
    with pytest.raises(InputError, match=message):
        call(index, Q)
    assert index.refresh().version == 1


def test_a_moved_source_can_be_linked_again(index, base, path, X, Q):
    expected = index.search(Q, rerank=50)
    moved = base.rename(base.with_name("moved.npy"))
    with pytest.raises(SourceChangedError, match="relink"):
        index.search(Q, rerank=50)
    np.save(base, X + 1)
    assert "does not hold the vectors" in run("relink", path, base, code=1).stderr
    run("relink", path, moved)
    np.testing.assert_array_equal(index.refresh().search(Q, rerank=50).distances, expected.distances)


def test_a_night_on_the_command_line(tmp_path, monkeypatch, X, Q, hasher):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"a": X[:7], "b": Q[:2], "none": Q[:0]}.items():
        np.save(name, rows)
    hasher.save("m.npz")
    pd.DataFrame({"ID": IDS[:7], "zip": ["01234"] * 7, "size": range(7)}).to_csv("a.csv", index=False)
    (tmp_path / "b.csv").write_text("size;id;zip\n8;7;99\n9;0008;\n")
    (tmp_path / "gone.txt").write_text("NA\n 7\n")
    (tmp_path / "rows.txt").write_text("row\n5\n")
    run("build", "a.npy", "i", "--model", "m.npz", "--items", "a.csv")
    assert [summary("add", "i", "b.npy", "--items", "b.csv", "--upsert")["rows"] for _ in range(2)] == [2, 0]
    assert "no new rows" in run("add", "i", "none.npy").stdout
    assert [summary("delete", "i", "--ids", "gone.txt", "--missing-ok")["rows"] for _ in range(2)] == [2, 0]
    run("delete", "i", "--rows", "rows.txt")
    facts = summary("info", "i")
    assert (facts["rows"], facts["deleted_rows"], len(facts["segments"]), facts["codes"]["distinct_share"]) == (
        5,
        4,
        2,
        1,
    )
    assert "bit balance" in run("info", "i").stdout
    assert summary("compact", "i")["rows"] == 4 and summary("vacuum", "i", "--older-than", 0)["bytes_freed"] > 0
    result = run("search", "i", "--like", "0008", "--where", "size<9", "--columns", "zip")
    found = {row["id"]: row["zip"] for row in csv.DictReader(io.StringIO(result.stdout))}
    assert (
        found == {"007": "01234", "'=1+1": "01234", 'a,"b"\nc': "01234", "7": "99"} and "byte for byte" in result.stderr
    )
    run("export", "i", "out.npy")
    run("export", "i", "out.parquet")
    table, ids = pq.read_table("out.parquet"), ["007", "=1+1", 'a,"b"\nc', "7", "0008"]
    assert np.load("out.ids.npy").tolist() == table["id"].to_pylist() == ids
    assert np.load("out.rows.npy").tolist() == table["row"].to_pylist() == [0, 3, 4, 7, 8]
    assert (
        np.load("out.npy").tolist()
        == table["code"].to_pylist()
        == hasher.encode(np.vstack([X[[0, 3, 4]], Q[:2]])).tolist()
    )
