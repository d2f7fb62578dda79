"""Tables as Spark and Hive write them: times in INT96, and partitions padded with zeros."""

import datetime as dt
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distimvh import Index, InputError
from distimvh.sources.tables import columnar

NEVER, LONG_AGO, PAST = dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), dt.datetime(2020, 1, 1, 0, 0, 0, 1)


@pytest.fixture
def put(tmp_path, X):
    def write(name, start, times):
        rows = range(start, start + len(times))
        table = pa.table({"id": list(map(str, rows)), "v": list(X[rows]), "expires": times})
        (file := tmp_path / "t" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, file, use_deprecated_int96_timestamps=True, store_schema=False)
        return tmp_path / "t"

    return write


def test_far_dates_are_read_as_written(put, path):
    index = Index.build(put("0.parquet", 0, [NEVER] * 30 + [PAST] * 9 + [LONG_AGO]), path)
    assert index.get(rows=[0, 30, 39]).items["expires"].to_pylist() == [NEVER, PAST, LONG_AGO]
    assert index.delete(where="expires<2026-01-01") == 10


def test_an_index_in_nanoseconds_knows_its_files_and_takes_no_more_far_dates(put, path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(columnar, "columns_in_nanoseconds", lambda file, schema: True)
        index = Index.build(folder := put("0.parquet", 0, [NEVER] * 30 + [PAST] * 10), path)
    assert index.get(rows=[0]).items["expires"].type == pa.timestamp("ns")
    os.utime(folder / "0.parquet")
    assert index.add(folder / "0.parquet") == 0
    assert index.add(put("1.parquet", 40, [PAST]), sync=True) == 1 and len(index) == 41
    with pytest.raises(InputError, match=r"2\.parquet: has dates .* 'expires'.*--overwrite"):
        index.add(put("2.parquet", 41, [NEVER]))
    assert Index.build(folder, path, overwrite=True).delete(where="expires<2026-01-01") == 11


def test_january_follows_december(put, path):
    put("month=11/hour=10/p.parquet", 0, [PAST] * 10)
    index = Index.build(put("month=12/hour=23/p.parquet", 10, [PAST] * 10), path)
    assert index.add(folder := put("month=01/hour=00/p.parquet", 20, [PAST] * 10)) == 10
    assert index.add(folder) == index.add(folder / "month=01") == 0
    assert index.get(where=["month<9", "hour=0"]).rows.tolist() == list(range(20, 30))
