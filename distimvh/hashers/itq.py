"""Iterative quantisation (Gong and Lazebnik, CVPR 2011)."""

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.base import SingleViewHasher
from distimvh.hashers.linalg import centred, itq_rotation, principal_axes, root_mean_square
from distimvh.sources.tables.labels import Labels


class ITQ(SingleViewHasher):
    """The signs of the leading principal components, rotated to lose the least in rounding.

    This is the method for finding nearest neighbours, with re-ranking. It can supply more bits than dimensions.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 20))
    >>> ITQ(n_bits=12, random_state=0).fit(X).encode(X).shape
    (500, 2)
    """

    _method = "itq"
    _sample = 32_768

    def _train(self, X: np.ndarray, labels: Labels | None, rng: np.random.Generator) -> Encoder:
        X, mean = centred(X)
        X /= root_mean_square(X)
        axes = principal_axes(X, self.n_bits, rng)
        return Encoder(mean, axes @ itq_rotation(X @ axes, self.n_bits, rng))
