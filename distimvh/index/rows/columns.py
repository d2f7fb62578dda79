"""Reading stored columns by row number. This needs no pyarrow, which an index without items never imports."""

from collections.abc import Iterator

import numpy as np

from distimvh.ranges import pieces_touched
from distimvh.storage.segment import COLUMNS, StoredShard
from distimvh.storage.snapshot import Snapshot


def by_shard(snapshot: Snapshot, rows: np.ndarray) -> Iterator[tuple[StoredShard, np.ndarray]]:
    """Yield each shard whose range holds some of `rows`, with the places in `rows` of those row numbers."""
    numbers = snapshot.starts.searchsorted(rows, "right") - 1
    order = np.argsort(numbers.astype(np.int16) if len(snapshot.shards) < 2**15 else numbers, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if len(group) and numbers[group[0]] >= 0:
            yield snapshot.shards[numbers[group[0]]], group


def is_stored(snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
    """Return a mask of the `rows` that a shard holds, deleted or not."""
    stored = np.zeros(len(rows), bool)
    for shard, group in by_shard(snapshot, rows):
        stored[group] = shard.positions(rows[group]) >= 0
    return stored


def is_live(snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
    return is_stored(snapshot, rows) & ~snapshot.deleted.holds(rows)


def fetch_column(snapshot: Snapshot, rows: np.ndarray, kind: str) -> np.ndarray:
    """Return the values of the stored column `kind`, such as "codes", for `rows`."""
    widths = snapshot.manifest.settings.code_bytes
    shape = (len(rows), widths[kind]) if kind in widths else (len(rows),)
    values = np.empty(shape, snapshot.shards[0].layout.dtype(kind) if snapshot.shards else COLUMNS[kind])
    for shard, group in by_shard(snapshot, rows):
        values[group] = shard.column(kind)[shard.positions(rows[group])]
    return values


def shards_between(snapshot: Snapshot, start: int, stop: int) -> list[StoredShard]:
    """Return the shards that overlap the rows `start` to `stop`."""
    touched = pieces_touched(snapshot.starts, start, stop)
    return [shard for shard in snapshot.shards[max(0, touched.start) : touched.stop] if shard.stop > start]


def _stored_between(shard: StoredShard, start: int, stop: int) -> tuple[slice, np.ndarray]:
    """Return the positions and the numbers of a shard's stored rows from `start` to `stop`."""
    low, high, offsets = max(start - shard.start, 0), min(stop, shard.stop) - shard.start, shard.offsets()
    if offsets is None:
        return slice(low, high), np.arange(shard.start + low, shard.start + high)
    positions = slice(*offsets.searchsorted(np.array([low, high], offsets.dtype)))
    return positions, shard.start + offsets[positions].astype(np.int64)


def live_between(snapshot: Snapshot, start: int, stop: int) -> Iterator[np.ndarray]:
    """The live rows of a range, a shard at a time."""
    for shard in shards_between(snapshot, start, stop):
        rows = _stored_between(shard, start, stop)[1]
        yield rows[~snapshot.deleted.holds(rows)]


def count_live(snapshot: Snapshot, start: int, stop: int) -> int:
    count = 0
    for shard in shards_between(snapshot, start, stop):
        low, high = max(start, shard.start), min(stop, shard.stop)
        is_whole = (low, high) == (shard.start, shard.stop)
        count += shard.record.n_rows if is_whole else len(_stored_between(shard, low, high)[1])
        count -= len(snapshot.deleted.between(low, high))
    return count


def digests_between(snapshot: Snapshot, start: int, stop: int) -> np.ndarray:
    """A read-only digest for each row of a range: 0 for a row that is not stored."""
    digests = np.zeros(stop - start, np.uint32)
    for shard in shards_between(snapshot, start, stop):
        positions, rows = _stored_between(shard, start, stop)
        digests[rows - start] = shard.column("digests")[positions]
    digests.flags.writeable = False
    return digests
