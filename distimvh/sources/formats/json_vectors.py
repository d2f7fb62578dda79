"""Vectors and codes in JSON or JSON Lines. Opening parses the whole file once, and notes where its blocks lie."""

import threading
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.base import Options, Source
from distimvh.sources.format_names import format_of, is_compressed
from distimvh.sources.formats import arrow_values, json_blocks, json_rows
from distimvh.sources.formats.json_blocks import Layout, Span
from distimvh.sources.formats.table_arrays import Table, arrays_in

_cursor = threading.local()  # Compressed text reads only forwards, so each thread goes on from its last block.


class _JsonTable(Table):
    """Each block of rows is a group."""

    kind = "a JSON file"
    has_small_groups = True

    def __init__(self, location: Location, layout: Layout, spans: list[Span], sizes: list[int]) -> None:
        self.location, self.layout, self.spans, self.groups = location, layout, spans, np.cumsum([0, *sizes])
        self.samples: dict[str, pa.Array] = {}  # Each column's first cells that are not null, until it is sent.

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"samples": {}}

    def first_rows(self, column: str, n_rows: int) -> pa.Array:
        return self.samples[column][:n_rows] if column in self.samples else super().first_rows(column, n_rows)

    def _changed(self) -> InputError:
        return InputError(f"{self.location}: changed while it was being read; run the command again")

    def _expanded_lines(self, span: Span) -> bytes:
        key = self.location.url, self.layout, self.version()
        last, blocks, place, lines = vars(_cursor).pop("state", (None, None, None, b""))
        if last != key or place.start > span.start:
            blocks, place = json_blocks.blocks(self.location, self.layout), None
        if place != span:
            place, lines = next((block for block in blocks if block[0].start >= span.start), (None, b""))
        if place != span:
            raise self._changed()
        if span != self.spans[-1]:
            _cursor.state = key, blocks, place, lines
        return lines

    def _lines(self, span: Span) -> bytes:
        if is_compressed(self.location):
            return self._expanded_lines(span)
        try:
            return json_blocks.as_lines(self.location.read(span.start, span.stop), self.layout)
        except ValueError:
            raise self._changed() from None

    def batches(self, first_group: int, columns: list[str], rows: int) -> Iterator[tuple[int, list[pa.Array]]]:
        for group in range(first_group, len(self.spans)):
            span, (row, end) = self.spans[group], self.groups[group : group + 2].tolist()
            block = json_rows.parse(self._lines(span), span.line, self.location)
            if len(block) != end - row:
                raise self._changed()
            found = dict(zip(block.column_names, block.columns, strict=True))
            yield row, [found[name].combine_chunks() if name in found else pa.nulls(len(block)) for name in columns]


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
    layout = json_blocks.find_layout(location, format_of(location, options.format))
    spans, sizes = [], []
    types: dict[str, pa.DataType] = {}
    samples: dict[str, pa.Array] = {}
    for span, lines in json_blocks.blocks(location, layout):
        if not len(block := json_rows.parse(lines, span.line, location)):
            continue
        spans.append(span)
        sizes.append(len(block))
        for name, column in zip(block.column_names, block.columns, strict=True):
            earlier = types.get(name, pa.null())
            types[name] = _holding_both(earlier, column.type)
            if pa.types.is_null(arrow_values.list_levels(earlier)[1]):
                samples[name] = pa.concat_arrays(column.drop_null()[: arrow_values.SAMPLE_ROWS].chunks or [pa.nulls(0)])
    table = _JsonTable(location, layout, spans, sizes)
    table.samples = samples
    return arrays_in(table, pa.schema(types), options)
