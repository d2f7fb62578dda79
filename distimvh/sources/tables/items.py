"""Item tables: an `id` column of text, and any others.

The columns' names and types are settled first. Then each piece is converted, and its values checked, when it is read.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from distimvh.errors import BadIdsError, InputError
from distimvh.sources import text
from distimvh.sources.base import Source
from distimvh.sources.files import is_path, split_key
from distimvh.sources.formats import arrow
from distimvh.sources.parts import find_parts
from distimvh.sources.tables import cells
from distimvh.sources.tables.casts import ARROW_ERRORS, cast_table, is_bytes, is_text
from distimvh.sources.tables.in_memory import table_in_memory
from distimvh.sources.tables.item_table import ItemTable
from distimvh.sources.tables.raw import MemoryPiece, RawTable, Watched
from distimvh.sources.tables.raw_files import HERE, Readers, columnar_files, id_array, text_files
from distimvh.sources.vectors import as_array


class _Column(NamedTuple):
    """Where a column of the items comes from, and what it becomes."""

    number: int
    field: pa.Field
    decimal_commas: bool = False


@dataclass(frozen=True)
class _ConvertedPiece:
    """`raw` has one piece, which begins at `first_row` of the whole table."""

    name: str
    raw: RawTable
    first_row: int
    columns: dict[str, _Column]
    untyped: bool

    def __len__(self) -> int:
        return len(self.raw)

    def slice(self, start: int, stop: int) -> "_ConvertedPiece":
        raw = replace(self.raw, pieces=(self.raw.pieces[0].slice(start, stop),))
        return replace(self, raw=raw, first_row=self.first_row + start)

    def read(self, columns: Sequence[str]) -> pa.Table:
        chosen = [self.columns[name] for name in columns]
        found = self.raw.columns([column.number for column in chosen])
        converted = [self._converted(values, column) for values, column in zip(found, chosen, strict=True)]
        return pa.table(converted, schema=pa.schema(column.field for column in chosen))

    def _converted(self, raw: pa.ChunkedArray, column: _Column) -> pa.Array | pa.ChunkedArray:
        if column.field.name == "id":
            return _id_text(raw, self.name, self.first_row)
        values = _plain(raw)
        try:
            if self.untyped:
                values = cells.parsed(values, column.field, column.decimal_commas)
            return cast_table(pa.table({column.field.name: values}), pa.schema([column.field]))[0]
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None


def _open(
    data: Any, name: str, n_rows: int | None, vectors: str = "", readers: Readers = HERE
) -> tuple[RawTable, int, bool]:
    """The table, its column of ids, and whether its types have yet to be found."""
    key = ""
    if is_path(data):
        location, key = split_key(data)
        parts = find_parts(location)
        if parts and (parts[0].suffix in text.SUFFIXES or (not location.suffix and location.is_file())):
            return *text_files(location, parts, key, n_rows, readers), True
        if not parts or parts[0].suffix not in arrow.SUFFIXES:
            return id_array(as_array(data), name, readers), 0, False
        raw = columnar_files(location, parts, key, vectors, readers)
    else:
        raw = RawTable.join(name, [MemoryPiece.of(table_in_memory(data, name))])
    if not key and "id" not in map(str.casefold, raw.schema.names):
        raise InputError(
            f"{name}: has no id column among {', '.join(raw.schema.names[:30])}; add one, or name it as FILE:COLUMN"
        )
    return raw, text.find_column(key or "id", raw.schema.names, name), False


def _value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """One type for one kind of value, so that tables from different writers agree."""
    kind = _value_type(kind)
    if is_text(kind) or pa.types.is_null(kind):
        return pa.large_string()
    return pa.int64() if pa.types.is_signed_integer(kind) else kind


def _plain(column: pa.ChunkedArray) -> pa.Array:
    return column.cast(_value_type(column.type)).cast(_plain_type(column.type)).combine_chunks()


def _id_text(column: pa.ChunkedArray, name: str, first_row: int = 0) -> pa.Array:
    """Ids as text. None may be empty."""
    ids = _plain(column)
    if len(ids) and not (is_text(ids.type) or pa.types.is_integer(ids.type) or is_bytes(ids.type)):
        raise BadIdsError(f"{name}: its ids are {ids.type}; give them as text or whole numbers")
    try:
        ids = ids.cast(pa.large_string())
    except ARROW_ERRORS:
        raise BadIdsError(f"{name}: its ids are not UTF-8 text; write binary ids in hexadecimal") from None
    empty = compute.fill_null(compute.or_(compute.equal(ids, ""), compute.ends_with(ids, "\0")), True)
    if (row := compute.index(empty, True).as_py()) >= 0:
        raise BadIdsError(
            f"{name}: row {first_row + row:,} has an empty id, or one that ends in NUL; give every row an id"
        )
    return ids


def _headings(raw: RawTable, id_column: int, name: str) -> dict[str, int]:
    """The number of each column that is kept, `id` first."""
    numbers = {"id": id_column}
    for number, heading in enumerate(raw.schema.names):
        if number != id_column and heading:  # A column without a heading is a data frame's index, or empty.
            if heading.casefold() in map(str.casefold, numbers):
                raise InputError(f"{name}: has two columns that would be called {heading!r}; rename one")
            numbers[heading] = number
    return numbers


def find_marks(raw: RawTable, numbers: list[int]) -> list[cells.Marks]:
    return [cells.marks_in(_plain(column)) for column in raw.columns(numbers)]


def find_evidence(raw: RawTable, numbers: list[int], commas: list[bool]) -> list[cells.Evidence]:
    return list(map(cells.evidence_in, map(_plain, raw.columns(numbers)), commas))


def _with_commas(raw: RawTable, columns: list[_Column], readers: Readers) -> list[_Column]:
    numbers = [column.number for column in columns]
    marks = readers.run(find_marks, [(piece, numbers) for piece in raw.split()])
    return [
        column._replace(decimal_commas=cells.has_decimal_commas(its))
        for column, its in zip(columns, zip(*marks, strict=True), strict=True)
    ]


def _with_inferred_types(raw: RawTable, columns: list[_Column], name: str, readers: Readers) -> list[_Column]:
    numbers, commas = [column.number for column in columns], [column.decimal_commas for column in columns]
    evidence = readers.run(find_evidence, [(piece, numbers, commas) for piece in raw.split()])
    typed = []
    for column, its in zip(columns, zip(*evidence, strict=True), strict=True):
        kind = cells.inferred_type(its, f"{name}: column {column.field.name!r}")
        typed.append(column._replace(field=column.field.with_type(kind)))
    return typed


def _matched(numbers: dict[str, int], schema: pa.Schema, name: str) -> list[_Column]:
    """The columns that an index's schema asks for."""
    folded = {heading.casefold(): number for heading, number in numbers.items()}
    if folded.keys() != set(map(str.casefold, schema.names)):
        raise InputError(
            f"{name}: has columns {', '.join(numbers)}, but the index has {', '.join(schema.names)}; give the same"
        )
    return [_Column(folded[field.name.casefold()], field) for field in schema]


def open_items(
    data: Any, source: Source, schema: pa.Schema | None = None, readers: Readers = HERE
) -> tuple[ItemTable, tuple[Watched, ...]]:
    """One row for each row of `source`, with `id` first, and the files. With `schema`, in its columns and types."""
    name = str(data) if is_path(data) else "the item table"
    raw, id_column, untyped = _open(data, name, len(source), source.origin.key if source.origin else "", readers)
    if len(raw) != len(source):
        raise InputError(
            f"{name}: has {len(raw):,} rows, but {source.name} has {len(source):,}; "
            "give one per vector in the same order, without rows of totals or units"
        )
    numbers = _headings(raw, id_column, name)
    types = {heading: _plain_type(raw.schema.types[number]) for heading, number in numbers.items()}
    ids, *others = _matched(numbers, schema or pa.schema(types | {"id": pa.large_string()}), name)
    if untyped and others:
        others = _with_commas(raw, others, readers)
        others = others if schema else _with_inferred_types(raw, others, name, readers)
    columns = {column.field.name: column for column in (ids, *others)}
    pieces, row = [], 0
    for piece in raw.split():
        pieces.append(_ConvertedPiece(name, piece, row, columns, untyped))
        row += len(piece)
    return ItemTable(schema or pa.schema(column.field for column in columns.values()), tuple(pieces)), raw.watched


def as_items(data: Any, source: Source, schema: pa.Schema | None = None) -> pa.Table:
    """The table of `open_items`, in memory."""
    return open_items(data, source, schema)[0].read()


def read_ids(data: Any) -> pa.Array:
    """From a file, a table or a sequence."""
    name = str(data) if is_path(data) else "the ids"
    raw, column, _ = _open(data, name, None)
    return _id_text(raw.columns([column])[0], name)


def read_row_numbers(path: str) -> np.ndarray:
    """One per line, perhaps under a heading, or an array."""
    lines = read_ids(path)
    headed = len(lines) and lines[0].as_py().strip().casefold() in ("row", "rows")
    try:
        return cells.trimmed(lines[1:] if headed else lines).cast(pa.int64()).to_numpy()
    except ARROW_ERRORS as error:
        raise InputError(f"{path}: rows must be whole numbers ({error}); for ids use --ids") from None
