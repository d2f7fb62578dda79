"""Opening the files of a table: a small one in this process, and a large one in a task for each file."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.locations import Location, locate
from distimvh.sources.base import Source
from distimvh.sources.files import open_file
from distimvh.sources.formats import arrow
from distimvh.sources.tables.in_memory import table_in_memory
from distimvh.sources.tables.raw import ArrayPiece, ColumnarPiece, MemoryPiece, RawPiece, RawTable, StagedPiece, Watched
from distimvh.sources.tables.text_items import TextTable, open_text_table

T = TypeVar("T")
PIECE_BYTES = 16 << 20
MAX_GROUP_ROWS = 1 << 22  # A row group decodes only from its start, so a longer one is copied into pieces.


class Readers(Protocol):
    """Whoever reads the files of one table."""

    def begin(self, n_bytes: int, some_files: Sequence[Location]) -> Location | None:
        """Learn the size of the files. Returns a folder for temporary pieces, or None if they are to be held."""

    def run(self, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]]) -> list[T]: ...


class ThisProcess:
    def begin(self, n_bytes: int, some_files: Sequence[Location]) -> Location | None:
        return None

    def run(self, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]]) -> list[T]:
        return [function(*task) for task in tasks]


HERE = ThisProcess()


def _in_pieces(blocks: Iterator[pa.Table], schema: pa.Schema, folder: Location | None) -> list[RawPiece]:
    """Keep blocks in files of a bounded size, or without a folder, in memory."""
    pieces: list[RawPiece] = []
    waiting, n_bytes = [], 0
    for block in blocks:
        waiting.append(block)
        n_bytes += block.nbytes
        if folder and n_bytes >= PIECE_BYTES:
            pieces.append(StagedPiece.write(pa.concat_tables(waiting), folder / str(len(pieces))))
            waiting, n_bytes = [], 0
    rest = pa.concat_tables(waiting) if waiting else schema.empty_table()
    return [*pieces, StagedPiece.write(rest, folder / str(len(pieces))) if folder else MemoryPiece.of(rest)]


def _each_file(
    readers: Readers, function: Callable[..., T], parts: list[Location], *arguments: str
) -> tuple[list[T], list[Watched]]:
    watched = [Watched(part) for part in parts]
    staging = readers.begin(sum(file.n_bytes for file in watched), parts[:1] + parts[1:][-1:])
    tasks = [
        (part, watched[number], staging and staging / str(number), *arguments) for number, part in enumerate(parts)
    ]
    return readers.run(function, tasks), watched


def open_text_items(
    location: Location, watched: Watched, folder: Location | None, key: str
) -> tuple[TextTable, list[RawPiece]]:
    with watched.reading():
        table = open_text_table(location, key)
        return table, _in_pieces(table.blocks(), table.schema, folder)


def text_files(
    location: Location, parts: list[Location], key: str, n_vectors: int | None, readers: Readers
) -> tuple[RawTable, int]:
    """The table, and its column of ids."""
    files, watched = _each_file(readers, open_text_items, parts, key)
    raw = RawTable.join(str(location), [piece for _, pieces in files for piece in pieces], watched)
    first = next((table for table, pieces in files if len(pieces[0])), files[0][0])
    if len(parts) == 1:
        first.refuse_unnamed_header(len(raw), n_vectors)
    return raw, first.id_column


def open_columnar_items(
    location: Location, watched: Watched, folder: Location | None, key: str, without: str
) -> list[RawPiece]:
    with watched.reading():
        schema, groups = arrow.table_layout(location, key, without)
        n_rows = int(groups[-1])
        if folder is None or np.diff(groups).max(initial=0) <= MAX_GROUP_ROWS:
            return [ColumnarPiece(schema, 0, n_rows, location, groups, watched)]
        batches = arrow.table_batches(location, schema.names, groups, 0, n_rows, mapped=True)
        blocks = (batch.slice(start, 1 << 16) for batch in batches for start in range(0, len(batch), 1 << 16))
        return _in_pieces((pa.Table.from_batches([block], schema) for block in blocks), schema, folder)


def columnar_files(
    location: Location, parts: list[Location], key: str, without: str = "", readers: Readers = HERE
) -> RawTable:
    """Every column but those of vectors and `without`, unless `key` asks for one."""
    files, watched = _each_file(readers, open_columnar_items, parts, key, without)
    return RawTable.join(str(location), [piece for pieces in files for piece in pieces], watched)


def open_id_array(file: Source, watched: Watched, name: str) -> RawPiece:
    """It opens the array again, since that may have changed before it was watched."""
    assert file.origin
    with watched.reading():
        file = open_file(locate(file.origin.url), file.origin.key, file.origin.options)
        schema = table_in_memory(file.load(0, 1).ravel().tolist(), name).schema
    return ArrayPiece(schema, 0, len(file), file, watched, name)


def id_array(source: Source, name: str, readers: Readers) -> RawTable:
    """A column of ids. A row of them can only be read whole."""
    if (source.dim != 1 and len(source) != 1) or source.dtype.kind == "O":
        raise InputError(f"{name}: is {source.shape} {source.dtype}; give one id per row, as text or whole numbers")
    if len(source) <= 1:
        with Watched(source).reading():
            return RawTable.join(name, [MemoryPiece.of(table_in_memory(source.load().ravel().tolist(), name))])
    files = source.files()
    watched = [Watched(file) for file in files]
    readers.begin(len(source) * source.row_bytes, source.some_files())
    tasks = [(file, its, name) for file, its in zip(files, watched, strict=True)]
    return RawTable.join(name, readers.run(open_id_array, tasks), watched)
