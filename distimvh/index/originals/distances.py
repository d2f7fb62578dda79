"""Exact distances between queries and stored rows, from their checked vectors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from distimvh.index.originals.vectors import StoredVectors
from distimvh.kernels.hamming.topk import ROW_MASK
from distimvh.kernels.rerank import Measurer, group_by_piece
from distimvh.locations import Location, Stat
from distimvh.runners import IN_THIS_THREAD, Runner

NO_ROW = ROW_MASK  # Pads a grid of candidates. It lies in no block, and sorts last.

# A function with the arguments and the result of `_measure_grid`.
Measure = Callable[[StoredVectors, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _measure_grid(vectors: StoredVectors, grid: np.ndarray, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the distance from query i to each candidate in `grid[i]`. `rows` lists all the candidates."""
    metric = str(vectors.kind.settings.metric)

    def measure_all() -> np.ndarray:
        out, blocks, seen = np.full(grid.shape, np.inf), vectors.blocks(rows), dict[Location, Stat]()
        measurer = Measurer(queries, metric, out)
        lone = []
        for number, pairs in group_by_piece(grid, blocks.edges).items():
            block = blocks[number]
            if block.takes_singly(pairs[:, 2]):
                lone.append(pairs)
                continue
            matrix, digests = vectors.load(block, seen)
            if (bad := measurer.measure(matrix, block.start, pairs, digests)) >= 0:
                raise block.changed(bad)
        if lone:
            pairs = np.vstack(lone)
            distinct, pairs[:, 2] = np.unique(pairs[:, 2], return_inverse=True)
            measurer.measure(vectors.fetch(distinct), 0, pairs)
        return out

    return vectors.checked(measure_all)


@dataclass(frozen=True)
class Exact:
    """Computes exact distances to stored rows on a runner, by default in the index's metric."""

    vectors: StoredVectors
    runner: Runner
    measure: Measure = _measure_grid

    @property
    def can_travel(self) -> bool:
        return self.vectors.is_stored

    def within_a_task(self) -> "Exact":
        """Return the same distances, for a task that computes them in its own thread."""
        return replace(self, runner=IN_THIS_THREAD)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Return the vectors of one or more ascending rows, read by the tasks that will measure the same blocks."""
        runner = self.vectors.runner_for(self.runner)
        shares = np.split(rows, rows.searchsorted(self._cuts(rows, runner)[1:-1]))
        return np.vstack(runner.run(_gather_share, [(self.vectors, share) for share in shares], sticky=True))

    def _cuts(self, rows: np.ndarray, runner: Runner) -> np.ndarray:
        """Cut the row numbers into even shares of whole blocks, so that a worker meets the same blocks each time."""
        edges = self.vectors.blocks(rows).edges
        even = np.linspace(0, self.vectors.snapshot.manifest.next_row, runner.slots + 1)
        return edges[np.minimum(edges.searchsorted(even), len(edges) - 1)]

    def distances(self, grid: np.ndarray, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Return the distance from query i to each candidate in `grid[i]`, and infinity for the padding `NO_ROW`.

        `rows` lists all the candidates. Tasks share the source's blocks, so each block is read once for all queries.
        """
        vectors, runner = self.vectors, self.vectors.runner_for(self.runner)
        if runner.slots == 1 and runner.shares_memory:
            return self.measure(vectors, grid, rows, queries)
        masks = [(grid >= low) & (grid < high) for low, high in pairwise(self._cuts(rows, runner).tolist())]
        tasks = [(self.measure, vectors, grid[mask], mask.sum(axis=1), queries) for mask in masks]
        distances = np.full(grid.shape, np.inf)
        for mask, measured in zip(masks, runner.run(_measure_share, tasks, sticky=True), strict=True):
            distances[mask] = measured
        return distances


def _gather_share(vectors: StoredVectors, rows: np.ndarray) -> np.ndarray:
    return vectors.gather(rows) if len(rows) else np.empty((0, vectors.kind.encoder().dim), np.float32)


def _measure_share(
    measure: Measure, vectors: StoredVectors, rows: np.ndarray, counts: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """Return the distances of one task's candidates. `rows` holds `counts[i]` of them for each query i in turn."""
    if not len(rows):
        return np.empty(0)
    used = np.arange(counts.max()) < counts[:, None]
    grid = np.full(used.shape, NO_ROW)
    grid[used] = rows
    return measure(vectors, grid, rows, queries)[used]
