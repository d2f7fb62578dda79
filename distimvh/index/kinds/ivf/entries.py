"""Some inverted lists laid out for the scan: their whole codes, or their entries on the leading axes before those."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from distimvh.encoding.leading_quantiser import LeadingQuantiser
from distimvh.encoding.quantiser import Quantiser
from distimvh.kernels.ivf.bounded_scan import bounded_scan, own_queue
from distimvh.kernels.ivf.codes import copy_included, place
from distimvh.kernels.ivf.first_stage import Search, room_for
from distimvh.kernels.ivf.leading import SecondStage, empty_stage, place_entries
from distimvh.kernels.ivf.products import TILE
from distimvh.kernels.ivf.scan import NONE_EXCLUDED, QueryBatch, scan
from distimvh.kernels.ivf.shortlist import TAIL_WEIGHT, shortlist
from distimvh.kernels.ivf.tiles import Tiles, empty_tiles, scratch_for
from distimvh.ranges import concatenated


class ScanRequest(NamedTuple):
    """One scan: the queries' points, their probes, a bit for each excluded row, and what keeps the hits.

    `depth` hits fill a query's bound.
    """

    points: np.ndarray
    probes: np.ndarray
    excluded: np.ndarray
    state: Any
    depth: int

    def kept_by(self, state: Any) -> "ScanRequest":
        return ScanRequest(self.points, self.probes, self.excluded, state, self.depth)


@dataclass(frozen=True)
class Entries:
    """The lists from number `start` on. If `is_pruned`, the rows that a request excludes have been left out already."""

    quantiser: Quantiser
    start: int
    tiles: Tiles
    is_pruned: bool

    @property
    def nbytes(self) -> int:
        return self.tiles.nbytes

    def place(self, records: np.ndarray, lists: np.ndarray, counts: np.ndarray, first_row: int) -> None:
        """Append `counts[i]` of the records to list `start + lists[i]`. Their numbers count from `first_row`."""
        grid, is_product = self.quantiser.grid, self.quantiser.is_product
        place(grid, records, lists, counts, self.tiles, first_row=first_row, is_product=is_product)

    def scan(self, request: ScanRequest) -> None:
        """Offer the request's state the rows that its queries probe. Those lists must have been placed."""
        batch = QueryBatch(request.points, self.quantiser.centres, self.quantiser.is_product, self._excluded(request))
        scan(self.tiles, self.start, batch, request.probes, scratch_for(request.points.shape[1]), request.state)

    def _excluded(self, request: ScanRequest) -> np.ndarray:
        return NONE_EXCLUDED if self.is_pruned else request.excluded

    def slots(self, wanted: np.ndarray) -> np.ndarray:
        """The slots of the rows of the lists in a mask, ascending."""
        return concatenated(TILE * self.tiles.starts[:-1][wanted], self.tiles.sizes[wanted])

    def only(self, wanted: np.ndarray) -> Self:
        """The same entries, with no rows in the lists outside a mask. It copies no row."""
        return replace(self, tiles=self.tiles._replace(sizes=self.tiles.sizes * wanted))

    def pruned(self, wanted: np.ndarray, excluded: np.ndarray) -> Self:
        """A copy of the lists in a mask, without the rows that have a bit in `excluded`."""
        lists, dim = np.flatnonzero(wanted), 4 * self.tiles.codes.shape[1]
        counted = empty_tiles(np.zeros(len(wanted), np.int64), dim)
        copy_included(self.tiles, lists, excluded, counted)
        copy = empty_tiles(counted.sizes, dim)
        copy_included(self.tiles, lists, excluded, copy)
        return replace(self, tiles=copy, is_pruned=True)


@dataclass(frozen=True)
class LeadingEntries(Entries):
    """The tiles hold values on the leading axes, and `stage` the whole codes."""

    quantiser: LeadingQuantiser
    stage: SecondStage

    @property
    def nbytes(self) -> int:
        return self.tiles.nbytes + sum(array.nbytes for array in self.stage)

    def place(self, records: np.ndarray, lists: np.ndarray, counts: np.ndarray, first_row: int) -> None:
        book, stage = self.quantiser.codebook, self.stage
        place_entries(book, records, lists, counts, self.tiles, stage, first_list=self.start, first_row=first_row)

    def scan(self, request: ScanRequest) -> None:
        bounded_scan(*self._arguments(request, 0), own_queue(), request.state)

    def shortlist(self, request: ScanRequest, margin: float) -> Iterator[np.ndarray]:
        """Lower the cuts in the request's state, and yield the entries within them. See `kernels/ivf/shortlist.py`."""
        return shortlist(self._arguments(request, TAIL_WEIGHT), request.state, margin)

    def _arguments(self, request: ScanRequest, tail_weight: float) -> tuple[Any, ...]:
        search = Search(request.points, request.probes, self._excluded(request), np.float32(tail_weight), request.depth)
        return self.tiles, self.stage, self.start, self.quantiser.codebook, search, room_for(self.quantiser.n_axes)

    def pruned(self, wanted: np.ndarray, excluded: np.ndarray) -> Self:
        """The whole codes stay where they are."""
        copy, slots = super().pruned(wanted, excluded), self.slots(wanted)
        rows, places = self.tiles.rows[slots], copy.slots(wanted)
        slots = slots[excluded[rows >> 3] << (rows & 7) & 0x80 == 0]
        stage = empty_stage(copy.tiles, 0)._replace(homes=np.zeros_like(copy.tiles.rows), lines=self.stage.lines)
        stage.homes[places] = slots
        for name in ("norms", "factors", "tails"):
            getattr(stage, name)[places] = getattr(self.stage, name)[slots]
        return replace(copy, stage=stage)


def empty_entries(quantiser: Quantiser, start: int, room: np.ndarray) -> Entries:
    """With room for so many rows in each list from `start` on."""
    if isinstance(quantiser, LeadingQuantiser):
        tiles = empty_tiles(room, quantiser.n_axes)
        return LeadingEntries(quantiser, start, tiles, False, empty_stage(tiles, quantiser.dim))
    return Entries(quantiser, start, empty_tiles(room, quantiser.dim), False)


def bytes_per_entry(quantiser: Quantiser) -> int:
    """About what a row takes in a cache."""
    return quantiser.dim + 16 + (quantiser.n_axes + 44 if isinstance(quantiser, LeadingQuantiser) else 0)
