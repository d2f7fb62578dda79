"""Scanning for each query's best groups of rows, in any space."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from distimvh.index.candidates import Candidates, Queries, offsets_of
from distimvh.index.kinds.scanner import TASK_BYTES, Retry, Route, Scanner, TopScanner, keys_of
from distimvh.kernels.groups import Pool, Quota, add_hits, make_pool, sorted_hits
from distimvh.kernels.hamming.topk import ROW_BITS, ROW_MASK
from distimvh.ranges import in_steps
from distimvh.runners import Runner

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping

_POOL_BYTES_PER_HIT = 80


@dataclass(frozen=True)
class RowScanner(TopScanner):
    """What a space gives for a search: it finds the best rows, or passes rows to a pool that keeps the best groups."""

    @abstractmethod
    def fill(self, pool: Pool, queries: Queries, grouping: "Grouping") -> np.ndarray | None:
        """Add the key of every row that `best` would consider, but for any that miss a cut of the pool's.

        Returns the candidates' `errors`, if they have any.
        """

    @property
    def query_bytes(self) -> int:
        """About how much memory `fill` takes for each query, beside the pool."""
        return 32 * self.n_bytes

    def widened(self) -> Self | None:
        """A scanner that considers more rows; None if this one considers them all."""
        return None


@dataclass(frozen=True)
class GroupScanner(Scanner):
    """Keeps each query's `quota` of the rows that `inner` ranks, without the query's own.

    A query that ends with fewer than `n_needed` groups is searched again, for as long as `inner` can be widened.
    """

    inner: RowScanner
    grouping: "Grouping"
    quota: Quota
    n_needed: int

    @property
    def reads_vectors(self) -> bool:
        return self.inner.reads_vectors

    def prepare(self, queries: Queries) -> Queries:
        return self.inner.prepare(queries)

    def route(self, queries: Queries, runner: Runner) -> Route:
        route = self.inner.route(queries, runner)
        return route._replace(scanners=[self._around(scanner) for scanner in route.scanners])

    def scan(self, queries: Queries) -> Candidates:
        if not len(queries):
            return Candidates.none(0)
        step = max(1, TASK_BYTES // (_POOL_BYTES_PER_HIT * self.quota.n_hits + self.inner.query_bytes))
        ranges = in_steps(0, len(queries), step)
        return Candidates.stacked([self._scan_together(queries.between(*span)) for span in ranges])

    def merge(self, found: Sequence[Candidates]) -> Candidates:
        pool = make_pool(len(found[0]), self.quota)
        for part in found:
            assert part.groups is not None
            add_hits(pool, keys_of(part), part.groups, part.offsets)
        return _candidates(pool)

    def retry(self, found: Candidates) -> Retry | None:
        short = np.flatnonzero(found.counts < self.n_needed)
        if len(short) and (wider := self.inner.widened()):
            return Retry(short, self._around(wider))
        return None

    def hamming(self, found: Candidates, queries: Queries, runner: Runner) -> np.ndarray | None:
        return self.inner.hamming(found, queries, runner)

    def estimated(self, found: Candidates, queries: Queries) -> Candidates:
        return self.inner.estimated(found, queries)

    def _around(self, inner: Scanner) -> Self:
        assert isinstance(inner, RowScanner)
        return replace(self, parts=inner.parts, inner=inner)

    def _scan_together(self, queries: Queries) -> Candidates:
        pool = make_pool(len(queries), self.quota, queries.own_rows)
        errors = self.inner.fill(pool, queries, self.grouping)
        return replace(_candidates(pool), errors=errors)


def _candidates(pool: Pool) -> Candidates:
    keys, groups, counts = sorted_hits(pool)
    return Candidates(keys & ROW_MASK, (keys >> ROW_BITS).astype(np.int32), offsets_of(counts), groups=groups)
