"""Folders whose files mean something only with a table format's log."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import as_items

from distimvh import InputError
from distimvh.locations import locate
from distimvh.sources.tables.label_files import as_labels
from distimvh.sources.vectors import as_vectors
from tests.faults.s3 import bucket

TABLE = pa.table({"id": ["a", "b"], "label": [0, 1], "v": [[1.0, 2.0], [3.0, 4.0]]})
LAYOUTS = {
    "Delta Lake": ("day=1/part-0.parquet", "_delta_log/00000000000000000000.json"),
    "Iceberg": ("data/day=1/00000-0.parquet", "metadata/00001-9c12d441.metadata.json"),
    "Hudi": ("2024/01/31/f_0-1-1_2024.parquet", ".hoodie/hoodie.properties"),
    "Paimon": ("bucket-0/data-0.parquet", "snapshot/snapshot-1"),
    "Lance": ("data/0a.lance", "_versions/1.manifest"),
    "Spark streaming": ("day=1/part-0.parquet", "_spark_metadata/0"),
    "DuckLake": ("main/ducklake-01970a9e-9c0e-7a52-b4a5-1f1c2d3e4f50.parquet",),
    "Hive": ("delta_0000001_0000001_0000/000000_0.parquet",),
}


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(TABLE, folder / name)
    return folder / names[0]


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_managed_table_is_refused_by_name_however_it_is_reached(tmp_path, name):
    file = write(tmp_path / "table", *LAYOUTS[name])
    readers = (
        as_vectors,
        lambda path: as_items(path, as_vectors(np.ones((2, 1)))),
        lambda path: as_labels(path, 2, ""),
    )
    for path in (tmp_path, tmp_path / "table", file.parent, f"{tmp_path}/**/*{file.suffix}"):
        for read in readers:
            with pytest.raises(InputError, match=f"{name}.* table.*export it to plain Parquet"):
                read(path)


def test_other_files_in_and_beside_a_table_are_read(tmp_path):
    file = write(tmp_path / "table", *LAYOUTS["Delta Lake"])
    write(tmp_path, "plain/_SUCCESS", "plain/metadata/0.parquet", "plain/snapshot/0.parquet")
    np.save(tmp_path / "table/x.npy", np.ones((3, 2)))
    assert [len(as_vectors(path)) for path in (file, tmp_path / "plain", tmp_path / "table/*.npy")] == [2, 4, 3]
    assert len(as_items(file, as_vectors(file))) == 2


def test_on_s3_where_the_prefixes_above_may_be_forbidden(tmp_path):
    data = write(tmp_path, "0.parquet").read_bytes()
    with bucket() as proxy:
        for name in (*(f"lake/table/{name}" for name in LAYOUTS["Iceberg"]), "lake/plain/0.parquet"):
            locate(f"s3://bucket/{name}").write(data)
        for path in ("s3://bucket/lake/table", "s3://bucket/lake/table/data/day=1"):
            with pytest.raises(InputError, match=r"Iceberg table \(s3://bucket/lake/table\)"):
                as_vectors(path)
        proxy.fault = lambda method, path: None if "plain" in path else 403
        assert as_vectors("s3://bucket/lake/plain").load().tolist() == TABLE["v"].to_pylist()
