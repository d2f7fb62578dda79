"""What a batch of queries has found so far in the lists that it has probed: its best rows, or its best groups."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.index.candidates import Candidates, offsets_of
from distimvh.index.kinds.ivf.entries import Entries, ScanRequest
from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.index.kinds.ivf.lists import ListCache
from distimvh.index.kinds.ivf.precision import RIVALS
from distimvh.index.kinds.ivf.probes import Probes, counts_by_list
from distimvh.index.rounds import Rounds
from distimvh.kernels.groups import Quota, add_hits, cuts_of, make_pool, sorted_hits
from distimvh.kernels.hamming.topk import NO_HIT, ROW_BITS
from distimvh.kernels.ivf.best import UNBOUNDED, Best, BestGroups, Tally, estimates_of, make_best, offer_all
from distimvh.kernels.ivf.products import PANEL
from distimvh.kernels.ivf.steps import drop_beyond_margins, fill_progress
from distimvh.kernels.jit import frozen
from distimvh.runners.base import Scan

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping

_GATHER_BELOW = 0.3  # Under this share of eligible rows, copying them out beats scanning past the others,
_GATHER_FROM_PROBES = 6  # if a list has this many queries.
_CROWDED_FROM = 4  # Times the mean size of a list. A longer one may be mostly copies of a row,
_THINNED_FROM_PROBES = 32  # which are worth leaving out for so many queries.


class Collector(ABC):
    """Gathers the hits of some rotated queries."""

    depth = PANEL  # How many hits fill a query's bound. A fixed bound needs none, and any large number will do.
    allows_for_errors = False  # Whether `allow_for` does anything.

    def __init__(self, ivf: InvertedFile, queries: np.ndarray) -> None:
        self.ivf, self.quantiser, self.queries = ivf, ivf.quantiser, frozen(queries, np.float32)

    def allow_for(self, errors: np.ndarray) -> None:  # noqa: B027
        """Take note of the standard error of each query's estimates, before any scan."""

    def scan(self, probes: Probes, seats: int) -> Rounds[None]:
        """Scan these probes in one round. A query goes only to the seats that own its lists, and to no list twice."""
        if not seats:
            return self.scan_here(probes, 0, self.ivf.store.n_lists)
        scans, asked = [], []
        for seat, lists in enumerate(self.ivf.store.split(0, self.ivf.store.n_lists, seats)):
            numbers, own = probes.between(*lists).renumbered()
            if len(numbers):
                scans.append(Scan(seat, _scan_share, (self.for_queries(numbers), self.bounds[numbers], own, *lists)))
                asked.append(numbers)
        for numbers, found in zip(asked, (yield scans), strict=True):
            self.absorb(numbers, found)
        return None

    def scan_here(self, probes: Probes, start: int, stop: int) -> None:
        """Scan in this process, which owns and caches the lists from `start` to `stop`."""
        ivf, excluded = self.ivf, self.ivf.exclusion.bitmap()
        for pairs in probes.spelled_out(start, stop, ivf.exclusion.lists):
            for cache, own in ivf.store.probed_caches(self.quantiser, frozen(pairs, np.int64), start, stop):
                self.scan_cache(cache, ScanRequest(self.queries, own, excluded, None, self.depth))

    @property
    @abstractmethod
    def bounds(self) -> np.ndarray:
        """For each query, an estimate that no better hit can pass."""

    @abstractmethod
    def scan_cache(self, cache: ListCache, request: ScanRequest) -> None:
        """Scan the lists of a cache that the request probes, which are loaded. The request lacks only its state."""

    @abstractmethod
    def progress(self) -> tuple[np.ndarray, np.ndarray]:
        """Each query's k-th estimate, which is infinite while it lacks k hits; and whether it has all that it keeps."""

    @abstractmethod
    def for_queries(self, numbers: np.ndarray) -> Callable[[], "Collector"]:
        """Return a function by which a task makes an empty collector like this for the queries `numbers`."""

    @abstractmethod
    def found(self) -> Any:
        """The hits so far."""

    def share(self) -> Any:
        """What a task's collector sends back."""
        return self.found()

    @abstractmethod
    def absorb(self, numbers: np.ndarray, found: Any) -> None:
        """Merge in the `share` of the collector for the queries `numbers`."""


def _scan_share(make: Callable[[], Collector], bounds: np.ndarray, probes: Probes, start: int, stop: int) -> Any:
    """One seat's scan of its range of lists."""
    collector = make()
    collector.bounds[:] = bounds
    collector.scan_here(probes, start, stop)
    return collector.share()


class RowCollector(Collector):
    """Keeps each query's `depth` best rows as keys. Row number `rank` gives the k-th estimate."""

    allows_for_errors = True

    def __init__(
        self, ivf: InvertedFile, queries: np.ndarray, depth: int, rank: int, margins: np.ndarray | None = None
    ) -> None:
        super().__init__(ivf, queries)
        self._best, self.depth = make_best(len(queries), depth, rank), depth
        self._n_kept = depth
        if margins is not None:
            self._best, self.depth = self._best._replace(margins=margins), rank

    def allow_for(self, errors: np.ndarray) -> None:
        """From now on, keep hits beyond the k-th only if they may be its rivals."""
        k, keys, bounds, rank, _ = self._best
        self._best, self.depth = Best(k, keys, bounds, rank, RIVALS * errors), rank

    @property
    def bounds(self) -> np.ndarray:
        return self._best.bounds

    def scan_cache(self, cache: ListCache, request: ScanRequest) -> None:
        entries, request = cache.entries, request.kept_by(self._best)
        if len(self.queries) >= _THINNED_FROM_PROBES and (thinned := self._thinned(cache, request.probes)):
            is_thinned, fewer = thinned
            self._scan_entries(fewer, request)
            entries = entries.only(~is_thinned)
        if self.ivf.exclusion.n_eligible < _GATHER_BELOW * self.ivf.store.n_rows:
            wanted = cache.probed(request.probes) & (entries.tiles.sizes > 0)
            if len(request.probes) >= _GATHER_FROM_PROBES * np.count_nonzero(wanted):
                entries = entries.pruned(wanted, request.excluded)
        self._scan_entries(entries, request)

    def _scan_entries(self, entries: Entries, request: ScanRequest) -> None:
        entries.scan(request)

    def _thinned(self, cache: ListCache, probes: np.ndarray) -> tuple[np.ndarray, Entries] | None:
        """The mask of a cache's lists that are mostly copies, and those lists with only as many as a query keeps."""
        store, sizes, depth = self.ivf.store, cache.tiles.sizes, self._n_kept
        long = np.flatnonzero(sizes > _CROWDED_FROM * max(store.n_rows // store.n_lists, depth))
        busy = long[counts_by_list(probes, cache.start, cache.stop)[long] >= _THINNED_FROM_PROBES]
        crowded = [number for number in busy.tolist() if 2 * cache.copies(number).n_distinct < sizes[number]]
        if not crowded:
            return None
        excluded = self.ivf.exclusion.bitmap()
        is_surplus = np.zeros(self.ivf.exclusion.snapshot.manifest.next_row, bool)
        for number in crowded:
            is_surplus[cache.copies(number).surplus(excluded, depth)] = True
        left_out = np.packbits(is_surplus)
        if len(excluded):
            left_out |= excluded[: len(left_out)]
        is_thinned = np.isin(np.arange(len(sizes)), crowded)
        return is_thinned, cache.entries.pruned(is_thinned, frozen(left_out, np.uint8))

    def progress(self) -> tuple[np.ndarray, np.ndarray]:
        hits, n = self._hits().in_order(), len(self.queries)
        kth, is_full = np.empty(n, np.float32), np.empty(n, bool)
        fill_progress(hits.keys, hits.rank, self.depth, kth, is_full)
        return kth, is_full

    def _hits(self) -> Best:
        return self._best

    def for_queries(self, numbers: np.ndarray) -> Callable[[], Collector]:
        best = self._best
        margins = best.margins[numbers] if len(best.margins) else None
        return partial(RowCollector, self.ivf, self.queries[numbers], best.k, best.rank, margins)

    def found(self) -> np.ndarray:
        """Whether a hit past the margin is there depends on the order of the scan, so all those are dropped."""
        keys, best = self._best.sorted_keys(), self._best
        if len(best.margins):
            drop_beyond_margins(keys, best.rank, best.margins, np.empty(1, np.float32))
        return keys

    def absorb(self, numbers: np.ndarray, found: np.ndarray) -> None:
        offer_all(self._best, numbers, frozen(found, np.int64))


class CountCollector(Collector):
    """Counts the rows within each query's bound."""

    def __init__(self, ivf: InvertedFile, queries: np.ndarray) -> None:
        super().__init__(ivf, queries)
        self._tally = Tally(np.zeros(len(queries), np.int64), np.full(len(queries), UNBOUNDED))

    @property
    def bounds(self) -> np.ndarray:
        return self._tally.bounds

    def scan_cache(self, cache: ListCache, request: ScanRequest) -> None:
        cache.entries.scan(request.kept_by(self._tally))

    def progress(self) -> tuple[np.ndarray, np.ndarray]:
        return self.bounds, np.ones(len(self.queries), bool)

    def for_queries(self, numbers: np.ndarray) -> Callable[[], Collector]:
        return partial(CountCollector, self.ivf, self.queries[numbers])

    def found(self) -> np.ndarray:
        return self._tally.counts

    def absorb(self, numbers: np.ndarray, found: np.ndarray) -> None:
        self._tally.counts[numbers] += found


class GroupCollector(Collector):
    """Keeps each query's `quota` of groups, without its own row. Group number `rank` gives the k-th estimate."""

    def __init__(
        self,
        ivf: InvertedFile,
        queries: np.ndarray,
        grouping: "Grouping",
        quota: Quota,
        rank: int,
        own_rows: np.ndarray | None,
    ) -> None:
        super().__init__(ivf, queries)
        self._grouping, self._quota, self._rank = grouping, quota, rank
        self.depth = quota.n_groups
        self._pool, self._bounds = make_pool(len(queries), quota, own_rows), np.full(len(queries), UNBOUNDED)

    @property
    def bounds(self) -> np.ndarray:
        return self._bounds

    def scan_cache(self, cache: ListCache, request: ScanRequest) -> None:
        groups = cache.groups(cache.probed(request.probes), self.ivf.exclusion.snapshot, self._grouping)
        best = BestGroups(self._pool, frozen(groups, np.int64), self._bounds)
        cache.entries.scan(request.kept_by(best))

    def progress(self) -> tuple[np.ndarray, np.ndarray]:
        cuts = cuts_of(self._pool)
        np.minimum(self._bounds, estimates_of(cuts >> ROW_BITS, upper=True), out=self._bounds)
        if self._pool.n_extra:  # Its hits are rows, so only the cut is known to be a group's.
            return estimates_of(cuts >> ROW_BITS), cuts != NO_HIT
        keys, _, counts = sorted_hits(self._pool)
        kth = np.full(len(counts), NO_HIT)
        kth[counts >= self._rank] = keys[offsets_of(counts)[:-1][counts >= self._rank] + self._rank - 1]
        return estimates_of(kth >> ROW_BITS), cuts != NO_HIT

    def for_queries(self, numbers: np.ndarray) -> Callable[[], Collector]:
        settings = self._grouping, self._quota, self._rank, self._pool.own_rows[numbers]
        return partial(GroupCollector, self.ivf, self.queries[numbers], *settings)

    def found(self) -> Candidates:
        return Candidates.of_pool(self._pool)

    def absorb(self, numbers: np.ndarray, found: Candidates) -> None:
        assert found.groups is not None
        counts = np.zeros(len(self.queries), np.int64)
        counts[numbers] = found.counts
        add_hits(self._pool, found.keys(), found.groups, offsets_of(counts))
