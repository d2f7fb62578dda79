"""Runs of shards whose rows are sorted into buckets together. A worker sorts a run on first use, and caches it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from distimvh.cache import CACHE
from distimvh.index.rows.eligible import ShardPart
from distimvh.kernels.hamming.buckets import Buckets, make_buckets
from distimvh.kernels.jit import frozen
from distimvh.storage.segment import StoredShard

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping

_BLOCK_ROWS = 1 << 20
_GATHER_BELOW = 1 / 16  # Under this share of eligible rows, sorting those alone beats scanning past the others.


class LoadedBlock(NamedTuple):
    """A block's buckets, with each position's eligibility and group. No mask means that every row is eligible."""

    buckets: Buckets
    eligible: np.ndarray | None
    groups: np.ndarray | None


def _fine_codes(shard: StoredShard) -> np.ndarray:
    return shard.column("fine") if shard.layout.fine_bytes else np.empty((shard.record.n_rows, 0), np.uint8)


def _mask(part: ShardPart) -> np.ndarray:
    mask = part.eligible()
    return np.ones(part.shard.record.n_rows, bool) if mask is None else mask


@dataclass(frozen=True)
class BucketBlock:
    """Consecutive shards that share one set of buckets. Positions count through all their stored rows."""

    parts: tuple[ShardPart, ...]

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes + part.shard.record.n_rows * part.shard.layout.fine_bytes for part in self.parts)

    def load(self, grouping: "Grouping | None" = None) -> LoadedBlock | None:
        """Return the block as a scan takes it, or None if no row is eligible."""
        shards, eligible = [part.shard for part in self.parts], None
        if any(part.deletions or part.where for part in self.parts):
            masks = [_mask(part) for part in self.parts]
            eligible = np.concatenate(masks)
            if (n_eligible := np.count_nonzero(eligible)) < _GATHER_BELOW * len(eligible):
                return self._of_positions([np.flatnonzero(mask) for mask in masks], grouping) if n_eligible else None
        keys = [shard.key for shard in shards]
        every_row = [slice(None)] * len(shards)
        buckets = CACHE.get(("buckets", keys[0]), lambda: self._buckets(every_row), version=keys)
        if grouping is None:
            return LoadedBlock(buckets, eligible, None)
        group_keys = [grouping.key(shard) for shard in shards]
        groups = CACHE.get(("buckets", group_keys[0]), lambda: self._groups(every_row, grouping), version=group_keys)
        return LoadedBlock(buckets, eligible, groups)

    def _of_positions(self, chosen: Sequence[np.ndarray], grouping: "Grouping | None") -> LoadedBlock:
        return LoadedBlock(self._buckets(chosen), None, self._groups(chosen, grouping) if grouping else None)

    def _buckets(self, chosen: Sequence[np.ndarray | slice]) -> Buckets:
        """Sort the `chosen` positions of each shard into buckets."""
        pieces = [(part.shard, positions) for part, positions in zip(self.parts, chosen, strict=True)]
        return make_buckets(
            np.concatenate([shard.column("codes")[positions] for shard, positions in pieces]),
            np.concatenate([_fine_codes(shard)[positions] for shard, positions in pieces]),
            np.concatenate([shard.rows()[positions] for shard, positions in pieces]),
        )

    def _groups(self, chosen: Sequence[np.ndarray | slice], grouping: "Grouping") -> np.ndarray:
        pieces = [grouping.of(part.shard)[positions] for part, positions in zip(self.parts, chosen, strict=True)]
        return frozen(np.concatenate(pieces), np.int64)


def bucket_blocks(parts: Sequence[ShardPart]) -> list[BucketBlock]:
    """Cut `parts` into blocks, from the first on, so that an add leaves all but the last block as they are cached."""
    runs: list[list[ShardPart]] = []
    room = 0
    for part in parts:
        if part.shard.record.n_rows > room:
            runs.append([])
            room = _BLOCK_ROWS
        runs[-1].append(part)
        room -= part.shard.record.n_rows
    return [BucketBlock(tuple(run)) for run in runs]
