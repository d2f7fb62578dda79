"""Searching an index of imh-cells.

Shards stay in row order, like any others. A task groups their rows by cell once, and keeps that in its cache.
The cells that a query visits follow from the whole index's counts, so every task picks the same ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from distimvh.cache import CACHE
from distimvh.encoding.probing import Prober
from distimvh.index.handle import Handle
from distimvh.index.parts import ShardPart
from distimvh.index.ranking import Queries, share_out
from distimvh.kernels.cells.scan import Block, CellTopK, make_block, residual_hamming
from distimvh.kernels.hamming.topk import NO_HIT
from distimvh.kernels.rerank import group_by_piece
from distimvh.limits import whole_number
from distimvh.locations import Location
from distimvh.runners import Runner
from distimvh.storage.files import identity
from distimvh.storage.models import load_stored_model

_BLOCK_BYTES = 40 << 20
_CELLS_PER_PROBE, _MIN_PROBES = 64, 8


def count_cells(parts: Sequence[ShardPart], n_cells: int) -> np.ndarray:
    """The task: the eligible rows in each cell."""
    counts = np.zeros(n_cells, np.int64)
    for part in parts:
        counts += np.bincount(part.shard.column("cells")[part.in_row_order()], minlength=n_cells)
    return counts


def _block(parts: Sequence[ShardPart], n_cells: int) -> Block:
    def build() -> Block:
        pieces = []
        for part in parts:
            columns, mask = [*map(part.shard.column, ("codes", "cells", "norms")), part.shard.rows()], part.eligible()
            pieces.append(tuple(column if mask is None else column.compress(mask, axis=0) for column in columns))
        return make_block(pieces, n_cells)

    if parts[0].where:
        return build()
    shards = tuple((identity(*part.shard.file("codes")), part.shard.start) for part in parts)
    return CACHE.get(("cells", shards, parts[0].tombstones), build)


@dataclass(frozen=True)
class CellSearch:
    root: Location
    model: str
    counts: np.ndarray
    probes: int

    @classmethod
    def prepare(cls, handle: Handle, parts: list[ShardPart], probes: int | None) -> Self:
        n_cells, manifest = handle.snapshot.n_cells, handle.manifest
        probes = max(_MIN_PROBES, n_cells // _CELLS_PER_PROBE) if probes is None else whole_number("probes", probes)

        def count() -> np.ndarray:
            tasks = [(group, n_cells) for group in share_out(parts, handle.runner.slots)]
            return np.sum(handle.runner.run(count_cells, tasks, sticky=True), axis=0)

        counts = count() if parts and parts[0].where else CACHE.get(("counts", manifest.commit), count)
        return cls(handle.root, str(manifest.settings.model), counts, probes)

    @property
    def prober(self) -> Prober:
        return CACHE.get(
            ("prober", self.model), lambda: Prober(load_stored_model(self.root, self.model)._encoder(None))
        )

    def queries(self, batch: Queries) -> "CellQueries":
        return CellQueries(batch.codes, batch.vectors, self)

    def hamming(self, runner: Runner, parts: list[ShardPart], batch: Queries, rows: np.ndarray) -> np.ndarray:
        """A key has no room for the Hamming distance, so that is found afterwards, for the final hits alone."""
        if not rows.size:
            return np.empty(rows.shape, np.int32)
        tasks = [
            (self, group, batch.vectors, rows) for group in share_out(parts, runner.slots if runner.is_remote else 1)
        ]
        return np.maximum.reduce(runner.run(hamming_of_hits, tasks, sticky=True))


def hamming_of_hits(
    search: CellSearch, parts: Sequence[ShardPart], vectors: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """The task. Hits in other shards get 0."""
    out, rotated = np.zeros(rows.shape, np.int32), search.prober.rotate(vectors)
    for number, hits in group_by_piece(
        rows, np.array([*(part.shard.start for part in parts), parts[-1].shard.stop])
    ).items():
        shard, (queries, ranks, found) = parts[number].shard, hits.T
        at = shard.positions(found)
        out[queries, ranks] = residual_hamming(
            rotated, queries, shard.column("cells")[at], shard.column("codes").take(at, axis=0)
        )
    return out


@dataclass(frozen=True)
class CellQueries(Queries):
    search: Any = None

    def for_scanning(self) -> Self:
        return self

    def scan(self, parts: Sequence[ShardPart], depth: int) -> np.ndarray:
        prober, counts = self.search.prober, self.search.counts
        if not counts.any():
            return np.full((len(self), depth), NO_HIT)
        top = CellTopK(
            prober.rotate(self.vectors), prober.visits(self.vectors, counts, self.search.probes, depth), depth
        )
        for group in share_out(parts, -(-sum(part.nbytes for part in parts) // _BLOCK_BYTES)):
            top.feed(_block(group, len(counts)))
        return top.finish()
