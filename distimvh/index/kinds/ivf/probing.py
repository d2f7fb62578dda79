"""Probing the inverted lists for a batch of queries: the first few lists of each, and then those of its policy.

A query's lists depend on the query and the index's version alone, so every runner agrees.
"""

from collections.abc import Iterator

import numpy as np

from distimvh.index.kinds.ivf.collectors import Collector
from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.index.kinds.ivf.policy import ProbePolicy
from distimvh.index.kinds.ivf.precision import standard_errors
from distimvh.index.kinds.ivf.probes import Probes, merged, without
from distimvh.index.rounds import Rounds
from distimvh.kernels.ivf.scan import QUERY_MASK
from distimvh.kernels.ivf.steps import is_any_below, probe_nearest

_RANKED_UP_TO = 4096  # A query that needs more first lists than this probes all.
_ROUGH_BELOW = np.float32(0.05)
_NO_KTH = np.empty(0, np.float32)


class Probing:
    """The lists that some rotated queries have probed, and each query's nearest list with its centroid's score.

    Each method leaves out the probes that an earlier call has made.
    """

    def __init__(self, ivf: InvertedFile, queries: np.ndarray) -> None:
        self._ivf, self._queries, self._done = ivf, queries, Probes()
        self.nearest_lists, self.nearest_scores = np.zeros(len(queries), np.int64), np.zeros(len(queries), np.float32)

    def nearest(self, numbers: np.ndarray, n: int) -> Probes:
        """The probes of the queries `numbers` into their n nearest lists."""
        done, pairs = self._done.pairs, self._rank(numbers, n)
        if not len(done):
            self._done = Probes(pairs)
            return self._done
        new = without(pairs, done)
        self._done = Probes(merged(done, new))
        return Probes(new)

    def all(self, numbers: np.ndarray) -> Probes:
        """The probes of the queries `numbers` into every list. No probes but the `further` ones may follow."""
        if not len(self._done.pairs):
            self._rank(numbers, 1)
        done, self._done = self._done.pairs, Probes(self._done.pairs, numbers)
        return Probes(done[np.isin(done & QUERY_MASK, numbers)], numbers)

    def further(self, policy: ProbePolicy, kth: np.ndarray) -> Iterator[Probes]:
        """The probes that the policy asks for, given each query's k-th estimate; in parts, if they are very many."""
        ivf, (done, finished) = self._ivf, self._done
        if policy.probes_all:
            yield self.all(np.setdiff1d(np.arange(len(kth)), finished))
            return
        limits = policy.limits(kth, self.nearest_scores, ivf.padded_radii, is_product=ivf.quantiser.is_product)
        if ivf.blurs is not None:
            np.maximum(limits.scores, self.nearest_scores + ivf.blurs[self.nearest_lists], out=limits.scores)
        for pairs in ivf.ranking.within(self._queries, limits):
            yield Probes(without(pairs[~np.isin(pairs & QUERY_MASK, finished)] if len(finished) else pairs, done))

    def _rank(self, numbers: np.ndarray, n: int) -> np.ndarray:
        """Note the nearest list of the queries `numbers`, and return their pairs with their n nearest."""
        ranking, extra = self._ivf.ranking, int(self._ivf.quantiser.is_product)  # The list of the longest rows.
        queries = self._queries if len(numbers) == len(self._queries) else self._queries[numbers]
        keys = ranking.best_keys(queries, min(n + extra, self._ivf.n_eligible_lists))
        pairs = pairs_of(keys, numbers, extra, self.nearest_lists, self.nearest_scores)
        # The ranking rounds the queries, so a score that is small beside the rows' usual length of 1 is mostly error.
        if not extra and is_any_below(self.nearest_scores, numbers, _ROUGH_BELOW):
            close = numbers[self.nearest_scores[numbers] < _ROUGH_BELOW]
            exact = self._ivf.quantiser.squared_residuals(self._queries[close], self.nearest_lists[close])
            self.nearest_scores[close] = exact
        return pairs

    def errors(self, kth: np.ndarray = _NO_KTH) -> np.ndarray:
        """The standard error of each query's estimates near `kth`. Without that, about the largest it can be."""
        ivf, scores = self._ivf, self.nearest_scores
        radii = np.sqrt(scores.clip(0)) if ivf.radii is None else ivf.radii.take(self.nearest_lists)
        return standard_errors(ivf.quantiser, kth, scores, radii)


def pairs_of(keys: np.ndarray, numbers: np.ndarray, column: int, lists: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The sorted pairs of query `numbers[i]` and the lists whose keys are in `keys[i]`.

    The key in `column` gives the query's entries in `lists` and `scores`.
    """
    pairs = np.empty(keys.size, np.int64)
    pairs = pairs[: probe_nearest(keys, numbers, min(column, keys.shape[1] - 1), pairs, lists, scores)]
    pairs.sort()
    return pairs


def probe(collector: Collector, policy: ProbePolicy, seats: int, *, is_tested: bool) -> Rounds[Probing]:
    """Fill the collector. A query doubles its first lists until it has all its hits; its first k-th estimate stays.

    If the hits are to be tested for close calls, a collector that has use for it is first told its estimates' errors.
    """
    n_queries, probing = len(collector.queries), Probing(collector.ivf, collector.queries)
    kth, pending, n = _NO_KTH, np.arange(n_queries), policy.first
    while len(pending):
        takes_all = n >= collector.ivf.n_eligible_lists or n > max(policy.first, _RANKED_UP_TO)
        lists = probing.all(pending) if takes_all else probing.nearest(pending, n)
        if is_tested and collector.allows_for_errors and n == policy.first:
            collector.allow_for(probing.errors())
        yield from collector.scan(lists, seats)
        if takes_all and len(pending) == n_queries:
            return probing
        estimates, is_full = collector.progress()
        kth = np.where(kth == np.inf, estimates, kth) if len(kth) else estimates
        if takes_all or np.count_nonzero(is_full) == n_queries:
            break
        pending, n = np.flatnonzero(~is_full), 2 * n
    if not policy.is_fixed:
        for lists in probing.further(policy, kth):
            yield from collector.scan(lists, seats)
    return probing
