"""The search for duplicates in the order of a column: the rule runs on a sorted index, and its rows are mapped back."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from distimvh.index.handle import Handle
from distimvh.index.kinds.pairs import Proposals, make_pairs
from distimvh.index.originals.vectors import StoredVectors
from distimvh.jobs.duplicates.pairs import find_pairs, read_pairs, row_ranges
from distimvh.jobs.duplicates.ranked import Preference, Ranking, ranked_index
from distimvh.jobs.duplicates.rule import PairTable
from distimvh.jobs.duplicates.stages import Criterion, DuplicateSearch
from distimvh.jobs.export_vectors import eligible_ranges
from distimvh.jobs.map_reduce import Piece, write_parts
from distimvh.jobs.parts import read_part
from distimvh.jobs.shuffle import StageFiles, run_stage
from distimvh.locations import Location
from distimvh.results.folder import PartsFolder
from distimvh.storage.row_set import RowSet


class BestCopySearch:
    """Writes the same parts as `DuplicateSearch`, with the rows taken in the order of `preference`."""

    are_estimates = False

    def __init__(
        self, handle: Handle, criterion: Criterion, vectors: StoredVectors | None, preference: Preference
    ) -> None:
        self._handle, self._criterion = handle, criterion
        self._ranking = Ranking(handle.snapshot, handle.kind, vectors, preference, criterion.same, criterion.since)
        self.edges = row_ranges(handle.manifest.next_row, vectors)

    def run(self, folder: PartsFolder) -> RowSet:
        """Write each missing part, and return the dropped rows."""
        handle, numbers = self._handle, range(len(self.edges) - 1)
        if folder.missing(len(numbers)):
            with handle.snapshot.reading():
                found = self._pairs(folder.work)
            table = PairTable(handle.snapshot, self._criterion.columns, self.are_estimates)
            pieces = [
                Piece(partial(_part, table, found, n), size) for n, size in enumerate(np.diff(self.edges).tolist())
            ]
            write_parts(handle, handle.runner, folder, pieces)
        folder.finish()
        return RowSet.union(RowSet.of(read_part(folder.part(number), ["row"])["row"].to_numpy()) for number in numbers)

    def _pairs(self, work: Location) -> StageFiles:
        """Find each dropped row's kept row. The files have a slice for each range of the dropped rows."""
        handle, ranking, pieces = self._handle, self._ranking, []
        ranges = eligible_ranges(handle, self._criterion.where, self.edges.tolist())
        if built := ranked_index(handle, ranking, ranges, work):
            ranked, since = built
            criterion = replace(self._criterion, where=None, since=since, same=ranking.renamed_same, columns=())
            search = DuplicateSearch(ranked, criterion, ranked.vectors() if ranking.vectors else None)
            search.run(by_rank := PartsFolder.claim((work / "by-rank").url, {}, overwrite=False))
            sources = [partial(_renumbered, by_rank.part(number)) for number in range(len(search.edges) - 1)]
            pieces = [Piece(partial(find_pairs, source, "row", self.edges)) for source in sources]
        return run_stage(handle, handle.runner, "sort by row", work / "by-row", pieces)


def _renumbered(part: Location) -> Proposals:
    """Return the pairs in a part of the sorted index, whose ids are the rows' true numbers."""
    table = read_part(part)
    rows, kept = (table[name].cast(pa.int64()).to_numpy() for name in ("id", "kept_id"))
    return Proposals(make_pairs(rows, kept, table["distance"].to_numpy()))


def _part(table: PairTable, found: StageFiles, number: int) -> list[pa.Table]:
    pairs = read_pairs(found, number)
    return [table.of(pairs[np.argsort(pairs["row"])])]
