"""Pairs of a stored row and the earlier rows that its codes put within a distance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distimvh.encoding.quantiser import Quantiser
from distimvh.index.kinds.ivf.collectors import RowCollector
from distimvh.index.kinds.ivf.distance_limits import DistanceLimit, probes_within
from distimvh.index.kinds.ivf.entries import ScanRequest
from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.index.kinds.ivf.list_rows import copies_of, rows_of_lists
from distimvh.index.kinds.ivf.lists import ListCache
from distimvh.index.kinds.ivf.policy import ProbePolicy
from distimvh.index.kinds.ivf.precision import code_error
from distimvh.index.kinds.ivf.probes import Probes, counts_by_list
from distimvh.index.kinds.ivf.records import decoded_rows
from distimvh.index.kinds.pairs import DistancePairs, Proposals, make_pairs
from distimvh.index.rows.columns import fetch_column
from distimvh.kernels.ivf.best import Earliest
from distimvh.kernels.ivf.scan import QUERY_BITS, QUERY_MASK

_EARLIEST = 8  # Candidates of a row among all the rows,
_EARLIEST_KEPT = 32  # and among the kept rows.
_VALUES_AT_ONCE = 1 << 22
_COPY_FROM_QUERIES = 64  # A list that so many queries probe is first copied without its excluded rows.
_QUERY_ERROR = 0.02  # The length of the error of a query's int8 values, as a share of its residual's.


class _EarliestCollector(RowCollector):
    """Keeps the `depth` earliest rows within each query's bound, of those before its own. It scans in this process."""

    def __init__(self, ivf: InvertedFile, vectors: np.ndarray, own_rows: np.ndarray, depth: int) -> None:
        super().__init__(ivf, ivf.quantiser.rotate_queries(vectors)[1], depth, 1)
        self._best: Any = Earliest(depth, self._best.keys, self._best.bounds, own_rows.astype(np.int64))

    def found(self) -> Any:
        return self._best.hits()


class _KeptCollector(_EarliestCollector):
    """Scans the kept rows. A crowd makes a long inverted list with few of them, which many queries probe."""

    def scan_cache(self, cache: ListCache, wanted: np.ndarray, request: ScanRequest) -> None:
        request = request._replace(state=self._best)
        is_busy = counts_by_list(request.probes, cache.start, cache.stop) >= _COPY_FROM_QUERIES
        cache.entries.pruned(is_busy, request.excluded).scan(request)
        cache.entries.only(~is_busy).scan(request)


class _VectorLimit(DistanceLimit):
    """The limit for a query that is a row's own vector, not its decoded code. It allows far less for short codes.

    A code's error e is perpendicular to its residual, and the error g of the rounded query is to the query's residual.
    So at a distance δ, the estimate of δ² is off by 2·(e·δ − g·δ + e·g).
    """

    def bounds(self, quantiser: Quantiser, vectors: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        radius = min(((2 * self.distance) ** 0.5 if quantiser.unit else self.distance) * quantiser.scale, 1e18) + 1e-5
        residual = np.sqrt(np.maximum(nearest, 0), dtype=np.float64) + 2 * radius
        code, query = code_error(quantiser) * residual, _QUERY_ERROR * residual
        cosine = min(6 / quantiser.dim**0.5, 1)  # Six standard deviations of that between random directions.
        bounds = radius**2 + 2 * cosine * ((code + query) * radius + code * query) + 1e-5 * residual**2
        return bounds.clip(0, 1e37).astype(np.float32)


@dataclass(frozen=True)
class NearPairs(DistancePairs):
    """Each row's few earliest rows within the limit. Looking no further keeps a crowd of near copies cheap."""

    ivf: InvertedFile
    policy: ProbePolicy
    limit: DistanceLimit

    def pairs(self, rows: np.ndarray) -> Proposals:
        copies, originals = copies_of(self.ivf, rows)
        found = [Proposals(make_pairs(copies, originals, np.zeros(len(copies))), copies)]
        if self.limit.distance or self.limit.has_margin:  # An estimate of 0 proves nothing.
            step = max(64, _VALUES_AT_ONCE // self.ivf.quantiser.dim)
            found += [self._batch(rows[first : first + step]) for first in range(0, len(rows), step)]
        return Proposals.joined(found)

    def _batch(self, rows: np.ndarray) -> Proposals:
        vectors = self.decoded(rows)
        collector = _EarliestCollector(self.ivf, vectors, rows, _EARLIEST)
        return self._search(collector, rows, vectors, self.limit, _EARLIEST)

    def _search(
        self, collector: _EarliestCollector, rows: np.ndarray, vectors: np.ndarray, limit: DistanceLimit, depth: int
    ) -> Proposals:
        probes, quantiser = probes_within(collector, vectors, limit, self.policy), self.ivf.quantiser
        # The margin grows with the residual. Near a centroid, its rounded score may be far below the true one.
        lists = fetch_column(self.ivf.exclusion.snapshot, rows, "cells")
        collector.bounds[:] = limit.bounds(quantiser, vectors, quantiser.squared_residuals(collector.queries, lists))
        for part in probes:
            collector.scan_here(part, 0, quantiser.n_cells)
        counts, others, estimates = collector.found()
        pairs = make_pairs(np.repeat(rows, counts), others, quantiser.distances(estimates, vectors, counts))
        return Proposals(pairs, rows[counts == depth])

    def decoded(self, rows: np.ndarray) -> np.ndarray:
        return decoded_rows(self.ivf.exclusion.snapshot, rows)

    def kept_pairs(self, rows: np.ndarray, vectors: np.ndarray, not_kept: np.ndarray) -> Proposals:
        collector = _KeptCollector(self._without(not_kept), vectors, rows, _EARLIEST_KEPT)
        return self._search(collector, rows, vectors, _VectorLimit(self.limit.distance, True), _EARLIEST_KEPT)

    def kept_lists(
        self, rows: np.ndarray, vectors: np.ndarray, not_kept: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        ivf = self._without(not_kept)
        collector = _EarliestCollector(ivf, vectors, rows, 1)
        limit, n_lists = _VectorLimit(self.limit.distance, True), ivf.store.n_lists
        for probes in probes_within(collector, vectors, limit, self.policy):
            for pairs in probes.spelled_out(0, n_lists):
                for list_no, kept in rows_of_lists(ivf, np.bincount(pairs >> QUERY_BITS, minlength=n_lists) > 0):
                    yield Probes(pairs).between(list_no, list_no + 1).pairs & QUERY_MASK, kept

    def _without(self, bitmap: np.ndarray) -> InvertedFile:
        """The same inverted lists, with more rows excluded."""
        exclusion = self.ivf.exclusion
        if len(excluded := exclusion.bitmap()):
            bitmap = bitmap | excluded[: len(bitmap)]
        return replace(self.ivf, exclusion=replace(exclusion, filtered=bitmap))
