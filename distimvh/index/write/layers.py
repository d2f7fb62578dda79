"""Writing layers of records by cell. A build's shuffle and a compaction are both a merge of cell files.

Each task makes the file for one range of cells, from that range of every input. So records pass through the store and
never through the driver, and a finished file's receipt lets a rerun skip it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from distimvh.digests import digest_json
from distimvh.errors import DamagedError, NotFoundError
from distimvh.limits import MAX_ANCHORS
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.runners import Runner
from distimvh.storage import checked_json
from distimvh.storage.cell_files import (
    CellFile,
    read_cells,
    read_table,
    row_numbers,
    set_row_numbers,
    write_cell_file,
    write_layer,
)
from distimvh.storage.files import read_checked
from distimvh.storage.manifest import LayerRef, Tombstones
from distimvh.storage.tombstones import read_tombstones

_LEAST_FILE_BYTES, _MOST_FILE_BYTES = 2 << 20, 32 << 20
_FILES = 16  # Of a layer, if they then have a size between those.


class Input(NamedTuple):
    """A file whose row numbers will be raised by `shift`."""

    file: CellFile
    shift: int = 0


@dataclass(frozen=True)
class Dropped:
    """The deleted rows in some ranges, given by their bounds in turn, for a layer that starts at `first_row`."""

    tombstones: tuple[Tombstones, ...] = ()
    bounds: tuple[int, ...] = ()
    first_row: int = 0

    def holds(self, root: Location, rows: np.ndarray) -> np.ndarray:
        rows = rows + self.first_row
        is_inside = np.searchsorted(self.bounds, rows, "right") % 2 == 1
        return is_inside & read_tombstones(root, self.tombstones).holds(rows)


class Merge(NamedTuple):
    """A layer to write: a new file for each range of cells, beside files that are `kept` as they are."""

    inputs: Sequence[Input]
    ranges: Sequence[tuple[int, int]]
    dropped: Dropped = Dropped()
    kept: Sequence[CellFile] = ()

    def name(self, epoch: int) -> str:
        inputs = [(each.file.digest, each.shift) for each in self.inputs]
        kept = [file.path for file in self.kept]
        return f"{epoch}-{digest_json(inputs, self.ranges, checked_json.plain(self.dropped), kept)}"


def even_ranges(root: Location, inputs: Sequence[Input]) -> list[tuple[int, int]]:
    """Ranges of cells that hold about equally many of these records."""
    total = sum(each.file.nbytes for each in inputs)
    n_files = -(-total // min(max(total // _FILES + 1, _LEAST_FILE_BYTES), _MOST_FILE_BYTES))
    if n_files <= 1:
        return [(0, MAX_ANCHORS)]
    counts = np.zeros(MAX_ANCHORS, np.int64)
    for each in inputs:
        table = read_table(root, each.file)
        counts[table["cell"]] += table["count"]
    cuts = np.cumsum(counts).searchsorted(np.arange(1, n_files) * counts.sum() // n_files, "right")
    return list(pairwise(np.unique([0, *cuts, MAX_ANCHORS]).tolist()))


def _merge_range(
    root: Location, name: str, number: int, cells: tuple[int, int], inputs: Sequence[Input], dropped: Dropped
) -> CellFile | None:
    """Store the file of a range of cells, and then its receipt. None if no record is left."""
    receipt = root / f"cells/{name}/receipts/{number}.json"
    if file := _finished(root, receipt):
        return file
    try:
        own_cells, records = _gather(root, cells, inputs)
    except DamagedError:
        if file := _finished(root, receipt):  # The same job has finished elsewhere, and removed its inputs.
            return file
        raise
    if dropped.bounds:
        live = ~dropped.holds(root, row_numbers(records))
        own_cells, records = own_cells[live], records.compress(live, axis=0)
    if not len(records):
        return None
    file = write_cell_file(root, name, number, own_cells, records)
    receipt.write(checked_json.dump(file), durable=False, in_batch=True)
    return file


def _finished(root: Location, receipt: Location) -> CellFile | None:
    with suppress(NotFoundError, DamagedError):
        file = checked_json.parse(CellFile, receipt.read(), receipt)
        read_checked(root / file.path, file.digest)
        return file
    return None


def _gather(root: Location, cells: tuple[int, int], inputs: Sequence[Input]) -> tuple[np.ndarray, np.ndarray]:
    wanted = np.zeros(MAX_ANCHORS, bool)
    wanted[slice(*cells)] = True
    own_cells, pieces = [np.empty(0, np.uint16)], [np.empty((0, inputs[0].file.record_bytes), np.uint8)]
    for file, shift in inputs:
        for entries, records in read_cells(root, file, wanted):
            if shift:
                records = records.copy()
                set_row_numbers(records, row_numbers(records) + shift)
            own_cells.append(np.repeat(entries["cell"], entries["count"]))
            pieces.append(records)
    return np.concatenate(own_cells), np.concatenate(pieces)


def write_layers(
    root: Location, runner: Runner, epoch: int, merges: Sequence[Merge], written: set[str]
) -> list[LayerRef | None]:
    """A layer for each merge, not yet placed; None for one that has no records left."""
    names, tasks = [merge.name(epoch) for merge in merges], []
    for name, merge in zip(names, merges, strict=True):
        written.add(f"cells/{name}")
        for number, (low, high) in enumerate(merge.ranges):
            if inputs := [each for each in merge.inputs if each.file.first_cell < high and low < each.file.stop_cell]:
                tasks.append((root, name, number, (low, high), inputs, merge.dropped))
    files = {name: list(merge.kept) for name, merge in zip(names, merges, strict=True)}
    if tasks:
        with phase("sort by cell", len(tasks), "files") as advance:
            for file in filter(None, runner.run(_merge_range, tasks, done=lambda number, _: advance(1))):
                files[file.folder].append(file)
    by_cell = {name: sorted(own, key=lambda file: file.first_cell) for name, own in files.items()}
    return [write_layer(root, name, by_cell[name]) if by_cell[name] else None for name in names]


def shuffle(root: Location, runs: Sequence[CellFile]) -> Merge:
    """The layer of a new segment, from the file that each of its shards wrote. One file is a layer already."""
    if len(runs) == 1:
        return Merge((), (), kept=runs)
    inputs = [Input(run) for run in runs]
    return Merge(inputs, even_ranges(root, inputs))
