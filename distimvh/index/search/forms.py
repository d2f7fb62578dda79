"""The two forms of a result: `Hits`, with equally many rows for each query, and `Matches`, with any number."""

from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.search.items import HitsWithItems
from distimvh.results.hits import Hits, Matches

Made = TypeVar("Made", covariant=True)


class ResultForm(Protocol[Made]):
    """The stage that turns candidates into the result that the user gets."""

    def trim(self, found: Candidates) -> Candidates:
        """Return the candidates that go into the result."""

    def result(self, piece: HitsWithItems, hamming: np.ndarray | None, queries: Queries, next_row: int) -> Made:
        """Make the result of one piece of a batch. `hamming` and `queries` cover the whole batch.

        `next_row` is the number that the index would give to a new row.
        """


def _shared(piece: HitsWithItems, hamming: np.ndarray | None, queries: Queries) -> tuple[Any, dict[str, Any]]:
    """The piece's Hamming distances, and the fields that say which queries it answers."""
    start, own_rows = piece.first_query, queries.own_rows
    query_rows = None if own_rows is None else own_rows[start : start + len(piece.found)]
    fields = {"items": piece.items, "_first_query": queries.first + start, "query_rows": query_rows}
    return None if hamming is None else hamming[piece.first_hit : piece.first_hit + len(piece.found.rows)], fields


@dataclass(frozen=True)
class HitsForm:
    """Makes `Hits`. Arrays are never padded, so each query keeps as many hits as the query with fewest, up to `k`."""

    k: int
    is_graph: bool = False  # Whether each query is named by its row number.

    def trim(self, found: Candidates) -> Candidates:
        return found.best(found.fewest(self.k))

    def result(self, piece: HitsWithItems, hamming: np.ndarray | None, queries: Queries, next_row: int) -> Hits:
        found, (hamming, fields) = piece.found, _shared(piece, hamming, queries)
        n_queries = len(found)
        shape = n_queries, len(found.rows) // n_queries if n_queries else self.k
        distances = None if found.distances is None else found.distances.reshape(shape)
        return Hits(
            found.rows.reshape(shape),
            None if hamming is None else hamming.reshape(shape),
            distances,
            _is_graph=self.is_graph,
            _next_row=next_row,
            **fields,
        )


@dataclass(frozen=True)
class MatchesForm:
    """Makes `Matches`, which keep every candidate, or the first `most` of each query."""

    are_estimates: bool = False
    most: int | None = field(default=None, kw_only=True)
    is_graph: bool = False

    def trim(self, found: Candidates) -> Candidates:
        return found if self.most is None else found.best(min(self.most, len(found.rows)))

    def result(self, piece: HitsWithItems, hamming: np.ndarray | None, queries: Queries, next_row: int) -> Matches:
        hamming, fields = _shared(piece, hamming, queries)
        return Matches(
            piece.found.rows,
            hamming,
            piece.found.offsets,
            distances=piece.found.distances,
            are_estimates=self.are_estimates,
            _is_graph=self.is_graph,
            _next_row=next_row,
            **fields,
        )
