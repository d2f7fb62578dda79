"""Searching the cells of `nearest`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.kinds.grouped import RowScanner
from distimvh.index.kinds.ivf.collectors import Cells, Collector, GroupCollector, RowCollector
from distimvh.index.kinds.ivf.policy import ProbePolicy
from distimvh.index.kinds.ivf.precision import standard_errors
from distimvh.index.kinds.ivf.probing import probe
from distimvh.index.kinds.scanner import CloseCallTest, Route, unpacked
from distimvh.kernels.groups import Pool
from distimvh.kernels.ivf.best import estimates_of
from distimvh.ranges import in_steps
from distimvh.runners import Runner
from distimvh.sources.memory import ArraySource

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping

_SMALL_INDEX_BYTES = 16 << 20  # Every worker of a cluster may hold this much, and take a share of the queries.
_THREAD_QUERIES = 64  # Fewer are not worth a thread.
_TASK_BYTES = 96 << 20  # For the visits and the hits of the queries that pass over the cells together.


@dataclass(frozen=True)
class IvfScanner(RowScanner):
    """A score is the top 26 bits of an estimate, in the model's frame. The `rank`-th hit decides a query's cells.

    It has no parts. Threads split the queries. On a cluster it runs on the driver, and sends each query to the workers
    that own its cells.
    """

    cells: Cells
    policy: ProbePolicy
    rank: int
    cluster: Runner | None = None
    test: CloseCallTest | None = None

    def close_call_test(self) -> CloseCallTest | None:
        return self.test

    @property
    def reads_vectors(self) -> bool:
        return True

    @property
    def query_bytes(self) -> int:
        return self.cells.store.n_cells // 2 + 4 * self.cells.quantiser.dim

    @property
    def queries_at_once(self) -> int:
        return _TASK_BYTES // (self.query_bytes + 24 * self.depth)

    def prepare(self, queries: Queries) -> Queries:
        return queries  # Their values are checked as they are rotated.

    def route(self, queries: Queries, runner: Runner) -> Route:
        n = len(queries)
        if cluster := _owners(self.cells, runner):
            return Route([(0, n)], [replace(self, cluster=cluster)], on_driver=True)
        step = max(_THREAD_QUERIES, -(-n // runner.slots))
        return Route(in_steps(0, n, step) or [(0, 0)], [self])

    def best(self, queries: Queries) -> Candidates:
        collector = RowCollector(self.cells, self._rotated(queries), self.cluster, self.depth, self.rank)
        errors = self._probe(collector)
        return replace(unpacked(collector.found()), errors=errors)

    def fill(self, pool: Pool, queries: Queries, grouping: "Grouping") -> np.ndarray | None:
        if not self.depth:
            return None
        rank = min(self.rank, pool.n_groups)
        return self._probe(GroupCollector(self.cells, self._rotated(queries), self.cluster, pool, grouping, rank))

    def _probe(self, collector: Collector) -> np.ndarray | None:
        """Fill the collector. Returns the standard error of each query's estimates, if they will be tested."""
        cells, probes = self.cells, probe(collector, self.policy)
        if self.test is None:
            return None
        radii = np.sqrt(probes.nearest_scores.clip(0)) if cells.radii is None else cells.radii[probes.nearest_lists]
        return standard_errors(cells.quantiser, collector.progress()[0], probes.nearest_scores, radii)

    def _rotated(self, queries: Queries) -> np.ndarray:
        assert queries.vectors is not None
        bad, rotated = self.cells.quantiser.rotate_queries(queries.vectors)
        if bad >= 0:
            raise ArraySource(queries.vectors, queries.name).bad_row(queries.first + bad, queries.vectors[bad])
        return rotated

    def hamming(self, found: Candidates, queries: Queries, runner: Runner) -> None:
        return None

    def estimated(self, found: Candidates, queries: Queries) -> Candidates:
        if found.distances is not None:
            return found
        if not len(found.rows):
            return replace(found, distances=np.empty(0))
        assert queries.vectors is not None
        distances = self.cells.quantiser.distances(estimates_of(found.scores), queries.vectors, found.counts)
        return replace(found, distances=distances)


def _owners(cells: Cells, runner: Runner) -> Runner | None:
    """The runner, if the cells are to be shared out among its workers."""
    is_large = not runner.shares_memory and cells.store.n_rows * cells.quantiser.dim > _SMALL_INDEX_BYTES
    return runner if is_large else None
