"""Algorithm 1 of the IMH poster."""

from typing import Any

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.base import SingleViewHasher, one_of, too_many_bits
from distimvh.hashers.imh.anchors import ANCHORS, AnchorGraph
from distimvh.hashers.imh.spectral import laplacian_eigenmap
from distimvh.hashers.linalg import centred, unit_rows
from distimvh.sources.labels import Labels


class IMH(SingleViewHasher):
    _method = "imh-le"

    def __init__(
        self,
        n_bits: int = 64,
        *,
        n_anchors: int = 400,
        n_neighbors: int = 5,
        anchors: str = "kmeans",
        embedding: Any = "le",
        random_state: Any = None,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.n_anchors, self.n_neighbors, self.anchors, self.embedding = n_anchors, n_neighbors, anchors, embedding

    def _train(self, X: np.ndarray, labels: Labels | None, rng: np.random.Generator) -> Encoder:
        one_of("anchors", self.anchors, ANCHORS)
        X, mean = centred(unit_rows(X))
        graph = AnchorGraph.link(X, ANCHORS[self.anchors](X, self.n_anchors, rng), self.n_neighbors)
        Y = laplacian_eigenmap(graph, self.n_bits, rng)
        too_many_bits("imh-le", self.n_bits, Y.shape[1], "raise n_anchors")
        k = graph.neighbors.shape[1]
        return Encoder(
            mean,
            Y - Y.mean(axis=0),
            unit=True,
            features="nearest",
            anchors=graph.anchors,
            gamma=graph.gamma,
            n_neighbors=k,
        )
