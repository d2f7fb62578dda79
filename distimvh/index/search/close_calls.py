"""Close calls: queries whose best hits have estimated distances too close together to order.

A search re-ranks these queries even without `rerank`. No other query reads the source.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from distimvh.errors import SourceChangedError
from distimvh.index.candidates import Candidates, Queries
from distimvh.index.kinds.searcher import CloseCallTest, TopSearcher
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.search.collapse import Collapse, rerank_quota
from distimvh.index.search.finding import find
from distimvh.index.search.refiners import WithoutOwnRow
from distimvh.index.search.rerank import Reranker
from distimvh.ranges import in_steps
from distimvh.runners import Runner

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping

Warn = Callable[[str], None]

_DEEPENING = 8
_MOST_RIVALS, _MOST_RIVALS_PER_HIT = 4096, 16  # Whichever is more. Past that, a crowd would cost its square.
_HITS_AT_ONCE = 1 << 21
_NOTABLE_SHARE = 0.02  # Of a batch's queries. Fewer close calls cannot spoil the batch's recall.


class HeldByDriverError(Exception):
    """A task on a worker needs vectors that only the driver holds."""


@dataclass(frozen=True)
class CloseCalls(ABC):
    """The stage that re-ranks close calls. `vectors` is None in a task if only the driver holds the source."""

    test: CloseCallTest
    vectors: StoredVectors | None
    searcher: TopSearcher

    def settle(self, found: Candidates, queries: Queries, runner: Runner, warn: Warn) -> Candidates:
        """Return `found`, with the true best k rows and their exact distances for each query that is a close call.

        If the source has changed or gone, `found` is returned as it is.
        """
        if not len(numbers := self.test.close_calls(found)):
            return found
        if self.vectors is None:
            raise HeldByDriverError
        try:
            close = queries.chosen(numbers)
            if close.own_rows is not None:
                close = replace(close, vectors=self.vectors.take(close.own_rows))
            reranker = Reranker(self.vectors, self.test.k)
            settled = self._rerank(reranker, found.chosen(numbers), close, runner, warn)
            return self.searcher.estimated(found, queries).replaced(numbers, settled)
        except SourceChangedError as error:
            if len(numbers) > _NOTABLE_SHARE * len(queries):
                warn(f"some hits are too close for the codes to order, and stay in their order, since {error}")
            return found

    @abstractmethod
    def _rerank(
        self, reranker: Reranker, found: Candidates, queries: Queries, runner: Runner, warn: Warn
    ) -> Candidates:
        """Return the true best k rows of each of `queries`, given the candidates that the first search `found`."""


@dataclass(frozen=True)
class CloseRows(CloseCalls):
    """Settles close calls by measuring the rivals: the candidates that may be among the true first k.

    A query whose last candidate is still a rival is first scanned for more candidates.
    """

    def _rerank(
        self, reranker: Reranker, found: Candidates, queries: Queries, runner: Runner, warn: Warn
    ) -> Candidates:
        depth, most = self.searcher.depth, max(_MOST_RIVALS, _MOST_RIVALS_PER_HIT * self.test.k)
        is_rival = self.test.rivals(found)
        is_cut_short = self._are_cut_short(found, is_rival, depth - (queries.own_rows is not None))
        if depth >= most and is_cut_short.any():
            warn(
                f"some queries lie among over {most:,} rows that the codes cannot tell apart, and only that many were "
                "measured; pass --rerank (rerank=) with the size of the crowd, or thin it with `distimvh duplicates`"
            )
            is_cut_short[:] = False
        best = reranker.refine(found.where(is_rival & np.repeat(~is_cut_short, found.counts)), queries, runner)
        if not len(numbers := np.flatnonzero(is_cut_short)):
            return best
        deeper = replace(self, searcher=self.searcher.deepened(min(_DEEPENING * depth, most)))
        results = []
        for start, stop in in_steps(0, len(numbers), max(1, _HITS_AT_ONCE // deeper.searcher.depth)):
            some = queries.chosen(numbers[start:stop])
            more = find(deeper.searcher, [] if some.own_rows is None else [WithoutOwnRow(None)], some, runner)
            results.append(deeper._rerank(reranker, more, some, runner, warn))
        return best.replaced(numbers, Candidates.stacked(results))

    def _are_cut_short(self, found: Candidates, is_rival: np.ndarray, depth: int) -> np.ndarray:
        """Return a mask of the queries that may have more rivals. A query that ends in k equal scores has none."""
        last = found.offsets[1:] - 1
        run_start = np.maximum(last - max(self.test.k, 4), found.offsets[:-1])
        return (found.counts >= depth) & is_rival[last] & (found.scores[last] != found.scores[run_start])


@dataclass(frozen=True)
class CloseGroups(CloseCalls):
    """Settles close calls among groups, by searching again as `per` does with `rerank`."""

    grouping: "Grouping"

    def _rerank(
        self, reranker: Reranker, found: Candidates, queries: Queries, runner: Runner, warn: Warn
    ) -> Candidates:
        n_groups = _DEEPENING * self.test.depth
        quota = rerank_quota(n_groups, reranker.vectors.snapshot.manifest.n_rows)
        searcher, steps = self.searcher.grouped(self.grouping, quota, 0), queries.spans(_HITS_AT_ONCE // quota.n_hits)
        collapse = [Collapse(reranker, n_groups)]
        return Candidates.stacked([find(searcher, collapse, queries.between(*span), runner) for span in steps])
