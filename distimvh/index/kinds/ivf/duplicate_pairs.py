"""Pairs of a stored row and the earlier rows that its codes put within a distance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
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
from distimvh.index.kinds.ivf.probes import Probes, between, counts_by_list
from distimvh.index.kinds.ivf.records import decoded_rows
from distimvh.index.kinds.ivf.row_groups import ListRange, StoredRows
from distimvh.index.kinds.pairs import DistancePairs, Proposals, joined, make_pairs
from distimvh.index.kinds.row_groups import RowGroup
from distimvh.index.rows.columns import fetch_column
from distimvh.kernels.ivf.best import Earliest
from distimvh.kernels.ivf.scan import QUERY_BITS, QUERY_MASK
from distimvh.kernels.jit import aligned_zeros

_EARLIEST = 8  # Candidates of a row among all the rows,
_EARLIEST_KEPT = 32  # and among the kept rows.
_VALUES_AT_ONCE = 1 << 22
_HELD_SHARE = 0.3  # Of a task's room, for rows that wait for their scan. Joining them takes as much again.
_COPY_FROM_QUERIES = 64  # A list that so many queries probe is first copied without its excluded rows.
_QUERY_ERROR = 0.02  # The length of the error of a query's int8 values, as a share of its residual's.


class _EarliestCollector(RowCollector):
    """Keeps the `depth` earliest rows within each query's bound, of those before its own. It scans in this process."""

    def __init__(self, ivf: InvertedFile, points: np.ndarray, own_rows: np.ndarray, depth: int) -> None:
        super().__init__(ivf, points, depth, 1)
        self._best: Any = Earliest(depth, self._best.keys, self._best.bounds, own_rows.astype(np.int64))

    def found(self) -> Any:
        return self._best.hits()


class _KeptCollector(_EarliestCollector):
    """Scans the kept rows. A crowd makes a long inverted list with few of them, which many queries probe."""

    def scan_cache(self, cache: ListCache, request: ScanRequest) -> None:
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
class _Probed:
    """Rows that wait for their scan as queries: their points, their bounds, and their probes.

    `later_probes` yields any parts beyond the `probes`. `is_nonzero` is all that distances need of the rows' vectors.
    """

    rows: np.ndarray
    points: np.ndarray
    bounds: np.ndarray
    is_nonzero: np.ndarray
    probes: list[Probes]
    later_probes: Iterator[Probes]

    @property
    def nbytes(self) -> int:
        return self.points.nbytes + sum(part.pairs.nbytes for part in self.probes)


def _shifted(probes: Probes, first: int) -> Probes:
    """The same probes, with the queries numbered from `first`."""
    return Probes(probes.pairs + first, probes.everywhere + first)


@dataclass(frozen=True)
class NearPairs(DistancePairs):
    """Each row's few earliest rows within the limit. Looking no further keeps a crowd of near copies cheap.

    A scan may have to read every list that it probes. So as many rows are scanned together as `room` bytes allow.
    """

    ivf: InvertedFile
    policy: ProbePolicy
    limit: DistanceLimit
    room: int

    def of_group(self, group: RowGroup) -> Proposals:
        assert isinstance(group, ListRange)
        rows, own_lists = [np.empty(0, np.int64)], np.zeros(self.ivf.store.n_lists, bool)
        found, held = list[Proposals](), list[_Probed]()
        for stored in group.stored(max(64, _VALUES_AT_ONCE // self.ivf.quantiser.dim)):
            rows.append(stored.rows)
            own_lists[stored.lists] = True
            if self.limit.distance or self.limit.has_margin:  # An estimate of 0 proves nothing.
                held.append(self._decoded_and_probed(stored))
            if sum(each.nbytes for each in held) > _HELD_SHARE * self.room:
                found.append(self._scan(held, _EarliestCollector, self.ivf, _EARLIEST))
                held = []
        found.append(self._scan(held, _EarliestCollector, self.ivf, _EARLIEST))
        copies, originals = copies_of(self.ivf, np.concatenate(rows), own_lists)
        return Proposals.joined([Proposals(make_pairs(copies, originals, np.zeros(len(copies))), copies), *found])

    def _decoded_and_probed(self, stored: StoredRows) -> _Probed:
        vectors = self.ivf.quantiser.decode(stored.lists, stored.records)
        return self._probed(stored.rows, stored.lists, vectors, self.limit)

    def _probed(self, rows: np.ndarray, lists: np.ndarray, vectors: np.ndarray, limit: DistanceLimit) -> _Probed:
        """Choose the lists that some rows probe, given the `lists` that hold them."""
        quantiser = self.ivf.quantiser
        points = quantiser.rotate_queries(vectors)[1]
        probes = probes_within(RowCollector(self.ivf, points, 1, 1), vectors, limit, self.policy)
        # The margin grows with the residual. Near a centroid, its rounded score may be far below the true one.
        bounds = limit.bounds(quantiser, vectors, quantiser.squared_residuals(points, lists))
        return _Probed(rows, points, bounds, np.c_[vectors.any(axis=1)], list(islice(probes, 2)), probes)

    @staticmethod
    def _scan(held: list[_Probed], collect: type[_EarliestCollector], ivf: InvertedFile, depth: int) -> Proposals:
        """Scan the lists once for all the `held` rows, and return each row's `depth` earliest pairs."""
        if not held:
            return Proposals(joined([]))
        rows = np.concatenate([each.rows for each in held])
        points = aligned_zeros((len(rows), held[0].points.shape[1]), np.float32)
        collector = collect(ivf, np.concatenate([each.points for each in held], out=points), rows, depth)
        collector.bounds[:] = np.concatenate([each.bounds for each in held])
        firsts = np.cumsum([0, *(len(each.rows) for each in held[:-1])]).tolist()
        parts = [_shifted(part, first) for each, first in zip(held, firsts, strict=True) for part in each.probes]
        probes = np.sort(np.concatenate([part.pairs for part in parts]), kind="stable")
        collector.scan_here(Probes(probes, np.concatenate([part.everywhere for part in parts])), 0, ivf.store.n_lists)
        for each, first in zip(held, firsts, strict=True):
            for part in each.later_probes:
                collector.scan_here(_shifted(part, first), 0, ivf.store.n_lists)
        counts, others, estimates = collector.found()
        distances = ivf.quantiser.distances(estimates, np.concatenate([each.is_nonzero for each in held]), counts)
        return Proposals(make_pairs(np.repeat(rows, counts), others, distances), rows[counts == depth])

    def decoded(self, rows: np.ndarray) -> np.ndarray:
        return decoded_rows(self.ivf.exclusion.snapshot, rows)

    def kept_pairs(self, rows: np.ndarray, vectors: np.ndarray, not_kept: np.ndarray) -> Proposals:
        lists = fetch_column(self.ivf.exclusion.snapshot, rows, "cells")
        probed = self._probed(rows, lists, vectors, _VectorLimit(self.limit.distance, True))
        return self._scan([probed], _KeptCollector, self._without(not_kept), _EARLIEST_KEPT)

    def kept_lists(
        self, rows: np.ndarray, vectors: np.ndarray, not_kept: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        ivf = self._without(not_kept)
        collector = RowCollector(ivf, ivf.quantiser.rotate_queries(vectors)[1], 1, 1)
        limit, n_lists = _VectorLimit(self.limit.distance, True), ivf.store.n_lists
        for probes in probes_within(collector, vectors, limit, self.policy):
            for pairs in probes.spelled_out(0, n_lists):
                for list_no, kept in rows_of_lists(ivf, np.bincount(pairs >> QUERY_BITS, minlength=n_lists) > 0):
                    yield between(pairs, list_no, list_no + 1) & QUERY_MASK, kept

    def _without(self, bitmap: np.ndarray) -> InvertedFile:
        """The same inverted lists, with more rows excluded."""
        exclusion = self.ivf.exclusion
        if len(excluded := exclusion.bitmap()):
            bitmap = bitmap | excluded[: len(bitmap)]
        return replace(self.ivf, exclusion=replace(exclusion, filtered=bitmap))
