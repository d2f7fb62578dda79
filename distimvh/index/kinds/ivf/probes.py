"""Which queries of a batch probe which inverted lists."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distimvh.kernels.ivf.scan import QUERY_BITS, QUERY_MASK
from distimvh.kernels.ivf.steps import copy_without, mark_lists
from distimvh.kernels.jit import frozen

_NONE = np.empty(0, np.int64)
_PAIRS_AT_ONCE = 1 << 20


class Probes(NamedTuple):
    """A pair is one int64: a list's number, and then a query's in `QUERY_BITS`. Both arrays ascend.

    The queries in `everywhere` probe every list that is *not* paired with them, and the others those that are.
    """

    pairs: np.ndarray = _NONE
    everywhere: np.ndarray = _NONE

    def between(self, start: int, stop: int) -> "Probes":
        """The probes of a range of lists, for a scan of that range alone."""
        return Probes(between(self.pairs, start, stop), self.everywhere)

    def renumbered(self) -> tuple[np.ndarray, "Probes"]:
        """The numbers of the queries that take part, and the same probes for a batch of those alone."""
        queries = self.pairs & QUERY_MASK
        takes_part = np.zeros(max(queries.max(initial=0), self.everywhere.max(initial=0)) + 1, bool)
        takes_part[queries], takes_part[self.everywhere] = True, True
        new = np.cumsum(takes_part) - 1
        return np.flatnonzero(takes_part), Probes(self.pairs - queries + new[queries], new[self.everywhere])

    def spelled_out(self, start: int, stop: int, lists: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """A pair for each probe in a range of lists, in parts. The mask `lists` limits those of `everywhere`."""
        if not len(self.everywhere):
            pairs = self.pairs
            if len(pairs) and (pairs.item(0) < start << QUERY_BITS or pairs.item(-1) >= stop << QUERY_BITS):
                pairs = self.between(start, stop).pairs
            if len(pairs):
                yield pairs
            return
        step = max(1, _PAIRS_AT_ONCE // len(self.everywhere))
        for low in range(start, stop, step):
            numbers = np.arange(low, high := min(low + step, stop))
            pairs = (numbers[:, None] << QUERY_BITS | self.everywhere).ravel()
            own = self.between(low, high).pairs
            pairs = merged(without(pairs, own), without(own, pairs))
            if len(pairs := pairs if lists is None else pairs[lists[pairs >> QUERY_BITS]]):
                yield pairs


def between(pairs: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The sorted pairs of a range of lists."""
    low, high = pairs.searchsorted((start << QUERY_BITS, stop << QUERY_BITS))
    return pairs[low:high]


def probed_lists(pairs: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The mask of the lists from `start` to `stop` that occur in the pairs, all of which lie in that range."""
    is_probed = np.zeros(stop - start, bool)
    mark_lists(pairs, start, is_probed)
    return is_probed


def without(pairs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The sorted `pairs` that are not among the sorted `others`."""
    if not len(pairs) or not len(others):
        return pairs
    kept = np.empty(len(pairs), np.int64)
    return kept[: copy_without(frozen(pairs, np.int64), frozen(others, np.int64), kept)]


def merged(pairs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Two sorted arrays of pairs as one."""
    if not len(pairs) or not len(others):
        return pairs if len(pairs) else others
    return np.sort(np.concatenate([pairs, others]), kind="stable")


def counts_by_list(pairs: np.ndarray, start: int, stop: int) -> np.ndarray:
    """How many of the pairs each list of a range has."""
    return np.diff(pairs.searchsorted(np.arange(start, stop + 1) << QUERY_BITS))
