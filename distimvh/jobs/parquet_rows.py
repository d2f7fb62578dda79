"""Copying rows out of a Parquet source as they are, with the names and types of all their columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from distimvh.index.handle import Handle
from distimvh.index.rows.fetch import fetch_items, item_schema
from distimvh.jobs.export_vectors import EligibleRange, eligible_ranges
from distimvh.jobs.map_reduce import Piece
from distimvh.locations import Location, locate
from distimvh.sources.base import Source
from distimvh.sources.format_names import PARQUET, format_of
from distimvh.storage.snapshot import Snapshot

_PART_BYTES, _BATCH_BYTES = 128 << 20, 32 << 20


@dataclass(frozen=True)
class RowGroups:
    """Consecutive row groups of one file, which hold the source's rows from `start` to `stop`."""

    file: Location
    groups: tuple[int, ...]
    start: int
    stop: int
    batch_rows: int

    def schema(self) -> pa.Schema:
        with self.file.open() as file:
            return parquet.read_schema(file)

    def tables(self) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Yield the rows a batch at a time, with their numbers in the source."""
        with self.file.open() as file:
            reader, row = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False), self.start
            for batch in reader.iter_batches(self.batch_rows, list(self.groups), use_threads=False):
                yield np.arange(row, row + len(batch)), pa.Table.from_batches([batch])
                row += len(batch)


def row_groups(source: Source) -> list[RowGroups]:
    """Cut a source into runs of row groups. There are none unless all its files are Parquet, with a vector a row."""
    found, row = [], 0
    for part in source.files():
        origin = part.origin
        if (
            not origin
            or origin.options.by_column
            or format_of(locate(origin.url), origin.options.format) not in PARQUET
        ):
            return []
        with (file := locate(origin.url)).open() as opened:
            footer = parquet.read_metadata(opened)
        if footer.num_rows != len(part):
            return []
        groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        row_bytes = max(part.row_bytes, sum(group.total_byte_size for group in groups) // len(part))
        run, start = [], row
        for number, group in enumerate(groups):
            run.append(number)
            row += group.num_rows
            if row > start and ((row - start) * row_bytes >= _PART_BYTES or number == len(groups) - 1):
                found.append(RowGroups(file, tuple(run), start, row, max(1, _BATCH_BYTES // row_bytes)))
                run, start = [], row
    return found


def copied_parts(handle: Handle, runs: list[RowGroups], where: Any) -> list[Piece]:
    """Return a piece for each run of the index's one source. Its work yields the live rows that pass `where`."""
    ranges = eligible_ranges(handle, where, [0, *(run.stop for run in runs)])
    snapshot = handle.snapshot if handle.manifest.schema else None
    return [
        Piece(partial(_copy, snapshot, *pair), pair[0].stop - pair[0].start) for pair in zip(runs, ranges, strict=True)
    ]


def _copy(snapshot: Snapshot | None, groups: RowGroups, eligible: EligibleRange) -> Iterator[pa.Table]:
    """Yield the eligible rows, with those items of `snapshot` that the file lacks, such as Hive partitions."""
    kept = eligible.rows()
    for rows, table in groups.tables():
        is_kept, names = np.isin(rows, kept), {"id", *(name.casefold() for name in table.column_names)}
        copied = table.filter(is_kept)
        if snapshot and (fields := [field for field in item_schema(snapshot) if field.name.casefold() not in names]):
            for field, column in zip(fields, fetch_items(snapshot, rows[is_kept], fields).columns, strict=True):
                copied = copied.append_column(field, column)
        yield copied
