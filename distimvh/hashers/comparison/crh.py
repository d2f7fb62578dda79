"""Co-regularised hashing (Zhen and Yeung, NIPS 2012)."""

from typing import Any

import numpy as np

from distimvh.hashers.comparison.two_views import TwoViewHasher, reweighted, sample_pairs
from distimvh.hashers.linalg import (
    cca_bits,
    gram,
    signs,
    squared_norms,
    whitener,
)

_A, _GAMMA, _RIDGE = 3.7, 1000.0, 0.01
_ROUNDS, _STEPS = 4, 8


def _scisd_slope(d: np.ndarray) -> np.ndarray:
    """The derivative of IMVH's equation 3, with b = 1/a."""
    return -np.sign(d) * np.where(np.abs(d) <= 1 / _A, np.abs(d), np.maximum(1 - np.abs(d), 0) / (_A - 1))


def _descend(
    X: np.ndarray,
    ridge: np.ndarray,
    u: np.ndarray,
    rows: np.ndarray,
    other: np.ndarray,
    similar: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Sub-gradient steps on one whitened view, with the concave parts linearised where they start.

    The loss is mean max(0, 1 − |u·x|) + γ Σ w·(δ² for similar pairs, τ(δ) for the others) + a ridge.
    """
    sides, start = signs(X @ u), (X @ u)[rows] - other
    rate = 1 / (2 * _GAMMA * max(1.0, np.bincount(rows, weights).max() * len(X) / 8) + ridge)
    for _ in range(_STEPS):
        values = X @ u
        delta = values[rows] - other
        slopes = np.where(similar > 0, 2 * delta, _scisd_slope(delta) + delta - start)
        per_row = _GAMMA * np.bincount(rows, weights * slopes, len(X)) - sides * (sides * values < 1) / len(X)
        u = (u - rate * (per_row.astype(np.float32) @ X + ridge * u)).astype(np.float32)
    return u


class CRH(TwoViewHasher):
    """Boosting over pairs.

    Each bit has a wide margin in both views, close values on similar pairs and far ones on others.
    """

    _method = "crh"
    _needs_labels = True

    def _project(self, X: np.ndarray, Y: np.ndarray, labels: Any, rng: np.random.Generator) -> list[np.ndarray]:
        first, second, similar = sample_pairs(labels, rng)
        A, B = (whitener(gram(rows, rows) / len(rows), 0.1).astype(np.float32) for rows in (X, Y))
        X, Y, weights = X @ A, Y @ B, np.full(len(first), 1 / len(first))
        ridges = [_RIDGE * squared_norms(T.T) for T in (A, B)]  # The ridge is on the weights before whitening.
        U, V = (W.T / _A for W in cca_bits([X, Y], self.n_bits, rng))
        for bit in range(self.n_bits):
            for _ in range(_ROUNDS):
                U[bit] = _descend(X, ridges[0], U[bit], first, (Y @ V[bit])[second], similar, weights)
                V[bit] = _descend(Y, ridges[1], V[bit], second, (X @ U[bit])[first], similar, weights)
            weights = reweighted(weights, similar * signs(X @ U[bit])[first] * signs(Y @ V[bit])[second])
        return [A @ U.T, B @ V.T]
