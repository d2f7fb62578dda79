"""Ordering candidates by their distances in the source space."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from distimvh.cache import CACHE
from distimvh.errors import SourceChangedError
from distimvh.index.links import Link
from distimvh.kernels.hamming.topk import ROW_MASK
from distimvh.kernels.rerank import group_by_piece, measure, nearest, pad_queries
from distimvh.runners import Runner, ThreadRunner


@dataclass(frozen=True)
class Reranker:
    """The sources of all batches that have live rows, in row order."""

    links: tuple[Link, ...]
    metric: str

    @property
    def is_mapped(self) -> bool:
        return all(link.source.is_mapped for link in self.links)

    @property
    def is_stored(self) -> bool:
        """Whether workers can read the vectors for themselves."""
        return all(link.source.origin for link in self.links)

    @cached_property
    def edges(self) -> np.ndarray:
        """Every source's block boundaries, as rows of the index."""
        return np.unique(np.concatenate([link.first_row + link.source.edges() for link in self.links] or [[0, 1]]))

    def distances(self, rows: np.ndarray, queries: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """For the candidates within `edges`; NaN for the rest. Each block is read once for all queries."""
        out, padded = np.full(rows.shape, np.nan), pad_queries(queries)
        firsts = np.array([link.first_row for link in self.links])
        for piece, pairs in group_by_piece(rows, edges).items():
            start, stop = edges[piece : piece + 2].tolist()
            link = self.links[firsts.searchsorted(start, "right") - 1]
            read = partial(link.source.read_scattered, start - link.first_row, stop - link.first_row)
            block = CACHE.get((link.source.name, link.stamp, start - link.first_row), read) if link.stamp else read()
            if (bad := measure(block, start, pairs, padded, self.metric, out)) >= 0:
                raise SourceChangedError(
                    f"{link.source.name}: row {bad - link.first_row:,} has changed since it was indexed"
                )
        return out

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        distinct, inverse = np.unique(rows, return_inverse=True)
        groups = np.split(distinct, distinct.searchsorted([link.first_row for link in self.links[1:]]))
        taken = [link.source.take(group - link.first_row) for link, group in zip(self.links, groups, strict=False)]
        return np.vstack(taken)[inverse] if taken else np.empty((0, 0))

    def rerank(self, keys: np.ndarray, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        return nearest(keys, self.distances(keys & ROW_MASK, queries, self.edges), k)

    def rerank_on(self, runner: Runner, keys: np.ndarray, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The same, with the blocks shared among tasks."""
        if runner.is_remote and not self.is_stored:
            runner = ThreadRunner()
        rows, cuts = keys & ROW_MASK, np.unique(np.linspace(0, len(self.edges) - 1, runner.slots + 1).astype(int))
        edges = [self.edges[low : high + 1] for low, high in pairwise(cuts)]
        masks = [(rows >= part[0]) & (rows < part[-1]) for part in edges]
        tasks = [(self, rows[mask], mask.sum(axis=1), queries, part) for mask, part in zip(masks, edges, strict=True)]
        distances = np.empty(rows.shape)
        for mask, found in zip(masks, runner.run(measure_candidates, tasks, sticky=True), strict=True):
            distances[mask] = found
        return nearest(keys, distances, k)


def measure_candidates(
    reranker: Reranker, rows: np.ndarray, counts: np.ndarray, queries: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """The task. Only its own candidates travel: `counts[i]` of `rows` for query i."""
    used = np.arange(counts.max(initial=0)) < counts[:, None]
    padded = np.full(used.shape, -1)
    padded[used] = rows
    return reranker.distances(padded, queries, edges)[used]
