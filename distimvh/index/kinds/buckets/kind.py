"""The kind of Hamming index whose k-NN search scans the distinct codes, and then only the buckets that win."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.kinds.buckets.blocks import bucket_blocks
from distimvh.index.kinds.hamming.codes import with_codes
from distimvh.index.kinds.hamming.kind import HammingKind
from distimvh.index.kinds.searcher import TopSearcher
from distimvh.index.kinds.shard_scan import ShardTopSearcher
from distimvh.index.rounds import Rounds, no_rounds
from distimvh.index.rows.eligible import ShardPart
from distimvh.kernels.groups import NO_CUT, Pool
from distimvh.kernels.hamming.buckets import FINE_BITS, BestGroups, best_rows, scan_buckets
from distimvh.runners import Runner

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping


@dataclass(frozen=True)
class _BucketSearcher(ShardTopSearcher):
    """Ranks the rows of `BucketBlock`s by (Hamming distance, fine distance, row). A score holds both distances."""

    kind: "BucketKind"
    view: str | None

    def prepare(self, queries: Queries) -> Queries:
        return self.kind.coded(queries, self.view)

    def best_keys(self, queries: Queries) -> np.ndarray:
        assert queries.codes is not None
        best = best_rows(len(queries), self.depth)
        for block in self.parts:
            if loaded := block.load():
                scan_buckets(loaded.buckets, loaded.eligible, queries.codes, queries.fine_codes, best)
        best.heaps.sort(axis=1)
        return best.heaps

    def fill(self, pool: Pool, queries: Queries, grouping: "Grouping") -> None:
        assert queries.codes is not None
        cuts = np.full(len(queries), NO_CUT)
        for block in self.parts:
            if loaded := block.load(grouping):
                best = BestGroups(cuts, pool, loaded.groups)
                scan_buckets(loaded.buckets, loaded.eligible, queries.codes, queries.fine_codes, best)

    def hamming(self, found: Candidates, queries: Queries, runner: Runner) -> Rounds[np.ndarray | None]:
        return no_rounds(found.scores >> FINE_BITS)


class BucketKind(HammingKind):
    """A Hamming index in which many rows share a code. It stores and answers as any other, with less work."""

    def coded(self, queries: Queries, view: str | None) -> Queries:
        """Return `queries` with all the codes that a k-NN search compares."""
        return with_codes(queries, self, view)

    def top_searcher(self, parts: Sequence[ShardPart], depth: int, view: str | None) -> TopSearcher:
        return _BucketSearcher(bucket_blocks(parts), depth, self.settings.n_bytes, self, view)
