"""Pairs of a stored row and the earlier rows that its codes put within a distance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distimvh.index.spaces.nearest.collectors import Cells, RowCollector
from distimvh.index.spaces.nearest.near import Limit, probes_within
from distimvh.index.spaces.nearest.records import decoded_rows
from distimvh.index.spaces.nearest.rule import Rule
from distimvh.index.spaces.pairs import PairFinder, joined, make_pairs
from distimvh.kernels.nearest.best import Earliest

# A row is missed as a duplicate if so many earlier rows near it are all dropped, and a later one is kept.
_EARLIEST = 8
_VALUES_AT_ONCE = 1 << 22


class EarliestCollector(RowCollector):
    """Keeps the `depth` earliest rows within each query's bound, of those before its own. It scans in this process."""

    def __init__(self, cells: Cells, queries: np.ndarray, own_rows: np.ndarray, depth: int) -> None:
        super().__init__(cells, queries, None, depth, 1)
        self._best: Any = Earliest(depth, self._best.keys, self._best.bounds, own_rows.astype(np.int64))

    def found(self) -> Any:
        return self._best.hits()


@dataclass(frozen=True)
class NearPairs(PairFinder):
    """Each row's few earliest rows within the limit. Looking no further keeps a crowd of near copies cheap."""

    cells: Cells
    rule: Rule
    limit: Limit

    def pairs(self, rows: np.ndarray) -> np.ndarray:
        step = max(
            64, min(_VALUES_AT_ONCE // self.cells.quantiser.dim, 64 * _VALUES_AT_ONCE // self.cells.store.n_cells)
        )
        return joined([self._batch(rows[first : first + step]) for first in range(0, len(rows), step)])

    def _batch(self, rows: np.ndarray) -> np.ndarray:
        quantiser, vectors = self.cells.quantiser, decoded_rows(self.cells.exclusion.snapshot, rows)
        collector = EarliestCollector(self.cells, quantiser.rotate_queries(vectors)[1], rows, _EARLIEST)
        collector.visit(probes_within(collector, vectors, self.limit, self.rule))
        counts, others, estimates = collector.found()
        return make_pairs(np.repeat(rows, counts), others, quantiser.distances(estimates, vectors, counts))
