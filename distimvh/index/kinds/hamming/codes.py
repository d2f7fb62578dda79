"""The codes on both sides of a Hamming scan: the queries' codes, and a shard's."""

from typing import TYPE_CHECKING

import numpy as np

from distimvh.cache import CACHE
from distimvh.index.candidates import Queries
from distimvh.index.kinds.base import Kind
from distimvh.index.rows.eligible import ShardPart
from distimvh.kernels.hamming.topk import ScanInput, scan_input
from distimvh.sources.memory import ArraySource

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping

_GATHER_BELOW = 0.4  # Under this share of eligible rows, copying them out beats scanning past the others.


def with_codes(queries: Queries, kind: Kind, view: str | None) -> Queries:
    """Return `queries` with codes, encoding their vectors if they have none."""
    if queries.codes is not None:
        return queries
    assert queries.vectors is not None
    codes = kind.encoder(view).encode(ArraySource(queries.vectors, queries.name, queries.first), queries.first)
    kind.warn_of_queries(queries.vectors, view)
    return Queries(queries.name, queries.first, queries.size, queries.vectors, codes)


def eligible_codes(part: ShardPart) -> ScanInput:
    """Return a shard's codes with a mask of the eligible rows or, if few rows are eligible, a copy of their codes.

    A copy is cached unless it depends on a filter.
    """
    shard, mask = part.shard, part.eligible()
    if mask is None or np.count_nonzero(mask) >= _GATHER_BELOW * len(mask):
        return scan_input(shard.column("codes"), shard.start, shard.offsets(), mask)

    def gather() -> ScanInput:
        kept, offsets = np.flatnonzero(mask), shard.offsets()
        codes = shard.column("codes").take(kept, axis=0)
        return scan_input(codes, shard.start, kept if offsets is None else offsets[kept])

    return gather() if part.where else CACHE.get(("gathered", shard.key), gather, version=part.deletions)


def eligible_codes_and_groups(part: ShardPart, grouping: "Grouping") -> tuple[ScanInput, np.ndarray]:
    """Return `eligible_codes(part)`, and the group of each of those codes."""
    shard, scanned, groups = part.shard, eligible_codes(part), grouping.of(part.shard)
    if len(scanned.codes) == len(groups):
        return scanned, groups

    def gather() -> np.ndarray:
        offsets = shard.offsets()
        return groups.take(scanned.offsets if offsets is None else offsets.searchsorted(scanned.offsets), axis=0)

    if part.where:
        return scanned, gather()
    return scanned, CACHE.get(("gathered", grouping.key(shard)), gather, version=part.deletions)
