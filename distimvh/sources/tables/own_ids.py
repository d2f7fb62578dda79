"""Ids and other items that lie in the same files as the vectors."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from distimvh.locations import Location, locate
from distimvh.sources import text
from distimvh.sources.base import Options, Source
from distimvh.sources.codes import CodeSource
from distimvh.sources.files import is_path, open_file, split_key
from distimvh.sources.folders import find_parts
from distimvh.sources.format_names import COLUMNAR, JSON, TEXT, WORDS
from distimvh.sources.formats import arrow, json_rows
from distimvh.sources.frames import columns_of_frame, items_of_frame
from distimvh.sources.memory import DaskFrameSource, FrameSource
from distimvh.sources.tables import columnar
from distimvh.sources.tables.in_memory import without_index
from distimvh.sources.tables.kinds import decoded, is_number, is_text, is_uuid
from distimvh.sources.tables.opening import NO_IDS, table_format
from distimvh.sources.text_layout import top_for
from distimvh.sources.vectors import as_array


def _text_has_ids(file: Location, options: Options) -> bool:
    """Whether a column of a text table is headed id, or is a data frame's index that holds text."""
    if not (top := top_for(file, options)) or not top.layout.headings:
        return False
    has_text_index = not top.heading(0) and not all(text.is_number(row.cells[0]) for row in top.rows)
    return has_text_index or "id" in map(str.casefold, top.layout.headings)


def _columnar_has_ids(file: Location) -> bool:
    schema, _ = arrow.table_layout(file, arrow.UNNAMED_INDEX)
    index = columnar.frame_index(schema)
    if isinstance(index, str) and (is_text(kind := decoded(schema.field(index).type)) or is_uuid(kind)):
        return True
    names = [*schema.names, str(index.get("name"))] if isinstance(index, dict) else schema.names
    return "id" in map(str.casefold, names)


def _json_schema(file: Location, kind: str) -> pa.Schema:
    """The columns of a JSON file's first block of rows."""
    return next(json_rows.read_batches(file, kind), pa.table({})).schema


def _ids_beside_path(file: Location, kind: str, key: str) -> str | None:
    """Return the column of ids beside nested vectors, if it has the name that batch jobs or search engines give it."""
    if kind not in (*JSON, *COLUMNAR):
        return None
    names = (_json_schema(file, kind) if kind in JSON else arrow.table_layout(file, key)[0]).names
    has_id = "id" in map(str.casefold, names)
    if key in names or (has_id and kind in COLUMNAR):
        return None
    if "custom_id" in names:  # The user's own, while `id` beside it is the service's.
        return "custom_id"
    return "_id" if "_id" in names and not has_id else None


def own_items(source: Source) -> Any:
    """The table that a source's vectors lie in, if it has ids: its path, or a data frame's other columns. Else None.

    A data frame's index counts only if it is text. Numbers there may merely count the rows of each file.
    """
    if isinstance(source, CodeSource):
        source = source.table
    if isinstance(source, DaskFrameSource):
        return source.items
    if isinstance(source, FrameSource):
        return items_of_frame(source)
    origin = next((file.origin for file in source.files()), None)
    if not source.origin or not origin:
        return None
    file = locate(origin.url).in_encoding(origin.options.encoding)
    kind = table_format(file, origin.options, source.dim)
    if "." in origin.key and (column := _ids_beside_path(file, kind, origin.key)):
        return f"{source.origin.url}:{column}"
    if kind in TEXT:
        has_ids = not origin.options.by_column and _text_has_ids(file, origin.options)
    elif kind in JSON:
        has_ids = "id" in map(str.casefold, _json_schema(file, kind).names)
    else:
        has_ids = kind in WORDS or (kind in COLUMNAR and _columnar_has_ids(file))
    return source.origin.url if has_ids else None


def own_columns(source: Source) -> Any:
    """The table that a source's vectors lie in, as items without ids. None if the source is no table with headings."""
    if isinstance(source, CodeSource):
        source = source.table
    if isinstance(source, DaskFrameSource):
        return source.other_columns and source.other_columns.without_index()
    if isinstance(source, FrameSource):
        columns = columns_of_frame(source)
        return None if columns is None else without_index(columns)
    origin = next((file.origin for file in source.files()), None)
    if not source.origin or not origin:
        return None
    file = locate(origin.url).in_encoding(origin.options.encoding)
    kind = table_format(file, origin.options, source.dim)
    top = top_for(file, origin.options) if kind in TEXT and not origin.options.by_column else None
    has_headings = kind in (*JSON, *COLUMNAR) or (top and top.layout.headings)
    return f"{source.origin.url}:{NO_IDS}" if has_headings else None


def _text_column(file: Location, key: str, options: Options) -> str | None:
    """Return how `skip_columns` names the column that `key` names. None if there is none, or it is left out anyway."""
    if not (top := top_for(file, options, key)) or not top.layout.headings:
        return key if top and key.isdecimal() and int(key) < top.layout.width else None
    if key.isdecimal() and int(key) < top.layout.width:
        return top.heading(int(key)) or None
    return next((heading for heading in top.layout.headings if heading.casefold() == key.casefold()), None)


def _typed_column(schema: pa.Schema, key: str) -> str | None:
    """Return the heading of the column that `key` names, if it is one of several columns of numbers."""
    numeric = [field.name for field in schema if is_number(decoded(field.type))]
    if key.isdecimal() and key not in schema.names and int(key) < len(schema):
        key = schema.names[int(key)]
    return next((name for name in numeric if name.casefold() == key.casefold()), None) if len(numeric) > 2 else None


def _without_ids(location: Location, options: Options, items: Any) -> Options:
    """The options to read vectors with, so that the column which `items` names as its ids is no dimension.

    A heading counts in whichever file the items are, and a column's number only in the same.
    """
    if not is_path(items):
        return options
    table, key = split_key(items)
    if key.casefold() in ("", "id", NO_IDS) or (key.isdecimal() and table.url != location.url):
        return options
    file = next(iter(find_parts(location)), None)
    if file is None or not file.is_file() or not file.size():
        return options
    file = file.in_encoding(location.encoding or options.encoding)
    kind, column = table_format(file, options), None
    if kind in TEXT:
        column = _text_column(file, key, options)
    elif kind in COLUMNAR:
        column = _typed_column(arrow.table_layout(file, key)[0], key)
    elif kind in JSON:
        column = _typed_column(_json_schema(file, kind), key)
    if column is None or column in options.skip_columns:
        return options
    return replace(options, skip_columns=(*options.skip_columns, column))


def open_beside(data: Any, items: Any, options: Options | None = None) -> Any:
    """A path or an opened file as a source, without the column of ids of `items`. Other data stays as it is."""
    if isinstance(data, Source) and data.origin:
        location, key, options = locate(data.origin.url), data.origin.key, data.origin.options
        narrower = options if key else _without_ids(location, options, items)
        return data if narrower == options else open_file(location, key, narrower)
    if not is_path(data):
        return data
    location, key = split_key(data)
    options = options or Options()
    return as_array(data, options=options if key else _without_ids(location, options, items))
