"""Where queries come from: a source of vectors or codes, or the index's own rows. Either gives bounded batches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distimvh.errors import SourceChangedError
from distimvh.index.candidates import Queries, quick_dataclass
from distimvh.index.kinds import Kind
from distimvh.index.kinds.searcher import Searcher
from distimvh.index.originals.vectors import StoredVectors
from distimvh.kernels.hamming.radius import MAX_QUERIES
from distimvh.runners import Runner
from distimvh.runners.base import when_computed
from distimvh.sources.base import Source
from distimvh.sources.codes import CodeSource
from distimvh.sources.memory import ArraySource
from distimvh.sources.row_range import row_range
from distimvh.storage.snapshot import Snapshot

_BATCH_VALUES = 1 << 22
_MOST_JOINED = 4


def batch_size(depth: int, dim: int, kind: Kind) -> int:
    """Return how many queries keep both a batch's vectors and its candidates within a few tens of MB."""
    return max(1, min(MAX_QUERIES * kind.batch_factor, _BATCH_VALUES // max(depth, dim // kind.batch_factor, 1)))


@quick_dataclass
class SourceBatches:
    """The vectors or codes of a source, as batches of at most `size` queries."""

    source: Source
    size: int
    n_bytes: int
    first: int = 0  # The number of the source's first query, within the whole search.
    n_joined: int = 1  # If more, so many batches of vectors go as one, whatever blocks and files they come from.

    can_travel = True  # A task gets only its own queries.

    def __len__(self) -> int:
        return len(self.source)

    def between(self, start: int, stop: int) -> Any:
        """Return the batches of the queries `start` to `stop`, for a task. The queries keep their numbers.

        If Dask has yet to compute the queries, the result is a `Delayed`.
        """
        some = row_range(self.source, start, stop)
        if isinstance(self.source, CodeSource):
            some = when_computed(partial(CodeSource, n_bits=self.source.n_bits), some)
        batches = partial(SourceBatches, size=self.size, n_bytes=self.n_bytes, first=start, n_joined=self.n_joined)
        return when_computed(batches, some)

    def __iter__(self) -> Iterator[Queries]:
        return self._batches() if self.n_joined == 1 else self._joined()

    def _joined(self) -> Iterator[Queries]:
        held: list[Queries] = []
        for batch in self._batches():
            if held and batch.first + len(batch) - held[0].first > self.n_joined * self.size:
                yield _as_one(held)
                held = []
            held.append(batch)
        yield _as_one(held)

    def _batches(self) -> Iterator[Queries]:
        source, name, first_of_file, n = self.source, self.source.name, self.first, len(self.source)
        if not n:
            yield Queries(name, 0, 0, codes=np.empty((0, self.n_bytes), np.uint8))
        elif isinstance(source, ArraySource) and source.is_mapped and n <= self.size:
            yield Queries(name, self.first, n, vectors=source.read(0, n))
            return
        for file in source.files():
            for start, values in self._unchanged_rows(file):
                if isinstance(source, CodeSource):
                    yield Queries(name, first_of_file + start, len(values), codes=values)
                else:
                    yield Queries(name, first_of_file + start, len(values), vectors=values)
            first_of_file += len(file)

    def _unchanged_rows(self, file: Source) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each batch of a file as (first row, values). Fails if the file changes while it is being read."""
        version = file.version() if file.origin else None

        def check() -> None:
            if version and file.version() != version:
                raise SourceChangedError(
                    f"{file.name} changed while it was being read; search again when it is complete"
                )

        for first, block in file.blocks():
            block = np.array(block) if version else block
            check()
            for start in range(0, len(block), self.size):
                yield first + start, block[start : start + self.size]


def _as_one(batches: list[Queries]) -> Queries:
    if len(batches) == 1:
        return batches[0]
    vectors = np.concatenate([batch.vectors for batch in batches if batch.vectors is not None])
    return Queries(batches[0].name, batches[0].first, len(vectors), vectors)


@dataclass(frozen=True)
class RowBatches:
    """Live rows as batches of queries: what the kind stores for each row, and its vector if `vectors` is given."""

    snapshot: Snapshot
    kind: Kind
    rows: np.ndarray
    size: int
    vectors: StoredVectors | None
    first: int = 0
    n_joined: int = 1  # So many batches go as one.

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def can_travel(self) -> bool:
        return self.vectors is None or self.vectors.is_stored

    def between(self, start: int, stop: int) -> "RowBatches":
        return replace(self, rows=self.rows[start:stop], first=start)

    def __iter__(self) -> Iterator[Queries]:
        step = self.n_joined * self.size
        for first in range(0, max(len(self.rows), 1), step):
            rows = self.rows[first : first + step]
            if self.vectors and self.kind.decodes_rows:
                vectors, codes = None, None
            else:
                vectors, codes = self.kind.as_queries(self.snapshot, rows)
            vectors = self.vectors.take(rows) if self.vectors and len(rows) else vectors
            fine_codes = self.kind.fine_codes(self.snapshot, rows)
            yield Queries("the stored rows", self.first + first, len(rows), vectors, codes, rows, fine_codes)


def enlarged(
    batches: SourceBatches | RowBatches, searcher: Searcher, runner: Runner, n_fitting: int = _MOST_JOINED
) -> SourceBatches | RowBatches:
    """Join several batches into each, if the index outgrows the caches, so that each batch reads it again.

    `n_fitting` is how many usual batches there is memory for.
    """
    if not searcher.outgrows(runner):
        return batches
    return replace(batches, n_joined=max(1, min(n_fitting, _MOST_JOINED)))
