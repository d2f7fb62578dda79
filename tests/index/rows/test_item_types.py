import csv
import json
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from distimvh import Index, InputError

NOON = 1_700_049_600 * 10**9  # 2023-11-15, in UTC.


def passing(index, where):
    return index.get(where=where).rows.tolist()


def test_integer_ids_are_filtered_as_numbers(X, path, hasher):
    index = Index.build(X[:4], path, hasher, items=[9, 10, -3, 2**64 - 1])
    assert passing(index, "id>9") == passing(index, pc.field("id") > 9) == [1, 3]
    assert passing(index, "id<9.5") == [0, 2] and passing(index, pc.field("id").isin([10, -3])) == [1, 2]
    assert passing(index, f"id>{2**64 - 2}") == [3] and passing(index, pc.field("id") == "10") == [1]
    index.add(X[4:5], items=["ten"])
    with pytest.raises(InputError, match="'ten'"):
        passing(index, "id>9")


@pytest.fixture
def timed(X, path, hasher):
    times = pa.array([NOON, NOON + 1, NOON + 3600 * 10**9], pa.timestamp("ns", "Europe/Paris"))
    owners = pa.array([UUID(int=number).bytes for number in range(3)], pa.uuid())
    nested = pa.ListArray.from_arrays([0, 1, 2, 3], times)
    columns = {"id": ["a", "b", "c"], "at": times, "all": nested, "owner": owners, "=sum": ["=1", "@a", "-x"]}
    return Index.build(X[:3], path, hasher, items=columns)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("at>2023-11-15T12:00:00Z", [1, 2]),
        ("at=2023-11-15 13:00:00.000000001", [1]),
        ("at>=2023-11-15T08:00-05:00", [2]),
        ("at=2023-11-15", []),
        (f"owner={UUID(int=9)}", []),
        ("at<2023-11-16", [0, 1, 2]),
        ("at in 2023-11-15T13:00,2023-11-15T13:00Z", [0, 2]),
        (f"owner={UUID(int=1)}", [1]),
        (f"owner in {UUID(int=0)},{UUID(int=2)}", [0, 2]),
    ],
)
def test_filters_on_times_and_uuids(timed, where, rows):
    assert passing(timed, where) == rows


def test_times_in_text_are_ordered_as_instants_where_they_have_zones(X, path, hasher):
    at = ["2023-11-15T12:30:00+01:00", "2023-11-15 08:00:00-05", None]
    index = Index.build(X[:3], path, hasher, items={"id": [1, 2, 3], "at": at, "day": ["2023-11-16"] * 3})
    assert passing(index, "at>2023-11-15T12:00Z") == [1] and passing(index, "day>2023-11-15T12:00Z") == [0, 1, 2]


def test_a_decimal_column_is_compared_with_a_finer_value(X, path, hasher):
    index = Index.build(X[:2], path, hasher, items={"id": [1, 2], "price": [Decimal("2.55"), Decimal("2.56")]})
    assert passing(index, "price>2.555") == passing(index, "price in 2.560,3") == [1]


def test_every_output_keeps_nanoseconds_and_zones(tmp_path, timed, X):
    for kind in ("csv", "jsonl", "parquet"):
        timed.search(X[1], 1, columns=["at", "all", "owner", "=sum"], output=tmp_path / f"hits.{kind}")
    hit = json.loads((tmp_path / "hits.jsonl").read_text())
    assert [hit["at"]] == hit["all"] == ["2023-11-15 13:00:00.000000001+01:00"]
    (row,) = csv.DictReader((tmp_path / "hits.csv").read_text().splitlines())
    assert pa.scalar(row["at"]).cast(pa.timestamp("ns", "UTC")).value == NOON + 1
    assert json.loads(row["all"]) == hit["all"] and row["owner"] == hit["owner"] == str(UUID(int=1))
    assert (row["'=sum"], hit["=sum"]) == ("'@a", "@a")
    assert pq.read_table(tmp_path / "hits.parquet")["at"][0].value == NOON + 1


@pytest.mark.parametrize("first", [{"id": ["a", "b"]}, {"id": ["a", "b"], "year": [1, 2]}], ids=["ids", "columns"])
def test_a_later_column_is_null_in_rows_that_lack_it(X, path, hasher, caplog, first):
    def later(name, **columns):
        return {column: values[:1] for column, values in first.items()} | {"id": [name]} | columns

    index = Index.build(X[:2], path, hasher, items=first)
    index.add(X[2:3], items=later("c"))
    index.add(X[3:4], items=later("d", stars=[5]))
    index.add(X[4:5], items=later("e"))
    assert "gains a column for 'stars'" in caplog.text
    for _ in range(2):
        assert index.add(X[2:3], items=later("c")) == index.add(X[3:4], items=later("d", STARS=[5])) == 0
        assert index.get(rows=range(5)).items["stars"].to_pylist() == [None, None, None, 5, None]
        assert passing(index, "stars>1") == [3] and index.search(X[0], 5, per="stars").rows.size == 5
        index.compact()
    index.verify()


def test_writers_that_add_columns_at_once_keep_each_others(X, path, hasher):
    first = Index.build(X[:1], path, hasher, items=["a"])
    second, third = Index.open(path), Index.open(path)
    first.add(X[1:2], items={"id": ["b"], "size": [1.5]})
    second.add(X[2:3], items={"id": ["c"], "kind": ["cat"]})
    third.add(X[3:4], items={"id": ["d"], "Size": [2]})
    assert third.get(rows=range(4)).items.to_pydict() == {
        "id": ["a", "b", "c", "d"],
        "size": [None, 1.5, None, 2.0],
        "kind": [None, None, "cat", None],
    }


def test_a_shards_file_is_parsed_once_however_many_columns_are_read(monkeypatch, X, path, hasher):
    index = Index.build(X[:3], path, hasher, items={"id": [1, 2, 3]} | {f"c{n}": np.arange(3) + n for n in range(40)})
    opened, open_file = [], pq.ParquetFile
    monkeypatch.setattr(pq, "ParquetFile", lambda file: opened.append(file) or open_file(file))
    assert index.get(rows=[2]).items["c39"].to_pylist() == [41] and len(opened) == 1


def test_json_lines_have_null_for_nan_at_any_depth(X, path, hasher, tmp_path):
    items = {"id": ["a"], "score": [float("inf")], "box": [{"sides": [1.0, float("nan")]}]}
    index = Index.build(X[:1], path, hasher, items=items)
    index.search(X[0], 1, columns=["score", "box"], output=tmp_path / "hits.jsonl")
    hit = json.loads((tmp_path / "hits.jsonl").read_text())
    assert (hit["score"], hit["box"]) == (None, {"sides": [1.0, None]})
