"""Binary reconstructive embedding, with a linear kernel (Kulis and Darrell, NIPS 2009)."""

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.base import SingleViewHasher
from distimvh.hashers.linalg import (
    centred,
    sample_rows,
    unit_rows,
)
from distimvh.sources.tables.labels import Labels

_SUPPORT, _ROUNDS, _PAIR_SHARE = 20, 30, 0.05


def best_weight(rest: np.ndarray, slope: np.ndarray, first: np.ndarray, second: np.ndarray, cost: np.ndarray) -> float:
    """The w that minimises Σ cost over the pairs whose bits rest + w·slope > 0 differ.

    Each row flips at one value of w, so a pair's state changes at its first row's turn and changes back at its
    second's.
    """
    slope = np.where(slope == 0, 1e-12, slope)
    flips = -rest / slope
    order = np.argsort(flips)
    turns = np.argsort(order)
    change = np.where((slope[first] < 0) != (slope[second] < 0), -cost, cost)
    early, late = np.minimum(turns[first], turns[second]), np.maximum(turns[first], turns[second])
    totals = np.cumsum(np.bincount(early, change, len(flips)) - np.bincount(late, change, len(flips)))[:-1]
    best = int(np.argmin(totals))
    return float(flips[order[best : best + 2]].mean())


class BRE(SingleViewHasher):
    """On 1,000 unit rows, fits Hamming distance / K to squared distance, one weight at a time."""

    _method = "bre"
    _sample = 1000

    def _train(self, X: np.ndarray, labels: Labels | None, rng: np.random.Generator) -> Encoder:
        X, mean = centred(X[sample_rows(len(X), self._sample, rng)])
        X, K = unit_rows(X).astype(np.float64), self.n_bits
        first, second = np.triu_indices(len(X), 1)
        chosen = sample_rows(len(first), max(2000, int(_PAIR_SHARE * len(first))), rng)
        first, second, kernel = first[chosen], second[chosen], X @ X.T
        targets = 1 - kernel[first, second]
        support, A = rng.integers(len(X), size=(K, _SUPPORT)), rng.standard_normal((K, _SUPPORT))
        values = np.array([weights @ kernel[rows] for weights, rows in zip(A, support, strict=True)])

        def differs(bit: int) -> np.ndarray:
            return (values[bit] > 0)[first] != (values[bit] > 0)[second]

        gaps = sum(map(differs, range(K))) - K * targets / max(targets.max(), 1e-12)
        for bit in np.tile(np.arange(K), _ROUNDS):
            q = rng.integers(_SUPPORT)
            slope = kernel[support[bit, q]]
            gaps -= differs(bit)
            values[bit] -= A[bit, q] * slope
            A[bit, q] = best_weight(values[bit], slope, first, second, 2 * gaps + 1)
            values[bit] += A[bit, q] * slope
            gaps += differs(bit)
        return Encoder(mean, unit_rows(np.einsum("pq,pqd->pd", A, X[support])).T)
