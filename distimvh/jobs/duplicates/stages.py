"""The stages of a search for duplicates. Each stage leaves files, from which a rerun resumes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from distimvh.index.handle import Handle
from distimvh.index.kinds.pairs import PairSource
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.eligible import filtered
from distimvh.jobs.duplicates.pairs import RangeFiles, find_pairs, measure_pairs, row_ranges, send_vectors
from distimvh.jobs.duplicates.rule import RowRange, apply_rule
from distimvh.jobs.duplicates.undecided import KeptSearch
from distimvh.jobs.map_reduce import Piece, map_pieces
from distimvh.jobs.shuffle import run_stage
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.results.folder import PartsFolder
from distimvh.storage.row_set import RowSet


@dataclass(frozen=True)
class Criterion:
    """What makes a row a duplicate: `max_distance` or `radius`. Only rows from number `since` on may be dropped."""

    max_distance: float | None
    radius: int | None
    where: Any
    since: int


class DuplicateSearch:
    """Runs the stages of one search for duplicates. Without `vectors`, a search by distance gives estimates."""

    def __init__(self, handle: Handle, criterion: Criterion, vectors: StoredVectors | None) -> None:
        self._handle, self._criterion, self._vectors = handle, criterion, vectors
        self.are_estimates = criterion.radius is None and vectors is None
        self.edges = row_ranges(handle.manifest.next_row, vectors)

    def run(self, folder: PartsFolder) -> Iterator[pa.Table]:
        """Write each missing part. Yield the columns row and kept_row of every part, in order."""
        snapshot, runner, ranges = self._handle.snapshot, self._handle.runner, list(pairwise(self.edges.tolist()))
        missing, dropped = folder.missing(len(ranges)), RowSet()
        with snapshot.reading():
            sources, search = self._plan() if missing else ([], None)
            files = self._pairs(folder, sources) if missing else []
            runner = self._vectors.runner_for(runner) if self._vectors else runner
            with phase("keep or drop", len(ranges), "parts") as advance:
                for number, span in enumerate(ranges):  # Each range depends on the rows dropped before it.
                    if number in missing:
                        rows = RowRange(*span, files[number], dropped)
                        work = partial(apply_rule, folder.part(number), snapshot, rows, search, self.are_estimates)
                        map_pieces(self._handle, runner, [Piece(work, 0)], advance)
                    table = read_part(folder.part(number), ["row", "kept_row"])
                    dropped |= RowSet.of(table["row"].to_numpy())
                    advance(1)
                    yield table
        folder.finish()

    def _plan(self) -> tuple[list[PairSource], KeptSearch | None]:
        """Return the sources of pairs, and the search for rows with incomplete pairs, which a radius never needs."""
        handle, criterion, vectors = self._handle, self._criterion, self._vectors
        snapshot, kind, runner = handle.snapshot, handle.kind, handle.runner
        parts = filtered(snapshot, handle.parts, criterion.where)
        if criterion.max_distance is None:
            return kind.radius_pairs(snapshot, parts, criterion.radius or 0, criterion.since), None
        finder = kind.near_pairs(snapshot, parts, runner, criterion.max_distance, is_confirmed=bool(vectors))
        sources = finder.by_group(kind.row_groups(snapshot, parts, runner, criterion.since), criterion.since)
        metric, dim = str(kind.settings.metric), kind.encoder().dim
        return sources, KeptSearch(finder, vectors, metric, criterion.max_distance, dim)

    def _pairs(self, folder: PartsFolder, sources: list[PairSource]) -> list[RangeFiles]:
        """Find the pairs, and measure them if there are vectors. Returns the files of each range."""
        runner, vectors, edges = self._handle.runner, self._vectors, self.edges
        numbers = range(len(edges) - 1)
        folder.make_work_private()
        runner.check_reach([folder.marker])
        finding = [Piece(partial(find_pairs, source, "other" if vectors else "row", edges)) for source in sources]
        found = run_stage(self._handle, runner, "find pairs", folder.work / "found", finding)
        if vectors is None:
            return [RangeFiles(found, None, number, len(numbers)) for number in numbers]
        runner = vectors.runner_for(runner)
        sending = [Piece(partial(send_vectors, vectors, found, number, edges)) for number in numbers]
        sent = run_stage(self._handle, runner, "read vectors", folder.work / "sent", sending)
        limit = self._criterion.max_distance or 0
        measuring = [Piece(partial(measure_pairs, vectors, sent[: number + 1], number, limit)) for number in numbers]
        measured = run_stage(self._handle, runner, "measure", folder.work / "near", measuring)
        return [RangeFiles(found, measured[number], number, len(numbers)) for number in numbers]


def read_part(file: Location, columns: list[str] | None = None) -> pa.Table:
    return parquet.ParquetFile(pa.BufferReader(file.read())).read(columns, use_threads=False)
