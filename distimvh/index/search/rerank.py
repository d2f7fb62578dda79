"""Ordering candidates by the exact distances between their source vectors and the queries."""

from dataclasses import dataclass, replace

import numpy as np

from distimvh.index.candidates import Candidates, Queries, offsets_of
from distimvh.index.originals.distances import NO_ROW, Exact
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.search.refiners import Refiner
from distimvh.kernels.rerank import nearest_first
from distimvh.runners import Runner


@dataclass(frozen=True)
class Reranker(Refiner):
    """Measures every candidate, and keeps the best `k` by (distance, row)."""

    vectors: StoredVectors
    k: int

    @property
    def can_travel(self) -> bool:
        return self.vectors.is_stored

    def fits_in_tasks(self, runner: Runner) -> bool:
        """Refine inside the scanning tasks only if the source is mapped, since every task reads every block."""
        main = self.vectors.main_source()
        return bool(main and main.source.is_mapped) and (self.can_travel or runner.shares_memory)

    def refine(self, found: Candidates, queries: Queries, runner: Runner) -> Candidates:
        if not len(found.rows):
            return replace(found, distances=np.empty(0))
        rows = found.grid(found.rows, NO_ROW)
        distances = self.distances(rows, found.rows, queries, runner)
        ranks = nearest_first(rows, distances, self.k)
        counts = np.minimum(found.counts, self.k)
        real = np.arange(ranks.shape[1]) < counts[:, None]
        best = found.taken((ranks + found.offsets[:-1, None])[real], offsets_of(counts))
        return Candidates(best.rows, best.scores, best.offsets, np.take_along_axis(distances, ranks, axis=1)[real])

    def measured(self, found: Candidates, queries: Queries, runner: Runner) -> Candidates:
        """Return the same candidates in the same order, with their exact distances."""
        grid = found.grid(found.rows, NO_ROW)
        return replace(found, distances=self.distances(grid, found.rows, queries, runner)[grid != NO_ROW])

    def distances(self, grid: np.ndarray, rows: np.ndarray, queries: Queries, runner: Runner) -> np.ndarray:
        """Return the distance from each query to each candidate in its line of `grid`; infinity for padding.

        `rows` lists the same candidates without padding.
        """
        assert queries.vectors is not None
        return Exact(self.vectors, runner).distances(grid, rows, queries.vectors)


@dataclass(frozen=True)
class MeasuringRefiner(Refiner):
    """A refiner that has `reranker` measure the candidates, and so can run wherever `reranker` can."""

    reranker: Reranker

    @property
    def can_travel(self) -> bool:
        return self.reranker.can_travel

    def fits_in_tasks(self, runner: Runner) -> bool:
        return self.reranker.fits_in_tasks(runner)


def by_distance(found: Candidates) -> Candidates:
    """Each query's measured candidates in the order of (distance, row)."""
    assert found.distances is not None
    rows, distances = found.grid(found.rows, np.iinfo(np.int64).max), found.grid(found.distances, np.inf)
    ranks = np.lexsort((rows, distances), axis=1)
    return found.taken((ranks + found.offsets[:-1, None])[ranks < found.counts[:, None]], found.offsets)
