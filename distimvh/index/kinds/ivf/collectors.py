"""What a batch of queries has found so far in the cells that it has visited: its best rows, or its best groups."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.cache import CACHE
from distimvh.encoding.centroids import Centroids
from distimvh.encoding.quantiser import Quantiser, bonuses
from distimvh.index.candidates import offsets_of
from distimvh.index.kinds.base import Kind
from distimvh.index.kinds.ivf.calibration import Calibration, load_calibration
from distimvh.index.kinds.ivf.exclusion import Exclusion
from distimvh.index.kinds.ivf.shelves import CellStore, Shelf
from distimvh.kernels.groups import Pool, Quota, add_hits, cuts_of, make_pool, sorted_hits
from distimvh.kernels.hamming.topk import NO_HIT, ROW_BITS
from distimvh.kernels.ivf.best import UNBOUNDED, BestGroups, Tally, estimates_of, make_best, offer_all
from distimvh.kernels.ivf.scan import NONE_EXCLUDED, Batch, no_visits, renumber, scan, visitors
from distimvh.kernels.ivf.tiles import Tiles, scratch_for
from distimvh.kernels.jit import frozen
from distimvh.runners import Runner

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping

_GATHER_BELOW = 0.3  # Under this share of eligible rows, copying them out beats scanning past the others,
_GATHER_FROM_VISITS = 6  # if a cell has this many visitors.
_CROWDED_FROM = 4  # Times the mean size of a list. A longer one may be mostly copies of a row,
_THINNED_FROM_VISITS = 32  # which are worth leaving out for so many visitors.


@dataclass(frozen=True)
class Cells:
    """All that a task needs to scan one version's eligible rows."""

    kind: Kind
    store: CellStore
    exclusion: Exclusion

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("kind", "store", "exclusion")}

    @cached_property
    def quantiser(self) -> Quantiser:
        return self.kind.quantiser()  # type: ignore[attr-defined]

    @cached_property
    def calibration(self) -> Calibration | None:
        return load_calibration(self.exclusion.snapshot)

    def with_calibration(self, calibration: Calibration) -> "Cells":
        """The same lists for this process alone, with a calibration that is not stored yet."""
        cells = replace(self)
        vars(cells)["calibration"] = calibration
        return cells

    @cached_property
    def ranking(self) -> Centroids:
        """The centroids of the lists with an eligible row."""
        ranking, lists = self.quantiser.ranking, self.exclusion.lists
        if self.quantiser.is_product and self.radii is not None:
            key, version = ("ranking", self.store.root.url), (self.quantiser, self.calibration)
            ranking = CACHE.get(key, partial(ranking.with_bonuses, bonuses(self.radii)), version=version)
        return ranking if lists is None else ranking.only(lists)

    @cached_property
    def n_eligible_lists(self) -> int:
        lists = self.exclusion.lists
        return self.store.n_cells if lists is None else int(np.count_nonzero(lists))

    @cached_property
    def radii(self) -> np.ndarray | None:
        """Each list's radius, or its spread for the inner product, if the calibration or the model has them."""
        if self.calibration and len(self.calibration.radii):
            return self.calibration.radii
        return self.quantiser.spreads if self.quantiser.is_product else None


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
    def progress(self) -> tuple[np.ndarray, np.ndarray]:
        """Each query's k-th estimate, which is infinite while it lacks k hits; and whether it has all that it keeps."""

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
        tiles, scratch = shelf.tiles, scratch_for(batch.queries.shape[1])
        if thinned := self._without_surplus_copies(shelf, batch.excluded, visits):
            is_thinned, fewer = thinned
            scan(fewer, shelf.start, batch._replace(excluded=NONE_EXCLUDED), visits, scratch, self._best)
            tiles, wanted = tiles._replace(sizes=tiles.sizes * ~is_thinned), wanted & ~is_thinned
        if self.cells.exclusion.n_eligible < _GATHER_BELOW * self.cells.store.n_rows:
            n_visits = np.bitwise_count(visits[:, shelf.start : shelf.stop]).sum()
            if n_visits >= _GATHER_FROM_VISITS * np.count_nonzero(wanted):
                tiles, batch = shelf.without(wanted, batch.excluded), batch._replace(excluded=NONE_EXCLUDED)
        scan(tiles, shelf.start, batch, visits, scratch, self._best)

    def _without_surplus_copies(
        self, shelf: Shelf, excluded: np.ndarray, visits: np.ndarray
    ) -> tuple[np.ndarray, Tiles] | None:
        """The mask of a shelf's lists that are mostly copies, and those lists with only as many as a query keeps."""
        if len(self.queries) < _THINNED_FROM_VISITS:
            return None
        store, sizes, depth = self.cells.store, shelf.tiles.sizes, self._best.k
        long = np.flatnonzero(sizes > _CROWDED_FROM * max(store.n_rows // store.n_cells, depth))
        busy = long[np.bitwise_count(visits[:, shelf.start + long]).sum(axis=0) >= _THINNED_FROM_VISITS]
        crowds = {cell: copies for cell in busy.tolist() if 2 * (copies := shelf.copies(cell)).n_distinct < sizes[cell]}
        if not crowds:
            return None
        left_out = np.zeros(8 * -(-self.cells.exclusion.snapshot.manifest.next_row // 8), bool)
        for copies in crowds.values():
            left_out[copies.surplus(excluded, depth)] = True
        is_thinned = np.isin(np.arange(len(sizes)), list(crowds))
        bitmap = np.packbits(left_out) | excluded[: len(left_out) // 8] if len(excluded) else np.packbits(left_out)
        return is_thinned, shelf.without(is_thinned, frozen(bitmap, np.uint8))

    def progress(self) -> tuple[np.ndarray, np.ndarray]:
        keys = self._best.sorted_keys()
        return estimates_of(keys[:, self._rank - 1] >> ROW_BITS), keys[:, -1] != NO_HIT

    def arguments(self, numbers: np.ndarray) -> tuple[Any, ...]:
        return self._best.k, self._rank

    def found(self) -> np.ndarray:
        return self._best.sorted_keys()

    def absorb(self, numbers: np.ndarray, found: np.ndarray) -> None:
        offer_all(self._best, numbers, frozen(found, np.int64))


class CountCollector(Collector):
    """Counts the rows within each query's bound."""

    def __init__(self, cells: Cells, queries: np.ndarray, cluster: Runner | None) -> None:
        super().__init__(cells, queries, cluster)
        self._tally = Tally(np.zeros(len(queries), np.int64), np.full(len(queries), UNBOUNDED))

    @property
    def bounds(self) -> np.ndarray:
        return self._tally.bounds

    def scan_shelf(self, shelf: Shelf, wanted: np.ndarray, batch: Batch, visits: np.ndarray) -> None:
        scan(shelf.tiles, shelf.start, batch, visits, scratch_for(batch.queries.shape[1]), self._tally)

    def progress(self) -> tuple[np.ndarray, np.ndarray]:
        return self.bounds, np.ones(len(self.queries), bool)

    def arguments(self, numbers: np.ndarray) -> tuple[Any, ...]:
        return ()

    def found(self) -> np.ndarray:
        return self._tally.counts

    def absorb(self, numbers: np.ndarray, found: np.ndarray) -> None:
        self._tally.counts[numbers] += found


class GroupCollector(Collector):
    """Keeps each query's best groups in a pool. The distance of group number `rank` decides its further lists."""

    def __init__(
        self,
        cells: Cells,
        queries: np.ndarray,
        cluster: Runner | None,
        pool: "Pool | tuple[Quota, np.ndarray]",
        grouping: "Grouping",
        rank: int,
    ) -> None:
        super().__init__(cells, queries, cluster)
        self._pool = pool if isinstance(pool, Pool) else make_pool(len(queries), *pool)
        self._grouping, self._rank, self._bounds = grouping, rank, np.full(len(queries), UNBOUNDED)

    @property
    def bounds(self) -> np.ndarray:
        return self._bounds

    def scan_shelf(self, shelf: Shelf, wanted: np.ndarray, batch: Batch, visits: np.ndarray) -> None:
        groups = shelf.groups(wanted, self.cells.exclusion.snapshot, self._grouping)
        best = BestGroups(self._pool, frozen(groups, np.int64), self._bounds)
        scan(shelf.tiles, shelf.start, batch, visits, scratch_for(batch.queries.shape[1]), best)

    def progress(self) -> tuple[np.ndarray, np.ndarray]:
        cuts = cuts_of(self._pool)
        np.minimum(self._bounds, estimates_of(cuts >> ROW_BITS, upper=True), out=self._bounds)
        if self._pool.n_extra:  # Its hits are rows, so only the cut is known to be a group's.
            return estimates_of(cuts >> ROW_BITS), cuts != NO_HIT
        keys, _, counts = sorted_hits(self._pool)
        kth = np.full(len(counts), NO_HIT)
        kth[counts >= self._rank] = keys[offsets_of(counts)[:-1][counts >= self._rank] + self._rank - 1]
        return estimates_of(kth >> ROW_BITS), cuts != NO_HIT

    def arguments(self, numbers: np.ndarray) -> tuple[Any, ...]:
        quota = Quota(self._pool.n_groups, self._pool.n_extra)
        return (quota, self._pool.own_rows[numbers]), self._grouping, self._rank

    def found(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return sorted_hits(self._pool)

    def absorb(self, numbers: np.ndarray, found: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
        keys, groups, own_counts = found
        counts = np.zeros(len(self.queries), np.int64)
        counts[numbers] = own_counts
        add_hits(self._pool, keys, groups, offsets_of(counts))
