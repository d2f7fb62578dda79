"""Collecting the nearest rows of an index with leading axes, through each query's shortlist."""

from collections.abc import Callable
from functools import partial

import numpy as np

from distimvh.index.kinds.ivf.collectors import Collector, RowCollector
from distimvh.index.kinds.ivf.entries import Entries, LeadingEntries, ScanRequest
from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.kernels.ivf.best import Best, make_best, offer_all
from distimvh.kernels.ivf.scan import QUERY_BITS, QUERY_MASK
from distimvh.kernels.ivf.shortlist import entries_within, offer_entries
from distimvh.kernels.jit import frozen, settled

_PRUNED_FROM, _PRUNED_FROM_EACH = 1 << 22, 400  # Entries in all, and for each query. Only crowds give so many.
_NO_ENTRIES = np.empty((0, 2), np.int64)


class ShortlistCollector(RowCollector):
    """Keeps each query's `depth` best rows of its shortlist, which is cut at its upper estimate of number `n_cut`.

    `kernels/ivf/shortlist.py` has the terms. The inherited keys are those of the upper estimates, so the bounds are
    the cuts. A row's score is its whole estimate.
    """

    allows_for_errors = False  # A shortlist has room for the codes' errors already.

    def __init__(
        self, ivf: InvertedFile, queries: np.ndarray, depth: int, rank: int, n_cut: int, margin: float
    ) -> None:
        super().__init__(ivf, queries, n_cut, n_cut)
        self._n_kept, self._rank, self._margin = depth, rank, margin
        self._entries: list[np.ndarray] = []
        self._n_new = 0
        self._ranked: Best | None = None

    def _scan_entries(self, entries: Entries, request: ScanRequest) -> None:
        assert isinstance(entries, LeadingEntries)
        for found in entries.shortlist(request, self._margin):
            self._add(found)

    def _add(self, entries: np.ndarray) -> None:
        """Hold more entries. Among very many, drop those that `depth` others beat in both estimates."""
        self._entries.append(entries)
        self._ranked, self._n_new = None, self._n_new + len(entries)
        if self._n_new > _PRUNED_FROM and self._n_new > _PRUNED_FROM_EACH * len(self.queries):
            entries = np.concatenate(self._entries)
            entries = entries[np.lexsort(entries.T[::-1])]
            self._entries, self._n_new = [entries[self._offer(make_best(len(self.queries), self._n_kept), entries)]], 0

    def _offer(self, best: Best, entries: np.ndarray) -> np.ndarray:
        settled(offer_entries)(best, entries, self.bounds, is_kept := np.empty(len(entries), bool))
        return is_kept

    def _hits(self) -> Best:
        if self._ranked is None:
            self._ranked = make_best(len(self.queries), self._n_kept, self._rank)
            for entries in self._entries:
                self._offer(self._ranked, entries)
        return self._ranked

    def found(self) -> np.ndarray:
        return self._hits().sorted_keys()

    def for_queries(self, numbers: np.ndarray) -> Callable[[], Collector]:
        settings = self._n_kept, self._rank, self.depth, self._margin
        return partial(ShortlistCollector, self.ivf, self.queries[numbers], *settings)

    def share(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys of the cuts, and the entries that are still within those. A streamed scan leaves many others."""
        within = [entries_within(entries, self.bounds) for entries in self._entries]
        return self._best.sorted_keys(), np.concatenate([_NO_ENTRIES, *within])

    def absorb(self, numbers: np.ndarray, share: tuple[np.ndarray, np.ndarray]) -> None:  # type: ignore[override]
        cuts, entries = share[0], share[1].copy()
        offer_all(self._best, numbers, frozen(cuts, np.int64))
        entries[:, 0] = numbers[entries[:, 0] >> QUERY_BITS] << QUERY_BITS | entries[:, 0] & QUERY_MASK
        self._add(entries)
