"""Vectors and codes in Parquet and Arrow files."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run, summary

from distimvh import Index, InputError, open_vectors
from distimvh.cache import CACHE
from distimvh.locations import locate
from distimvh.sources.base import Options
from distimvh.sources.codes import as_codes
from distimvh.sources.formats import arrow
from distimvh.sources.vectors import as_vectors
from tests.faults.s3 import bucket

V = np.random.default_rng(5).normal(size=(120, 12)).astype(np.float32)
V[V < -0.5] = 0
CODES = np.random.default_rng(6).integers(0, 256, (120, 8), np.uint8)
CODES[::3, -1] = 0
HASHES = CODES.view(">u8").ravel().astype(np.uint64)
SPARK = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
DIMENSIONS = {f"e{number}": column for number, column in enumerate(V.T)}


def dense(row):
    return {"type": 1, "values": row.tolist()}


def sparse(row):
    return {"type": 0, "size": len(row), "indices": row.nonzero()[0].tolist(), "values": row[row != 0].tolist()}


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 50)


def write_file(table, path):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, 50)


def saved(folder, columns, name="v.parquet"):
    pq.write_table(pa.table(columns), folder / name, row_group_size=50)
    return folder / name


WRITERS = {"v.parquet": lambda t, path: pq.write_table(t, path, 50), "v.feather": write_file, "v.arrow": write_stream}
TABLES = {
    "list": {"v": list(V)},
    "large list of decimals": {
        "v": pa.array([[Decimal(f"{x:.15f}") for x in row] for row in V.tolist()], pa.large_list(pa.decimal128(20, 15)))
    },
    "dense Spark": {"v": pa.array(map(dense, V), SPARK)},
    "sparse Spark": {"v": pa.array(map(sparse, V), SPARK)},
    "mixed Spark": {"v": pa.array([(sparse if i % 3 else dense)(row) for i, row in enumerate(V)], SPARK)},
    "axis before": {"v": V[:, None].tolist()},
    "axis after": {"v": V[:, :, None].tolist()},
    "fixed axis": {"v": pa.array(V[:, None].tolist(), pa.list_(pa.list_(pa.float32(), 12), 1))},
    "tensor": {"v": pa.FixedShapeTensorArray.from_numpy_ndarray(V.reshape(-1, 1, 12))},
    "text": {
        "v": [str(row) for row in V.tolist()],
        "place": ["(1.5, 2.5)"] * 120,
        "a": V[:, 0],
        "b": V[:, 1],
        "c": V[:, 2],
    },
    "beside tokens": {"tokens": [[1] * (i % 5) for i in range(120)], "v": list(V), "score": V[:, 0]},
    "Spark beside tokens": {"tokens": [[1] * (i % 5) for i in range(120)], "v": pa.array(map(dense, V), SPARK)},
    "beside labels": {"labels": [[0, 1, 0]] * 120, "v": list(V)},
    "dimensions beside tokens": {"tokens": [[1] * (i % 5) for i in range(120)]} | DIMENSIONS,
    "beside categories": {"v": list(V), "lang": pa.array(["sv", "fi"] * 60).dictionary_encode()},
    "column per dimension": DIMENSIONS,
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("form", TABLES)
def test_every_layout_gives_the_same_rows(tmp_path, caplog, form, name):
    WRITERS[name](pa.table({"id": range(120), "title": ["a title"] * 120} | TABLES[form]), tmp_path / name)
    source = as_vectors(tmp_path / name)
    assert source.shape == V.shape and not caplog.text
    np.testing.assert_array_equal(source.load().astype(np.float32), V)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(source)).load(49, 103).astype(np.float32), V[49:103])
    np.testing.assert_array_equal(source.take(np.array([3, 110])), V[[3, 110]])


def test_a_key_or_a_skipped_column_chooses_among_several(tmp_path):
    file = saved(tmp_path, {"a": list(V), "b": list(-V), "printed": [str(row) for row in (2 * V).tolist()]})
    with pytest.raises(InputError, match="several arrays"):
        as_vectors(file)
    np.testing.assert_array_equal(as_vectors(f"{file}:printed").load(), 2 * V)
    np.testing.assert_array_equal(open_vectors(file, skip_columns="a").load(), -V)


@pytest.mark.parametrize("index", [pd.Index(np.arange(120) * 3), pd.Index(np.arange(120) / 7, name="time")])
def test_a_frames_index_is_no_dimension(tmp_path, caplog, index):
    pd.DataFrame(DIMENSIONS, index).to_parquet(tmp_path / "v.parquet", index=True)
    np.testing.assert_array_equal(as_vectors(tmp_path / "v.parquet").load(), V)
    assert not caplog.text


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_doubtful_column_is_refused_until_it_is_skipped(tmp_path, caplog, dtype):
    columns = {"user_id": np.arange(120)} | dict(zip("abcdefghijkl", V.T.astype(dtype), strict=True))
    for name in ("0.parquet", "1.parquet"):
        file = saved(tmp_path, columns, name)
    with pytest.raises(InputError, match=r"0\.parquet: .*--skip-column user_id"):
        as_vectors(tmp_path)
    for skipped in ("user_id", 0):
        np.testing.assert_array_equal(open_vectors(file, skip_columns=skipped).load(), V.astype(dtype))
    assert as_codes(f"{file}:user_id").n_bits == 64 and not caplog.text
    with pytest.raises(InputError, match="no column 'user'"):
        open_vectors(file, skip_columns="user")
    assert summary("info", file)["arrays"][0]["shape"] == [120, 13]


def test_a_linked_table_of_dimensions_reopens_as_it_was_indexed(tmp_path, path, X, hasher):
    file = saved(tmp_path, {"year": np.arange(1500)} | {f"d{i}": column for i, column in enumerate(X.T)})
    Index.build(open_vectors(file, skip_columns="year"), path, hasher)
    hits = Index.open(path).search(X[[7, 1400]], 1, rerank=50)
    assert hits.rows.ravel().tolist() == [7, 1400] and not hits.distances.any()


EMPTY = {
    "lists": lambda: pa.table({"id": pa.array([], pa.int64()), "v": pa.array([], pa.list_(pa.float32()))}),
    "untyped": lambda: pa.Table.from_pandas(pd.DataFrame(columns=["id", "v"])),
    "floats": lambda: pa.Table.from_pandas(pd.DataFrame({"id": [], "v": []})),
    "Spark": lambda: pa.table({"v": pa.array([], SPARK)}),
    "no columns": lambda: pa.table({}),
}


@pytest.mark.parametrize("key", ["", ":v"])
@pytest.mark.parametrize("form", EMPTY)
def test_an_empty_day_has_no_rows(tmp_path, form, key):
    pq.write_table(EMPTY[form](), tmp_path / "0.parquet")
    assert not len(as_vectors(f"{tmp_path}/0.parquet{key}", allow_empty=True))
    saved(tmp_path, {"id": range(120), "v": list(V)}, "1.parquet")
    np.testing.assert_array_equal(as_vectors(f"{tmp_path}{key}").load(), V)


def test_adding_an_empty_day_changes_nothing(tmp_path, index, path):
    pq.write_table(EMPTY["untyped"](), tmp_path / "day.parquet")
    run("add", path, tmp_path / "day.parquet")
    assert len(Index.open(path)) == len(index)


CODE_COLUMNS = {
    "binary": pa.array(map(bytes, CODES), pa.binary()),
    "fixed binary": pa.array(map(bytes, CODES), pa.binary(8)),
    "hexadecimal as bytes": pa.array([bytes(code).hex().encode() for code in CODES]),
    "bit strings": pa.array([f"{value:064b}" for value in HASHES.tolist()]),
    "unsigned": pa.array(HASHES),
    "signed": pa.array(HASHES.view(np.int64)),
    "decimal": pa.array(map(Decimal, HASHES.tolist()), pa.decimal128(20)),
    "list of bytes": pa.array(list(CODES)),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("form", CODE_COLUMNS)
def test_every_column_of_codes_gives_the_same_bytes(tmp_path, form, name):
    WRITERS[name](pa.table({"id": range(120), "code": CODE_COLUMNS[form]}), tmp_path / name)
    for codes in (as_codes(tmp_path / name), as_codes(f"{tmp_path / name}:code")):
        assert codes.n_bits == 64
        np.testing.assert_array_equal(codes.load(), CODES)
        np.testing.assert_array_equal(codes.load(53, 101), CODES[53:101])


def test_binary_codes_are_indexed_with_their_ids(tmp_path, path):
    file = saved(tmp_path, {"id": [f"p{row}" for row in range(120)], "code": CODE_COLUMNS["binary"]})
    run("build", f"{file}:code", path, "--packed", "--items", file)
    np.save(tmp_path / "q.npy", CODES[77:78])
    assert '"p77",0' in run("search", path, tmp_path / "q.npy", "--packed", "-k", 1, "--format", "csv").stdout
    with pytest.raises(InputError, match="row 1 has 1 bytes, but row 0 has 2"):
        as_codes(saved(tmp_path, {"code": [b"\x80\x81", b"\x82"]})).load()


def spark(*rows):
    return {"v": pa.array([dense(np.ones(3)), *rows], SPARK)}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (spark(None), "row 1 is null"),
        (spark({"type": 2}), "row 1 is neither"),
        (spark(dense(np.ones(2))), "row 1 has 2 values, but the vectors have 3"),
        (spark({"type": 1, "values": [1, None, 3]}), "row 1 holds a null"),
        (spark({"type": 0, "size": 3, "indices": [3], "values": [1]}), "row 1 .* index outside 0 to 2"),
        (spark({"type": 0, "size": 3, "indices": [-1], "values": [1]}), "row 1 .* index outside"),
        (spark({"type": 0, "size": 3, "indices": [1, 1], "values": [1, 2]}), "row 1 .* do not ascend"),
        (spark({"type": 0, "size": 3, "indices": [1], "values": [1, 2]}), "row 1 .* unequally many"),
        (spark({"type": 0, "size": 2**31 - 1, "indices": [], "values": []}), "row 1 .* the limit is"),
        ({"v": pa.array([{"type": 0, "size": 2**31 - 1}], SPARK)}, "2,147,483,647 columns; the limit"),
        ({"v": [[[1.0, 2]], [[1.0, 2], [3, 4]]]}, "row 1 has 2 values, but row 0 has 1"),
        ({"v": [[[1.0, 2], [3, 4]]] * 3}, r"shape \(3, 2, 2\)"),
        ({"title": ["a", "b"], "v": [[1, 2], [3]]}, "row 1 has 1 values"),
        ({"v": [[], [1.0]]}, "row 0 is empty"),
        ({"v": ["[1, 2]", "[3, 4]", "[1, 2, 3]"]}, "row 2 has 3 values"),
        ({"v": ["[1, 2, ..., 4]"]}, "row 0 was printed with '...'"),
        ({"a": [1.0, 2], "b": [3.0, None]}, "row 1 holds a null in column 'b'"),
        ({"id": [1], "body": ["A sentence."]}, "holds text.*embed"),
        ({"id": [1], "title": ["A title"], "body": ["A sentence."]}, "holds several arrays"),
        ({"v": [V[0].tobytes()]}, "holds raw bytes.*--packed"),
    ],
)
def test_bad_tables_get_the_row_and_the_cause(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        as_vectors(saved(tmp_path, columns)).load()


def test_a_footer_is_parsed_once_for_all_groups_and_tasks(tmp_path, monkeypatch):
    pq.write_table(pa.table({"id": range(120), "v": list(V)}), file := tmp_path / "v.parquet", row_group_size=2)
    parsed, open_parquet = [], pq.ParquetFile.__init__

    def counted(self, source, *, metadata=None, **options):
        parsed.append(metadata is None)
        open_parquet(self, source, metadata=metadata, **options)

    monkeypatch.setattr(pq.ParquetFile, "__init__", counted)
    task = pickle.dumps(as_vectors(file))
    for start in (80, 40, 0):
        np.testing.assert_array_equal(pickle.loads(task).load(start, start + 40), V[start : start + 40])
    assert len(list(arrow.table_batches(locate(file), ["id"], arrow.table_layout(locate(file))[1], 0, 120))) == 60
    assert sum(parsed) == 1 and len(parsed) < 10
    pq.write_table(pa.table({"v": list(-V[:7])}), file)
    np.testing.assert_array_equal(as_vectors(file).load(), -V[:7])


def test_opening_a_remote_part_reads_only_its_footer(tmp_path):
    rows = np.random.default_rng(0).random((3000, 12), np.float32)
    good = saved(tmp_path, {"id": list(map(str, range(3000))), "v": list(rows)})
    ragged = saved(tmp_path, {"v": [[1.0] * 2, [1.0] * 6]}, "ragged.parquet")
    with bucket() as proxy:
        for file in (good, ragged):
            locate(f"s3://bucket/{file.name}").write(file.read_bytes())
        part = locate("s3://bucket/v.parquet").pinned()
        CACHE.clear()
        proxy.requests.clear()
        source = arrow.arrays(part, Options())["v"]
        assert source.shape == rows.shape and len(proxy.requests) == 1
        np.testing.assert_array_equal(source.load(), rows)
        with pytest.raises(InputError, match="row 0 has 2 values, but the rows have 4 on average"):
            as_vectors("s3://bucket/ragged.parquet").load()


def test_info_gives_a_table_of_dimensions_first(tmp_path):
    assert summary("info", saved(tmp_path, DIMENSIONS))["arrays"][0]["shape"] == [120, 12]
