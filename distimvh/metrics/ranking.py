"""Scores of a Hamming ranking, averaged over all orders of its ties.

Each takes `counts[query, distance, r]`: how many rows lie at that distance and are irrelevant (r = 0) or relevant
(r = 1). Such counts add across shards. Every query must have a relevant row.
"""

import numpy as np


def _levels(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Rows n and relevant rows p at each distance, and their totals N and P at smaller distances."""
    n, p = counts.sum(axis=2).astype(np.float64), counts[:, :, 1].astype(np.float64)
    return n, p, np.cumsum(n, axis=1) - n, np.cumsum(p, axis=1) - p


def average_precision(counts: np.ndarray) -> np.ndarray:
    """AP = Σ (p/n)·[a·n + (P + 1 − a(N + 1))·(H(N + n) − H(N))] / Σp, with a = (p − 1)/(n − 1) (He et al., 2018)."""
    n, p, N, P = _levels(counts)
    a = np.where(n > 1, (p - 1) / np.maximum(n - 1, 1), 0)
    from scipy.special import digamma  # Slow to import, and a search has no use for it.

    harmonic = digamma(N + n + 1) - digamma(N + 1)
    return (p / np.maximum(n, 1) * (a * n + (P + 1 - a * (N + 1)) * harmonic)).sum(axis=1) / p.sum(axis=1)


def found_in_top(counts: np.ndarray, k: int) -> np.ndarray:
    """The expected number of relevant rows among the first k."""
    n, p, N, _ = _levels(counts)
    return (np.clip(k - N, 0, n) * p / np.maximum(n, 1)).sum(axis=1)


def by_radius(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Precision, recall and the rows retrieved within each radius. Retrieving nothing has precision 0."""
    n, p, N, P = _levels(counts)
    return (P + p) / np.maximum(N + n, 1), (P + p) / p.sum(axis=1, keepdims=True), N + n


def answerable(counts: np.ndarray) -> np.ndarray:
    """The counts of the queries that have a relevant row."""
    return counts[counts[:, :, 1].any(axis=1)]


def counts_by_distance(distances: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """One query's counts, with a level for each distinct distance, and one for all past the last relevant row."""
    near = distances <= distances[relevant].max(initial=-np.inf)
    values, levels = np.unique(distances[near], return_inverse=True)
    counts = np.bincount(2 * levels + relevant[near], minlength=2 * len(values))
    return np.r_[counts, np.count_nonzero(~near), 0].reshape(1, -1, 2)


def average_precisions_by_distance(distances: np.ndarray, relevant: np.ndarray) -> list[float]:
    """Return the AP of each query that has a relevant row. Both arrays are (n_queries, n_rows)."""
    useful = np.flatnonzero(relevant.any(axis=1))
    return [float(average_precision(counts_by_distance(distances[i], relevant[i]))[0]) for i in useful]
