"""Pairs of a stored row and an earlier one that may lie near it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from distimvh.errors import TooManyMatchesError
from distimvh.index.candidates import Candidates, Queries
from distimvh.index.kinds.row_groups import RowGroup
from distimvh.index.kinds.scanner import Scanner
from distimvh.index.rows.columns import fetch_column
from distimvh.kernels.hamming.radius import MAX_QUERIES
from distimvh.ranges import concatenated
from distimvh.storage.snapshot import Snapshot

PAIR = np.dtype([("row", "<i8"), ("other", "<i8"), ("distance", "<f8")])


def make_pairs(rows: np.ndarray, others: np.ndarray, distances: np.ndarray) -> np.ndarray:
    pairs = np.empty(len(rows), PAIR)
    pairs["row"], pairs["other"], pairs["distance"] = rows, others, distances
    return pairs


def joined(pieces: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, PAIR), *pieces])


class Proposals(NamedTuple):
    """Pairs, and the rows that may have more pairs than these."""

    pairs: np.ndarray
    incomplete: np.ndarray = np.empty(0, np.int64)

    @classmethod
    def joined(cls, pieces: Sequence["Proposals"]) -> "Proposals":
        """One or more pieces together."""
        return cls(joined([each.pairs for each in pieces]), np.concatenate([each.incomplete for each in pieces]))


PairSource = Callable[[], Proposals]  # A task calls it for its share of the pairs.


class PairFinder(ABC):
    """A finder is pickled into tasks. What it finds for one row must not depend on the others."""

    @abstractmethod
    def pairs(self, rows: np.ndarray) -> Proposals:
        """The pairs of these eligible rows with earlier eligible rows."""

    def by_group(self, groups: Sequence[RowGroup], since: int) -> list[PairSource]:
        """Only rows from `since` on get pairs."""
        return [partial(self._of_group, group, since) for group in groups]

    def _of_group(self, group: RowGroup, since: int) -> Proposals:
        rows = group()
        return self.pairs(rows[rows >= since])


class DistancePairs(PairFinder):
    """Proposes a few pairs for each row by estimated distances, and can search again among the kept rows.

    `not_kept` has a bit for every row number, and `vectors` are those of the ascending `rows`.
    """

    @abstractmethod
    def decoded(self, rows: np.ndarray) -> np.ndarray:
        """About the vectors of stored rows, from their codes."""

    @abstractmethod
    def kept_pairs(self, rows: np.ndarray, vectors: np.ndarray, not_kept: np.ndarray) -> Proposals:
        """Each row's pairs with the earliest kept rows that may be near enough, sorted by (row, other)."""

    @abstractmethod
    def kept_lists(
        self, rows: np.ndarray, vectors: np.ndarray, not_kept: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each inverted list that some of `rows` probe: their places in `rows`, and its kept rows, ascending."""


@dataclass(frozen=True)
class RadiusPairs(PairFinder):
    """Every pair within a Hamming radius, except those whose earlier row has the code of a still earlier one.

    Such a row is never the earliest kept. So many copies of one code cost one lookup for each batch, and few pairs.
    """

    snapshot: Snapshot
    scanner: Scanner

    def pairs(self, rows: np.ndarray) -> Proposals:
        batches = [self._batch(rows[first : first + MAX_QUERIES]) for first in range(0, len(rows), MAX_QUERIES)]
        return Proposals(joined(batches))

    def _batch(self, rows: np.ndarray) -> np.ndarray:
        codes = fetch_column(self.snapshot, rows, "codes")
        _, firsts, own_code = np.unique(_as_scalars(codes), return_index=True, return_inverse=True)
        try:
            found = self.scanner.scan(Queries("the stored rows", 0, len(firsts), codes=codes[firsts]))
        except TooManyMatchesError:
            if len(rows) == 1:
                raise
            return joined([self._batch(half) for half in np.array_split(rows, 2)])
        found = self._earliest_of_each_code(found)
        counts = found.counts[own_code]
        hits = concatenated(found.offsets[own_code], counts)
        pairs = make_pairs(np.repeat(rows, counts), found.rows[hits], found.scores[hits])
        return pairs[pairs["other"] < pairs["row"]]

    def _earliest_of_each_code(self, found: Candidates) -> Candidates:
        """Equal codes are equally far from a query, and so come in row order."""
        codes = np.unique(_as_scalars(fetch_column(self.snapshot, found.rows, "codes")), return_inverse=True)[1]
        query_and_code = np.repeat(np.arange(len(found)), found.counts) * len(codes) + codes
        is_first = np.zeros(len(codes), bool)
        is_first[np.unique(query_and_code, return_index=True)[1]] = True
        return found.where(is_first)


def _as_scalars(codes: np.ndarray) -> np.ndarray:
    return codes.view(np.uint64 if codes.shape[1] == 8 else f"V{codes.shape[1]}")[:, 0]
