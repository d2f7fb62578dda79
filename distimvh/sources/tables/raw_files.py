"""Opening the files of a table: a small one in this process, and a large one in a task for each file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from distimvh.errors import InputError
from distimvh.locations import Location, locate
from distimvh.progress import log
from distimvh.sources.base import Source
from distimvh.sources.files import open_file
from distimvh.sources.tables.beside import UNKNOWN, Beside, IdRule
from distimvh.sources.tables.partitions import partitions_of, with_partitions
from distimvh.sources.tables.raw import ArrayPiece, MemoryPiece, RawPiece, RawTable, StagedPiece, Watched

T = TypeVar("T")
PIECE_BYTES = 16 << 20


class Readers(Protocol):
    """Whoever reads the files of one table."""

    def begin(self, n_bytes: int, some_files: Sequence[Location]) -> Location | None:
        """Learn the size of the files. Returns a folder for temporary pieces, or None if they are to be held."""

    def run(self, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]]) -> list[T]: ...


class _ThisProcess:
    def begin(self, n_bytes: int, some_files: Sequence[Location]) -> Location | None:
        return None

    def run(self, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]]) -> list[T]:
        return [function(*task) for task in tasks]


HERE = _ThisProcess()


@dataclass(frozen=True)
class TableFile:
    """One file of a table, as the task that opens it gets it."""

    location: Location
    watched: Watched
    folder: Location | None  # For temporary pieces. Without one they are held in memory.
    key: str  # The column of ids, if the user has named one.
    vectors: Beside

    @property
    def schema_if_blank(self) -> pa.Schema:
        """The columns of a file that has neither rows nor headings."""
        return pa.schema({} if self.vectors.ids is IdRule.NONE else {self.key or "id": pa.large_string()})


@dataclass(frozen=True)
class OpenedFile:
    pieces: list[RawPiece]
    id_column: int | None = None  # Where the ids are if no heading says so.
    warning: str = ""  # About how the file was read.

    def __len__(self) -> int:
        return sum(map(len, self.pieces))


def _kept_piece(table: pa.Table, folder: Location | None, number: int) -> RawPiece:
    return StagedPiece.write(table, folder / str(number)) if folder else MemoryPiece.of(table)


def in_pieces(blocks: Iterator[pa.Table], schema: pa.Schema, folder: Location | None) -> list[RawPiece]:
    """Keep blocks in files of a bounded size, or without a folder, in memory. Those of a piece have one schema."""
    pieces: list[RawPiece] = []
    waiting: list[pa.Table] = []
    n_bytes = 0
    for block in blocks:
        if waiting and (block.schema != waiting[0].schema or (folder and n_bytes >= PIECE_BYTES)):
            pieces.append(_kept_piece(pa.concat_tables(waiting), folder, len(pieces)))
            waiting, n_bytes = [], 0
        waiting.append(block)
        n_bytes += block.nbytes
    return [*pieces, _kept_piece(pa.concat_tables(waiting) if waiting else schema.empty_table(), folder, len(pieces))]


def open_files(
    open_one: Callable[[TableFile], OpenedFile],
    location: Location,
    parts: list[Location],
    key: str,
    vectors: Beside = UNKNOWN,
    readers: Readers = HERE,
) -> tuple[RawTable, int | None]:
    """The parts as one table, with the columns that their folders' names give; and its ids, if no heading says."""
    watched = [Watched(part) for part in parts]
    staging = readers.begin(sum(file.n_bytes for file in watched), parts[:1] + parts[1:][-1:])
    tasks = [
        (TableFile(part, watched[number], staging and staging / str(number), key, own),)
        for number, (part, own) in enumerate(zip(parts, vectors.for_parts(parts), strict=True))
    ]
    files = readers.run(open_one, tasks)
    if warning := next((file.warning for file in files if file.warning), ""):
        log.warning("%s", warning)
    partitions = partitions_of(location, parts, vectors.schema)
    pieces = [with_partitions(piece, own) for file, own in zip(files, partitions, strict=True) for piece in file.pieces]
    stored = {name.casefold() for file in files for piece in file.pieces for name in piece.schema.names}
    raw = replace(
        RawTable.join(str(location), pieces, watched),
        untyped=frozenset(name for own in partitions for name in own if name.casefold() not in stored),
        file_rows=tuple((part.url, len(file)) for part, file in zip(parts, files, strict=True) if len(file)),
    )
    return raw, next(filter(len, files), files[0]).id_column


def _open_id_array(file: Source, watched: Watched, name: str) -> RawPiece:
    """Return an array of ids as a piece. The array is opened again, since it may have changed before it was watched."""
    assert file.origin
    with watched.reading():
        file = open_file(locate(file.origin.url), file.origin.key, file.origin.options)
        schema = ArrayPiece.ids(file, 0, 1, name).schema
    return ArrayPiece(schema, 0, len(file), file, watched, name)


def id_array(source: Source, name: str, readers: Readers) -> RawTable:
    """A column of ids. A row of them can only be read whole."""
    if (source.dim != 1 and len(source) != 1) or source.dtype.kind == "O":
        raise InputError(f"{name}: is {source.shape} {source.dtype}; give one id per row, as text or whole numbers")
    if len(source) <= 1:
        with Watched(source).reading():
            return RawTable.join(name, [MemoryPiece.of(ArrayPiece.ids(source, 0, len(source), name))])
    files = source.files()
    watched = [Watched(file) for file in files]
    readers.begin(len(source) * source.row_bytes, source.some_files())
    tasks = [(file, its, name) for file, its in zip(files, watched, strict=True)]
    raw = RawTable.join(name, readers.run(_open_id_array, tasks), watched)
    return replace(raw, file_rows=tuple((file.origin.url, len(file)) for file in files if file.origin))
