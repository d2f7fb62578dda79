"""Writing layers of inverted lists. A build's shuffle and a compaction are both a merge of list files.

Each task makes the file for one range of lists, from that range of every input. So records pass through the store and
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
from distimvh.index.kinds.ivf.storage.list_files import (
    ListFile,
    find_range,
    folder_path,
    read_entries,
    read_table,
    write_layer,
    write_list_file,
)
from distimvh.index.kinds.ivf.storage.record_layout import row_numbers, set_row_numbers
from distimvh.index.kinds.storage import Workspace
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.ranges import concatenated
from distimvh.runners import Runner
from distimvh.storage import checked_json
from distimvh.storage.files import read_checked
from distimvh.storage.manifest import SidecarRef, Tombstones
from distimvh.storage.tombstones import read_tombstones

_LEAST_FILE_BYTES, _MOST_FILE_BYTES = 2 << 20, 32 << 20
_FILES = 16  # How many files a layer has, if their size then lies between these limits.


class Input(NamedTuple):
    """A list file to merge, whose row numbers will be raised by `shift`."""

    file: ListFile
    shift: int = 0


@dataclass(frozen=True)
class Dropped:
    """The deleted rows that a merge leaves out of a layer that starts at `first_row`.

    Only rows in certain ranges are left out. `bounds` holds each range's start and stop in turn.
    """

    tombstones: tuple[Tombstones, ...] = ()
    bounds: tuple[int, ...] = ()
    first_row: int = 0

    def holds(self, root: Location, rows: np.ndarray) -> np.ndarray:
        rows = rows + self.first_row
        is_inside = np.searchsorted(self.bounds, rows, "right") % 2 == 1
        return is_inside & read_tombstones(root, self.tombstones).holds(rows)


class Merge(NamedTuple):
    """A layer to write: a new file for each range of lists, beside files that are `kept` as they are."""

    inputs: Sequence[Input]
    ranges: Sequence[tuple[int, int]]
    dropped: Dropped = Dropped()
    kept: Sequence[ListFile] = ()

    def name(self, epoch: int) -> str:
        inputs = [(each.file.digest, each.shift) for each in self.inputs]
        kept = [file.path for file in self.kept]
        return f"{epoch}-{digest_json(inputs, self.ranges, checked_json.plain(self.dropped), kept)}"


def even_ranges(root: Location, inputs: Sequence[Input], runner: Runner) -> list[tuple[int, int]]:
    """Split the lists into ranges that hold about equally many of the inputs' records."""
    total = sum(each.file.nbytes for each in inputs)
    n_files = -(-total // min(max(total // _FILES + 1, _LEAST_FILE_BYTES), _MOST_FILE_BYTES))
    n_lists = max(each.file.stop_cell for each in inputs)
    if n_files <= 1:
        return [(0, n_lists)]
    return runner.run_one(_even_ranges, root, [each.file for each in inputs], n_lists, n_files)


def _even_ranges(root: Location, files: Sequence[ListFile], n_lists: int, n_ranges: int) -> list[tuple[int, int]]:
    counts = np.zeros(n_lists, np.int64)
    for file in files:
        table = read_table(root, file)
        counts[table["cell"]] += table["count"]
    cuts = np.cumsum(counts).searchsorted(np.arange(1, n_ranges) * counts.sum() // n_ranges, "right")
    return list(pairwise(np.unique([0, *cuts, n_lists]).tolist()))


def _merge_range(
    root: Location, name: str, number: int, lists: tuple[int, int], inputs: Sequence[Input], dropped: Dropped
) -> ListFile | None:
    """Store the file of a range of lists, and then its receipt. Return None if no record is left."""
    receipt = root / f"{folder_path(name)}/receipts/{number}.json"
    if file := _finished(root, receipt):
        return file
    try:
        own_lists, records = _gather(root, lists, inputs)
    except DamagedError:
        if file := _finished(root, receipt):  # The same job has finished elsewhere, and removed its inputs.
            return file
        raise
    if dropped.bounds:
        live = ~dropped.holds(root, row_numbers(records))
        own_lists, records = own_lists[live], records.compress(live, axis=0)
    if not len(records):
        return None
    file = write_list_file(root, name, number, own_lists, records)
    receipt.write(checked_json.dump(file), durable=False, in_batch=True)
    return file


def _finished(root: Location, receipt: Location) -> ListFile | None:
    with suppress(NotFoundError, DamagedError):
        file = checked_json.parse(ListFile, receipt.read(), receipt)
        read_checked(root / file.path, file.digest)
        return file
    return None


def _gather(root: Location, lists: tuple[int, int], inputs: Sequence[Input]) -> tuple[np.ndarray, np.ndarray]:
    """Return the list of each record in a range of lists, and the records: by list, and then by input."""
    found, sizes = [find_range(root, each.file, *lists) for each in inputs], np.zeros(lists[1] - lists[0], np.int64)
    for entries, _ in found:
        sizes[entries["cell"].astype(np.int64) - lists[0]] += entries["count"]
    gathered, free = np.empty((sizes.sum(), inputs[0].file.record_bytes), np.uint8), np.cumsum(sizes) - sizes
    for (file, shift), (entries, offset) in zip(inputs, found, strict=True):
        if not len(entries):
            continue
        records = read_entries(root / file.path, file, entries, offset)
        if shift:
            records = records.copy()
            set_row_numbers(records, row_numbers(records) + shift)
        own, counts = entries["cell"].astype(np.int64) - lists[0], entries["count"].astype(np.int64)
        gathered[concatenated(free[own], counts)] = records
        free[own] += counts
    return np.repeat(np.arange(*lists), sizes), gathered


class _SpentInputs:
    """Frees the page cache of a shuffle's inputs as its ranges finish, so that the output takes the same memory."""

    def __init__(self, root: Location, files: Sequence[ListFile], ranges: Sequence[tuple[int, int]]) -> None:
        self._root, self._files, self._ranges = root, files, ranges
        self._is_pending = np.ones(len(ranges) + 1, bool)

    def finish(self, number: int) -> None:
        """Take note that range `number` is written, and free what lies before the first range that is not."""
        self._is_pending[number] = False
        if (n_done := int(self._is_pending.argmax())) > number:
            stop = self._ranges[n_done - 1][1]
            for file in self._files:
                with suppress(DamagedError):  # The same job has finished elsewhere, and removed its inputs.
                    (self._root / file.path).uncache(find_range(self._root, file, stop, stop)[1])


def write_layers(root: Location, workspace: Workspace, merges: Sequence[Merge]) -> list[SidecarRef | None]:
    """Write a layer for each merge, or give None if no record is left. The caller sets the rows of each reference."""
    names, tasks = [merge.name(workspace.epoch) for merge in merges], []
    for name, merge in zip(names, merges, strict=True):
        workspace.written.add(folder_path(name))
        for number, (low, high) in enumerate(merge.ranges):
            if inputs := [each for each in merge.inputs if each.file.first_cell < high and low < each.file.stop_cell]:
                tasks.append((root, name, number, (low, high), inputs, merge.dropped))
    files = {name: list(merge.kept) for name, merge in zip(names, merges, strict=True)}
    inputs_here = [each.file for merge in merges for each in merge.inputs if workspace.runner.shares_memory]
    spent_files = [file for file in inputs_here if root.is_local and folder_path(file.folder) in workspace.spent]
    spent = _SpentInputs(root, spent_files, [task[3] for task in tasks])
    if tasks:
        with phase("sort by list", len(tasks), "files") as advance:

            def done(number: int, _: object) -> None:
                spent.finish(number)
                advance(1)

            for file in filter(None, workspace.runner.run(_merge_range, tasks, done=done)):
                files[file.folder].append(file)
    in_order = {name: sorted(own, key=lambda file: file.first_cell) for name, own in files.items()}
    return [write_layer(root, name, in_order[name]) if in_order[name] else None for name in names]


def shuffle(root: Location, shard_files: Sequence[ListFile], runner: Runner) -> Merge:
    """Plan a new segment's layer, given the list file that each shard wrote. A single file is kept as it is."""
    if len(shard_files) == 1:
        return Merge((), (), kept=shard_files)
    inputs = [Input(file) for file in shard_files]
    return Merge(inputs, even_ranges(root, inputs, runner))
