"""Eligible rows, which a search may return: the rows that are not deleted, and that pass the search's filter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.cache import CACHE
from distimvh.digests import digest_bytes
from distimvh.index.rounds import share_out
from distimvh.runners import Runner
from distimvh.storage.manifest import Tombstones
from distimvh.storage.segment import StoredShard
from distimvh.storage.snapshot import Snapshot
from distimvh.storage.tombstones import covering, read_tombstones, tombstones_by_span

if TYPE_CHECKING:
    from distimvh.index.rows.filters import Filter


@dataclass(frozen=True)
class ShardPart:
    """A shard, and all that a task needs to tell which of the shard's rows are eligible."""

    shard: StoredShard
    tombstones: tuple[Tombstones, ...] = ()
    deletions: str | None = None  # A digest of this shard's deleted rows, so that caches outlast deletes elsewhere.
    where: "Filter | None" = None
    n_deleted: int = 0
    since: int = 0

    @property
    def nbytes(self) -> int:
        return self.shard.record.n_rows * self.shard.layout.n_bytes

    @property
    def n_live(self) -> int:
        return self.shard.record.n_rows - self.n_deleted

    def from_row(self, row: int) -> "ShardPart":
        """Return this part without the rows before `row`, as if they were deleted. The part must have no filter."""
        if row <= self.shard.start:
            return self
        n_deleted = self.shard.record.n_rows - int(np.count_nonzero(self.rows() >= row))
        return replace(self, deletions=f"{self.deletions} and up to {row}", n_deleted=n_deleted, since=row)

    def _live(self) -> np.ndarray:
        shard = self.shard
        dead = read_tombstones(shard.root, self.tombstones).between(shard.start, shard.stop)
        mask = shard.rows() >= self.since if self.since else np.ones(shard.record.n_rows, bool)
        mask[shard.positions(dead)] = False
        return mask

    def eligible(self) -> np.ndarray | None:
        """Return a mask of the shard's eligible positions; None if every position is eligible."""
        live = None
        if self.deletions:
            live = CACHE.get(("live", self.shard.key), self._live, version=self.deletions)
        if self.where is None:
            return live
        passing = self.where.mask(self.shard)
        return passing if live is None else passing & live

    def positions(self) -> np.ndarray:
        """The eligible positions, ascending."""
        mask = self.eligible()
        return np.arange(self.shard.record.n_rows) if mask is None else np.flatnonzero(mask)

    def rows(self) -> np.ndarray:
        """The eligible rows, ascending."""
        rows, mask = self.shard.rows(), self.eligible()
        return rows if mask is None else rows[mask]


def shard_parts(snapshot: Snapshot, shards: Sequence[StoredShard] | None = None) -> list[ShardPart]:
    """Return a part with the live rows of each of `shards`, by default all of the version's shards."""
    by_span = tombstones_by_span(snapshot.manifest.tombstones)

    def part(shard: StoredShard) -> ShardPart:
        dead = snapshot.deleted.between(shard.start, shard.stop) if by_span else ()
        if not len(dead):
            return ShardPart(shard)
        return ShardPart(shard, covering(by_span, shard.start, shard.stop), digest_bytes(dead), n_deleted=len(dead))

    return [part(shard) for shard in (snapshot.shards if shards is None else shards)]


def filtered(snapshot: Snapshot, parts: Sequence[ShardPart], where: Any) -> Sequence[ShardPart]:
    """Return `parts` with the user's filter `where` applied; `parts` itself if there is no filter."""
    if where is None or (isinstance(where, list | tuple) and not where):
        return parts
    from distimvh.index.rows.filters import make_filter

    condition = make_filter(snapshot, where)
    return [replace(part, where=condition) for part in parts]


def nth_rows(parts: Sequence[ShardPart], numbers: np.ndarray) -> np.ndarray:
    """Return the n-th live row for each n in `numbers`, which must be ascending and not empty."""
    starts = np.cumsum([0, *(part.n_live for part in parts)])
    groups = zip(parts, starts, np.split(numbers, numbers.searchsorted(starts[1:-1])), strict=False)
    return np.concatenate([part.rows()[group - start] for part, start, group in groups if len(group)])


def count_eligible(parts: Sequence[ShardPart], runner: Runner, but_one_of: np.ndarray | None = None) -> int:
    """Count the eligible rows; one fewer if any row of `but_one_of` is eligible, since no row finds itself."""
    if but_one_of is None and not (parts and parts[0].where):
        return sum(part.n_live for part in parts)
    rows = np.empty(0, np.int64) if but_one_of is None else np.sort(but_one_of)
    counts = runner.run(_count_in, [(share, rows) for share in share_out(parts, runner.slots)], sticky=True)
    return sum(count for count, _ in counts) - any(holds_some for _, holds_some in counts)


def _count_in(parts: Sequence[ShardPart], rows: np.ndarray) -> tuple[int, bool]:
    """How many rows of these parts are eligible, and whether any of the ascending `rows` is."""
    count, holds_some = 0, False
    for part in parts:
        eligible, asked = part.rows(), rows[slice(*rows.searchsorted([part.shard.start, part.shard.stop]))]
        count, holds_some = count + len(eligible), holds_some or bool(np.isin(asked, eligible).any())
    return count, holds_some
