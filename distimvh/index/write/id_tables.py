"""Writing segments' id tables in tasks, so that no process holds more than a few million entries.

A small table takes one task. For a large one, tasks first sort runs of ids by hash and store them. Then a task for each
piece of the table merges its range of every run.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distimvh.index.rows.eligible import ShardPart
from distimvh.locations import Location
from distimvh.locations.temporary import private_folder
from distimvh.progress import phase
from distimvh.runners import Runner
from distimvh.sources.tables.item_table import ItemTable
from distimvh.storage.id_table import ENTRY, cuts_by_piece, hash_ids, sorted_entries, write_piece
from distimvh.storage.items import read_column

PIECE_ENTRIES = 1 << 21
_MAX_SUSPECTS = 64  # For each piece. Distinct ids share a hash once in 2⁶⁴ pairs, so more can only be repeats.


@dataclass(frozen=True)
class TableIds:
    """The ids of new items. The first item will be row `first` of its segment."""

    table: ItemTable
    first: int
    deleted: np.ndarray  # Rows of the segment whose ids do not count.

    def __len__(self) -> int:
        return len(self.table)

    def read(self) -> tuple[pa.Array, np.ndarray]:
        """Return the ids that count, and their rows."""
        ids, rows = self.table.read_ids(), self.first + np.arange(len(self))
        if not len(self.deleted):
            return ids, rows
        rows = np.setdiff1d(rows, self.deleted, assume_unique=True)
        return ids.take(rows - self.first), rows

    def entries(self) -> np.ndarray:
        ids, rows = self.read()
        return sorted_entries(hash_ids(ids), rows)


@dataclass(frozen=True)
class ShardIds:
    """The ids of a shard's live rows, for a segment that begins at `segment_row`."""

    part: ShardPart
    segment_row: int

    def __len__(self) -> int:
        return self.part.n_live

    def entries(self) -> np.ndarray:
        ids = read_column(self.part.shard, pa.field("id", pa.large_string()), self.part.positions())
        return sorted_entries(hash_ids(ids), self.part.rows() - self.segment_row)


@dataclass(frozen=True)
class _StoredRun:
    """A range of the entries in a file that `_store_run` wrote."""

    file: Location
    start: int
    stop: int

    def entries(self) -> np.ndarray:
        return np.frombuffer(self.file.read(self.start * ENTRY.itemsize, self.stop * ENTRY.itemsize), ENTRY)


IdRun = TableIds | ShardIds


class WrittenTable(NamedTuple):
    """A stored id table: the digests of its files by name, and the rows whose ids may be repeated."""

    files: dict[str, str]
    suspects: list[int]  # Rows that share a hash with another, in the order of their hashes.


def _store_run(run: IdRun, file: Location, n_pieces: int) -> list[int]:
    """Store a run's sorted entries. Return the position at which each piece of the table begins, and the end."""
    entries = run.entries()
    file.write(entries.data, durable=False)
    return cuts_by_piece(entries["hash"], n_pieces)


def _merge_piece(folder: Location, piece: int, n_pieces: int, runs: Sequence[IdRun | _StoredRun]) -> WrittenTable:
    """Store one piece of an id table, from its entries in every run."""
    entries = np.concatenate([run.entries() for run in runs])
    if len(runs) > 1:
        entries = sorted_entries(entries["hash"], entries["row"])
    clashes = np.flatnonzero(entries["hash"][1:] == entries["hash"][:-1])[:_MAX_SUSPECTS]
    suspects = entries["row"][np.union1d(clashes, clashes + 1)].tolist()
    return WrittenTable(write_piece(folder, piece, n_pieces, entries), suspects)


def write_id_tables(runner: Runner, tables: Sequence[tuple[Location, Sequence[IdRun]]]) -> list[WrittenTable]:
    """Write an id table in each segment's folder, from the runs of ids that come with the folder."""
    staging = tables[0][0].parent.parent / "staging"
    sizes = [sum(map(len, runs)) for _, runs in tables]
    counts = [1 << ((size - 1) // PIECE_ENTRIES).bit_length() for size in sizes]
    temporary = private_folder(staging) if max(counts) > 1 else nullcontext(staging)
    with temporary as own, phase("ids", sum(counts), "pieces") as advance:
        tasks = []
        for number, ((folder, runs), n_pieces) in enumerate(zip(tables, counts, strict=True)):
            by_piece = [runs] if n_pieces == 1 else _sort_runs(runner, runs, own / str(number), n_pieces)
            tasks += [(folder, piece, n_pieces, its_runs) for piece, its_runs in enumerate(by_piece)]
        done = runner.run(_merge_piece, tasks, done=lambda number, _: advance(1))
    written = {folder: WrittenTable({}, []) for folder, _ in tables}
    for (folder, *_), piece in zip(tasks, done, strict=True):
        written[folder].files.update(piece.files)
        written[folder].suspects.extend(piece.suspects)
    return [written[folder] for folder, _ in tables]


def _sort_runs(runner: Runner, runs: Sequence[IdRun], staging: Location, n_pieces: int) -> list[list[_StoredRun]]:
    """Sort and store each run, and return for each piece of the table its range of every run."""
    files = [staging / str(number) for number in range(len(runs))]
    all_cuts = runner.run(_store_run, [(run, file, n_pieces) for run, file in zip(runs, files, strict=True)])
    return [
        [_StoredRun(file, cuts[piece], cuts[piece + 1]) for file, cuts in zip(files, all_cuts, strict=True)]
        for piece in range(n_pieces)
    ]
