"""The table of the rows that `clean` has dropped: why each went, and for which row."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.index.handle import Handle
from distimvh.index.kinds.pairs import Proposals, make_pairs
from distimvh.jobs.duplicates.job import delete_rows
from distimvh.jobs.duplicates.pairs import find_pairs, read_pairs
from distimvh.jobs.duplicates.rule import PairTable
from distimvh.jobs.export_vectors import EligibleRange, eligible_ranges
from distimvh.jobs.map_reduce import Piece, write_parts
from distimvh.jobs.parts import read_part
from distimvh.jobs.shuffle import StageFiles, run_stage
from distimvh.locations import Location
from distimvh.ranges import in_steps
from distimvh.results.folder import PartsFolder
from distimvh.storage.row_set import RowSet

_RANGE_ROWS = 1 << 18


def _edges(handle: Handle) -> list[int]:
    return [0, *(stop for _, stop in in_steps(0, handle.manifest.next_row, _RANGE_ROWS))]


def _pairs_in(part: Location, other: str) -> Proposals:
    table = read_part(part, ["row", other, "distance"])
    return Proposals(make_pairs(*(table[name].to_numpy() for name in ("row", other, "distance"))))


def drop_rows(handle: Handle, found: PartsFolder, other: str, work: Location) -> StageFiles:
    """Delete the live rows that a finished job has `found`. Return their pairs with its column `other`, by range."""
    names, edges = sorted(found.location.children()), np.array(_edges(handle))
    sources = [partial(_pairs_in, found.location / name, other) for name in names if name.endswith(".parquet")]
    pieces = [Piece(partial(find_pairs, source, "row", edges)) for source in sources]
    files = run_stage(handle, handle.runner, "sort by row", work, pieces)
    rows = RowSet.union(RowSet.of(np.unique(read_pairs(files, number)["row"])) for number in range(len(edges) - 1))
    delete_rows(handle, rows - handle.snapshot.deleted, RowSet())
    return files


def dropped_tables(
    handle: Handle,
    columns: tuple[str, ...],
    where: Any,
    leaked: StageFiles | None,
    duplicates: StageFiles,
    work: Location,
) -> Iterator[pa.Table]:
    """Make the table's parts in tasks, in the folder `work`, and return a stream of them in row order."""
    table, edges, folder = (
        PairTable(handle.snapshot, columns),
        _edges(handle),
        PartsFolder.claim(work.url, {}, overwrite=False),
    )
    ranges = zip(eligible_ranges(handle, None, edges), eligible_ranges(handle, where, edges), strict=True)
    pieces = [Piece(partial(_part, table, leaked, duplicates, number, *each)) for number, each in enumerate(ranges)]
    write_parts(handle, handle.runner, folder, pieces, "parts")
    return (read_part(folder.part(number)) for number in range(len(pieces)))


def _part(
    table: PairTable,
    leaked: StageFiles | None,
    duplicates: StageFiles,
    number: int,
    live: EligibleRange,
    passing: EligibleRange,
) -> list[pa.Table]:
    failing = np.setdiff1d(live.rows(), passing.rows(), assume_unique=True)
    lines = [_lines(table, read_pairs(duplicates, number), "duplicate")]
    lines.append(_lines(table, make_pairs(failing, failing, np.zeros(len(failing))), "filter"))
    if leaked:
        pairs = np.sort(read_pairs(leaked, number), order=["row", "distance", "other"])
        lines.append(_lines(table, pairs[np.unique(pairs["row"], return_index=True)[1]], "against"))
    return [pa.concat_tables(lines).sort_by("row")]


def _lines(table: PairTable, pairs: np.ndarray, reason: str) -> pa.Table:
    """Return the lines of the rows that have one `reason`, with nulls in the columns that do not apply to it."""
    is_duplicate, n_rows = reason == "duplicate", len(pairs)
    lines = table.of(pairs if is_duplicate else make_pairs(pairs["row"], pairs["row"], pairs["distance"]))
    blank = [] if is_duplicate else [2, 3, *range(6, lines.num_columns, 2)]  # The kept row's columns.
    for number in [*blank, 4] if reason == "filter" else blank:
        lines = lines.set_column(number, lines.field(number), pa.nulls(n_rows, lines.field(number).type))
    names = [f"item_{name}" if name in ("reason", "against_row") else name for name in lines.column_names]
    against = pa.array(np.ascontiguousarray(pairs["other"])) if reason == "against" else pa.nulls(n_rows, pa.int64())
    return (
        lines.rename_columns(names)
        .add_column(2, "reason", pa.repeat(reason, n_rows))
        .add_column(5, "against_row", against)
    )
