"""The three kinds of query (vectors, codes and stored rows), as batches of codes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.index.ranking import Queries
from distimvh.sources.base import Source
from distimvh.sources.codes import CodeSource
from distimvh.sources.memory import ArraySource
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.index.rerank import Reranker

_BATCH_QUERIES = 8192
_BATCH_VALUES = 1 << 22


@dataclass(frozen=True)
class StoredRows:
    """Live rows as queries. Each is left out of its own results."""

    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)


def stored_rows(snapshot: Snapshot, ids: Any, rows: Any) -> StoredRows:
    from distimvh.index.records import Selection

    with snapshot.reading():
        return StoredRows(Selection(ids, rows).resolve(snapshot))


def query_batches(
    snapshot: Snapshot, queries: Source | StoredRows, view: str | None, depth: int, reranker: "Reranker | None" = None
) -> Iterator[tuple[int, Queries]]:
    """Each batch and its first query's number. There is always one, even if it is empty."""
    settings = snapshot.manifest.settings
    if isinstance(queries, StoredRows):
        from distimvh.index.records import fetch_column

        yield (
            0,
            Queries(
                fetch_column(snapshot, queries.rows, "codes"), reranker.vectors(queries.rows) if reranker else None
            ),
        )
        return
    encoder = (
        None if isinstance(queries, CodeSource) else snapshot.model._encoder(settings.view if view is None else view)
    )
    if encoder:
        encoder.check_dim(queries)
    else:
        snapshot.need_one_space("a search by codes")
    if not len(queries):
        yield 0, Queries(np.empty((0, settings.n_bytes), np.uint8))
    step = max(1, min(_BATCH_QUERIES, _BATCH_VALUES // max(depth, queries.dim, 1)))
    for first, block in queries.blocks():
        for start in range(first, first + len(block), step):
            rows = block[start - first : start - first + step]
            if encoder is None:
                yield start, Queries(rows)
            elif encoder.n_cells:  # Such a query has a code for each cell that it visits.
                queries.check_block(start, rows)
                yield start, Queries(np.zeros((len(rows), settings.n_bytes), np.uint8), rows)
            else:
                yield start, Queries(encoder.encode(ArraySource(rows, queries.name, start), start), rows)
