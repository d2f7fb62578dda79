"""Spectral hashing (Weiss, Torralba and Fergus, NIPS 2008)."""

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.base import SingleViewHasher
from distimvh.hashers.linalg import (
    centred,
    principal_axes,
)
from distimvh.sources.tables.labels import Labels


class SH(SingleViewHasher):
    """The lowest-frequency eigenfunctions cos(tπ(x − a)/(b − a)) of a uniform density on the principal axes' ranges."""

    _method = "sh"

    def _train(self, X: np.ndarray, labels: Labels | None, rng: np.random.Generator) -> Encoder:
        X, mean = centred(X)
        axes = principal_axes(X, self.n_bits, rng)
        projected = X @ axes
        low, extent = projected.min(axis=0), np.maximum(np.ptp(projected, axis=0), 1e-18)
        frequencies = np.arange(1, self.n_bits + 1)[:, None] / extent  # In units of π.
        lowest = np.argsort(frequencies, axis=None, kind="stable")[: self.n_bits]
        axis, chosen = lowest % len(extent), frequencies.ravel()[lowest]
        return Encoder(
            mean, np.eye(self.n_bits), features="cosine", anchors=(axes[:, axis] * chosen).T, phases=-chosen * low[axis]
        )
