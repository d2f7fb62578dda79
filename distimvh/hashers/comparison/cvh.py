"""Cross-view hashing (Kumar and Udupa, IJCAI 2011)."""

from typing import Any

import numpy as np

from distimvh.hashers.base import flag, too_many_bits
from distimvh.hashers.comparison.two_views import TwoViewHasher
from distimvh.hashers.imvh.energy import Similarity
from distimvh.hashers.linalg import (
    gram,
    signs,
    whitener,
)


class CVH(TwoViewHasher):
    """Spectral hashing of two views at once. Rows are linked if they share a label; unless `supervised`, it is CCA."""

    _method = "cvh"

    def __init__(self, n_bits: int = 64, *, supervised: bool = True, random_state: Any = None) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.supervised = supervised

    @property
    def _needs_labels(self) -> bool:
        return flag("supervised", self.supervised)

    def _project(self, X: np.ndarray, Y: np.ndarray, labels: Any, rng: np.random.Generator) -> list[np.ndarray]:
        """The smallest eigenvectors of [[XᵀLX, −XᵀWY], [−YᵀWX, YᵀLY]], with L = 2(D − W) + D, after whitening."""
        A, B = (whitener(gram(rows, rows), 1e-4).astype(np.float32) for rows in (X, Y))
        X, Y = X @ A, Y @ B
        too_many_bits("cvh", self.n_bits, X.shape[1] + Y.shape[1], "one per dimension of the two views; use imvh")
        WX, WY, degrees = X, Y, np.ones((len(X), 1))
        if labels is not None:
            similarity = Similarity.of(labels)
            W = np.maximum(similarity.between(similarity.groups, similarity.groups), 0)
            WX, WY, degrees = W @ X, W @ Y, W.sum(axis=1, keepdims=True)
        cost = np.block([[X.T @ (3 * degrees * X - 2 * WX), -X.T @ WY], [-Y.T @ WX, Y.T @ (3 * degrees * Y - 2 * WY)]])
        U, V = np.split(np.linalg.eigh(cost)[1][:, : self.n_bits], [X.shape[1]])
        # The relaxation also admits (u, −v), which each view's own constraint cannot tell from the cheaper (u, v).
        return [A @ U, B @ V * signs(np.einsum("ik,ik->k", X @ U, WY @ V))]
