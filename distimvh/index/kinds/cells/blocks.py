"""Neighbouring shards of imh-cells, regrouped by cell for the scan.

Shards are stored in row order, like any others. A task groups a block's rows once, deleted or not, and caches that.
A deleted row only gets an infinite norm, so a delete costs one copy of the norms of the blocks that it touches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from distimvh.cache import CACHE
from distimvh.index.rows.eligible import ShardPart
from distimvh.kernels.cells.scan import CellRows, make_block
from distimvh.storage.files import identity

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping

_BLOCK_BYTES = 40 << 20
_COLUMNS = ("codes", "cells", "norms")
_GROUP = np.dtype("V16")  # NumPy moves one such value much faster than a line of two int64.


@dataclass(frozen=True)
class _Grouped:
    block: CellRows
    slots: np.ndarray  # Where in the block each of the shards' rows went.

    @property
    def nbytes(self) -> int:
        return self.block.nbytes + self.slots.nbytes


@dataclass(frozen=True)
class CellBlock:
    """Neighbouring shards whose rows are scanned together, grouped by cell."""

    parts: Sequence[ShardPart]
    n_cells: int
    nbytes: int

    def counts(self) -> np.ndarray:
        """Return the number of eligible rows in each cell."""
        total = np.zeros(self.n_cells, np.int64)
        for part in self.parts:
            count = partial(self._count, part)
            total += count() if part.where else CACHE.get(("counts", part.shard.key), count, version=part.deletions)
        return total

    def load(self) -> CellRows:
        return self._load().block

    def load_with_groups(self, grouping: "Grouping") -> tuple[CellRows, np.ndarray]:
        """The block, and the group of the row in each of its slots."""
        grouped = self._load()

        def place() -> np.ndarray:
            groups, first = np.zeros((len(grouped.block.rows), 2), np.int64), 0
            for part in self.parts:
                own = grouping.of(part.shard)
                if part.where:
                    own = own.take(part.positions(), axis=0)
                groups.view(_GROUP).put(grouped.slots[first : first + len(own)], own.view(_GROUP))
                first += len(own)
            return groups

        if self.parts[0].where:
            return grouped.block, place()
        keys = [grouping.key(part.shard) for part in self.parts]
        return grouped.block, CACHE.get(("slots", keys[0]), place, version=keys)

    def _load(self) -> _Grouped:
        if self.parts[0].where:
            return self._group([part.eligible() for part in self.parts])
        first = self.parts[0].shard.key  # An add makes the last block longer, and its new grouping replaces the old.
        shards = [(identity(*part.shard.file("codes")), part.shard.start) for part in self.parts]
        grouped = CACHE.get(("cells", first), lambda: self._group([None] * len(self.parts)), version=shards)
        deletions = [part.deletions for part in self.parts]
        if not any(deletions):
            return grouped
        norms = CACHE.get(("norms", first), lambda: self._live_norms(grouped), version=(shards, deletions))
        return _Grouped(grouped.block._replace(norms=norms), grouped.slots)

    def _count(self, part: ShardPart) -> np.ndarray:
        cells, mask = part.shard.column("cells"), part.eligible()
        return np.bincount(cells if mask is None else cells[mask], minlength=self.n_cells)

    def _group(self, masks: Sequence[np.ndarray | None]) -> _Grouped:
        pieces = []
        for part, mask in zip(self.parts, masks, strict=True):
            columns = [*map(part.shard.column, _COLUMNS), part.shard.rows()]
            if mask is not None:
                columns = [column.compress(mask, axis=0) for column in columns]
            pieces.append(tuple(columns))
        return _Grouped(*make_block(pieces, self.n_cells))

    def _live_norms(self, grouped: _Grouped) -> np.ndarray:
        norms, first = grouped.block.copy_norms(), 0
        for part in self.parts:
            if (live := part.eligible()) is not None:
                norms[grouped.slots[first + np.flatnonzero(~live)]] = np.inf
            first += part.shard.record.n_rows
        return norms


def cell_blocks(parts: Sequence[ShardPart], n_cells: int) -> list[CellBlock]:
    """Pack `parts` into blocks from the first shard on, so that an add changes no block but the last."""
    blocks, start, size = [], 0, 0
    for number, part in enumerate(parts):
        size += part.nbytes
        if number + 1 == len(parts) or size + parts[number + 1].nbytes > _BLOCK_BYTES:
            blocks.append(CellBlock(parts[start : number + 1], n_cells, size))
            start, size = number + 1, 0
    return blocks
