"""Data frames and Arrow tables in memory: their vectors, and the columns beside them."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.sources import dimension_doubts
from distimvh.sources.arrow_cells import as_arrow, decoded_cells, form_of_cells
from distimvh.sources.base import Options
from distimvh.sources.dimensions import Dimensions, TableHeader, choose_dimensions, is_outnumbered
from distimvh.sources.formats import arrow_values, dimension_columns
from distimvh.sources.formats.arrow_values import SAMPLE_ROWS, CellContent
from distimvh.sources.headings import folded, is_like_a_vector, listed
from distimvh.sources.hidden_vectors import encoded_columns
from distimvh.sources.memory import FrameSource, as_numpy, frame_headings


def _selected(frame: Any, numbers: list[int]) -> Any:
    if hasattr(frame, "iloc"):
        return frame.iloc[:, numbers]
    return frame.select(numbers) if hasattr(frame, "column_names") else frame[:, numbers]


def _column(frame: Any, number: int) -> Any:
    if hasattr(frame, "iloc"):
        return frame.iloc[:, number]
    return frame.column(number) if hasattr(frame, "column_names") else frame.to_series(number)


def _top(column: Any) -> Any:
    return column.iloc[:SAMPLE_ROWS] if hasattr(column, "iloc") else column[:SAMPLE_ROWS]


def _schema(frame: Any) -> pa.Schema:
    """The columns' types. In pandas, that of a column of objects is told by its first cells, or else is null."""
    if not hasattr(frame, "iloc"):
        return frame.schema if hasattr(frame, "column_names") else frame[:0].to_arrow().schema
    types = []
    for number, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, np.dtype) and dtype.char in "?bhilqBHILQefd":
            types.append(pa.from_numpy_dtype(dtype))
        elif dtype.kind in "iuf" and not hasattr(dtype, "__from_arrow__"):  # Sparse, or wider than Arrow's floats.
            types.append(pa.float64())
        else:
            sample = as_arrow(_top(_column(frame, number)))
            types.append(pa.null() if sample is None else sample.type)
    return pa.schema(zip(frame_headings(frame), types, strict=True))


def _holds_vectors(column: Any) -> bool:
    if (sample := as_arrow(top := _top(column))) is None:
        return isinstance(next(iter(top), None), np.ndarray)  # Arrow takes no cell with several axes.
    return (
        form_of_cells(sample).cells is CellContent.VECTOR if len(sample) else arrow_values.is_vector_type(sample.type)
    )


def _of_one_column(frame: Any, schema: pa.Schema, header: TableHeader, column: int) -> FrameSource:
    cells = decoded_cells(_column(frame, column), header.where, header.options.format)
    source = FrameSource(as_numpy(cells, header.where), header.where, frame, header.options, [column])
    source.doubt = dimension_columns.doubt_about_lists(schema, header, column, source.dim)
    return source


def _first_cells(frame: Any, column: int) -> list[object]:
    top = _top(_column(frame, column))[: dimension_doubts.SAMPLE_CELLS]
    return list(top) if (cells := as_arrow(top)) is None else dimension_columns.python_cells(cells)


def _advice(frame: Any, header: TableHeader, contents: list[int]) -> str:
    """Say what to do with a frame in which no numbers were found."""
    for column in contents:
        if dimension_doubts.about_unread_cells(header.where, header.keys[column], _first_cells(frame, column)):
            return (
                f"column {header.keys[column]!r} may hold the vectors: make its cells lists of numbers, or for bytes "
                "or base64 pass the frame to open_vectors, with a type such as format='float32'"
            )
    return "give one number per cell, or a list of numbers in one cell. Text must be turned into embeddings first"


def _of_dimensions(frame: Any, schema: pa.Schema, chosen: Dimensions) -> FrameSource:
    name, everything = chosen.header.where, list(range(len(schema)))
    rows = as_numpy(frame if chosen.columns == everything else _selected(frame, chosen.columns), name)
    source = FrameSource(rows, name, frame, chosen.header.options, chosen.columns)
    source.dimensions = chosen.names
    with np.errstate(all="ignore"):
        totals = dimension_doubts.about_totals(rows[-1], rows.sum(0, np.float64), len(rows)) if len(rows) else ""
    source.doubt = totals or dimension_doubts.about_other_series(chosen)
    source.warning = dimension_doubts.warning_on_choice(chosen, set(chosen.numbers) - set(chosen.columns))
    types = [schema.field(column).type for column in chosen.columns]
    top = rows[: dimension_doubts.SAMPLE_ROWS]
    source.doubt_of_width = dimension_doubts.about_dimensions(chosen, lambda: top, partial(_first_cells, frame), types)
    return source


def open_frame(frame: Any, name: str, options: Options) -> FrameSource:
    """A frame's one column of vectors; or without one, its columns of numbers, chosen as those of a file are."""
    schema = _schema(frame)
    header = dimension_columns.header_of(schema, options, name)
    numeric = dimension_columns.numeric_columns(schema)
    numbers = [column for column in numeric if column not in header.excluded]
    others = sorted(set(range(len(schema))) - set(numeric) - header.skipped)
    lists = [column for column in others if _holds_vectors(_column(frame, column))]
    if not any(is_like_a_vector(header.headings[column]) for column in lists):
        unread = {column: header.keys[column] for column in others if column not in header.excluded}
        lists = encoded_columns(unread, partial(_first_cells, frame), options.format) or lists
    if len(lists) > 1:
        headings = listed(header.headings[column] for column in lists)
        raise InputError(f"{name}: has several columns of vectors ({headings}); pass one of them")
    if lists:
        source = _of_one_column(frame, schema, header, lists[0])
        if not is_outnumbered(header, numbers, header.headings[lists[0]], source.dim):
            return source
    if not len(frame) and len(numbers) < 2:  # With no cells, a column of vectors looks like any other.
        return FrameSource(np.empty((0, 0), np.float32), name, frame, options, [])
    if numbers:
        return _of_dimensions(frame, schema, choose_dimensions(header, numbers))
    contents = [column for column in range(len(schema)) if column not in header.excluded]
    if len(contents) == 1:  # Codes, or text that is no vector.
        return _of_one_column(frame, schema, header, contents[0])
    raise InputError(
        f"{name}: has no column of numbers or of vectors among {listed(header.headings)}; "
        f"{_advice(frame, header, contents)}"
    )


def columns_of_frame(source: FrameSource) -> Any:
    """The columns beside a frame's vectors, or None if there are none."""
    others = sorted(set(range(len(frame_headings(source.frame)))) - set(source.columns))
    return _selected(source.frame, others) if others else None


def items_of_frame(source: FrameSource) -> Any:
    """The columns beside a frame's vectors, if it has ids: a column or an index headed id, or an index of text."""
    frame, names = source.frame, frame_headings(source.frame)
    others = sorted(set(range(len(names))) - set(source.columns))
    has_ids = any(folded(names[column]) == "id" for column in others)
    if hasattr(frame, "iloc"):
        has_ids = has_ids or folded(str(frame.index.name)) == "id" or frame.index.inferred_type == "string"
    return _selected(frame, others) if has_ids else None
