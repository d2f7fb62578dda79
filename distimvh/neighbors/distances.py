"""Exact distances from queries to their candidates, in float64.

They are summed from differences and not from norms and products, so a copy is at 0 and a near copy keeps its digits.
"""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.extmath import row_norms

from distimvh.kernels.rerank import Measurer
from distimvh.ranges import in_steps

_VALUES_AT_ONCE = 1 << 17  # Few enough to stay in the CPU's cache.


def distances_to(rows: Any, candidates: np.ndarray, queries: Any, metric: str) -> np.ndarray:
    """Return the distance from query i to each of `rows[candidates[i]]`. `metric` is "l2" or "cosine"."""
    if not issparse(rows) and rows.dtype == queries.dtype == np.float32:
        return _by_kernel(rows, candidates, queries, metric)
    width = 1 + rows.nnz // rows.shape[0] if issparse(rows) else rows.shape[1]
    distances, n_candidates = np.empty(candidates.shape), candidates.shape[1]
    for start, stop in in_steps(0, len(candidates), max(1, _VALUES_AT_ONCE // (n_candidates * width))):
        ours = queries[np.repeat(np.arange(start, stop), n_candidates)].astype(np.float64, copy=False)
        theirs = rows[candidates[start:stop].ravel()].astype(np.float64, copy=False)
        paired = row_norms(ours - theirs) if metric == "l2" else _paired_cosine(ours, theirs)
        distances[start:stop] = paired.reshape(-1, n_candidates)
    return distances


def _by_kernel(rows: np.ndarray, candidates: np.ndarray, queries: np.ndarray, metric: str) -> np.ndarray:
    distances = np.empty(candidates.shape)
    numbers, ranks = np.indices(candidates.shape)
    pairs = np.stack([numbers.ravel(), ranks.ravel(), candidates.ravel()], axis=1)
    unusable = Measurer(queries, metric, distances).measure(rows, 0, pairs)
    assert unusable < 0
    return distances


def _paired_cosine(ours: Any, theirs: Any) -> np.ndarray:
    """1 − cos(a, b) = |a/|a| − b/|b||² / 2 for each pair of rows. A row of zeros is at 1 from every row."""
    our_norms, their_norms = row_norms(ours), row_norms(theirs)
    halves = row_norms(divided(ours, our_norms) - divided(theirs, their_norms), squared=True) / 2
    return np.where((our_norms == 0) | (their_norms == 0), 1.0, halves)


def divided(rows: Any, norms: np.ndarray) -> Any:
    """Return dense or sparse rows divided by their norms. Rows of zeros stay as they are."""
    factors = 1 / np.where(norms > 0, norms, 1)[:, None]
    return rows.multiply(factors).tocsr() if issparse(rows) else rows * factors
