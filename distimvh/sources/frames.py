"""Data frames, Arrow tables and their columns in memory, where a cell may hold a whole vector."""

from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.sources.base import check_fits, parsing
from distimvh.sources.formats import arrow_values
from distimvh.sources.formats.arrow_values import SAMPLE_ROWS, Cells, Form
from distimvh.sources.formats.vector_cells import refusal
from distimvh.sources.headings import find_column
from distimvh.sources.tables.kinds import is_bytes


def _names(frame: Any) -> list[str]:
    return [str(name) for name in getattr(frame, "column_names", frame.columns)]


def _selected(frame: Any, numbers: list[int]) -> Any:
    if hasattr(frame, "iloc"):
        return frame.iloc[:, numbers]
    return frame.select(numbers) if hasattr(frame, "column_names") else frame[:, numbers]


def _columns(frame: Any) -> list[Any]:
    if hasattr(frame, "iloc"):
        return [column for _, column in frame.items()]
    return frame.columns if hasattr(frame, "column_names") else frame.get_columns()


def _may_hold_cells(frame: Any) -> bool:
    """A quick answer for a pandas frame of plain numbers, which may have thousands of columns."""
    return not hasattr(frame, "iloc") or any(dtype.kind not in "biuf" for dtype in frame.dtypes)


def _as_arrow(column: Any) -> pa.ChunkedArray | None:
    """None if its cells have no one type."""
    try:
        values = column.to_arrow() if hasattr(column, "to_arrow") else column
        values = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return None
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def _form(values: pa.ChunkedArray) -> Form:
    return arrow_values.form_of(values.type, lambda n_rows: values[:n_rows].combine_chunks())


def _holds_vectors(column: Any) -> bool:
    top = column.iloc[:SAMPLE_ROWS] if hasattr(column, "iloc") else column[:SAMPLE_ROWS]
    if (sample := _as_arrow(top)) is None:
        return isinstance(next(iter(top), None), np.ndarray)  # Arrow takes no cell with several axes.
    return _form(sample).cells is Cells.VECTOR if len(sample) else arrow_values.is_vector_type(sample.type)


def vectors_of_frame(frame: Any, name: str, skip_columns: tuple[str, ...]) -> Any:
    """A frame's one column of vectors; or without one, the frame, whose columns are then the dimensions."""
    names = _names(frame)
    if skipped := {find_column(key, names, name) for key in skip_columns}:
        frame = _selected(frame, [number for number in range(len(names)) if number not in skipped])
        names = _names(frame)
    columns = _columns(frame) if _may_hold_cells(frame) else []
    found = [number for number, column in enumerate(columns) if _holds_vectors(column)]
    if len(found) > 1:
        headings = ", ".join(repr(names[number]) for number in found[:30])
        raise InputError(f"{name}: has several columns of vectors ({headings}); pass one of them")
    if found:
        return columns[found[0]]
    if not len(frame) and ("id" in map(str.casefold, names) or np.asarray(frame).dtype == object):
        return np.empty((0, 0), np.float32)  # With no cells, a column of vectors looks like any other.
    return frame


def cells_as_rows(column: Any, name: str) -> np.ndarray | None:
    """A column's vectors or packed codes, with a row for each cell. None if it holds neither."""
    if (values := _as_arrow(column)) is None:
        return None
    if not len(values):
        holds_rows = arrow_values.is_vector_type(values.type) or is_bytes(values.type)
        return np.empty((0, getattr(values.type, "list_size", 0)), np.float32) if holds_rows else None
    with parsing(name, "a column of vectors"):
        if (form := _form(values)).cells is Cells.VALUE:
            return None
        dim = prod(form.lengths)
        check_fits(name, len(values) * dim * form.dtype.itemsize, "save it as Parquet, which is read in blocks")
        rows, first = np.empty((len(values), dim), form.dtype), 0
        for chunk in filter(len, values.chunks):
            rows[first : first + len(chunk)] = arrow_values.rows_of(chunk, form, refusal(name, first))
            first += len(chunk)
    return rows.reshape(len(values), *form.row_shape)
