"""The files of the inverted lists, laid out so that a query reads only the lists that it probes.

A *list file* holds a range of lists: their records, each list's in row order, and then a table with the count and the
checksum of each list that is not empty. A *layer* is this kind's sidecar: list files with distinct ranges of lists,
which together hold a range of the index's rows and count them from its first. Stored keys call a list a cell.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from xxhash import xxh3_64_intdigest

from distimvh.cache import CACHE
from distimvh.digests import digest_bytes
from distimvh.errors import NotFoundError
from distimvh.locations import Location
from distimvh.storage import checked_json
from distimvh.storage.files import load_checked, mismatch, missing, write_file
from distimvh.storage.manifest import KIND_FOLDER, SidecarRef, check_name

_READ_BYTES = 16 << 20  # Neighbouring lists are read together, up to about this much.


def _entry_type(stop_cell: int) -> np.dtype:
    """Return the type of a table's entry, in a file whose lists end at `stop_cell`."""
    return np.dtype([("cell", "<u2" if stop_cell <= 1 << 16 else "<u4"), ("count", "<u4"), ("checksum", "<u8")])


def folder_path(name: str) -> str:
    return f"{KIND_FOLDER}/{name}"


@dataclass(frozen=True)
class ListFile:
    """The description of a stored file with the lists from `first_cell` to `stop_cell`."""

    folder: str
    number: int
    digest: str
    n_rows: int
    record_bytes: int
    first_cell: int
    stop_cell: int
    table_digest: str
    n_entries: int

    def __post_init__(self) -> None:
        check_name(self.folder)

    @property
    def path(self) -> str:
        return f"{folder_path(self.folder)}/{self.number}"

    @property
    def nbytes(self) -> int:
        return self.n_rows * self.record_bytes


@dataclass(frozen=True)
class _Layer:
    files: tuple[ListFile, ...]


def file_content(lists: np.ndarray, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the body and the table of a list file, given records in row order and the list of each."""
    counts = np.bincount(lists)
    table = np.empty(np.count_nonzero(counts), _entry_type(len(counts)))
    if (lists[1:] < lists[:-1]).any():
        records = records.take(np.argsort(lists.astype(table["cell"].dtype), kind="stable"), axis=0)
    table["cell"], table["count"] = np.flatnonzero(counts), counts[counts > 0]
    table["checksum"] = _checksums(records, table["count"].tolist())
    return records.reshape(-1), table.view(np.uint8)


def _checksums(records: np.ndarray, counts: list[int]) -> list[int]:
    """Return the checksum of each list, given the lists' records in order and how many each list has."""
    return [xxh3_64_intdigest(records[start:stop].data) for start, stop in pairwise(accumulate(counts, initial=0))]


def write_list_file(root: Location, folder: str, number: int, lists: np.ndarray, records: np.ndarray) -> ListFile:
    """Store one or more records, given in row order, sorted by their `lists`."""
    body, table = file_content(lists, records)
    digest = write_file(root / f"{folder_path(folder)}/{number}", body, table)
    (n_rows, record_bytes), bounds = records.shape, (int(lists.min()), int(lists.max()) + 1)
    n_entries = len(table) // _entry_type(bounds[1]).itemsize
    return ListFile(folder, number, digest, n_rows, record_bytes, *bounds, digest_bytes(table), n_entries)


def _read(location: Location, start: int, stop: int) -> np.ndarray:
    try:
        data = np.frombuffer(location.read(start, stop), np.uint8)
    except NotFoundError:
        raise missing(location) from None
    if len(data) != stop - start:
        raise mismatch(location)
    return data


def read_table(root: Location, file: ListFile) -> np.ndarray:
    """Read a list file's checked table: the number (`cell`), `count` and `checksum` of each list with records."""
    entry = _entry_type(file.stop_cell)
    data = _read(root / file.path, file.nbytes, file.nbytes + file.n_entries * entry.itemsize)
    if digest_bytes(data) != file.table_digest:
        raise mismatch(root / file.path)
    return data.view(entry)


def load_table(root: Location, file: ListFile) -> np.ndarray:
    return CACHE.get(("list table", file.table_digest), lambda: read_table(root, file))


def read_lists(root: Location, file: ListFile, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the table entries and the checked records of the lists in the mask `wanted`, neighbours together."""
    table, location = load_table(root, file), root / file.path
    entries = np.flatnonzero(wanted[table["cell"]])
    offsets = np.r_[0, np.cumsum(table["count"], dtype=np.int64)] * file.record_bytes
    is_apart = (np.diff(entries) > 1) | (np.diff(offsets[entries] // _READ_BYTES) > 0)
    if len(entries):
        for low, high in zip(entries[np.append(True, is_apart)], entries[np.append(is_apart, True)] + 1, strict=True):
            yield table[low:high], read_entries(location, file, table[low:high], int(offsets[low]))


def find_range(root: Location, file: ListFile, start: int, stop: int) -> tuple[np.ndarray, int]:
    """Return the table entries of the lists from `start` to `stop`, and the byte at which their records begin."""
    table = load_table(root, file)
    low, high = bisect_left(table["cell"], start), bisect_left(table["cell"], stop)
    return table[low:high], int(table["count"][:low].sum()) * file.record_bytes


def read_entries(location: Location, file: ListFile, entries: np.ndarray, offset: int) -> np.ndarray:
    """Read and check the records of consecutive entries of a table, which begin at byte `offset`."""
    counts = entries["count"].tolist()
    records = _read(location, offset, offset + sum(counts) * file.record_bytes).reshape(-1, file.record_bytes)
    if _checksums(records, counts) != entries["checksum"].tolist():
        raise mismatch(location)
    return records


def load_lists(root: Location, file: ListFile, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the same as `read_lists`, but all at once, and through the process's cache of each list's stored bytes."""
    table = load_table(root, file)
    table = table[wanted[table["cell"]]]
    found = {number: CACHE.find(("list", file.digest, number)) for number in table["cell"].tolist()}
    if absent := [number for number, records in found.items() if records is None]:
        is_absent = np.zeros_like(wanted)
        is_absent[absent] = True
        for entries, records in read_lists(root, file, is_absent):
            spans = pairwise(accumulate(entries["count"].tolist(), initial=0))
            for number, (start, stop) in zip(entries["cell"].tolist(), spans, strict=True):
                found[number] = CACHE.get(("list", file.digest, number), records[start:stop].copy, may_be_mapped=False)
    if found:
        yield table, np.concatenate(list(found.values()))


def layer_path(name: str) -> str:
    """Return the path of the file that describes a layer's list files."""
    return f"{folder_path(name)}/layer.json"


def write_layer(root: Location, name: str, files: list[ListFile]) -> SidecarRef:
    """Store the description of a layer's files. The caller sets the rows of the returned reference."""
    digest = write_file(root / layer_path(name), checked_json.dump(_Layer(tuple(files))))
    return SidecarRef(name, digest, 0, 0, sum(file.n_rows for file in files))


def read_layer(root: Location, ref: SidecarRef) -> tuple[ListFile, ...]:
    location = root / layer_path(ref.name)
    return load_checked(location, ref.digest, lambda data: checked_json.parse(_Layer, data.tobytes(), location)).files
