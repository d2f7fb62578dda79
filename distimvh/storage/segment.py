"""A segment: shards of codes that never change. Each per-row array is a Zarr v3 array with one chunk per shard.

Row numbers here count from the segment's first row, which only the manifest knows, so a writer that loses a race
commits the same files further along.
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

COLUMNS = {"codes": "uint8", "rows": "uint32", "cells": "uint16", "norms": "float32", "digests": "uint32"}
_SHARD_FILES = {*COLUMNS, "ids", "ids-sums", "items"}
_SEGMENT_FILE = re.compile(rf"id-table(-[0-9]+)?(-sums)?|({'|'.join(COLUMNS)})/zarr\.json")


@dataclass(frozen=True)
class Shard:
    """Holds `n_rows` of the rows from `start` to `stop`: all of them in order, unless it has a "rows" column."""

    n_rows: int
    start: int
    stop: int
    files: dict[str, str]  # Kind → digest.


@dataclass(frozen=True)
class Layout:
    shard_rows: int
    n_bytes: int

    def chunk_shape(self, kind: str) -> tuple[int, ...]:
        return (self.shard_rows, self.n_bytes) if kind == "codes" else (self.shard_rows,)


@dataclass(frozen=True)
class Segment:
    layout: Layout
    shards: tuple[Shard, ...]
    files: dict[str, str]  # Relative name → digest, for files that belong to no one shard.

    def __post_init__(self) -> None:
        bounds = [row for shard in self.shards for row in (shard.start, shard.stop)]
        kinds = {kind for shard in self.shards for kind in shard.files}
        if unknown := (kinds - _SHARD_FILES) | {name for name in self.files if not _SEGMENT_FILE.fullmatch(name)}:
            raise checked_json.UnknownContentError(f"a column or file {min(unknown)!r}")
        if not bounds or bounds != sorted(bounds):
            raise ValueError("its shards are impossible")
        for shard in self.shards:
            counted = shard.n_rows == shard.stop - shard.start or "rows" in shard.files
            has_codes = "codes" in shard.files or "cells" in shard.files
            fits = 0 < shard.n_rows <= self.layout.shard_rows <= MAX_SHARD_ROWS
            if not (counted and has_codes and fits):
                raise ValueError("a shard is impossible")

    @property
    def n_rows(self) -> int:
        return sum(shard.n_rows for shard in self.shards)


@dataclass(frozen=True)
class Receipt:
    """Written after a shard's files, to say that they are whole."""

    number: int
    shard: Shard
    checksums: tuple[str, ...] = ()  # In hexadecimal: its shares of the content of its source, and then of each file.
    drift_scores: str = field(default="", metadata={"key": "misfits"})  # Of a few rows, as float32 in base64.
    # What the kind's storage wrote for the shard outside the segment. Only that storage interprets it.
    sidecar: dict[str, Any] | None = field(default=None, metadata={"key": "by_cell"})

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(int(checksum, 16) for checksum in self.checksums)


def shard_file(folder: Location, kind: str, number: int) -> Location:
    if kind in COLUMNS:
        return folder / (f"codes/c/{number}/0" if kind == "codes" else f"{kind}/c/{number}")
    return folder / (f"items/{number}.parquet" if kind == "items" else f"{kind}/{number}")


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
        """Names this shard's codes and row numbers in a cache."""
        return self.folder.url, self.number, self.start, self.record.files.get("codes") or self.record.files["cells"]

    @cached_property
    def _files(self) -> dict[str, Location]:
        return {kind: shard_file(self.folder, kind, self.number) for kind in self.record.files}

    def file(self, kind: str) -> tuple[Location, str]:
        return self._files[kind], self.record.files[kind]

    def column(self, kind: str) -> np.ndarray:
        def parse(data: np.ndarray) -> np.ndarray:
            shape, dtype = self.layout.chunk_shape(kind), np.dtype(COLUMNS[kind]).newbyteorder("<")
            if len(data) != np.prod(shape) * dtype.itemsize + 4:
                raise checked_json.damaged(self._files[kind], f"does not hold {shape} values")
            return data[:-4].view(dtype).reshape(shape)[: self.record.n_rows]  # The padding is not rows.

        return load_checked(*self.file(kind), parse)

    def offsets(self) -> np.ndarray | None:
        """Each position's row, counted from `start`; None where that is the position itself."""
        return self.column("rows") if "rows" in self.record.files else None

    def rows(self) -> np.ndarray:
        offsets = self.offsets()
        return self.start + (np.arange(self.record.n_rows) if offsets is None else offsets.astype(np.int64))

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Where these rows are, or −1. None of them may lie before `start`."""
        offsets, wanted = self.offsets(), rows - self.start
        if offsets is None:
            return np.where(rows < self.stop, wanted, -1)
        found = np.minimum(offsets.searchsorted(wanted.astype(offsets.dtype)), len(offsets) - 1)
        return np.where(offsets[found] == wanted, found, -1)


def chunk_bytes(layout: Layout, kind: str, values: np.ndarray) -> tuple[bytes, bytes]:
    """A chunk as Zarr stores it: padded to full size, then its CRC-32C."""
    values = values.astype(np.dtype(COLUMNS[kind]).newbyteorder("<"), copy=False)
    body = values.tobytes().ljust(layout.shard_rows * values[:1].nbytes, b"\0")
    return body, google_crc32c.value(body).to_bytes(4, "little")


def write_columns(folder: Location, layout: Layout, number: int, columns: dict[str, np.ndarray]) -> dict[str, str]:
    return {
        kind: write_file(shard_file(folder, kind, number), *chunk_bytes(layout, kind, values))
        for kind, values in columns.items()
    }


def write_receipt(folder: Location, receipt: Receipt) -> None:
    """Record that a shard is whole. The receipt need not be durable: without it the shard is written again."""
    (folder / f"receipts/{receipt.number}.json").write(checked_json.dump(receipt), durable=False, in_batch=True)


def finished_receipt(folder: Location, number: int) -> Receipt | None:
    """The receipt of a shard that an earlier run finished, if its files are still whole."""
    location = folder / f"receipts/{number}.json"
    try:
        receipt = checked_json.parse(Receipt, location.read(), location)
        for kind, digest in receipt.shard.files.items():
            read_checked(shard_file(folder, kind, number), digest)
    except (NotFoundError, DamagedError):
        return None
    return receipt if receipt.number == number else None


def write_metadata(folder: Location, layout: Layout, kind: str, n_rows: int) -> str:
    chunks = layout.chunk_shape(kind)
    metadata = array_metadata((n_rows, *chunks[1:]), chunks, np.dtype(COLUMNS[kind]), [{"name": "crc32c"}])
    return write_file(folder / f"{kind}/zarr.json", json.dumps(metadata).encode())


def finish_segment(folder: Location, layout: Layout, shards: list[Shard], files: dict[str, str]) -> str:
    """Write what describes the shards, and return the segment's digest."""
    n_rows = sum(shard.n_rows for shard in shards)
    for kind in COLUMNS.keys() & shards[0].files.keys():
        files = files | {f"{kind}/zarr.json": write_metadata(folder, layout, kind, n_rows)}
    return write_file(folder / "segment.json", checked_json.dump(Segment(layout, tuple(shards), files)))
