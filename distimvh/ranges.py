"""Arithmetic on ranges of rows, each from a start up to a stop."""

from itertools import pairwise

import numpy as np


def in_steps(start: int, stop: int, step: int) -> list[tuple[int, int]]:
    """Cut a range into ranges of `step` rows. The last range may be shorter.

    >>> in_steps(0, 5, 2)
    [(0, 2), (2, 4), (4, 5)]
    """
    return list(pairwise([*range(start, stop, step), stop]))


def pieces_touched(edges: np.ndarray, start: int, stop: int) -> slice:
    """Return the pieces that overlap a range, where piece i runs from `edges[i]` to `edges[i + 1]`.

    >>> pieces_touched(np.array([0, 10, 20, 30]), 10, 25)
    slice(1, 3, None)
    """
    return slice(int(edges.searchsorted(start, "right")) - 1, int(edges.searchsorted(stop)))


def concatenated(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return every number of the ranges with these `starts` and `lengths`, one range after another.

    >>> concatenated(np.array([7, 2]), np.array([2, 3]))
    array([7, 8, 2, 3, 4])
    """
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
