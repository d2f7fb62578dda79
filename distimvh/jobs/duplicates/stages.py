"""The stages of a search for duplicates. Each stage leaves files, from which a rerun resumes."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distimvh.index.handle import Handle
from distimvh.index.kinds.pairs import PairSource
from distimvh.index.kinds.same_pairs import SamePairs
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.eligible import filtered
from distimvh.index.rows.pair_keys import KeyColumns
from distimvh.jobs.duplicates.pairs import PairFiles, find_pairs, measure_pairs, row_ranges, send_vectors
from distimvh.jobs.duplicates.rule import PairTable, RowRange, apply_rule
from distimvh.jobs.duplicates.undecided import KeptSearch
from distimvh.jobs.map_reduce import Piece, map_pieces
from distimvh.jobs.parts import read_part
from distimvh.jobs.shuffle import run_stage
from distimvh.progress import phase
from distimvh.results.folder import PartsFolder
from distimvh.storage.row_set import RowSet

_RULE_SECONDS = 3


@dataclass(frozen=True)
class Criterion:
    """What makes a row a duplicate: `max_distance` or `radius`. Only rows from number `since` on may be dropped.

    Duplicates are equal in the item columns `same`. The result shows the item `columns`.
    """

    max_distance: float | None
    radius: int | None
    where: Any
    since: int
    same: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Rule:
    """All that tasks need to write the `missing` parts. `files` is None if no part is missing."""

    folder: PartsFolder
    table: PairTable
    edges: np.ndarray
    missing: frozenset[int]
    files: PairFiles | None
    search: KeptSearch | None

    def apply_from(self, first: int, dropped_before: RowSet) -> tuple[int, RowSet]:
        """Apply the rule to ranges from number `first` on. Return how many were done, and the rows that they dropped.

        The task goes on for a few seconds, so that the dropped rows seldom travel, and a slow range ends its task.
        """
        dropped, until = RowSet(), time.monotonic() + _RULE_SECONDS
        for number in range(first, len(self.edges) - 1):
            part, (start, stop) = self.folder.part(number), self.edges[number : number + 2].tolist()
            if self.files and number in self.missing:
                rows = RowRange(start, stop, self.files.read(number), dropped_before | dropped)
                apply_rule(part, self.table, rows, self.search)
            dropped |= RowSet.of(read_part(part, ["row"])["row"].to_numpy())
            if time.monotonic() >= until:
                break
        return number + 1 - first, dropped


class DuplicateSearch:
    """Runs the stages of one search for duplicates. Without `vectors`, a search by distance gives estimates."""

    def __init__(self, handle: Handle, criterion: Criterion, vectors: StoredVectors | None) -> None:
        self._handle, self._criterion, self._vectors = handle, criterion, vectors
        self.are_estimates = criterion.radius is None and vectors is None
        self.edges = row_ranges(handle.manifest.next_row, vectors)

    def run(self, folder: PartsFolder) -> RowSet:
        """Write each missing part, and return the dropped rows."""
        snapshot, runner, n_ranges = self._handle.snapshot, self._handle.runner, len(self.edges) - 1
        missing = folder.missing(n_ranges)
        with snapshot.reading():
            runner.check_reach([folder.marker])
            sources, search = self._plan() if missing else ([], None)
            files = self._pairs(folder, sources) if missing else None
            table = PairTable(snapshot, self._criterion.columns, self.are_estimates)
            rule = _Rule(folder, table, self.edges, frozenset(missing), files, search)
            runner = self._vectors.runner_for(runner) if self._vectors else runner
            dropped, n_done = RowSet(), 0
            with phase("keep or drop", n_ranges, "parts") as advance:
                while n_done < n_ranges:  # Each range depends on the rows dropped before it.
                    piece = Piece(partial(rule.apply_from, n_done, dropped), 0)
                    ((n_more, more),) = map_pieces(self._handle, runner, [piece], advance)
                    dropped, n_done = dropped | more, n_done + n_more
                    advance(n_more)
        folder.finish()
        return dropped

    def _plan(self) -> tuple[list[PairSource], KeptSearch | None]:
        """Return the sources of pairs, and the search for rows with incomplete pairs, which a radius never needs."""
        handle, criterion, vectors = self._handle, self._criterion, self._vectors
        snapshot, kind, runner = handle.snapshot, handle.kind, handle.runner
        parts = filtered(snapshot, handle.parts, criterion.where)
        same = KeyColumns.named(snapshot, criterion.same, "same")
        if criterion.max_distance is None:
            return kind.radius_pairs(snapshot, parts, criterion.radius or 0, criterion.since, same), None
        finder = kind.near_pairs(snapshot, parts, runner, criterion.max_distance, is_confirmed=bool(vectors))
        finder = SamePairs(finder, snapshot, same) if same else finder
        groups = kind.row_groups(snapshot, parts, runner, criterion.since)
        sources: list[PairSource] = [partial(finder.of_group, group) for group in groups]
        metric, dim = str(kind.settings.metric), kind.encoder().dim
        return sources, KeptSearch(
            finder, vectors, metric, criterion.max_distance, dim, partial(same.of_rows, snapshot) if same else None
        )

    def _pairs(self, folder: PartsFolder, sources: list[PairSource]) -> PairFiles:
        """Find the pairs, and measure them if there are vectors."""
        runner, vectors, edges = self._handle.runner, self._vectors, self.edges
        numbers = range(len(edges) - 1)
        folder.make_work_private()
        finding = [Piece(partial(find_pairs, source, "other" if vectors else "row", edges)) for source in sources]
        found = run_stage(self._handle, runner, "find pairs", folder.work / "found", finding)
        if vectors is None:
            return PairFiles(found, None, len(numbers))
        runner = vectors.runner_for(runner)
        sending = [Piece(partial(send_vectors, vectors, found, number, edges)) for number in numbers]
        sent = run_stage(self._handle, runner, "read vectors", folder.work / "sent", sending)
        limit = self._criterion.max_distance or 0
        measuring = [
            Piece(partial(measure_pairs, vectors, sent.between(0, number + 1), number, limit)) for number in numbers
        ]
        measured = run_stage(self._handle, runner, "measure", folder.work / "near", measuring)
        return PairFiles(found, measured, len(numbers))
