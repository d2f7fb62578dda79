"""Ordering candidates for queries of another view, whose vectors have no distance to the stored vectors.

The model maps both views to real values, whose signs are the bits. The inner product of those values keeps what the
signs discard. The product is negated, so that smaller is nearer.
"""

from dataclasses import dataclass

import numpy as np

from distimvh.errors import InputError
from distimvh.index.candidates import Queries
from distimvh.index.originals.distances import Exact
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.search.rerank import Reranker
from distimvh.kernels.rerank import Measurer, group_by_piece
from distimvh.runners import Runner
from distimvh.sources.memory import ArraySource

_PIECE_VALUES = 1 << 22  # Of the stored vectors that are embedded at a time, or of their real values.


@dataclass(frozen=True)
class ViewReranker(Reranker):
    """Re-ranks across views: keeps the best `k` by (−embed(query, view) · embed(stored vector), row)."""

    view: str

    def fits_in_tasks(self, runner: Runner) -> bool:
        """Never refine inside the scanning tasks: they split the queries, so each would embed the same rows."""
        return False

    def distances(self, grid: np.ndarray, rows: np.ndarray, queries: Queries, runner: Runner) -> np.ndarray:
        assert queries.vectors is not None
        query_values = self.vectors.kind.encoder(self.view).embed(ArraySource(queries.vectors, queries.name))
        return Exact(self.vectors, runner, negated_products).distances(grid, rows, query_values)


def negated_products(
    vectors: StoredVectors, grid: np.ndarray, rows: np.ndarray, query_values: np.ndarray
) -> np.ndarray:
    """Return the negated product of each query with each candidate in its line of `grid`; infinity for padding.

    `rows` lists the candidates. Each distinct row is embedded once.
    """
    encoder, distinct = vectors.kind.encoder(), np.unique(rows)
    places = distinct.searchsorted(grid)  # Padding falls past the end, and so into no piece.
    piece_rows = max(1, _PIECE_VALUES // max(encoder.dim, encoder.n_bits))
    edges = np.append(np.arange(0, len(distinct), piece_rows), len(distinct))
    out = np.full(grid.shape, np.inf)
    measurer = Measurer(query_values, "ip", out)
    for number, pairs in group_by_piece(places, edges).items():
        start, stop = edges[number : number + 2].tolist()
        values = encoder.embed(ArraySource(vectors.gather(distinct[start:stop]), "the stored rows"))
        if (bad := measurer.measure(values, start, pairs)) >= 0:
            raise InputError(
                f"the model's real values for row {distinct[bad]:,} are too large to multiply; scale the vectors "
                "nearer to 1, or leave out --rerank (rerank=)"
            )
    return out
