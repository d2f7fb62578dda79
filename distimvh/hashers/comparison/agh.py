"""Anchor graph hashing, with one layer (Liu, Wang, Kumar and Chang, ICML 2011)."""

from typing import Any

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.base import SingleViewHasher, too_many_bits
from distimvh.hashers.imh.anchors import AnchorGraph, kmeans_anchors
from distimvh.hashers.linalg import (
    centred,
)
from distimvh.limits import MAX_EMBEDDED_ANCHORS, whole_number
from distimvh.sources.tables.labels import Labels


class AGH(SingleViewHasher):
    """The leading non-trivial eigenvectors of the anchor graph ZΛ⁻¹Zᵀ, where Λ = diag(Zᵀ1)."""

    _method = "agh"
    _copies = 3.5

    def __init__(
        self, n_bits: int = 64, *, n_anchors: int = 300, n_neighbors: int = 2, random_state: Any = None
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.n_anchors = n_anchors
        self.n_neighbors = n_neighbors

    def _train(self, X: np.ndarray, labels: Labels | None, rng: np.random.Generator) -> Encoder:
        X, mean = centred(X)
        anchors = kmeans_anchors(X, whole_number("n_anchors", self.n_anchors, 2, MAX_EMBEDDED_ANCHORS), rng)
        graph = AnchorGraph.link(X, anchors, whole_number("n_neighbors", self.n_neighbors, 2))
        scale = 1 / np.sqrt(np.maximum(graph.Z.sum(axis=0), 1e-12))
        values, vectors = np.linalg.eigh((graph.Z.T @ graph.Z).toarray() * np.outer(scale, scale))
        keep = np.flatnonzero((values < 1 - 1e-3) & (values > 1e-9))[::-1][: self.n_bits]
        too_many_bits("agh", self.n_bits, len(keep), f"it has {len(anchors):,} anchors; raise n_anchors")
        return graph.encoder(mean, scale[:, None] * vectors[:, keep] / np.sqrt(values[keep]), unit=False)
