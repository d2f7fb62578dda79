"""What the two-view methods share: centred, scaled views in, and a projection of each out."""

from abc import abstractmethod
from typing import Any

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.errors import InputError
from distimvh.hashers.base import MultiViewHasher
from distimvh.hashers.imvh.energy import Similarity
from distimvh.hashers.imvh.features import prepare
from distimvh.limits import MAX_LINEAR_DIM
from distimvh.sources.tables.labels import Labels


class TwoViewHasher(MultiViewHasher):
    """A linear method for exactly two views. It writes `_project` in place of `_train`."""

    _sample = 5000

    def _working_bytes(self, n_rows: int, dim: int) -> int:
        """Copies of the rows, float64 covariances and their factors, and the similarity of every pair of rows."""
        n_pairs = min(n_rows, TwoViewHasher._sample) ** 2
        return 12 * n_rows * dim + 40 * min(dim, 2 * MAX_LINEAR_DIM) ** 2 + 14 * n_pairs

    def _train(self, views: dict[str, np.ndarray], labels: Any, rng: np.random.Generator) -> list[Encoder]:
        if len(views) != 2:
            raise InputError(f"{self._method} takes two views, not {len(views)}; use imvh")
        (X, first), (Y, second) = (prepare(rows, may_root=False) for rows in views.values())
        U, V = self._project(X, Y, labels, rng)
        offsets = [W[rows.shape[1]] if len(W) > rows.shape[1] else None for W, rows in ((U, X), (V, Y))]
        return [
            Encoder(view.mean, W[: view.mean.size] / view.scale, offset)
            for view, W, offset in zip((first, second), (U, V), offsets, strict=True)
        ]

    @abstractmethod
    def _project(self, X: np.ndarray, Y: np.ndarray, labels: Any, rng: np.random.Generator) -> list[np.ndarray]:
        """For centred views of shape (n, dim), a matrix each: (dim, n_bits), or with one more row of offsets."""


def sample_pairs(
    labels: Labels, rng: np.random.Generator, size: int = 8000
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of the first view and of the second, and ±1 for whether they are similar. Both kinds are equally many."""
    similarity = Similarity.of(labels)
    S = similarity.between(similarity.groups, similarity.groups).ravel()
    kinds = [np.flatnonzero(sign == S) for sign in (1, -1)]
    pairs = np.concatenate([rng.choice(kind, size // 2) for kind in kinds if len(kind)])
    return *np.divmod(pairs, len(labels)), S[pairs]


def reweighted(weights: np.ndarray, agreement: np.ndarray) -> np.ndarray:
    """AdaBoost's update, where `agreement` is +1 for the pairs that a bit got right and −1 for the others."""
    weights = weights * np.exp(-np.arctanh(np.clip(weights @ agreement, -0.999, 0.999)) * agreement)
    return weights / weights.sum()
