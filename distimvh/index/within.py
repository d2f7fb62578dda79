"""Radius lookup. Each shard uses its tables where they are cheaper than a scan; the answers are the same."""

from collections.abc import Iterator, Sequence

import numpy as np

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.parts import ShardPart, shard_parts
from distimvh.index.queries import StoredRows, query_batches
from distimvh.index.ranking import share_out
from distimvh.index.search import Request, item_reader
from distimvh.kernels.hamming.radius import (
    MAX_QUERIES,
    probe_within,
    scan_within,
    split_matches,
    substrings,
    without_rows,
)
from distimvh.kernels.hamming.tiles import query_words
from distimvh.limits import whole_number
from distimvh.progress import phase
from distimvh.results.hits import Matches
from distimvh.storage.derived import substring_table

SCANNED_BYTES_PER_PROBE = 16_384  # About what a scan covers in the time of one probe's cache misses.
_MAX_TABLES = 8


def too_many(limit: int) -> InputError:
    return InputError(
        f"there are more than {limit:,} matches; use a smaller radius or fewer queries at a time, or raise "
        "--max-matches (max_matches=)"
    )


def match_parts(parts: Sequence[ShardPart], codes: np.ndarray, radius: int, limit: int) -> np.ndarray:
    """The task: a key for each match."""
    (plan, n_probes), words = substrings(codes.shape[1], radius), query_words(codes)
    found, room = [np.empty(0, np.int64)], limit

    def keep(keys: np.ndarray | None) -> int:
        if keys is None:
            raise too_many(limit)
        found.append(keys)
        return len(keys)

    for part in parts:
        run = part.run()
        whole = len(run.codes) == part.shard.record.n_rows
        if whole and len(plan) <= _MAX_TABLES and n_probes * SCANNED_BYTES_PER_PROBE <= part.nbytes:
            for number, (first, bits, _) in enumerate(plan.tolist()):
                room -= keep(probe_within(run, substring_table(part.shard, first, bits), number, codes, radius, room))
        else:
            room -= keep(scan_within(run, words, radius, room))
    return np.concatenate(found)


def within(handle: Handle, request: Request, radius: int, limit: int) -> Iterator[Matches]:
    """`limit` holds for each batch of queries."""
    snapshot, queries = handle.snapshot, request.queries
    snapshot.need_one_space("a radius lookup")
    radius, limit = (
        min(whole_number("radius", radius, 0), snapshot.manifest.settings.n_bits),
        whole_number("max_matches", limit),
    )
    with snapshot.reading(), phase("search", len(queries), "queries") as advance:
        groups = share_out(shard_parts(snapshot, request.where), handle.runner.slots)
        items_of = item_reader(snapshot, request.columns)
        handle.check_workers()
        for start, batch in query_batches(snapshot, queries, request.view, 1):
            for first in range(start, start + max(len(batch), 1), MAX_QUERIES):
                codes = batch.codes[first - start : first - start + MAX_QUERIES]
                found = handle.runner.run(match_parts, [(group, codes, radius, limit) for group in groups], sticky=True)
                if sum(map(len, found)) > limit:
                    raise too_many(limit)
                keys = np.concatenate(found)
                keys = without_rows(keys, queries.rows[first:]) if isinstance(queries, StoredRows) else keys
                keys.sort()
                rows, hamming, offsets = split_matches(keys, len(codes))
                yield Matches(rows, hamming, offsets, items_of(rows), first)
                advance(len(codes))
