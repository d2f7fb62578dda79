"""Measuring the recall curve, with a thousand of the index's own rows as queries, each left out of its own hits.

A scan of every cell gives each query its candidates, and the source their true order. Each candidate's need then tells
under which rules it would be found, with no further search.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from distimvh.errors import SourceChangedError
from distimvh.index.rows.columns import by_shard, fetch_column
from distimvh.index.spaces.nearest.collectors import Cells, RowCollector
from distimvh.index.spaces.nearest.curve import DEPTHS, FIRST_CELLS, KS, N_ALPHAS, Curve, load_curve
from distimvh.index.spaces.nearest.records import decoded_rows
from distimvh.index.spaces.nearest.rule import EVERY_CELL, needs, walk
from distimvh.index.spaces.nearest.sampling import query_rows
from distimvh.kernels.hamming.topk import ROW_BITS, ROW_MASK
from distimvh.kernels.nearest.best import estimates_of
from distimvh.kernels.nearest.choose import visit_listed
from distimvh.kernels.nearest.recall import count_found
from distimvh.kernels.nearest.scan import no_visits
from distimvh.kernels.rerank import Measurer
from distimvh.runners import Runner, ThreadRunner

FEWEST_ROWS = 500  # A smaller index has no curve, and a query visits all of it.
# From so many bits per value, estimates are near enough that few further candidates hold all true neighbours.
_FINE_BITS = 6
_CANDIDATES, _COARSE_CANDIDATES = 128, 400


class ExactDistances(Protocol):
    def take(self, rows: np.ndarray) -> np.ndarray: ...

    def distances(self, grid: np.ndarray, rows: np.ndarray, queries: np.ndarray) -> np.ndarray: ...


class _Exam:
    """The queries and their candidates, in the order of their estimates."""

    def __init__(self, cells: Cells, runner: Runner, cluster: Runner | None, exact: ExactDistances | None) -> None:
        self.cells, self.runner, self.cluster, self.quantiser = cells, runner, cluster, cells.quantiser
        self.snapshot = cells.exclusion.snapshot
        is_fine = self.quantiser.n_bits >= _FINE_BITS * self.quantiser.dim
        self.own = query_rows(self.snapshot, lambda rows: self._by_shard(fetch_column, rows, "digests"))
        # Fine codes give the rows closely enough, which spares a pass over the source.
        vectors = exact.take(self.own) if exact and not is_fine else self._by_shard(decoded_rows, self.own)
        self.queries = self.quantiser.rotate_queries(vectors)[1]
        n_candidates = _CANDIDATES if is_fine else _COARSE_CANDIDATES
        keys = self._without_own(self._scan_all(n_candidates + 1))
        self.rows, self.fars = keys & ROW_MASK, _fars(keys)
        self.true_ranks = np.tile(np.arange(n_candidates), (len(self.own), 1))
        if exact:
            order = np.lexsort((self.rows, exact.distances(self.rows, self.rows.ravel(), vectors)), axis=1)
            self.true_ranks = np.argsort(order, axis=1)
        self.their_cells = self._by_shard(fetch_column, self.rows.ravel(), "cells").reshape(self.rows.shape)

    def _by_shard(self, fetch: Callable[..., np.ndarray], rows: np.ndarray, *arguments: object) -> np.ndarray:
        """`fetch` in a task for each shard, so that the driver reads none."""
        groups = [where for _, where in by_shard(self.snapshot, rows)]
        found = np.concatenate(self.runner.run(fetch, [(self.snapshot, rows[where], *arguments) for where in groups]))
        return found[np.argsort(np.concatenate(groups))]

    def _scan_all(self, depth: int) -> np.ndarray:
        def scan(queries: np.ndarray) -> np.ndarray:
            collector = RowCollector(self.cells, queries, self.cluster, depth, depth)
            walk(collector, EVERY_CELL)
            return collector.found()

        threads = ThreadRunner(1) if self.runner.is_remote else self.runner
        return np.vstack(threads.run(scan, [(some,) for some in np.array_split(self.queries, min(threads.slots, 8))]))

    def _without_own(self, keys: np.ndarray) -> np.ndarray:
        order = np.argsort(keys & ROW_MASK == self.own[:, None], axis=1, kind="stable")
        return np.take_along_axis(keys, order[:, :-1], axis=1)

    def all_needs(self) -> np.ndarray:
        """[first cells, k, query, candidate]. A candidate in one of the first cells needs −∞."""
        quantiser, n_queries = self.quantiser, len(self.queries)
        scores = self._anchor_scores()
        result = np.full((len(FIRST_CELLS), len(KS), *self.rows.shape), np.nan, np.float32)
        collector = RowCollector(self.cells, self.queries, self.cluster, KS[-1] + 1, 1)
        seen, n_cells = no_visits(n_queries, quantiser.n_cells), 1
        while np.isnan(result[:, :, :, 0]).any():
            keys = quantiser.ranking.best_keys(self.queries, min(n_cells + quantiser.is_product, quantiser.n_cells))
            visits = np.zeros_like(seen)
            visit_listed(keys, np.arange(n_queries), visits)
            collector.visit(visits & ~seen)
            seen, estimates = visits, estimates_of(self._without_own(collector.found()) >> ROW_BITS)
            numbers = np.arange(n_queries, dtype=np.uint64)[:, None]
            is_first = (seen[numbers >> 6, self.their_cells] >> (numbers & 63) & 1).astype(bool)
            for column, k in enumerate(KS):
                reach, nearest = estimates[:, k - 1], estimates_of(keys[:, 0] >> ROW_BITS)
                need = np.where(is_first, -np.inf, needs(quantiser, self.their_cells, scores, nearest, reach))
                for row in np.flatnonzero(np.array(FIRST_CELLS) <= n_cells):
                    settled = np.isnan(result[row, column, :, 0]) & (reach < np.inf)
                    result[row, column, settled] = need[settled].clip(-np.inf, 1e30)
            n_cells *= 2
        return result

    def _anchor_scores(self) -> np.ndarray:
        """Of each candidate's anchor, as `ranking` gives them but for its rounding."""
        quantiser, scores = self.quantiser, np.empty(self.rows.shape)
        pairs = np.column_stack([*np.indices(self.rows.shape).reshape(2, -1), self.their_cells.ravel()])
        Measurer(self.queries, "ip" if quantiser.is_product else "l2", scores).measure(quantiser.centres, 0, pairs)
        return scores - quantiser.bonuses[self.their_cells] if quantiser.is_product else np.square(scores)


def _fars(keys: np.ndarray) -> np.ndarray:
    """For each k, as far beyond the 98th percentile of the k-th estimates as that is beyond their median."""
    usual, rare = np.quantile(estimates_of(keys[:, np.array(KS) - 1] >> ROW_BITS), [0.5, 0.98], axis=0, method="lower")
    return rare + (rare - usual)


def _alphas(all_needs: np.ndarray, true_ranks: np.ndarray) -> np.ndarray:
    """Quantiles of the true neighbours' needs, ever closer together towards the largest."""
    some = np.concatenate([all_needs[row, column][true_ranks < KS[column]] for row in (0, -1) for column in (0, 3, 4)])
    some = np.sort(np.r_[some[np.isfinite(some) & (some < 1e29)], 0])
    beyond = np.cumprod(np.full(N_ALPHAS - 2, 0.85)) / 0.85
    return np.r_[-np.inf, some[((1 - beyond) * (len(some) - 1)).round().astype(int)], np.inf]


def measure_curve(cells: Cells, runner: Runner, cluster: Runner | None, exact: Callable[[], ExactDistances]) -> Curve:
    """Without the source, the estimates stand for the truth, and the codes are taken to lose what they did before."""
    loss = np.ones((len(KS), len(DEPTHS)))
    try:
        exam = _Exam(cells, runner, cluster, exact())
    except SourceChangedError:
        exam = _Exam(cells, runner, cluster, None)
        if earlier := load_curve(cells.exclusion.snapshot):
            loss = earlier.recalls[-1, :, :, -1]
    all_needs = exam.all_needs()
    alphas = _alphas(all_needs, exam.true_ranks)
    recalls = np.empty((len(FIRST_CELLS), len(KS), len(DEPTHS), N_ALPHAS))
    for row, column in np.ndindex(recalls.shape[:2]):
        found = count_found(all_needs[row, column], exam.true_ranks, alphas, KS[column], np.array(DEPTHS))
        recalls[row, column] = found / (len(exam.own) * KS[column]) * loss[column, :, None]
    return Curve(alphas, exam.fars, recalls)
