"""Pairs of a stored row and an earlier row that may lie near it, as `duplicates` needs them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from distimvh.index.kinds.row_groups import RowGroup

PAIR = np.dtype([("row", "<i8"), ("other", "<i8"), ("distance", "<f8")])


def make_pairs(rows: np.ndarray, others: np.ndarray, distances: np.ndarray) -> np.ndarray:
    pairs = np.empty(len(rows), PAIR)
    pairs["row"], pairs["other"], pairs["distance"] = rows, others, distances
    return pairs


def joined(pieces: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate any number of arrays of pairs."""
    return np.concatenate([np.empty(0, PAIR), *pieces])


class Proposals(NamedTuple):
    """Candidate pairs, and the `incomplete` rows, which may have more pairs than these."""

    pairs: np.ndarray
    incomplete: np.ndarray = np.empty(0, np.int64)

    @classmethod
    def joined(cls, pieces: Sequence["Proposals"]) -> "Proposals":
        """Concatenate the proposals of one or more pieces."""
        return cls(joined([each.pairs for each in pieces]), np.concatenate([each.incomplete for each in pieces]))


PairSource = Callable[[], Proposals]  # A task calls it for its share of the pairs.


class PairFinder(ABC):
    """Proposes pairs, inside tasks. The pairs of one row must not depend on which other rows are asked for."""

    @abstractmethod
    def pairs(self, rows: np.ndarray) -> Proposals:
        """The pairs of these eligible rows with earlier eligible rows."""

    def by_group(self, groups: Sequence[RowGroup], since: int) -> list[PairSource]:
        """Return a source of pairs for each group of rows. Only rows from `since` on get pairs."""
        return [partial(self._of_group, group, since) for group in groups]

    def _of_group(self, group: RowGroup, since: int) -> Proposals:
        rows = group()
        return self.pairs(rows[rows >= since])


class DistancePairs(ABC):
    """Proposes a few pairs for each row by estimated distances, and can search again among the kept rows.

    In each method, `not_kept` is a bitmap over all row numbers, `rows` ascend, and `vectors` has a line for each row.
    """

    @abstractmethod
    def of_group(self, group: RowGroup) -> Proposals:
        """The pairs of the rows of one of the kind's groups, with earlier eligible rows."""

    @abstractmethod
    def decoded(self, rows: np.ndarray) -> np.ndarray:
        """Return approximate vectors of stored rows, decoded from their codes."""

    @abstractmethod
    def kept_pairs(self, rows: np.ndarray, vectors: np.ndarray, not_kept: np.ndarray) -> Proposals:
        """Each row's pairs with the earliest kept rows that may be near enough, sorted by (row, other)."""

    @abstractmethod
    def kept_lists(
        self, rows: np.ndarray, vectors: np.ndarray, not_kept: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each inverted list that `rows` probe, yield the probing rows' places in `rows`, and the list's kept rows.

        The kept rows are ascending.
        """
