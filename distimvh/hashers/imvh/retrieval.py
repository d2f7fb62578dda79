"""How well the codes of held-out pairs retrieve across views: a row's partner, and the partner's own neighbours."""

from itertools import combinations, permutations

import numpy as np

from distimvh.hashers.linalg import unit_rows
from distimvh.metrics.ranking import average_precision

_NEIGHBOURHOOD = 20  # One row in this many is a neighbour, as if there were that many classes.
_MOST_LEVELS = 128  # The distances of longer codes are rounded, which bounds the size of the histograms.


def partner_ranks(codes: list[np.ndarray]) -> np.ndarray:
    """For each row, the mean rank of its partners among the other views' ±1 codes, from 1. Ties share their ranks."""
    ranks = []
    for first, second in combinations(codes, 2):
        scores = first @ second.T
        own = np.diagonal(scores)
        for axis, partner in ((1, own[:, None]), (0, own)):
            ranks.append((np.sum(scores > partner, axis) + np.sum(scores >= partner, axis) + 1) / 2)
    return np.mean(ranks, axis=0)


def neighbourhoods(points: np.ndarray) -> np.ndarray:
    """A mask [row, row] of the twentieth of `points` that are nearest to each by the cosine, with any that tie."""
    unit = unit_rows(points)
    cosines = unit @ unit.T
    k = max(1, len(points) // _NEIGHBOURHOOD)
    return cosines >= np.partition(cosines, -k, axis=1)[:, [-k]]


def neighbour_precisions(codes: list[np.ndarray], neighbours: list[np.ndarray]) -> np.ndarray:
    """For each row, the tie-aware average precision with which its ±1 code finds its partner's neighbours.

    `neighbours` holds each view's `neighbourhoods`. The result is a mean over the directions of search.
    """
    n_rows, n_bits = codes[0].shape
    step = -(-n_bits // _MOST_LEVELS)
    n_levels = n_bits // step + 1
    starts = n_levels * np.arange(n_rows)[:, None]
    precisions = []
    for asked, stored in permutations(range(len(codes)), 2):
        levels = ((n_bits - codes[asked] @ codes[stored].T) / (2 * step)).astype(np.intp)
        cells = 2 * (starts + levels) + neighbours[stored]
        counts = np.bincount(cells.ravel(), minlength=2 * n_levels * n_rows)
        precisions.append(average_precision(counts.reshape(n_rows, n_levels, 2)))
    return np.mean(precisions, axis=0)
