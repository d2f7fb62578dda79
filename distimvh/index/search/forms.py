"""The two forms of a result: equally many hits for each query, or however many matches it has."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.search.items import HitsWithItems
from distimvh.results.hits import Hits, Matches

Made = TypeVar("Made", covariant=True)


class Form(Protocol[Made]):
    def trim(self, found: Candidates) -> Candidates:
        """The candidates that will be returned."""

    def result(self, piece: HitsWithItems, hamming: np.ndarray | None, queries: Queries) -> Made:
        """`hamming` and `queries` are those of the piece's whole batch."""


def _shared(piece: HitsWithItems, hamming: np.ndarray | None, queries: Queries) -> tuple[Any, dict[str, Any]]:
    """The piece's Hamming distances, and the fields that say which queries it answers."""
    own = queries.between(piece.first_query, piece.first_query + len(piece.found))
    fields = {"items": piece.items, "_first_query": own.first, "query_rows": own.own_rows}
    return None if hamming is None else hamming[piece.first_hit : piece.first_hit + len(piece.found.rows)], fields


@dataclass(frozen=True)
class HitsForm:
    """Arrays are never padded, so they have the width of the query with the fewest hits, and at most `k`."""

    k: int
    n_numbers: int | None = None  # For a graph: how many row numbers the index has given out.

    def trim(self, found: Candidates) -> Candidates:
        return found.best(int(found.counts.min(initial=self.k)))

    def result(self, piece: HitsWithItems, hamming: np.ndarray | None, queries: Queries) -> Hits:
        found, (hamming, fields) = piece.found, _shared(piece, hamming, queries)
        shape = len(found), len(found.rows) // len(found) if len(found) else self.k
        distances = None if found.distances is None else found.distances.reshape(shape)
        return Hits(
            found.rows.reshape(shape),
            None if hamming is None else hamming.reshape(shape),
            distances,
            _n_numbers=self.n_numbers,
            **fields,
        )


@dataclass(frozen=True)
class MatchesForm:
    are_estimates: bool = False

    def trim(self, found: Candidates) -> Candidates:
        return found

    def result(self, piece: HitsWithItems, hamming: np.ndarray | None, queries: Queries) -> Matches:
        hamming, fields = _shared(piece, hamming, queries)
        return Matches(
            piece.found.rows,
            hamming,
            piece.found.offsets,
            distances=piece.found.distances,
            are_estimates=self.are_estimates,
            **fields,
        )
