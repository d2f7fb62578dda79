"""A later table takes the index's types only if no value changes."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import as_items

from distimvh import Index, InputError
from distimvh.sources.tables.casts import cast_table
from distimvh.sources.vectors import as_vectors

NOON, MIDNIGHT = datetime(2024, 1, 31, 12), datetime(2024, 1, 31)
ONE_ROW, TWO_ROWS = as_vectors(np.ones((1, 1))), as_vectors(np.ones((2, 1)))


def cast(values, kind):
    column = cast_table(pa.table({"x": values}), pa.schema({"x": kind}))["x"]
    assert column.type == kind
    return column.to_pylist()


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1, 7], pa.bool_()),
        ([0.5], pa.bool_()),
        ([np.nan], pa.bool_()),
        ([1.5], pa.int64()),
        ([-1], pa.uint64()),
        ([2**53 + 1], pa.float64()),
        ([2**24 + 1], pa.float32()),
        ([2049], pa.float16()),
        ([1e300], pa.float32()),
        ([1e-300], pa.float32()),
        ([0.1], pa.float32()),
        ([0.125], pa.decimal128(5, 2)),
        ([Decimal("0.12345678901234567891")], pa.float64()),
        ([Decimal("1.5")], pa.int64()),
        ([NOON], pa.date32()),
        ([NOON], pa.date64()),
        ([NOON], pa.time64("us")),
        ([NOON.replace(microsecond=5)], pa.timestamp("s")),
        ([date(9999, 1, 1)], pa.timestamp("ns")),
        ([NOON], pa.timestamp("us", "Asia/Tokyo")),
        ([NOON.replace(tzinfo=UTC)], pa.timestamp("us")),
        ([MIDNIGHT.replace(tzinfo=UTC)], pa.date32()),
        ([NOON], pa.int64()),
        ([5], pa.timestamp("s")),
        ([timedelta(milliseconds=1)], pa.duration("s")),
        (["7"], pa.int64()),
        ([7], pa.large_string()),
        ([b"\xff"], pa.large_string()),
        ([[1], [7]], pa.list_(pa.bool_())),
        ([["007"]], pa.list_(pa.int64())),
        ([[[1e300]]], pa.large_list(pa.list_(pa.float32(), 1))),
        ([{"a": [NOON]}], pa.struct({"a": pa.list_(pa.date32())})),
        ([{"a": 1, "b": 2}], pa.struct({"a": pa.int64()})),
        (pa.array([[("a", 7)]], pa.map_(pa.string(), pa.int64())), pa.map_(pa.string(), pa.bool_())),
        (pa.array([7]).dictionary_encode(), pa.bool_()),
    ],
    ids=lambda value: " ".join(str(value).split())[:40],
)
def test_a_cast_that_changes_a_value_is_refused(values, kind):
    with pytest.raises(InputError, match="column 'x' must hold"):
        cast(values, kind)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([0, 1, None], pa.bool_()),
        ([True], pa.int64()),
        ([7.0], pa.int64()),
        ([2**53], pa.float64()),
        ([7], pa.uint8()),
        ([7], pa.decimal128(5, 2)),
        ([0.5, np.inf, None], pa.float32()),
        ([0.5], pa.float16()),
        ([Decimal("7.00")], pa.int64()),
        ([NOON], pa.timestamp("s")),
        ([NOON.replace(tzinfo=UTC)], pa.timestamp("ns", "Asia/Tokyo")),
        ([time(12)], pa.time32("s")),
        ([timedelta(days=1)], pa.duration("s")),
        (["a"], pa.large_string()),
        (["a"], pa.dictionary(pa.int8(), pa.string())),
        ([b"a"], pa.large_binary()),
        ([None], pa.date32()),
        ([[], None], pa.list_(pa.string())),
        ([[1, None], None], pa.large_list(pa.float32())),
        ([{"a": 1, "b": "x"}, None], pa.struct({"a": pa.float64(), "b": pa.large_string()})),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_cast_that_changes_nothing_is_made(values, kind):
    assert cast(values, kind) == values


def test_equal_values_of_other_python_types():
    assert cast([MIDNIGHT], pa.date32()) == [MIDNIGHT.date()]
    assert cast([MIDNIGHT.date()], pa.timestamp("ms")) == [MIDNIGHT]
    assert cast([0.3], pa.decimal128(5, 2)) == [Decimal("0.3")] and cast([Decimal("0.3")], pa.float64()) == [0.3]
    assert np.isnan(cast([np.nan], pa.float32())).all()
    assert cast(pa.array([[7], [1]])[1:], pa.list_(pa.bool_())) == [[True]]
    pairs = pa.array([[("a", 7)], [("b", 1)]], pa.map_(pa.string(), pa.int64()))
    assert cast(pairs[1:], pa.map_(pa.string(), pa.bool_())) == [[("b", True)]]


@pytest.mark.parametrize(
    ("cell", "kind", "expected"),
    [
        ("7", pa.bool_(), None),
        ("1", pa.bool_(), True),
        ("007", pa.int64(), None),
        ("0x10", pa.int64(), None),
        ("1e300", pa.float32(), None),
        ("1e999", pa.float64(), None),
        ("1e-60", pa.float32(), None),
        ("16777217", pa.float32(), None),
        ("9007199254740993", pa.float64(), None),
        ("0.123456789012", pa.float32(), None),
        ("0.1", pa.float32(), float(np.float32(0.1))),
        ("0.100000001", pa.float32(), float(np.float32(0.1))),
        ("0.1", pa.float16(), float(np.float16(0.1))),
        ("1.000000000000000056e-01", pa.float64(), 0.1),
        ("1e300", pa.float64(), 1e300),
        ("-inf", pa.float32(), -np.inf),
        ("0.125", pa.decimal128(5, 2), None),
        ("2024-01-31 12:00", pa.date32(), None),
        ("2024-01-31 12:00:00.5", pa.timestamp("s"), None),
        ("2024-01-31 12:00+02:00", pa.timestamp("s"), None),
        ("2024-01-31 12:00", pa.timestamp("s", "UTC"), None),
        ("2024-01-31 12:00", pa.timestamp("s"), NOON),
        ("none", pa.binary(), b"none"),
    ],
    ids=str,
)
def test_cells_of_text_are_stored_as_written_or_refused(tmp_path, cell, kind, expected):
    (file := tmp_path / "items.csv").write_text(f"id,x\na,{cell}\n")
    schema = pa.schema({"id": pa.large_string(), "x": kind})
    if expected is None:
        with pytest.raises(InputError, match=r"items\.csv: column 'x' must hold"):
            as_items(file, ONE_ROW, schema)
    else:
        assert as_items(file, ONE_ROW, schema)["x"].to_pylist() == [expected]


def test_a_first_table_keeps_as_text_what_no_float_holds(tmp_path, caplog):
    (file := tmp_path / "items.csv").write_text("id,p\na,0.5\nb,1e-400\n")
    assert as_items(file, TWO_ROWS)["p"].to_pylist() == ["0.5", "1e-400"] and "kept as text" in caplog.text


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1], [2.5], [1, 2.5]),
        ([None], ["a"], [None, "a"]),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.dictionary(pa.int8(), pa.string())), ["a", "b"]),
        ([{"a": 1}], [{"b": 2}], [{"a": 1, "b": None}, {"a": None, "b": 2}]),
        ([0.5], [2**53 + 1], None),
        ([0.5], [Decimal("0.12345678901234567891")], None),
        ([True], [7], None),
        ([NOON], [NOON.replace(tzinfo=UTC)], None),
    ],
)
def test_the_parts_of_a_folder_are_widened_only_without_loss(tmp_path, first, second, expected):
    pq.write_table(pa.table({"id": ["a"], "x": first}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"x": second, "id": ["b"], "y": [1]}), tmp_path / "1.parquet")
    if expected is None:
        with pytest.raises(InputError, match="its parts'"):
            as_items(tmp_path, TWO_ROWS)
    else:
        assert as_items(tmp_path, TWO_ROWS).to_pydict() == {"id": ["a", "b"], "x": expected, "y": [None, 1]}


@pytest.mark.parametrize("first", [NOON.date(), NOON.replace(tzinfo=UTC)])
def test_python_times_of_mixed_kinds_are_refused(first):
    rows = [{"id": "a", "x": first}, {"id": "b", "x": NOON}]
    for table in (rows, {"id": ["a", "b"], "x": [first, NOON]}, pd.DataFrame(rows, dtype=object)):
        with pytest.raises(InputError, match="'x' holds 2024-01-31 12:00:00 among"):
            as_items(table, TWO_ROWS)
    assert as_items({"id": ["a", "b"], "x": [first, None]}, TWO_ROWS)["x"].to_pylist() == [first, None]


def test_a_refused_add_names_the_value_and_changes_nothing(path, X, hasher):
    index = Index.build(X[:1], path, hasher, items={"id": ["a"], "sold": [False]})
    with pytest.raises(InputError, match=r"'sold' must hold bool values \(7 would become True\)"):
        index.add(X[1:2], items={"id": ["b"], "sold": [7]})
    assert index.refresh().version == 1
    index.add(X[1:2], items={"id": ["b"], "SOLD": [1]})
    assert index.get(ids=["b"]).items["sold"].to_pylist() == [True]
