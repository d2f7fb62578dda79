"""Applying the rule to undecided rows: rows none of whose first candidates is known to be kept.

Undecided rows are taken in order, a batch at a time. A batch is searched for among the rows kept so far, which lie
apart and so give few candidates. The batch's rows are then compared with each other, so that a chain of near rows does
not need a round for each row.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from distimvh.index.kinds.pairs import DistancePairs, joined, make_pairs
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.pair_keys import by_value
from distimvh.jobs.duplicates.pairs import measure
from distimvh.kernels.duplicates import Keepers, find_keepers
from distimvh.ranges import in_steps

_BATCH_ROWS = 4096
_BATCH_VALUES = 1 << 20  # In the vectors of a batch. Each may bring dozens of candidates.
_READ_VALUES = 1 << 22  # In the vectors of whole lists that are read together.


def _bits(rows: np.ndarray) -> np.ndarray:
    """Each row's bit in its byte of a bitmap."""
    return (0x80 >> (rows & 7)).astype(np.uint8)


@dataclass(frozen=True)
class KeptSearch:
    """A search among the kept rows. Without `vectors`, the rows are decoded from their codes.

    With `keys_of`, which gives rows' keys, only rows with equal keys are compared.
    """

    finder: DistancePairs
    vectors: StoredVectors | None
    metric: str
    max_distance: float
    dim: int
    keys_of: Callable[[np.ndarray], np.ndarray] | None = None

    def settle(self, rows: np.ndarray, known: np.ndarray, not_kept: np.ndarray) -> np.ndarray:
        """Decide the ascending `rows`. Return a pair for each dropped row: the row, and the earliest kept row near it.

        `known` holds pairs within the distance, sorted by row. `not_kept` has a bit for every dropped or undecided row,
        and loses the bits of the rows that turn out to be kept.
        """
        found = []
        for start, stop in in_steps(0, len(rows), max(64, min(_BATCH_ROWS, _BATCH_VALUES // self.dim))):
            batch = rows[start:stop]
            own = known[slice(*known["row"].searchsorted([batch[0], batch[-1] + 1]))]
            own = own[np.isin(own["row"], batch) & (not_kept[own["other"] >> 3] & _bits(own["other"]) == 0)]
            keepers = self._keepers(batch, own, not_kept)
            kept = batch[keepers.rows == batch]
            np.bitwise_and.at(not_kept, kept >> 3, ~_bits(kept))
            found.append(make_pairs(batch, *keepers)[keepers.rows != batch])
        return joined(found)

    def _read(self, rows: np.ndarray) -> np.ndarray:
        """The vectors of one or more ascending rows."""
        return self.finder.decoded(rows) if self.vectors is None else self.vectors.gather(rows)

    def _keepers(self, rows: np.ndarray, known: np.ndarray, not_kept: np.ndarray) -> Keepers:
        """Return each row's earliest kept row within the distance, or the row itself if it is kept."""
        vectors, keepers = self._read(rows), Keepers(rows.copy(), np.zeros(len(rows)))
        _take_earliest(keepers, rows, known)
        if len(asked := np.flatnonzero(keepers.rows == rows)):
            pairs, incomplete = self.finder.kept_pairs(rows[asked], vectors[asked], not_kept)
            if len(pairs):
                pairs["distance"] = measure(pairs, rows, vectors, self._read(np.unique(pairs["other"])), self.metric)
                _take_earliest(keepers, rows, pairs[pairs["distance"] <= self.max_distance])
            if len(asked := np.flatnonzero((keepers.rows == rows) & np.isin(rows, incomplete))):
                self._compare_with_lists(rows, vectors, asked, not_kept, keepers)
        for own in by_value(self.keys_of(rows)) if self.keys_of else [np.arange(len(rows))]:
            if len(own) > 1:
                found = Keepers(keepers.rows[own], keepers.distances[own])
                find_keepers((rows[own], vectors[own]), None, self.metric, self.max_distance, found)
                keepers.rows[own], keepers.distances[own] = found
        return keepers

    def _compare_with_lists(
        self, rows: np.ndarray, vectors: np.ndarray, asked: np.ndarray, not_kept: np.ndarray, keepers: Keepers
    ) -> None:
        """Compare the `asked` rows exactly with every kept row in the inverted lists that they probe.

        The `asked` rows lie too near too many kept rows for the codes to tell which are within the distance.
        """
        lists = self.finder.kept_lists(rows[asked], vectors[asked], not_kept)
        for group in _in_groups(lists, int(rows[asked[-1]]), max(1, _READ_VALUES // self.dim)):
            held = np.sort(np.concatenate([kept for _, kept in group]))
            matrix = self._read(held)
            for numbers, kept in group:
                own, others = asked[numbers], (kept, matrix[held.searchsorted(kept)])
                found = Keepers(keepers.rows[own], keepers.distances[own])
                find_keepers((rows[own], vectors[own]), others, self.metric, self.max_distance, found)
                keepers.rows[own], keepers.distances[own] = found


def _take_earliest(keepers: Keepers, rows: np.ndarray, pairs: np.ndarray) -> None:
    """Set each paired row's keeper to its earliest `other` in `pairs`, which are sorted by (row, other)."""
    paired, firsts = np.unique(pairs["row"], return_index=True)
    places = rows.searchsorted(paired)
    keepers.rows[places], keepers.distances[places] = pairs["other"][firsts], pairs["distance"][firsts]


def _in_groups(
    lists: Iterator[tuple[np.ndarray, np.ndarray]], stop: int, size: int
) -> Iterator[list[tuple[np.ndarray, np.ndarray]]]:
    """The lists' rows before `stop`, in groups of about `size` rows. A longer list is cut."""
    group, n_rows = [], 0
    for numbers, kept in lists:
        for low, high in in_steps(0, int(kept.searchsorted(stop)), size):
            group.append((numbers, kept[low:high]))
            if (n_rows := n_rows + high - low) >= size:
                yield group
                group, n_rows = [], 0
    if group:
        yield group
