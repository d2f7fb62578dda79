"""The pairs of stored rows within a Hamming radius, by a lookup of each row's code."""

from dataclasses import dataclass

import numpy as np

from distimvh.errors import TooManyMatchesError
from distimvh.index.candidates import Candidates, Queries
from distimvh.index.kinds.hamming.radius import RadiusSearcher
from distimvh.index.kinds.pairs import PairFinder, Proposals, joined, make_pairs
from distimvh.index.rows.columns import fetch_column
from distimvh.kernels.hamming.radius import MAX_QUERIES
from distimvh.ranges import concatenated
from distimvh.storage.snapshot import Snapshot


@dataclass(frozen=True)
class RadiusPairs(PairFinder):
    """Finds every pair within a Hamming radius, unless a still earlier row has the same code as the pair's earlier row.

    Such an earlier row is never the earliest kept row. So many copies of one code cost one lookup for each batch, and
    few pairs.
    """

    snapshot: Snapshot
    searcher: RadiusSearcher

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
        found = self._earliest_of_each_code(found)
        counts = found.counts[own_code]
        hits = concatenated(found.offsets[own_code], counts)
        pairs = make_pairs(np.repeat(rows, counts), found.rows[hits], found.scores[hits])
        return pairs[pairs["other"] < pairs["row"]]

    def _earliest_of_each_code(self, found: Candidates) -> Candidates:
        """Keep each query's earliest match of each code. Equal codes are equally far, and so come in row order."""
        codes = np.unique(_as_scalars(fetch_column(self.snapshot, found.rows, "codes")), return_inverse=True)[1]
        query_and_code = np.repeat(np.arange(len(found)), found.counts) * len(codes) + codes
        is_first = np.zeros(len(codes), bool)
        is_first[np.unique(query_and_code, return_index=True)[1]] = True
        return found.where(is_first)


def _as_scalars(codes: np.ndarray) -> np.ndarray:
    return codes.view(np.uint64 if codes.shape[1] == 8 else f"V{codes.shape[1]}")[:, 0]
