"""Searchers that take one round: each share of the shards is scanned for the queries, and the results are merged."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.kinds.searcher import Retry, Route, Searcher, TopSearcher
from distimvh.index.rounds import Rounds, share_out
from distimvh.kernels.groups import Pool, Quota, add_hits, make_pool
from distimvh.kernels.hamming.topk import NO_HIT
from distimvh.ranges import in_steps
from distimvh.runners import Runner
from distimvh.runners.base import Scan

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping

TASK_BYTES = 32 << 20  # For the state of the queries that pass over the codes together.
POOL_BYTES_PER_HIT = 80
_SMALL_INDEX_BYTES = 64 << 20  # Every worker of a cluster may cache this much of an index.
_MIN_TASK_WORK = 1 << 23  # Bytes compared; less is not worth starting a thread for.
_MIN_TASK_QUERIES = 32


@dataclass(frozen=True)
class ShardSearcher(Searcher):
    """A searcher that scans `parts` in one round. Parts are in row order, have `nbytes`, and load in a task."""

    parts: Sequence[Any]

    @abstractmethod
    def scan(self, queries: Queries) -> Candidates:
        """Return each query's candidates in `parts`, by (score, row)."""

    @abstractmethod
    def merge(self, found: Sequence[Candidates]) -> Candidates:
        """Merge scans of the same queries in different parts into what one scan of all the parts would find."""

    def route(self, queries: Queries, runner: Runner) -> Route:
        return Route(len(queries), runner.slots if min(runner.slots, len(self.parts)) > 1 else 0)

    def search(self, queries: Queries, seats: int) -> Rounds[Candidates]:
        """Scan a share of the parts in each seat, and merge. With fewer shares than seats, split the queries too."""
        if not seats:
            return self.scan(queries)
        shares, queries = self.split(seats), queries if self.reads_vectors else queries.without_vectors()
        spans = queries.spans(-(-len(queries) // (seats // len(shares))))
        tasks = [(share, queries.between(*span)) for span in spans for share in shares]
        found = yield [Scan(seat, type(self).scan, task) for seat, task in enumerate(tasks)]
        return Candidates.stacked([self.merge(found[low:high]) for low, high in in_steps(0, len(found), len(shares))])

    def split(self, n_shares: int) -> list[Self]:
        """Return a copy of this searcher for each of at most `n_shares` shares of the parts."""
        return [replace(self, parts=share) for share in share_out(self.parts, n_shares)]


@dataclass(frozen=True)
class ShardTopSearcher(ShardSearcher, TopSearcher):
    """A one-round searcher for each query's `depth` best rows, among codes of `n_bytes` bytes."""

    depth: int
    n_bytes: int

    @abstractmethod
    def best_keys(self, queries: Queries) -> np.ndarray:
        """Return each query's best (score, row) keys, sorted: [query, depth], padded with NO_HIT."""

    def fill(self, pool: Pool, queries: Queries, grouping: "Grouping") -> None:
        """Offer `pool` the key and the group of each row that `best_keys` would consider. The pool keeps the best."""
        raise NotImplementedError

    @property
    def query_bytes(self) -> int:
        """About how much memory a scan takes for each query, beside its hits."""
        return 32 * self.n_bytes

    def widened(self) -> Self | None:
        """Return a searcher that considers more rows; None if this searcher considers every row."""
        return None

    def route(self, queries: Queries, runner: Runner) -> Route:
        """Split the queries if there are many, since that needs no merge.

        Otherwise split the parts, which keeps every thread busy, and spreads a large index over the workers' caches.
        """
        n_queries, slots = len(queries), runner.slots
        if slots == 1 or not n_queries:
            return Route(n_queries)
        index_bytes = sum(part.nbytes for part in self.parts)
        if runner.shares_memory:
            slots = max(1, min(slots, n_queries * (index_bytes + 256 * self.depth) // _MIN_TASK_WORK))
        fits_each_worker = runner.n_caches == 1 or index_bytes <= _SMALL_INDEX_BYTES
        if min(slots, len(self.parts)) <= 1 or (fits_each_worker and n_queries >= _MIN_TASK_QUERIES * slots):
            return Route(-(-n_queries // slots))
        return Route(n_queries, slots)

    def scan(self, queries: Queries) -> Candidates:
        if not self.depth or not len(queries):
            return Candidates.none(len(queries))
        spans = queries.spans(TASK_BYTES // (32 * (self.depth + self.n_bytes)))
        return Candidates.stacked([Candidates.of_keys(self.best_keys(queries.between(*span))) for span in spans])

    def merge(self, found: Sequence[Candidates]) -> Candidates:
        keys = np.hstack([part.grid(part.keys(), NO_HIT) for part in found])
        keys.sort(axis=1)
        return Candidates.of_keys(keys[:, : self.depth])

    def grouped(self, grouping: "Grouping", quota: Quota, n_needed: int) -> Searcher:
        return _GroupSearcher(self.parts, self, grouping, quota, n_needed)


@dataclass(frozen=True)
class _GroupSearcher(ShardSearcher):
    """Keeps each query's `quota` of best groups, among the rows that the searcher `rows` ranks.

    A query that ends with fewer than `n_needed` groups is searched again, for as long as `rows` can be widened.
    """

    rows: ShardTopSearcher
    grouping: "Grouping"
    quota: Quota
    n_needed: int

    @property
    def reads_vectors(self) -> bool:  # type: ignore[override]
        return self.rows.reads_vectors

    def prepare(self, queries: Queries) -> Queries:
        return self.rows.prepare(queries)

    def route(self, queries: Queries, runner: Runner) -> Route:
        return self.rows.route(queries, runner)

    def split(self, n_shares: int) -> list[Self]:
        return [replace(self, parts=share.parts, rows=share) for share in self.rows.split(n_shares)]

    def scan(self, queries: Queries) -> Candidates:
        if not len(queries):
            return Candidates.none(0)
        found = []
        for span in queries.spans(TASK_BYTES // (POOL_BYTES_PER_HIT * self.quota.n_hits + self.rows.query_bytes)):
            some = queries.between(*span)
            pool = make_pool(len(some), self.quota, some.own_rows)
            self.rows.fill(pool, some, self.grouping)
            found.append(Candidates.of_pool(pool))
        return Candidates.stacked(found)

    def merge(self, found: Sequence[Candidates]) -> Candidates:
        pool = make_pool(len(found[0]), self.quota)
        for part in found:
            if part.groups is not None:
                add_hits(pool, part.keys(), part.groups, part.offsets)
        return Candidates.of_pool(pool)

    def retry(self, found: Candidates) -> Retry | None:
        short = np.flatnonzero(found.counts < self.n_needed)
        if len(short) and (wider := self.rows.widened()):
            return Retry(short, replace(self, rows=wider))
        return None

    def hamming(self, found: Candidates, queries: Queries, runner: Runner) -> Rounds[np.ndarray | None]:
        return self.rows.hamming(found, queries, runner)
