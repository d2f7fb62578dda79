"""Vectors and codes in JSON or JSON Lines. Opening parses the whole file once, and notes where its blocks lie."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.cache import CACHE
from distimvh.locations import Location
from distimvh.sources.base import Options, Source
from distimvh.sources.format_names import format_of
from distimvh.sources.formats import arrow_values, json_rows, nested
from distimvh.sources.formats.table_arrays import TypedTable, arrays_in, one_column
from distimvh.sources.text_blocks import changed_while_read

_Place = tuple[int, int, int] | None  # A block's offset, stop and line. None for a whole document.


class _JsonTable(TypedTable):
    """A JSON file, in which each block of rows is a group. With a `path`, what lies there is its only column."""

    kind = "a JSON file"
    has_small_groups = True

    def __init__(self, location: Location, path: str = "", *, rows_by_name: bool = False) -> None:
        self.location, self.path, self.rows_by_name = location, path, rows_by_name
        self.places: list[_Place] = []
        self.float_columns: dict[str, pa.DataType] = {}  # The keys that hold floats or lists of floats.
        self.samples: dict[str, pa.Array] = {}  # Each column's first cells that are not null, until the table is sent.

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"samples": {}}

    def first_rows(self, column: str, n_rows: int) -> pa.Array:
        return self.samples[column][:n_rows] if column in self.samples else super().first_rows(column, n_rows)

    def first_cells(self, column: str) -> list[object]:
        """Objects whose members differ in type from row to row are held as JSON text, which a path still enters."""
        cells = super().first_cells(column)
        for number, cell in enumerate(cells):
            if isinstance(cell, str) and cell.startswith(('{"', '[{"')):
                with suppress(ValueError, RecursionError):
                    cells[number] = json.loads(cell)
        return cells

    @property
    def row_change(self) -> json_rows.RowChange | None:
        return self._at_path if self.path else None

    def _at_path(self, row: dict[str, Any]) -> dict[str, Any]:
        return {self.path: nested.value_at(row, self.path)}

    def _rows_at(self, place: _Place, columns: list[str]) -> pa.Table:
        if not place:
            return self.document()
        block = json_rows.JsonLines(self.location).read_again(*place)
        if self.float_columns.keys() >= set(columns):
            return json_rows.parse_columns(block, pa.schema({name: self.float_columns[name] for name in columns}))
        return json_rows.parse_lines(block, self.row_change)

    def document(self) -> pa.Table:
        read = partial(json_rows.read_document, self.location, self.row_change, rows_by_name=self.rows_by_name)
        key = "json", self.location.url, self.location.encoding, self.path, self.rows_by_name
        return CACHE.get(key, read, self.version())

    def batches(self, first_group: int, columns: list[str], rows: int) -> Iterator[tuple[int, list[pa.Array]]]:
        for group in range(first_group, len(self.places)):
            block, (row, end) = self._rows_at(self.places[group], columns), self.groups[group : group + 2].tolist()
            if len(block) != end - row:
                raise changed_while_read(self.location)
            found = dict(zip(block.column_names, block.columns, strict=True))
            yield row, [found[name].combine_chunks() if name in found else pa.nulls(len(block)) for name in columns]


def _blocks(table: _JsonTable, format: str) -> Iterator[tuple[_Place, pa.Table]]:
    if json_rows.is_document(table.location, format):
        yield None, table.document()
        return
    for block in json_rows.JsonLines(table.location):
        yield (block.offset, block.stop, block.line), json_rows.parse_lines(block, table.row_change)


def _holding_both(earlier: pa.DataType, later: pa.DataType) -> pa.DataType:
    """A column's type, given one more block. Whole numbers give way to large ones, and both to floats."""
    (levels, inner), later_inner = arrow_values.list_levels(earlier), arrow_values.list_levels(later)[1]
    if pa.types.is_null(inner):
        return later
    if not pa.types.is_integer(inner) or later_inner not in (pa.uint64(), pa.float64()):
        return earlier
    for _ in levels:
        later_inner = pa.list_(later_inner)
    return later_inner


def _survey(table: _JsonTable, options: Options) -> pa.Schema:
    """Parse the whole file, note in `table` where its blocks lie, and return its columns."""
    sizes = []
    types: dict[str, pa.DataType] = {}
    for place, block in _blocks(table, format_of(table.location, options.format)):
        if not len(block):
            continue
        table.places.append(place)
        sizes.append(len(block))
        for name, column in zip(block.column_names, block.columns, strict=True):
            earlier = types.get(name, pa.null())
            types[name] = _holding_both(earlier, column.type)
            if pa.types.is_null(arrow_values.list_levels(earlier)[1]):
                first_cells = column.drop_null()[: arrow_values.SAMPLE_ROWS]
                table.samples[name] = pa.concat_arrays(first_cells.chunks or [pa.nulls(0)])
    table.groups = np.cumsum([0, *sizes])
    if "value" not in types and not table.path:  # Every row is an object.
        table.float_columns = {
            name: kind for name, kind in types.items() if arrow_values.list_levels(kind)[1] == pa.float64()
        }
    return pa.schema(types)


def arrays(location: Location, options: Options) -> dict[str, Source]:
    """Each key of the rows by name. Rows that are bare values have the key `value`."""
    table = _JsonTable(location, rows_by_name=options.rows_by_name)
    return arrays_in(table, _survey(table, options), options)


def nested_column(location: Location, path: str, options: Options) -> Source | None:
    """Return what lies at `path` in each row, or None if no row has anything there."""
    table = _JsonTable(location, path)
    schema = _survey(table, options)
    return one_column(table, schema.field(0), options) if schema and schema.types != [pa.null()] else None
