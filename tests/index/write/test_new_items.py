"""Items that tasks read for themselves must be the items that the driver would have read."""

import os

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from helpers import as_items, run
from pyarrow import csv, feather

from distimvh import ClusterError, Index, InputError, SourceChangedError
from distimvh.index.write import new_items
from distimvh.locations import locate
from distimvh.locations.local import LocalPath
from distimvh.runners import ThreadRunner
from distimvh.sources import text_blocks
from distimvh.sources.tables import columnar, raw_files
from distimvh.sources.tables.item_table import HeldPiece
from distimvh.sources.vectors import as_vectors
from distimvh.storage.items import dump_schema

N = 1500
IDS = [f"item-{n}" for n in range(N)]
TABLE = pa.table({"id": IDS, "n": np.arange(N), "kind": ["cat", 'a,"b"\nc', None] * 500})
ROWS = as_vectors(np.ones((N, 1)))


def read_by_tasks(monkeypatch):
    monkeypatch.setattr(new_items, "HELD_BYTES", 0)
    monkeypatch.setattr(raw_files, "PIECE_BYTES", 2000)
    monkeypatch.setattr(columnar, "MAX_GROUP_ROWS", 1000)
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 2000)


def prepared(file, root, schema=None):
    return new_items.prepare_items(file, ROWS, ThreadRunner(2), locate(root), schema and dump_schema(schema))


def save(table, file):
    match file.name.partition(".")[2]:
        case "parquet":
            pq.write_table(table, file, row_group_size=130)
        case "long.parquet":
            pq.write_table(table, file)
        case "feather":
            feather.write_feather(table, file, chunksize=130)
        case "arrow":
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table, 130)
        case "csv":
            csv.write_csv(table, file)
        case "npy":
            np.save(file, np.array(table["id"].to_pylist()))
        case "h5":
            with h5py.File(file, "w") as opened:
                opened["ids"] = table["id"].to_pylist()
        case "zarr":
            zarr.create_array(file, shape=(len(table),), chunks=(130,), dtype=str)[:] = table["id"].to_pylist()
    return file


def save_parts(tables, folder, suffix):
    folder.mkdir()
    for number, table in enumerate(tables):
        save(table, folder / f"{number}.{suffix}")
    return folder


def with_value(table, name, row, value):
    values = table[name].to_pylist()
    values[row] = value
    return table.set_column(table.column_names.index(name), name, pa.array(values))


TABLES, ARRAYS = ["parquet", "long.parquet", "feather", "arrow", "csv"], ["npy", "h5", "zarr"]


@pytest.mark.parametrize("suffix", TABLES + ARRAYS)
@pytest.mark.parametrize("in_parts", [False, True])
def test_tasks_read_the_same_items(tmp_path, path, monkeypatch, suffix, in_parts):
    parts = [TABLE[:1100], TABLE[1100:]]
    file = save_parts(parts, tmp_path / "items", suffix) if in_parts else save(TABLE, tmp_path / f"items.{suffix}")
    with prepared(file, path) as held:
        assert held.table.read().to_pydict() == (TABLE if suffix in TABLES else TABLE.select(["id"])).to_pydict()
    assert not path.exists()
    read_by_tasks(monkeypatch)
    with prepared(file, path) as large:
        assert not any(isinstance(piece, HeldPiece) for piece in large.table.pieces)
        assert (large.schema, large.digest) == (held.schema, held.digest)
        for span in [(0, N), (129, 131), (260, 390), (1099, N)]:
            assert large.table.slice(*span).read() == held.table.slice(*span).read()
            assert large.table.slice(*span).read_ids().to_pylist() == IDS[slice(*span)]
    assert not locate(path).files()


@pytest.mark.parametrize(
    ("usual", "last", "kind", "values"),
    [
        ("1", "2.5", pa.float64(), [1, 2.5]),
        ("1", "007", pa.large_string(), ["1", "007"]),
        ("", "true", pa.bool_(), [None, True]),
        ("n/a", "3", pa.int64(), [None, 3]),
        ("1,234", "2,5", pa.float64(), [1.234, 2.5]),
        ("2,5", "1.5", pa.large_string(), ["2,5", "1.5"]),
        ("0.5", "1e-400", pa.large_string(), ["0.5", "1e-400"]),
        ("", "", pa.large_string(), [None, None]),
    ],
)
def test_the_last_cell_has_a_say_in_a_type(tmp_path, path, monkeypatch, caplog, usual, last, kind, values):
    file = save(pa.table({"id": IDS, "x": [usual] * (N - 1) + [last]}), tmp_path / "items.csv")
    held, warnings = as_items(file, ROWS), list(caplog.messages)
    read_by_tasks(monkeypatch)
    with prepared(file, path) as large:
        assert len(large.table.pieces) > 5 and large.table.read() == held
    assert held["x"].type == kind and held["x"][-2:].to_pylist() == values
    assert caplog.messages == 2 * warnings


def test_parts_are_widened_and_filled(tmp_path, path, monkeypatch):
    first = pa.table({"id": IDS[:700], "x": pa.array([1] * 700, pa.int8())})
    second = pa.table({"y": ["a"] * 800, "x": [0.5] * 800, "id": IDS[700:]})
    read_by_tasks(monkeypatch)
    with prepared(save_parts([first, second], tmp_path / "items", "parquet"), path) as large:
        assert large.table.slice(699, 701).read().to_pydict() == {"id": IDS[699:701], "x": [1, 0.5], "y": [None, "a"]}


def test_a_row_may_be_longer_than_a_block(tmp_path, monkeypatch):
    table = with_value(TABLE, "kind", 900, "x" * 9000)
    read_by_tasks(monkeypatch)
    assert as_items(save(table, tmp_path / "items.csv"), ROWS).to_pydict() == table.to_pydict()


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("table", "message"),
    [
        (with_value(TABLE, "id", 1234, ""), "row 1,234 has an empty id"),
        (with_value(TABLE, "id", 1234, IDS[3]), "rows 3 and 1,234"),
        (TABLE[1:], "has 1,499 rows"),
        (TABLE.rename_columns(["id", "n", "N"]), "two columns"),
    ],
)
def test_bad_items_give_the_same_error_and_leave_nothing(
    tmp_path, base, path, hasher, monkeypatch, suffix, table, message
):
    file, errors = save(table, tmp_path / f"items.{suffix}"), []
    for _ in range(2):
        with pytest.raises(InputError, match=message) as error:
            Index.build(base, path, hasher, items=file)
        errors.append(str(error.value))
        assert not path.exists()
        read_by_tasks(monkeypatch)
    assert errors[0] == errors[1]


def test_a_ragged_row_has_its_true_number(tmp_path, base, path, hasher, monkeypatch):
    lines = ["id,x", *(f"{name},1" for name in IDS)]
    lines[1400] += ",2"
    (tmp_path / "items.csv").write_text("\n".join(lines))
    read_by_tasks(monkeypatch)
    with pytest.raises(InputError, match=r"line 1,401 has 3 cells"):
        Index.build(base, path, hasher, items=tmp_path / "items.csv")
    assert not path.exists()


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_value_that_the_index_cannot_hold_adds_nothing(tmp_path, base, path, hasher, monkeypatch, suffix):
    index = Index.build(base, path, hasher, items=TABLE)
    before = locate(path).files()
    read_by_tasks(monkeypatch)
    with pytest.raises(InputError, match="column 'n' must hold int64"):
        index.add(base, items=save(with_value(TABLE, "n", 1400, 0.5), tmp_path / f"items.{suffix}"), upsert=True)
    assert locate(path).files() == before


@pytest.mark.parametrize("suffix", ["parquet", "feather", "csv", "npy"])
def test_a_file_that_changes_is_an_error(tmp_path, base, path, hasher, monkeypatch, suffix):
    file, write_id_table = save(TABLE, tmp_path / f"items.{suffix}"), new_items.NewItems.write_id_table

    def forge_meanwhile(items, folder):
        written, old = write_id_table(items, folder), file.stat()
        other = save(TABLE.take([1, 0, *range(2, N)]), tmp_path / f"other.{suffix}")
        os.utime(other, ns=(old.st_atime_ns, old.st_mtime_ns))
        other.replace(file)
        return written

    read_by_tasks(monkeypatch)
    monkeypatch.setattr(new_items.NewItems, "write_id_table", forge_meanwhile)
    with pytest.raises(SourceChangedError, match=f"items.{suffix} changed while"):
        Index.build(base, path, hasher, items=file)
    assert not path.exists()


def test_build_and_upsert_on_every_runner(tmp_path, X, path, hasher, monkeypatch, compute):
    table = TABLE.append_column("vector", pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1]))
    folder = save_parts([table[:700], table[700:]], tmp_path / "rows", "parquet")
    read_by_tasks(monkeypatch)
    index = Index.build(folder, path, hasher, items=folder, shard_rows=400, **compute)
    assert index.add(folder) == 0
    changed = with_value(TABLE, "n", 1400, -1)
    assert index.add(folder, items=save(changed, tmp_path / "items.csv"), upsert=True) == 800
    assert index.get(ids=IDS).items["n"] == changed["n"] and len(index) == N
    assert not locate(path / "staging").files()


def test_workers_must_reach_the_items(tmp_path, base, path, hasher, monkeypatch, client):
    file = save(TABLE, tmp_path / "items.csv")

    def hide(name):
        """From one worker, until it has been asked for."""
        stat = LocalPath.stat

        def stat_once(location):
            if location.url == name:
                LocalPath.stat, location = stat, location.parent / "absent"
            return stat(location)

        LocalPath.stat = stat_once

    read_by_tasks(monkeypatch)
    client.run(hide, str(file))
    with pytest.raises(ClusterError, match=r"cannot reach .*items\.csv"):
        Index.build(base, path, hasher, items=file, client=client)
    assert not path.exists()


def test_a_dry_run_writes_nothing(tmp_path, base, path, hasher, monkeypatch):
    hasher.save(tmp_path / "model.npz")
    file = save(TABLE, tmp_path / "items.csv")
    read_by_tasks(monkeypatch)
    run("build", base, path, "--model", tmp_path / "model.npz", "--items", file, "--dry-run")
    assert not path.exists()


def test_dicts_keep_the_keys_that_the_first_lacks():
    two = as_vectors(np.ones((2, 1)))
    assert as_items([{"id": "a"}, {"id": "b", "x": 1}], two).to_pydict() == {"id": ["a", "b"], "x": [None, 1]}
    with pytest.raises(InputError, match="row 1 is not a dict"):
        as_items([{"id": "a"}, "b"], two)


def test_a_blank_first_part_does_not_choose_the_column_of_ids(tmp_path):
    (tmp_path / "0.csv").write_text("")
    (tmp_path / "1.csv").write_text("x,id\n1,a\n")
    assert as_items(tmp_path, as_vectors(np.ones((1, 1)))).to_pydict() == {"id": ["a"], "x": [1]}


def test_workers_read_partitioned_json_lines_that_hold_the_vectors(monkeypatch, tmp_path, path, X, hasher, client):
    read_by_tasks(monkeypatch)
    for day in (1, 2):
        (folder := tmp_path / f"t/day={day}").mkdir(parents=True)
        (folder / "part.jsonl").write_text(f'{{"id": {day}, "v": {X[day].tolist()}}}\n')
    index = Index.build(tmp_path / "t", path, hasher, items=tmp_path / "t", client=client)
    assert index.get(rows=[0, 1]).items.to_pydict() == {"id": ["1", "2"], "day": [1, 2]}
