"""Pairing the rows of a rewritten source with its old rows. `pairs[i]` is the old position of new row i."""

from itertools import pairwise

import numpy as np

UNPAIRED = -2  # Not −1, which would pass for the neighbour of position 0.


def pair_equal(new: np.ndarray, old: np.ndarray, is_known: np.ndarray, is_live: np.ndarray) -> np.ndarray:
    """Pair the n-th copy of each value in `new` with its n-th copy among the known values of `old`.

    Where `new` has fewer copies, the live ones are paired first.

    >>> pair_equal(np.array([7, 5, 9, 5]), np.array([5, 5, 7, 7]), np.ones(4, bool), np.array([0, 1, 0, 1], bool))
    array([ 3,  0, -2,  1])
    """
    known, new_order = np.flatnonzero(is_known), np.argsort(new, kind="stable")
    new_sorted, old_sorted = new[new_order], np.sort(old[known])
    has_fewer = _count_in(new_sorted, old[known]) < _count_in(old_sorted, old[known])
    old_order = known[np.lexsort((has_fewer & ~is_live[known], old[known]))]
    copy = np.arange(len(new)) - new_sorted.searchsorted(new_sorted)
    is_paired = copy < _count_in(old_sorted, new_sorted)
    pairs = np.full(len(new), UNPAIRED)
    pairs[new_order[is_paired]] = old_order[(old_sorted.searchsorted(new_sorted) + copy)[is_paired]]
    return pairs


def _count_in(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    return ascending.searchsorted(values, "right") - ascending.searchsorted(values)


def with_paired_neighbour(pairs: np.ndarray) -> np.ndarray:
    """Return which new rows lie next to a row that was their neighbour in the old list too."""
    follows = np.diff(pairs) == 1
    return np.r_[False, follows] | np.r_[follows, False]


def pair_by_place(pairs: np.ndarray, new_edges: np.ndarray, is_unknown: np.ndarray, old_edges: np.ndarray) -> int:
    """Pair old rows of unknown value where the gap that they lie in has kept its length, and return how many.

    A gap ends at a paired row or at the edge of a file. Each list's `edges` are where its files begin, and its end.
    """
    new_of = np.full(len(is_unknown), UNPAIRED)
    new_of[pairs[pairs != UNPAIRED]] = np.flatnonzero(pairs != UNPAIRED)
    n_before = np.count_nonzero(pairs != UNPAIRED)
    for start, stop in pairwise(old_edges):
        anchors = start + np.flatnonzero(new_of[start:stop] != UNPAIRED)
        if not len(anchors):
            continue
        first_file, last_file = new_edges.searchsorted(new_of[anchors[[0, -1]]], "right") - 1
        shifts = np.r_[new_edges[first_file] - start, new_of[anchors] - anchors, new_edges[last_file + 1] - stop]
        unknown = start + np.flatnonzero(is_unknown[start:stop])
        gaps = anchors.searchsorted(unknown)
        is_aligned = shifts[gaps] == shifts[gaps + 1]
        unknown, places = unknown[is_aligned], (unknown + shifts[gaps])[is_aligned]
        is_free = pairs[places] == UNPAIRED
        pairs[places[is_free]] = unknown[is_free]
    return int(np.count_nonzero(pairs != UNPAIRED) - n_before)
