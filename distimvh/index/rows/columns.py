"""Reading stored columns by row number. This needs no pyarrow, which an index without items never imports."""

from collections.abc import Iterator

import numpy as np

from distimvh.storage.segment import COLUMNS, StoredShard
from distimvh.storage.snapshot import Snapshot
from distimvh.storage.tombstones import among


def by_shard(snapshot: Snapshot, rows: np.ndarray) -> Iterator[tuple[StoredShard, np.ndarray]]:
    """Each shard whose range holds some of `rows`, and where those are in `rows`."""
    numbers = snapshot.starts.searchsorted(rows, "right") - 1
    order = np.argsort(numbers.astype(np.int16) if len(snapshot.shards) < 2**15 else numbers, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if len(group) and numbers[group[0]] >= 0:
            yield snapshot.shards[numbers[group[0]]], group


def is_live(snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
    stored = np.zeros(len(rows), bool)
    for shard, group in by_shard(snapshot, rows):
        stored[group] = shard.positions(rows[group]) >= 0
    return stored & ~among(rows, snapshot.deleted)


def fetch_column(snapshot: Snapshot, rows: np.ndarray, kind: str) -> np.ndarray:
    shape = (len(rows), snapshot.manifest.settings.n_bytes) if kind == "codes" else (len(rows),)
    values = np.empty(shape, COLUMNS[kind])
    for shard, group in by_shard(snapshot, rows):
        values[group] = shard.column(kind)[shard.positions(rows[group])]
    return values
