"""Where queries come from: a source of vectors or codes, or the index's own rows. Either gives bounded batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distimvh.index.candidates import Queries
from distimvh.index.rows.columns import fetch_column
from distimvh.index.rows.vectors import StoredVectors
from distimvh.kernels.hamming.radius import MAX_QUERIES
from distimvh.sources.base import Source
from distimvh.sources.codes import CodeSource
from distimvh.storage.snapshot import Snapshot

_BATCH_VALUES = 1 << 22


def batch_size(depth: int, dim: int) -> int:
    """As many queries as keep both their values and their candidates within a few tens of MB."""
    return max(1, min(MAX_QUERIES, _BATCH_VALUES // max(depth, dim, 1)))


@dataclass(frozen=True)
class SourceBatches:
    source: Source
    size: int
    n_bytes: int

    def __len__(self) -> int:
        return len(self.source)

    def __iter__(self) -> Iterator[Queries]:
        name = self.source.name
        if not len(self.source):
            yield Queries(name, 0, 0, codes=np.empty((0, self.n_bytes), np.uint8))
        for first, block in self.source.blocks():
            for start in range(0, len(block), self.size):
                values = block[start : start + self.size]
                if isinstance(self.source, CodeSource):
                    yield Queries(name, first + start, len(values), codes=values)
                else:
                    yield Queries(name, first + start, len(values), vectors=values)


@dataclass(frozen=True)
class RowBatches:
    """Live rows with their codes and, if there are `vectors` to read them from, their vectors."""

    snapshot: Snapshot
    rows: np.ndarray
    size: int
    vectors: StoredVectors | None

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Queries]:
        for first in range(0, max(len(self.rows), 1), self.size):
            rows = self.rows[first : first + self.size]
            vectors = self.vectors.take(rows) if self.vectors and len(rows) else None
            yield Queries(
                "the stored rows", first, len(rows), vectors, fetch_column(self.snapshot, rows, "codes"), rows
            )
