"""The pairs of stored rows within a Hamming radius, by a lookup of each row's code."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from distimvh.errors import TooManyMatchesError
from distimvh.index.candidates import Queries
from distimvh.index.kinds.hamming.radius import RadiusSearcher
from distimvh.index.kinds.pairs import PairFinder, Proposals, joined, make_pairs
from distimvh.index.rows.columns import fetch_column
from distimvh.kernels.hamming.radius import MAX_QUERIES
from distimvh.ranges import concatenated
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.index.rows.pair_keys import KeyColumns


@dataclass(frozen=True)
class RadiusPairs(PairFinder):
    """Finds every pair within a Hamming radius, unless a still earlier row has the same code as the pair's earlier row.

    Such an earlier row is never the earliest kept row. So many copies of one code cost one lookup for each batch, and
    few pairs. With `same`, only rows that are equal in those columns pair, or count as having the same code.
    """

    snapshot: Snapshot
    searcher: RadiusSearcher
    same: "KeyColumns"

    def pairs(self, rows: np.ndarray) -> Proposals:
        batches = [self._batch(rows[first : first + MAX_QUERIES]) for first in range(0, len(rows), MAX_QUERIES)]
        return Proposals(joined(batches))

    def _batch(self, rows: np.ndarray) -> np.ndarray:
        codes = fetch_column(self.snapshot, rows, "codes")
        _, firsts, own_code = np.unique(_as_scalars(codes), return_index=True, return_inverse=True)
        try:
            found = self.searcher.scan(Queries("the stored rows", 0, len(firsts), codes=codes[firsts]))
        except TooManyMatchesError:
            if len(rows) == 1:
                raise
            return joined([self._batch(half) for half in np.array_split(rows, 2)])
        own_keys, found_keys = self._key_numbers(rows, found.rows)
        lookups = np.repeat(np.arange(len(found)), found.counts) + len(found) * found_keys  # A query and a key.
        earliest = self._earliest_of_each_code(found.rows, lookups)
        lookups, wanted = lookups[earliest], own_code + len(found) * own_keys
        starts = lookups.searchsorted(wanted)
        counts = lookups.searchsorted(wanted, "right") - starts
        hits = earliest[concatenated(starts, counts)]
        pairs = make_pairs(np.repeat(rows, counts), found.rows[hits], found.scores[hits])
        return pairs[pairs["other"] < pairs["row"]]

    def _key_numbers(self, rows: np.ndarray, found: np.ndarray) -> list[np.ndarray]:
        """Number the distinct keys of `rows`, and return each one's number for both arrays. Any other key is -1."""
        if not self.same:
            return [np.zeros(len(rows), np.int64), np.zeros(len(found), np.int64)]
        own, others = (_as_scalars(self.same.words_of(self.snapshot, each).view(np.uint8)) for each in (rows, found))
        keys, numbers = np.unique(own, return_inverse=True)
        places = keys.searchsorted(others).clip(max=len(keys) - 1)
        return [numbers, np.where(keys[places] == others, places, -1)]

    def _earliest_of_each_code(self, rows: np.ndarray, lookups: np.ndarray) -> np.ndarray:
        """Return the places of each lookup's earliest match of each code, by ascending lookup.

        Equal codes are equally far, and so come in row order.
        """
        codes = np.unique(_as_scalars(fetch_column(self.snapshot, rows, "codes")), return_inverse=True)[1]
        return np.unique(lookups * len(codes) + codes, return_index=True)[1]


def _as_scalars(codes: np.ndarray) -> np.ndarray:
    return codes.view(np.uint64 if codes.shape[1] == 8 else f"V{codes.shape[1]}")[:, 0]
