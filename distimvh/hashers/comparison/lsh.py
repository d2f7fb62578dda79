"""Locality-sensitive hashing by random hyperplanes (Charikar, 2002)."""

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.base import SingleViewHasher
from distimvh.sources.tables.labels import Labels


class LSH(SingleViewHasher):
    """A bit differs between two centred rows with probability angle/π."""

    _method = "lsh"
    _copies = 0.25
    _sample = 10_000

    def _train(self, X: np.ndarray, labels: Labels | None, rng: np.random.Generator) -> Encoder:
        return Encoder(X.mean(axis=0, dtype=np.float64), rng.standard_normal((X.shape[1], self.n_bits)))
