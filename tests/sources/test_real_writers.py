"""Files from the libraries that people write embeddings with give the same codes as the .npy of the same vectors."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from distimvh.sources.codes import as_codes


@pytest.fixture(scope="module")
def rows(X):
    return X[:200].astype(np.float32)


@pytest.fixture(scope="module")
def expected(tmp_path_factory, rows, hasher):
    np.save(file := tmp_path_factory.mktemp("writers") / "v.npy", rows)
    return hasher.encode(file)


def beside(rows):
    return {"id": [f"doc-{row}" for row in range(len(rows))], "text": ['Some "text", in a cell'] * len(rows)}


def dimensions(rows):
    return {f"dim_{number}": column for number, column in enumerate(rows.T)}


PANDAS_FRAMES = {
    "lists": lambda rows: pd.DataFrame(beside(rows) | {"embedding": rows.tolist()}),
    "arrays": lambda rows: pd.DataFrame(beside(rows) | {"embedding": list(rows)}),
    "dimensions": lambda rows: pd.DataFrame(beside(rows) | dimensions(rows)),
    "numbered dimensions": lambda rows: pd.DataFrame(rows, beside(rows)["id"], list(map(str, range(rows.shape[1])))),
}
PANDAS_WRITERS = {
    "v.parquet": pd.DataFrame.to_parquet,
    "v.feather": pd.DataFrame.to_feather,
    "v.csv": pd.DataFrame.to_csv,
    "v.csv.gz": pd.DataFrame.to_csv,
    "v.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "v.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "v.json": lambda frame, path: frame.to_json(path, orient="records"),
}


@pytest.mark.parametrize("name", PANDAS_WRITERS)
@pytest.mark.parametrize("frame", PANDAS_FRAMES)
def test_pandas(tmp_path, rows, hasher, expected, frame, name):
    PANDAS_WRITERS[name](PANDAS_FRAMES[frame](rows), tmp_path / name)
    np.testing.assert_array_equal(hasher.encode(tmp_path / name), expected)


POLARS_FRAMES = {
    "arrays": lambda rows: pl.DataFrame(beside(rows) | {"embedding": rows}),
    "lists": lambda rows: pl.DataFrame(beside(rows) | {"embedding": rows.tolist()}),
    "axis": lambda rows: pl.DataFrame(beside(rows) | {"embedding": rows[:, None]}),
    "dimensions": lambda rows: pl.DataFrame(beside(rows) | dimensions(rows)).with_row_index(),
}
POLARS_WRITERS = {
    "v.parquet": pl.DataFrame.write_parquet,
    "v.feather": pl.DataFrame.write_ipc,
    "v.arrow": pl.DataFrame.write_ipc_stream,
    "v.ndjson": pl.DataFrame.write_ndjson,
    "v.json": pl.DataFrame.write_json,
}


@pytest.mark.parametrize("name", POLARS_WRITERS)
@pytest.mark.parametrize("frame", POLARS_FRAMES)
def test_polars(tmp_path, rows, hasher, expected, frame, name):
    POLARS_WRITERS[name](POLARS_FRAMES[frame](rows), tmp_path / name)
    np.testing.assert_array_equal(hasher.encode(tmp_path / name), expected)


def test_polars_csv(tmp_path, rows, hasher, expected):
    POLARS_FRAMES["dimensions"](rows).write_csv(tmp_path / "v.csv")
    np.testing.assert_array_equal(hasher.encode(tmp_path / "v.csv"), expected)


@pytest.fixture(scope="module")
def database(rows, expected):
    columns = {"embedding": list(rows), "code": list(map(bytes, expected)), "day": np.arange(len(rows)) // 100}
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        database.register("docs", pa.table(beside(rows) | columns | dimensions(rows)))
        yield database


@pytest.mark.parametrize("name", ["v.parquet", "v.csv", "v.csv.gz", "v.jsonl", "v.json.zst"])
@pytest.mark.parametrize(
    "columns",
    [
        "embedding",
        "embedding::FLOAT[24] AS v",
        "embedding::VARCHAR AS v",
        "embedding::DECIMAL(18, 12)[] AS v",
        "COLUMNS('dim_')",
    ],
)
def test_duckdb(tmp_path, database, hasher, expected, columns, name):
    database.execute(f"COPY (SELECT uuid() AS id, text, {columns} FROM docs) TO '{tmp_path / name}'")
    np.testing.assert_array_equal(hasher.encode(tmp_path / name), expected)


def test_duckdb_partitions(tmp_path, database, hasher, expected):
    database.execute(f"COPY (SELECT id, day, embedding FROM docs) TO '{tmp_path}/t' (FORMAT parquet, PARTITION_BY day)")
    np.testing.assert_array_equal(hasher.encode(tmp_path / "t"), expected)


@pytest.mark.parametrize("column", ["code", "code::BIT", "hex(code)"])
def test_duckdb_codes(tmp_path, database, expected, column):
    database.execute(f"COPY (SELECT id, {column} AS code FROM docs) TO '{tmp_path}/codes.parquet'")
    np.testing.assert_array_equal(as_codes(tmp_path / "codes.parquet").load(), expected)


@pytest.mark.parametrize("feature", ["list", "fixed list", "Array2D"])
def test_datasets(tmp_path, rows, hasher, expected, feature):
    datasets = pytest.importorskip("datasets")
    kind, values = {
        "list": (datasets.Sequence(datasets.Value("float32")), rows),
        "fixed list": (datasets.Sequence(datasets.Value("float32"), length=rows.shape[1]), rows),
        "Array2D": (datasets.Array2D((1, rows.shape[1]), "float32"), rows[:, None]),
    }[feature]
    tokens = [[7] * (row % 9) for row in range(len(rows))]
    dataset = datasets.Dataset.from_dict(beside(rows) | {"input_ids": tokens, "embedding": values.tolist()})
    dataset = dataset.cast_column("embedding", kind)
    dataset.save_to_disk(tmp_path / "saved", num_shards=3)
    dataset.to_parquet(tmp_path / "v.parquet")
    names = ["saved", "saved/*.arrow", "v.parquet"]
    if feature != "Array2D":  # Of which `to_json` loses the values.
        dataset.to_json(tmp_path / "v.json")
        names.append("v.json")
    for name in names:
        np.testing.assert_array_equal(hasher.encode(tmp_path / name), expected)
