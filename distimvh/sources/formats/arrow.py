"""Parquet and Arrow files, as arrays and as tables of items."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from distimvh.locations import Location
from distimvh.ranges import pieces_touched
from distimvh.sources.base import Options, Source, parsing
from distimvh.sources.formats import arrow_values, nested
from distimvh.sources.formats.arrow_files import opened
from distimvh.sources.formats.arrow_values import CellContent, CellForm
from distimvh.sources.formats.table_arrays import TypedTable, arrays_in, ends_early, one_column

UNNAMED_INDEX = "__index_level_0__"  # The column in which pandas stores an index without a name.


class _ArrowTable(TypedTable):
    """A Parquet or Arrow file."""

    kind = "a Parquet or Arrow file"

    def __init__(self, location: Location, format: str | None, groups: np.ndarray) -> None:
        self.location, self.format, self.groups = location, format, groups

    def batches(self, first_group: int, columns: list[str], rows: int) -> Iterator[tuple[int, list[pa.Array]]]:
        with opened(self.location, self.format) as reader:
            for group in range(first_group, len(self.groups) - 1):
                row, end = self.groups[group : group + 2].tolist()
                for batch in reader.batches(group, columns, rows) if row < end else ():
                    batch.validate()
                    yield row, batch.select(columns).columns
                    row += len(batch)

    def form_of(self, column: str, kind: pa.DataType) -> CellForm:
        """In an object store, the footer's count of a column's values saves the request for its first row."""
        levels, inner = arrow_values.list_levels(kind)
        is_flat = len(levels) == 1 and arrow_values.is_number(inner) and not pa.types.is_fixed_size_list(kind)
        if is_flat and not self.location.is_local:
            with opened(self.location, self.format) as reader:
                if length := reader.mean_length(column):
                    return CellForm(CellContent.VECTOR, arrow_values.number_type(inner), (length,), is_mean=True)
        return super().form_of(column, kind)


class _NestedTable(TypedTable):
    """A table whose only column is what lies at a path inside a column of a Parquet or Arrow file."""

    kind = _ArrowTable.kind

    def __init__(self, table: _ArrowTable, column: str, path: str) -> None:
        self.location, self.groups = table.location, table.groups
        self._table, self._column, self._path = table, column, path

    def batches(self, first_group: int, columns: list[str], rows: int) -> Iterator[tuple[int, list[pa.Array]]]:
        for row, (cells,) in self._table.batches(first_group, [self._column], rows):
            with parsing(self.location, self.kind):
                cells.validate(full=True)
                values = nested.values_at(cells, self._path)
            yield row, [values]


def nested_column(location: Location, path: str, options: Options) -> Source | None:
    """Return what lies at `path` inside a column. None if the file has no rows, or no such nested field."""
    with opened(location, options.format) as reader:
        table, schema = _ArrowTable(location, options.format, reader.groups), reader.schema
        column, rest = nested.first_step(path, schema.names) or ("", "")
        values = nested.values_at(pa.nulls(0, schema.field(column).type), rest) if rest else None
    if values is None or not table.groups[-1]:
        return None
    return one_column(_NestedTable(table, column, rest), pa.field(path, values.type), options)


def arrays(location: Location, options: Options) -> dict[str, Source]:
    """Each column by name, and the columns of numbers together where they are the vectors."""
    with opened(location, options.format) as reader:
        table, schema = _ArrowTable(location, options.format, reader.groups), reader.schema
        return arrays_in(table, schema, options)


def _holds_float_vectors(kind: pa.DataType) -> bool:
    levels, inner = arrow_values.list_levels(kind)
    return len(levels) == 1 and pa.types.is_floating(inner)


def table_layout(
    location: Location, key: str = "", without: str = "", int96_unit: str = "us"
) -> tuple[pa.Schema, np.ndarray]:
    """Every column but those of vectors, unless `key` asks for one; and where each row group starts, and the end.

    `without` is the column of the file's own vectors, or the path to them inside a column.
    """
    with opened(location, int96_unit=int96_unit) as reader:
        vectors = [field.name for field in reader.schema if _holds_float_vectors(field.type)]
        unwanted = {*vectors, without, UNNAMED_INDEX} - {key}
        fields = [field for field in reader.schema if field.name not in unwanted]
        if (step := nested.first_step(without, reader.schema.names)) and step[1]:
            fields = nested.fields_without(fields, *step)
        return pa.schema(fields, reader.schema.metadata), reader.groups


def table_batches(
    location: Location,
    columns: list[str],
    groups: np.ndarray,
    start: int,
    stop: int,
    *,
    mapped: bool = False,
    int96_unit: str = "us",
) -> Iterator[pa.RecordBatch]:
    """Some columns of a range of rows, from only the row groups that hold it.

    If they are `mapped`, a long group takes no memory, but they change when the file does.
    """
    with opened(location, mapped=mapped, int96_unit=int96_unit) as reader:
        touched = pieces_touched(groups, start, stop)
        for group in range(touched.start, touched.stop):
            row = int(groups[group])
            for batch in reader.batches(group, columns, 1 << 16):
                if row + len(batch) > start:
                    yield batch[max(start - row, 0) : stop - row]
                if (row := row + len(batch)) >= stop:
                    return
            if row < groups[group + 1]:
                raise ends_early(location, row)
