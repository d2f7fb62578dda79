"""Deciding, row after row, which are duplicates of a kept one."""

import numpy as np

from distimvh.kernels.jit import frozen, kernel


@kernel
def _decide(rows: np.ndarray, others: np.ndarray, is_dropped: np.ndarray, chosen: np.ndarray) -> None:
    for pair in range(len(rows)):
        if not is_dropped[rows[pair]] and (others[pair] < 0 or not is_dropped[others[pair]]):
            is_dropped[rows[pair]] = chosen[pair] = True


def first_kept(rows: np.ndarray, others: np.ndarray, n_rows: int) -> np.ndarray:
    """A mask of the pairs that drop their row. They are sorted by (row, other), and a negative other is kept."""
    assert not len(rows) or (0 <= rows[0] <= rows[-1] < n_rows and (others < rows).all())
    chosen = np.zeros(len(rows), bool)
    _decide(frozen(rows, np.int64), frozen(others, np.int64), np.zeros(n_rows, bool), chosen)
    return chosen
