"""Choosing the rows that stand for queries when recall is measured."""

from collections.abc import Callable, Sequence

import numpy as np

from distimvh.index.rounds import share_out
from distimvh.index.rows.eligible import ShardPart, nth_rows, shard_parts
from distimvh.runners import Runner
from distimvh.storage.snapshot import Snapshot

_QUERIES = 1000
_DRAWS = (_QUERIES, 16 * _QUERIES, 512 * _QUERIES)


def query_rows(snapshot: Snapshot, runner: Runner, digests_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Live rows from all over the index, no two of them equal.

    A row with many copies finds its neighbours in its own list. If each copy counted, other queries would get too few
    lists. So where most of a draw is copies, a larger one follows.
    """
    parts, n_rows = shard_parts(snapshot), snapshot.manifest.n_rows
    for size in _DRAWS:
        edges = np.linspace(0, n_rows, min(size, n_rows) + 1).astype(np.int64)
        rows = _nth_rows(parts, np.random.default_rng(0).integers(edges[:-1], edges[1:]), runner)
        rows = rows[np.sort(np.unique(digests_of(rows), return_index=True)[1])]
        if len(rows) >= 0.8 * _QUERIES or size >= n_rows:
            break
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), _QUERIES)).astype(np.int64)]


def _nth_rows(parts: Sequence[ShardPart], numbers: np.ndarray, runner: Runner) -> np.ndarray:
    """`nth_rows` in a task for each slot, so that the driver caches no shard's rows or mask."""
    shares = share_out(parts, runner.slots)
    starts = np.cumsum([0, *(sum(part.n_live for part in share) for share in shares)])
    groups = zip(shares, starts, np.split(numbers, numbers.searchsorted(starts[1:-1])), strict=False)
    return np.concatenate(runner.run(nth_rows, [(share, own - start) for share, start, own in groups if len(own)]))
