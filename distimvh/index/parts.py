"""The rows of a shard that a search may return: those that are not deleted, and pass its filter."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.cache import CACHE
from distimvh.kernels.hamming.topk import ScanInput, scan_input
from distimvh.sources.base import Sized
from distimvh.storage.files import identity
from distimvh.storage.manifest import Tombstones
from distimvh.storage.segment import StoredShard
from distimvh.storage.snapshot import Snapshot
from distimvh.storage.tombstones import between, read_tombstones

if TYPE_CHECKING:
    from distimvh.index.filters import Filter

_GATHER_BELOW = 0.4  # Under this share of eligible rows, copying them out beats scanning past the others.


@dataclass(frozen=True)
class ShardPart:
    shard: StoredShard
    tombstones: Tombstones | None = None
    where: "Filter | None" = None

    @property
    def nbytes(self) -> int:
        return self.shard.record.n_rows * self.shard.layout.n_bytes

    def _live(self) -> np.ndarray | None:
        shard = self.shard
        dead = between(read_tombstones(shard.folder.parent.parent, self.tombstones), shard.start, shard.stop)
        if not len(dead):
            return None
        mask = np.ones(shard.record.n_rows, bool)
        mask[shard.positions(dead)] = False
        return mask

    def eligible(self) -> np.ndarray | None:
        """A mask over the shard's positions; None if all count."""
        shard, live = self.shard, None
        if self.tombstones:
            live = CACHE.get((self.tombstones.digest, shard.folder.url, shard.number, shard.start), self._live)
        if self.where is None:
            return live
        return self.where.mask(shard) if live is None else self.where.mask(shard) & live

    def in_row_order(self) -> np.ndarray:
        """The eligible positions."""
        mask = self.eligible()
        return np.arange(self.shard.record.n_rows) if mask is None else np.flatnonzero(mask)

    def run(self) -> ScanInput:
        if self.where:
            return self._run()
        key = identity(*self.shard.file("codes")), self.shard.start, self.tombstones and self.tombstones.digest
        return CACHE.get(key, lambda: Sized(self._run(), self.nbytes)).array

    def _run(self) -> ScanInput:
        codes, offsets, mask = self.shard.column("codes"), self.shard.offsets(), self.eligible()
        if mask is not None and np.count_nonzero(mask) < _GATHER_BELOW * len(mask):
            kept = np.flatnonzero(mask)
            return scan_input(codes.take(kept, axis=0), self.shard.start, kept if offsets is None else offsets[kept])
        return scan_input(codes, self.shard.start, offsets, mask)


def shard_parts(snapshot: Snapshot, where: Any = None) -> list[ShardPart]:
    condition = None
    if where is not None and not (isinstance(where, list | tuple) and not where):
        from distimvh.index.filters import make_filter

        condition = make_filter(snapshot, where)
    return [ShardPart(shard, snapshot.manifest.tombstones, condition) for shard in snapshot.shards]
