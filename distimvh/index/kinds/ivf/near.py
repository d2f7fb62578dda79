"""Rows within a distance, by their estimates, with a margin that takes in those that may be as near."""

from dataclasses import dataclass, replace

import numpy as np

from distimvh.encoding.quantiser import Quantiser
from distimvh.index.candidates import Candidates, Queries
from distimvh.index.kinds.ivf.collectors import Collector, CountCollector, RowCollector
from distimvh.index.kinds.ivf.policy import ProbePolicy
from distimvh.index.kinds.ivf.precision import code_error
from distimvh.index.kinds.ivf.probing import Probes
from distimvh.index.kinds.ivf.scanner import IvfScanner
from distimvh.index.kinds.scanner import unpacked
from distimvh.kernels.ivf.rotate import row_lengths
from distimvh.limits import too_many_matches
from distimvh.ranges import in_steps

_DEVIATIONS = 6
_FIRST_DEPTH = 64
_FIRST_COUNTED = 64  # Queries. Each further step is twice as large, so that a refusal comes early.
_HITS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Limit:
    """A distance in the index's metric. `has_margin` if the hits will be measured."""

    distance: float
    has_margin: bool

    def bounds(self, quantiser: Quantiser, vectors: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        """The largest estimate that counts for each query, given the score of its nearest anchor."""
        error, deviations = code_error(quantiser) * self.has_margin, min(_DEVIATIONS / quantiser.dim**0.5, 1.5)
        if quantiser.is_product:
            own = self.distance * quantiser.scale / np.maximum(row_lengths(vectors), 1e-300)
            bounds = own + deviations * error * quantiser.longest
        else:
            radius = (2 * self.distance) ** 0.5 if quantiser.unit else self.distance
            radius = min(radius * quantiser.scale, 1e18)
            blur = error * (np.sqrt(np.maximum(nearest, 0), dtype=np.float64) + radius) + 1e-6 * self.has_margin
            bounds = np.square(radius + 2 * deviations * blur) + 2 * np.square(blur)
        return bounds.clip(-1e37, 1e37).astype(np.float32)


class EstimatedLimit(Limit):
    """The limit for hits that cannot be measured, where every row in the margin is a false match.

    It takes the whole margin at a distance of 0, where an exact copy's estimate is all error, and less farther out.
    """

    def bounds(self, quantiser: Quantiser, vectors: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        plain, wide = (
            Limit(self.distance, has_margin).bounds(quantiser, vectors, nearest).astype(np.float64)
            for has_margin in (False, True)
        )
        share = 1 / _DEVIATIONS if quantiser.is_product else np.maximum(1 - plain / wide, 1 / _DEVIATIONS)
        return (plain + share * (wide - plain)).astype(np.float32)


class _SureLimit(Limit):
    """The limit within which an estimate proves a match."""

    def bounds(self, quantiser: Quantiser, vectors: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        plain, wide = (Limit(self.distance, each).bounds(quantiser, vectors, nearest) for each in (False, True))
        return plain - (wide - plain)


@dataclass(frozen=True)
class NearScanner(IvfScanner):
    """A query that fills its short list of hits has its matches counted, and is then scanned with room for all."""

    limit: Limit = Limit(0, False)
    max_matches: int = 0

    def scan(self, queries: Queries) -> Candidates:
        if not len(queries) or not self.cells.exclusion.n_eligible:
            return Candidates.none(len(queries))
        if len(queries) > 16 * _FIRST_COUNTED:
            sample = self._count(queries.between(0, _FIRST_COUNTED), self.limit)
            if sample.mean() * len(queries) > self.max_matches:
                self._count_up_to(queries, self.max_matches)
        results, room = [], self.max_matches
        for span in in_steps(0, len(queries), self._step(_FIRST_DEPTH)):
            results.append(self._all_within(queries.between(*span), room))
            room -= len(results[-1].rows)
        return Candidates.stacked(results)

    def fewest_matches(self, queries: Queries) -> int:
        if not self.cells.exclusion.n_eligible:
            return 0
        steps, sure = in_steps(0, len(queries), self._step(1)), _SureLimit(self.limit.distance, False)
        return sum(int(self._count(queries.between(*span), sure).sum()) for span in steps)

    def estimated(self, found: Candidates, queries: Queries) -> Candidates:
        """A match that was taken in by the margin is reported at the limit."""
        found = super().estimated(found, queries)
        assert found.distances is not None
        return replace(found, distances=np.minimum(found.distances, self.limit.distance))

    def _step(self, depth: int) -> int:
        return max(1, min(_HITS_AT_ONCE // depth, 16 * _HITS_AT_ONCE // self.query_bytes))

    def _all_within(self, queries: Queries, room: int) -> Candidates:
        found = self._scan_to(queries, _FIRST_DEPTH)
        full = np.flatnonzero(found.counts == _FIRST_DEPTH)
        counts = self._count_up_to(queries.chosen(full), room - len(found.rows) + _FIRST_DEPTH * len(full))
        depths = 1 << np.frexp(counts - 1)[1]  # The next power of two.
        numbers, results = [], []
        for depth in np.unique(depths[counts > _FIRST_DEPTH]).tolist():
            alike = full[depths == depth]
            for start, stop in in_steps(0, len(alike), self._step(depth)):
                numbers.append(alike[start:stop])
                results.append(self._scan_to(queries.chosen(alike[start:stop]), depth))
        return found.replaced(np.concatenate(numbers), Candidates.stacked(results)) if results else found

    def _count_up_to(self, queries: Queries, room: int) -> np.ndarray:
        """Each query's number of candidates. Refuses the search as soon as they pass `room`."""
        counts, start, size = np.zeros(len(queries), np.int64), 0, _FIRST_COUNTED
        while start < len(queries) and counts.sum() <= room:
            stop = min(start + min(size, self._step(1)), len(queries))
            counts[start:stop] = self._count(queries.between(start, stop), self.limit)
            start, size = stop, 2 * size
        if counts.sum() > room:
            raise too_many_matches(self.max_matches)
        return counts

    def _count(self, queries: Queries, limit: Limit) -> np.ndarray:
        assert queries.vectors is not None
        collector = CountCollector(self.cells, self._rotated(queries), self.cluster)
        collector.visit(probes_within(collector, queries.vectors, limit, self.policy))
        return collector.found()

    def _scan_to(self, queries: Queries, depth: int) -> Candidates:
        assert queries.vectors is not None
        collector = RowCollector(self.cells, self._rotated(queries), self.cluster, depth, 1)
        collector.visit(probes_within(collector, queries.vectors, self.limit, self.policy))
        return unpacked(collector.found())


def probes_within(collector: Collector, vectors: np.ndarray, limit: Limit, policy: ProbePolicy) -> np.ndarray:
    """Set each query's bound, and choose its lists as if its k-th hit had been found there."""
    probes = Probes(collector.cells, collector.queries)
    first = probes.nearest(np.arange(len(vectors)), policy.first)
    collector.bounds[:] = limit.bounds(collector.quantiser, vectors, probes.nearest_scores)
    return first | probes.further(policy, collector.bounds)
