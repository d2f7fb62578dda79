"""ITQ after canonical correlation analysis (Gong and Lazebnik, CVPR 2011)."""

from typing import Any

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.encoding.model import ONLY_VIEW
from distimvh.hashers.comparison.two_views import TwoViewHasher
from distimvh.hashers.imvh.refine import label_targets
from distimvh.hashers.linalg import (
    cca,
    itq_rotation,
)


class CCAITQ(TwoViewHasher):
    """Canonical directions scaled by their correlations, with one rotation for both views.

    `fit(X, labels)` hashes a single view, with the labels in place of the other.
    """

    _method = "cca-itq"
    _sample = 100_000
    _labels_can_be_a_view = True

    def _train(self, views: dict[str, np.ndarray], labels: Any, rng: np.random.Generator) -> list[Encoder]:
        if len(views) > 1:
            return super()._train(views, labels, rng)
        return super()._train({ONLY_VIEW: next(iter(views.values())), "labels": label_targets(labels, rng)}, None, rng)[
            :1
        ]

    def _project(self, X: np.ndarray, Y: np.ndarray, labels: Any, rng: np.random.Generator) -> list[np.ndarray]:
        directions, correlations = cca([X, Y])
        U, V = ((W * correlations)[:, : self.n_bits] for W in directions)
        rotation = itq_rotation(np.vstack([X @ U, Y @ V]), self.n_bits, rng)
        return [U @ rotation, V @ rotation]
