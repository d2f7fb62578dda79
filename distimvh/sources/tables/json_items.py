"""Items in JSON and JSON Lines. A key is a column, null in the rows that lack it."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyarrow import types

from distimvh.sources.format_names import format_of
from distimvh.sources.formats import json_rows, nested
from distimvh.sources.tables.kinds import is_list
from distimvh.sources.tables.raw_files import OpenedFile, TableFile, in_pieces


def _holds_empty_object(kind: pa.DataType) -> bool:
    members = [kind.field(number).type for number in range(kind.num_fields)]
    return (types.is_struct(kind) and not members) or any(map(_holds_empty_object, members))


def _storable(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Parquet cannot hold an object without keys. Alone it becomes null, and a value that holds one JSON text."""
    if not _holds_empty_object(column.type):
        return column
    if not column.type.num_fields:
        return pa.nulls(len(column))
    texts = [None if value is None else json.dumps(value, ensure_ascii=False) for value in column.to_pylist()]
    return pa.array(texts, pa.large_string())


def _is_item(name: str, column: pa.ChunkedArray, file: TableFile) -> bool:
    """As in Parquet, a list of floats is taken for a vector."""
    vectors = file.vectors
    if name == file.key or vectors.is_kept(name):
        return True
    holds_floats = is_list(column.type) and types.is_floating(column.type.value_type)
    return not (holds_floats or (vectors.files and name == vectors.key) or vectors.is_vector(column))


def _vector_columns(top: pa.Table, file: TableFile) -> set[int]:
    ids = next((n for n, name in enumerate(top.column_names) if name.casefold() == (file.key or "id").casefold()), None)
    return file.vectors.vector_columns(top, ids)


def _beside_nested_vectors(row: dict[str, Any], path: str, id_key: str) -> dict[str, Any]:
    """Return a row without its vector. Where a batch job's `custom_id` is the id, the service's own is `reply_id`."""
    row = nested.value_without(row, path) or {}
    return (
        {"reply_id" if name == "id" else name: value for name, value in row.items()} if id_key == "custom_id" else row
    )


def _blocks(file: TableFile) -> Iterator[pa.Table]:
    is_item: dict[str, bool] = {}  # Settled by the first block in which a column has a value.
    kind = format_of(file.location, file.vectors.options_of(file.location).format)
    is_nested = file.vectors.files and "." in file.vectors.key
    change = partial(_beside_nested_vectors, path=file.vectors.key, id_key=file.key) if is_nested else None
    for table in json_rows.read_batches(file.location, kind, change):
        columns = dict(zip(table.column_names, table.columns, strict=True))
        if not is_item:
            is_item = {table.column_names[number]: False for number in _vector_columns(table, file)}
        for name, column in columns.items():
            if name not in is_item and column.null_count < len(column):
                is_item[name] = _is_item(name, column, file)
        kept = {name: _storable(column) for name, column in columns.items() if is_item.get(name, True)}
        yield pa.table(kept or {"": pa.nulls(len(table))})


def open_json_items(file: TableFile) -> OpenedFile:
    with file.watched.reading():
        return OpenedFile(in_pieces(_blocks(file), file.schema_if_blank, file.folder))
