"""Self-taught hashing (Zhang, Wang, Cai and Lu, SIGIR 2010)."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.base import SingleViewHasher, too_many_bits
from distimvh.hashers.linalg import (
    centred,
    nearest,
    root_mean_square,
    sample_rows,
    signs,
    unit_rows,
)
from distimvh.hashers.svm import fit_svms
from distimvh.sources.tables.labels import Labels

_NEIGHBORS = 25


def spectral_bits(X: np.ndarray, n_bits: int, rng: np.random.Generator) -> np.ndarray:
    """The smallest non-trivial solutions of (D − W)v = λDv on the unit rows' cosine graph, cut at their medians."""
    n, k = len(X), min(_NEIGHBORS, len(X) - 1)
    neighbors, squared = nearest(X, X, k, exclude=np.arange(n))
    W = sparse.csr_array((np.maximum(1 - squared / 2, 1e-6).ravel(), neighbors.ravel(), k * np.arange(n + 1)), (n, n))
    W = W.maximum(W.T)
    scale = sparse.diags_array(1 / np.sqrt(W.sum(axis=1)))
    walk = scale @ W @ scale
    if n < 4 * n_bits + 200:
        vectors = np.linalg.eigh(walk.toarray())[1]
    else:
        vectors = eigsh(walk, n_bits + 1, which="LA", v0=rng.standard_normal(n), tol=1e-6)[1]
    solutions = scale @ vectors[:, ::-1][:, 1 : n_bits + 1]
    return signs(solutions - np.median(solutions, axis=0))


class STH(SingleViewHasher):
    """Spectral codes for at most 5,000 rows, and a linear SVM per bit to extend them."""

    _method = "sth"
    _copies = 9.0
    _sample = 5000

    def _train(self, X: np.ndarray, labels: Labels | None, rng: np.random.Generator) -> Encoder:
        X = unit_rows(X[sample_rows(len(X), self._sample, rng)])
        too_many_bits("sth", self.n_bits, len(X) - 1, f"it trains on {len(X):,} rows")
        rows, mean = centred(X)
        scale = root_mean_square(rows)
        W = fit_svms(np.column_stack([rows / scale, np.ones(len(X))]), spectral_bits(X, self.n_bits, rng))
        return Encoder(mean, W[:-1] / scale, W[-1], unit=True)
