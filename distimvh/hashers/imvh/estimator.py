from typing import Any

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.hashers.base import MultiViewHasher
from distimvh.hashers.imvh.energy import Similarity
from distimvh.hashers.imvh.paper import Schedule, alternate
from distimvh.hashers.linalg import cca_bits, centred, root_mean_square, signs


class IMVH(MultiViewHasher):
    _method = "imvh-paper"
    _sample = 2000
    _needs_labels = True

    def _train(self, views: dict[str, np.ndarray], labels: Any, rng: np.random.Generator) -> list[Encoder]:
        matrices, means = zip(*map(centred, views.values()), strict=True)
        scales = [root_mean_square(X) for X in matrices]
        scaled = [X / scale for X, scale in zip(matrices, scales, strict=True)]
        weights = cca_bits(scaled, self.n_bits, rng)
        codes = [signs(X @ W) for X, W in zip(scaled, weights, strict=True)]
        self.objective_ = alternate(scaled, weights, codes, Similarity.of(labels), Schedule([1.0] * 2, [2.0] * 2, 3, 3))
        return [Encoder(mean, W / scale) for mean, W, scale in zip(means, weights, scales, strict=True)]
