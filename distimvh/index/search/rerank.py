"""Ordering candidates by their distances in the source space."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from distimvh.index.candidates import Candidates, Queries, offsets_of
from distimvh.index.links.vectors import StoredVectors
from distimvh.index.search.refiners import Refiner
from distimvh.kernels.hamming.topk import ROW_MASK
from distimvh.kernels.rerank import group_by_piece, measure, nearest_first, pad_queries
from distimvh.locations import Location, Stat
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
        main = self.vectors.main_source()
        return bool(main and main.source.is_mapped) and (self.vectors.is_stored or not runner.is_remote)

    def refine(self, found: Candidates, queries: Queries, runner: Runner) -> Candidates:
        if not len(found.rows):
            return replace(found, distances=np.empty(0))
        assert queries.vectors is not None
        rows = found.grid(found.rows, _NO_ROW)
        distances = self._distances(rows, found.rows, queries.vectors, runner)
        ranks = nearest_first(rows, distances, self.k)
        counts = np.minimum(found.counts, self.k)
        real = np.arange(ranks.shape[1]) < counts[:, None]
        best = found.taken((ranks + found.offsets[:-1, None])[real], offsets_of(counts))
        return Candidates(best.rows, best.scores, best.offsets, np.take_along_axis(distances, ranks, axis=1)[real])

    def measured(self, found: Candidates, queries: Queries, runner: Runner) -> Candidates:
        """The same candidates in the same order, with their distances."""
        assert queries.vectors is not None
        grid = found.grid(found.rows, _NO_ROW)
        return replace(found, distances=self._distances(grid, found.rows, queries.vectors, runner)[grid != _NO_ROW])

    def _distances(self, grid: np.ndarray, rows: np.ndarray, queries: np.ndarray, runner: Runner) -> np.ndarray:
        """Tasks share the source's blocks, so that each block is read once for all queries."""
        if runner.is_remote and not self.vectors.is_stored:
            runner = ThreadRunner()
        if runner.slots == 1 and not runner.is_remote:
            return self.measure_grid(grid, rows, queries)
        # Even shares of the row numbers, so that a worker meets the same blocks in every search.
        edges, even = (
            self.vectors.blocks(rows).edges,
            np.linspace(0, self.vectors.snapshot.manifest.next_row, runner.slots + 1),
        )
        cuts = edges[np.minimum(edges.searchsorted(even), len(edges) - 1)]
        masks = [(grid >= low) & (grid < high) for low, high in pairwise(cuts.tolist())]
        tasks = [(self, grid[mask], mask.sum(axis=1), queries) for mask in masks]
        distances = np.full(grid.shape, np.inf)
        for mask, measured in zip(masks, runner.run(measure_share, tasks, sticky=True), strict=True):
            distances[mask] = measured
        return distances

    def measure_grid(self, grid: np.ndarray, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """The distance of each candidate in a grid, and infinity for its padding. `rows` lists the candidates."""
        vectors, padded = self.vectors, pad_queries(queries)

        def measure_all() -> np.ndarray:
            out, blocks, seen = np.full(grid.shape, np.inf), vectors.blocks(rows), dict[Location, Stat]()
            for number, pairs in group_by_piece(grid, blocks.edges).items():
                block = blocks[number]
                matrix, digests = vectors.load(block, pairs[:, 2], seen)
                if (bad := measure(matrix, block.start, pairs, padded, self.metric, out, digests=digests)) >= 0:
                    raise block.changed(bad)
            return out

        return vectors.checked(measure_all)


def measure_share(reranker: Reranker, rows: np.ndarray, counts: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The distances of one task's candidates, which alone travel to it: `counts[i]` of `rows` for query i."""
    if not len(rows):
        return np.empty(0)
    used = np.arange(counts.max()) < counts[:, None]
    grid = np.full(used.shape, _NO_ROW)
    grid[used] = rows
    return reranker.measure_grid(grid, rows, queries)[used]
