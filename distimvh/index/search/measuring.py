"""Measuring any number of candidates for each query: in the source if that is at hand, and else by the codes."""

from dataclasses import dataclass, replace

import numpy as np

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.handle import Handle
from distimvh.index.originals.distances import NO_ROW
from distimvh.index.search.joins import Confirm, vectors_if_at_hand
from distimvh.index.search.rerank import Reranker
from distimvh.kernels.rerank import Measurer
from distimvh.ranges import in_steps
from distimvh.runners import Runner

_DECODED_AT_ONCE = 1 << 14


class _DecodingReranker(Reranker):
    """Measures the rows that the codes stand for, and reads no source."""

    @property
    def can_travel(self) -> bool:
        return True

    def distances(self, grid: np.ndarray, rows: np.ndarray, queries: Queries, runner: Runner) -> np.ndarray:
        assert queries.vectors is not None
        kind, distances, places = self.vectors.kind, np.full(grid.shape, np.inf), np.argwhere(grid != NO_ROW)
        measurer = Measurer(queries.vectors, str(kind.settings.metric), distances)
        for start, stop in in_steps(0, len(rows), _DECODED_AT_ONCE):
            distinct, positions = np.unique(rows[start:stop], return_inverse=True)
            decoded, _ = kind.as_queries(self.vectors.snapshot, distinct)
            assert decoded is not None
            measurer.measure(decoded, 0, np.column_stack([places[start:stop], positions]))
        return distances


@dataclass(frozen=True)
class Measuring:
    """Measures candidates, and orders them by (distance, row). Without the source, the distances `are_estimates`."""

    reranker: Reranker
    are_estimates: bool

    @classmethod
    def of(cls, handle: Handle) -> "Measuring":
        if vectors := vectors_if_at_hand(handle):
            return cls(Reranker(vectors, 0), False)
        return cls(_DecodingReranker(replace(handle.vectors(), originals=()), 0), True)

    def vectors_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the vectors of ascending rows, as they are measured."""
        stored = self.reranker.vectors
        vectors = stored.kind.as_queries(stored.snapshot, rows)[0] if self.are_estimates else stored.gather(rows)
        assert vectors is not None
        return vectors

    def ordered(self, found: Candidates, queries: Queries, runner: Runner) -> Candidates:
        return Confirm(self.reranker, np.inf).refine(found, queries, runner)
