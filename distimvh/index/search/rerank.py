"""Ordering candidates by their distances in the source space."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from distimvh.errors import SourceChangedError
from distimvh.index.candidates import Candidates, Queries, offsets_of
from distimvh.index.rows.vectors import StoredVectors
from distimvh.index.search.refiners import Refiner
from distimvh.kernels.hamming.topk import ROW_MASK
from distimvh.kernels.rerank import group_by_piece, measure, nearest_first, pad_queries
from distimvh.runners import Runner, ThreadRunner

_NO_ROW = ROW_MASK  # Pads a grid of candidates. It lies in no block, and sorts last.


@dataclass(frozen=True)
class Reranker(Refiner):
    """Measures every candidate, and keeps the best `k` by (distance, row)."""

    vectors: StoredVectors
    metric: str
    k: int

    def fits_in_tasks(self, runner: Runner) -> bool:
        """Every task would read every block, which is cheap only where they are mapped."""
        return self.vectors.is_mapped and (self.vectors.is_stored or not runner.is_remote)

    def refine(self, found: Candidates, queries: Queries, runner: Runner) -> Candidates:
        if not len(found.rows):
            return replace(found, distances=np.empty(0))
        assert queries.vectors is not None
        rows = found.grid(found.rows, _NO_ROW)
        distances = self._distances(rows, queries.vectors, runner)
        ranks = nearest_first(rows, distances, self.k)
        counts = np.minimum(found.counts, self.k)
        real = np.arange(ranks.shape[1]) < counts[:, None]
        best = found.taken((ranks + found.offsets[:-1, None])[real], offsets_of(counts))
        return Candidates(best.rows, best.scores, best.offsets, np.take_along_axis(distances, ranks, axis=1)[real])

    def measured(self, found: Candidates, queries: Queries, runner: Runner) -> Candidates:
        """The same candidates in the same order, with their distances."""
        assert queries.vectors is not None
        rows = found.grid(found.rows, _NO_ROW)
        return replace(found, distances=self._distances(rows, queries.vectors, runner)[rows != _NO_ROW])

    def _distances(self, rows: np.ndarray, queries: np.ndarray, runner: Runner) -> np.ndarray:
        """Tasks share the source's blocks, so that each block is read once for all queries."""
        edges = self.vectors.edges
        if runner.is_remote and not self.vectors.is_stored:
            runner = ThreadRunner()
        if runner.slots == 1 and not runner.is_remote:
            return self.measure_between(rows, queries, edges)
        cuts = np.unique(np.linspace(0, len(edges) - 1, runner.slots + 1).astype(int))
        shares = [edges[low : high + 1] for low, high in pairwise(cuts)]
        masks = [(rows >= share[0]) & (rows < share[-1]) for share in shares]
        tasks = [
            (self, rows[mask], mask.sum(axis=1), queries, share) for mask, share in zip(masks, shares, strict=True)
        ]
        distances = np.full(rows.shape, np.inf)
        for mask, measured in zip(masks, runner.run(measure_share, tasks, sticky=True), strict=True):
            distances[mask] = measured
        return distances

    def measure_between(self, rows: np.ndarray, queries: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """The distances of the candidates in the blocks that `edges` bound; infinity for the rest."""
        out, padded = np.full(rows.shape, np.inf), pad_queries(queries)
        for piece, pairs in group_by_piece(rows, edges).items():
            start, stop = edges[piece : piece + 2].tolist()
            link = self.vectors.link_of(start)
            if (bad := measure(link.block(start, stop), start, pairs, padded, self.metric, out)) >= 0:
                raise SourceChangedError(
                    f"{link.source.name}: row {bad - link.first_row:,} has changed since it was indexed"
                )
        return out


def measure_share(
    reranker: Reranker, rows: np.ndarray, counts: np.ndarray, queries: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """The distances of one task's candidates, which alone travel to it: `counts[i]` of `rows` for query i."""
    used = np.arange(counts.max(initial=0)) < counts[:, None]
    grid = np.full(used.shape, _NO_ROW)
    grid[used] = rows
    return reranker.measure_between(grid, queries, edges)[used]
