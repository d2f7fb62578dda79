"""Predictable dual-view hashing (Rastegari, Choi, Fakhraei, Daumé and Davis, ICML 2013)."""

from typing import Any

import numpy as np

from distimvh.hashers.base import too_many_bits
from distimvh.hashers.comparison.two_views import TwoViewHasher
from distimvh.hashers.linalg import (
    cca_bits,
    signs,
)
from distimvh.hashers.svm import fit_svms

_ROUNDS = 2


def decorrelated(B: np.ndarray) -> np.ndarray:
    """The signs of the eigenvectors of BBᵀ."""
    return signs(np.linalg.svd(B, full_matrices=False)[0])


class PDH(TwoViewHasher):
    """Without labels: from CCA codes, each view in turn learns to predict the other's bits with SVMs."""

    _method = "pdh"

    def _project(self, X: np.ndarray, Y: np.ndarray, labels: Any, rng: np.random.Generator) -> list[np.ndarray]:
        too_many_bits("pdh", self.n_bits, len(X), "one per training row")
        bits = signs(Y @ cca_bits([X, Y], self.n_bits, rng)[1])
        for rows in (X, Y) * _ROUNDS:
            bits = decorrelated(signs(rows @ fit_svms(rows, bits)))
        return [fit_svms(X, bits), fit_svms(Y, bits)]  # Decorrelating renumbers the bits, so both end on the same ones.
