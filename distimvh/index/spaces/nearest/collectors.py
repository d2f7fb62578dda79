"""What a batch of queries has found so far in the cells that it has visited: its best rows, or its best groups."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.encoding.quantiser import Quantiser
from distimvh.index.candidates import offsets_of
from distimvh.index.spaces.base import Space
from distimvh.index.spaces.nearest.exclusion import Exclusion
from distimvh.index.spaces.nearest.shelves import CellStore, Shelf
from distimvh.kernels.groups import Pool, Quota, add_hits, cuts_of, make_pool, sorted_hits
from distimvh.kernels.hamming.topk import NO_HIT, ROW_BITS
from distimvh.kernels.jit import frozen
from distimvh.kernels.nearest.best import UNBOUNDED, BestGroups, estimates_of, make_best, offer_all
from distimvh.kernels.nearest.scan import NONE_EXCLUDED, Batch, no_visits, renumber, scan, visitors
from distimvh.kernels.nearest.tiles import scratch_for
from distimvh.runners import Runner

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping

_GATHER_BELOW = 0.3  # Under this share of eligible rows, copying them out beats scanning past the others,
_GATHER_FROM_VISITS = 6  # if a cell has this many visitors.


@dataclass(frozen=True)
class Cells:
    """All that a task needs to scan one version's eligible rows."""

    space: Space
    store: CellStore
    exclusion: Exclusion

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("space", "store", "exclusion")}

    @cached_property
    def quantiser(self) -> Quantiser:
        return self.space.quantiser()  # type: ignore[attr-defined]


class Collector(ABC):
    """It scans in this process, unless it is given the `cluster` whose workers own the cells."""

    def __init__(self, cells: Cells, queries: np.ndarray, cluster: Runner | None) -> None:
        self.cells, self.quantiser, self._cluster = cells, cells.quantiser, cluster
        self.queries = frozen(queries, np.float32)

    def visit(self, visits: np.ndarray) -> None:
        """No query may visit a cell twice."""
        if self._cluster is None:
            self.scan_range(visits, 0, self.quantiser.n_cells)
            return
        tasks, seats, asked = [], [], []
        for seat, (start, stop) in enumerate(self.cells.store.split(0, self.quantiser.n_cells, self._cluster.slots)):
            if len(numbers := visitors(visits[:, start:stop])):
                own = _Visit(self.queries[numbers], self.bounds[numbers], _only(visits[:, start:stop], numbers), start)
                tasks.append((type(self), self.cells, self.arguments(numbers), own))
                seats.append(seat)
                asked.append(numbers)
        for numbers, found in zip(asked, self._cluster.run(visit_cells, tasks, sticky=seats), strict=True):
            self.absorb(numbers, found)

    def scan_range(self, visits: np.ndarray, start: int, stop: int) -> None:
        store, quantiser, visits = self.cells.store, self.quantiser, frozen(visits, np.uint64)
        batch = Batch(self.queries, quantiser.centres, quantiser.is_product, self.cells.exclusion.bitmap())
        visited = np.bitwise_or.reduce(visits, axis=0) != 0
        for low, high in store.shelves(quantiser, start, stop):
            if (wanted := visited[low:high]).any():
                shelf = store.shelf(quantiser, low, high)
                shelf.load(wanted)
                self.scan_shelf(shelf, wanted, batch, visits)

    @property
    @abstractmethod
    def bounds(self) -> np.ndarray:
        """For each query, an estimate that no better hit can pass."""

    @abstractmethod
    def scan_shelf(self, shelf: Shelf, wanted: np.ndarray, batch: Batch, visits: np.ndarray) -> None: ...

    @abstractmethod
    def reach(self) -> np.ndarray:
        """For each query, the estimate that decides its other cells. It is infinite while the query lacks hits."""

    @abstractmethod
    def arguments(self, numbers: np.ndarray) -> tuple[Any, ...]:
        """The further ones of a collector of this kind for some of the queries."""

    @abstractmethod
    def found(self) -> Any: ...

    @abstractmethod
    def absorb(self, numbers: np.ndarray, found: Any) -> None:
        """Take in what such a collector has `found`."""


@dataclass(frozen=True)
class _Visit:
    """The queries that go to one worker, and their visits to its cells, which begin at `first_cell`."""

    queries: np.ndarray
    bounds: np.ndarray
    visits: np.ndarray
    first_cell: int


def _only(visits: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The visits of some queries, numbered afresh."""
    own = no_visits(len(numbers), visits.shape[1])
    renumber(frozen(visits, np.uint64), numbers, own)
    return own


def visit_cells(kind: Any, cells: Cells, arguments: tuple[Any, ...], visit: _Visit) -> Any:
    collector = kind(cells, visit.queries, None, *arguments)
    collector.bounds[:] = visit.bounds
    stop = visit.first_cell + visit.visits.shape[1]
    collector.scan_range(np.pad(visit.visits, ((0, 0), (visit.first_cell, 0))), visit.first_cell, stop)
    return collector.found()


class RowCollector(Collector):
    """Keeps `depth` rows, of which number `rank` gives the reach."""

    def __init__(self, cells: Cells, queries: np.ndarray, cluster: Runner | None, depth: int, rank: int) -> None:
        super().__init__(cells, queries, cluster)
        self._best, self._rank = make_best(len(queries), depth), rank

    @property
    def bounds(self) -> np.ndarray:
        return self._best.bounds

    def scan_shelf(self, shelf: Shelf, wanted: np.ndarray, batch: Batch, visits: np.ndarray) -> None:
        tiles = shelf.tiles
        if self.cells.exclusion.n_eligible < _GATHER_BELOW * self.cells.store.n_rows:
            n_visits = np.bitwise_count(visits[:, shelf.start : shelf.stop]).sum()
            if n_visits >= _GATHER_FROM_VISITS * np.count_nonzero(wanted):
                tiles, batch = shelf.without(wanted, batch.excluded), batch._replace(excluded=NONE_EXCLUDED)
        scan(tiles, shelf.start, batch, visits, scratch_for(batch.queries.shape[1]), self._best)

    def reach(self) -> np.ndarray:
        keys = self._best.sorted_keys()
        return np.where(keys[:, -1] == NO_HIT, np.inf, estimates_of(keys[:, self._rank - 1] >> ROW_BITS))

    def arguments(self, numbers: np.ndarray) -> tuple[Any, ...]:
        return self._best.k, self._rank

    def found(self) -> np.ndarray:
        return self._best.sorted_keys()

    def absorb(self, numbers: np.ndarray, found: np.ndarray) -> None:
        offer_all(self._best, numbers, frozen(found, np.int64))


class GroupCollector(Collector):
    """Fills a pool. Its last group gives the reach."""

    def __init__(
        self,
        cells: Cells,
        queries: np.ndarray,
        cluster: Runner | None,
        pool: "Pool | tuple[Quota, np.ndarray]",
        grouping: "Grouping",
    ) -> None:
        super().__init__(cells, queries, cluster)
        self._pool = pool if isinstance(pool, Pool) else make_pool(len(queries), *pool)
        self._grouping, self._bounds = grouping, np.full(len(queries), UNBOUNDED)

    @property
    def bounds(self) -> np.ndarray:
        return self._bounds

    def scan_shelf(self, shelf: Shelf, wanted: np.ndarray, batch: Batch, visits: np.ndarray) -> None:
        groups = shelf.groups(wanted, self.cells.exclusion.snapshot, self._grouping)
        best = BestGroups(self._pool, frozen(groups, np.int64), self._bounds)
        scan(shelf.tiles, shelf.start, batch, visits, scratch_for(batch.queries.shape[1]), best)

    def reach(self) -> np.ndarray:
        scores = cuts_of(self._pool) >> ROW_BITS
        np.minimum(self._bounds, estimates_of(scores, upper=True), out=self._bounds)
        return estimates_of(scores)

    def arguments(self, numbers: np.ndarray) -> tuple[Any, ...]:
        return (Quota(self._pool.n_groups, self._pool.n_extra), self._pool.own_rows[numbers]), self._grouping

    def found(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return sorted_hits(self._pool)

    def absorb(self, numbers: np.ndarray, found: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
        keys, groups, own_counts = found
        counts = np.zeros(len(self.queries), np.int64)
        counts[numbers] = own_counts
        add_hits(self._pool, keys, groups, offsets_of(counts))
