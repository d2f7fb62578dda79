"""Choosing the rows that stand for queries when recall is measured."""

from collections.abc import Callable

import numpy as np

from distimvh.index.rows.eligible import nth_rows, shard_parts
from distimvh.storage.snapshot import Snapshot

_QUERIES = 1000
_DRAWS = (_QUERIES, 16 * _QUERIES, 512 * _QUERIES)


def query_rows(snapshot: Snapshot, digests_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Live rows from all over the index, no two of them equal.

    A row with many copies finds its neighbours in its own list. If each copy counted, other queries would get too few
    lists. So where most of a draw is copies, a larger one follows.
    """
    parts, n_rows = shard_parts(snapshot), snapshot.manifest.n_rows
    for size in _DRAWS:
        edges = np.linspace(0, n_rows, min(size, n_rows) + 1).astype(np.int64)
        rows = nth_rows(parts, np.random.default_rng(0).integers(edges[:-1], edges[1:]))
        rows = rows[np.sort(np.unique(digests_of(rows), return_index=True)[1])]
        if len(rows) >= 0.8 * _QUERIES or size >= n_rows:
            break
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), _QUERIES)).astype(np.int64)]
