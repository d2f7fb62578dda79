"""ITQ after canonical correlation analysis (Gong and Lazebnik, CVPR 2011)."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from distimvh.encoding.model import ONLY_VIEW
from distimvh.hashers.comparison.two_views import TwoViewHasher
from distimvh.hashers.imvh.refine import label_targets
from distimvh.hashers.linalg import (
    cca,
    itq_rotation,
)
from distimvh.sources.vectors import as_vectors


class CCAITQ(TwoViewHasher):
    """Canonical directions scaled by their correlations, with one rotation for both views.

    `fit(X, labels)` hashes a single view, with the labels in place of the other.
    """

    _method = "cca-itq"
    _sample = 100_000
    _labels_can_be_a_view = True

    def fit(self, views: Any, labels: Any = None) -> Self:
        if isinstance(views, Mapping):
            return super().fit(views, labels)
        rng, X = self._begin(), self._rows(as_vectors(views))
        self._check_bits(X.shape[1])
        found = self._labels(labels, len(X))
        encoder = self._train({ONLY_VIEW: X, "labels": label_targets(found, rng)}, None, rng)[0]
        return self._finish({ONLY_VIEW: encoder}, {ONLY_VIEW: X}, found)

    def _project(self, X: np.ndarray, Y: np.ndarray, labels: Any, rng: np.random.Generator) -> list[np.ndarray]:
        directions, correlations = cca([X, Y])
        U, V = ((W * correlations)[:, : self.n_bits] for W in directions)
        rotation = itq_rotation(np.vstack([X @ U, Y @ V]), self.n_bits, rng)
        return [U @ rotation, V @ rotation]
