"""A column in memory whose cells each hold a whole vector or code, read through Arrow."""

from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.sources.base import check_fits, parsing
from distimvh.sources.format_names import NUMBER_TYPES
from distimvh.sources.formats import arrow_values
from distimvh.sources.formats.arrow_values import CellContent, CellForm
from distimvh.sources.formats.encoded_vectors import byte_form_of
from distimvh.sources.formats.vector_cells import refusal
from distimvh.sources.tables.kinds import is_bytes


def as_arrow(column: Any) -> pa.ChunkedArray | None:
    """Return a column as Arrow values, or None if its cells have no one type."""
    try:
        values = column.to_arrow() if hasattr(column, "to_arrow") else column
        values = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return None
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def form_of_cells(values: pa.ChunkedArray) -> CellForm:
    return arrow_values.form_of(values.type, lambda n_rows: values[:n_rows].combine_chunks())


def decoded_cells(data: Any, name: str, number_type: str | None) -> Any:
    """The vectors in a column of bytes or base64, whose numbers have this type. Other data stays as it is."""
    if number_type not in NUMBER_TYPES or getattr(getattr(data, "dtype", None), "kind", "O") in "biuf":
        return data
    values = as_arrow([data] if isinstance(data, bytes) else data)
    if values is None or not (form := byte_form_of(values[: arrow_values.SAMPLE_ROWS].to_pylist(), number_type)):
        return data
    return form.rows(values, refusal(name, 0))


def cells_as_rows(column: Any, name: str) -> np.ndarray | None:
    """A column's vectors or packed codes, with a row for each cell. None if it holds neither."""
    if (values := as_arrow(column)) is None:
        return None
    if not len(values):
        holds_rows = arrow_values.is_vector_type(values.type) or is_bytes(values.type)
        return np.empty((0, getattr(values.type, "list_size", 0)), np.float32) if holds_rows else None
    with parsing(name, "a column of vectors"):
        if (form := form_of_cells(values)).cells is CellContent.VALUE:
            return None
        dim = prod(form.lengths)
        check_fits(name, len(values) * dim * form.dtype.itemsize, "save it as Parquet, which is read in blocks")
        rows, first = np.empty((len(values), dim), form.dtype), 0
        for chunk in filter(len, values.chunks):
            rows[first : first + len(chunk)] = arrow_values.rows_of(chunk, form, refusal(name, first))
            first += len(chunk)
    return rows.reshape(len(values), *form.row_shape)
