"""Write `format-2-sources`: indexes of tables and of packed arrays, and calibrated ones, each beside its source.

    python tests/stored/make_format_2_sources.py

The release that wrote the folder took a price for a dimension, numbered columns in the file's order, and packed
integers as they are stored. An index must go on reading its source so, and the folder is never regenerated.

Each archive holds `index` and its source, which is recorded under /proc/self/cwd.
"""

import datetime as dt
import json
import logging
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow as pa
import zarr
from pyarrow import csv, parquet

from distimvh import Index

FOLDER = Path(__file__).parent / "format-2-sources"
HERE = Path("/proc/self/cwd")
N_ROWS, N_CALIBRATED, N_QUERIES, K = 60, 800, 40, 5
FILE_ORDER = (0, 1, 10, 11, 2, 3, 4, 5, 6, 7, 8, 9)  # As headings sort when they are text.
SCALE, OFFSET, FILL = 0.01, 1.0, -32768


def vectors(n_rows, seed=0):
    """Rows of 12 values with two decimals, which every format here holds exactly."""
    return np.random.default_rng(seed).standard_normal((n_rows, len(FILE_ORDER))).round(2)


def ids(start, stop):
    return [f"doc-{n}" for n in range(start, stop)]


def wide_table(start, stop):
    """An id, a price and a column for each dimension."""
    values, price = vectors(stop)[start:], 1.25 + np.arange(start, stop) % 7
    return pa.table({"id": ids(start, stop), "price": price} | {f"e{n}": values[:, n] for n in FILE_ORDER})


def dated_table(start, stop):
    """Every third row expires in 2020, and the others on the day by which Spark's users mean never."""
    days = [dt.datetime(9999, 12, 31) if n % 3 else dt.datetime(2020, 1, 1) for n in range(start, stop)]
    columns = {"id": ids(start, stop), "embedding": list(vectors(stop)[start:])}
    return pa.table(columns | {"expires": pa.array(days, pa.timestamp("us"))})


def packed(values):
    return np.round((values - OFFSET) / SCALE).astype(np.int16)


def write_dated(table, path):
    parquet.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)


def write_source(name):
    """Write a sample's source in the current folder, and return its name."""
    if name == "wide-csv":
        csv.write_csv(wide_table(0, N_ROWS), "wide.csv")
        return "wide.csv"
    if name == "wide-parquet":
        Path("wide").mkdir()
        parquet.write_table(wide_table(0, N_ROWS // 2), "wide/0.parquet")
        parquet.write_table(wide_table(N_ROWS // 2, N_ROWS), "wide/1.parquet")
        return "wide"
    if name == "packed-zarr":
        attributes = {"scale_factor": SCALE, "add_offset": OFFSET, "_FillValue": FILL}
        zarr.create_array("packed.zarr", data=packed(vectors(N_ROWS)), attributes=attributes, dimension_names="ab")
        return "packed.zarr"
    if name == "int96":
        write_dated(dated_table(0, N_ROWS), "dated.parquet")
        return "dated.parquet"
    np.save("vectors.npy", vectors(N_CALIBRATED).astype(np.float16))
    return "vectors.npy"


def as_indexed(name, start, stop):
    """These rows as the release read them from a sample's source."""
    if name.startswith("wide"):
        return np.column_stack(wide_table(start, stop).drop_columns("id").columns)
    values = vectors(stop)[start:]
    return packed(values) if name == "packed-zarr" else values if name == "int96" else values.astype(np.float16)


def queries(name):
    """Rows that follow those of the index."""
    return as_indexed(name, N_CALIBRATED, N_CALIBRATED + N_QUERIES)


def write_sample(folder, name):
    """Write a sample's archive, and return the answers of its index."""
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        index = Index.build(HERE / write_source(name), "index", metric="ip" if name.endswith("-ip") else "l2")
        answers = {
            "rows": index.search(queries(name), K).rows.tolist(),
            "reranked": index.search(queries(name), K, rerank=30).rows.tolist(),
            "items": index.get(rows=[0, 1]).to_table().drop_columns(["code", "cell"]).to_pydict(),
        }
        for file in filter(Path.is_file, Path().rglob("*")):
            assert Path(scratch).name.encode() not in file.read_bytes(), f"{file} holds a path of this machine"
        shutil.make_archive(folder / name, "gztar", ".")
    return answers


if __name__ == "__main__":
    if FOLDER.exists():
        sys.exit(f"{FOLDER} exists. A released folder is never regenerated; add another for a new format.")
    logging.disable()
    with tempfile.TemporaryDirectory() as staging:
        (made := Path(staging, FOLDER.name)).mkdir()
        names = ("wide-csv", "wide-parquet", "packed-zarr", "int96", "calibrated-l2", "calibrated-ip")
        (made / "answers.json").write_text(json.dumps({n: write_sample(made, n) for n in names}, default=str) + "\n")
        shutil.move(made, FOLDER)
