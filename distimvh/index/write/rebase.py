"""Carrying a change over to a version that another writer made meanwhile, at the cost of what that writer changed."""

from collections.abc import Callable

from distimvh.index.rows.columns import is_live
from distimvh.index.rows.eligible import shard_parts
from distimvh.storage.row_set import RowSet
from distimvh.storage.snapshot import Snapshot
from distimvh.storage.tombstones import read_tombstones


def rows_lost(old: Snapshot, new: Snapshot) -> RowSet:
    """Return the rows that are live in `old` and not in `new`, a later version."""
    before, after = old.manifest, new.manifest
    unchanged = set(before.tombstones)
    lost = read_tombstones(new.root, [piece for piece in after.tombstones if piece not in unchanged]) - old.deleted
    lost -= RowSet.of(lost.between(before.next_row, after.next_row))
    if after.next_row - after.stored_rows > before.next_row - before.stored_rows:  # Rows have been dropped, too.
        kept = {shard.key for shard in new.shards}
        for part in shard_parts(old, [shard for shard in old.shards if shard.key not in kept]):
            rows = part.rows()
            lost |= RowSet.of(rows[~is_live(new, rows)])
    return lost


class Found:
    """The live rows that a lookup finds, kept up to date as other writers commit.

    `find(snapshot, since)` returns the matching rows from `since` on. A row's items never change, so a later version
    needs a lookup only among its new rows.
    """

    def __init__(self, find: Callable[[Snapshot, int], RowSet], snapshot: Snapshot, rows: RowSet | None = None) -> None:
        self._find, self._snapshot = find, snapshot
        self.rows = find(snapshot, 0) if rows is None else rows

    def at(self, now: Snapshot) -> RowSet:
        """Return the matching live rows of `now`, which must not be older than the last version seen."""
        before = self._snapshot
        if now.manifest.commit != before.manifest.commit:
            self.rows -= rows_lost(before, now)
            if now.manifest.next_row > before.manifest.next_row:
                self.rows |= self._find(now, before.manifest.next_row)
            self._snapshot = now
        return self.rows
