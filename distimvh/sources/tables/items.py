"""Item tables: an `id` column of text, and any others."""

from collections.abc import Callable, Mapping
from datetime import datetime, time
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from distimvh.errors import InputError
from distimvh.progress import log
from distimvh.sources import text
from distimvh.sources.base import Source
from distimvh.sources.files import is_path, split_key
from distimvh.sources.memory import comes_from
from distimvh.sources.parts import find_parts
from distimvh.sources.tables.casts import ARROW_ERRORS, cast_table, is_bytes, is_text, parse_cells
from distimvh.sources.tables.columnar import columnar_table, join_tables
from distimvh.sources.tables.text_items import read_text_table
from distimvh.sources.vectors import as_array

# Text is retyped only where nothing is lost: not with leading zeros, a plus, or more digits than the type holds.
_INFERRED = (
    (r"^(0|-?[1-9]\d{0,17})$", pa.int64()),
    (r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]\d{1,3})?$", pa.float64()),
    (r"(?i)^(true|false)$", pa.bool_()),
)
_MISSING = r"(?i)^(nan|n/?a|#n/a|null|none)$"
_DECIMAL_COMMA = r"^-?\d+,(\d{1,2}|\d{4,})$"


def _with_times_kept(table: pa.Table, given: Callable[[str], Any]) -> pa.Table:
    """Arrow gives Python's dates and times the type of the first, which may drop an hour or a zone of the others."""
    for field in table.schema:
        if pa.types.is_date(field.type) or pa.types.is_timestamp(field.type):
            values = given(field.name)
            if not isinstance(values, list | tuple) and str(getattr(values, "dtype", "")) != "object":
                continue
            has_zone = bool(getattr(field.type, "tz", None))
            for value in values:
                if not isinstance(value, datetime) or value != value:  # NaT is a null.
                    continue
                if bool(value.tzinfo) != has_zone or (pa.types.is_date(field.type) and value.time() != time.min):
                    raise pa.ArrowTypeError(f"column {field.name!r} holds {value} among {field.type} values")
    return table


def _in_memory(data: Any, name: str) -> pa.Table:
    """A table from a mapping, a data frame, an Arrow object, a list of dicts, or ids alone."""
    try:
        if isinstance(data, Mapping):
            return _with_times_kept(pa.table(dict(data)), data.get)
        if comes_from(data, "pandas") and data.ndim == 2:
            table = pa.Table.from_pandas(data, preserve_index=str(data.index.name).casefold() == "id")
            return _with_times_kept(table, data.get)
        if hasattr(data, "schema"):
            return pa.table(data)
        values = [data] if isinstance(data, str | bytes | int | np.integer) else data
        values = values if hasattr(values, "dtype") or hasattr(values, "type") else list(values)
        if isinstance(values, list) and values and isinstance(values[0], Mapping):
            return _with_times_kept(pa.Table.from_pylist(values), lambda key: [row.get(key) for row in values])
        return pa.table({"id": values.ravel() if isinstance(values, np.ndarray) else values})
    except (*ARROW_ERRORS, TypeError) as error:
        raise InputError(
            f"{name}: cannot be read as a table ({error}); give columns of one length and one type each"
        ) from None


def _read(data: Any, name: str, n_rows: int | None, vectors: str = "") -> tuple[pa.Table, int, bool]:
    """The table, its column of ids, and whether its types have yet to be found."""
    key = ""
    if is_path(data):
        location, key = split_key(data)
        parts = find_parts(location)
        if parts and (parts[0].suffix in text.SUFFIXES or (not location.suffix and location.is_file())):
            expected = n_rows if len(parts) == 1 else None
            tables = [read_text_table(part, key, expected) for part in parts]
            return join_tables([table for table, _ in tables], location), tables[0][1], True
        if (table := columnar_table(location, key, vectors)) is None:
            source = as_array(data)
            if (source.dim != 1 and len(source) != 1) or source.dtype.kind == "O":
                raise InputError(
                    f"{name}: is {source.shape} {source.dtype}; give one id per row, as text or whole numbers"
                )
            table, key = source.load().ravel().tolist(), ""
        data = table
    table = _in_memory(data, name)
    if not key and "id" not in map(str.casefold, table.column_names):
        raise InputError(
            f"{name}: has no id column among {', '.join(table.column_names[:30])}; add one, or name it as FILE:COLUMN"
        )
    return table, text.find_column(key or "id", table.column_names, name), False


def _plain(column: pa.ChunkedArray) -> pa.Array:
    """One type for one kind of value, so that tables from different writers agree."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    wide = pa.large_string() if is_text(kind) or pa.types.is_null(kind) else kind
    return column.cast(kind).cast(pa.int64() if pa.types.is_signed_integer(kind) else wide).combine_chunks()


def _id_text(column: pa.ChunkedArray, name: str) -> pa.Array:
    """Ids as text. None may be empty."""
    ids = _plain(column)
    if len(ids) and not (is_text(ids.type) or pa.types.is_integer(ids.type) or is_bytes(ids.type)):
        raise InputError(f"{name}: its ids are {ids.type}; give them as text or whole numbers")
    try:
        ids = ids.cast(pa.large_string())
    except ARROW_ERRORS:
        raise InputError(f"{name}: its ids are not UTF-8 text; write binary ids in hexadecimal") from None
    empty = compute.fill_null(compute.or_(compute.equal(ids, ""), compute.ends_with(ids, "\0")), True)
    if (row := compute.index(empty, True).as_py()) >= 0:
        raise InputError(f"{name}: row {row:,} has an empty id, or one that ends in NUL; give every row an id")
    return ids


def _cells(column: pa.Array) -> pa.Array:
    """Text without the space around it, and null where it is blank."""
    trimmed = compute.utf8_trim_whitespace(column)
    return compute.if_else(compute.equal(trimmed, ""), None, trimmed)


def _numbers(column: pa.Array) -> pa.Array:
    """Cells without the usual marks of a missing number, and with decimal points where commas can mean nothing else."""
    cells = _cells(column)
    cells = compute.if_else(compute.match_substring_regex(cells, _MISSING), None, cells)
    if (
        compute.any(compute.match_substring_regex(cells, _DECIMAL_COMMA)).as_py()
        and not compute.any(compute.match_substring(cells, ".")).as_py()
    ):
        return compute.replace_substring(cells, ",", ".")
    return cells


def _inferred_type(column: pa.Array, where: str) -> pa.DataType:
    """Integer, float or boolean if every cell of this text can be read as one, and otherwise text."""
    cells = _numbers(column)
    for pattern, kind in _INFERRED:
        if compute.all(compute.match_substring_regex(cells, pattern)).as_py():
            try:
                return parse_cells(cells, pa.field("", kind)).type
            except InputError:
                log.warning("%s is kept as text, since some of its numbers are beyond the range of floats", where)
                return column.type
    numeric = compute.match_substring_regex(cells, r"^[-+$€£]?[\d.,]+$")
    if (compute.mean(numeric).as_py() or 0) > 0.5 and not compute.all(compute.utf8_is_digit(cells)).as_py():
        odd = cells.filter(compute.invert(compute.match_substring_regex(cells, _INFERRED[1][0])))[0].as_py()
        log.warning("%s is kept as text, since %r is not a plain number", where, odd)
    return column.type


def _parsed(column: pa.Array, field: pa.Field) -> pa.Array:
    """A column of a text file in the field's type, with null where it is blank."""
    if is_text(field.type) or is_bytes(field.type):
        return compute.if_else(_cells(column).is_null(), None, column)
    return parse_cells(_numbers(column), field)


def as_items(data: Any, source: Source, schema: pa.Schema | None = None) -> pa.Table:
    """One row for each row of `source`, with `id` first. With `schema`, in its columns and types."""
    name = str(data) if is_path(data) else "the item table"
    vector_column = source.origin.key if source.origin else ""
    table, id_column, untyped = _read(data, name, len(source), vector_column)
    if len(table) != len(source):
        raise InputError(
            f"{name}: has {len(table):,} rows, but {source.name} has {len(source):,}; "
            "give one per vector in the same order, without rows of totals or units"
        )
    columns, seen = {"id": _id_text(table[id_column], name)}, {"id": "id"}
    for number, heading in enumerate(table.column_names):
        if number != id_column and heading:  # A column without a heading is a data frame's index, or empty.
            if heading.casefold() in seen:
                raise InputError(f"{name}: has two columns that would be called {heading!r}; rename one")
            columns[heading], seen[heading.casefold()] = _plain(table[number]), heading
    if schema is None:
        types = {heading: column.type for heading, column in columns.items()}
        if untyped:
            for heading in list(columns)[1:]:
                types[heading] = _inferred_type(columns[heading], f"{name}: column {heading!r}")
        schema = pa.schema(types)
    elif seen.keys() != set(map(str.casefold, schema.names)):
        raise InputError(
            f"{name}: has columns {', '.join(columns)}, but the index has {', '.join(schema.names)}; give the same"
        )
    columns = {field.name: columns[seen[field.name.casefold()]] for field in schema}
    try:
        if untyped:
            columns |= {field.name: _parsed(columns[field.name], field) for field in list(schema)[1:]}
        return cast_table(pa.table(columns), schema)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def read_ids(data: Any) -> pa.Array:
    """From a file, a table or a sequence."""
    name = str(data) if is_path(data) else "the ids"
    table, column, _ = _read(data, name, None)
    return _id_text(table[column], name)


def read_row_numbers(path: str) -> np.ndarray:
    """One per line, perhaps under a heading, or an array."""
    cells = read_ids(path)
    headed = len(cells) and cells[0].as_py().strip().casefold() in ("row", "rows")
    try:
        return _cells(cells[1:] if headed else cells).cast(pa.int64()).to_numpy()
    except ARROW_ERRORS as error:
        raise InputError(f"{path}: rows must be whole numbers ({error}); for ids use --ids") from None
