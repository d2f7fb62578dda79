"""The searchers of an inverted file for the nearest rows and the nearest groups."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.cache import CACHE
from distimvh.index.candidates import Candidates, Queries
from distimvh.index.kinds.ivf.collectors import Collector, GroupCollector, RowCollector
from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.index.kinds.ivf.policy import ProbePolicy
from distimvh.index.kinds.ivf.probing import probe
from distimvh.index.kinds.ivf.shortlists import ShortlistCollector
from distimvh.index.kinds.searcher import CloseCallTest, Route, Searcher, TopSearcher
from distimvh.index.kinds.shard_scan import POOL_BYTES_PER_HIT
from distimvh.index.rounds import Rounds, no_rounds
from distimvh.kernels.groups import Quota
from distimvh.kernels.ivf.best import estimates_of
from distimvh.runners import Runner
from distimvh.sources.memory import ArraySource

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping

_SMALL_INDEX_BYTES = 16 << 20  # Every worker of a cluster may hold this much, and take a share of the queries.
_THREAD_QUERIES = 64  # Fewer are not worth a thread.
_TASK_BYTES = 512 << 20  # At most, for the probes and the hits of the queries that pass over the lists together.
_CACHES_PER_SEAT = 2  # A cache has room for the lists of so many seats of a job.
_USUAL_PROBES, _USUAL_SEATS = 30, 8  # Of a query, over all its rounds.
_PROBE_BYTES = 1024  # Of a usual query.


@dataclass(frozen=True)
class IvfSearcher(Searcher):
    """What all searches of an inverted file share. A score is the top 26 bits of an estimate, in the model's frame.

    Threads split the queries. On a cluster each seat owns a range of the lists, unless the index is small.
    """

    ivf: InvertedFile
    policy: ProbePolicy

    reads_vectors = True

    def route(self, queries: Queries, runner: Runner) -> Route:
        if runner.n_caches > 1 and (runner.shares_memory or self._laid_out_bytes() > _SMALL_INDEX_BYTES):
            return Route(len(queries), runner.n_caches)
        return Route(max(_THREAD_QUERIES, -(-len(queries) // runner.slots)))

    def outgrows(self, runner: Runner) -> bool:
        return self._laid_out_bytes() > runner.n_caches * runner.cache_bytes

    def seats_of_job(self, runner: Runner, n_queries: int, n_pieces: int) -> int:
        """Compare the bytes that each way moves. Queries that travel are written and read, and their work is redone."""
        size, store = self._laid_out_bytes(), self.ivf.store
        if size <= _SMALL_INDEX_BYTES:
            return 0
        probed = store.n_rows * self.ivf.quantiser.record_bytes * min(1, _USUAL_PROBES * n_queries / store.n_lists)
        n_reads = min(runner.n_caches, n_pieces) if size < runner.cache_bytes else 2 * n_pieces
        n_seats = max(2, runner.slots, math.ceil(_CACHES_PER_SEAT * size / runner.cache_bytes))
        travelling = 4 * n_queries * min(2 * n_seats, _USUAL_SEATS) * (_PROBE_BYTES // 2 + 3 * self.ivf.quantiser.dim)
        return n_seats if 2 * probed + travelling < n_reads * probed else 0

    def large_parts(self) -> list[Any]:
        return [self.ivf]

    def _laid_out_bytes(self) -> float:
        return self.ivf.store.laid_out_bytes(self.ivf.quantiser, 0, self.ivf.store.n_lists)

    def spans(self, queries: Queries, hit_bytes: int) -> list[tuple[int, int]]:
        """The ranges of the queries that fit in memory together, if each query's hits take `hit_bytes`."""
        room = min(_TASK_BYTES, max(CACHE.max_bytes // 2, _TASK_BYTES // 8))
        return queries.spans(room // (_PROBE_BYTES + 4 * self.ivf.quantiser.dim + hit_bytes))

    def rotated(self, queries: Queries) -> np.ndarray:
        """The queries in the model's frame. This is where their values are checked."""
        assert queries.vectors is not None
        bad, rotated = self.ivf.quantiser.rotate_queries(queries.vectors)
        if bad >= 0:
            raise ArraySource(queries.vectors, queries.name).bad_row(queries.first + bad, queries.vectors[bad])
        return rotated

    def estimated(self, found: Candidates, queries: Queries) -> Candidates:
        if found.distances is not None:
            return found
        if not len(found.rows):
            return found.with_distances(np.empty(0))
        assert queries.vectors is not None
        distances = self.ivf.quantiser.distances(estimates_of(found.scores), queries.vectors, found.counts)
        return found.with_distances(distances)

    def hamming(self, found: Candidates, queries: Queries, runner: Runner) -> Rounds[np.ndarray | None]:
        return no_rounds(None)


@dataclass(frozen=True)
class NearestRows(IvfSearcher, TopSearcher):
    """Keeps each query's `depth` best rows. The estimate of row number `rank` decides which lists it probes.

    With a `margin`, only each query's shortlist is estimated from the whole codes.
    """

    depth: int
    rank: int
    close_call_test: CloseCallTest | None
    margin: float | None = None

    def search(self, queries: Queries, seats: int) -> Rounds[Candidates]:
        if not self.depth or not len(queries):
            return Candidates.none(len(queries))
        found = []
        for span in self.spans(queries, (24 if self.margin is None else 120) * self.depth):
            collector = self._collector(self.rotated(queries.between(*span)))
            errors = yield from self.fill(collector, seats)
            found.append(Candidates.of_keys(collector.found(), errors))
        return Candidates.stacked(found)

    def _collector(self, points: np.ndarray) -> RowCollector:
        if self.margin is None:
            return RowCollector(self.ivf, points, self.depth, self.rank)
        n_cut = self.rank if self.close_call_test else self.depth  # Spare hits matter only if they are rivals.
        return ShortlistCollector(self.ivf, points, self.depth, self.rank, n_cut, self.margin)

    def fill(self, collector: Collector, seats: int) -> Rounds[np.ndarray | None]:
        """Probe for a collector's queries. If they are tested, returns the standard error of each query's estimates."""
        probing = yield from probe(collector, self.policy, seats, is_tested=self.close_call_test is not None)
        return probing.errors(collector.progress()[0]) if self.close_call_test else None

    def grouped(self, grouping: "Grouping", quota: Quota, n_needed: int) -> Searcher:
        return _NearestGroups(self.ivf, self.policy, self, grouping, quota)


@dataclass(frozen=True)
class _NearestGroups(IvfSearcher):
    """Keeps each query's `quota` of groups, and probes as the search for `rows` would."""

    rows: NearestRows
    grouping: "Grouping"
    quota: Quota

    def search(self, queries: Queries, seats: int) -> Rounds[Candidates]:
        if not self.rows.depth or not len(queries):
            return Candidates.none(len(queries))
        found, rank = [], min(self.rows.rank, self.quota.n_groups)
        for span in self.spans(queries, POOL_BYTES_PER_HIT * self.quota.n_hits):
            some = queries.between(*span)
            collector = GroupCollector(self.ivf, self.rotated(some), self.grouping, self.quota, rank, some.own_rows)
            errors = yield from self.rows.fill(collector, seats)
            found.append(replace(collector.found(), errors=errors))
        return Candidates.stacked(found)
