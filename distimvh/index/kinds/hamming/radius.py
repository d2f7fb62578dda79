"""Hamming radius lookup. A shard uses its substring tables where they beat a scan; the answers are the same."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.kinds.base import Kind
from distimvh.index.kinds.hamming.codes import eligible_codes, with_codes
from distimvh.index.kinds.shard_scan import ShardSearcher
from distimvh.kernels.hamming.radius import join_matches, probe_within, scan_within, split_matches, substrings
from distimvh.kernels.hamming.tiles import query_words
from distimvh.limits import too_many_matches
from distimvh.storage.derived import substring_table

SCANNED_BYTES_PER_PROBE = 16_384  # About what a scan covers in the time of one probe's cache misses.
_MAX_TABLES = 8


@dataclass(frozen=True)
class RadiusSearcher(ShardSearcher):
    """Finds every row within a Hamming `radius`. More than `max_matches` for one batch of queries is an error."""

    kind: Kind
    view: str | None
    radius: int
    max_matches: int

    def prepare(self, queries: Queries) -> Queries:
        return with_codes(queries, self.kind, self.view)

    def scan(self, queries: Queries) -> Candidates:
        codes, radius = queries.codes, self.radius
        assert codes is not None
        (tables, n_probes), words = substrings(codes.shape[1], radius), query_words(codes)
        found, room = [np.empty(0, np.int64)], self.max_matches

        def keep(keys: np.ndarray | None) -> int:
            if keys is None:
                raise too_many_matches(self.max_matches)
            found.append(keys)
            return len(keys)

        for part in self.parts:
            stored = eligible_codes(part)
            is_whole = len(stored.codes) == part.shard.record.n_rows
            if is_whole and len(tables) <= _MAX_TABLES and n_probes * SCANNED_BYTES_PER_PROBE <= part.nbytes:
                for number, (first, bits, _) in enumerate(tables.tolist()):
                    table = substring_table(part.shard, first, bits)
                    room -= keep(probe_within(stored, table, number, codes, radius, room))
            else:
                room -= keep(scan_within(stored, words, radius, room))
        return _in_order(found, len(queries))

    def merge(self, found: Sequence[Candidates]) -> Candidates:
        if sum(len(part.rows) for part in found) > self.max_matches:
            raise too_many_matches(self.max_matches)
        return _in_order([join_matches(part.rows, part.scores, part.counts) for part in found], len(found[0]))


def _in_order(pieces: list[np.ndarray], n_queries: int) -> Candidates:
    keys = np.concatenate(pieces)
    keys.sort()
    return Candidates(*split_matches(keys, n_queries))
