"""IMH's anchors as the cells of an inverted file."""

from typing import Any

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.encoding.model import ONLY_WITHIN_CELLS
from distimvh.errors import InputError
from distimvh.hashers.base import SingleViewHasher
from distimvh.hashers.imh.anchors import kmeans_anchors
from distimvh.hashers.linalg import centred, itq_rotation, nearest, principal_axes, sample_rows, unit_rows
from distimvh.kernels.jit import round_up
from distimvh.limits import MAX_CELLS, whole_number
from distimvh.sources.tables.labels import Labels

_ROTATION_ROWS = 20_000
_ROWS_PER_ANCHOR = 16


class IMHCells(SingleViewHasher):
    """`imh-cells`: a row's cell is its nearest anchor, and its code hashes its residual from that anchor.

    The codes compare only within a cell, so they are searched through an `Index`.

    Parameters
    ----------
    n_bits : int, optional
        Two per dimension up to 256, then one per dimension up to 1,024.
    n_anchors : int, optional
        Twice the square root of the corpus's rows, and at most one for every 16 training rows.
    """

    _method = "imh-cells"
    _copies = 4.5
    _corpus_rows = 0

    def __init__(self, n_bits: Any = None, *, n_anchors: int | None = None, random_state: Any = None) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.n_anchors = n_anchors

    def _default_bits(self, dim: int) -> int:
        return round_up(max(min(2 * dim, 256), min(dim, 1024)), 64) if self.n_bits is None else self.n_bits

    def _given_sample(self, size: int, n_rows: int) -> None:
        self._corpus_rows = n_rows

    def score(self, X: Any, y: Any = None) -> float:
        raise InputError(f"mAP needs one Hamming space, but {ONLY_WITHIN_CELLS}; use evaluate or tune")

    def _train(self, X: np.ndarray, labels: Labels | None, rng: np.random.Generator) -> Encoder:
        m = max(1, min(round(2 * (self._corpus_rows or len(X)) ** 0.5), len(X) // _ROWS_PER_ANCHOR, MAX_CELLS))
        m = m if self.n_anchors is None else whole_number("n_anchors", self.n_anchors, 1, MAX_CELLS)
        (X, mean), n_bits = centred(X), self._default_bits(X.shape[1])
        anchors = kmeans_anchors(X, m, rng)
        X = X[sample_rows(len(X), _ROTATION_ROWS, rng)]
        residuals = X - anchors[nearest(X, anchors, 1)[0][:, 0]]
        directions = unit_rows(residuals[residuals.any(axis=1)])
        if len(directions) < _ROWS_PER_ANCHOR:  # Nearly every row is an anchor, so there is nothing to learn from.
            directions = unit_rows(rng.standard_normal((1000, X.shape[1]), np.float32))
        axes = principal_axes(directions, n_bits, rng)
        R = axes @ itq_rotation(directions @ axes, n_bits, rng, n_iter=20)
        # Scaled so that a unit residual's projections sum to 1 in size on average, which makes the estimate unbiased.
        R /= np.abs(directions @ R).sum(axis=1).mean()
        return Encoder(mean, R, features="cells", anchors=anchors)
