"""Vectors and codes in arrays, columns and frames in memory."""

import dask.array as da
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from test_table_vectors import CODES, DIMENSIONS, SPARK, V, sparse

from distimvh import InputError, open_vectors
from distimvh.sources.codes import as_codes
from distimvh.sources.vectors import as_queries, as_vectors

BESIDE = {"id": range(120), "title": ["a title"] * 120}
FORMS = {
    "axis before": lambda: V[:, None],
    "axis after": lambda: V[:, :, None],
    "axis in front": lambda: V[None],
    "two axes": lambda: V[:, None, None],
    "list of rows with an axis": lambda: list(V[:, None]),
    "Dask with an axis": lambda: da.from_array(V[:, None], chunks=50),
    "pandas": lambda: pd.DataFrame(BESIDE | {"v": list(V)}),
    "pandas with an axis": lambda: pd.DataFrame(BESIDE | {"v": list(V[:, None])}),
    "pandas from nested lists": lambda: pa.table({"v": V[:, None].tolist()}).to_pandas()["v"],
    "pandas from Spark": lambda: pa.table({"v": pa.array(map(sparse, V), SPARK)}).to_pandas(),
    "pandas from CSV": lambda: pd.DataFrame(BESIDE | {"v": [str(row) for row in V.tolist()]}),
    "Polars": lambda: pl.DataFrame(BESIDE | {"v": V}),
    "Polars list": lambda: pl.Series(V.tolist()),
    "Polars dimensions": lambda: pl.DataFrame(DIMENSIONS),
    "Arrow table": lambda: pa.table(BESIDE | {"v": list(V)}),
    "Arrow dimensions": lambda: pa.table(DIMENSIONS),
    "Arrow chunks": lambda: pa.chunked_array([pa.array(list(V))[:7], pa.array(list(V))[7:]]),
    "Arrow tensor": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(V.reshape(-1, 1, 12)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form):
    source = as_vectors(FORMS[form]())
    assert source.shape == V.shape
    np.testing.assert_array_equal(source.load(), V)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_narrow_floats_give_the_codes_of_their_values(X, hasher, dtype):
    narrow = X.astype(dtype)
    expected = hasher.encode(narrow.astype(np.float32))
    for form in (narrow, list(narrow), da.from_array(narrow, chunks=700), open_vectors(narrow.T, by_column=True)):
        np.testing.assert_array_equal(hasher.encode(form), expected)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frames_columns_can_be_skipped(frame):
    table = frame({"id": range(120), "year": range(120)} | DIMENSIONS)
    np.testing.assert_array_equal(open_vectors(table, skip_columns=["id", 1]).load(), V)
    with pytest.raises(InputError, match=r"several columns of vectors \('a', 'b'\)"):
        as_vectors(frame({"a": V.tolist(), "b": V.tolist()}))


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series, pa.array])
def test_codes_as_bytes(column):
    np.testing.assert_array_equal(as_codes(column([bytes(code) for code in CODES])).load(), CODES)
    np.testing.assert_array_equal(as_codes(column([bytes(code).hex().encode() for code in CODES])).load(), CODES)


@pytest.mark.parametrize(
    "empty", [[], np.array([]), pa.array([], pa.list_(pa.float32())), pd.DataFrame({"id": [], "v": []})]
)
def test_adding_no_rows_changes_nothing(index, empty):
    index.add(empty)
    assert len(index) == 1500


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_an_empty_frame_of_dimensions_keeps_its_width(frame):
    assert as_queries(frame(DIMENSIONS)[:0]).shape == (0, 12)
