"""The kind of imh-cells: a code hashes a row's residual from its anchor, and a query probes the nearest cells.

The cells that a query probes follow from the whole index's counts, so every task picks the same cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from distimvh.cache import CACHE
from distimvh.encoding.probing import Prober
from distimvh.index.candidates import Candidates, Queries
from distimvh.index.kinds.base import Kind, ProbeSetting, SearchParameters
from distimvh.index.kinds.cells.blocks import CellBlock, cell_blocks
from distimvh.index.kinds.partitioned import PartitionedKind, growing_probes
from distimvh.index.kinds.searcher import TopSearcher
from distimvh.index.kinds.shard_scan import ShardTopSearcher
from distimvh.index.rounds import Rounds, share_out
from distimvh.index.rows.eligible import ShardPart
from distimvh.kernels.cells.scan import CellTopGroups, CellTopK, Rotated, Visits, residual_hamming
from distimvh.kernels.groups import Pool
from distimvh.kernels.hamming.topk import NO_HIT
from distimvh.kernels.rerank import group_by_piece
from distimvh.kernels.rows import hash_rows
from distimvh.limits import max_magnitude
from distimvh.runners import Runner
from distimvh.runners.base import Scan
from distimvh.sources.memory import ArraySource
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping

_CELLS_PER_PROBE, _MIN_PROBES = 64, 8
_PROBE_BYTES = 64


@dataclass(frozen=True)
class _CellSearcher(ShardTopSearcher):
    """Scans the probed cells of `CellBlock`s. A score is the top 26 bits of the estimated squared distance."""

    kind: Kind
    counts: np.ndarray
    probes: int

    reads_vectors = True  # A query has another code in each cell that it probes.

    @property
    def prober(self) -> Prober:
        return CACHE.get(("prober", self.kind.settings.model), lambda: Prober(self.kind.encoder()))

    def prepare(self, queries: Queries) -> Queries:
        if len(queries):
            assert queries.vectors is not None
            vectors, limit = queries.vectors, max_magnitude(self.prober.encoder.unit)
            if (bad := hash_rows(vectors, limit)[0]) >= 0:
                raise ArraySource(vectors, queries.name).bad_row(queries.first + bad, vectors[bad])
            self.kind.warn_of_queries(vectors, None)
        return queries

    def best_keys(self, queries: Queries) -> np.ndarray:
        if not self.counts.any():
            return np.full((len(queries), self.depth), NO_HIT)
        top = CellTopK(*self._probe(queries), self.depth)
        for block in self.parts:
            top.feed(block.load())
        return top.finish()

    def fill(self, pool: Pool, queries: Queries, grouping: "Grouping") -> None:
        if self.counts.any():
            top = CellTopGroups(*self._probe(queries), pool)
            for block in self.parts:
                top.feed(*block.load_with_groups(grouping))

    @property
    def query_bytes(self) -> int:
        return super().query_bytes + _PROBE_BYTES * min(self.probes, len(self.counts))

    def widened(self) -> Self | None:
        return replace(self, probes=4 * self.probes) if self.probes < np.count_nonzero(self.counts) else None

    def _probe(self, queries: Queries) -> tuple[Rotated, Visits]:
        prober, vectors = self.prober, queries.vectors
        assert vectors is not None
        return prober.rotate(vectors), prober.probe(vectors, self.counts, self.probes, self.depth)

    def hamming(self, found: Candidates, queries: Queries, runner: Runner) -> Rounds[np.ndarray | None]:
        """Compute the final hits' Hamming distances in a further round, since a scan's keys have no room for them."""
        if not len(found.rows):
            return found.scores
        hits = queries.vectors, found.grid(found.rows, -1)
        shares = enumerate(self.split(runner.n_caches))
        return np.maximum.reduce((yield [Scan(seat, _hamming_in_cells, (own, *hits)) for seat, own in shares])).ravel()


def _hamming_in_cells(searcher: _CellSearcher, vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The distance from each hit's code to its query's code in the same cell; 0 for hits in other searchers' shards."""
    shards = [part.shard for block in searcher.parts for part in block.parts]
    edges = np.array([*(shard.start for shard in shards), shards[-1].stop])
    out, rotated = np.zeros(rows.shape, np.int32), searcher.prober.rotate(vectors)
    for number, hits in group_by_piece(rows, edges).items():
        shard, (queries, ranks, found) = shards[number], hits.T
        at = shard.positions(found)
        cells, codes = shard.column("cells")[at], shard.column("codes").take(at, axis=0)
        out[queries, ranks] = residual_hamming(rotated, queries, cells, codes)
    return out


def _count_cells(blocks: Sequence[CellBlock], n_cells: int) -> np.ndarray:
    return sum((block.counts() for block in blocks), np.zeros(n_cells, np.int64))


class CellsKind(PartitionedKind):
    """An index of imh-cells. Each row has a cell, the length of its residual, and the residual's Hamming code."""

    columns = ("codes", "cells", "norms")
    ranks_by_l2 = True

    def nearest(
        self, snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner, parameters: SearchParameters
    ) -> TopSearcher:
        self._refuse_recall(parameters)
        n_cells, depth, probes = self.encoder().n_cells, parameters.depth + parameters.has_own_rows, parameters.probes
        probes = max(_MIN_PROBES, n_cells // _CELLS_PER_PROBE) if probes is None else probes
        blocks = cell_blocks(parts, n_cells)

        def count() -> np.ndarray:
            tasks = [(group, n_cells) for group in share_out(blocks, runner.slots)]
            return np.sum(runner.run(_count_cells, tasks, sticky=True), axis=0)

        if parts and parts[0].where:
            counts = count()
        else:
            live = [(part.shard.key, part.deletions) for part in parts]
            counts = CACHE.get(("counts", self.root.url, self.settings.model), count, version=live)
        return _CellSearcher(blocks, depth, self.settings.n_bytes, self, counts, probes)

    def probe_settings(self, n_rows: int) -> list[ProbeSetting]:
        return growing_probes(n_rows, self.encoder().n_cells, most_probes=362)
