"""A segment: shards of rows that never change. Each column is a Zarr v3 array with one chunk per shard.

Row numbers here count from the segment's first row, which only the manifest knows. So a writer that loses a race
commits the same files at later rows.
"""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import google_crc32c
import numpy as np

from distimvh.errors import DamagedError, NotFoundError
from distimvh.limits import MAX_SHARD_ROWS
from distimvh.locations import Location
from distimvh.sources.formats.zarr_arrays import array_metadata
from distimvh.storage import checked_json
from distimvh.storage.files import load_checked, read_checked, write_file

_CODE_COLUMNS = {"codes": "uint8", "fine": "uint8"}  # These have several values for a row.
COLUMNS = _CODE_COLUMNS | {"rows": "uint32", "cells": "uint16", "norms": "float32", "digests": "uint32"}
_SHARD_FILES = {*COLUMNS, "ids", "ids-sums", "items"}
_SEGMENT_FILE = re.compile(rf"id-table(-[0-9]+)?(-sums)?|({'|'.join(COLUMNS)})/zarr\.json")


@dataclass(frozen=True)
class Shard:
    """Describes `n_rows` stored rows from `start` to `stop`. If the range has gaps, a column lists the rows."""

    n_rows: int
    start: int
    stop: int
    files: dict[str, str]  # The digest of each column's chunk and each file of items, by name.


@dataclass(frozen=True)
class Layout:
    """The chunk size of a segment's columns: rows per shard, and bytes per code, per fine code and per cell."""

    shard_rows: int
    n_bytes: int
    fine_bytes: int = field(default=0, metadata={"is_optional": True})
    cell_bytes: int = field(default=2, metadata={"is_optional": True})

    def __post_init__(self) -> None:
        if self.cell_bytes not in (2, 4):
            raise ValueError("its layout is impossible")

    def dtype(self, name: str) -> np.dtype:
        """Return the type of a column's stored values."""
        types = COLUMNS | {"cells": f"u{self.cell_bytes}"}
        return np.dtype(types[name]).newbyteorder("<")

    def chunk_shape(self, name: str) -> tuple[int, ...]:
        if name not in _CODE_COLUMNS:
            return (self.shard_rows,)
        return self.shard_rows, self.n_bytes if name == "codes" else self.fine_bytes


@dataclass(frozen=True)
class Segment:
    """The content of a segment's `segment.json`."""

    layout: Layout
    shards: tuple[Shard, ...]
    files: dict[str, str]  # Relative name → digest, for files that belong to no one shard.

    def __post_init__(self) -> None:
        bounds = [row for shard in self.shards for row in (shard.start, shard.stop)]
        names = {name for shard in self.shards for name in shard.files}
        if unknown := (names - _SHARD_FILES) | {name for name in self.files if not _SEGMENT_FILE.fullmatch(name)}:
            raise checked_json.UnknownContentError(f"a column or file {min(unknown)!r}")
        if not bounds or bounds != sorted(bounds):
            raise ValueError("its shards are impossible")
        for shard in self.shards:
            counted = shard.n_rows == shard.stop - shard.start or "rows" in shard.files
            has_codes = "codes" in shard.files or "cells" in shard.files
            fits = 0 < shard.n_rows <= self.layout.shard_rows <= MAX_SHARD_ROWS
            if not (counted and has_codes and fits) or ("fine" in shard.files) != bool(self.layout.fine_bytes):
                raise ValueError("a shard is impossible")

    @property
    def n_rows(self) -> int:
        return sum(shard.n_rows for shard in self.shards)


@dataclass(frozen=True)
class Receipt:
    """The note that a shard's files are whole. It is written after those files, and lets a rerun skip the shard."""

    number: int
    shard: Shard
    checksums: tuple[str, ...] = ()  # In hexadecimal: the shard's terms of its source's checksum, then of each file's.
    drift_scores: str = field(default="", metadata={"key": "misfits"})  # Of a few rows, as float32 in base64.
    # What the kind's storage wrote for the shard outside the segment. Only that storage interprets it.
    sidecar: dict[str, Any] | None = field(default=None, metadata={"key": "by_cell"})

    @property
    def checksum_values(self) -> tuple[int, ...]:
        return tuple(int(checksum, 16) for checksum in self.checksums)


def shard_file(folder: Location, name: str, number: int) -> Location:
    """Return the location of one of a shard's files, by its `name` in `Shard.files`."""
    if name in COLUMNS:
        return folder / (f"{name}/c/{number}/0" if name in _CODE_COLUMNS else f"{name}/c/{number}")
    return folder / (f"items/{number}.parquet" if name == "items" else f"{name}/{number}")


@dataclass(frozen=True)
class StoredShard:
    """All that a task needs to read a shard."""

    folder: Location
    number: int
    layout: Layout
    record: Shard
    segment_row: int

    @property
    def start(self) -> int:
        return self.segment_row + self.record.start

    @property
    def stop(self) -> int:
        return self.segment_row + self.record.stop

    @property
    def root(self) -> Location:
        return self.folder.parent.parent

    @cached_property
    def key(self) -> tuple[str, int, int, str]:
        """The key under which this shard's codes and row numbers are cached."""
        return self.folder.url, self.number, self.start, self.record.files.get("codes") or self.record.files["cells"]

    @cached_property
    def _files(self) -> dict[str, Location]:
        return {name: shard_file(self.folder, name, self.number) for name in self.record.files}

    def file(self, name: str) -> tuple[Location, str]:
        """Return the location and the digest of one of the shard's files."""
        return self._files[name], self.record.files[name]

    def column(self, name: str) -> np.ndarray:
        """Return one of the shard's columns, checked and cached."""

        def parse(data: np.ndarray) -> np.ndarray:
            shape, dtype = self.layout.chunk_shape(name), self.layout.dtype(name)
            if len(data) != np.prod(shape) * dtype.itemsize + 4:
                raise checked_json.damaged(self._files[name], f"does not hold {shape} values")
            return data[:-4].view(dtype).reshape(shape)[: self.record.n_rows]  # The padding is not rows.

        return load_checked(*self.file(name), parse)

    def offsets(self) -> np.ndarray | None:
        """Return each position's row, counted from `start`, or None if the shard has no gaps."""
        return self.column("rows") if "rows" in self.record.files else None

    def rows(self) -> np.ndarray:
        """Return the index's number of each stored row, deleted or not."""
        offsets = self.offsets()
        return self.start + (np.arange(self.record.n_rows) if offsets is None else offsets.astype(np.int64))

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Return the position of each of `rows` in the shard, or −1. No row may lie before `start`."""
        offsets, wanted = self.offsets(), rows - self.start
        if offsets is None:
            return np.where(rows < self.stop, wanted, -1)
        found = np.minimum(offsets.searchsorted(wanted.astype(offsets.dtype)), len(offsets) - 1)
        return np.where(offsets[found] == wanted, found, -1)


def chunk_bytes(layout: Layout, name: str, values: np.ndarray) -> tuple[bytes, bytes]:
    """Return a column's chunk as Zarr stores it: the values padded to full size, and their CRC-32C."""
    values = values.astype(layout.dtype(name), copy=False)
    body = values.tobytes().ljust(layout.shard_rows * values[:1].nbytes, b"\0")
    return body, google_crc32c.value(body).to_bytes(4, "little")


def write_columns(folder: Location, layout: Layout, number: int, columns: dict[str, np.ndarray]) -> dict[str, str]:
    """Store a shard's chunk of each column, and return the digests by column."""
    return {
        name: write_file(shard_file(folder, name, number), *chunk_bytes(layout, name, values))
        for name, values in columns.items()
    }


def write_receipt(folder: Location, receipt: Receipt) -> None:
    """Record that a shard is whole. The receipt need not be durable: a shard without one is written again."""
    (folder / f"receipts/{receipt.number}.json").write(checked_json.dump(receipt), durable=False, in_batch=True)


def finished_receipt(folder: Location, number: int) -> Receipt | None:
    """Return the receipt of a shard that an earlier run finished, if its files in the segment are whole."""
    location = folder / f"receipts/{number}.json"
    try:
        receipt = checked_json.parse(Receipt, location.read(), location)
        for name, digest in receipt.shard.files.items():
            read_checked(shard_file(folder, name, number), digest)
    except (NotFoundError, DamagedError):
        return None
    return receipt if receipt.number == number else None


def write_metadata(folder: Location, layout: Layout, name: str, n_rows: int) -> str:
    """Store a column's `zarr.json`, and return its digest."""
    chunks = layout.chunk_shape(name)
    metadata = array_metadata((n_rows, *chunks[1:]), chunks, layout.dtype(name), [{"name": "crc32c"}])
    return write_file(folder / f"{name}/zarr.json", json.dumps(metadata).encode())


def finish_segment(folder: Location, layout: Layout, shards: list[Shard], files: dict[str, str]) -> str:
    """Store the columns' metadata and `segment.json`, and return the segment's digest."""
    n_rows = sum(shard.n_rows for shard in shards)
    for name in COLUMNS.keys() & shards[0].files.keys():
        files = files | {f"{name}/zarr.json": write_metadata(folder, layout, name, n_rows)}
    return write_file(folder / "segment.json", checked_json.dump(Segment(layout, tuple(shards), files)))
