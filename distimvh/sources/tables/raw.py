"""A table as its files have it, before its columns get the names and types of items.

Its pieces hold no rows unless they were in memory already, so a task that gets one reads those rows for itself.
"""

import socket
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from distimvh.errors import DistimvhError, InputError, NotFoundError, SourceChangedError, StorageError
from distimvh.locations import Location, Stat
from distimvh.sources.base import Source, stamp_of, version_of
from distimvh.sources.formats import arrow
from distimvh.sources.tables.casts import ARROW_ERRORS, cast_table
from distimvh.sources.tables.in_memory import table_in_memory
from distimvh.sources.tables.kinds import common_type


class Watched:
    """A file or an array, and the state in which it was first seen."""

    def __init__(self, file: Location | Source) -> None:
        self._file, self._host = file, socket.gethostname()
        listing = self._listing()
        self._stamp, self._version = stamp_of(listing), version_of(listing)
        self.n_bytes = sum(stat.size for stat in listing.values())

    def _listing(self) -> dict[str, Stat]:
        return self._file.listing() if isinstance(self._file, Source) else {"": self._file.stat()}

    def check(self) -> None:
        """Fail if it has changed. Another machine may number its inodes otherwise, so it compares size and time."""
        try:
            listing = self._listing()
        except NotFoundError:
            listing = {}
        is_same_host = socket.gethostname() == self._host
        if stamp_of(listing) != self._stamp or (is_same_host and version_of(listing) != self._version):
            name = self._file.name if isinstance(self._file, Source) else self._file
            raise SourceChangedError(
                f"{name} changed while it was being read; run the command again when it is complete"
            ) from None

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A change is reported in place of whatever the block read, or failed to."""
        try:
            yield
        except DistimvhError:
            self.check()
            raise
        self.check()


@dataclass(frozen=True)
class RawPiece(ABC):
    """A range of the rows of one file."""

    schema: pa.Schema
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def slice(self, start: int, stop: int) -> Self:
        return replace(self, start=self.start + start, stop=self.start + stop)

    @abstractmethod
    def read(self, numbers: list[int]) -> pa.Table:
        """The columns with these ascending numbers. Names would not do, since they may be blank or repeated."""


@dataclass(frozen=True)
class MemoryPiece(RawPiece):
    table: pa.Table

    @classmethod
    def of(cls, table: pa.Table) -> "MemoryPiece":
        return cls(table.schema, 0, len(table), table)

    def read(self, numbers: list[int]) -> pa.Table:
        return self.table.select(numbers).slice(self.start, len(self))


@dataclass(frozen=True)
class ColumnarPiece(RawPiece):
    """Rows of a Parquet or Arrow file."""

    location: Location
    groups: np.ndarray
    watched: Watched
    int96_unit: str

    def read(self, numbers: list[int]) -> pa.Table:
        schema = pa.schema(map(self.schema.field, numbers))
        with self.watched.reading():
            rows = self.groups, self.start, self.stop
            batches = list(arrow.table_batches(self.location, schema.names, *rows, int96_unit=self.int96_unit))
        # A nested column's type lacks the field that holds the vectors.
        return pa.Table.from_batches([each if each.schema == schema else each.cast(schema) for each in batches], schema)


@dataclass(frozen=True)
class ArrayPiece(RawPiece):
    """Rows of an array of ids."""

    source: Source
    watched: Watched
    name: str

    @staticmethod
    def ids(source: Source, start: int, stop: int, name: str) -> pa.Table:
        values = source.load(start, stop).ravel()
        if values.dtype.kind in "iuf":
            return table_in_memory(values.astype(values.dtype.newbyteorder("=")), name)
        return table_in_memory(values.tolist(), name)

    def read(self, numbers: list[int]) -> pa.Table:
        with self.watched.reading():
            return self.ids(self.source, self.start, self.stop, self.name)


@dataclass(frozen=True)
class ExtendedPiece(RawPiece):
    """A piece, and after its columns some that its file does not store: one value for all rows, or a range."""

    inner: RawPiece
    added: tuple[pa.Scalar | range, ...]

    @classmethod
    def of(cls, inner: RawPiece, columns: Mapping[str, pa.Scalar | range]) -> RawPiece:
        if not columns:
            return inner
        fields = [pa.field(name, getattr(value, "type", pa.int64())) for name, value in columns.items()]
        return cls(pa.schema([*inner.schema, *fields]), 0, len(inner), inner, tuple(columns.values()))

    def read(self, numbers: list[int]) -> pa.Table:
        n_stored = len(self.inner.schema)
        stored = [number for number in numbers if number < n_stored]
        columns = self.inner.slice(self.start, self.stop).read(stored).columns if stored else []
        columns += [self._column(self.added[number - n_stored]) for number in numbers[len(stored) :]]
        return pa.table(columns, names=[self.schema.field(number).name for number in numbers])

    def _column(self, value: pa.Scalar | range) -> pa.Array:
        if isinstance(value, range):
            return pa.array(value.start + value.step * np.arange(self.start, self.stop))
        return pa.repeat(value, len(self))


@dataclass(frozen=True)
class StagedPiece(RawPiece):
    """A temporary copy of some rows of a file that can only be read from its start."""

    file: Location

    @classmethod
    def write(cls, table: pa.Table, file: Location) -> "StagedPiece":
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        file.write(sink.getvalue(), durable=False)
        return cls(table.schema, 0, len(table), file)

    def read(self, numbers: list[int]) -> pa.Table:
        try:
            data = self.file.read()
        except NotFoundError:
            raise StorageError(
                f"{self.file}: this temporary copy of the items has been removed, as by a vacuum; run the command again"
            ) from None
        return pa.ipc.open_stream(data).read_all().select(numbers).slice(self.start, len(self))


def _common_schema(name: str, schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Columns are matched by name."""
    kinds: dict[str, dict[pa.DataType, None]] = {}
    for schema in schemas:
        if len(set(schema.names)) < len(schema):
            raise InputError(f"{name}: its parts' columns differ, and one has two of a name; rename one of those")
        for field in schema:
            kinds.setdefault(field.name, {})[field.type] = None
    fields = []
    for column, own in kinds.items():
        try:
            fields.append(pa.field(column, common_type(column, list(own))))
        except ARROW_ERRORS:
            raise InputError(
                f"{name}: its parts' columns disagree ({column!r} holds {' and '.join(map(str, own))} values); give "
                "them the same types"
            ) from None
    return pa.schema(fields)


@dataclass(frozen=True)
class RawTable:
    """Pieces one below another. `schema` has the columns of all, in types that are wide enough for all."""

    name: str
    schema: pa.Schema
    pieces: tuple[RawPiece, ...]
    watched: tuple[Watched, ...] = ()
    untyped: frozenset[str] = frozenset()  # The columns that came as text, and whose types have yet to be found.
    file_rows: tuple[tuple[str, int], ...] = ()  # The URL and length of each file that has rows.

    @classmethod
    def join(cls, name: str, pieces: Sequence[RawPiece], watched: Sequence[Watched] = ()) -> "RawTable":
        pieces = [piece for piece in pieces if len(piece)] or pieces[:1]
        return cls(name, cls.common_schema(name, pieces), tuple(pieces), tuple(watched))

    @staticmethod
    def common_schema(name: str, pieces: Sequence[RawPiece]) -> pa.Schema:
        schemas = [piece.schema for piece in pieces]
        return schemas[0] if all(schema == schemas[0] for schema in schemas) else _common_schema(name, schemas)

    def __len__(self) -> int:
        return sum(map(len, self.pieces))

    def split(self) -> list["RawTable"]:
        """A table for each piece."""
        return [RawTable(self.name, self.schema, (piece,)) for piece in self.pieces]

    def columns(self, numbers: Sequence[int]) -> list[pa.ChunkedArray]:
        """Widened, as far as that changes no value, and null where a piece lacks them."""
        parts = [self._widened(piece, sorted(numbers)) for piece in self.pieces]
        chunks = {number: [chunk for part in parts for chunk in part[number].chunks] for number in numbers}
        return [
            pa.chunked_array(own) if own else pa.chunked_array([], self.schema.field(n).type)
            for n, own in chunks.items()
        ]

    def read(self) -> pa.Table:
        return pa.table(self.columns(range(len(self.schema))), names=self.schema.names)

    def _widened(self, piece: RawPiece, numbers: list[int]) -> dict[int, pa.ChunkedArray]:
        if piece.schema == self.schema:
            return dict(zip(numbers, piece.read(numbers).columns, strict=True))
        wanted = pa.schema(self.schema.field(number).with_nullable(True) for number in numbers)
        names = set(wanted.names)
        own = [number for number, name in enumerate(piece.schema.names) if name in names]
        table = piece.read(own) if own else pa.table({})
        found = dict(zip(table.column_names, table.columns, strict=True))
        filled = pa.table({name: found.get(name, pa.nulls(len(piece))) for name in wanted.names})
        try:
            return dict(zip(numbers, cast_table(filled, wanted).columns, strict=True))
        except InputError as error:
            raise InputError(f"{self.name}: its parts' types differ, so {error}") from None
