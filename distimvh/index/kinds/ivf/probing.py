"""Probing the inverted lists for a batch of queries: the first few lists of each, and then those of its policy.

A query's lists depend on the query and the index's version alone, so every runner agrees.
"""

import numpy as np

from distimvh.index.kinds.ivf.collectors import Cells, Collector
from distimvh.index.kinds.ivf.policy import ProbePolicy
from distimvh.kernels.hamming.topk import NO_HIT, ROW_BITS, ROW_MASK
from distimvh.kernels.ivf.best import estimates_of
from distimvh.kernels.ivf.choose import visit_listed
from distimvh.kernels.ivf.rotate import row_lengths
from distimvh.kernels.ivf.scan import all_visits, no_visits

_RANKED_UP_TO = 4096  # A query that needs more first lists than this probes all.
_ROUGH_BELOW = 0.05


class Probes:
    """The lists that some rotated queries have probed, and each query's nearest list with its centroid's score."""

    def __init__(self, cells: Cells, queries: np.ndarray) -> None:
        self._cells, self._queries = cells, queries
        self._done = no_visits(len(queries), cells.store.n_cells)
        self.nearest_lists, self.nearest_scores = np.zeros(len(queries), np.int64), np.zeros(len(queries), np.float32)

    def nearest(self, numbers: np.ndarray, n: int) -> np.ndarray:
        """The probes of the queries `numbers` into their n nearest lists, less those made already."""
        ranking, extra = self._cells.ranking, int(self._cells.quantiser.is_product)  # The list of the longest rows.
        queries = self._queries if len(numbers) == len(self._queries) else self._queries[numbers]
        keys = ranking.best_keys(queries, min(n + extra, self._cells.n_eligible_lists))
        best = keys[:, min(extra, keys.shape[1] - 1)]
        self.nearest_lists[numbers] = np.where(best == NO_HIT, 0, best & ROW_MASK)
        self.nearest_scores[numbers] = estimates_of(best >> ROW_BITS)
        # The ranking rounds the queries, so a score that is small beside the rows' usual length of 1 is mostly error.
        if not extra and len(close := numbers[self.nearest_scores[numbers] < _ROUGH_BELOW]):
            centroids = self._cells.quantiser.centres[self.nearest_lists[close]]
            self.nearest_scores[close] = np.square(row_lengths(self._queries[close] - centroids))
        visits = np.zeros_like(self._done)
        visit_listed(keys, numbers, visits)
        return self._new(visits)

    def all(self, numbers: np.ndarray) -> np.ndarray:
        """The probes of the queries `numbers` into every list with an eligible row, less those made already."""
        is_chosen = np.zeros(len(self._queries), bool)
        is_chosen[numbers] = True
        visits, lists = all_visits(is_chosen, self._cells.store.n_cells), self._cells.exclusion.lists
        return self._new(visits if lists is None else visits * lists)

    def further(self, policy: ProbePolicy, kth: np.ndarray) -> np.ndarray:
        """The probes that the policy asks for, given each query's k-th estimate, less those made already."""
        if policy.probes_all:
            return self.all(np.arange(len(kth)))
        cells = self._cells
        radii = np.zeros(cells.store.n_cells) if cells.radii is None else cells.radii
        limits = policy.limits(kth, self.nearest_scores, radii, is_product=cells.quantiser.is_product)
        return self._new(cells.ranking.within(self._queries, limits))

    def _new(self, visits: np.ndarray) -> np.ndarray:
        visits &= ~self._done
        self._done |= visits
        return visits


def probe(collector: Collector, policy: ProbePolicy) -> Probes:
    """Fill the collector. A query doubles its first lists until it has all its hits; its first k-th estimate stays."""
    cells, probes = collector.cells, Probes(collector.cells, collector.queries)
    kth, pending, n = np.full(len(collector.queries), np.inf), np.arange(len(collector.queries)), policy.first
    while len(pending):
        if n >= cells.n_eligible_lists or n > max(policy.first, _RANKED_UP_TO):
            collector.visit(probes.nearest(pending, 1) | probes.all(pending))
            if len(pending) == len(kth):
                return probes
            break
        collector.visit(probes.nearest(pending, n))
        reach, is_full = collector.progress()
        kth = np.where(kth == np.inf, reach, kth)
        pending, n = np.flatnonzero(~is_full), 2 * n
    if not policy.is_fixed:
        collector.visit(probes.further(policy, kth))
    return probes
