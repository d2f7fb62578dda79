"""Counting an index's rows by Hamming distance and relevance. Counts add across shards, so nothing is sorted."""

from collections.abc import Iterator, Sequence

import numpy as np

from distimvh.index.rounds import share_out
from distimvh.index.rows.eligible import ShardPart
from distimvh.metrics.relevance import Relevance
from distimvh.progress import phase
from distimvh.runners import Runner

_BATCH_COUNTERS = 1 << 19


def _count_parts(parts: Sequence[ShardPart], query_codes: np.ndarray, relevance: Relevance) -> np.ndarray:
    """Count the eligible rows of `parts` by [query, distance, relevant or not]."""
    counts = np.zeros((len(query_codes), 8 * query_codes.shape[1] + 1, 2), np.int64)
    for part in parts:
        if len(at := part.positions()):
            counts += relevance.counts(part.shard.column("codes").take(at, axis=0), part.shard.rows()[at], query_codes)
    return counts


def histograms(
    parts: Sequence[ShardPart], runner: Runner, query_codes: np.ndarray, relevance: Relevance
) -> Iterator[np.ndarray]:
    """Yield the whole index's counts by [query, distance, relevant or not], a batch of queries at a time."""
    step, groups = _BATCH_COUNTERS // (8 * query_codes.shape[1] + 128), share_out(parts, runner.slots)
    with phase("score", len(query_codes), "queries") as advance:
        for start in range(0, len(query_codes), step):
            batch = slice(start, start + step)
            tasks = [
                (group, query_codes[batch], relevance.narrowed(batch, group[0].shard.start, group[-1].shard.stop))
                for group in groups
            ]
            yield np.sum(runner.run(_count_parts, tasks, sticky=True), axis=0)
            advance(len(query_codes[batch]))
