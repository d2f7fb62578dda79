"""Counting an index's rows by distance and relevance. Counts add across shards, so nothing is sorted."""

from collections.abc import Iterator, Sequence

import numpy as np

from distimvh.index.handle import Handle
from distimvh.index.parts import ShardPart, shard_parts
from distimvh.index.ranking import share_out
from distimvh.metrics.relevance import Relevance
from distimvh.progress import phase

_BATCH_CELLS = 1 << 19


def count_parts(parts: Sequence[ShardPart], query_codes: np.ndarray, relevance: Relevance) -> np.ndarray:
    """The task."""
    counts = np.zeros((len(query_codes), 8 * query_codes.shape[1] + 1, 2), np.int64)
    for part in parts:
        if len(at := part.in_row_order()):
            counts += relevance.counts(part.shard.column("codes").take(at, axis=0), part.shard.rows()[at], query_codes)
    return counts


def histograms(handle: Handle, query_codes: np.ndarray, relevance: Relevance) -> Iterator[np.ndarray]:
    handle.check_workers()
    step = _BATCH_CELLS // (8 * query_codes.shape[1] + 128)
    with handle.snapshot.reading(), phase("score", len(query_codes), "queries") as advance:
        groups = share_out(shard_parts(handle.snapshot), handle.runner.slots)
        for start in range(0, len(query_codes), step):
            batch = slice(start, start + step)
            tasks = [
                (g, query_codes[batch], relevance.narrowed(batch, g[0].shard.start, g[-1].shard.stop)) for g in groups
            ]
            yield np.sum(handle.runner.run(count_parts, tasks, sticky=True), axis=0)
            advance(len(query_codes[batch]))
