"""Cross-modality similarity-sensitive hashing (Bronstein, Bronstein, Michel and Paragios, CVPR 2010)."""

from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from distimvh.hashers.comparison.two_views import TwoViewHasher, reweighted, sample_pairs
from distimvh.hashers.linalg import (
    seed_from,
    signs,
)

_LEVELS = np.linspace(0.05, 0.95, 19)


def best_thresholds(a: np.ndarray, b: np.ndarray, signed_weights: np.ndarray) -> tuple[float, float]:
    """The quantiles s and t that maximise Σ w·sign(a − s)·sign(b − t)."""
    s, t = np.quantile(a, _LEVELS), np.quantile(b, _LEVELS)
    agreement = (signs(a[:, None] - s) * signed_weights[:, None]).T @ signs(b[:, None] - t)
    i, j = np.unravel_index(agreement.argmax(), agreement.shape)
    return s[i], t[j]


class CMSSH(TwoViewHasher):
    """Boosting over pairs. Each bit is the leading singular pair of the weighted cross-covariance, with offsets."""

    _method = "cmssh"
    _needs_labels = True

    def _project(self, X: np.ndarray, Y: np.ndarray, labels: Any, rng: np.random.Generator) -> list[np.ndarray]:
        first, second, similar = sample_pairs(labels, rng)
        X, Y, weights, U, V = X[first], Y[second], np.full(len(first), 1 / len(first)), [], []
        for _ in range(self.n_bits):
            covariance = X.T @ (Y * (weights * similar).astype(np.float32)[:, None])
            left, _, right = randomized_svd(covariance, 1, random_state=seed_from(rng))
            a, b = X @ left[:, 0], Y @ right[0]
            s, t = best_thresholds(a, b, weights * similar)
            weights = reweighted(weights, similar * signs(a - s) * signs(b - t))
            U.append(np.r_[left[:, 0], -s])
            V.append(np.r_[right[0], -t])
        return [np.array(U).T, np.array(V).T]
