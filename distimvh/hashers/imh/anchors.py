"""The base set, and each row's weights on it."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.linalg import nearest, seed_from


def random_anchors(X: np.ndarray, m: int, rng: np.random.Generator) -> np.ndarray:
    """Up to m distinct rows."""
    chosen: dict[bytes, int] = {}
    for row in rng.permutation(len(X)).tolist():
        chosen.setdefault(X[row].tobytes(), row)
        if len(chosen) == m:
            break
    return X[list(chosen.values())]


def kmeans_anchors(X: np.ndarray, m: int, rng: np.random.Generator) -> np.ndarray:
    """Up to m centres, after ten of Lloyd's iterations from random rows."""
    start = random_anchors(X, m, rng)
    if len(start) < m or m == len(X):
        return start
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KMeans(m, init=start, n_init=1, max_iter=10, random_state=seed_from(rng)).fit(X).cluster_centers_


ANCHORS = {"kmeans": kmeans_anchors, "random": random_anchors}


@dataclass(frozen=True)
class AnchorGraph:
    """Rows linked to their nearest anchors with weights exp(−γd²)."""

    anchors: np.ndarray
    neighbors: np.ndarray
    squared: np.ndarray
    gamma: float

    @classmethod
    def link(cls, X: np.ndarray, anchors: np.ndarray, k: int, by_gap: bool = False) -> "AnchorGraph":
        """1/γ is the square of the mean distance to the k-th anchor or, `by_gap`, half the mean of d²ₖ − d²₁."""
        neighbors, squared = nearest(X, anchors, min(k, len(anchors)))
        width = (squared[:, -1] - squared[:, 0]).mean() / 2 if by_gap else np.sqrt(squared[:, -1]).mean() ** 2
        return cls(anchors, neighbors, squared, 1 / width if width > 1e-35 else 0.0)

    def _sparse(self, weights: np.ndarray) -> Any:
        n, k = weights.shape
        return csr_array((weights.ravel(), self.neighbors.ravel(), np.arange(n + 1) * k), shape=(n, len(self.anchors)))

    @cached_property
    def W(self) -> Any:
        return self._sparse(np.exp(-self.gamma * self.squared))

    @cached_property
    def Z(self) -> Any:
        """W with rows that sum to one. Shifting each row's distances first keeps a far row from being 0/0."""
        weights = np.exp(-self.gamma * (self.squared - self.squared[:, :1]))
        return self._sparse(weights / weights.sum(axis=1, keepdims=True))

    def encoder(
        self, mean: np.ndarray, Y: np.ndarray, projection: np.ndarray | None = None, unit: bool = True
    ) -> Encoder:
        """Equation 3: the code of a row is the sign of its row of Z times the anchors' embedding Y."""
        k = self.neighbors.shape[1]
        return Encoder(
            mean,
            Y,
            unit=unit,
            projection=projection,
            features="nearest",
            anchors=self.anchors,
            gamma=self.gamma,
            n_neighbors=k,
        )
