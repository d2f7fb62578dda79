"""Recall as ann-benchmarks counts it: a hit is right if it is no farther than the last of the true neighbours."""

from dataclasses import dataclass

import numpy as np

from distimvh.errors import SourceChangedError
from distimvh.index.handle import Handle
from distimvh.index.kinds.base import GroundTruth
from distimvh.index.originals.distances import Exact
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.columns import fetch_column, is_live
from distimvh.metrics.relevance import Listed
from distimvh.sources.base import Source


@dataclass(frozen=True)
class TieJudge:
    """Measures hits and true neighbours alike: in the `vectors`, or without them by Hamming distance."""

    handle: Handle
    queries: Source
    truth: np.ndarray
    vectors: StoredVectors | None

    def holds(self, rows: np.ndarray, first_query: int) -> np.ndarray:
        """Which of each query's hits are as near as one of its true neighbours."""
        asked = np.arange(first_query, first_query + len(rows))
        truth = self.truth[asked]
        is_listed = (truth >= 0) & is_live(self.handle.snapshot, np.maximum(truth, 0).ravel()).reshape(truth.shape)
        distances = self._distances(np.hstack([np.where(is_listed, truth, rows[:, :1]), rows]), asked)
        of_truth, of_hits = np.hsplit(distances, [truth.shape[1]])
        return of_hits <= np.where(is_listed, of_truth, -np.inf).max(axis=1, keepdims=True)

    def _distances(self, grid: np.ndarray, asked: np.ndarray) -> np.ndarray:
        if self.vectors:
            return Exact(self.vectors, self.handle.runner).distances(grid, grid.ravel(), self.queries.take(asked))
        codes = fetch_column(self.handle.snapshot, grid.ravel(), "codes").reshape(*grid.shape, -1)
        return np.bitwise_count(codes ^ self.queries.load(asked[0], asked[-1] + 1)[:, None]).sum(axis=2)


def tie_judge(handle: Handle, truth: GroundTruth) -> TieJudge | None:
    """Return a judge of ties, or None unless the relevant rows are true neighbours whose distances can be measured."""
    settings = handle.manifest.settings
    if not isinstance(truth.relevance, Listed) or truth.view not in (None, settings.view):
        return None
    if settings.model is None:
        return TieJudge(handle, truth.queries, truth.relevance.rows, None)
    try:
        vectors = handle.vectors()
    except SourceChangedError:
        return None
    return None if vectors.first_problem() else TieJudge(handle, truth.queries, truth.relevance.rows, vectors)
