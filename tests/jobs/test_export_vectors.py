"""`Index.vectors` and `export --vectors` give back what the source holds."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import run
from pyarrow import parquet

from distimvh import Index, InputError, SourceChangedError


def build(folder, X, hasher, first=0):
    table = pa.table({"id": [f"r{first + n}" for n in range(len(X))], "odd": np.arange(len(X)) % 2, "emb": list(X)})
    parquet.write_table(table, folder / f"{first}.parquet")
    return Index.build(folder / f"{first}.parquet", folder / f"{first}.idx", hasher, shard_rows=70)


@pytest.mark.parametrize("dtype", ["f8", "f2", "i1"])
def test_vectors_keep_their_type_and_values(tmp_path, X, hasher, dtype):
    X = (X[:200].astype(float) / 3).astype(dtype)
    index = build(tmp_path, X, hasher)
    found = index.vectors(ids=["r150", "r3", "r150"])
    assert found.dtype == dtype and np.array_equal(found, X[[150, 3, 150]])
    assert index.vectors(rows=[]).shape == (0, X.shape[1])
    index.delete(rows=[1])
    run("export", tmp_path / "0.idx", f"{tmp_path}/out/", "--vectors", "--where", "odd=1")
    table = parquet.read_table(tmp_path / "out")
    assert table["id"].to_pylist() == [f"r{row}" for row in range(3, 200, 2)]
    written = np.stack(table["emb"].to_numpy())
    assert written.dtype == dtype and np.array_equal(written, X[3::2])


def test_an_export_merges_two_indexes_and_is_then_safe_from_overwriting(tmp_path, X, hasher):
    index, other = build(tmp_path, X[:100], hasher), build(tmp_path, X[100:200], hasher, 100)
    other.export(tmp_path / "out", vectors=True)
    assert index.add(tmp_path / "out") == 100
    assert np.array_equal(index.vectors(ids=[f"r{row}" for row in range(200)]), X[:200])
    with pytest.raises(InputError, match="overlaps"):
        index.export(tmp_path / "out", vectors=True, overwrite=True)


def test_a_changed_source_is_an_error(index, base, X, tmp_path):
    np.save(base, X + 1)
    with pytest.raises(SourceChangedError):
        index.export(tmp_path / "out", vectors=True)
