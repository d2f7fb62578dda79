"""PCA hashing."""

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.base import SingleViewHasher, too_many_bits
from distimvh.hashers.linalg import (
    centred,
    principal_axes,
    root_mean_square,
)
from distimvh.sources.tables.labels import Labels


class PCAH(SingleViewHasher):
    """The signs of the leading principal components."""

    _method = "pcah"

    def _train(self, X: np.ndarray, labels: Labels | None, rng: np.random.Generator) -> Encoder:
        X, mean = centred(X)
        np.ldexp(X, -np.frexp(root_mean_square(X))[1], out=X)  # Keeps the squares in range, and rounds nothing.
        axes = principal_axes(X, min(self.n_bits, len(X) - 1), rng)
        too_many_bits(
            "pcah", self.n_bits, axes.shape[1], f"one per dimension (n_features = {X.shape[1]}) and row; use itq"
        )
        return Encoder(mean, axes)
