"""Spherical hashing (Heo, Lee, He, Chang and Yoon, CVPR 2012). Codes are ranked by Hamming distance here."""

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.base import SingleViewHasher
from distimvh.hashers.linalg import (
    centred,
    sample_rows,
    squared_distances,
)
from distimvh.sources.tables.labels import Labels


class SpH(SingleViewHasher):
    """A bit says whether a row is inside a sphere.

    Each holds half the rows, and pivots move until pairs share a quarter.
    """

    _method = "sph"
    _copies = 2.5
    _sample = 20_000

    def _train(self, X: np.ndarray, labels: Labels | None, rng: np.random.Generator) -> Encoder:
        X, mean = centred(X[sample_rows(len(X), self._sample, rng)])
        pivots = X[rng.integers(len(X), size=(self.n_bits, 5))].mean(axis=1)
        pairs = ~np.eye(self.n_bits, dtype=bool)
        for turn in range(101):
            squared = squared_distances(pivots, X)
            radii = np.median(squared, axis=1)
            inside = (squared <= radii[:, None]).astype(np.float32)
            excess = (inside @ inside.T / (len(X) / 4) - 1) * pairs
            if turn == 100 or not pairs.any() or (np.abs(excess[pairs]).mean() < 0.10 and excess[pairs].std() < 0.15):
                break
            pivots += (excess.sum(axis=1)[:, None] * pivots - excess @ pivots) / (2 * self.n_bits)
        return Encoder(mean, -np.eye(self.n_bits), radii, features="distance", anchors=pivots)
