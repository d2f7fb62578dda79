"""Records stored by cell, so that a query reads only its cells.

A cell file is the records of a range of cells, each cell's in row order, and then a table with the count and the
checksum of each cell that has any. A record begins with its row's number in six bytes. A layer is cell files with
distinct ranges, which hold a range of the index's rows and count them from its first.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest

from distimvh.cache import CACHE
from distimvh.digests import digest_bytes
from distimvh.errors import NotFoundError
from distimvh.locations import Location
from distimvh.storage import checked_json
from distimvh.storage.files import load_checked, mismatch, missing, write_file
from distimvh.storage.manifest import LayerRef, check_name

_ENTRY = np.dtype([("cell", "<u2"), ("count", "<u4"), ("checksum", "<u8")])
_ROW_BYTES = 6
_READ_BYTES = 16 << 20  # Neighbouring cells are read together, up to about this much.


@dataclass(frozen=True)
class CellFile:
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
        return f"cells/{self.folder}/{self.number}"

    @property
    def nbytes(self) -> int:
        return self.n_rows * self.record_bytes


@dataclass(frozen=True)
class _Layer:
    files: tuple[CellFile, ...]


def row_numbers(records: np.ndarray) -> np.ndarray:
    return records[:, :8].view("<i8")[:, 0] & (1 << 8 * _ROW_BYTES) - 1


def set_row_numbers(records: np.ndarray, rows: np.ndarray) -> None:
    records[:, :4].view("<u4")[:, 0], records[:, 4:_ROW_BYTES].view("<u2")[:, 0] = rows & 0xFFFFFFFF, rows >> 32


def file_content(cells: np.ndarray, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two halves of a cell file, from records in row order and their cells."""
    records = records.take(np.argsort(cells.astype(np.uint16), kind="stable"), axis=0)
    counts = np.bincount(cells)
    table = np.empty(np.count_nonzero(counts), _ENTRY)
    table["cell"], table["count"] = np.flatnonzero(counts), counts[counts > 0]
    table["checksum"] = _checksums(records, table["count"])
    return records.reshape(-1), table.view(np.uint8)


def _checksums(records: np.ndarray, counts: np.ndarray) -> np.ndarray:
    data, ends = records.reshape(-1).data, (np.cumsum(counts, dtype=np.int64) * records.shape[1]).tolist()
    return np.array([xxh3_64_intdigest(data[start:stop]) for start, stop in zip([0, *ends], ends, strict=False)], "<u8")


def write_cell_file(root: Location, folder: str, number: int, cells: np.ndarray, records: np.ndarray) -> CellFile:
    """Store one or more records, which are in row order, by their cells."""
    body, table = file_content(cells, records)
    digest = write_file(root / f"cells/{folder}/{number}", body, table)
    (n_rows, record_bytes), bounds = records.shape, (int(cells.min()), int(cells.max()) + 1)
    return CellFile(
        folder, number, digest, n_rows, record_bytes, *bounds, digest_bytes(table), len(table) // _ENTRY.itemsize
    )


def _read(location: Location, start: int, stop: int) -> np.ndarray:
    try:
        data = np.frombuffer(location.read(start, stop), np.uint8)
    except NotFoundError:
        raise missing(location) from None
    if len(data) != stop - start:
        raise mismatch(location)
    return data


def read_table(root: Location, file: CellFile) -> np.ndarray:
    """A cell file's table, checked: the `cell`, `count` and `checksum` of each cell that has records."""
    data = _read(root / file.path, file.nbytes, file.nbytes + file.n_entries * _ENTRY.itemsize)
    if digest_bytes(data) != file.table_digest:
        raise mismatch(root / file.path)
    return data.view(_ENTRY)


def load_table(root: Location, file: CellFile) -> np.ndarray:
    return CACHE.get(("cell table", file.table_digest), lambda: read_table(root, file))


def read_cells(root: Location, file: CellFile, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The cells in the mask `wanted`, a run of neighbours at a time: their entries of the table, and their records."""
    table, location = load_table(root, file), root / file.path
    entries = np.flatnonzero(wanted[table["cell"]])
    offsets = np.r_[0, np.cumsum(table["count"], dtype=np.int64)] * file.record_bytes
    is_apart = (np.diff(entries) > 1) | (np.diff(offsets[entries] // _READ_BYTES) > 0)
    for run in np.split(entries, np.flatnonzero(is_apart) + 1) if len(entries) else ():
        records = _read(location, int(offsets[run[0]]), int(offsets[run[-1] + 1])).reshape(-1, file.record_bytes)
        if not np.array_equal(_checksums(records, table["count"][run]), table["checksum"][run]):
            raise mismatch(location)
        yield table[run], records


def layer_file(root: Location, ref: LayerRef) -> Location:
    return root / f"cells/{ref.name}/layer.json"


def write_layer(root: Location, name: str, files: list[CellFile]) -> LayerRef:
    """Store the list of a layer's files. The reference is not yet placed among the index's rows."""
    digest = write_file(root / f"cells/{name}/layer.json", checked_json.dump(_Layer(tuple(files))))
    return LayerRef(name, digest, 0, 0, sum(file.n_rows for file in files))


def read_layer(root: Location, ref: LayerRef) -> tuple[CellFile, ...]:
    location = layer_file(root, ref)
    return load_checked(location, ref.digest, lambda data: checked_json.parse(_Layer, data.tobytes(), location)).files
