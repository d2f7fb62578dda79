"""The searcher of an inverted file for every row within a distance."""

from dataclasses import dataclass, replace

import numpy as np

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.kinds.ivf.collectors import Collector, CountCollector, RowCollector
from distimvh.index.kinds.ivf.distance_limits import DistanceLimit, SureLimit, probes_within
from distimvh.index.kinds.ivf.searcher import IvfSearcher
from distimvh.index.rounds import Rounds
from distimvh.limits import too_many_matches

_FIRST_DEPTH = 64
_FIRST_COUNTED = 64  # Queries. Each further step is twice as large, so that a refusal comes early.
_HIT_BYTES = 24


@dataclass(frozen=True)
class JoinSearcher(IvfSearcher):
    """A query that fills its short list of hits has its matches counted, and is then scanned with room for all."""

    limit: DistanceLimit
    max_matches: int

    def search(self, queries: Queries, seats: int) -> Rounds[Candidates]:
        if not len(queries) or not self.ivf.exclusion.n_eligible:
            return Candidates.none(len(queries))
        if len(queries) > 16 * _FIRST_COUNTED:
            sample = yield from self._counts(queries.between(0, _FIRST_COUNTED), self.limit, seats)
            if sample.mean() * len(queries) > self.max_matches:
                yield from self._counts_up_to(queries, self.max_matches, seats)
        found = yield from self._best(queries, _FIRST_DEPTH, seats)
        full = np.flatnonzero(found.counts == _FIRST_DEPTH)
        room = self.max_matches - len(found.rows) + _FIRST_DEPTH * len(full)
        counts = yield from self._counts_up_to(queries.chosen(full), room, seats)
        depths = 1 << np.frexp(counts - 1)[1]  # The next power of two.
        numbers, deeper = [], []
        for depth in np.unique(depths[counts > _FIRST_DEPTH]).tolist():
            numbers.append(full[depths == depth])
            deeper.append((yield from self._best(queries.chosen(numbers[-1]), depth, seats)))
        return found.replaced(np.concatenate(numbers), Candidates.stacked(deeper)) if deeper else found

    def count(self, queries: Queries, seats: int) -> Rounds[int]:
        if not len(queries) or not self.ivf.exclusion.n_eligible:
            return 0
        return int((yield from self._counts(queries, SureLimit(self.limit.distance, False), seats)).sum())

    def estimated(self, found: Candidates, queries: Queries) -> Candidates:
        """A match that was taken in by the margin is reported at the limit."""
        found = super().estimated(found, queries)
        assert found.distances is not None
        return replace(found, distances=np.minimum(found.distances, self.limit.distance))

    def _best(self, queries: Queries, depth: int, seats: int) -> Rounds[Candidates]:
        """At most `depth` candidates of each query."""
        found = []
        for span in self.spans(queries, _HIT_BYTES * depth):
            some = queries.between(*span)
            collector = RowCollector(self.ivf, self.rotated(some), depth, 1)
            yield from self._fill(collector, some, self.limit, seats)
            found.append(Candidates.of_keys(collector.found()))
        return Candidates.stacked(found)

    def _counts_up_to(self, queries: Queries, room: int, seats: int) -> Rounds[np.ndarray]:
        """Each query's number of candidates. Refuses the search as soon as they pass `room` in all."""
        counts, start, size = np.zeros(len(queries), np.int64), 0, _FIRST_COUNTED
        while start < len(queries) and counts.sum() <= room:
            stop = min(start + size, len(queries))
            counts[start:stop] = yield from self._counts(queries.between(start, stop), self.limit, seats)
            start, size = stop, 2 * size
        if counts.sum() > room:
            raise too_many_matches(self.max_matches)
        return counts

    def _counts(self, queries: Queries, limit: DistanceLimit, seats: int) -> Rounds[np.ndarray]:
        counts = []
        for span in self.spans(queries, _HIT_BYTES):
            some = queries.between(*span)
            collector = CountCollector(self.ivf, self.rotated(some))
            yield from self._fill(collector, some, limit, seats)
            counts.append(collector.found())
        return np.concatenate(counts)

    def _fill(self, collector: Collector, queries: Queries, limit: DistanceLimit, seats: int) -> Rounds[None]:
        assert queries.vectors is not None
        for probes in probes_within(collector, queries.vectors, limit, self.policy):
            yield from collector.scan(probes, seats)
