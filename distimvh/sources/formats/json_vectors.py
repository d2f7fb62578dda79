"""Vectors and codes in JSON or JSON Lines. Opening parses the whole file once, and notes where its blocks lie."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from distimvh.cache import CACHE
from distimvh.locations import Location
from distimvh.sources.base import Options, Source
from distimvh.sources.format_names import format_of
from distimvh.sources.formats import arrow_values, json_rows
from distimvh.sources.formats.table_arrays import TypedTable, arrays_in
from distimvh.sources.text_blocks import changed_while_read

_Place = tuple[int, int, int] | None  # A block's offset, stop and line. None for a whole document.


class _JsonTable(TypedTable):
    """A JSON file, in which each block of rows is a group."""

    kind = "a JSON file"
    has_small_groups = True

    def __init__(self, location: Location) -> None:
        self.location = location
        self.places: list[_Place] = []
        self.float_columns: dict[str, pa.DataType] = {}  # The keys that hold floats or lists of floats.
        self.samples: dict[str, pa.Array] = {}  # Each column's first cells that are not null, until the table is sent.

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"samples": {}}

    def first_rows(self, column: str, n_rows: int) -> pa.Array:
        return self.samples[column][:n_rows] if column in self.samples else super().first_rows(column, n_rows)

    def _rows_at(self, place: _Place, columns: list[str]) -> pa.Table:
        if not place:
            return self.document()
        block = json_rows.JsonLines(self.location).read_again(*place)
        if self.float_columns.keys() >= set(columns):
            return json_rows.parse_columns(block, pa.schema({name: self.float_columns[name] for name in columns}))
        return json_rows.parse_lines(block)

    def document(self) -> pa.Table:
        return CACHE.get(("json", self.location.url), lambda: json_rows.read_document(self.location), self.version())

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
        yield (block.offset, block.stop, block.line), json_rows.parse_lines(block)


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


def arrays(location: Location, options: Options) -> dict[str, Source]:
    """Each key of the rows by name. Rows that are bare values have the key `value`."""
    table, sizes = _JsonTable(location), []
    types: dict[str, pa.DataType] = {}
    for place, block in _blocks(table, format_of(location, options.format)):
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
    if "value" not in types:  # Every row is an object.
        table.float_columns = {
            name: kind for name, kind in types.items() if arrow_values.list_levels(kind)[1] == pa.float64()
        }
    return arrays_in(table, pa.schema(types), options)
