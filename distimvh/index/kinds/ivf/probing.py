"""Probing the inverted lists for a batch of queries: the first few lists of each, and then those of its policy.

A query's lists depend on the query and the index's version alone, so every runner agrees.
"""

import numpy as np

from distimvh.index.kinds.ivf.collectors import Collector
from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.index.kinds.ivf.policy import ProbePolicy
from distimvh.index.kinds.ivf.precision import standard_errors
from distimvh.index.rounds import Rounds
from distimvh.kernels.ivf.scan import all_probes, no_probes
from distimvh.kernels.ivf.steps import Nearest, probe_nearest

_RANKED_UP_TO = 4096  # A query that needs more first lists than this probes all.
_ROUGH_BELOW = 0.05
_NO_KTH = np.empty(0, np.float32)


class Probes:
    """The lists that some rotated queries have probed, and each query's nearest list with its centroid's score."""

    def __init__(self, ivf: InvertedFile, queries: np.ndarray) -> None:
        self._ivf, self._queries = ivf, queries
        self._done = no_probes(len(queries), ivf.store.n_lists)
        self.nearest_lists, self.nearest_scores = np.zeros(len(queries), np.int64), np.zeros(len(queries), np.float32)

    def nearest(self, numbers: np.ndarray, n: int) -> np.ndarray:
        """The probes of the queries `numbers` into their n nearest lists, less those made already."""
        ranking, extra = self._ivf.ranking, int(self._ivf.quantiser.is_product)  # The list of the longest rows.
        queries = self._queries if len(numbers) == len(self._queries) else self._queries[numbers]
        keys = ranking.best_keys(queries, min(n + extra, self._ivf.n_eligible_lists))
        probes, nearest = np.zeros(self._done.shape, np.uint64), Nearest(self.nearest_lists, self.nearest_scores)
        probe_nearest(keys, numbers, min(extra, keys.shape[1] - 1), probes, nearest)
        # The ranking rounds the queries, so a score that is small beside the rows' usual length of 1 is mostly error.
        if not extra and len(close := numbers[self.nearest_scores[numbers] < _ROUGH_BELOW]):
            exact = self._ivf.quantiser.squared_residuals(self._queries[close], self.nearest_lists[close])
            self.nearest_scores[close] = exact
        return self._new(probes)

    def all(self, numbers: np.ndarray) -> np.ndarray:
        """The probes of the queries `numbers` into every list with an eligible row, less those made already."""
        is_chosen = np.zeros(len(self._queries), bool)
        is_chosen[numbers] = True
        probes, lists = all_probes(is_chosen, self._ivf.store.n_lists), self._ivf.exclusion.lists
        return self._new(probes if lists is None else probes * lists)

    def further(self, policy: ProbePolicy, kth: np.ndarray) -> np.ndarray:
        """The probes that the policy asks for, given each query's k-th estimate, less those made already."""
        if policy.probes_all:
            return self.all(np.arange(len(kth)))
        ivf = self._ivf
        radii = np.zeros(ivf.store.n_lists) if ivf.radii is None else ivf.radii
        limits = policy.limits(kth, self.nearest_scores, radii, is_product=ivf.quantiser.is_product)
        return self._new(ivf.ranking.within(self._queries, limits))

    def errors(self, kth: np.ndarray = _NO_KTH) -> np.ndarray:
        """The standard error of each query's estimates near `kth`. Without that, about the largest it can be."""
        ivf, scores = self._ivf, self.nearest_scores
        radii = np.sqrt(scores.clip(0)) if ivf.radii is None else ivf.radii[self.nearest_lists]
        return standard_errors(ivf.quantiser, kth, scores, radii)

    def _new(self, probes: np.ndarray) -> np.ndarray:
        probes &= ~self._done
        self._done |= probes
        return probes


def probe(collector: Collector, policy: ProbePolicy, seats: int, *, is_tested: bool) -> Rounds[Probes]:
    """Fill the collector. A query doubles its first lists until it has all its hits; its first k-th estimate stays.

    If the hits are to be tested for close calls, the collector is first told how far its estimates may be off.
    """
    n_queries, probes = len(collector.queries), Probes(collector.ivf, collector.queries)
    kth, pending, n = _NO_KTH, np.arange(n_queries), policy.first
    while len(pending):
        takes_all = n >= collector.ivf.n_eligible_lists or n > max(policy.first, _RANKED_UP_TO)
        lists = probes.nearest(pending, 1) | probes.all(pending) if takes_all else probes.nearest(pending, n)
        if is_tested and n == policy.first:
            collector.allow_for(probes.errors())
        yield from collector.scan(lists, seats)
        if takes_all and len(pending) == n_queries:
            return probes
        estimates, is_full = collector.progress()
        kth = np.where(kth == np.inf, estimates, kth) if len(kth) else estimates
        pending, n = pending[:0] if takes_all else (~is_full).nonzero()[0], 2 * n
    if not policy.is_fixed:
        yield from collector.scan(probes.further(policy, kth), seats)
    return probes
